"""What bounds a mesh, gathered on every rank with its exact geometry."""

from functools import cached_property
from itertools import combinations

import basix
import numpy as np
from dolfinx.mesh import Mesh, exterior_facet_indices

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.skin import Contacts, Skin, nearest_in_simplices
from oedtoolkit.fem.mesh.entities import Entities, gather_entities
from oedtoolkit.fem.mesh.patches import Patches

GAUSS_NEWTON_STEPS = 20
# A second-order facet misses the true surface by less than this share of its own bulge, by its
# number of corners. A triangle's is larger, since no node holds its middle to the surface.
SECOND_ORDER = {2: 0.05, 3: 0.12}


def gather_skins(mesh: Mesh) -> list[Skin]:
    """The outer facets; and the cells, if they are a curve or a shell in space. Collective."""
    dim = mesh.topology.dim
    mesh.topology.create_connectivity(dim - 1, dim)
    parts = {dim - 1: gather_entities(mesh, dim - 1, exterior_facet_indices(mesh.topology))}
    if dim < mesh.geometry.dim:
        parts[dim] = gather_entities(mesh, dim)
    flat = mesh.ufl_domain().is_piecewise_linear_simplex_domain()
    return [
        Skin(Simplices(each.nodes, each.corners())) if flat else _CurvedSkin(mesh, own, each)
        for own, each in parts.items()
        if len(each.parts)
    ]


class _CurvedSkin(Skin):
    """Each patch is a simplex in the reference cell, under its cell's map."""

    def __init__(self, mesh: Mesh, dim: int, entities: Entities) -> None:
        corners = entities.corners()
        pieces = [[0, 1, 3], [0, 2, 3]] if corners.shape[1] == 4 else [list(range(dim + 1))]
        super().__init__(Simplices(entities.nodes, corners[:, pieces].reshape(-1, dim + 1)))
        self._exact = Patches(mesh, dim, entities)
        self._entity = np.arange(len(corners)).repeat(len(pieces))
        reference = basix.geometry(mesh.basix_cell())[entities.part_corners[entities.parts]]
        self._reference = reference[:, pieces].reshape(len(self._entity), dim + 1, -1)
        self._second_order = mesh.geometry.cmaps[0].degree > 1

    def contacts(self, points: Floats, reach: Floats | float = np.inf) -> Contacts:
        flat = super().contacts(points, reach)
        # Most patches are too far away for their curves to matter.
        lengths, slack = np.linalg.norm(flat.gaps, axis=1), 1.5 * self._bulges[flat.patch]
        most = np.full(len(points), np.inf)
        np.minimum.at(most, flat.point, lengths + slack)
        near = np.flatnonzero(lengths - slack <= 1.5 * most[flat.point])
        point, patch = flat.point[near], flat.patch[near]
        weights, gaps = flat.weights[near], flat.gaps[near]
        if (curved := self._bulges[patch] > 0).any():
            start = patch[curved], weights[curved], points[point[curved]]
            weights[curved], gaps[curved] = self._nearest(*start)
        return Contacts(point, patch, weights, gaps)

    def allowance(self, patch: Indices, weights: Floats, directions: Floats) -> Floats:
        flat = super().allowance(patch, weights, directions)
        if not self._second_order or weights.shape[1] == 1:
            return flat
        bulges, in_a_curve = self._bulges[patch], self._smooth.sum(axis=1)[patch] > 0
        share = SECOND_ORDER[weights.shape[1]]
        # Some meshes of second order have straight edges all the same.
        return np.where(bulges > flat / 8, share * bulges * in_a_curve, flat)

    @cached_property
    def _bulges(self) -> Floats:
        """How far each patch's edges lie from straight ones, at their middles."""
        patch, size = np.arange(len(self._corners)), self._corners.shape[1]
        bulges = np.zeros(len(patch))
        for ends in map(list, combinations(range(size), 2)):
            middles = self._place(patch, np.tile(np.eye(size)[ends].mean(axis=0), (len(patch), 1)))
            _, gaps = nearest_in_simplices(self._corners[:, ends] - middles[:, None])
            bulges = np.maximum(bulges, np.linalg.norm(gaps, axis=1))
        return np.where(bulges > 1e-9 * self._radii, bulges, 0)

    def _nearest(self, patch: Indices, weights: Floats, points: Floats) -> tuple[Floats, Floats]:
        """The nearest places' weights and gaps, by Gauss-Newton steps from these weights."""
        reference, length = self._reference[patch], np.ones((len(patch), 1))
        gaps = points - self._place(patch, weights)
        for _ in range(GAUSS_NEWTON_STEPS):
            here = weights[:, None] @ reference
            slopes = self._exact.gradients(self._entity[patch], here[:, 0])
            target, _ = nearest_in_simplices((reference - here) @ slopes - gaps[:, None])
            step = length * (target - weights)
            trial = weights + step
            left = points - self._place(patch, trial)
            better = (left**2).sum(axis=1) < (gaps**2).sum(axis=1)
            weights[better], gaps[better] = trial[better], left[better]
            length[~better] /= 2
            if np.abs(step).max() < 1e-7:
                break
        return weights, gaps

    def _place(self, patch: Indices, weights: Floats) -> Floats:
        reference = (weights[:, None] @ self._reference[patch])[:, 0]
        return self._exact.points(self._entity[patch], reference)
