"""A distributed DOLFINx mesh and its tags, from the user's file."""

from pathlib import Path

import basix.ufl
import numpy as np
from dolfinx import mesh as dmesh
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, warn
from oedtoolkit.core.reporting import step
from oedtoolkit.fem.mesh.domain import remember_tags
from oedtoolkit.fem.mesh.entities import check_shareable, entities_with
from oedtoolkit.fem.mesh.formats.choosing import read_mesh_file
from oedtoolkit.fem.mesh.marking import Marked, Names
from oedtoolkit.fem.mesh.preparing import Labels, Preparation
from oedtoolkit.fem.mesh.tagged import TaggedMesh
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.collectives import large, on_root


@step("reading the mesh")
def read_mesh(
    path: FilePath,
    comm: MPI.Intracomm = MPI.COMM_SELF,
    *,
    facets: FilePath | None = None,
    names: Names | None = None,
    merge: bool | None = None,
) -> TaggedMesh:
    """A mesh with its tags and cell data, distributed over `comm`. Collective.

    Trailing coordinates that are constant are dropped, so a flat mesh with a z column is 2-D.
    Cells of mixed shapes are split into simplices. `topology.original_cell_index` is the order of
    the cells in the file, at any rank count. An `InputWarning` names whatever is left out.

    Args:
        path: A file in any format that meshio reads, which is known by its suffix.
        comm: The ranks that share the mesh. Only rank 0 reads the file.
        facets: A second file with the same nodes, if that is where the facets' tags are.
        names: Names for tags, which are given by number or as "attribute:number".
        merge: Whether nodes at exactly one place are one node. By default they are in formats for
            drawing, such as STL, and if no two cells would otherwise be joined. False also leaves
            cells apart at hanging nodes.
    """
    loaded = on_root(comm, lambda: _load(Path(path), facets, names or {}, merge, comm.size))
    nodes, cells, own = loaded or (None, None, None)
    labels: Labels = large(comm).bcast(own) if comm.size > 1 or own is None else own
    check_shareable(comm.allreduce(0 if cells is None else len(cells)), comm)
    element = basix.ufl.element("Lagrange", labels.shape, labels.degree, shape=(labels.gdim,))
    if nodes is None or cells is None:
        nodes, cells = np.empty((0, labels.gdim)), np.empty((0, element.basix_element.dim), np.intp)
    partitioner = dmesh.create_cell_partitioner(dmesh.GhostMode.shared_facet, 2)
    mesh = dmesh.create_mesh(comm, cells, element, nodes, partitioner if comm.size > 1 else None)

    dim = mesh.topology.dim
    mesh.topology.create_connectivity(dim - 1, dim)
    if labels.points:
        mesh.topology.create_connectivity(0, dim)
    # Numbering the edges takes time, so it is done only if some are tagged.
    needed = {own: each for own, each in labels.marked.items() if own >= dim - 1 or each.markers}
    tags = {own: _meshtags(mesh, own, each) for own, each in needed.items()}
    numbered = {own: _meshtags(mesh, own, each) for own, each in labels.numbered.items()}
    remember_tags(mesh, labels.marked[dim], labels.marked[dim - 1], tags[dim - 1].indices.copy())
    if labels.left_out:
        warn(f"left out of {path}: {'; '.join(labels.left_out)}")
    return TaggedMesh(mesh, tags, tags | numbered, labels)


def _load(
    path: Path,
    facet_path: FilePath | None,
    names: Names,
    merge: bool | None,
    ranks: int,
) -> tuple[Floats, Indices, Labels]:
    """The nodes and cells, which stay on rank 0, and what every rank needs to know."""
    contents = read_mesh_file(path)
    if facet_path is not None:
        more = read_mesh_file(Path(facet_path))
        if not np.array_equal(more.nodes, contents.nodes):
            raise InputError(f"{facet_path} must hold the same nodes as {path}")
        contents.extend(more)
    # These list facets only to tag them. Elsewhere they may be shells or beams in their own right.
    strict = facet_path is not None or path.suffix.lower() in (".msh", ".xdmf", ".xmf")
    prepared = Preparation(contents, Path(facet_path or path), merge, strict)
    if 1 < ranks <= len(prepared.cells) and not prepared.joined():  # The partitioner would fail.
        raise InputError(f"no two cells of {path} are joined, so ranks cannot share them: use one")
    return prepared.nodes, prepared.cells, prepared.labels(names)


def _meshtags(mesh: dmesh.Mesh, dim: int, marked: Marked) -> dmesh.MeshTags:
    """Tags on the local entities whose keys are among the marked ones. Collective."""
    if dim == mesh.topology.dim:
        row_of = np.full(mesh.topology.index_map(dim).size_global, -1)
        row_of[marked.keys[:, 0]] = np.arange(len(marked.keys))
        rows = row_of[mesh.topology.original_cell_index]
        entities, rows = np.flatnonzero(rows >= 0).astype(np.int32), rows[rows >= 0]
    else:
        mesh.topology.create_connectivity(dim, mesh.topology.dim)
        mesh.topology.create_connectivity(mesh.topology.dim, dim)
        entities, rows = entities_with(mesh, dim, marked.keys)
    return dmesh.meshtags(mesh, dim, entities, marked.values[rows].astype(np.int32))
