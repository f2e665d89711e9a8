"""Each point's nearest centre, again and again as the centres move.

Bounds from the triangle inequality show that most points keep their centre (Hamerly's algorithm).
The others are compared with a list of that centre's neighbours, in single precision. A k-d tree
settles whatever those leave in doubt, so the answers are exactly a tree's.
"""

import numpy as np
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices

# The length of a list, by the dimension of what the points fill.
LISTED = (2, 5, 11, 24)
# Single precision cannot change a comparison of distances in a unit cube by more than this.
ROUND_OFF = 1e-6
# So many distances are worked on at a time, to stay in the cache.
BATCH = 50_000


class NearestCentres:
    """For fixed points. Not collective.

    Args:
        axes: Their coordinates, in a unit cube that holds the origin, (coordinates, n).
        guess: A centre near each, (n,).
        dim: The dimension of what they fill.
    """

    def __init__(self, axes: Floats, guess: Indices, dim: int) -> None:
        self._axes, self._single = axes, axes.astype(np.float32)
        self._nearest, self._length = guess.copy(), LISTED[dim]
        # Each point is at most `_own` from its centre, and at least `_other` from the listed ones.
        self._own, self._other = np.zeros((2, len(guess)), np.float32)
        self._centres, self._asked = np.empty(0), 0

    def among(self, centres: Floats) -> Indices:
        """The nearest of the centres (coordinates, count) to each point, until the next call."""
        tree = KDTree(centres.T, leafsize=32, compact_nodes=False, balanced_tree=False)
        if not self._centres.size:
            self._centres, self._neighbours = centres, _Neighbours(tree, self._length)
        moves = np.linalg.norm(centres - self._centres, axis=0).astype(np.float32) + ROUND_OFF / 8
        rivals = moves.take(self._neighbours.lists[1:]).max(axis=0, initial=0)
        self._own += moves.take(self._nearest)
        self._other -= rivals.take(self._nearest)
        self._centres, clearances = centres, self._neighbours.clearances(centres)
        least = np.minimum(self._other, clearances.take(self._nearest) - self._own)
        unsure = np.flatnonzero(self._own >= least)

        # Renew the lists once asking the tree has cost as much as that would.
        if self._asked > self._neighbours.lists.size / 8:
            self._neighbours, self._other, self._asked = _Neighbours(tree, self._length), least, 0
            clearances = self._neighbours.clearances(centres)
        listed = centres.astype(np.float32).take(self._neighbours.lists, axis=1)
        for _ in range(2):  # The second pass measures those that the first has moved.
            batches = np.array_split(unsure, len(unsure) * self._length // BATCH + 1)
            unsure = np.concatenate([self._measure(some, listed, clearances) for some in batches])
        self._nearest[unsure] = _nearest_in(tree, self._axes[:, unsure].T)
        self._other[unsure], self._asked = 0, self._asked + len(unsure)
        return self._nearest

    def _measure(self, points: Indices, listed: np.ndarray, clearances: Floats) -> Indices:
        """Make these points' bounds tight. Move those that stay in doubt, and return them."""
        nearest = self._nearest.take(points)
        offsets = listed.take(nearest, axis=2)
        offsets -= self._single.take(points, axis=1)[:, None]
        squares = np.einsum("alp,alp->lp", offsets, offsets)
        self._own[points] = own = np.sqrt(squares[0]) + ROUND_OFF
        self._other[points] = other = np.sqrt(squares[1:].min(axis=0, initial=np.inf))
        unsure = np.flatnonzero(own >= np.minimum(other, clearances.take(nearest) - own))
        places = squares.take(unsure, axis=1).argmin(axis=0)
        self._nearest[points[unsure]] = self._neighbours.lists[places, nearest[unsure]]
        return points[unsure]


class _Neighbours:
    """Of the centres in a tree.

    Attributes:
        lists: Each centre itself and then those nearest to it, (length, count).
    """

    def __init__(self, tree: KDTree, length: int) -> None:
        distances, lists = tree.query(tree.data, length + 1)
        lists, itself = lists.T[: min(length, tree.n)], np.arange(tree.n)
        # Of two centres at one place, either may have come first.
        self.lists = np.vstack([itself, np.where(lists == itself, lists[0], lists)[1:]])
        self._start, self._reach = tree.data.T.copy(), distances[:, -1]
        # That of a grid's cells, which must not far outnumber the centres.
        self._side = np.clip(0.9 * np.median(self._reach), (4 * tree.n) ** (-1 / tree.m), 4)

    def clearances(self, centres: Floats) -> Floats:
        """For each centre as it now lies, a distance within which all others are on its list."""
        moved = np.linalg.norm(centres - self._start, axis=0)
        both = np.stack([self._start, centres], axis=1)
        cells = ((both - both.min(axis=(1, 2), keepdims=True)) / self._side).astype(np.intp)
        grid = np.zeros(cells.max(axis=(1, 2)) + 1)
        then, now = np.ravel_multi_index(tuple(cells), grid.shape)
        np.maximum.at(grid.reshape(-1), now, moved)
        # An unlisted centre is either in an adjacent cell, or more than a side away.
        nearby = maximum_filter(grid, 3).take(then)
        return (np.minimum(self._reach - nearby, self._side) - moved).astype(np.float32)


def _nearest_in(tree: KDTree, points: Floats) -> Indices:
    """A tree's shape decides exact ties, so those go to one of the default shape."""
    distances, nearest = tree.query(points, 2)
    if (tied := distances[:, 0] == distances[:, 1]).any():
        nearest[tied, 0] = KDTree(tree.data).query(points[tied])[1]
    return nearest[:, 0]
