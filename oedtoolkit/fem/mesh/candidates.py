"""Candidate sites spread evenly over a region, a surface or an edge of a mesh."""

from collections.abc import Sequence

import numpy as np
from dolfinx.mesh import Mesh, exterior_facet_indices

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.spreading import evenly_spread
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.mesh.entities import gather_entities
from oedtoolkit.fem.mesh.formats.contents import Tag
from oedtoolkit.fem.mesh.patches import Patches, points_in_cells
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
    edge: Name | Sequence[Name] | None = None,
) -> Candidates:
    """Sites that each represent about an equal part of the domain, or of a subset. Collective.

    They lie on the mesh, curved cells included, about half a spacing from its edges. They are the
    same at any rank count, and they move with a mesh that is shifted or scaled.

    Args:
        mesh: What `read_mesh` gave, or a DOLFINx mesh if no tag is needed.
        count: The number of sites.
        region: One or more tags of cells. By default, the whole domain.
        surface: Instead, one or more tags of facets, or True for the whole boundary.
        edge: Instead, one or more tags of edges, such as a weld or a borehole in a solid.
    """
    count = whole_number(count, "the number of candidates")
    plain = mesh.mesh if isinstance(mesh, TaggedMesh) else mesh
    dim, chosen = _selection(mesh, plain, region, surface, edge)
    pool, rng = max(_POOL_PER_SITE * count, _LEAST_POOL), np.random.default_rng(0)
    if dim == plain.topology.dim:
        points = points_in_cells(plain, chosen, pool, rng)
        return Candidates(points[evenly_spread(points, count, dim)], None)

    patches = Patches(plain, dim, gather_entities(plain, dim, chosen))
    if not len(patches):
        raise InputError("this mesh has no boundary: for candidates all over it, leave out surface")
    if dim == 0 and count > len(patches):
        raise InputError(f"this surface is {len(patches)} point(s), too few for {count} candidates")
    which, reference = patches.sample(pool if dim else len(patches), rng)
    points = patches.points(which, reference)
    best = evenly_spread(points, count, dim)
    on_surface = dim == plain.topology.dim - 1
    normals = patches.normals(which[best], reference[best]) if on_surface else None
    return Candidates(points[best], normals)


def _selection(
    mesh: TaggedMesh | Mesh,
    plain: Mesh,
    region: Name | Sequence[Name] | None,
    surface: Name | Sequence[Name] | bool | None,
    edge: Name | Sequence[Name] | None,
) -> tuple[int, np.ndarray | None]:
    """The dimension and the local indices of the entities that may hold sites."""
    dim = plain.topology.dim
    surface = None if surface is False else surface
    if region is not None and surface is not None:
        raise InputError("give candidates a region or a surface, not both")
    if edge is not None and (region is not None or surface is not None):
        raise InputError("give candidates an edge, or else a region or a surface")
    if surface is True:
        plain.topology.create_connectivity(dim - 1, dim)
        return dim - 1, exterior_facet_indices(plain.topology)
    if (tags := next((x for x in (region, surface, edge) if x is not None), None)) is None:
        return dim, None
    if not isinstance(mesh, TaggedMesh):
        raise InputError(f"this mesh has no tags, so it has no {tags!r}: use read_mesh")
    if not (names := [tags] if isinstance(tags, str | Tag | int | np.integer) else list(tags)):
        raise InputError("the list of tags for the candidates is empty")
    if edge is not None:
        return 1, mesh.edges(*names)
    return (dim - 1, mesh.facets(*names)) if region is None else (dim, mesh.cells(*names))
