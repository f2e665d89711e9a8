"""Ways to bound one expectation, each of which knows what a narrower interval would cost.

They bound a gain in nats, or else the precision −log V of a goal's expected variance V.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.estimators.brackets import FEWEST_DRAWS, MARGIN, UNKNOWN, Interval
from oedtoolkit.inference.referee.referee import Referee
from oedtoolkit.io.checkpoints import Outcome, stacked
from oedtoolkit.io.records import to_json

# A batch multiplies the draws so far by at least the first of these, and at most the second.
LEAST_GROWTH, MOST_GROWTH = 1.1, 3.0
MOST_INNER_GROWTH = 4
FIRST_SAMPLES, TRIAL_OUTER, FIRST_OUTER = 512, 4, 64
# Nested draws are cut into blocks of at least this size, if its gap is this share of the width.
SMALLEST_BLOCK, SMALL_GAP = 1024, 0.12
# Batches aim this far inside the width that is wanted, so that one more is seldom needed.
AIM = 0.95
# An untried estimator is taken to cost this many times its first batch.
DOUBT = 2.0
# Starting again with more inner draws must promise to be cheaper by this factor.
RESTART = 1.4
GROWTHS = 1.05 ** np.arange(300)


class Estimator(ABC):
    """Collective on the ranks of the referee's jobs.

    Attributes:
        interval: What its draws so far show.
        method: "nested" or "importance".
    """

    interval = UNKNOWN
    method = "nested"

    def __init__(self, referee: Referee, sensing: Sensing) -> None:
        self._referee, self._sensing = referee, sensing

    def can_reach(self, width: float) -> bool:
        """Whether the cap seems to allow that width, or at least a first batch."""
        return self.cost(width) <= self._referee.jobs.left

    @abstractmethod
    def cost(self, width: float) -> float:
        """The further forward solves that an interval of this width is expected to take."""

    @abstractmethod
    def narrow(self, width: float) -> None:
        """Spend one batch on the way there."""


class Nested(Estimator):
    """Compares the referee's draws with one another. It starts with those that there are.

    Args:
        columns: Those of the referee's values whose variance it bounds, in place of the gain.
    """

    def __init__(self, referee: Referee, sensing: Sensing, columns: slice | None) -> None:
        super().__init__(referee, sensing)
        self._columns, self._size, self._blocks = columns, 0, 1
        self._evaluate(
            min(referee.tried, referee.most if referee.most < math.inf else FIRST_SAMPLES)
        )

    def can_reach(self, width: float) -> bool:
        return super().can_reach(width) and self._size_for(width) <= self._referee.most

    def cost(self, width: float) -> float:
        referee = self._referee
        return max(self._size_for(width) - referee.tried, 0) * referee.spent / referee.tried

    def narrow(self, width: float) -> None:
        referee, size = self._referee, _next_size(self._size, self._size_for(width))
        referee.grow_within_cap(size - referee.tried)
        size = min(size, referee.tried)
        # Once the gap is small, larger blocks would only take longer.
        if self.interval.gap < SMALL_GAP * width and self._size >= SMALLEST_BLOCK * self._blocks:
            self._blocks = self._blocks * size // self._size
        self._evaluate(size)

    def _evaluate(self, size: float) -> None:
        referee, self._size = self._referee, int(size)
        if columns := self._columns:
            bracket = referee.nested_variance(self._sensing, columns, self._size, self._blocks)
            found = referee.allowing_for_unseen(bracket.interval(), columns, self._size).precision()
        else:
            found = referee.nested(self._sensing, self._size, self._blocks).interval()
            # Each pair of draws counts for both. That matters once controls leave little else.
            pairs = MARGIN * math.sqrt(min(found.gap, 1) / self._size)
            below, above = (math.hypot(margin, pairs) for margin in found[2:])
            found = Interval(
                *found[:2], below, max(above, _at_stake(referee.unseen(self._size), 0.0)[1])
            )
        self.interval = referee.jobs.agreed(found)

    def _size_for(self, width: float) -> float:
        found = self.interval
        # A goal's bounds need several draws that fit each set of readings, and close more slowly.
        gaps = found.gap / np.sqrt(GROWTHS) if self._columns else _closed(found.gap, GROWTHS)
        enough = GROWTHS[gaps + (found.below + found.above) / np.sqrt(GROWTHS) <= AIM * width]
        return self._size * max(enough[0], LEAST_GROWTH) if enough.size else math.inf


class Linear(Estimator):
    """The gain's closed form, where real solves have shown the readings to be linear.

    This is importance sampling from the exact posterior, whose weights are all equal.

    Args:
        nuisance: For the gain about these when the rest is known, and not that about everything.
    """

    method = "importance"

    def __init__(self, referee: Referee, sensing: Sensing, nuisance: Sequence[str] = ()) -> None:
        super().__init__(referee, sensing)
        self._nuisance, self._gain = nuisance, 0.0
        self._reconsider()
        referee.watchers.append(self._reconsider)

    def can_reach(self, width: float) -> bool:
        fits = self.interval is UNKNOWN or self._size_for(width) <= self._referee.most
        return fits and super().can_reach(width)

    def cost(self, width: float) -> float:
        if not self._linear or self.interval.width <= width:
            return math.inf
        return 0.0 if self.interval is UNKNOWN else self._size_for(width) - self._referee.tried

    def narrow(self, width: float) -> None:
        referee, law = self._referee, self._referee.law.gaussian
        assert law
        if self.interval is UNKNOWN:
            gram = law.gram(referee.functionals(self._sensing, self._nuisance))
            self._gain = float(np.log1p(np.linalg.eigvalsh(gram).clip(0)).sum() / 2)
        else:
            referee.grow_within_cap(self._size_for(width) - referee.tried)
        self.interval = referee.jobs.agreed(self._at(referee.tried)) if self._linear else UNKNOWN

    def _reconsider(self) -> None:
        """Withdraw the closed form if a draw is not linear, whichever estimator asked for it."""
        self._linear = self._referee.jobs.agreed(self._referee.is_linear(self._sensing))
        self.interval = self.interval if self._linear else UNKNOWN

    def _at(self, draws: int) -> Interval:
        return Interval(self._gain, self._gain, *_at_stake(self._referee.unseen(draws), self._gain))

    def _size_for(self, width: float) -> int:
        draws = self._referee.tried
        while self._at(draws).width > width:
            draws = math.ceil(LEAST_GROWTH * draws)
        return draws


class Repeated(Estimator):
    """Gives each outer draw inner draws of its own, so that the outer ones are independent.

    Args:
        inner: How many it starts with, and the most that it may come to.
        solves_each: A guess at the forward solves of an outer draw, at the start.
    """

    def __init__(
        self,
        referee: Referee,
        sensing: Sensing,
        inner: tuple[int, int],
        solves_each: float,
    ) -> None:
        super().__init__(referee, sensing)
        self._key = referee.key._replace(stream=Stream.IMPORTANCE)
        whitening = sensing.joint.whitened(np.ones(len(sensing.rows))).astype(np.float32)
        self._detail: list[object] = [type(self).__name__, referee.name, sensing.rows, whitening]
        (self._inner, self._most_inner), self._solves_each = inner, solves_each
        self._outcomes: list[Outcome] = []
        self._earlier = self._latest = UNKNOWN
        self._stuck = False

    @abstractmethod
    def _work(self, key: Key) -> Outcome:
        """What one outer draw gives. Collective on the mesh."""

    @abstractmethod
    def _interval(self, columns: Outcome) -> Interval:
        """From each of those results, stacked over the outer draws."""

    def start(self) -> None:
        """Make the first draws, as far as the cap allows."""
        self._draw(FIRST_OUTER)

    def _prepare(self) -> None:
        """Do what all of a batch's draws share, so that every rank spends alike. Collective."""

    def can_reach(self, width: float) -> bool:
        if self._started:
            return not self._stuck and super().can_reach(width)
        fewest = (FIRST_OUTER // 2 - len(self._outcomes)) * self._solves_each
        return not self._stuck and fewest <= self._referee.jobs.left

    def cost(self, width: float) -> float:
        if self._started:
            return self._plan(width)[0]
        return DOUBT * (FIRST_OUTER - len(self._outcomes)) * self._solves_each

    def narrow(self, width: float) -> None:
        done = len(self._outcomes)
        if not self._started:
            # A few draws show what each costs, before the rest are decided on.
            self._draw(FIRST_OUTER - done if done else TRIAL_OUTER)
        elif (plan := self._plan(width))[1] == 1:
            self._draw(_next_size(done, plan[2]) - done)
        else:
            growth = int(min(plan[1], MOST_INNER_GROWTH))
            self._solves_each *= self._dearer(growth)
            self._inner, self._outcomes, self._earlier = growth * self._inner, [], self.interval
            self._draw(TRIAL_OUTER)

    @property
    def _started(self) -> bool:
        return len(self._outcomes) >= FIRST_OUTER

    def _draw(self, count: int) -> None:
        jobs, model = self._referee.jobs, self._referee.law.model
        task, detail = f"draws for {self.method} sampling", to_json([self._inner, *self._detail])
        before = model.forward_solves
        self._prepare()
        jobs.count(model.forward_solves - before)

        def work(position: int, number: int) -> Outcome:
            return self._work(self._key._replace(sample=number))

        # Draws differ in cost, so no step may take all that is left.
        while step := jobs.affordable(count, 2 * self._solves_each):
            self._outcomes += jobs.run(task, step, work, count - step, detail=detail)
            if self._outcomes:
                self._solves_each = float(np.mean([each["solves"] for each in self._outcomes]))
            count -= step
        self._stuck, outcomes = count > 0, self._outcomes
        if len(outcomes) >= FEWEST_DRAWS:
            self._latest = jobs.agreed(self._interval(stacked(outcomes)))
            self.interval = self._latest.within(self._earlier)

    def _dearer(self, growth: float) -> float:
        """The factor on an outer draw's cost, since an inner draw takes up to three solves."""
        return 1 + (growth - 1) * min(3 * self._inner / self._solves_each, 1)

    def _plan(self, width: float) -> tuple[float, float, float]:
        """The least cost, with the growth of the inner draws and the number of outer ones."""
        found, done = self._latest, len(self._outcomes)
        plans = [(math.inf, 1.0, math.inf)]
        for growth in 2.0 ** np.arange(math.log2(self._most_inner / self._inner) + 1):
            if (room := AIM * width - float(_closed(found.gap, growth))) > 0:
                outer = done * ((found.below + found.above) / room) ** 2
                outer = max(outer, FIRST_OUTER if growth > 1 else LEAST_GROWTH * done)
                more = RESTART * outer * self._dearer(growth) if growth > 1 else outer - done
                plans.append((more * self._solves_each, growth, outer))
        return min(plans)


def _next_size(size: int, wanted: float) -> int:
    """Part of the way there, since a forecast from few draws is rough, and often too high."""
    growth = wanted / size
    return math.ceil(size * min(growth, max(growth**0.7, 1.3), MOST_GROWTH))


def _at_stake(share: float, gain: float) -> tuple[float, float]:
    """The nats that could be lost and gained in a share of the law, as by a rare detection."""
    return share * max(gain, 1.0), share * (1 - math.log(share))


def _closed(gap: float, growth: np.ndarray | float) -> np.ndarray:
    """The gap that is expected once the inner draws have grown by a factor.

    While the truth outweighs them all, each bound gains the factor's logarithm. After that, the
    gap falls more slowly than 1/growth, since the rarest readings are the last to be resolved.
    """
    saturated = max(gap - 1, 0) / 2
    left = saturated - np.log(growth)
    return np.where(left > 0, 1 + 2 * left, min(gap, 1) * np.exp(0.65 * left.clip(max=0)))
