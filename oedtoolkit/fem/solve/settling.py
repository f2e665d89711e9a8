"""The end of a nonlinear solve, for the fields that are too small for SNES's norms to see."""

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.fem.solve.newton import LAST_STEP, MOST_ITERATIONS
from oedtoolkit.parallel.collectives import dot

MOST_HALVINGS = 20
UNSETTLED = "Newton's method did not converge in one of the state's smaller fields"


def settled(equation: Equation, state: Floats, offset: Floats | float) -> Floats:
    """A state at which R = offset in every field, from one that SNES has just found. Collective.

    This is Newton's method, damped until the next step is shorter (Deuflhard's natural monotonicity
    test). Unlike a test of the residual, that does not depend on the equations' units.
    """

    def step_at(state: Floats) -> Floats:
        assign(equation.state, state)
        return -equation.correction(equation.residual() - offset)

    def norm(values: Floats) -> float:
        return np.sqrt(dot(equation.unknowns.comm, values / scales, values / scales))

    def damped(state: Floats, step: Floats) -> Floats:
        for share in 0.5 ** np.arange(MOST_HALVINGS):
            if norm(step_at(trial := state + share * step)) <= (1 - share / 4) * norm(step):
                return trial
        raise ConvergenceError(UNSETTLED)

    for iteration in range(MOST_ITERATIONS):
        step = step_at(state)
        scales = equation.scales.of(state, state + step)
        if norm(step) <= LAST_STEP * norm(state):
            return state + step
        # The first step is only a test, as it uses the last factorisation that SNES made.
        state = damped(state, step) if iteration else state
        assign(equation.state, state)
        equation.factorise()
    raise ConvergenceError(UNSETTLED)
