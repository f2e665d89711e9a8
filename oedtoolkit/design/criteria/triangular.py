"""Stacks of triangular factors, for which NumPy has only general routines."""

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from oedtoolkit.core.arrays import Floats

# From this size on, a call of LAPACK's triangular inverse repays a loop in Python.
LOOPED = 10


def log_determinants(lower: Floats) -> Floats:
    """log det of L Lᵀ, for a stack of triangular factors L."""
    return 2 * np.log(np.abs(lower.diagonal(axis1=-2, axis2=-1))).sum(axis=-1)


def inverted(lower: Floats) -> Floats:
    """L⁻¹, for a stack of lower triangular factors L."""
    size = lower.shape[-1]
    if size < LOOPED:
        return 1 / lower if size == 1 else np.linalg.inv(lower)
    inverse = lower.copy()
    for matrix in inverse.reshape(-1, size, size):
        dtrtri(matrix.T, overwrite_c=True)
    return inverse


def orthonormalised(columns: Floats) -> tuple[Floats, Floats]:
    """Q of a stack A = Q R, and log det AᵀA."""
    if columns.shape[-1] == 1:
        squares = columns.mT @ columns
        return columns / np.sqrt(squares), np.log(squares[..., 0, 0])
    basis, upper = np.linalg.qr(columns)
    return basis, log_determinants(upper)


def pivoted_root(covariance: Floats) -> Floats:
    """L (k, rank) for which L Lᵀ is a covariance (k, k), which may be singular."""
    scale = np.sqrt(covariance.diagonal()).clip(1e-150)[:, None]
    factor, pivots, rank, _ = dpstrf(covariance / scale / scale.T, lower=True)
    return scale * np.tril(factor)[np.argsort(pivots), : max(rank, 1)]
