"""The Gauss-Newton Hessian's eigenpairs against the prior: H v = λ C⁻¹v, with H = JᵀΓ⁻¹J."""

from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, in_blocks
from oedtoolkit.core.model import Gaussian
from oedtoolkit.parallel.collectives import owned_range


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


def spectrum_of(rows: Floats, prior: Gaussian, least: float = -np.inf) -> Spectrum:
    """The eigenpairs above `least` of H = XᵀX, from the Gram matrix of X (k, n). Collective."""
    eigenvalues, vectors = np.linalg.eigh(prior.gram(rows))
    rank = min(
        max(1, int((eigenvalues > least).sum())), owned_range(prior.comm, len(prior.mean))[1]
    )
    duals = vectors[:, ::-1][:, :rank].T @ rows
    return Spectrum(eigenvalues[::-1][:rank].clip(0), duals, in_blocks(prior.covariance, duals))
