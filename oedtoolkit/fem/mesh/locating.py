"""Point location that does not depend on the mesh's partition, units or origin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import basix
import numpy as np
from dolfinx import geometry
from dolfinx.mesh import Mesh
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.geometry.skin import Skin
from oedtoolkit.core.geometry.snapping import distances_from, snapped
from oedtoolkit.core.reporting import Tally, step
from oedtoolkit.fem.mesh.entities import original_cells
from oedtoolkit.fem.mesh.skins import gather_skins

# A point outside the mesh by at most this fraction of its diameter counts as on the boundary.
TOLERANCE = 1e-8
NOWHERE = np.iinfo(np.int64).max
# So many points are located at a time.
BATCH = 10_000
# Above so many cells, a search tree takes about a second or more.
MANY_CELLS = 1_000_000
# A message gives the distances of so many points.
NAMED = 8


@dataclass(frozen=True)
class Located:
    """Points on a mesh. One that touches several cells belongs to the first in the mesh's file.

    Attributes:
        hosts: Each point's original cell index, or NOWHERE; the same on every rank.
        mine: The points whose host cell this rank owns.
        cells: Those hosts' local indices.
        reference: Those points in the reference cell, (mine, tdim).
        moves: The step that took each point onto the mesh, (n, gdim); zero for most.
    """

    mesh: Mesh
    hosts: Indices
    mine: Indices
    cells: Indices
    reference: Floats
    moves: Floats

    @property
    def moved(self) -> Floats:
        """How far each point was moved, (n,)."""
        return np.linalg.norm(self.moves, axis=1)

    @property
    def outside(self) -> Indices:
        """The points that no cell holds."""
        return np.flatnonzero(self.hosts == NOWHERE)


class Locator:
    """Finds the cells that hold points (n, gdim). Every rank passes all the points. Collective.

    Args:
        cells: Those of this rank's own cells to search. By default, all.
    """

    def __init__(self, mesh: Mesh, cells: Indices | None = None) -> None:
        self.mesh, tdim = mesh, mesh.topology.dim
        owned = np.arange(mesh.topology.index_map(tdim).size_local, dtype=np.int32)
        self._cells = owned if cells is None else owned[cells]
        self._nodes = mesh.geometry.x[:, : mesh.geometry.dim]
        corners = [self._nodes.min(0, initial=np.inf), self._nodes.max(0, initial=-np.inf)]
        lows, highs = np.transpose(mesh.comm.allgather(corners), (1, 0, 2))
        low, high = lows.min(axis=0), highs.max(axis=0)
        round_off = 16 * np.spacing(np.abs([low, high]).max())
        self._tolerance = TOLERANCE * np.linalg.norm(high - low) + round_off
        shape = mesh.geometry.cmaps[0]
        self._element = basix.create_element(
            basix.ElementFamily.P,
            mesh.basix_cell(),
            shape.degree,
            basix.LagrangeVariant(shape.variant),
        )
        self._simplex = mesh.ufl_cell().is_simplex
        self._newton_steps = 1 if self._simplex and shape.degree == 1 else 12
        # A curved cell can bulge past the box around its nodes.
        bulge = 0.25 * mesh.h(tdim, self._cells).max(initial=0.0) if shape.degree > 1 else 0.0
        padding = self._tolerance + bulge
        # For a point that misses a tree of one leaf, dolfinx reads out of bounds.
        self._copies = 2 if len(self._cells) == 1 else 1
        leaves = np.repeat(self._cells, self._copies)
        with step("indexing the cells", slow=len(self._cells) > MANY_CELLS):
            self._tree = geometry.bb_tree(mesh, tdim, padding=padding, entities=leaves)

    def locate(self, points: Floats) -> Located:
        """Points that miss the mesh only by rounding, or on a curved surface, are moved onto it."""
        located = self.locate_exactly(points)
        if not (outside := located.outside).size:
            return located
        places, excused = snapped(
            self._skins,
            points[outside],
            lambda probes: self.locate_exactly(probes).hosts != NOWHERE,
        )
        moved = np.array(points, dtype=float)
        moved[outside[excused]] = places[excused]
        return replace(self.locate_exactly(moved), moves=moved - points)

    def require(
        self,
        points: Floats,
        names: Sequence[str],
        owners: Indices | None = None,
        what: str = "sites",
    ) -> Located:
        """Locate the points, and refuse any that is outside the mesh, with its distance.

        Args:
            names: One for each point, or for each of their owners.
            owners: The thing that each point belongs to, if some have several.
            what: Those things, in the plural.
        """
        located = self.locate(points)
        if not (outside := located.outside).size:
            return located
        owner = outside if owners is None else owners[outside]
        named = [repr(names[each]) for each in np.unique(owner)]
        for row, each in enumerate(np.unique(owner)[:NAMED]):
            named[row] += f" (by {self.distances(points[outside[owner == each]]).max():.3g})"
        raise InputError(
            f"{len(named)} of {len(names)} {what} are outside the mesh: {listing(named, NAMED)}. "
            "Rounding or a curved surface does not explain that: check the coordinates and their "
            "units, and for holes in the mesh"
        )

    def locate_exactly(self, points: Floats) -> Located:
        """No point is moved."""
        found, tally = [], Tally("locating points", len(points))
        for some in np.array_split(np.arange(len(points)), len(points) // BATCH + 1):
            boxes = geometry.compute_collisions_points(
                self._tree, _in_three_dimensions(points[some])
            )
            point, cell = np.repeat(some, np.diff(boxes.offsets)), boxes.array
            point, cell = point[:: self._copies], cell[:: self._copies]
            point, cell = self._up_to_a_corner(points, point, cell)
            reference, distance = self._nearest_in_cells(points[point], cell)
            found.append([each[distance <= self._tolerance] for each in (point, cell, reference)])
            tally.add(len(some))
        point, cell, reference = map(np.concatenate, zip(*found, strict=True))
        original, hosts = original_cells(self.mesh)[cell], np.full(len(points), NOWHERE)
        np.minimum.at(hosts, point, original)
        self.mesh.comm.Allreduce(MPI.IN_PLACE, hosts, op=MPI.MIN)
        is_host = original == hosts[point]
        mine = point[is_host], cell[is_host], reference[is_host]
        return Located(self.mesh, hosts, *mine, np.zeros(points.shape))

    def distances(self, points: Floats) -> Floats:
        """How far each point is from the mesh."""
        distances, outside = np.zeros(len(points)), self.locate_exactly(points).outside
        distances[outside] = distances_from(self._skins, points[outside])
        return distances

    @cached_property
    def _skins(self) -> list[Skin]:
        with step("finding the mesh's boundary"):
            return gather_skins(self.mesh)

    def _up_to_a_corner(
        self, points: Floats, point: Indices, cell: Indices
    ) -> tuple[Indices, Indices]:
        """Pairs of a point and a cell, less those after a cell that has the point as a node.

        A vertex of the mesh touches dozens of cells, of which only the first can be its host.
        """
        nodes, original = self.mesh.geometry.dofmaps[0][cell], original_cells(self.mesh)[cell]
        at_node = np.full(nodes.shape, True)
        for of_nodes, of_points in zip(self._nodes.T, points.T, strict=True):
            at_node &= of_nodes[nodes] == of_points[point, None]
        first, held = np.full(len(points), NOWHERE), at_node.any(axis=1)
        np.minimum.at(first, point[held], original[held])
        kept = original <= first[point]
        return point[kept], cell[kept]

    def _nearest_in_cells(self, points: Floats, cells: Indices) -> tuple[Floats, Floats]:
        """Invert each cell's map by Newton's method: the reference point and the distance left."""
        nodes = self._nodes[self.mesh.geometry.dofmaps[0][cells]]
        # Work relative to a corner, to avoid cancellation with large coordinates.
        target, nodes = points - nodes[:, 0], nodes - nodes[:, :1]
        centre = self._element.points.mean(axis=0)
        reference = np.tile(centre, (len(cells), 1))
        if not len(cells):
            return reference, np.empty(0)
        for _ in range(self._newton_steps):
            table = self._element.tabulate(1, reference)[..., 0]
            mapped = np.einsum("kpn,png->pkg", table, nodes)
            tangents, gap = mapped[:, 1:], (target - mapped[:, 0])[..., None]
            slopes = tangents.mT
            if tangents.shape[1] < tangents.shape[2]:
                slopes, gap = tangents @ slopes, tangents @ gap
            # Where the map is singular, as at a corner of 180°, move a little way inwards instead.
            step, regular = 0.1 * (centre - reference), np.linalg.det(slopes) != 0
            step[regular] = np.linalg.solve(slopes[regular], gap[regular])[..., 0]
            reference = np.clip(reference + step, 0.0, 1.0)
            if self._simplex:
                reference /= np.maximum(reference.sum(axis=1, keepdims=True), 1.0)
        reached = np.einsum("pn,png->pg", self._element.tabulate(0, reference)[0, ..., 0], nodes)
        return reference, np.linalg.norm(reached - target, axis=1)


def _in_three_dimensions(points: Floats) -> Floats:
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
