"""A distributed DOLFINx mesh and its tags, from the user's file."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import basix.ufl
import numpy as np
from dolfinx import mesh as dmesh
from dolfinx.io.utils import cell_perm_vtk
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.reporting import step
from oedtoolkit.fem.mesh.domain import Marked, remember_tags
from oedtoolkit.fem.mesh.entities import check_shareable, distinct_rows
from oedtoolkit.fem.mesh.formats import Block, Tag, read_mesh_file
from oedtoolkit.fem.mesh.tagged import TaggedMesh
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.collectives import on_root

# meshio's element types, with their shape, degree and number of vertices.
_ELEMENTS = {
    "vertex": ("point", 1, 1),
    "line": ("interval", 1, 2),
    "line3": ("interval", 2, 2),
    "triangle": ("triangle", 1, 3),
    "triangle6": ("triangle", 2, 3),
    "quad": ("quadrilateral", 1, 4),
    "quad9": ("quadrilateral", 2, 4),
    "tetra": ("tetrahedron", 1, 4),
    "tetra10": ("tetrahedron", 2, 4),
    "hexahedron": ("hexahedron", 1, 8),
    "hexahedron27": ("hexahedron", 2, 8),
}


@step("reading the mesh")
def read_mesh(
    path: FilePath,
    comm: MPI.Intracomm = MPI.COMM_SELF,
    *,
    facets: FilePath | None = None,
    names: Mapping[str, int] | None = None,
) -> TaggedMesh:
    """A gmsh (2.2 or 4.1) or XDMF mesh with its tags, distributed over `comm`. Collective.

    Trailing coordinates that are constant are dropped, so a flat mesh with a z column is 2-D.
    `topology.original_cell_index` is the order of the cells in the file, at any rank count.

    Args:
        path: A .msh or .xdmf file with cells of one shape, of first or second order.
        comm: The ranks that share the mesh. Only rank 0 reads the file.
        facets: A second file with the same nodes, if that is where the facets' tags are.
        names: Names for the tags' numbers, since XDMF stores none.
    """
    loaded = on_root(comm, lambda: _load(Path(path), facets, names or {}))
    nodes, cells, shared = loaded or (None, None, None)
    element_type, gdim, regions, surfaces = comm.bcast(shared)
    check_shareable(comm.allreduce(0 if cells is None else len(cells)), comm)
    shape, degree, _ = _ELEMENTS[element_type]
    element = basix.ufl.element("Lagrange", shape, degree, shape=(gdim,))
    width = element.basix_element.dim
    if nodes is None or cells is None:
        nodes, cells = np.empty((0, gdim)), np.empty((0, width), dtype=np.intp)
    cells = cells[:, cell_perm_vtk(dmesh.to_type(shape), width)]
    partitioner = dmesh.create_cell_partitioner(dmesh.GhostMode.shared_facet, 2)
    mesh = dmesh.create_mesh(comm, cells, element, nodes, partitioner if comm.size > 1 else None)

    dim = mesh.topology.dim
    mesh.topology.create_connectivity(dim - 1, dim)
    cell_tags = _meshtags(mesh, dim, mesh.topology.original_cell_index[:, None], regions)
    facet_tags = _meshtags(mesh, dim - 1, _facet_vertices(mesh), surfaces)
    owned = facet_tags.indices < mesh.topology.index_map(dim - 1).size_local
    if stray := len(surfaces.keys) - comm.allreduce(int(owned.sum())):
        raise InputError(
            f"{stray} tagged facets in {facets or path} are not facets of any cell: embed or "
            "fragment their surfaces in the domain, and give every part of it a physical group"
        )
    remember_tags(mesh, regions, surfaces, facet_tags.indices.copy())
    return TaggedMesh(mesh, cell_tags, facet_tags, regions.markers, surfaces.markers)


def _load(
    path: Path, facet_path: FilePath | None, names: Mapping[str, int]
) -> tuple[Floats, Indices, tuple[str, int, Marked, Marked]]:
    """The nodes and cells, which stay on rank 0, and what every rank needs to know."""
    nodes, blocks = read_mesh_file(path)
    if facet_path is not None:
        facet_nodes, facet_blocks = read_mesh_file(Path(facet_path))
        if not np.array_equal(facet_nodes, nodes):
            raise InputError(f"{facet_path} must hold the same nodes as {path}")
        blocks += facet_blocks
    dim = max(block.elements.dim for block in blocks)
    cell_blocks = [block for block in blocks if block.elements.dim == dim]
    facet_blocks = [block for block in blocks if block.elements.dim == dim - 1 and block.tagged]
    element_type = _element_type(cell_blocks, path)
    cells, cell_groups = _merged(cell_blocks)
    regions = _marked(np.arange(len(cells))[:, None], cell_groups, names)
    surfaces = _marked(np.empty((0, 1), dtype=np.intp), {}, names)
    if facet_blocks:
        corners = _ELEMENTS[_element_type(facet_blocks, path)][2]
        facets, facet_groups = _merged(facet_blocks)
        surfaces = _marked(np.sort(facets[:, :corners]), facet_groups, names)

    extent = np.ptp(nodes[cells.ravel()], axis=0)
    gdim = max(dim, 1 + int(np.flatnonzero(extent >= 1e-10 * extent.max())[-1]))
    return nodes[:, :gdim], cells, (element_type, gdim, regions, surfaces)


def _element_type(blocks: list[Block], path: Path) -> str:
    types = sorted({block.elements.type for block in blocks})
    if len(types) > 1:
        raise InputError(f"{path} mixes {' and '.join(types)} elements: mesh it with one type")
    if types[0] not in _ELEMENTS:
        raise InputError(
            f"{path} has {types[0]} elements, which cannot be used: mesh it with one of "
            f"{listing(list(_ELEMENTS)[1:], 20)}"
        )
    return types[0]


def _merged(blocks: list[Block]) -> tuple[Indices, dict[Tag, Indices]]:
    """The distinct elements in order of first appearance, and which of them carry each tag."""
    elements = np.concatenate([block.elements.data for block in blocks]).astype(np.intp)
    corners = _ELEMENTS[blocks[0].elements.type][2]
    first, inverse = distinct_rows(np.sort(elements[:, :corners]))
    kept = np.sort(first)
    position = np.searchsorted(kept, first)[inverse]
    members, start = defaultdict(list), 0
    for block in blocks:
        for tag, rows in block.tagged.items():
            members[tag].append(position[start + rows])
        start += len(block.elements)
    return elements[kept], {tag: np.concatenate(rows) for tag, rows in members.items()}


def _marked(keys: Indices, groups: dict[Tag, Indices], names: Mapping[str, int]) -> Marked:
    """One value per entity: its tag's number, or a new number for each combination of tags."""
    tags = sorted(groups, key=lambda tag: tag.number)
    # Partition refinement: each tag splits the groups of entities whose tags agreed so far.
    tag_sets: list[tuple[Tag, ...]] = [()]
    set_of = np.zeros(len(keys), dtype=np.intp)
    for tag in tags:
        before, split = np.unique(set_of[groups[tag]], return_inverse=True)
        set_of[groups[tag]] = len(tag_sets) + split
        tag_sets += [(*tag_sets[index], tag) for index in before]

    numbers = Counter(tag.number for tag in tags)
    new_numbers = count(max(numbers, default=0) + 1)
    value_of_set = np.zeros(len(tag_sets), dtype=np.intp)
    values: dict[Tag, list[int]] = {tag: [] for tag in tags}
    for index in np.unique(set_of[set_of > 0]):
        first, *others = tag_sets[index]
        value = first.number if not others and numbers[first.number] == 1 else next(new_numbers)
        value_of_set[index] = value
        for tag in tag_sets[index]:
            values[tag].append(value)

    name_of = {number: name for name, number in names.items()}
    markers = {}
    for tag in tags:
        name = name_of.get(tag.number, tag.name) if numbers[tag.number] == 1 else tag.name
        markers[Tag(tag.number, name)] = tuple(values[tag])
    return Marked(keys[set_of > 0], value_of_set[set_of[set_of > 0]], markers)


def _facet_vertices(mesh: dmesh.Mesh) -> Indices:
    """The sorted input nodes at the vertices of each local facet, (facets, corners)."""
    dim = mesh.topology.dim
    mesh.topology.create_connectivity(dim, dim - 1)
    facets = mesh.topology.connectivity(dim, dim - 1).array
    corners = np.array(basix.topology(mesh.basix_cell())[dim - 1])
    nodes = mesh.geometry.input_global_indices[mesh.geometry.dofmaps[0]]
    vertices = np.empty((facets.max(initial=-1) + 1, corners.shape[1]), dtype=np.intp)
    vertices[facets] = nodes[:, corners].reshape(-1, corners.shape[1])
    return np.sort(vertices)


def _meshtags(mesh: dmesh.Mesh, dim: int, local_keys: Indices, marked: Marked) -> dmesh.MeshTags:
    """Tags on the local entities whose keys are among the marked ones."""
    found = np.empty(0, dtype=np.intp)
    if marked.keys.shape[1] == local_keys.shape[1]:
        first, inverse = distinct_rows(np.concatenate([marked.keys, local_keys]))
        found = first[inverse[len(marked.keys) :]]
    entities = np.flatnonzero(found < len(marked.keys))
    return dmesh.meshtags(mesh, dim, entities, marked.values[found[entities]].astype(np.int32))
