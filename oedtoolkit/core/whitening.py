"""Readings in units of their noise."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import solve_triangular

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel

if TYPE_CHECKING:
    from oedtoolkit.core.observations import Observations

MOST_CORRELATED_READINGS = 15_000


class Whitening:
    """A matrix W with W Γ Wᵀ = I, where Γ is the noise covariance of some sites. Not collective.

    Whitened readings have independent noise of standard deviation 1. W is the inverse of Γ's
    Cholesky factor.

    Args:
        noise: That of all the candidates.
        design: The groups that are read, (k,).
        theta: The noise setting; by default, the nominal one.

    Attributes:
        rows: Their readings among all the candidates', (count,).
        total: How many readings all the candidates give.
    """

    def __init__(self, noise: NoiseModel, design: Indices, theta: Floats | None = None) -> None:
        theta = noise.nominal if theta is None else theta
        self.rows, self.total = noise.groups.readings_of(design), noise.sites.reading_count
        self._real = real = noise.groups.slots_of(design) >= 0
        self._std = noise.std(design, theta).ravel()[real]
        self._matrix: Floats | None = None
        if not noise.independent and self.rows.size:
            if len(self.rows) > MOST_CORRELATED_READINGS:
                raise InputError(
                    f"{len(self.rows):,} readings with correlated noise are above the limit of "
                    f"{MOST_CORRELATED_READINGS:,}"
                )
            if not real.all():  # A few readings in hand may be padded to a whole record's length.
                noise, design = (
                    noise.over(noise.groups.single(self.rows)),
                    np.arange(len(self.rows)),
                )
            self._matrix = self._inverse_root(noise.cholesky(design, theta))

    def _inverse_root(self, cholesky: Floats) -> Floats:
        return solve_triangular(cholesky, np.eye(len(cholesky)), lower=True)

    def apply(self, readings: Floats) -> Floats:
        """Whitened values (..., count), from all the candidates' readings (..., total)."""
        return self.whitened(readings[..., self.rows])

    def transpose(self, whitened: Floats) -> Floats:
        """The transpose of `apply`."""
        weights = np.zeros((*whitened.shape[:-1], self.total))
        matrix = self._matrix
        weights[..., self.rows] = whitened / self._std if matrix is None else whitened @ matrix
        return weights

    def weigh(self, readings: Floats) -> Floats:
        """Γ⁻¹ applied to readings, with zero weight on the sites that are not read."""
        return self.transpose(self.apply(readings))

    def whitened(self, values: Floats) -> Floats:
        """As `apply`, for the values (..., count) of these sites alone."""
        return values / self._std if self._matrix is None else values @ self._matrix.T

    def whitened_rows(self, rows: Floats) -> Floats:
        """As `whitened`, for a matrix (count, n) with a row for each reading."""
        return rows / self._std[:, None] if self._matrix is None else self._matrix @ rows

    def coloured(self, whitened: Floats) -> Floats:
        """The inverse of `whitened`, for one vector. It turns standard normals into noise."""
        matrix = self._matrix
        return whitened * self._std if matrix is None else np.linalg.solve(matrix, whitened)


class Sensing:
    """A design's readings in units of their noise, given the readings in hand. Not collective.

    Where noise is correlated, the old readings tell of the new ones' noise. The last rows of the
    Cholesky whitening of both allow for just that.

    Args:
        design: The sites that are to be read, (k,).
        given: The readings that `noise` has in hand.

    Attributes:
        groups: Those of the old readings and then the new.
        joint: Their whitening.
        rows: Its rows.
        old: How many of them are old.
        blind: Whether there are no others, as when a loss leaves sensors that read nothing.
        new: The others; if there are none, −1 for one reading of pure noise.
        past: The old readings, whitened.
    """

    def __init__(
        self,
        noise: NoiseModel,
        design: Indices,
        given: "Observations | None" = None,
        theta: Floats | None = None,
    ) -> None:
        values = given.values if given else np.empty(0)
        self.groups = np.append(noise.groups.read, np.sort(design))
        self.joint = Whitening(noise, self.groups, theta)
        self.rows, self.old = self.joint.rows, len(values)
        self.blind = self.old == len(self.rows)
        self.new = np.array([-1]) if self.blind else self.rows[self.old :]
        self.past = self.joint.whitened(np.pad(values, (0, len(self.rows) - self.old)))[: self.old]

    def centres(self, values: Floats) -> Floats:
        """The means (..., new) of the new whitened readings, from noise-free ones (..., rows)."""
        if self.blind:
            return np.zeros((*values.shape[:-1], 1))
        return self.joint.whitened(values)[..., self.old :]


class SymmetricWhitening(Whitening):
    """W = ρ^(−½) σ⁻¹, which treats the sensors alike whatever their order."""

    def __init__(self, noise: NoiseModel, design: Indices, theta: Floats) -> None:
        size = len(noise.groups.readings_of(design))
        self._axes, self._roots = np.eye(size), np.ones(size)
        super().__init__(noise, design, theta)

    def _inverse_root(self, cholesky: Floats) -> Floats:
        self._axes, self._roots, _ = np.linalg.svd(cholesky / self._std[:, None])
        return (self._axes / self._roots) @ self._axes.T / self._std

    def sensitivity(self, slope: Floats) -> Floats:
        """A value's derivative in the padded Γ, from that in M, where W becomes (I + M) W."""
        axes, roots = self._axes, self._roots
        turned = axes.T @ slope @ axes
        by_rho = axes @ (-turned / (roots[:, None] * (roots[:, None] + roots))) @ axes.T
        by_rho = (by_rho + by_rho.T) / 2
        by_log_std = -np.diag(axes @ (turned * roots / roots[:, None]) @ axes.T)
        by_log_std = by_log_std - 2 * (by_rho * ((axes * roots**2) @ axes.T)).sum(axis=1)
        padded = np.zeros((len(self._real), len(self._real)))
        by_covariance = (by_rho + np.diag(by_log_std / 2)) / np.outer(self._std, self._std)
        padded[np.ix_(self._real, self._real)] = by_covariance
        return padded
