"""Sums of unit Gaussians about many centres: the inner loop of nested Monte Carlo."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from oedtoolkit.core.arrays import Floats
from oedtoolkit.design.estimators.backends import NUMPY, Array, Backend

# Terms below exp(−REACH²/2) of a query's own likelihood are negligible, and may be skipped.
REACH = 8.0
# Exponents are raised to this, because exp is slow when its result underflows. Only round-off puts
# one as far above 0.
LEAST_EXPONENT = -80
GRID_SPACING, GRID_REACH = 0.45, 13


def kernel_blocks(
    centres: Array, noise: Array, precision: DTypeLike = np.float64, backend: Backend = NUMPY
) -> Iterator[tuple[Array, Array, Array]]:
    """The likelihood of each query under each other centre, relative to that under its own.

    Query i is centres[i] + noise[i]. If there are several blocks, pairs that are far apart along
    the centres' first principal axis are skipped.

    Args:
        centres: Whitened readings, (samples, size).
        noise: Standard normal draws for the first few of them, (queries, size).

    Yields:
        The back end's arrays: query numbers (rows,), centre numbers (columns,), and the ratios
        (rows, columns), which are 0 for a query's own centre.
    """
    xp, centres, noise = backend.xp, backend.array(centres), backend.array(noise)
    if backend.problems_per_block(len(noise), len(centres)):
        numbers = xp.arange(len(centres), device=backend.device)
        yield numbers[: len(noise)], numbers, _all_ratios(centres, noise, precision, backend)
        return
    centres = centres - centres.mean(axis=0)
    axis = xp.linalg.eigh(centres.T @ centres)[1][:, -1]
    along, queries_along = centres @ axis, (centres[: len(noise)] + noise) @ axis
    order, query_order = xp.argsort(along), xp.argsort(queries_along)
    along, rank = along[order], xp.argsort(order)
    left, right = _factors(centres, noise, precision, backend)
    right = right[:, order]
    reach = xp.sqrt((noise**2).sum(axis=1) + REACH**2)
    firsts, lasts = (
        backend.host(xp.searchsorted(along, queries_along + side * reach)[query_order])
        for side in (-1, 1)
    )
    for start in range(0, len(noise), backend.rows):
        these = slice(start, start + backend.rows)
        rows, last = query_order[these], int(lasts[these].max())
        block, itself = left[rows], rank[rows]
        for first in range(firsts[these].min(), last, backend.columns):
            columns = slice(first, min(first + backend.columns, last))
            ratios = _ratios(block, right[:, columns], backend)
            here = (itself >= first) & (itself < columns.stop)
            ratios[here, itself[here] - first] = 0
            yield rows, order[columns], ratios


def kernel_sums(
    centres: Array, noise: Array, precision: DTypeLike = np.float64, backend: Backend = NUMPY
) -> Floats:
    """For each query of `kernel_blocks`, the sum of its ratios, (queries,), in NumPy."""
    xp = backend.xp
    if xp is np and centres.shape[1] == 1 and np.ptp(centres) < 1e5:
        return _kernel_sums_1d(centres[:, 0], noise[:, 0])
    sums = backend.array(np.zeros(len(noise)))
    for rows, _, ratios in kernel_blocks(centres, noise, precision, backend):
        sums[rows] += ratios @ xp.ones(ratios.shape[1], dtype=ratios.dtype, device=backend.device)
    return backend.host(sums)


def batched_kernel_sums(
    centres: Array, noise: Array, precision: DTypeLike = np.float64, backend: Backend = NUMPY
) -> Floats:
    """`kernel_sums` (problems, queries) of the back end's arrays, (problems, ·, size)."""
    if len(centres) <= backend.problems_per_block(noise.shape[1], centres.shape[1]):
        return backend.host(_all_ratios(centres, noise, precision, backend).sum(axis=-1))
    problems = zip(centres, noise, strict=True)
    return np.array([kernel_sums(*problem, precision, backend) for problem in problems])


def _all_ratios(centres: Array, noise: Array, precision: DTypeLike, backend: Backend) -> Array:
    """The ratios (..., queries, samples) of whole problems, which may have batch axes."""
    centres = centres - centres.mean(axis=-2, keepdims=True)
    ratios = _ratios(*_factors(centres, noise, precision, backend), backend)
    own = backend.xp.arange(noise.shape[-2], device=backend.device)
    ratios[..., own, own] = 0
    return ratios


def _factors(
    centres: Array, noise: Array, precision: DTypeLike, backend: Backend
) -> tuple[Array, Array]:
    """Two matrices whose product (..., queries, samples) is ½‖noise‖² − ½‖query − centre‖²."""
    xp, queries = backend.xp, centres[..., : noise.shape[-2], :] + noise
    by_query = (noise**2 - queries**2).sum(axis=-1, keepdims=True) / 2
    by_centre = -(centres**2).sum(axis=-1, keepdims=True) / 2
    left = xp.concat([queries, by_query, xp.ones_like(by_query)], axis=-1)
    right = xp.concat([centres, xp.ones_like(by_centre), by_centre], axis=-1)
    return backend.array(left, precision), backend.array(right.mT, precision)


def _ratios(left: Array, right: Array, backend: Backend) -> Array:
    xp, exponents = backend.xp, left @ right
    return xp.exp(xp.clip(exponents, LEAST_EXPONENT, -LEAST_EXPONENT, out=exponents), out=exponents)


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
