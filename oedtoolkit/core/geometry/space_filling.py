"""Farthest-point sampling, which picks a well-spread subset of points."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices


def space_filling(points: Floats, count: int) -> Indices:
    """`count` of the points (n, dim), each the farthest from those before it."""
    extent = np.linalg.norm(np.ptp(points, axis=0)) or 1.0
    scaled = (points - points.mean(axis=0)) / extent
    chosen = np.empty(count, dtype=np.intp)
    gap = np.full(len(points), np.inf)
    for step in range(count):
        # The tolerance keeps round-off, which depends on the units, from breaking ties on a grid.
        chosen[step] = np.argmax(gap >= gap.max() - 1e-9)
        gap = np.minimum(gap, np.linalg.norm(scaled - scaled[chosen[step]], axis=1))
        gap[chosen[step]] = -1.0
    return chosen
