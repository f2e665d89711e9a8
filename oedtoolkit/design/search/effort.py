"""How hard a search tries. It rests on a model of the cost, so no clock can change a design.

Every figure changes gradually with the size of the problem, and so the time does too.
"""

from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints

# A round's starts and perturbations may take this many of the model's seconds, and this many
# sweeps over the sensors besides. Large designs need few: their local optima differ little.
ALLOWED_SECONDS, ALLOWED_SWEEPS = 0.3, 10
# A start, with its two perturbations, takes about this many sweeps.
SWEEPS_A_START = 10
MOST_STARTS = 48
# Unless a problem has half of `MOST_STARTS`, rounds after these only refine the best design.
FULL_ROUNDS = 4
# A move unsettles this many of the nearest sensors.
REACH = 12
# Where a sweep takes far longer than these seconds, tiny moves to neighbouring sites could go on
# for hours. A move must then gain this share of the value.
LONG_SWEEP, LEAST_GAIN = 0.5, 1e-4
# Likewise, a further round must promise from the first of these shares to the second.
SLOW_SWEEP, TOLERANCES = 0.05, (1e-6, 1e-3)
# Patience falls from the most to the least, and is halved where a sweep takes these seconds.
LEAST_PATIENCE, MOST_PATIENCE, TIRING_SWEEP = 2, 10, 0.1


class Effort:
    """What a search spends.

    Attributes:
        least_gain: The share of the value that a move must add.
        tolerance: The share of the value that a further round must promise.
        patience: When many designs nearly tie, how many rounds to wait for a real gain.
    """

    def __init__(self, objective: Objective, constraints: Constraints) -> None:
        self._budget = budget = constraints.budget
        swaps, self._cheap = max(budget * len(constraints.open), 1), objective.criterion.cheap
        if self._cheap:
            sweep = budget * _seconds(objective, budget + len(constraints.installed))
            wanted = max(8_000 // swaps, 3)
            spare_sweeps = ALLOWED_SWEEPS * (1 - _ramp(sweep / LONG_SWEEP))
            self._affordable = (ALLOWED_SECONDS / sweep + spare_sweeps) / SWEEPS_A_START
            patience = 1 - _ramp(sweep / TIRING_SWEEP)
        else:
            sweep, wanted, self._affordable = swaps / 1e5, max(800 // swaps, 1), 1e5 / swaps
            patience = min(self._affordable, 1)
        # The worst loss of a sensor has many local optima, so every round goes on exploring.
        self._rugged = objective.sensor_loss and self._cheap
        self._wanted = min(wanted, MOST_STARTS)
        self.least_gain = LEAST_GAIN * _ramp(sweep / LONG_SWEEP)
        self.tolerance = max(TOLERANCES[0], TOLERANCES[1] * _ramp(sweep / SLOW_SWEEP))
        self.patience = max(round(MOST_PATIENCE * patience), LEAST_PATIENCE)

    def starts(self, done: int = 0) -> int:
        """How many starts, besides greedy ones, a round takes after so many others."""
        return int(self._share(done))

    def perturbations(self, done: int = 0) -> int:
        """The same for perturbations. In a large design, one unsettles only a part."""
        parts = max(1, self._budget / REACH) if self._cheap else 1
        return round(2 * parts * self._share(done))

    def _share(self, done: int) -> float:
        """Each round costs more than the last, as the pool grows, and changes the optimum less."""
        if self._rugged and self._wanted < MOST_STARTS / 2:
            return min(self._wanted, self._affordable) / (1 + done)
        share = min(self._wanted, self._affordable / (1 + done) ** 2)
        return share if done < FULL_ROUNDS or share >= MOST_STARTS / 2 else 0.0


def _ramp(ratio: float) -> float:
    """From 0, through ½ at a ratio of 1, to 1."""
    return ratio**2 / (1 + ratio**2)


def _seconds(objective: Objective, sensors: int) -> float:
    """About how long one core takes to try one sensor at every site."""
    groups = objective.criterion.noise.groups
    width, rows = groups.width, (sensors + len(groups.read)) * groups.width
    product = rows * width * (0.5 + 0.05 * width)
    complement = 15 if width == 1 else 400 + 10 * width**2
    matrices = sum(case.matrices for case in objective.cases)
    nanoseconds = 150_000 * len(objective.cases) + matrices * len(groups) * (product + complement)
    return 1e-9 * nanoseconds
