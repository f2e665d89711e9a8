"""A steady experiment as a `Part` of a model."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import BLOCK, Floats, Indices, unit_vectors
from oedtoolkit.core.model import Negligible
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.models.snapshots import Order
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.solve.state_solver import StateSolver
from oedtoolkit.parallel.collectives import everywhere, summed


class SteadyPart:
    """Solves the equation, and reads each kind of sensor in turn from the solution."""

    def __init__(self, experiment: Experiment, readers: list[PointValues]) -> None:
        assert isinstance(experiment.solver, StateSolver)
        self.experiment, self.readers, self.solver = experiment, readers, experiment.solver
        self.equation, self.comm = self.solver.equation, self.solver.equation.unknowns.comm
        self.expressions = [reader.expression for reader in readers]
        pde, self._guess = experiment.pde, np.zeros(self.equation.size)
        if pde.initial_guess is not None:
            self._guess = nodal_values(pde.space, pde.initial_guess, "the initial guess")

    @property
    def affine(self) -> bool:
        return self.equation.affine and all(reader.linear for reader in self.readers)

    @cached_property
    def order(self) -> Order:
        return Order([self.experiment.state])

    @property
    def snapshot_size(self) -> int:
        return self.order.size

    def at(self, z: Floats) -> "SteadySolution":
        start, solved = self._start
        if solved and everywhere(self.comm, (z == start[self.equation.size :]).all()):
            return SteadySolution(self, start)
        return SteadySolution(self, self.solver.solve(z, start))

    def restored(self, z: Floats, snapshot: Floats) -> "SteadySolution":
        return SteadySolution(self, np.concatenate([self.order.scattered(snapshot), z]))

    @cached_property
    def _start(self) -> tuple[Floats, bool]:
        return self.solver.warm_start(self._guess)


class SteadySolution:
    """At a point w = (u, z) that solves the equation."""

    def __init__(self, part: SteadyPart, w: Floats, rough: bool = False) -> None:
        self.part, self.w, self.z, self.rough = part, w, w[part.equation.size :], rough
        self.readings: Floats = np.concatenate([[], *(each.values(w) for each in part.readers)])

    @property
    def adjoint_key(self) -> Hashable:
        part = self.part
        linear = all(reader.linear for reader in part.readers)
        return (id(part.equation.operator), *map(id, part.readers)) if linear else id(self)

    def moved(self, z: Floats, negligible: Negligible | None) -> "SteadySolution":
        enough = negligible and (lambda step: negligible(self.read(step)))
        return SteadySolution(self.part, *self.part.solver.solve_near(z, self.w, enough))

    def jacobian(self, block: Floats) -> Floats:
        return self.read(self.part.equation.extend(self.w, block))

    def transpose(self, block: Floats) -> Floats:
        return self.part.equation.reduce(self.w, self.loads(block))[0]

    def rows(self, rows: Indices, peers: Sequence["SteadySolution"]) -> list[Floats]:
        found = [np.empty((len(rows), len(self.z))) for _ in peers]
        for start in range(0, len(rows), BLOCK):
            some = slice(start, start + BLOCK)
            loads = self.loads(unit_vectors(rows[some], len(self.readings)))
            adjoint = self.part.equation.adjoint(self.w, loads)
            for peer, own in zip(peers, found, strict=True):
                own[some] = peer.part.equation.reduce(peer.w, loads, adjoint)[0]
        return found

    def solves_for(self, rows: Indices) -> float:
        return len(rows)

    def expand(self, weights: Floats) -> "WeightedSum":
        return WeightedSum(self, weights)

    def forecast(self, name: str) -> float:
        return self.part.experiment.functionals[name].value(self.w)

    def forecast_gradient(self, name: str) -> Floats:
        loads = self.part.experiment.functionals[name].slope(self.w)
        return self.part.equation.reduce(self.w, loads)[0]

    def seen_by(self, part: Any) -> "SteadySolution":
        return SteadySolution(part, self.w, self.rough)

    def point(self, time: float | None = None) -> Floats:
        return self.w

    def keep(self) -> None:
        pass

    def snapshot(self) -> Floats:
        return self.part.order.gathered(self.w[: self.part.equation.size])

    def read(self, directions: Floats) -> Floats:
        """The change in the readings for directions in w."""
        return summed(self.part.comm, self._reading @ directions.T).T

    def loads(self, weights: Floats) -> Floats:
        """The transpose of `read`."""
        entries, matrix = self._touched
        loads = np.zeros((*weights.shape[:-1], len(self.w)))
        loads[..., entries] = (matrix @ weights.T).T
        return loads

    @cached_property
    def _reading(self) -> sparse.csr_array:
        parts = [reader.jacobian(self.w) for reader in self.part.readers]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    @cached_property
    def _touched(self) -> tuple[Indices, sparse.csc_array]:
        """The few entries of w that are read, and the transpose of `read` onto them."""
        matrix = self._reading
        entries, positions = np.unique(matrix.indices, return_inverse=True)
        shape = (len(entries), matrix.shape[0])
        return entries, sparse.csc_array((matrix.data, positions, matrix.indptr), shape=shape)


class WeightedSum:
    """The expansion of weights·readings: one adjoint solve, then two a Hessian action."""

    def __init__(self, solution: SteadySolution, weights: Floats) -> None:
        self._solution, self._weights = solution, weights
        self._equation = solution.part.equation
        self.gradient, self._multipliers = self._equation.reduce(
            solution.w, solution.loads(weights)
        )

    def hessian(self, block: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        solution = self._solution
        directions = self._equation.extend(solution.w, block)

        def finish(weighted: Floats) -> Floats:
            loads = solution.loads(weighted)
            for curvature in self._curvatures:
                loads += curvature(directions)
            return self._equation.reduce(solution.w, loads)[0]

        return solution.read(directions), finish

    @cached_property
    def _curvatures(self) -> list[Callable[[Floats], Floats | float]]:
        w, readers = self._solution.w, self._solution.part.readers
        shares = np.split(self._weights, list(accumulate(reader.size for reader in readers[:-1])))
        return [
            self._equation.curvature(w, self._multipliers),
            *(reader.curvature(w, share) for reader, share in zip(readers, shares, strict=True)),
        ]
