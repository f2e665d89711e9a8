"""Jacobian rows at every time from one backward sweep, where all the steps are alike.

Then the adjoint of a reading at step m is, at step n, a function of the lag m − n alone. So it is
found once, and convolved with ∂R/∂z along the run. A multistep scheme's first step is apart.
"""

from collections.abc import Collection, Sequence
from copy import copy

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.stepping.run import Adjoint, Run
from oedtoolkit.fem.stepping.step import Step


def is_shiftable(run: Run) -> bool:
    """Whether `impulse_responses` applies. It visits the steps in any order."""
    stepper = run.stepper
    at_hand = run.states.whole and stepper.holds(run.steps.count)
    alike = bool(stepper.invariant and run.steps.regular_from)
    return alike and (at_hand or not stepper.acts_in_steps)


def impulse_responses(
    runs: Sequence[Run], loads: Floats, steps: Collection[int]
) -> list[dict[int, Floats]]:
    """For each run and each of `steps`, the derivative in z of loads·xₘ, (k, n_z). Collective.

    Args:
        runs: At one z, and with the same steps and the same M and K.
        loads: (k, this rank's entries of the state).
    """
    lead, regular = runs[0], runs[0].steps.regular_from
    assert regular
    found = [{m: np.zeros((len(loads), len(lead.z)), order="F") for m in steps} for _ in runs]

    def pass_over(sweep: Adjoint, numbers: dict[int, int]) -> None:
        """One step back, which for the reading at each step m is the step `numbers[m]`."""
        multipliers = sweep.solve(_step(lead, max(numbers.values())))
        # Sparse products with a block are fastest in this order.
        multipliers = multipliers._replace(free=np.asfortranarray(multipliers.free))
        for run, totals in zip(runs, found, strict=True):
            for m, number in numbers.items():
                run.stepper.add_gradient(_step(run, number), multipliers, totals[m])

    sweep, left = Adjoint(lead, (len(loads),)), sorted(steps)
    sweep.add((1.0, 0.0, 0.0), loads)
    for lag in range(max(steps) + 1):
        while left and left[0] - lag < regular:
            m, fork = left.pop(0), copy(sweep)
            for number in range(m - lag, 0, -1):
                pass_over(fork, {m: number})
            for run, totals in zip(runs, found, strict=True):
                totals[m] = run.start.reduce(run.initial, np.hstack([fork.loads[0], totals[m]]))[0]
        if left:
            pass_over(sweep, {m: m - lag for m in left})
    lead.stepper.sweeps += len(loads)
    return found


def _step(run: Run, number: int) -> Step:
    return run.step(number, run.states.at(number) if run.stepper.acts_in_steps else ())
