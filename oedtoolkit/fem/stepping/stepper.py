"""One step of a transient PDE: its solution, its tangent, and the adjoint of that."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.fem.forms.assembly import Matrix, assign, owned_size
from oedtoolkit.fem.forms.checks import switches_on
from oedtoolkit.fem.forms.compiling import differentiate, second_derivatives, with_zeros
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.forms.reuse import Shared, form_key
from oedtoolkit.fem.solve.boundary import Boundary
from oedtoolkit.fem.solve.equation import Equation, Multipliers, checked_residual, linear_options
from oedtoolkit.fem.solve.pde import TransientPDE
from oedtoolkit.fem.solve.stamps import Stamps
from oedtoolkit.fem.solve.state_solver import StateSolver
from oedtoolkit.fem.stepping.derivatives import Derivatives
from oedtoolkit.fem.stepping.kept import KeptMatrix, KeptSolver, KeptVector
from oedtoolkit.fem.stepping.schemes import Steps, Window, combined
from oedtoolkit.fem.stepping.starts import BoundedStart, Start, StatedStart, SteadyStart
from oedtoolkit.fem.stepping.step import Step, Symbols
from oedtoolkit.parallel.collectives import everywhere

# A nonlinear step is factorised afresh if its length differs from the last one's by this factor.
OTHER_LENGTH = 1.25


class Stepper:
    """Everything that is derived from the residual R(u, u_t, z, t). Collective.

    Below, M = ∂R/∂u_t, K = ∂R/∂u and B = ∂R/∂z. A step's own matrix is a₀M + b₀K.

    Attributes:
        size: This rank's number of state entries.
        linear: Whether the residual is affine in the state and its rate.
        sweeps: How many vectors have been taken through the steps, in either direction.
    """

    def __init__(self, pde: TransientPDE, symbols: Symbols, shared: Shared) -> None:
        self.pde, self.symbols, self._shared = pde, symbols, shared
        state, rate, self.unknowns = symbols.state, symbols.rate, symbols.unknowns
        self.size, self.sweeps = owned_size(pde.space), 0
        self.functions = [state, rate, *self.unknowns.functions.values()]
        self.boundary = Boundary(pde, self.unknowns, symbols.clock)
        m, test = self.unknowns.packed(self.unknowns.symbols), ufl.TestFunction(pde.space)
        with symbols.clock.symbolic():
            stated = pde.residual(state, rate, m, test, symbols.clock)
        form = checked_residual(stated, test, self.functions, "residual(u, u_t, m, p, t)")
        self.form = self.unknowns.confined(form)
        self._slopes = [differentiate(self.form, each) for each in (rate, state)]
        terms = [
            x * form
            for x, form in zip(symbols.scales, self._slopes, strict=True)
            if not form.empty()
        ]
        if not terms:
            raise InputError("the residual depends on neither the state u nor its rate u_t")
        operator = sum(terms[1:], terms[0])
        self.linear = not any(
            each in operator.coefficients() or switches_on(self.form, each)
            for each in (state, rate)
        )
        bcs, options = self.boundary.conditions, linear_options(pde.petsc_options)

        def solver() -> KeptSolver:
            return KeptSolver(operator, symbols, bcs, options, checked=self.linear)

        key = form_key(operator), self.boundary.dofs.tobytes(), repr(sorted(options.items()))
        self._solver = shared.get((KeptSolver, key), solver) if self.linear else solver()
        steps = len(pde.times) - 1
        self._derivatives = Derivatives(
            self.form, symbols, shared, operator if self.linear else None, steps
        )
        own = {id(each) for each in self.functions}
        self.stamps = Stamps(
            self.form, self.boundary, lambda each: id(each) in own or symbols.clock.drives(each)
        )
        self._last: tuple[Hashable, int, float] = (None, 0, 0.0)
        self._stated: StatedStart | None = None
        self._probed: tuple[int, np.ndarray | None] | None = None
        self.start()

    def start(self) -> Start:
        """The initial state, with the values that the user's data have now."""
        pde, space = self.pde, self.pde.space
        if isinstance(pde.initial, str):
            guess = nodal_values(
                space, 0.0 if pde.initial_guess is None else pde.initial_guess, "the initial guess"
            )
            return SteadyStart(self._steady, guess, self.symbols.clock, pde.times[0])
        if not (self._stated and self._stated.lasting):
            self._stated = StatedStart(space, pde.initial, self.unknowns)
        if pde.scheme != "midpoint" or (algebraic := self._algebraic()) is None:
            return self._stated
        entries = algebraic & np.isin(np.arange(self.size), self.boundary.dofs)
        return BoundedStart(self._stated, self.boundary, entries, self.symbols.clock, pde.times[0])

    def adapted(self, steps: Steps) -> Steps:
        """These steps, with the algebraic entries, and started afresh wherever the data jump."""
        sources = [self.form, *self.boundary.expressions]
        switches = (
            self.symbols.clock.switching_steps(sources, steps.times)
            if steps.scheme == "bdf2"
            else []
        )
        return Steps(steps.times, steps.scheme, switches, self._algebraic())

    def advance(self, step: Step, past: Window) -> Floats:
        """The newest state, from the two before it."""
        self.symbols.clock.set(step.span[1])
        prescribed = self.boundary.values(step.z)
        if not self.linear:
            return self._solve_nonlinear(step, past, prescribed)
        loads = -self._load.at(step) if self._load else np.zeros(self.size)
        if everywhere(self.unknowns.comm, not prescribed.any()):
            return self._solve(step, past, loads, None)
        lifted = np.zeros(self.size)
        lifted[self.boundary.dofs] = prescribed
        return self._solve(step, past, loads, lifted)

    def tangent(self, step: Step, past: Window, directions: Floats) -> Floats:
        """The change in the newest state, from those in the `past` two and in z."""
        loads, lifted = np.zeros(past[0].shape), None
        for part, matrix in self._derivatives.first:
            loads -= matrix.at(step).apply(directions[..., part])
        if self.boundary.varies:
            lifted = self.boundary.apply(self._boundary_jacobians(step), directions)
        return self._solve(step, past, loads, lifted)

    def adjoint(self, step: Step, loads: Window) -> tuple[Multipliers, list[Floats]]:
        """From the loads on the window, the step's multipliers and the loads on the past two."""
        newest, *past = loads
        adjoint = self._free(self._solver.at(step).solve(self._free(newest.copy()), transpose=True))
        for weights, matrix in zip((step.rate, step.state), self._matrices, strict=True):
            if matrix and (weights[1] or self.boundary.varies):
                pulled = matrix.at(step).apply_transpose(adjoint)
                past = [x - w * pulled if w else x for w, x in zip(weights[1:], past, strict=True)]
                newest = newest - weights[0] * pulled if self.boundary.varies else newest
        return Multipliers(adjoint, newest), past

    def add_gradient(self, step: Step, multipliers: Multipliers, total: Floats) -> None:
        """Add the step's share of a derivative in z."""
        for part, matrix in self._derivatives.first:
            total[..., part] -= matrix.at(step).apply_transpose(multipliers.free)
        if self.boundary.varies:
            jacobians = self._boundary_jacobians(step)
            total += self.boundary.apply_transpose(jacobians, multipliers.prescribed)

    def curvature(
        self, step: Step, multipliers: Multipliers, changes: Window, directions: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The step's share of the Lagrangian's Hessian, applied: loads on u, on u_t and on z."""
        step, on_z = step._replace(adjoint=multipliers.free), np.zeros(directions.shape)
        parts = self.unknowns.slices.values()
        given = [combined(step.state, changes), combined(step.rate, changes)]
        loads = [np.zeros(each.shape) for each in given] + [on_z[..., part] for part in parts]
        given += [directions[..., part] for part in parts]
        each_step, sums = self._derivatives.second
        for row, column, total in sums:
            total.add(step)
            if step.number == 1:
                loads[row] -= (total.total(step.z) @ given[column].T).T
                loads[column] -= given[row] @ total.total(step.z) if row != column else 0.0
        for row, column, kept in each_step:
            matrix = kept.at(step)
            loads[row] -= matrix.apply(given[column])
            if row != column:
                loads[column] -= matrix.apply_transpose(given[row])
        if not self.boundary.affine:
            self.symbols.clock.set(step.span[1])
            on_z += self.boundary.curvature(step.z, multipliers.prescribed)(directions)
        return loads[0], loads[1], on_z

    @property
    def invariant(self) -> bool:
        """Whether M and K are the same at all times."""
        return self._solver.constant

    @property
    def adjoint_key(self) -> Hashable:
        """Steppers with the same one give the same result from `adjoint`."""
        return id(self._solver), self.boundary.varies

    @property
    def acts_in_steps(self) -> bool:
        """Whether the unknowns enter anywhere but in the initial state."""
        return bool(self._derivatives.first) or self.boundary.varies

    def holds(self, steps: int) -> bool:
        """Whether so many steps' first derivatives can all be kept."""
        kept = [self._solver, *self._matrices, *(matrix for _, matrix in self._derivatives.first)]
        return all(each.holds(steps) for each in kept if each)

    @cached_property
    def affine(self) -> bool:
        """Whether the residual and the boundary data are affine in the state and z together."""
        curved = second_derivatives(self.form, self.functions, self.symbols.adjoint)
        return self.boundary.affine and not curved

    def _algebraic(self) -> np.ndarray | None:
        """Which of this rank's entries have a rate that the residual never uses, if any have."""
        # A storage coefficient that was zero may not be so any longer.
        if not (self._probed and self.stamps.holds(self._probed[0])):
            self._probed = self.stamps.now(), self._unused_rates()
        return self._probed[1]

    def _unused_rates(self) -> np.ndarray | None:
        found = np.ones(self.size, dtype=bool)
        if not self._slopes[0].empty():
            mass, rng = Matrix(self._slopes[0]), np.random.default_rng(self.unknowns.comm.rank)
            for time in np.linspace(self.pde.times[0], self.pde.times[-1], 4):
                self.symbols.clock.set(time)
                self.unknowns.load(
                    self.unknowns.mean + rng.uniform(0.1, 0.2, len(self.unknowns.mean))
                )
                for function in self.functions[:2]:
                    assign(function, rng.uniform(0.1, 0.9, self.size))
                found &= mass.assemble().apply_transpose(rng.uniform(1, 2, self.size)) == 0
        return None if everywhere(self.unknowns.comm, not found.any()) else found

    def _solve(self, step: Step, past: Window, loads: Floats, lifted: Floats | None) -> Floats:
        """The x for which M u_t + K u = loads, and whose prescribed entries are `lifted`."""
        for weights, matrix in zip((step.rate, step.state), self._matrices, strict=True):
            if matrix and lifted is not None:
                loads -= matrix.at(step).apply(combined(weights, [lifted, *past]))
            elif matrix and weights[1]:
                loads -= matrix.at(step).apply(combined(weights[1:], past))
        solution = self._solver.at(step).solve(self._free(loads))
        return solution if lifted is None else solution + lifted

    def _solve_nonlinear(self, step: Step, past: Window, prescribed: Floats) -> Floats:
        solver, histories = self._stepping
        self.symbols.load(step)
        for history, weights in zip(histories, (step.rate, step.state), strict=True):
            assign(history, weights[1] * past[0] + weights[2] * past[1])
        owner, number, scale = self._last
        follows = (owner, number + 1) == (step.owner, step.number)
        alike = follows and 1 / OTHER_LENGTH < scale / step.rate[0] < OTHER_LENGTH
        self._last = step.owner, step.number, scale if alike else step.rate[0]
        guess = 2 * past[0] - past[1] if alike else past[0]
        try:
            return solver.solve_step(step.z, past[0], guess, prescribed, fresh=not alike)
        except ConvergenceError as error:
            self._last = (None, 0, 0.0)
            raise ConvergenceError(
                f"in the step to t = {step.span[1]:.6g}, which may be too long, {error}"
            ) from error

    def _free(self, loads: Floats) -> Floats:
        loads[..., self.boundary.dofs] = 0.0
        return loads

    def _boundary_jacobians(self, step: Step) -> list[sparse.csr_array]:
        self.symbols.clock.set(step.span[1])
        return self.boundary.jacobians(step.z)

    @cached_property
    def _matrices(self) -> list[KeptMatrix | None]:
        """M and K."""
        return [None if form.empty() else self._derivatives.kept(form) for form in self._slopes]

    @cached_property
    def _load(self) -> KeptVector | None:
        """R where the state and its rate are zero."""
        form = with_zeros(self.form, self.functions[:2])
        return None if form.empty() else KeptVector(form, self.symbols)

    @cached_property
    def _stepping(self) -> tuple[StateSolver, list[fem.Function]]:
        """A solver for the newest state, and what the past adds to u_t and to u."""
        symbols, space = self.symbols, self.pde.space
        newest, *histories = (fem.Function(space) for _ in range(3))
        parts = zip((symbols.rate, symbols.state), symbols.scales, histories, strict=True)
        form = ufl.replace(self.form, {each: scale * newest + past for each, scale, past in parts})
        options = self.pde.petsc_options
        equation = Equation(form, newest, self.unknowns, self.boundary, options, stepping=True)
        return StateSolver(equation, options), histories

    @cached_property
    def _steady(self) -> StateSolver:
        form, options = with_zeros(self.form, [self.symbols.rate]), self.pde.petsc_options
        equation = Equation(
            form, self.symbols.state, self.unknowns, self.boundary, options, self._shared
        )
        return StateSolver(equation, options)
