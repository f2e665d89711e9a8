"""Nonlinear solves from a nearby solution, by the chord method: Newton's, with an old Jacobian."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.parallel.collectives import summed

# Stop at a step of this size, relative to the state. It is stricter than for Newton's method,
# because convergence is only linear.
LAST_STEP = 1e-10
# No solve is cut short while a step is larger than this, relative to the state.
LAST_ROUGH_STEP = 1e-2
# If a step is longer than this share of the one before, a new factorisation is cheaper.
SLOWEST = 0.2
MOST_STEPS = 20
# The derivatives at a rough solution may use a factorisation made this near, relative to the state.
SAME_JACOBIAN = 0.05

type Enough = Callable[[Floats], bool]
"""Whether an error, which is a direction in w, is too small to matter. Collective."""


class Reached(Enum):
    """Where the steps ended."""

    SOLUTION = auto()
    NEAR_ENOUGH = auto()
    NEITHER = auto()


def chord_steps(
    equation: Equation, w: Floats, enough: Enough | None = None
) -> tuple[Floats, Reached]:
    """A point nearer the solution than w, and how near it is. Collective.

    This is Anderson's acceleration of u ← u − K⁻¹R(u), for the K that was last factorised.
    If that converges slowly, K is factorised once more, at the best point so far.
    """
    comm, size, best = equation.unknowns.comm, equation.size, w
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        for fresh in (False, True):
            w, last, travelled = best, np.inf, 0.0
            steps: list[Floats] = []
            ends: list[Floats] = []
            if fresh:
                equation.load(w)
                equation.factorise()
            for _ in range(MOST_STEPS):
                equation.load(w)
                state, step = w[:size], -equation.correction(equation.residual())
                end = np.concatenate([state + step, w[size:]])
                if not steps:
                    scales = equation.scales.of(state, end[:size])
                step, state = step / scales, state / scales
                length, scale = np.sqrt(summed(comm, np.array([step @ step, state @ state])))
                if not length < last:
                    break
                best, travelled = w, travelled + length
                if length <= LAST_STEP * scale:
                    return end, Reached.SOLUTION
                # While each step halves, the error that is left is less than the last step.
                shrinking = bool(steps) and length <= min(last / 2, LAST_ROUGH_STEP * scale)
                if enough and shrinking and enough(end - w):
                    if fresh and travelled <= SAME_JACOBIAN * scale:
                        equation.keep_factors_for(end)
                    return end, Reached.NEAR_ENOUGH
                if length > (0.5 if fresh else SLOWEST) * last:
                    break
                last, steps, ends = length, [*steps, step], [*ends, end[:size]]
                changes = np.diff(steps, axis=0)
                products = summed(comm, changes @ np.vstack([changes, step]).T)
                mix = np.linalg.solve(products[:, :-1], products[:, -1])
                w = np.concatenate([ends[-1] - mix @ np.diff(ends, axis=0), w[size:]])
    return best, Reached.NEITHER
