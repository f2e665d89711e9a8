"""Interpolation between the points, or the times, at which functions were recorded."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices

NEIGHBOURS = {1: 6, 2: 16, 3: 32}
# Keeps a stencil solvable where its points lie on a line or a surface.
RIDGE = 1e-7


class Stencils:
    """Cubic polyharmonic splines on the nearest few of some distinct points, (P, dim).

    They are exact at those points, and for quadratics.
    """

    def __init__(self, points: Floats) -> None:
        # On a grid, count in steps of each axis. Otherwise all neighbours might be in one row.
        steps = np.array([len(np.unique(axis)) - 1 for axis in points.T])
        steps = steps if np.prod(steps + 1.0) < 8 * len(points) else np.ones_like(steps)
        extent = np.ptp(points, axis=0)
        self._low, self._scale = points.min(axis=0), steps / np.where(extent > 0, extent, np.inf)
        self._points = (points - self._low) * self._scale
        self._tree, self._size = KDTree(self._points), NEIGHBOURS[points.shape[1]]

    def weights(self, at: Floats) -> csr_array:
        """The map (n, P) from values at the points to values `at` others, (n, dim)."""
        return self._weights((at - self._low) * self._scale, 0)

    def leaving_out(self) -> csr_array:
        """The map (P, P) that predicts each point's value from those at the others."""
        return self._weights(self._points, int(len(self._points) > 1))

    def nearest(self, at: Floats) -> tuple[Indices, Floats]:
        """The nearest point, and its distance as a share of that to its own nearest, at most 1."""
        gaps, rows = self._tree.query((at - self._low) * self._scale)
        return rows, np.minimum(gaps / self._tree.query(self._points[rows], [2])[0][:, 0], 1)

    def _weights(self, at: Floats, skipped: int) -> csr_array:
        size = min(self._size, len(self._points) - skipped)
        gaps, rows = self._tree.query(at, range(1 + skipped, 1 + skipped + size))
        offsets = (self._points[rows] - at[:, None]) / gaps[:, -1:, None].clip(1e-300)
        batches = np.array_split(offsets, 1 + len(at) // 2048)
        weights = np.concatenate([_spline_weights(batch) for batch in batches])
        starts = size * np.arange(len(at) + 1)
        return csr_array((weights.ravel(), rows.ravel(), starts), (len(at), len(self._points)))


def _spline_weights(offsets: Floats) -> Floats:
    """The weights (n, k) that give the value at the origin from those at offsets (n, k, dim)."""
    count, size, dim = offsets.shape
    degrees = range(3 if size == NEIGHBOURS[dim] else 2)
    powers = [axes for n in degrees for axes in combinations_with_replacement(range(dim), n)]
    terms = np.stack([offsets[..., list(axes)].prod(axis=2) for axes in powers], axis=2)
    kernel = np.linalg.norm(offsets[:, :, None] - offsets[:, None], axis=3) ** 3
    ridge = np.broadcast_to(-RIDGE * np.eye(len(powers)), (count, len(powers), len(powers)))
    system = np.block([[kernel + RIDGE**2 * np.eye(size), terms], [terms.mT, ridge]])
    target = np.pad(np.linalg.norm(offsets, axis=2) ** 3, ((0, 0), (0, len(powers))))
    target[:, size] = 1
    weights = np.linalg.solve(system, target[..., None])[:, :size, 0]
    return weights / weights.sum(axis=1, keepdims=True)
