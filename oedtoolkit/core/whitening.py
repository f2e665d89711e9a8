"""Readings in units of their noise."""

import numpy as np
from scipy.linalg import solve_triangular

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel

MOST_CORRELATED = 15_000


class Whitening:
    """L⁻¹, where L Lᵀ is the nominal noise covariance of some sites. Not collective.

    Attributes:
        rows: Those sites' readings among all the candidates', (count,).
        total: How many readings all the candidates give.
    """

    def __init__(self, noise: NoiseModel, design: Indices) -> None:
        self.rows, self.total = noise.sites.readings_of(design), noise.sites.reading_count
        real = noise.sites.slots_of(design) >= 0
        self._std = noise.std(design, noise.nominal).ravel()[real]
        self._inverse: Floats | None = None
        if not noise.independent:
            if len(real) > MOST_CORRELATED:
                raise InputError(
                    f"{len(real):,} readings with correlated noise are above the limit of "
                    f"{MOST_CORRELATED:,}"
                )
            root = noise.cholesky(design, noise.nominal)[np.ix_(real, real)]
            self._inverse = solve_triangular(root, np.eye(len(root)), lower=True)

    def apply(self, readings: Floats) -> Floats:
        """Whitened values (..., count), from all the candidates' readings (..., total)."""
        return self.whitened(readings[..., self.rows])

    def transpose(self, whitened: Floats) -> Floats:
        """The transpose of `apply`."""
        weights = np.zeros((*whitened.shape[:-1], self.total))
        inverse = self._inverse
        weights[..., self.rows] = whitened / self._std if inverse is None else whitened @ inverse
        return weights

    def weigh(self, readings: Floats) -> Floats:
        """Γ⁻¹ applied to readings, with zero weight on the sites that are not read."""
        return self.transpose(self.apply(readings))

    def whitened(self, values: Floats) -> Floats:
        """As `apply`, for the values (..., count) of these sites alone."""
        return values / self._std if self._inverse is None else values @ self._inverse.T
