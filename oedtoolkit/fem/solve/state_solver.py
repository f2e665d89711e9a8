"""Solving the PDE for its state: directly, by Newton's method, or by continuation."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.forms.linear_solver import Options
from oedtoolkit.fem.solve.chord import Enough, Reached, chord_steps
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.fem.solve.newton import Newton, check_options
from oedtoolkit.fem.solve.settling import settled
from oedtoolkit.parallel.collectives import dot, everywhere

# Continuation gives up when a stage covers less than this share of the way.
SHORTEST_STAGE = 2.0**-10
MOST_STAGES = 100


class StateSolver:
    """Gives points w = (u, z) that solve an equation, or raises ConvergenceError. Collective."""

    def __init__(self, equation: Equation, options: Options) -> None:
        self.equation, self._comm = equation, equation.unknowns.comm
        self._options = {k: v for k, v in options.items() if k.startswith("snes_")}
        self._probed = False
        if not equation.linear:
            check_options(self._options)

    def solve(self, z: Floats, start: Floats) -> Floats:
        """The solution at z. A nonlinear PDE starts from the point `start`.

        If Newton's method fails, the parameter, the boundary data and the residual at `start` are
        all moved to their targets in stages.
        """
        equation = self.equation
        prescribed = equation.boundary.values(z)
        if equation.linear:
            return self._solve_linear(z, prescribed)
        with suppress(ConvergenceError):
            return self._newton(start[: equation.size], z, prescribed, 0.0)
        return self._continue(start, z, prescribed)

    def warm_start(self, guess: Floats) -> tuple[Floats, bool]:
        """A `start` that no draw has influenced, and whether it is the prior mean's solution."""
        mean = self.equation.unknowns.mean
        start = np.concatenate([guess, mean])
        if not self.equation.linear:
            with suppress(ConvergenceError):
                return self.solve(mean, start), True
        return start, False

    def solve_step(
        self, z: Floats, previous: Floats, guess: Floats, prescribed: Floats, fresh: bool
    ) -> Floats:
        """The state after a nonlinear time step. Unless `fresh`, the last factorisation serves."""
        equation, w = self.equation, np.concatenate([guess, z])
        w[equation.boundary.dofs] = prescribed
        with suppress(ConvergenceError):
            if not (self._options or equation.solver.iterative):
                if fresh:
                    equation.load(w)
                    equation.factorise(w)
                w, reached = chord_steps(equation, w)
                if reached is Reached.SOLUTION:
                    return self._finite(w)[: equation.size].copy()
        try:
            w = self._newton(previous, z, prescribed, 0.0)
        except ConvergenceError:
            w = self._continue(np.concatenate([previous, z]), z, prescribed)
        return w[: equation.size].copy()

    def solve_near(self, z: Floats, solution: Floats, enough: Enough | None) -> tuple[Floats, bool]:
        """The solution at z, from one nearby, and whether it is only near `enough`.

        If it fails, the caller should step less far.
        """
        equation = self.equation
        prescribed = equation.boundary.values(z)
        if equation.linear:
            return self._solve_linear(z, prescribed), False
        # A first-order prediction costs one solve, and factorises the Jacobian at `solution`.
        w = solution + equation.extend(solution, z - solution[equation.size :])
        # Chord steps would ignore the user's SNES options, and need a factorisation to reuse.
        if not (self._options or equation.solver.iterative):
            w[equation.boundary.dofs], w[equation.size :] = prescribed, z
            w, reached = chord_steps(equation, w, enough)
            if reached is not Reached.NEITHER:
                return self._finite(w), reached is Reached.NEAR_ENOUGH
        return self._newton(w[: equation.size], z, prescribed, 0.0), False

    def _solve_linear(self, z: Floats, prescribed: Floats) -> Floats:
        equation = self.equation
        w = np.concatenate([np.zeros(equation.size), z])
        w[equation.boundary.dofs] = prescribed
        equation.load(w)
        equation.factorise(w)
        zero = everywhere(self._comm, not prescribed.any())
        residual = equation.residual_at_zero() if zero else equation.residual()
        w[: equation.size] -= equation.solver.solve(self._finite(residual))
        return self._finite(w)

    def _continue(self, start: Floats, z: Floats, prescribed: Floats) -> Floats:
        equation, size = self.equation, self.equation.size
        equation.load(start)
        residual = self._finite(equation.residual())
        w, reached, stage = start, 0.0, 0.5
        for _ in range(MOST_STAGES):
            share = min(reached + stage, 1.0)
            parameter = (1 - share) * start[size:] + share * z
            data = (1 - share) * start[equation.boundary.dofs] + share * prescribed
            try:
                w = self._newton(w[:size], parameter, data, (1 - share) * residual)
            except ConvergenceError as error:
                stage, cause = (share - reached) / 2, error
                if stage < SHORTEST_STAGE:
                    break
            else:
                reached, stage = share, 1.5 * stage
                if reached == 1.0:
                    return w
        raise ConvergenceError(
            f"the nonlinear solve did not converge, and continuation stopped {reached:.0%} of the "
            f"way: the PDE may have no solution here, or need an initial_guess. Last, {cause}"
        )

    def _newton(
        self, guess: Floats, z: Floats, prescribed: Floats, offset: Floats | float
    ) -> Floats:
        """Solve R(u, z) = offset."""
        equation = self.equation
        equation.load(np.concatenate([guess, z]))
        jump = np.zeros(equation.size)
        jump[equation.boundary.dofs] = prescribed - guess[equation.boundary.dofs]
        guess = guess + jump
        if not everywhere(self._comm, not jump.any()):
            # A jump at the boundary is a poor start, so one linear solve spreads it inwards.
            with suppress(ConvergenceError):
                equation.factorise()
                guess = self._finite(guess - equation.solver.solve(equation.lifted(jump)))
        guess[equation.boundary.dofs] = prescribed
        first, last = self._methods
        if first is not None:
            reached = first.iterate(guess, offset)
            if self._misfit(reached, offset) < self._misfit(guess, offset):
                guess = reached
        try:
            state = last.solve(guess, offset)
            if equation.scales.several and last.factorised:
                state = settled(equation, state, offset)
            return self._finite(np.concatenate([state, z]))
        finally:
            # With a singular Jacobian, Newton's method either fails, or finds one state of many. A
            # missing boundary condition is missing at every draw, so one passed test is enough.
            if last.factorised and not self._probed:
                equation.solver.check_regular()
                self._probed = True

    @cached_property
    def _methods(self) -> tuple[Newton | None, Newton]:
        """The user's method, if any, and the default one that finishes from where it stops.

        Options can make SNES report success anywhere, so only the default's verdict counts.
        """
        if set(self._options) <= {"snes_max_it"}:
            return None, Newton(self.equation, self._options)
        return Newton(self.equation, self._options), Newton(self.equation, {})

    def _misfit(self, state: Floats, offset: Floats | float) -> float:
        assign(self.equation.state, state)
        residual = self.equation.residual() - offset
        return dot(self._comm, residual, residual)

    def _finite(self, values: Floats) -> Floats:
        if not everywhere(self._comm, np.isfinite(values).all()):
            raise ConvergenceError("the PDE's residual or solution is not finite")
        return values
