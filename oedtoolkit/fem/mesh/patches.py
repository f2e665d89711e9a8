"""Places on a mesh's entities, which may be curved."""

from itertools import combinations

import basix
import numpy as np
from dolfinx.mesh import Mesh

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.halton import scrambled_halton
from oedtoolkit.fem.mesh.entities import Entities, gather_entities, original_cells
from oedtoolkit.parallel.collectives import summed

# So many cells are measured at a time.
BATCH = 100_000


class Patches:
    """Cells, facets or edges with their exact geometry.

    A location is an entity's index (`which`) and a point in the reference cell (`reference`).
    """

    def __init__(self, mesh: Mesh, dim: int, entities: Entities) -> None:
        self._entities, self._dim = entities, dim
        self._element = mesh.ufl_domain().ufl_coordinate_element().basix_element
        corners = basix.geometry(self._element.cell_type)[entities.part_corners]
        self._is_simplex = corners.shape[1] == dim + 1
        ends = np.arange(1, dim + 1) if self._is_simplex else 2 ** np.arange(dim)
        self._origins, self._axes = corners[:, 0], corners[:, ends] - corners[:, :1]
        self._centres = corners.mean(axis=1)
        # Work relative to each cell's first node, to avoid cancellation with large coordinates.
        nodes = entities.nodes[entities.cells]
        self._firsts, self._offsets = nodes[:, 0], nodes - nodes[:, :1]

    def __len__(self) -> int:
        return len(self._entities.parts)

    def sizes(self) -> Floats:
        """In proportion to the entities' lengths, areas or volumes."""
        parts = self._entities.parts
        tangents = self._axes[parts] @ self.gradients(np.arange(len(self)), self._centres[parts])
        return np.sqrt(np.abs(np.linalg.det(tangents @ tangents.mT)))

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
        """Stratified random locations: each entity gets a count proportional to its size, ±1."""
        which = _stratified(self.sizes(), count, rng)
        return which, self.scattered(which, rng)

    def scattered(self, which: Indices, rng: np.random.Generator) -> Floats:
        """A random reference point in each of some entities."""
        # Consecutive Halton points fill a cube evenly. The jitter removes exact ties in distance,
        # which round-off would break differently in other units.
        halton = scrambled_halton(len(which), self._dim, rng.spawn(1)[0])
        local = 0.999 * halton + 0.001 * rng.random(halton.shape)
        if self._is_simplex:
            local = _gaps(local)
        parts = self._entities.parts.take(which)
        origins, axes = (x.take(parts, axis=0) for x in (self._origins, self._axes))
        return origins + np.einsum("pa,par->pr", local, axes)

    def points(self, which: Indices, reference: Floats) -> Floats:
        """The locations' coordinates, (locations, dim)."""
        # All at once: Basix rounds differently in batches, which would move the sites' last digits.
        return self._firsts.take(which, axis=0) + self._interpolate(0, which, reference)[:, 0]

    def normals(self, which: Indices, reference: Floats) -> Floats:
        """The unit normals out of the facets' cells, (locations, dim)."""
        outward = basix.cell.facet_outward_normals(self._element.cell_type)
        inverse = np.linalg.pinv(self.gradients(which, reference))
        normals = np.einsum("pdr,pr->pd", inverse, outward[self._entities.parts[which]])
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def gradients(self, which: Indices, reference: Floats) -> Floats:
        """The transposed Jacobians of the cells' maps, (locations, reference dim, dim)."""
        return self._interpolate(1, which, reference)[:, 1:]

    def _interpolate(self, order: int, which: Indices, reference: Floats) -> Floats:
        basis = self._element.tabulate(order, reference)[..., 0]
        return basis.transpose(1, 0, 2) @ self._offsets.take(which, axis=0)


def points_in_cells(
    mesh: Mesh, cells: Indices | None, count: int, rng: np.random.Generator
) -> Floats:
    """Those of `Patches.sample`, for which only the cells that hold them are gathered. Collective.

    Args:
        cells: This rank's local indices, with or without ghosts; by default, all.
    """
    dim, original = mesh.topology.dim, original_cells(mesh)
    numbering, corners = mesh.topology.index_map(dim), basix.topology(mesh.basix_cell())[dim]
    own = np.arange(numbering.size_local) if cells is None else cells[cells < numbering.size_local]
    nodes, sizes = mesh.geometry.x[:, : mesh.geometry.dim], np.zeros(numbering.size_global)
    for some in np.array_split(own, len(own) // BATCH + 1):
        local = Entities(nodes, mesh.geometry.dofmaps[0][some], 0 * some, np.array(corners), some)
        sizes[original[some]] = Patches(mesh, dim, local).sizes() if len(some) else 0.0
    hosts = _stratified(summed(mesh.comm, sizes), count, rng)
    gathered = gather_entities(mesh, dim, np.flatnonzero(np.isin(original, hosts)))
    patches, which = Patches(mesh, dim, gathered), np.searchsorted(gathered.hosts, hosts)
    return patches.points(which, patches.scattered(which, rng))


def _stratified(sizes: Floats, count: int, rng: np.random.Generator) -> Indices:
    shares = np.cumsum(sizes) / sizes.sum()
    return np.searchsorted(shares, (np.arange(count) + rng.random()) / count)


def _gaps(local: Floats) -> Floats:
    """The gaps between each row's sorted entries and 0, which map a cube evenly onto a simplex."""
    columns = list(local.T)
    for i, j in combinations(range(len(columns)), 2):  # np.sort is slow on such short rows.
        columns[i], columns[j] = (
            np.minimum(columns[i], columns[j]),
            np.maximum(columns[i], columns[j]),
        )
    return np.diff(np.reshape(columns, local.T.shape), axis=0, prepend=0.0).T
