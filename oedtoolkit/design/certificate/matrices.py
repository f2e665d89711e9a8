"""A study's matrices at some readings, whole or as factors, and the algebra of their blocks.

`slots` are reading numbers (groups, w), padded with −1; rows of padding are zero.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpstrf

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.criteria.grams import Grams, Term
from oedtoolkit.design.criteria.triangular import inverted, log_determinants

EPSILON = float(np.finfo(float).eps)
# Errors in an eigenvalue are a few ε times the largest, which is below the sum of them all.
ROUND_OFF = 16 * EPSILON
# A floor stays this far below the highest possible, so that what is left has a Cholesky factor.
HEADROOM = 0.999


def dense(grams: Grams, slots: Indices, samples: slice) -> Floats:
    """The matrices themselves, (samples, groups × w, groups × w)."""
    return _summed(grams.terms(), slots.ravel(), samples)


def factor(grams: Grams, slots: Indices, sample: int) -> Floats:
    """F (groups, w, rank) with F Fᵀ the positive part of a sample's matrix; large columns first."""
    terms, rows = grams.terms(), slots[slots >= 0]
    if all(term.factored for term in terms):
        columns = _joined(terms, rows, sample)
    else:
        matrix = _summed(terms, rows, slice(sample, sample + 1))[0]
        columns = _pivoted_cholesky(matrix, diagonal(grams, sample)[rows])
    if len(rows) == slots.size:
        return columns.reshape(*slots.shape, columns.shape[-1])
    padded = np.zeros((*slots.shape, columns.shape[-1]))
    padded[slots >= 0] = columns
    return padded


def diagonal(grams: Grams, sample: int) -> Floats:
    """(readings,), with no term subtracted: round-off is in proportion to this."""
    terms = [(x.weight, x.array[sample], x.factored) for x in grams.terms()]
    return np.sum([abs(w * (energies(a) if f else a.diagonal())) for w, a, f in terms], axis=0)


def truncated(factor: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """The first columns of a factor, and the variance (groups, w) that the others held.

    No group loses more than `tolerance`.
    """
    by_column = np.einsum("gwr,gwr->gr", factor, factor)
    tails = by_column[:, ::-1].cumsum(axis=1).max(axis=0)
    rank = max(1, int((tails > tolerance).sum()))
    return factor[..., :rank], energies(factor[..., rank:])


def leading(factors: Floats, rank: int) -> tuple[Floats, Floats]:
    """Factors in their `rank` strongest directions or nearly, and each row's variance elsewhere."""
    if rank >= factors.shape[-1]:
        return factors, np.zeros(factors.shape[:-1])
    rows = stacked(factors)
    strong = rows[..., :rank]
    for _ in range(2):  # Subspace iteration, from the first columns, which are large.
        strong = rows @ np.linalg.qr(rows.mT @ strong)[0]
    strong = strong.reshape(*factors.shape[:-1], rank)
    return strong, (energies(factors) - energies(strong)).clip(min=0.0)


def side_by_side(factors: Sequence[Floats]) -> Floats:
    """Several samples' factors in one array, padded with columns of zeros."""
    stack = np.zeros((len(factors), *factors[0].shape[:-1], max(x.shape[-1] for x in factors)))
    for place, each in zip(stack, factors, strict=True):
        place[..., : each.shape[-1]] = each
    return stack


def stacked(factors: Floats) -> Floats:
    """Factors (samples, groups, w, rank) as matrices (samples, groups × w, rank)."""
    samples, groups, width, rank = factors.shape
    return factors.reshape(samples, groups * width, rank)


def times(factors: Floats, matrices: Floats) -> Floats:
    """Each sample's factor times its matrix, (samples, rank, columns)."""
    return (stacked(factors) @ matrices).reshape(*factors.shape[:3], matrices.shape[-1])


def round_off(factors: Floats) -> float:
    """The allowance for round-off in work on whitened factors: nats, or a share of a variance."""
    return ROUND_OFF * (factors.size + float(np.vdot(factors, factors))) / len(factors)


def energies(factors: Floats) -> Floats:
    """Each row's sum of squares."""
    return np.einsum("...r,...r->...", factors, factors)


def inverse_root(matrices: Floats) -> Floats:
    """T with T A Tᵀ = I: the inverse of each Cholesky factor."""
    return inverted(np.linalg.cholesky(matrices))


def log_det_of_root(roots: Floats) -> float:
    """The mean log det A, from each one's `inverse_root`."""
    return -float(log_determinants(roots).sum()) / len(roots)


def block_floor(matrices: Floats, width: int) -> Floats:
    """T (stack, groups, w, w), such that the blocks (Tᵀ T)⁻¹ on a diagonal lie below each matrix.

    They are one multiple of each group's covariance given all the others.
    """
    stack, groups = len(matrices), matrices.shape[-1] // width
    columns = inverse_root(matrices).mT.reshape(stack, groups, width, groups * width)
    roots = np.linalg.cholesky(columns @ columns.mT).mT
    least = np.linalg.eigvalsh(scaled(matrices, roots))[:, 0]
    if least.min() <= 0:
        raise np.linalg.LinAlgError("a matrix is singular in double precision")
    return roots / np.sqrt(HEADROOM * least)[:, None, None, None]


def scaled(matrices: Floats, roots: Floats) -> Floats:
    """T A Tᵀ, where T has the blocks `roots` (stack or 1, groups, w, w) on its diagonal."""
    for _ in range(2):
        by_group = matrices.reshape(len(matrices), *roots.shape[1:3], matrices.shape[-1])
        matrices = (roots @ by_group).reshape(-1, *matrices.shape[1:]).mT
    return matrices


def _summed(terms: Sequence[Term], rows: Indices, samples: slice) -> Floats:
    def block(term: Term) -> Floats:
        taken = term.array[samples].take(rows, axis=1)
        return taken @ taken.mT if term.factored else taken.take(rows, axis=2)

    total = np.add.reduce([term.weight * block(term) for term in terms])
    total[:, rows < 0] = total[:, :, rows < 0] = 0.0
    return total


def _joined(terms: Sequence[Term], rows: Indices, sample: int) -> Floats:
    weights = np.concatenate([np.full(term.array.shape[-1], term.weight) for term in terms])
    columns = np.hstack([term.array[sample, rows] for term in terms])
    if not columns.size:
        return np.zeros((len(rows), 1))
    if weights.min() >= 0:
        return np.multiply(columns, np.sqrt(weights), out=columns)
    scale = np.sqrt(energies(columns))[:, None]
    basis, small = np.linalg.qr(columns / np.where(scale > 0, scale, 1.0))
    sizes, axes = np.linalg.eigh((small * weights) @ small.T)
    return scale * basis @ (axes * np.sqrt(sizes.clip(min=0.0)))[:, ::-1]


def _pivoted_cholesky(matrix: Floats, sizes: Floats) -> Floats:
    """To round-off, in each row's own units: `sizes` (rows,) are at least the diagonal."""
    if not len(matrix):
        return np.zeros((0, 1))
    scale = np.sqrt(np.where(sizes > 0, sizes, 1.0))
    matrix = matrix / scale / scale[:, None]
    lower, pivots, rank, _ = dpstrf(matrix, tol=8 * EPSILON, lower=True)
    columns = np.zeros((len(matrix), max(rank, 1)))
    columns[pivots - 1, :rank] = np.tril(lower[:, :rank])
    # Pivots on a slightly indefinite matrix magnify its errors, and eigenvalues do not.
    if (energies(columns) - matrix.diagonal()).max() > ROUND_OFF * len(matrix):
        values, axes = np.linalg.eigh(matrix)
        columns = (axes * np.sqrt(values.clip(min=0.0)))[:, ::-1]
    return columns * scale[:, None]
