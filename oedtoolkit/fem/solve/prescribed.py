"""Entries of the state that are given functions of the unknowns, with their derivatives."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from mpi4py.MPI import Intracomm
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.parallel.collectives import summed


class NodalData(NamedTuple):
    """An expression's values at all its nodes, and which of them this rank's entries take."""

    values: PointValues
    dofs: Indices
    rows: Indices


class Prescribed:
    """g(z), for a state of which this rank has `size` entries. Collective.

    Attributes:
        varies: Whether it depends on the unknowns.
        affine: Whether it is at most linear in them.
        expressions: Its parts in UFL.
    """

    def __init__(self, comm: Intracomm, size: int, data: Sequence[NodalData]) -> None:
        self._comm, self._size = comm, size
        self._take(data)
        self.varies = bool(self._varying)
        self.affine = all(each.values.linear for each in data)
        self.expressions = [each.values.expression for each in data]

    def fill(self, state: Floats, z: Floats) -> Floats:
        """`state`, whose prescribed entries are set."""
        for values, dofs, rows in self._data:
            state[dofs] = values.values(z)[rows]
        return state

    def jacobians(self, z: Floats) -> list[sparse.csr_array]:
        """∂g/∂z at z, one matrix a part, for `apply` and `apply_transpose`."""
        return [data.values.jacobian(z) for data in self._varying]

    def apply(self, jacobians: list[sparse.csr_array], directions: Floats) -> Floats:
        """The change in the state's entries for directions in z; zero where it is free."""
        change = np.zeros((*directions.shape[:-1], self._size))
        for (_, dofs, rows), jacobian in zip(self._varying, jacobians, strict=True):
            change[..., dofs] = summed(self._comm, jacobian @ directions.T)[rows].T
        return change

    def apply_transpose(self, jacobians: list[sparse.csr_array], loads: Floats) -> Floats | float:
        """The transpose of `apply`."""
        pairs = zip(self._varying, jacobians, strict=True)
        return sum(self._by_row(data, loads) @ jacobian for data, jacobian in pairs)

    def curvature(self, z: Floats, loads: Floats) -> Callable[[Floats], Floats | float]:
        """The action of the Hessian of loads·g(z) on directions in z."""
        curved = [data for data in self._varying if not data.values.linear]
        terms = [data.values.curvature(z, self._by_row(data, loads)) for data in curved]
        return lambda directions: sum(term(directions) for term in terms)

    def _take(self, data: Sequence[NodalData]) -> None:
        self._data, self._varying = data, [each for each in data if each.values.varies]

    def _by_row(self, data: NodalData, loads: Floats) -> Floats:
        weights = np.zeros((*loads.shape[:-1], data.values.size))
        weights[..., data.rows] = loads[..., data.dofs]
        return summed(self._comm, weights)
