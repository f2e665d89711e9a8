"""Cells or facets of a distributed mesh, gathered in an order independent of the partition."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import basix
import numpy as np
from dolfinx.mesh import Mesh, create_submesh
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.parallel.collectives import everywhere, large

_submesh_orders: WeakKeyDictionary[Mesh, Indices] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Entities:
    """Entities of one dimension, each as a part of a cell that holds it.

    Attributes:
        nodes: Coordinates of those cells' nodes, (nodes, dim), in the mesh's input order.
        cells: The nodes of each entity's cell, (entities, nodes per cell), in Basix's order.
        parts: Each entity's local index within its cell, (entities,).
        part_corners: The vertices of each such part of the reference cell, (parts, corners).
        hosts: The original index of each entity's cell, (entities,).
    """

    nodes: Floats
    cells: Indices
    parts: Indices
    part_corners: Indices
    hosts: Indices

    def corners(self) -> Indices:
        """The nodes at the entities' vertices, (entities, corners), in Basix's order."""
        return np.take_along_axis(self.cells, self.part_corners[self.parts], axis=1)


def original_cells(mesh: Mesh) -> Indices:
    """The indices of this rank's cells, ghosts included, in the mesh's input. Collective.

    A submesh has no input of its own, so its cells are ordered by their nodes' numbers.
    """
    with suppress(RuntimeError):
        return mesh.topology.original_cell_index
    if mesh not in _submesh_orders:
        nodes = np.sort(mesh.geometry.input_global_indices[mesh.geometry.dofmaps[0]])
        parts = large(mesh.comm).allgather(nodes)
        first = sum(map(len, parts[: mesh.comm.rank]))
        _submesh_orders[mesh] = distinct_rows(np.vstack(parts))[1][first : first + len(nodes)]
    return _submesh_orders[mesh]


def submesh_of(mesh: Mesh, cells: NDArray[np.int32]) -> tuple[Mesh, NDArray[np.int32]]:
    """Some cells as a mesh, in which they keep their ranks and their original order. Collective.

    Args:
        cells: This rank's, ghosts included.

    Returns:
        The mesh, and for each of its cells the local index in the whole one.
    """
    submesh, entity_map, *_ = create_submesh(mesh, mesh.topology.dim, cells)
    own = np.arange(len(submesh.geometry.dofmaps[0]), dtype=np.int32)
    parents = entity_map.sub_topology_to_topology(own, False)
    original = original_cells(mesh)[parents]
    chosen = np.zeros(mesh.topology.index_map(mesh.topology.dim).size_global, np.int8)
    chosen[original] = 1
    mesh.comm.Allreduce(MPI.IN_PLACE, chosen, MPI.MAX)
    _submesh_orders[submesh] = np.cumsum(chosen)[original] - 1
    return submesh, parents


def gather_entities(mesh: Mesh, dim: int, entities: ArrayLike | None = None) -> Entities:
    """All entities of a dimension, or those with the given local indices on any rank. Collective.

    Cells come in their original order, and other entities in the order of their vertices.
    """
    topology, geometry = mesh.topology, mesh.geometry
    part_corners = np.array(basix.topology(mesh.basix_cell())[dim])
    cell_nodes = geometry.dofmaps[0]
    if dim == topology.dim:
        members = np.arange(len(cell_nodes))
    else:
        topology.create_connectivity(topology.dim, dim)
        members = topology.connectivity(topology.dim, dim).array
    wanted = np.full(len(members), True) if entities is None else np.isin(members, entities)
    cells, parts = np.divmod(np.flatnonzero(wanted), len(part_corners))

    def gathered(array: np.ndarray) -> np.ndarray:
        return np.concatenate(large(mesh.comm).allgather(array))

    input_node = geometry.input_global_indices
    all_cells, all_parts = gathered(input_node[cell_nodes[cells]]), gathered(parts)
    original = gathered(original_cells(mesh)[cells])
    order = np.argsort(original, kind="stable")
    if dim == topology.dim:
        keys = original[order, None]
    else:
        keys = np.sort(np.take_along_axis(all_cells, part_corners[all_parts], axis=1))[order]
    # Remove duplicates: ghost cells appear on several ranks, and inner facets in two cells.
    kept = order[distinct_rows(keys)[0]]

    touched = np.full(len(input_node), False)
    touched[cell_nodes[cells]] = True
    all_nodes = gathered(input_node[touched])
    coordinates = np.empty((all_nodes.max(initial=0) + 1, geometry.dim))
    coordinates[all_nodes] = gathered(geometry.x[touched, : geometry.dim])
    nodes, cells = used_nodes(coordinates, all_cells[kept])
    return Entities(nodes, cells, all_parts[kept], part_corners, original[kept])


def local_entities(mesh: Mesh, dim: int, entities: ArrayLike, what: str) -> np.ndarray:
    """A user's indices of cells or facets. Cast blindly, a mask would be 0 and 1. Collective."""
    mesh.topology.create_entities(dim)
    given, known = np.asarray(entities), mesh.topology.index_map(dim)
    allowed = np.arange(known.size_local + known.num_ghosts)
    if not everywhere(mesh.comm, given.dtype.kind in "iuf" and np.isin(given, allowed).all()):
        kind = "cells" if dim == mesh.topology.dim else "facets"
        raise InputError(
            f"{what} takes this rank's indices of {kind}, such as tags.find(tag) gives, or "
            f".{kind}(name) of a mesh from read_mesh"
        )
    return given.astype(np.int32).ravel()


def check_shareable(cells: int, comm: MPI.Intracomm) -> None:
    """Refuse a mesh with fewer cells than ranks, on which the partitioner may abort."""
    if cells < comm.size:
        raise InputError(
            f"a mesh of {cells} cell(s) cannot be shared among {comm.size} ranks: refine it, or "
            "use fewer ranks for each solve"
        )


def used_nodes(nodes: Floats, cells: Indices) -> tuple[Floats, Indices]:
    """The nodes that the cells use, in their old order, and the cells in the new numbering."""
    used = np.full(len(nodes), False)
    used[cells] = True
    return nodes[used], (np.cumsum(used) - 1)[cells]


def parts_among(
    cells: Indices, parts: Sequence[Sequence[int]], among: NDArray[np.bool_]
) -> tuple[Indices, Indices]:
    """The parts of cells, such as their facets, that have all their vertices among some nodes.

    Args:
        cells: Their nodes, (cells, width).
        parts: The columns that hold each part's vertices, (parts, corners).

    Returns:
        Their positions in an array (cells, parts) that is flattened, and their sorted vertices.
    """
    columns, held = np.array(parts), among[cells]
    near = np.flatnonzero(held.sum(axis=1) >= columns.shape[1])
    rows, part = np.nonzero(held[near][:, columns].all(axis=2))
    return near[rows] * len(columns) + part, np.sort(cells[near[rows, None], columns[part]])


def entities_with(mesh: Mesh, dim: int, keys: Indices) -> tuple[NDArray[np.int32], Indices]:
    """The local entities whose sorted vertices in the mesh's input are among `keys`, in order.

    Returns:
        Their indices, and their rows of `keys`.
    """
    nodes = mesh.geometry.input_global_indices
    among, parts = np.isin(nodes, keys), basix.topology(mesh.basix_cell())[dim]
    places, vertices = parts_among(mesh.geometry.dofmaps[0], parts, among)
    rows = matching_rows(keys, np.sort(nodes[vertices]))
    entities = mesh.topology.connectivity(mesh.topology.dim, dim).array[places[rows >= 0]]
    entities, first = np.unique(entities, return_index=True)
    return entities, rows[rows >= 0][first]


def matching_rows(table: Indices, wanted: Indices) -> Indices:
    """For each wanted row, the first that equals it in a table, or −1."""
    first, inverse = distinct_rows(np.concatenate([table, wanted]))
    found = first[inverse[len(table) :]]
    return np.where(found < len(table), found, -1)


def distinct_rows(rows: np.ndarray) -> tuple[Indices, Indices]:
    """The index and inverse of `np.unique(rows, axis=0)`, which is slow on a large mesh."""
    columns = list(rows.T)
    if rows.dtype.kind == "i" and rows.size and rows.min() >= 0:
        # Several columns fit in one integer, which leaves fewer to sort by.
        bits = max(int(rows.max()).bit_length(), 1)
        groups = np.array_split(rows, -(-rows.shape[1] // (63 // bits)), axis=1)
        columns = [each @ (1 << bits * np.arange(each.shape[1])[::-1]) for each in groups]
    order = np.lexsort(columns[::-1])
    is_new = np.full(len(rows), True)
    is_new[1:] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse
