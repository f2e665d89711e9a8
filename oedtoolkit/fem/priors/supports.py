"""Where a field lives: on the whole mesh, or on some of its cells or facets."""

from abc import ABC, abstractmethod

import basix
import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, la
from dolfinx.mesh import create_mesh
from mpi4py import MPI
from numpy.typing import ArrayLike
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import assign, each_vector, owned, owned_size
from oedtoolkit.fem.forms.fields import FieldValue, marker, nodal_values
from oedtoolkit.fem.mesh.entities import (
    gather_entities,
    local_entities,
    original_cells,
    submesh_of,
    used_nodes,
)
from oedtoolkit.parallel.collectives import everywhere, owned_range, summed


class Whole:
    """All of a space. Its methods are collective.

    Attributes:
        space: The field's own.
        of_facets: Whether its cells are facets of the user's mesh.
    """

    of_facets = False

    def __init__(self, space: fem.FunctionSpace) -> None:
        self.space = space

    def values(self, value: FieldValue, what: str) -> Floats:
        """A user's value, as entries of `space`."""
        return nodal_values(self.space, value, what)

    def restricted(self, block: Floats) -> Floats:
        """Entries of `space`, from this rank's entries of the user's space."""
        return block

    def extended(self, block: Floats) -> Floats:
        """The transpose of `restricted`."""
        return block


class Part(Whole, ABC):
    """Some cells or facets, as a mesh of their own. Draws on it are the same for any partition.

    Attributes:
        entities: This rank's indices of them.
        dim: Their dimension.
    """

    def __init__(self, whole: fem.FunctionSpace, dim: int, entities: ArrayLike) -> None:
        self._whole, self.dim, self.entities = whole, dim, _checked(whole, dim, entities)

    def values(self, value: FieldValue, what: str) -> Floats:
        # A value that jumps at the edge of the part is taken from the inside.
        mesh = self._whole.mesh
        broken = fem.functionspace(mesh, _like(self._whole, mesh.basix_cell(), True))
        return self._at_nodes(broken, nodal_values(broken, value, what))

    @abstractmethod
    def _at_nodes(self, space: fem.FunctionSpace, entries: Floats) -> Floats:
        """From this rank's entries of a space that has the same nodes in a cell as the user's.

        Each node takes its value from the first cell that has it.
        """


class Region(Part):
    """Some cells, which stay on their ranks."""

    def __init__(self, whole: fem.FunctionSpace, cells: ArrayLike) -> None:
        super().__init__(whole, whole.mesh.topology.dim, cells)
        inside = marker(whole.mesh, self.entities)
        listed = np.flatnonzero(inside.x.array[inside.function_space.dofmap.list[:, 0]])
        own, parents = submesh_of(whole.mesh, listed.astype(np.int32))
        self.space = fem.functionspace(own, whole.ufl_element())

        count = own.topology.index_map(self.dim).size_local
        nodes, earliness = self.space.dofmap.list[:count], -1.0 - original_cells(own)[:count, None]
        first = fem.Function(self.space).x
        by_node = first.array.reshape(-1, first.block_size)
        by_node[:] = -np.inf
        np.maximum.at(by_node[:, 0], nodes, np.broadcast_to(earliness, nodes.shape))
        first.petsc_vec.ghostUpdate(PETSc.InsertMode.MAX, PETSc.ScatterMode.REVERSE)
        first.scatter_forward()
        cell, node = np.nonzero(by_node[nodes, 0] == earliness)
        self._here, self._picked = nodes[cell, node], (parents[cell], node)

        # A node may have another owner in the region than in the whole mesh.
        comm, mine = own.comm, owned_range(own.comm, owned_size(whole))[0]
        numbers = self._at_nodes(whole, np.arange(mine.start, mine.stop, 1.0))
        sizes = (len(numbers), None), (owned_size(whole), None)
        rows = np.arange(len(numbers) + 1, dtype=PETSc.IntType), numbers.astype(PETSc.IntType)
        self._picker = PETSc.Mat().createAIJ(sizes, csr=(*rows, np.ones(len(numbers))), comm=comm)
        self._outer, self._inner = self._picker.createVecs()

    def restricted(self, block: Floats) -> Floats:
        return each_vector(self._picker.mult, self._outer, self._inner, block)

    def extended(self, block: Floats) -> Floats:
        return each_vector(self._picker.multTranspose, self._inner, self._outer, 1.0 * block)

    def _at_nodes(self, space: fem.FunctionSpace, entries: Floats) -> Floats:
        own = fem.Function(self.space)
        by_node = own.x.array.reshape(-1, own.x.block_size)
        by_node[self._here] = _in_cells(space, entries, self._picked)
        own.x.scatter_reverse(la.InsertMode.add)
        return owned(own)


class Surface(Part):
    """Some facets, all of which are on every rank. Curved ones are straightened."""

    of_facets = True

    def __init__(self, whole: fem.FunctionSpace, facets: ArrayLike) -> None:
        mesh, dim = whole.mesh, whole.mesh.topology.dim - 1
        super().__init__(whole, dim, facets)
        found, element = gather_entities(mesh, dim, self.entities), whole.element.basix_element
        cell = basix.cell.subentity_types(mesh.basix_cell())[dim][0]
        points, corners = used_nodes(found.nodes, found.corners())
        shape = basix.ufl.element("Lagrange", cell, 1, shape=(mesh.geometry.dim,))
        own = create_mesh(MPI.COMM_SELF, corners, ufl.Mesh(shape), points, None, None)
        self.space = fem.functionspace(own, _like(whole, cell, False))

        # Each node is found in the first cell that has it, as one of that cell's own nodes.
        order = np.argsort(original_cells(own))
        by_entity = self.space.dofmap.list[order]
        entity, node = np.divmod(np.unique(by_entity, return_index=True)[1], by_entity.shape[1])
        shares = shape.sub_elements[0].tabulate(0, self.space.element.basix_element.points)[0]
        places = shares @ basix.geometry(mesh.basix_cell())[found.part_corners]
        same = np.abs(places[:, :, None] - element.points).sum(axis=-1).argmin(axis=-1)
        held = original_cells(mesh)[: mesh.topology.index_map(mesh.topology.dim).size_local]
        self._here = np.flatnonzero(np.isin(found.hosts[entity], held))
        sorter = np.argsort(held)
        cells = sorter[np.searchsorted(held, found.hosts[entity[self._here]], sorter=sorter)]
        self._picked = cells, same[found.parts[entity], node][self._here]

        mine = owned_range(mesh.comm, owned_size(whole))[0]
        numbers = self._at_nodes(whole, np.arange(mine.start, mine.stop, 1.0)).astype(np.intp)
        self._inner = np.flatnonzero((mine.start <= numbers) & (numbers < mine.stop))
        self._outer = numbers[self._inner] - mine.start

    def restricted(self, block: Floats) -> Floats:
        own = np.zeros((*block.shape[:-1], owned_size(self.space)))
        own[..., self._inner] = block[..., self._outer]
        return summed(self._whole.mesh.comm, own)

    def extended(self, block: Floats) -> Floats:
        whole = np.zeros((*block.shape[:-1], owned_size(self._whole)))
        whole[..., self._outer] = block[..., self._inner]
        return whole

    def _at_nodes(self, space: fem.FunctionSpace, entries: Floats) -> Floats:
        width = space.dofmap.index_map_bs
        values = np.zeros((owned_size(self.space) // width, width))
        values[self._here] = _in_cells(space, entries, self._picked)
        return summed(space.mesh.comm, values).ravel()


def _in_cells(
    space: fem.FunctionSpace, entries: Floats, picked: tuple[np.ndarray, Indices]
) -> Floats:
    """The values (picked, components) at some cells' own nodes, from this rank's entries."""
    by_node = assign(fem.Function(space), entries).x.array.reshape(-1, space.dofmap.index_map_bs)
    return by_node[space.dofmap.list[picked]]


def _like(space: fem.FunctionSpace, cell: basix.CellType, broken: bool) -> basix.ufl._ElementBase:
    """A space's element, on another cell or with no continuity."""
    element = space.element.basix_element
    return basix.ufl.element(
        element.family,
        cell,
        element.degree,
        element.lagrange_variant,
        discontinuous=broken,
        shape=tuple(space.value_shape) or None,
    )


def _checked(space: fem.FunctionSpace, dim: int, entities: ArrayLike) -> Indices:
    topology, comm = space.mesh.topology, space.mesh.comm
    kind = "cells" if dim == topology.dim else "facets"
    if kind == "facets" and not dim:
        raise InputError("the facets of a 1-D mesh are points: give each a Normal prior")
    if kind == "facets" and space.ufl_element().discontinuous:
        raise InputError("a field on facets needs a continuous Lagrange space")
    given = local_entities(space.mesh, dim, entities, "the prior")
    if everywhere(comm, not given.size):
        raise InputError(f"the prior was given no {kind}: check how they were located")
    return given
