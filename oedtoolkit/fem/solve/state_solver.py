"""Solving the PDE for its state: directly, by Newton's method, or by continuation."""

import weakref
from contextlib import suppress
from functools import cached_property

import numpy as np
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.forms.linear_solver import Options, configure, reason_name
from oedtoolkit.fem.solve.chord import chord_steps
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.parallel.collectives import everywhere

# Convergence is judged by the step, which has no units. A residual may start tiny or huge.
NEWTON: Options = {"snes_stol": 1e-8, "snes_rtol": 0.0, "snes_atol": 1e-100, "snes_max_it": 30}
# While a factorisation cuts the residual by this much a step, a new one is not worth its price.
FAST_DECREASE = 1e-3
SHORTEST_STAGE = 2.0**-10
MOST_STAGES = 100


class StateSolver:
    """Gives points w = (u, z) that solve an equation, or raises ConvergenceError. Collective."""

    def __init__(self, equation: Equation, options: Options) -> None:
        self._equation, self._comm = equation, equation.unknowns.comm
        self._options = {k: v for k, v in options.items() if k.startswith("snes_")}
        self._offset: Floats | float = 0.0
        self._last_norm = 0.0
        self._failure: ConvergenceError | None = None

    def solve(self, z: Floats, start: Floats) -> Floats:
        """The solution at z. A nonlinear PDE starts from the point `start`.

        If Newton's method fails, the parameter, the boundary data and the residual at `start` are
        all moved to their targets in stages.
        """
        equation = self._equation
        prescribed = equation.boundary.values(z)
        if equation.linear:
            return self._solve_linear(z, prescribed)
        with suppress(ConvergenceError):
            return self._newton(start[: equation.size], z, prescribed, 0.0)
        return self._continue(start, z, prescribed)

    def solve_near(self, z: Floats, solution: Floats) -> Floats:
        """The solution at z, from one nearby. If it fails, the caller should step less far."""
        equation = self._equation
        prescribed = equation.boundary.values(z)
        if equation.linear:
            return self._solve_linear(z, prescribed)
        # Following the tangent costs one solve, and leaves the factorisation at `solution`.
        w = solution + equation.extend(solution, z - solution[equation.size :])
        # Options for SNES ask for SNES, and a Krylov solve has no factorisation to reuse.
        if not (self._options or equation.solver.iterative):
            w[equation.boundary.dofs], w[equation.size :] = prescribed, z
            w, converged = chord_steps(equation, w)
            if converged:
                return self._finite(w)
        return self._newton(w[: equation.size], z, prescribed, 0.0)

    def _solve_linear(self, z: Floats, prescribed: Floats) -> Floats:
        equation = self._equation
        w = np.concatenate([np.zeros(equation.size), z])
        w[equation.boundary.dofs] = prescribed
        equation.load(w)
        equation.factorise(w)
        w[: equation.size] -= equation.solver.solve(self._finite(equation.residual()))
        return self._finite(w)

    def _continue(self, start: Floats, z: Floats, prescribed: Floats) -> Floats:
        equation, size = self._equation, self._equation.size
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
        equation, (snes, state) = self._equation, self._snes
        equation.load(np.concatenate([guess, z]))
        jump = np.zeros(equation.size)
        jump[equation.boundary.dofs] = prescribed - guess[equation.boundary.dofs]
        guess = guess + jump
        if not everywhere(self._comm, not jump.any()):
            # Spread the new boundary data inwards, where they would otherwise be a cliff.
            with suppress(ConvergenceError):
                equation.factorise()
                guess = self._finite(guess - equation.solver.solve(equation.lifted(jump)))
        guess[equation.boundary.dofs] = prescribed
        state.array_w[:], self._offset, self._failure = guess, offset, None
        snes.solve(None, state)
        equation.solver.count += snes.its
        if self._failure is not None:
            raise self._failure
        if snes.getConvergedReason() <= 0:
            raise ConvergenceError(f"Newton's method stopped with {reason_name(snes)}")
        return self._finite(np.concatenate([state.array_r, z]))

    @cached_property
    def _snes(self) -> tuple[PETSc.SNES, PETSc.Vec]:
        matrix = self._equation.operator.petsc
        state, residual = matrix.createVecs()
        snes = PETSc.SNES().create(self._comm)
        # Python cannot collect a cycle that passes through PETSc.
        solver = weakref.proxy(self)
        snes.setFunction(lambda *given: solver._residual(*given), residual)
        snes.setJacobian(lambda *given: solver._jacobian(*given), matrix)
        configure(snes, NEWTON, self._options)
        self._idle = PETSc.KSP().create(self._comm)
        self._idle.setType("preonly")
        self._idle.pc.setType("none")
        return snes, state

    def _residual(self, snes: PETSc.SNES, state: PETSc.Vec, residual: PETSc.Vec) -> None:
        assign(self._equation.state, state.array_r)
        residual.array_w[:] = np.nan if self._failure else self._equation.residual() - self._offset

    def _jacobian(self, snes: PETSc.SNES, state: PETSc.Vec, *matrices: PETSc.Mat) -> None:
        previous, self._last_norm = self._last_norm, snes.norm
        if snes.its and snes.norm < FAST_DECREASE * previous:
            return
        assign(self._equation.state, state.array_r)
        try:
            self._equation.factorise()
            snes.setKSP(self._equation.solver.ksp)
        except ConvergenceError as error:
            # An exception would leave PETSc's vectors locked, so NaN residuals end the solve.
            self._failure = error
            snes.setKSP(self._idle)

    def _finite(self, values: Floats) -> Floats:
        if not everywhere(self._comm, np.isfinite(values).all()):
            raise ConvergenceError("the PDE's residual or solution is not finite")
        return values
