"""Jacobian rows at every time from one backward sweep, where all the steps are alike.

Then the adjoint of a reading at step m is, at step n, a function of the lag m − n alone. So it is
found once, and convolved with ∂R/∂z along the run. BDF2's first step, and that after a switch,
are Euler's: each reading's sweep goes on alone from the first such step that it meets.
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
    alike = stepper.invariant and run.steps.even
    return alike and (at_hand or not stepper.acts_in_steps)


def impulse_responses(
    runs: Sequence[Run], loads: Floats, steps: Collection[int]
) -> list[dict[int, Floats]]:
    """For each run and each of `steps`, the derivative in z of loads·xₘ, (k, n_z). Collective.

    Args:
        runs: At one z, and with the same steps and the same M and K.
        loads: (k, this rank's entries of the state).
    """
    lead = runs[0]
    found = [{m: np.zeros((len(loads), len(lead.z)), order="F") for m in steps} for _ in runs]

    def pass_over(sweep: Adjoint, numbers: dict[int, int]) -> None:
        """One step back, which for the reading at each step m is the step `numbers[m]`."""
        multipliers = sweep.solve(_step(lead, max(numbers.values())))
        # Sparse products with a block are fastest in this order.
        multipliers = multipliers._replace(free=np.asfortranarray(multipliers.free))
        for run, totals in zip(runs, found, strict=True):
            for m, number in numbers.items():
                run.stepper.add_gradient(_step(run, number), multipliers, totals[m])

    sweep, alone_from = Adjoint(lead, (len(loads),)), parting_steps(lead, steps)
    sweep.add((1.0, 0.0, 0.0), loads)
    for lag in range(max(m - first for m, first in alone_from.items()) + 1):
        for m in [m for m, first in alone_from.items() if m - lag == first]:
            fork = copy(sweep)
            for number in range(m - lag, 0, -1):
                pass_over(fork, {m: number})
            for run, totals in zip(runs, found, strict=True):
                totals[m] = run.start.reduce(run.initial, np.hstack([fork.loads[0], totals[m]]))[0]
        if shared := {m: m - lag for m, first in alone_from.items() if m - lag > first}:
            pass_over(sweep, shared)
    lead.stepper.sweeps += round(len(loads) * sweeps_for(lead, steps))
    return found


def parting_steps(run: Run, steps: Collection[int]) -> dict[int, int]:
    """For the reading at each of some steps, the first irregular one that its sweep meets."""
    irregular = run.steps.irregular
    return {m: int(irregular[np.searchsorted(irregular, m, "right") - 1]) for m in sorted(steps)}


def sweeps_for(run: Run, steps: Collection[int]) -> float:
    """What `impulse_responses` costs for one load: a sweep, and more after any switch."""
    return (
        1 + sum(max(first - 1, 0) for first in parting_steps(run, steps).values()) / run.steps.count
    )


def _step(run: Run, number: int) -> Step:
    return run.step(number, run.states.at(number) if run.stepper.acts_in_steps else ())
