"""One order for a solution's entries, whatever the partition, so that any rank can take it up."""

import zlib
from collections.abc import Sequence

import numpy as np
from dolfinx import fem
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.entities import original_cells
from oedtoolkit.parallel.collectives import summed


class Order:
    """That of some functions' entries. Collective.

    Attributes:
        size: The length of a gathered array, which ends with a mark of the partition.
    """

    def __init__(self, functions: Sequence[fem.Function]) -> None:
        self._comm, self._mark = functions[0].function_space.mesh.comm, _orientation_mark(functions)
        self._places, total = _global_places(functions)
        self.size = total + 1

    def gathered(self, own: Floats) -> Floats:
        """All the entries on every rank, from this rank's."""
        whole = np.zeros(self.size - 1)
        whole[self._places] = own
        return np.append(summed(self._comm, whole), self._mark)

    def scattered(self, whole: Floats) -> Floats:
        """This rank's entries of what `gathered` gave, on this partition or another."""
        if whole[-1] != self._mark:
            raise InputError(
                "solutions in these elements cannot move to another partition of the mesh: use "
                "the same number of ranks for each solve as before"
            )
        return whole[self._places]


def _global_places(functions: Sequence[fem.Function]) -> tuple[Indices, int]:
    """Where this rank's entries of the functions lie among all ranks', and their total. Collective.

    Entries are ordered as the cells of the mesh's file first touch them.
    """
    places, total = [], 0
    for function in functions:
        mesh, dofmap = function.function_space.mesh, function.function_space.dofmap
        owned = mesh.topology.index_map(mesh.topology.dim).size_local
        local, width = dofmap.list[:owned], dofmap.index_map_bs
        by_cell = dofmap.index_map.local_to_global(local.ravel()).reshape(local.shape)
        touches = local.shape[1] * original_cells(mesh)[:owned, None] + np.arange(local.shape[1])
        first_touch = np.full(dofmap.index_map.size_global, np.iinfo(np.int64).max)
        np.minimum.at(first_touch, by_cell, touches)
        mesh.comm.Allreduce(MPI.IN_PLACE, first_touch, MPI.MIN)
        order = np.argsort(np.argsort(first_touch))[slice(*dofmap.index_map.local_range)]
        places.append(total + (width * order[:, None] + np.arange(width)).ravel())
        total += width * len(first_touch)
    return np.concatenate(places), total


def _orientation_mark(functions: Sequence[fem.Function]) -> float:
    """A checksum of the cells' orientations, if the signs of some entries depend on them.

    The partition sets those orientations, as for Raviart-Thomas elements. Collective.
    """
    if not any(each.function_space.element.needs_dof_transformations for each in functions):
        return 0.0
    mesh = functions[0].function_space.mesh
    owned = mesh.topology.index_map(mesh.topology.dim).size_local
    mesh.topology.create_entity_permutations()
    pairs = np.column_stack(
        [original_cells(mesh)[:owned], mesh.topology.get_cell_permutation_info()[:owned]]
    )
    return float(mesh.comm.allreduce(sum(zlib.crc32(pair.tobytes()) for pair in pairs)))
