"""Cells or facets of a distributed mesh, gathered in an order that no partition changes."""

from dataclasses import dataclass

import basix
import numpy as np
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Entities:
    """Entities of one dimension, each as a part of a cell that holds it.

    Attributes:
        nodes: Coordinates of those cells' nodes, (nodes, dim), in the mesh's input order.
        cells: The nodes of each entity's cell, (entities, nodes a cell), in Basix's order.
        parts: Which of its cell's entities each one is, (entities,).
        part_corners: The vertices of each such part of the reference cell, (parts, corners).
    """

    nodes: Floats
    cells: Indices
    parts: Indices
    part_corners: Indices

    def corners(self) -> Indices:
        """The nodes at the entities' vertices, (entities, corners), in Basix's order."""
        return np.take_along_axis(self.cells, self.part_corners[self.parts], axis=1)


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
        return np.concatenate(mesh.comm.allgather(array))

    input_node = geometry.input_global_indices
    all_cells, all_parts = gathered(input_node[cell_nodes[cells]]), gathered(parts)
    original = gathered(topology.original_cell_index[cells])
    order = np.argsort(original, kind="stable")
    if dim == topology.dim:
        keys = original[order, None]
    else:
        keys = np.sort(np.take_along_axis(all_cells, part_corners[all_parts], axis=1))[order]
    # Ghosts repeat a cell, and neighbours repeat a facet.
    kept = order[distinct_rows(keys)[0]]

    all_nodes = gathered(input_node)
    coordinates = np.empty((all_nodes.max() + 1, geometry.dim))
    coordinates[all_nodes] = gathered(geometry.x[:, : geometry.dim])
    return Entities(*used_nodes(coordinates, all_cells[kept]), all_parts[kept], part_corners)


def used_nodes(nodes: Floats, cells: Indices) -> tuple[Floats, Indices]:
    """The nodes that the cells use, in their old order, and the cells in the new numbering."""
    used = np.full(len(nodes), False)
    used[cells] = True
    return nodes[used], (np.cumsum(used) - 1)[cells]


def distinct_rows(rows: Indices) -> tuple[Indices, Indices]:
    """The index and inverse of `np.unique(rows, axis=0)`, which is slow on a large mesh."""
    order = np.lexsort(rows.T[::-1])
    is_new = np.full(len(rows), True)
    is_new[1:] = np.diff(rows[order], axis=0).any(axis=1)
    inverse = np.empty_like(order)
    inverse[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse
