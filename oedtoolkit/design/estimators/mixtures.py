"""Sums of unit Gaussians about many centres: the inner loop of nested Monte Carlo."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from oedtoolkit.core.arrays import Floats, Indices

ROWS, COLUMNS = 64, 1024
# Terms below exp(−REACH²/2) of a query's own likelihood are negligible, and may be skipped.
REACH = 8.0
GRID_SPACING, GRID_REACH = 0.45, 13


def kernel_blocks(
    centres: Floats, noise: Floats, precision: DTypeLike = np.float64
) -> Iterator[tuple[Indices, Indices, Floats]]:
    """The likelihood of each query under each other centre, relative to that under its own.

    Query i is centres[i] + noise[i]. Blocks are small enough to stay in cache, and pairs that are
    far apart along the centres' first principal axis are skipped.

    Args:
        centres: Whitened readings, (samples, size).
        noise: Standard normal draws for the first few of them, (queries, size).

    Yields:
        Query numbers (rows,), centre numbers (columns,), and the ratios (rows, columns), which
        are 0 for a query's own centre.
    """
    centres = centres - centres.mean(axis=0)
    queries = centres[: len(noise)] + noise
    axis = np.linalg.eigh(centres.T @ centres)[1][:, -1]
    order, query_order = np.argsort(centres @ axis), np.argsort(queries @ axis)
    along, rank = centres[order] @ axis, np.argsort(order)
    # −½‖query − centre‖² + ½‖noise‖², as one product of matrices.
    own = (noise**2).sum(axis=1)
    left = np.column_stack([queries, (own - (queries**2).sum(axis=1)) / 2, np.ones(len(own))])
    right = np.column_stack([centres, np.ones(len(order)), -(centres**2).sum(axis=1) / 2])
    left, right = left.astype(precision), np.ascontiguousarray(right[order].T, dtype=precision)
    reach = np.sqrt(own + REACH**2)
    firsts, lasts = (np.searchsorted(along, queries @ axis + side * reach) for side in (-1, 1))
    for start in range(0, len(queries), ROWS):
        rows = query_order[start : start + ROWS]
        last, block, itself = lasts[rows].max(), left[rows], rank[rows]
        for first in range(firsts[rows].min(), last, COLUMNS):
            columns = slice(first, min(first + COLUMNS, last))
            ratios = block @ right[:, columns]
            # Clip the exponent, because exp is slow when its result underflows.
            np.exp(np.maximum(ratios, -80, out=ratios), out=ratios)
            here = (itself >= first) & (itself < columns.stop)
            ratios[here, itself[here] - first] = 0
            yield rows, order[columns], ratios


def kernel_sums(centres: Floats, noise: Floats, precision: DTypeLike = np.float64) -> Floats:
    """For each query of `kernel_blocks`, the sum of its ratios, (queries,)."""
    if centres.shape[1] == 1 and np.ptp(centres) < 1e5:
        return _kernel_sums_1d(centres[:, 0], noise[:, 0])
    sums = np.zeros(len(noise))
    for rows, _, ratios in kernel_blocks(centres, noise, precision):
        sums[rows] += ratios @ np.ones(ratios.shape[1], dtype=precision)
    return sums


def _kernel_sums_1d(centres: Floats, noise: Floats) -> Floats:
    """A fast Gauss transform in 1-D: spread onto a grid with a narrower Gaussian, then gather."""
    points = np.concatenate([centres, centres[: len(noise)] + noise])
    points = (points - points.min()) / GRID_SPACING
    nearest, offsets = np.rint(points), np.arange(-GRID_REACH, GRID_REACH + 1)[:, None]
    nodes = nearest.astype(np.intp) + (offsets + GRID_REACH)
    weights = np.exp(-((GRID_SPACING * (offsets + (nearest - points))) ** 2))
    count = len(centres)
    grid = np.bincount(nodes[:, :count].ravel(), weights[:, :count].ravel(), nodes.max() + 1)
    sums = (grid[nodes[:, count:]] * weights[:, count:]).sum(axis=0)
    return np.maximum(sums * GRID_SPACING * np.sqrt(2 / np.pi) * np.exp(noise**2 / 2) - 1, 0)
