"""Function spaces in which a group of cells shares one set of entries."""

import basix.ufl
import numpy as np
from dolfinx import common, cpp, fem
from dolfinx.mesh import Mesh

from oedtoolkit.core.arrays import Indices


def grouped_space(
    mesh: Mesh, element: basix.ufl._ElementBase, groups: Indices, count: int
) -> fem.FunctionSpace:
    """A space whose size follows the number of groups, and not that of the cells. Collective.

    Rank 0 owns all the entries and the others have them as ghosts, so a Function's array is the
    same on every rank, and is ordered by group.

    Args:
        element: One whose entries lie inside a cell, such as DG0.
        groups: That of each of this rank's cells, ghosts included, from 0 to `count` − 1.
    """
    compiled = fem.element.finiteelement(mesh.topology.cell_type, element, np.float64)._cpp_object
    width = element.block_size
    nodes = element.dim // width
    owned = count * nodes if mesh.comm.rank == 0 else 0
    ghosts = np.arange(owned, count * nodes, dtype=np.int64)
    entries = common.IndexMap(mesh.comm, owned, ghosts, np.zeros(len(ghosts), np.int32), tag=1)
    by_cell = (groups[:, None] * nodes + np.arange(nodes)).astype(np.int32)
    layout = cpp.fem.create_element_dof_layout(compiled, [])
    dofmap = cpp.fem.DofMap(layout, entries, width, cpp.graph.AdjacencyList_int32(by_cell), width)
    space = cpp.fem.FunctionSpace_float64(mesh._cpp_object, compiled, dofmap)
    return fem.FunctionSpace(mesh, element, space)


def cell_count(mesh: Mesh) -> int:
    """How many cells this rank has, ghosts included."""
    cells = mesh.topology.index_map(mesh.topology.dim)
    return cells.size_local + cells.num_ghosts
