"""The Gaussian law of z after readings: the prior, narrowed in the directions they inform."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.jacobians import whitened_jacobian
from oedtoolkit.inference.laplace.spectrum import Spectrum, spectrum_of
from oedtoolkit.parallel.collectives import dot, summed

# Up to this many readings, block solves for the Gram matrix beat SLEPc's single ones.
MOST_FOR_GRAM = 2_000


class Conditioned:
    """The covariance C − Σ (C uᵢ)(C uᵢ)ᵀ/(1 + λᵢ), about `mean`. Collective.

    Its methods take a vector (n,) or a block (k, n).
    """

    def __init__(self, prior: Gaussian, mean: Floats, spectrum: Spectrum) -> None:
        self.comm, self.mean, self.spectrum, self._prior = prior.comm, mean, spectrum, prior
        self._eigenvalues, self._duals, self._modes = spectrum
        self._root = np.sqrt(1 + self._eigenvalues)

    def covariance(self, block: Floats) -> Floats:
        learned = self._along(self._modes, block) / (1 + self._eigenvalues)
        return self._prior.covariance(block) - learned @ self._modes

    def precision(self, block: Floats) -> Floats:
        return self._prior.precision(block) + self._along(self._duals, block) @ self._duals

    def gram(self, block: Floats) -> Floats:
        learned = self._along(self._modes, block) / self._root
        return self._prior.gram(block) - learned @ learned.T

    def deviations(self, keys: Sequence[Key]) -> Floats:
        return self.narrowed(self._prior.deviations(keys))

    def variance(self, learned: Floats | None = None) -> Floats:
        own = self.learned()
        return (self._prior.variance(own if learned is None else own + learned) - own).clip(0)

    def learned(self) -> Floats:
        """What the readings take off each entry's variance."""
        return np.einsum("r,rn,rn->n", 1 / (1 + self._eigenvalues), self._modes, self._modes)

    def narrowed(self, block: Floats) -> Floats:
        """Deviations from this law's mean, made from the prior's."""
        along = self._along(self._duals, block)
        return block - (along / (self._root * (1 + self._root))) @ self._modes

    def widened(self, block: Floats) -> Floats:
        """The inverse of `narrowed`."""
        return block + (self._along(self._duals, block) / (1 + self._root)) @ self._modes

    def log_ratio(self, z: Floats) -> Floats:
        """The logarithm of this density over the prior's. It stays finite as a mesh is refined."""
        offset = z - self.mean
        informed = np.square(self._along(self._duals, offset)).sum(axis=-1)
        return self._log_ratio_at_mean + summed(self.comm, offset @ self._pull) - informed / 2

    def log_ratio_gradient(self, z: Floats) -> Floats:
        """The gradient of `log_ratio`."""
        return self._pull - self._along(self._duals, z - self.mean) @ self._duals

    def distance(self, z: Floats) -> Floats:
        """The Mahalanobis distance of z from the mean."""
        offset = z - self.mean
        return np.sqrt(summed(self.comm, (offset * self.precision(offset)).sum(axis=-1)).clip(0))

    @cached_property
    def _pull(self) -> Floats:
        return self._prior.precision(self.mean - self._prior.mean)

    @cached_property
    def _log_ratio_at_mean(self) -> float:
        prior_norm = dot(self.comm, self.mean - self._prior.mean, self._pull)
        return float(np.log1p(self._eigenvalues).sum() + prior_norm) / 2

    def _along(self, vectors: Floats, block: Floats) -> Floats:
        return summed(self.comm, block @ vectors.T)


def laplace_at(
    point: Linearization, prior: Gaussian, whitening: Whitening, method: str = "auto"
) -> Conditioned:
    """The Laplace approximation at a MAP point, with the spectrum by "gram" or "slepc"."""
    if method == "slepc" or (method == "auto" and len(whitening.rows) > MOST_FOR_GRAM):
        from oedtoolkit.inference.laplace.slepc import slepc_spectrum

        return Conditioned(prior, point.parameter, slepc_spectrum(point, prior, whitening))
    jacobian = whitened_jacobian(point, prior, whitening)
    return Conditioned(prior, point.parameter, spectrum_of(jacobian, prior))
