"""A k-d tree of points that are spread over ranks, which does not depend on how they are."""

import numpy as np
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.parallel.collectives import summed

# On a regular grid, rounding would decide between equal axes, and the side of a point on a cut.
TIE_BREAK = 1.37e-3


class Boxes:
    """Nested boxes, each cut at its points' mean until it holds at most `most`. Collective.

    Attributes:
        leaf: That of each of this rank's points, (points,).
        ancestors: Each leaf's box at each depth, (depths, leaves), from the root down.
        depths: That of each box, (boxes,). The root is box 0.
        counts: How many points each box has, (boxes,).
        lows, highs: The corners of each box's points, (boxes, dim).
    """

    def __init__(self, comm: MPI.Intracomm, points: Floats, most: int) -> None:
        self.leaf, self.ancestors = np.zeros(len(points), np.intp), np.zeros((1, 1), np.intp)

        def totals(values: Floats) -> Floats:
            leaves = self.ancestors.shape[1]
            sums = [np.bincount(self.leaf, each, leaves) for each in values.T]
            return summed(comm, np.array(sums, float)).T

        while (sizes := totals(np.ones((len(points), 1)))).max() > most:
            offsets = points - (totals(points) / sizes)[self.leaf]
            spreads = np.sqrt(totals(offsets**2) / sizes)
            axes = (spreads * (1 + TIE_BREAK * np.arange(points.shape[1]))).argmax(axis=1)
            cuts = np.where(sizes[:, 0] > most, TIE_BREAK * spreads.max(axis=1), np.inf)
            upper = offsets[np.arange(len(points)), axes[self.leaf]] > cuts[self.leaf]
            split = totals(upper[:, None])[:, 0] > 0
            if not split.any():
                break
            parents = np.repeat(np.arange(len(split)), 1 + split)
            self.leaf = np.searchsorted(parents, np.arange(len(split)))[self.leaf] + upper
            new = self.ancestors.max() + 1 + np.arange(len(parents))
            self.ancestors = np.vstack([self.ancestors[:, parents], new])
        self.depths = np.arange(len(self.ancestors)).repeat(1 + np.ptp(self.ancestors, axis=1))
        self.counts = self._combined(np.add, 0.0, sizes)[:, 0]
        self.lows, self.highs = (self._corners(comm, points, sign) for sign in (-1.0, 1.0))

    def first(self, suits: np.ndarray) -> Indices:
        """For each leaf, its largest box that `suits` (boxes,), or else its own."""
        found = suits[self.ancestors]
        found[-1] = True
        return self.ancestors[found.argmax(axis=0), np.arange(found.shape[1])]

    def leaves_in(self, box: int) -> np.ndarray:
        """Which of them a box holds, (leaves,)."""
        return self.ancestors[self.depths[box]] == box

    def halves(self, box: int) -> Indices:
        """The boxes into which one was cut."""
        return np.unique(self.ancestors[self.depths[box] + 1, self.leaves_in(box)])

    def gaps(self, box: int, lows: Floats, highs: Floats) -> Floats:
        """The distances from one box to others, which have these corners (n, dim)."""
        apart = np.maximum(self.lows[box] - highs, lows - self.highs[box])
        return np.linalg.norm(apart.clip(0), axis=1)

    def _corners(self, comm: MPI.Intracomm, points: Floats, sign: float) -> Floats:
        farthest = np.full((self.ancestors.shape[1], points.shape[1]), -np.inf)
        np.maximum.at(farthest, self.leaf, sign * points)
        comm.Allreduce(MPI.IN_PLACE, farthest, MPI.MAX)
        return sign * self._combined(np.maximum, -np.inf, farthest)

    def _combined(self, how: np.ufunc, start: float, of_leaves: Floats) -> Floats:
        combined = np.full((self.ancestors.max() + 1, of_leaves.shape[1]), start)
        for boxes in self.ancestors:
            how.at(combined, boxes, of_leaves)
        return combined
