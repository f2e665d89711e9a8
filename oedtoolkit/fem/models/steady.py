"""A steady experiment as a `Part` of a model."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse
from ufl.algorithms import extract_coefficients

from oedtoolkit.core.arrays import BLOCK, Floats, Indices, unit_vectors
from oedtoolkit.core.model import Negligible
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.models.snapshots import Order
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.fem.solve.stamps import Stamps
from oedtoolkit.fem.solve.state_solver import StateSolver
from oedtoolkit.parallel.collectives import everywhere, summed


class SteadyPart:
    """Solves the equation, and reads each kind of sensor in turn from the solution."""

    def __init__(self, experiment: Experiment, readers: list[PointValues]) -> None:
        assert isinstance(experiment.solver, StateSolver)
        self.experiment, self.readers, self.solver = experiment, readers, experiment.solver
        self.equation, self.comm = self.solver.equation, self.solver.equation.unknowns.comm
        self.expressions = [reader.expression for reader in readers]
        own = {id(each) for each in experiment.functions}
        self.stamps = Stamps(experiment.form, experiment.boundary, lambda each: id(each) in own)
        pde, self._guess = experiment.pde, np.zeros(self.equation.size)
        if pde.initial_guess is not None:
            self._guess = nodal_values(pde.space, pde.initial_guess, "the initial guess")

    @property
    def affine(self) -> bool:
        return self.equation.affine and all(reader.linear for reader in self.readers)

    @cached_property
    def reads_state(self) -> bool:
        return any(self.experiment.state in extract_coefficients(x) for x in self.expressions)

    @cached_property
    def order(self) -> Order:
        return Order([self.experiment.state])

    @property
    def snapshot_size(self) -> int:
        return self.order.size

    def at(self, z: Floats) -> "SteadySolution":
        start, solved, stamp = self._start
        if (
            solved
            and self.stamps.holds(stamp)
            and everywhere(self.comm, (z == start[self.equation.size :]).all())
        ):
            return SteadySolution(self, start)
        return SteadySolution(self, self.solver.solve(z, start))

    def restored(self, z: Floats, snapshot: Floats) -> "SteadySolution":
        return SteadySolution(self, np.concatenate([self.order.scattered(snapshot), z]))

    @cached_property
    def _start(self) -> tuple[Floats, bool, int]:
        return *self.solver.warm_start(self._guess), self.stamps.now()


class SteadySolution:
    """At a point w = (u, z) that solves the equation."""

    def __init__(
        self, part: SteadyPart, w: Floats, rough: bool = False, stamp: int | None = None
    ) -> None:
        self._stamp = part.stamps.now() if stamp is None else stamp
        self._unknowns = slice(part.equation.size, None)
        self.part, self.w, self.z, self.rough = part, w, w[self._unknowns], rough
        self.readings: Floats = np.concatenate([[], *(each.values(w) for each in part.readers)])

    @property
    def adjoint_key(self) -> Hashable:
        part = self.part
        linear = all(reader.linear for reader in part.readers)
        return (id(part.equation.operator), *map(id, part.readers)) if linear else id(self)

    @property
    def equation(self) -> Equation:
        """For derivatives, which it assembles from the user's data as they are now. Collective."""
        self.part.stamps.require(self._stamp)
        return self.part.equation

    def moved(self, z: Floats, negligible: Negligible | None) -> "SteadySolution":
        self.part.stamps.require(self._stamp)
        enough = negligible and (lambda step: negligible(self.read(step)))
        return SteadySolution(self.part, *self.part.solver.solve_near(z, self.w, enough))

    def jacobian(self, block: Floats) -> Floats:
        if self.part.reads_state:
            return self.read(self.equation.extend(self.w, block))
        return summed(self.part.comm, self._reading[:, self._unknowns] @ block.T).T

    def transpose(self, block: Floats) -> Floats:
        return self._reduced(self.loads(block), self.part.reads_state)

    def rows(self, rows: Indices, peers: Sequence["SteadySolution"]) -> list[Floats]:
        found = [np.empty((len(rows), len(self.z))) for _ in peers]
        reads_state = self.part.reads_state
        for start in range(0, len(rows), BLOCK):
            some = slice(start, start + BLOCK)
            loads = self.loads(unit_vectors(rows[some], len(self.readings)))
            adjoint = self.equation.adjoint(self.w, loads) if reads_state else None
            for peer, own in zip(peers, found, strict=True):
                own[some] = peer._reduced(loads, reads_state, adjoint)
        return found

    def solves_for(self, rows: Indices) -> float:
        return len(rows)

    def expand(self, weights: Floats) -> "WeightedSum":
        return WeightedSum(self, weights)

    def forecast(self, name: str) -> float:
        functional = self.part.experiment.functionals[name]
        if functional.reads_state:  # It may well share a coefficient with the PDE.
            self.part.stamps.require(self._stamp)
        return functional.value(self.w)

    def forecast_gradient(self, name: str) -> Floats:
        functional = self.part.experiment.functionals[name]
        return self._reduced(functional.slope(self.w), functional.reads_state)

    def seen_by(self, part: Any) -> "SteadySolution":
        return SteadySolution(part, self.w, self.rough, self._stamp)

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

    def _reduced(self, loads: Floats, reads_state: bool, adjoint: Floats | None = None) -> Floats:
        """Total derivatives in z. What reads only the unknowns needs nothing of the PDE."""
        if reads_state:
            return self.equation.reduce(self.w, loads, adjoint)[0]
        return loads[..., self._unknowns]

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
        self._equation = solution.equation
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
