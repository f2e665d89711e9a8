"""The forward map of a stationary PDE; `oedtoolkit.core.model` states what each method does."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.fem.solve.state_solver import StateSolver
from oedtoolkit.parallel.collectives import everywhere, summed


class StationaryMap:
    """Solves an equation, and reads each of `readers` in turn from the solution."""

    def __init__(
        self, equation: Equation, solver: StateSolver, guess: Floats, readers: Sequence[PointValues]
    ) -> None:
        self.equation, self.solver, self.readers = equation, solver, readers
        self.prior = equation.unknowns
        self._guess = np.concatenate([guess, self.prior.mean])

    @property
    def solves(self) -> int:
        return self.equation.solver.count

    def at(self, parameter: Floats) -> "Solution":
        start = self._start
        if start is not self._guess and everywhere(
            self.prior.comm, (parameter == self.prior.mean).all()
        ):
            return Solution(self, start)
        return Solution(self, self.solver.solve(parameter, start))

    @cached_property
    def _start(self) -> Floats:
        """The solution at the prior mean: a warm start that no other sample has influenced."""
        if not self.equation.linear:
            with suppress(ConvergenceError):
                return self.solver.solve(self.prior.mean, self._guess)
        return self._guess


class Solution:
    """The `Linearization` at a point w = (u, z) that solves the equation."""

    def __init__(self, forward: StationaryMap, w: Floats) -> None:
        self.forward, self.w = forward, w
        self.state, self.parameter = np.split(w, [forward.equation.size])
        self.readings: Floats = np.concatenate([reader.values(w) for reader in forward.readers])
        if not np.isfinite(self.readings).all():
            raise ConvergenceError("a sensor's reading is not finite")

    def moved(self, parameter: Floats) -> "Solution":
        return Solution(self.forward, self.forward.solver.solve_near(parameter, self.w))

    def jacobian(self, block: Floats) -> Floats:
        return self.read(self.forward.equation.extend(self.w, block))

    def transpose(self, block: Floats) -> Floats:
        return self.forward.equation.reduce(self.w, self.loads(block))[0]

    def expand(self, weights: Floats) -> "WeightedSum":
        return WeightedSum(self, weights)

    def read(self, directions: Floats) -> Floats:
        """The change in the readings for directions in w."""
        return summed(self.forward.prior.comm, self._reading @ directions.T).T

    def loads(self, weights: Floats) -> Floats:
        """The transpose of `read`."""
        entries, matrix = self._touched
        loads = np.zeros((*weights.shape[:-1], len(self.w)))
        loads[..., entries] = (matrix @ weights.T).T
        return loads

    @cached_property
    def _reading(self) -> sparse.csr_array:
        parts = [reader.jacobian(self.w) for reader in self.forward.readers]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    @cached_property
    def _touched(self) -> tuple[Indices, sparse.csc_array]:
        """The few entries of w that are read, and the transpose of `read` onto them."""
        matrix = self._reading
        entries, positions = np.unique(matrix.indices, return_inverse=True)
        shape = (len(entries), matrix.shape[0])
        return entries, sparse.csc_array((matrix.data, positions, matrix.indptr), shape=shape)


class WeightedSum:
    """The `Expansion` of weights·readings: one adjoint solve, then two a Hessian action."""

    def __init__(self, solution: Solution, weights: Floats) -> None:
        self._solution, self._weights = solution, weights
        self._equation = solution.forward.equation
        self.gradient, self._multipliers = self._equation.reduce(
            solution.w, solution.loads(weights)
        )

    def hessian(self, block: Floats, weigh: Callable[[Floats], Floats]) -> Floats:
        solution = self._solution
        directions = self._equation.extend(solution.w, block)
        loads = solution.loads(weigh(solution.read(directions)))
        for curvature in self._curvatures:
            loads += curvature(directions)
        return self._equation.reduce(solution.w, loads)[0]

    @cached_property
    def _curvatures(self) -> list[Callable[[Floats], Floats | float]]:
        w, readers = self._solution.w, self._solution.forward.readers
        shares = np.split(self._weights, list(accumulate(reader.size for reader in readers[:-1])))
        return [
            self._equation.curvature(w, self._multipliers),
            *(reader.curvature(w, share) for reader, share in zip(readers, shares, strict=True)),
        ]
