"""Nonlinear solves from a nearby solution, by the chord method: Newton's, with an old Jacobian."""

from contextlib import suppress

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.parallel.collectives import summed

# Stop at a step of this size, relative to the state. It is stricter than for Newton's method,
# because convergence is only linear.
LAST_STEP = 1e-10
# If a step is longer than this share of the one before, a new factorisation is cheaper.
SLOWEST = 0.2
MOST_STEPS = 20


def chord_steps(equation: Equation, w: Floats) -> tuple[Floats, bool]:
    """A point nearer the solution than w, and whether it has converged. Collective.

    This is Anderson's acceleration of u ← u − K⁻¹R(u), for the K that was last factorised.
    If that converges slowly, K is factorised once more, at the best point so far.
    """
    comm, size, best = equation.unknowns.comm, equation.size, w
    with suppress(ConvergenceError, np.linalg.LinAlgError):
        for fresh in (False, True):
            w, last = best, np.inf
            steps: list[Floats] = []
            ends: list[Floats] = []
            if fresh:
                equation.load(w)
                equation.factorise()
            for _ in range(MOST_STEPS):
                equation.load(w)
                state, step = w[:size], -equation.solver.solve(equation.residual())
                length, scale = np.sqrt(summed(comm, np.array([step @ step, state @ state])))
                if not length < last:
                    break
                best = w
                if length <= LAST_STEP * scale:
                    return np.concatenate([state + step, w[size:]]), True
                if length > (0.5 if fresh else SLOWEST) * last:
                    break
                last, steps, ends = length, [*steps, step], [*ends, state + step]
                changes = np.diff(steps, axis=0)
                products = summed(comm, changes @ np.vstack([changes, step]).T)
                mix = np.linalg.solve(products[:, :-1], products[:, -1])
                w = np.concatenate([ends[-1] - mix @ np.diff(ends, axis=0), w[size:]])
    return best, False
