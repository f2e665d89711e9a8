"""PETSc's nonlinear solvers (SNES), applied to an equation."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, InputError, check_choice
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.forms.linear_solver import Options, configure, is_on, reason_name
from oedtoolkit.fem.solve.equation import Equation

# Convergence is judged by the step relative to the state, as a residual's size depends on units.
LAST_STEP, MOST_ITERATIONS = 1e-8, 30
NEWTON: Options = {
    "snes_stol": LAST_STEP,
    "snes_rtol": 0.0,
    "snes_atol": 1e-100,
    "snes_max_it": MOST_ITERATIONS,
}
# The last factorisation is reused while each step multiplies the residual by less than this.
FAST_DECREASE = 0.05

# PETSc's other types need what a PDE does not state: bounds, grids, subdomains or callbacks.
CHOICES = {
    "snes_type": (
        *("newtonls", "newtontr", "newtontrdc", "ksponly"),
        *("qn", "ngmres", "anderson", "ncg", "nrichardson"),
    ),
    "snes_linesearch_type": ("bt", "basic", "none", "secant", "cp", "nleqerr", "bisection"),
}
FINITE_DIFFERENCES = ("snes_mf", "snes_mf_operator", "snes_fd", "snes_fd_color", "snes_fd_function")


def check_options(options: Options) -> None:
    """Refuse the SNES options that cannot work here."""
    for name, value in options.items():
        if name in CHOICES:
            check_choice(str(value), CHOICES[name], f"the PETSc option {name}")
        if name in FINITE_DIFFERENCES and is_on(value):
            raise InputError(
                f"leave out the PETSc option {name}: the exact Jacobian is derived from the "
                "residual, and finite differences cannot replace it"
            )


class Newton:
    """One SNES, whose linear solves are those of the equation's own solver. Collective.

    Attributes:
        factorised: Whether the last run has left the Jacobian factorised.
    """

    def __init__(self, equation: Equation, options: Options) -> None:
        self._equation, self._options = equation, options
        self._offset: Floats | float = 0.0
        self._last_norm, self.factorised = 0.0, False
        self._failure: BaseException | None = None
        matrix = equation.operator.matrix.petsc
        self._state, residual = matrix.createVecs()
        self._snes = snes = PETSc.SNES().create(equation.unknowns.comm)
        # Python cannot free a reference cycle that passes through PETSc.
        this = weakref.proxy(self)
        snes.setFunction(lambda *given: this._residual(*given), residual)
        snes.setJacobian(lambda *given: this._jacobian(*given), matrix)
        configure(snes, {**NEWTON, "ksp_type": "preonly", "pc_type": "none"}, options)
        # The equation's solver changes its KSP with the matrix, but a running SNES must keep one.
        snes.ksp.pc.setType("python")
        snes.ksp.pc.setPythonContext(_Preconditioner(this))

    def solve(self, guess: Floats, offset: Floats | float) -> Floats:
        """The state at which R = offset for the loaded unknowns, or a ConvergenceError."""
        state = self.iterate(guess, offset)
        if self._snes.getConvergedReason() <= 0:
            raise ConvergenceError(f"Newton's method stopped with {reason_name(self._snes)}")
        return state

    def iterate(self, guess: Floats, offset: Floats | float) -> Floats:
        """The state at which the SNES stops, whether or not it has converged."""
        self._state.array_w[:], self._offset = guess, offset
        self._failure, self.factorised = None, False
        try:
            self._snes.solve(None, self._state)
        except PETSc.Error as error:
            if not self._options:
                raise
            raise InputError(f"PETSc cannot solve with {dict(self._options)}: {error}") from error
        # A kept error's traceback would refer to this object, and delay freeing it.
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        return self._state.array_r.copy()

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        """An exception in a callback, even Ctrl-C, would leave PETSc's vectors locked for good.

        So it is kept for `iterate` to raise, and the callbacks give NaN, which ends the run.
        """
        try:
            yield
        except BaseException as error:
            self._failure = self._failure or error

    def _residual(self, snes: PETSc.SNES, state: PETSc.Vec, residual: PETSc.Vec) -> None:
        with self._keeping_failure():
            assign(self._equation.state, state.array_r)
            residual.array_w[:] = self._equation.residual() - self._offset
        if self._failure:
            residual.set(np.nan)

    def _jacobian(self, snes: PETSc.SNES, state: PETSc.Vec, *matrices: PETSc.Mat) -> None:
        previous, self._last_norm = self._last_norm, snes.norm
        if not (self.factorised and snes.norm < FAST_DECREASE * previous):
            assign(self._equation.state, state.array_r)
            self._factorise()

    def _factorise(self) -> None:
        self.factorised = False
        with self._keeping_failure():
            self._equation.factorise()
            self.factorised = True

    def _step(self, residual: PETSc.Vec, step: PETSc.Vec) -> None:
        if not (self.factorised or self._failure):  # snes_lag_jacobian can skip `_jacobian`.
            self._factorise()
        if not self._failure:
            with self._keeping_failure():
                step.array_w[:] = self._equation.correction(residual.array_r.copy())
        if self._failure:
            step.set(np.nan)


class _Preconditioner:
    """What PETSc calls in place of a linear solve."""

    def __init__(self, newton: Newton) -> None:
        self._newton = newton

    def apply(self, pc: PETSc.PC, residual: PETSc.Vec, step: PETSc.Vec) -> None:
        self._newton._step(residual, step)
