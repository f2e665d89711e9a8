"""The model of a steady PDE; `oedtoolkit.core.model` states what each method does."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from dolfinx.io import VTKFile
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.forms.checks import switches_on
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.models.discretization import Discretization
from oedtoolkit.fem.models.identity import Identity
from oedtoolkit.fem.models.snapshots import global_places, orientation_mark
from oedtoolkit.fem.sensors.instruments import Placement, PointSensors, Read
from oedtoolkit.fem.sensors.sampling import sampling_matrix
from oedtoolkit.parallel.collectives import everywhere, summed


class SteadyModel:
    """Solves the equation, and reads each kind of sensor in turn from the solution."""

    def __init__(
        self, discrete: Discretization, sites: Sites, placements: Mapping[str, Placement]
    ) -> None:
        self.discrete, self.sites, self.prior = discrete, sites, discrete.unknowns
        self.equation, self.solver = discrete.equation, discrete.solver
        self.readers = [discrete.reader(*named) for named in placements.items()]
        self._expressions = [placement.expression for placement in placements.values()]
        self.state_kinds = [
            kind
            for kind, (expression, located, sums, _) in placements.items()
            if expression is self.equation.state and len(located.hosts) == len(sites.of_kind(kind))
        ]
        self.forecasts = {
            name: ForecastScale(str(each.unit), bool(each.log))
            for name, each in discrete.forecasts.items()
        }
        guess, stated = np.zeros(self.equation.size), discrete.pde.initial_guess
        if stated is not None:
            guess = nodal_values(discrete.pde.space, stated, "the initial guess")
        self._guess = np.concatenate([guess, self.prior.mean])

    @property
    def domain(self) -> Simplices:
        return self.discrete.domain

    @property
    def solves(self) -> int:
        return self.equation.solver.count

    @property
    def forward_solves(self) -> int:
        return self.discrete.forward_solves

    @property
    def switches(self) -> bool:
        equation = self.equation
        sources = [equation.form, *equation.boundary.expressions, *self._expressions]
        sources += [each.form for each in self.discrete.functionals]
        return any(switches_on(source, each) for source in sources for each in equation.functions)

    def at(self, parameter: Floats) -> "Solution":
        self.discrete.forward_solves += 1
        start = self._start
        if start is not self._guess and everywhere(
            self.prior.comm, (parameter == self.prior.mean).all()
        ):
            return Solution(self, start)
        return Solution(self, self.solver.solve(parameter, start))

    def restored(self, snapshot: Floats) -> "Solution":
        if snapshot[-1] != self.orientation:
            raise InputError(
                "solutions in these elements cannot move to another partition of the mesh: use "
                "the same number of ranks for each solve as before"
            )
        return Solution(self, snapshot[self.places[0]])

    def reading(self, sites: Sites, read: Read | str | None = None) -> "SteadyModel":
        symbols = self.prior.symbols
        group = PointSensors(sites, (lambda u, m: symbols[read]) if isinstance(read, str) else read)
        placements = {"sensor": self.discrete.place(group)}
        placed = self.discrete.sites_of({"sensor": group}, placements)
        return SteadyModel(self.discrete, placed, placements)

    def interpolation(self, field: str, points: Floats) -> sparse.csr_array:
        function = self.prior.functions[field]
        return sampling_matrix(function, function, self.discrete.locator.locate(points))

    def write_fields(self, path: Path, field: str, parameters: Mapping[str, Floats]) -> None:
        functions = [self.prior.fields[field].value(z) for z in parameters.values()]
        for label, function in zip(parameters, functions, strict=True):
            function.name = label
        with VTKFile(self.prior.comm, path, "w") as file:
            file.write_function(functions)

    def fingerprints(self) -> dict[str, str]:
        state = guess = self._guess[: self.equation.size]
        with suppress(ConvergenceError):
            state = self.at(self.prior.mean).state
        return Identity(self.discrete).parts(guess, state)

    @cached_property
    def places(self) -> tuple[Indices, int]:
        """Where this rank's entries of w lie in a snapshot, and how many all ranks have."""
        return global_places(self.equation.functions)

    @cached_property
    def orientation(self) -> float:
        """The last entry of a snapshot."""
        return orientation_mark(self.equation.functions)

    @cached_property
    def _start(self) -> Floats:
        """The solution at the prior mean: a warm start that no other sample has influenced."""
        if not self.equation.linear:
            with suppress(ConvergenceError):
                return self.solver.solve(self.prior.mean, self._guess)
        return self._guess


class Solution:
    """The `Linearization` at a point w = (u, z) that solves the equation."""

    def __init__(self, model: SteadyModel, w: Floats) -> None:
        self.model, self.w = model, w
        self.state, self.parameter = np.split(w, [model.equation.size])
        self.readings: Floats = np.concatenate([reader.values(w) for reader in model.readers])
        if not np.isfinite(self.readings).all():
            raise ConvergenceError("a sensor's reading is not finite")

    def moved(self, parameter: Floats) -> "Solution":
        self.model.discrete.forward_solves += 1
        return Solution(self.model, self.model.solver.solve_near(parameter, self.w))

    def jacobian(self, block: Floats) -> Floats:
        return self.read(self.model.equation.extend(self.w, block))

    def transpose(self, block: Floats) -> Floats:
        return self.model.equation.reduce(self.w, self.loads(block))[0]

    def expand(self, weights: Floats) -> "WeightedSum":
        return WeightedSum(self, weights)

    def forecasts(self) -> Floats:
        return np.array([each.value(self.w) for each in self.model.discrete.functionals])

    def forecast_gradients(self) -> Floats:
        gradients = [each.gradient(self.w) for each in self.model.discrete.functionals]
        return np.reshape(gradients, (len(gradients), len(self.parameter)))

    def seen_by(self, model: Any) -> "Solution":
        return Solution(model, self.w)

    def snapshot(self) -> Floats:
        places, size = self.model.places
        whole = np.zeros(size)
        whole[places] = self.w
        return np.append(summed(self.model.prior.comm, whole), self.model.orientation)

    def read(self, directions: Floats) -> Floats:
        """The change in the readings for directions in w."""
        return summed(self.model.prior.comm, self._reading @ directions.T).T

    def loads(self, weights: Floats) -> Floats:
        """The transpose of `read`."""
        entries, matrix = self._touched
        loads = np.zeros((*weights.shape[:-1], len(self.w)))
        loads[..., entries] = (matrix @ weights.T).T
        return loads

    @cached_property
    def _reading(self) -> sparse.csr_array:
        parts = [reader.jacobian(self.w) for reader in self.model.readers]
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
        self._equation = solution.model.equation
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
        w, readers = self._solution.w, self._solution.model.readers
        shares = np.split(self._weights, list(accumulate(reader.size for reader in readers[:-1])))
        return [
            self._equation.curvature(w, self._multipliers),
            *(reader.curvature(w, share) for reader, share in zip(readers, shares, strict=True)),
        ]
