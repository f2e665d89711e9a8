"""The state's prescribed entries, u = g(z), with their derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from dolfinx import fem
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.priors.unknowns import Unknowns
from oedtoolkit.fem.sensors.point_values import PointValues, as_expression
from oedtoolkit.fem.solve.pde import PDE, Dirichlet
from oedtoolkit.parallel.collectives import owned_range, summed


class _UnknownData(NamedTuple):
    """One condition's values at all its nodes, and which of them this rank's entries take."""

    values: PointValues
    dofs: Indices
    rows: Indices


class Boundary:
    """All the Dirichlet conditions of a PDE. Collective.

    Attributes:
        conditions: dolfinx conditions on the same entries, for assembly.
        dofs: This rank's prescribed entries.
        varies: Whether any data depend on the unknowns.
        expressions: Those data in UFL.
    """

    def __init__(self, pde: PDE, unknowns: Unknowns, locator: Locator) -> None:
        self._comm, self._scratch = unknowns.comm, fem.Function(pde.space)
        self._size = owned_size(pde.space)
        self._known = [bc for bc in pde.bcs if not isinstance(bc, Dirichlet)]
        self.conditions: list[fem.DirichletBC] = []
        last = np.full(self._size, -1)
        data = {}
        for number, condition in enumerate(pde.bcs):
            if isinstance(condition, Dirichlet):
                condition, data[number] = _bind(condition, unknowns, locator, self._size)
            self.conditions.append(condition)
            dofs, count = condition.dof_indices()
            if not self._comm.allreduce(count):
                raise InputError(f"bcs[{number}] holds at no node: check how it was located")
            last[dofs[:count]] = number
        self.dofs = np.flatnonzero(last >= 0)
        self._data = [
            _UnknownData(values, dofs[last[dofs] == number], rows[last[dofs] == number])
            for number, (values, dofs, rows) in data.items()
        ]
        self.varies = bool(data)
        self.expressions = [each.values.expression for each in self._data]

    def values(self, z: Floats) -> Floats:
        """g(z), in the order of `dofs`."""
        state = self._scratch.x.array
        for condition in self._known:
            condition.set(state)
        for values, dofs, rows in self._data:
            state[dofs] = values.values(z)[rows]
        return state[self.dofs]

    def jacobians(self, z: Floats) -> list[sparse.csr_array]:
        """∂g/∂z at z, one matrix a condition, for `apply` and `apply_transpose`."""
        return [data.values.jacobian(z) for data in self._data]

    def apply(self, jacobians: list[sparse.csr_array], directions: Floats) -> Floats:
        """The change in the state's entries for directions in z; zero where it is free."""
        change = np.zeros((*directions.shape[:-1], self._size))
        for (_, dofs, rows), jacobian in zip(self._data, jacobians, strict=True):
            change[..., dofs] = summed(self._comm, jacobian @ directions.T)[rows].T
        return change

    def apply_transpose(self, jacobians: list[sparse.csr_array], loads: Floats) -> Floats | float:
        """The transpose of `apply`."""
        pairs = zip(self._data, jacobians, strict=True)
        return sum(self._by_row(data, loads) @ jacobian for data, jacobian in pairs)

    def curvatures(self, z: Floats, loads: Floats) -> list[Callable[[Floats], Floats | float]]:
        """The Hessian of loads·g(z), as one function a condition that applies its term."""
        return [data.values.curvature(z, self._by_row(data, loads)) for data in self._data]

    def _by_row(self, data: _UnknownData, loads: Floats) -> Floats:
        weights = np.zeros((*loads.shape[:-1], data.values.size))
        weights[..., data.rows] = loads[..., data.dofs]
        return summed(self._comm, weights)


def _bind(
    condition: Dirichlet, unknowns: Unknowns, locator: Locator, owned: int
) -> tuple[fem.DirichletBC, _UnknownData]:
    space, mesh = condition.space, locator.mesh
    element, tdim = space.ufl_element(), mesh.topology.dim
    if element.is_mixed or element.family_name != "P" or element.discontinuous:
        raise InputError(f"Dirichlet needs a continuous Lagrange space or subspace, not {element}")
    value = as_expression(condition.value(unknowns.packed(unknowns.symbols)), "a Dirichlet value")
    if value.ufl_shape != tuple(space.value_shape):
        raise InputError(
            f"a Dirichlet value has shape {value.ufl_shape}, but its space has {space.value_shape}"
        )
    alone = space.collapse()[0] if space.component() else space
    mesh.topology.create_connectivity(tdim - 1, tdim)
    facets = np.asarray(condition.facets, dtype=np.int32)
    dofs, own_numbers = pairs = fem.locate_dofs_topological((space, alone), tdim - 1, facets)
    width = alone.dofmap.index_map_bs
    nodes, node = np.unique(own_numbers[dofs < owned] // width, return_inverse=True)
    mine, total = owned_range(mesh.comm, len(nodes))
    if not total:
        raise InputError("a Dirichlet condition was given no facets")
    points = mesh.comm.allgather(alone.tabulate_dof_coordinates()[nodes, : mesh.geometry.dim])
    values = PointValues(
        value, list(unknowns.functions.values()), locator.locate(np.vstack(points))
    )
    rows = (mine.start + node) * width + own_numbers[dofs < owned] % width
    zero = fem.dirichletbc(fem.Function(alone), pairs, space)
    return zero, _UnknownData(values, dofs[dofs < owned], rows)
