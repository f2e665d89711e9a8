"""Runs that are let go once they are not among the latest, and made again if they are needed.

Samplers hold thousands of solutions, whose states would not fit in memory.
"""

from functools import partial

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.stepping.run import Run
from oedtoolkit.fem.stepping.schemes import Steps
from oedtoolkit.fem.stepping.starts import Start
from oedtoolkit.fem.stepping.stepper import Stepper

# The states of so many recent runs are kept, as memory allows.
FEWEST_KEPT, MOST_KEPT = 2, 16


class Recent:
    """The run at one z. Collective.

    Args:
        latest: The experiment's recent runs, each in a list that is emptied to let it go.
    """

    def __init__(
        self, stepper: Stepper, start: Start, steps: Steps, z: Floats, latest: list[list[Run]]
    ) -> None:
        self.z, self._stepper, self._stamp = z, stepper, stepper.stamps.now()
        self._make, self._latest = partial(Run, stepper, start, steps, z), latest
        self._held: list[Run] = []
        self._kept: Run | None = None

    def keep(self) -> None:
        """Never let it go."""
        self._kept = self.run()

    def run(self, reading: int | None = None) -> Run:
        """For any work, or just for `reading` the window of one step."""
        if self._kept and reading is not None and reading in self._kept.states:
            return self._kept
        self._stepper.stamps.require(self._stamp)
        held, latest = self._held, self._latest
        if not held:
            held.append(self._kept or self._make())
        latest[:] = [each for each in latest if each is not held] + [held]
        run = held[0]
        while len(latest) > np.clip(run.room(1) // run.steps.count, FEWEST_KEPT, MOST_KEPT):
            latest.pop(0).clear()
        return run
