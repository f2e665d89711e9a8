"""Candidate sites spread evenly over a region or a surface of a mesh."""

from collections.abc import Sequence
from itertools import combinations

import basix
import numpy as np
from dolfinx.mesh import Mesh, exterior_facet_indices

from oedtoolkit.core.arrays import Floats, Indices, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.halton import scrambled_halton
from oedtoolkit.core.geometry.spreading import evenly_spread
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.mesh.entities import Entities, gather_entities
from oedtoolkit.fem.mesh.tagged import Name, TaggedMesh

_POOL_PER_SITE = 20
_LEAST_POOL = 40_000


class Candidates(Sites):
    """Sites on a mesh, numbered from 0.

    Attributes:
        normals: On a surface, the outward unit normals, (n, dim), and otherwise None. On a surface
            inside the mesh their signs are arbitrary.
    """

    def __init__(self, points: Floats, normals: Floats | None) -> None:
        super().__init__(points)
        self.normals = normals


def candidates(
    mesh: TaggedMesh | Mesh,
    count: int,
    region: Name | Sequence[Name] | None = None,
    surface: Name | Sequence[Name] | bool | None = None,
) -> Candidates:
    """Sites that each represent about an equal part of the domain, or of a subset. Collective.

    They lie on the mesh, curved cells included, about half a spacing from its edges. They are the
    same at any rank count, and they move with a mesh that is shifted or scaled.

    Args:
        mesh: What `read_mesh` gave, or a DOLFINx mesh if no tag is needed.
        count: The number of sites.
        region: One or more tags of cells. By default, the whole domain.
        surface: Instead, one or more tags of facets, or True for the whole boundary.
    """
    count = whole_number(count, "the number of candidates")
    plain = mesh.mesh if isinstance(mesh, TaggedMesh) else mesh
    dim, chosen = _selection(mesh, plain, region, surface)
    patches = _Patches(plain, dim, gather_entities(plain, dim, chosen))
    if dim == 0 and count > len(patches):
        raise InputError(f"this surface is {len(patches)} point(s), too few for {count} candidates")

    pool = max(_POOL_PER_SITE * count, _LEAST_POOL) if dim else len(patches)
    which, reference = patches.sample(pool, np.random.default_rng(0))
    points = patches.points(which, reference)
    best = evenly_spread(points, count, dim)
    on_surface = dim < plain.topology.dim
    normals = patches.normals(which[best], reference[best]) if on_surface else None
    return Candidates(points[best], normals)


def _selection(
    mesh: TaggedMesh | Mesh,
    plain: Mesh,
    region: Name | Sequence[Name] | None,
    surface: Name | Sequence[Name] | bool | None,
) -> tuple[int, np.ndarray | None]:
    """The dimension and the local indices of the entities that may hold sites."""
    dim = plain.topology.dim
    surface = None if surface is False else surface
    if region is not None and surface is not None:
        raise InputError("give candidates a region or a surface, not both")
    if surface is True:
        plain.topology.create_connectivity(dim - 1, dim)
        return dim - 1, exterior_facet_indices(plain.topology)
    if (tags := surface if region is None else region) is None:
        return dim, None
    if not isinstance(mesh, TaggedMesh):
        raise InputError(f"this mesh has no tags, so it has no {tags!r}: use read_mesh")
    if not (names := np.atleast_1d(np.array(tags, dtype=object)).tolist()):
        raise InputError("the list of tags for the candidates is empty")
    return (dim - 1, mesh.facets(*names)) if region is None else (dim, mesh.cells(*names))


class _Patches:
    """Cells or facets with their exact geometry.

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

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
        """Stratified random locations: each entity gets a count proportional to its size, ±1."""
        parts = self._entities.parts
        tangents = self._axes[parts] @ self._gradients(np.arange(len(self)), self._centres[parts])
        sizes = np.sqrt(np.abs(np.linalg.det(tangents @ tangents.mT)))
        shares = np.cumsum(sizes) / sizes.sum()
        which = np.searchsorted(shares, (np.arange(count) + rng.random()) / count)
        # Consecutive Halton points fill a cube evenly. The jitter removes exact ties in distance,
        # which round-off would break differently in other units.
        halton = scrambled_halton(count, self._dim, rng.spawn(1)[0])
        local = 0.999 * halton + 0.001 * rng.random(halton.shape)
        if self._is_simplex:
            local = _gaps(local)
        origins, axes = (x.take(parts.take(which), axis=0) for x in (self._origins, self._axes))
        return which, origins + np.einsum("pa,par->pr", local, axes)

    def points(self, which: Indices, reference: Floats) -> Floats:
        """The locations' coordinates, (locations, dim)."""
        # All at once: Basix rounds differently in batches, which would move the sites' last digits.
        return self._firsts.take(which, axis=0) + self._interpolate(0, which, reference)[:, 0]

    def normals(self, which: Indices, reference: Floats) -> Floats:
        """The unit normals out of the facets' cells, (locations, dim)."""
        outward = basix.cell.facet_outward_normals(self._element.cell_type)
        inverse = np.linalg.pinv(self._gradients(which, reference))
        normals = np.einsum("pdr,pr->pd", inverse, outward[self._entities.parts[which]])
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def _gradients(self, which: Indices, reference: Floats) -> Floats:
        """The transposed Jacobians of the cells' maps, (locations, reference dim, dim)."""
        return self._interpolate(1, which, reference)[:, 1:]

    def _interpolate(self, order: int, which: Indices, reference: Floats) -> Floats:
        basis = self._element.tabulate(order, reference)[..., 0]
        return basis.transpose(1, 0, 2) @ self._offsets.take(which, axis=0)


def _gaps(local: Floats) -> Floats:
    """The gaps between each row's sorted entries and 0, which map a cube evenly onto a simplex."""
    columns = list(local.T)
    for i, j in combinations(range(len(columns)), 2):  # np.sort is slow on such short rows.
        columns[i], columns[j] = (
            np.minimum(columns[i], columns[j]),
            np.maximum(columns[i], columns[j]),
        )
    return np.diff(np.reshape(columns, local.T.shape), axis=0, prepend=0.0).T
