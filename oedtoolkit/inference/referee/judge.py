"""A design's verification: which ranges it needs, and the solves that make them narrow."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oedtoolkit.core.arrays import Indices, whole_number
from oedtoolkit.core.errors import check_choice
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.results.verification import WANTED, WIDEST, Range, Width
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.estimators.brackets import UNKNOWN, Interval
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.referee.estimators import (
    FIRST_SAMPLES,
    Estimator,
    Linear,
    Nested,
    Repeated,
)
from oedtoolkit.inference.referee.evidence import ImportanceGain, ImportanceVariance, NestedBlocks
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.law import Law
from oedtoolkit.inference.referee.referee import FEWEST_SAMPLES, Referee
from oedtoolkit.inference.referee.spending import Difference, Expectation, Figure

METHODS = ("auto", "nested", "importance")
MOST_SOLVES = 100_000
# With a fixed number of nested samples, everything else may spend this many times as much.
BESIDE_SAMPLES = 12


@dataclass(frozen=True)
class Effort:
    """How to spend real solves. The attributes are arguments of `verify`."""

    method: str = "auto"
    samples: int | None = None
    max_solves: int | None = None

    def __post_init__(self) -> None:
        check_choice(self.method, METHODS, "method")
        for name, count in {"samples": self.samples, "max_solves": self.max_solves}.items():
            if count is not None:
                whole_number(count, f"{name}, to verify a design,", least=FEWEST_SAMPLES)

    @property
    def cap(self) -> int:
        """The most forward solves."""
        return self.max_solves or (
            (1 + BESIDE_SAMPLES) * self.samples if self.samples else MOST_SOLVES
        )


class Claim:
    """A figure as users see it: a gain in nats, or a goal's standard deviation."""

    def __init__(self, figure: Figure, of_goal: bool) -> None:
        self.figure, self._of_goal = figure, of_goal

    @property
    def range(self) -> Range:
        found = self.figure.interval
        return found.deviation() if self._of_goal else found.gain()

    @property
    def shortfall(self) -> float:
        """The further solves that the wanted width is expected to take; 0 once it is reached."""
        wanted = _width(self.figure.interval, self._of_goal, WANTED)
        return self.figure.cost(wanted) if self.figure.interval.width > wanted else 0.0

    def settle(self, enough: Callable[[Range], bool] = lambda found: False) -> None:
        """Spend batches until the range is narrow or `enough`, or the cap ends it. Collective."""
        while (found := self.figure.interval).width > (
            wanted := _width(found, self._of_goal, WANTED)
        ):
            if enough(self.range) or not self.figure.narrow(wanted):
                return


class Judge:
    """Makes figures about the readings in `judged`, which share their draws. Collective.

    Args:
        laws: For a noise, the prior or else the posterior of the readings in hand under it.
        judged: Those of the new and the installed sensors, and those in hand.
        key: The seed, and a stream that has not been used to choose the design.
    """

    def __init__(
        self,
        laws: Callable[[NoiseModel], Law],
        judged: Indices,
        goal: GoalValues | None,
        nuisance: Sequence[str],
        effort: Effort,
        key: Key,
        jobs: Jobs,
    ) -> None:
        self._laws, self._judged, self._goal, self._nuisance = laws, judged, goal, nuisance
        self._effort, self._key, self._jobs = effort, key, jobs
        self._referees: dict[str, Referee] = {}
        self._estimators: list[Estimator] = []

    @property
    def method(self) -> str:
        """That is "importance" if importance sampling has been used, or else "nested"."""
        used = {each.method for each in self._estimators if each.interval != UNKNOWN}
        return "importance" if "importance" in used else "nested"

    @property
    def uneven(self) -> bool:
        """Whether the draws' weights are too uneven to bound anything."""
        weights = (referee.weights for referee in self._referees.values())
        return any(x.sum() ** 2 < 0.1 * len(x) * (x @ x) for x in weights)

    def gain(self, design: Indices, noise: NoiseModel) -> Figure:
        """That of these sites."""
        whole = self._expectation_of(design, noise, None)
        if not self._nuisance:
            return whole
        referee, sensing = self._seen(design, noise)
        blocks = NestedBlocks(referee, sensing, self._nuisance)
        rest = self._importance(referee, sensing, None, self._nuisance)
        return Difference(whole, self._expectation([blocks, *rest], False))

    def precisions(self, design: Indices, noise: NoiseModel) -> list[Figure]:
        """For each goal, minus the logarithm of the variance that these sites leave."""
        parts = self._goal.parts.values() if self._goal else ()
        return [self._expectation_of(design, noise, columns) for columns in parts]

    def _seen(self, design: Indices, noise: NoiseModel) -> tuple[Referee, Sensing]:
        referee = self._referee(self._laws(noise))
        posterior = referee.law.posterior
        return referee, Sensing(noise, design, posterior.observations if posterior else None)

    def _expectation_of(self, design: Indices, noise: NoiseModel, columns: slice | None) -> Figure:
        """A goal's precision, or else the gain about everything."""
        (referee, sensing), effort = self._seen(design, noise), self._effort
        nested = Nested(referee, sensing, columns)
        # For a goal, or with a fixed number of samples, importance sampling only closes a gap.
        closed = nested.interval.gap < _width(nested.interval, bool(columns), WANTED) / 2
        skipped = closed and (columns or effort.samples) and effort.method == "auto"
        others = [] if skipped else self._importance(referee, sensing, columns)
        return self._expectation([nested, *others], bool(columns))

    def _importance(
        self,
        referee: Referee,
        sensing: Sensing,
        columns: slice | None,
        nuisance: Sequence[str] = (),
    ) -> list[Estimator]:
        if self._effort.method == "nested" or self.uneven or sensing.blind:
            return []
        if columns:
            return [ImportanceVariance(referee, sensing, columns)]
        exact = self._effort.method == "auto" and referee.is_linear(sensing)
        kinds = (Linear, ImportanceGain) if exact else (ImportanceGain,)
        return [kind(referee, sensing, nuisance) for kind in kinds]

    def _expectation(self, estimators: list[Estimator], of_goal: bool) -> Expectation:
        for each in estimators:
            if isinstance(each, Repeated) and each.method == self._effort.method == "importance":
                each.start()
        self._estimators += estimators
        known = UNKNOWN if of_goal else Interval(0.0, math.inf)
        return Expectation(estimators, known, lambda found: 2 * _width(found, of_goal, WIDEST))

    def _referee(self, law: Law) -> Referee:
        if law.name not in self._referees:
            referee = Referee(law, self._judged, self._key, self._jobs, self._goal)
            samples = self._effort.samples
            referee.most = samples or math.inf
            # With readings in hand, another noise may need its own posterior, and its own draws.
            whole = (samples or self._jobs.left < 2 * FEWEST_SAMPLES) and not law.posterior
            share = 1.0 if whole else 0.5
            referee.grow_within_cap(samples or FIRST_SAMPLES, share)
            self._referees[law.name] = referee
        return self._referees[law.name]


def _width(found: Interval, of_goal: bool, width: Width) -> float:
    """A width in the interval's own units."""
    return 2 * math.log1p(width.goal) if of_goal else width.gain * max(found.lower, 1.0)
