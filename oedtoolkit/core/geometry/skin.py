"""The flat patches that bound a mesh: the nearest to a point, and the curve that they stand for."""

from functools import cached_property
from itertools import chain, combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.simplices import Simplices

# A sharper bend than this is a corner. So 7 segments can be a circle, and 6 are a hexagon.
CORNER = np.cos(np.radians(55))
# Patches that bend by less than this, in radians, lie in one plane.
FLAT = 1e-3


class Contacts(NamedTuple):
    """Pairs of a point and a patch, each with the patch's place that is nearest to the point.

    Attributes:
        weights: That place's barycentric coordinates, (pairs, corners).
        gaps: From there to the point, (pairs, dim).
    """

    point: Indices
    patch: Indices
    weights: Floats
    gaps: Floats


class Skin:
    """Points, segments or triangles, in any dimension. Not collective."""

    def __init__(self, flat: Simplices) -> None:
        self._cells, self._corners = flat.cells, flat.vertices[flat.cells]
        centres = self._corners.mean(axis=1)
        self._radii = np.linalg.norm(self._corners - centres[:, None], axis=2).max(axis=1)
        self.vertices = flat.vertices[np.unique(flat.cells)]
        self._vertex_tree = KDTree(self.vertices)
        # A tree for each size, so that one large patch does not widen the search among small ones.
        sizes = np.frexp(self._radii)[1]
        alike = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._trees = [(members, KDTree(centres[members])) for members in alike]

    def contacts(self, points: Floats, reach: Floats | float = np.inf) -> Contacts:
        """Pairs that include each point's nearest patches, unless those are well beyond `reach`."""
        within, found = self._vertex_tree.query(points)[0] * (1 + 1e-9), []
        for members, tree in self._trees:
            radius = self._radii[members].max()
            near = tree.query_ball_point(points, np.minimum(within, reach + radius) + 1.5 * radius)
            point = np.arange(len(points)).repeat([len(each) for each in near])
            found.append((point, members[np.fromiter(chain.from_iterable(near), np.intp)]))
        point, patch = map(np.concatenate, zip(*found, strict=True))
        return Contacts(
            point, patch, *nearest_in_simplices(self._corners[patch] - points[point, None])
        )

    def allowance(self, patch: Indices, weights: Floats, directions: Floats) -> Floats:
        """How far the true surface may lie from these places, along unit `directions`.

        It is about twice the height of a quadratic through the vertices of the smooth surface
        around the patch. So it is zero at a vertex, on a plane, and on the hollow side of a curve.
        """
        if weights.shape[1] == 1:
            return np.zeros(len(patch))
        distinct, inverse = np.unique(patch, return_inverse=True)
        coefficients, doubt = self._quadratics(distinct)
        bubbles = _bubbles(weights)
        height = np.einsum("pe,ped,pd->p", bubbles, coefficients[inverse], directions)
        return np.maximum(height + doubt[inverse] * bubbles.sum(axis=1), 0)

    def _quadratics(self, patches: Indices) -> tuple[Floats, Floats]:
        """The fitted height vector of each edge's bubble, (patches, edges, dim), and its doubt."""
        rings = self._smooth[patches]
        if self._cells.shape[1] == 3:  # Three neighbours alone may not determine a quadratic.
            rings = rings + rings @ self._smooth
        row, other = rings.nonzero()
        own = self._corners[patches[row]]
        edges, theirs = own[:, 1:] - own[:, :1], np.diff(self._corners[other], axis=1)
        offsets = self._corners[other] - own[:, :1]
        local = offsets @ _duals(edges).mT
        bubbles = _bubbles(np.concatenate([1 - local.sum(axis=2, keepdims=True), local], axis=2))
        # Times the cosine of the bend, a circle's heights lie on the parabola of the same bulge.
        there_and_back = _duals(edges) @ theirs.mT @ _duals(theirs) @ edges.mT
        cosine = np.sqrt(np.abs(np.linalg.det(there_and_back)))
        heights = (offsets - local @ edges) * cosine[:, None, None]
        trust = (cosine > CORNER)[:, None, None] / np.sqrt(1 + (bubbles**2).sum(2, keepdims=True))
        bubbles, heights = trust * bubbles, trust * heights

        def total(terms: Floats) -> Floats:
            sums = np.zeros((len(patches), *terms.shape[1:]))
            np.add.at(sums, row, terms)
            return sums

        gram = total(bubbles.mT @ bubbles)
        coefficients = np.linalg.pinv(gram, 1e-4, hermitian=True) @ total(bubbles.mT @ heights)
        # At an inflection the fit is flat, though the neighbours' heights are not.
        typical = total((heights**2).sum(axis=(1, 2))) / (np.linalg.trace(gram) + 1e-12)
        return coefficients, np.sqrt(np.maximum((coefficients**2).sum(axis=2).max(axis=1), typical))

    @cached_property
    def _smooth(self) -> sparse.csr_array:
        """Which patches share a side, and continue one smooth surface across it."""
        count, corners = self._cells.shape
        sides = np.sort(self._cells[:, [np.delete(range(corners), k) for k in range(corners)]])
        sides = sides.reshape(count * corners, -1)
        keys = sides[:, 0].astype(np.int64) * (self._cells.max() + 1) + sides[:, -1]
        order = np.argsort(keys, kind="stable")
        shared = np.flatnonzero(np.diff(keys[order]) == 0)
        one, other = order[shared], order[shared + 1]
        duals = _duals(self._corners[:, 1:] - self._corners[:, :1])
        inward = np.concatenate([-duals.sum(axis=1, keepdims=True), duals], axis=1)
        inward = inward.reshape(len(sides), -1)
        inward /= np.linalg.norm(inward, axis=1, keepdims=True) + 1e-300
        cosine = -(inward[one] * inward[other]).sum(axis=1)
        # However slight, a bend between two planes is a corner too.
        on_a_bend = np.isin(self._cells, sides[one[cosine < np.cos(FLAT)]])
        planar, one, other = ~on_a_bend.all(axis=1), one // corners, other // corners
        smooth = cosine > np.where(planar[one] & planar[other], np.cos(10 * FLAT), CORNER)
        pairs = (one[smooth], other[smooth])
        joined = sparse.csr_array((np.ones(smooth.sum()), pairs), shape=(count, count))
        return joined + joined.T


def nearest_in_simplices(corners: Floats) -> tuple[Floats, Floats]:
    """The place in each simplex (n, corners, dim) that is nearest to the origin.

    Returns:
        Its barycentric coordinates, and the vector from it to the origin.
    """
    count, size, dim = corners.shape
    weights, gaps, least = np.zeros((count, size)), np.zeros((count, dim)), np.full(count, np.inf)
    for first, *rest in chain(*(combinations(range(size), n + 1) for n in range(size))):
        edges = corners[:, rest] - corners[:, [first]]
        trial = np.zeros((count, size))
        trial[:, rest] = -np.einsum("ped,pd->pe", _duals(edges), corners[:, first])
        trial[:, first] = 1 - trial.sum(axis=1)
        gap = -np.einsum("pc,pcd->pd", trial, corners)
        squared = (gap**2).sum(axis=1)
        better = (trial >= 0).all(axis=1) & (squared < least)
        weights[better], gaps[better], least[better] = trial[better], gap[better], squared[better]
    return weights, gaps


def _duals(edges: Floats) -> Floats:
    """The gradients of the coordinates along edges (n, k, dim), even of a collapsed simplex."""
    gram = edges @ edges.mT
    ridge = 1e-15 * np.linalg.trace(gram)[:, None, None] + 1e-300
    return np.linalg.solve(gram + ridge * np.eye(edges.shape[1]), edges)


def _bubbles(weights: Floats) -> Floats:
    """The product of each pair of barycentric coordinates, which is zero at every vertex."""
    first, second = np.triu_indices(weights.shape[-1], 1)
    return weights[..., first] * weights[..., second]
