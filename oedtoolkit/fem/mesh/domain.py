"""A mesh as plain simplices, with the names that its file gave to parts of it."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from dolfinx import la
from dolfinx.mesh import Mesh
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.simplices import Parts, Simplices
from oedtoolkit.fem.mesh.entities import matching_rows, original_cells
from oedtoolkit.fem.mesh.formats.contents import Tag
from oedtoolkit.fem.mesh.marking import ByValue, Marked, Markers
from oedtoolkit.fem.mesh.simplices import gather_simplices

# Of a solid with more cells than this, studies and plans keep a shell, with so many more vertices.
MOST_CELLS, SCATTERED = 1_000_000, 2**15

# A problem knows only the DOLFINx mesh, which has no room for tags.
_tags: WeakKeyDictionary[Mesh, tuple[Marked, Marked, NDArray[np.int32]]] = WeakKeyDictionary()


def remember_tags(mesh: Mesh, regions: Marked, surfaces: Marked, facets: NDArray[np.int32]) -> None:
    """Keep a mesh's tags for as long as it lives. `facets` are this rank's tagged ones."""
    _tags[mesh] = regions, surfaces, facets


def gather_domain(mesh: Mesh) -> Simplices:
    """The whole mesh and its tags, the same on every rank and at every rank count. Collective."""
    domain, dim = gather_simplices(mesh), mesh.topology.dim
    if mesh not in _tags:
        return domain
    regions = _tags[mesh][0]
    if len(regions.keys):
        by_cell = domain.cells.reshape(mesh.topology.index_map(dim).size_global, -1, dim + 1)
        tagged = Simplices(domain.vertices, by_cell[regions.keys[:, 0]].reshape(-1, dim + 1))
        domain = replace(domain, regions=_parts(tagged, regions.values, regions.markers, "region"))
    return _with_surfaces(domain, mesh)


def is_large_solid(mesh: Mesh) -> bool:
    """Whether pictures are better served by `gather_shell`."""
    return mesh.topology.dim == 3 and mesh.topology.index_map(3).size_global > MOST_CELLS


def gather_shell(mesh: Mesh) -> Simplices:
    """What pictures of a solid show, the same on every rank and at every rank count. Collective.

    That is its outer faces and those of its regions, its tagged surfaces, and for maps some more
    vertices, which belong to no face.
    """
    mesh.topology.create_connectivity(3, 2)
    cells = mesh.topology.index_map(3)
    shell = _faces_around(mesh, np.arange(cells.size_local))
    vertices = np.vstack([shell.vertices, _scattered_vertices(mesh)])
    domain = replace(shell, vertices=vertices)
    if mesh not in _tags:
        return domain
    regions = _tags[mesh][0]
    if len(regions.keys):
        rows = matching_rows(regions.keys, original_cells(mesh)[: cells.size_local, None])
        tagged = np.flatnonzero(rows >= 0)
        by_value = ByValue(regions.values[rows[tagged]])
        faces = {
            tag: _faces_around(mesh, tagged[by_value.rows(own)])
            for tag, own in regions.markers.items()
            if own
        }
        starts = np.cumsum([0, *(len(each.vertices) for each in faces.values())])
        parts = Parts(
            [_name(tag, "region") for tag in faces],
            np.vstack([each.vertices for each in faces.values()]),
            np.vstack([x.cells + n for x, n in zip(faces.values(), starts, strict=False)]),
            np.array([len(each.cells) for each in faces.values()]),
        )
        domain = replace(domain, regions=parts)
    return _with_surfaces(domain, mesh)


def _faces_around(mesh: Mesh, cells: Indices) -> Simplices:
    """Those that belong to just one of some cells, of which each rank lists its own."""
    topology = mesh.topology
    of_cells, uses = topology.connectivity(3, 2), la.vector(topology.index_map(2))
    np.add.at(uses.array, of_cells.array.reshape(of_cells.num_nodes, -1)[cells].ravel(), 1.0)
    uses.scatter_reverse(la.InsertMode.add)
    uses.scatter_forward()
    return gather_simplices(mesh, 2, np.flatnonzero(uses.array == 1))


def _scattered_vertices(mesh: Mesh) -> Floats:
    """About `SCATTERED` of the mesh's nodes, chosen by their numbers in its input."""
    nodes = mesh.geometry.index_map()
    numbers = mesh.geometry.input_global_indices[: nodes.size_local]
    # Golden-ratio steps leave no stripes on a regular grid.
    chosen = np.flatnonzero(numbers * (5**0.5 - 1) / 2 % 1 < SCATTERED / nodes.size_global)
    listed = np.vstack(
        mesh.comm.allgather(np.column_stack([numbers[chosen], mesh.geometry.x[chosen]]))
    )
    return listed[np.argsort(listed[:, 0]), 1:]


def _with_surfaces(domain: Simplices, mesh: Mesh) -> Simplices:
    _, surfaces, facets = _tags[mesh]
    if not len(surfaces.keys):
        return domain
    # Facets are gathered in the order of their sorted vertices.
    values = surfaces.values[np.lexsort(surfaces.keys.T[::-1])]
    tagged = gather_simplices(mesh, mesh.topology.dim - 1, facets)
    return replace(domain, surfaces=_parts(tagged, values, surfaces.markers, "surface"))


def _name(tag: Tag, kind: str) -> str:
    return tag.name or f"{kind} {tag.number}"


def _parts(tagged: Simplices, values: Indices, markers: Markers, kind: str) -> Parts:
    """`values` has one entry for each entity, whose simplices are consecutive in `tagged`."""
    by_value = ByValue(values.repeat(len(tagged.cells) // len(values)))
    rows = {tag: by_value.rows(own) for tag, own in markers.items() if own}
    return Parts(
        [_name(tag, kind) for tag in rows],
        tagged.vertices,
        tagged.cells[np.concatenate(list(rows.values()))],
        np.array([len(own) for own in rows.values()]),
    )
