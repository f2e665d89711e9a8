"""The Gauss-Newton Hessian's eigenpairs against the prior: H v = λ C⁻¹v, with H = JᵀΓ⁻¹J."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.jacobians import in_blocks, whitened_jacobian
from oedtoolkit.parallel.collectives import owned_range, summed


class Spectrum(NamedTuple):
    """H = Σ uᵢuᵢᵀ. The vectors carry √λ, so nothing is ever divided by a small eigenvalue.

    Attributes:
        eigenvalues: λ, descending, (rank,).
        duals: uᵢ = √λᵢ C⁻¹vᵢ, (rank, n).
        modes: C uᵢ = √λᵢ vᵢ, (rank, n).
    """

    eigenvalues: Floats
    duals: Floats
    modes: Floats


def gram_spectrum(point: Linearization, prior: Gaussian, whitening: Whitening) -> Spectrum:
    """Every eigenpair, from the Gram matrix of the readings. Collective."""
    jacobian = whitened_jacobian(point, prior, whitening)
    eigenvalues, vectors = np.linalg.eigh(prior.gram(jacobian))
    rank = min(len(jacobian), owned_range(prior.comm, len(prior.mean))[1])
    duals = vectors[:, ::-1][:, :rank].T @ jacobian
    return Spectrum(eigenvalues[::-1][:rank].clip(0), duals, in_blocks(prior.covariance, duals))


class Conditioned:
    """The Gaussian posterior of z, with covariance C − Σ (C uᵢ)(C uᵢ)ᵀ/(1 + λᵢ)."""

    def __init__(self, prior: Gaussian, mean: Floats, spectrum: Spectrum) -> None:
        self.comm, self.mean = prior.comm, mean
        self._prior = prior
        self._eigenvalues, self._duals, self._modes = spectrum

    def covariance(self, block: Floats) -> Floats:
        learned = self._along(self._modes, block) / (1 + self._eigenvalues)
        return self._prior.covariance(block) - learned @ self._modes

    def precision(self, block: Floats) -> Floats:
        return self._prior.precision(block) + self._along(self._duals, block) @ self._duals

    def gram(self, block: Floats) -> Floats:
        learned = self._along(self._modes, block) / np.sqrt(1 + self._eigenvalues)
        return self._prior.gram(block) - learned @ learned.T

    def deviations(self, keys: Sequence[Key]) -> Floats:
        drawn, root = self._prior.deviations(keys), np.sqrt(1 + self._eigenvalues)
        return drawn - (self._along(self._duals, drawn) / (root * (1 + root))) @ self._modes

    def variance(self) -> Floats:
        learned = np.einsum("r,rn,rn->n", 1 / (1 + self._eigenvalues), self._modes, self._modes)
        return (self._prior.variance() - learned).clip(0)

    def _along(self, vectors: Floats, block: Floats) -> Floats:
        return summed(self.comm, block @ vectors.T)
