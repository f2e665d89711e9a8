"""What a search maximises: an objective's minimum over a finite pool of noise settings."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Extender, less
from oedtoolkit.core.groups import NONE
from oedtoolkit.core.progress import Meter
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.io.checkpoints import Journal, Outcome

# Values within this relative distance tie, so round-off never chooses between symmetric designs.
TIE = 1e-8
# All sites score the same when the worst sensor to lose is the one being added. A small weight on
# the mean over all cases breaks the tie. So it does while two goals are unserved, but a sensor may
# move the mean of many goals only slightly, so there it is larger.
LOSS_TIE_BREAK, GOAL_TIE_BREAK = 1e-6, 1e-3
CACHE_BYTES, EXTENDER_BYTES = 2**27, 2**30

type Case = tuple[int, int, int | None]
"""A setting's place in the pool, a smooth case's in the objective, and any sensor that is lost."""


class Pool:
    """An objective at several θ. Designs leave out the installed sites, which always count.

    Attributes:
        thetas: The settings. More may be appended, but none changed once it has been used.
        journal: Keeps the results of long steps, for a search that is started again.
        meter: Is told of the work, in units of one call of `extensions`.
        tie_break: The weight that `extensions` gives to the mean of the cases, beside their least.
    """

    def __init__(
        self, objective: Objective, installed: Indices, theta: Floats, meter: Meter | None = None
    ) -> None:
        self.objective, self.installed, self.thetas = objective, installed, [theta]
        self.journal, self.meter = Journal(), meter or Meter()
        self._criteria = objective.smooth_cases
        several = len(self._criteria) > len(objective.cases)
        self.tie_break = GOAL_TIE_BREAK if several else LOSS_TIE_BREAK * objective.sensor_loss
        # Cached, because different starts and successive rounds visit many of the same designs.
        self._rows = _Recent[Floats](CACHE_BYTES // (16 * len(objective.sites) + 256))
        self._values: dict[bytes, tuple[int, float]] = {}
        self._extenders = _Recent[Extender](2)
        # Each case's value for the design last seen, and the case that last ruled each site out.
        self._last_values: dict[Case, float] = {}
        self._refuted_by: dict[int, Case] = {}

    def values(self, designs: Indices, first: int = 0) -> Floats:
        """The minima (batch,) for designs (batch, k), over the settings from `first` on."""
        whole = np.hstack([np.tile(self.installed, (len(designs), 1)), designs])
        values = [self.objective.values(whole, theta) for theta in self.thetas[first:]]
        self.meter.advance("designs")
        return np.minimum.reduce(values)

    def value(self, design: Indices) -> float:
        """The minimum over the pool for one design (k,)."""
        seen, value = self._values.get(key := np.sort(design).tobytes(), (0, np.inf))
        if seen < len(self.thetas):
            value = min(value, float(self.values(design[None], seen)[0]))
            self._values[key] = len(self.thetas), value
        return value

    def best(self, designs: Sequence[Indices]) -> Indices:
        """The best of some designs, whose sizes may differ. The first wins a tie."""
        if len(designs) == 1:
            return designs[0]
        return designs[first_best(np.array([self.value(design) for design in designs]))]

    def leaders(self, designs: Sequence[Indices], count: int) -> list[Indices]:
        """At most so many of the best of some designs."""
        if count >= len(designs):
            return list(designs)
        values = np.array([self.value(design) for design in designs])
        return [designs[place] for place in ranking(values, count)]

    def extensions(
        self,
        design: Indices,
        without: int | None = None,
        allowed: np.ndarray | bool = True,
        floor: float = -np.inf,
    ) -> Floats:
        """The minimum over the pool with each site added, (sites,), and any `tie_break`.

        Args:
            without: One of the design's sites, to take out first.
            allowed: A mask of the sites that matter. The others get −inf.
            floor: If no other site than `without` reaches this value, upper bounds will do.
        """
        whole, out = np.concatenate([self.installed, design]), () if without is None else (without,)
        base, objective = less(whole, out), self.objective
        losses = base.tolist() if objective.sensor_loss and base.size else [None]
        cases = list(product(range(len(self.thetas)), range(len(self._criteria)), losses))
        count, total = len(cases), np.zeros(len(objective.sites))
        least = np.where(allowed, np.inf, total - np.inf)
        self.meter.advance("designs")
        # Any one case is an upper bound, and those that were lowest of late prune the most.
        cases.sort(key=lambda case: self._last_values.get(case, -np.inf))
        floor -= max(self.tie_break, 100 * LOSS_TIE_BREAK) * abs(floor)  # A tie may be broken.
        leader, moves = -1, np.arange(len(least)) != without
        while cases:
            case = self._refuted_by.get(leader)
            cases.remove(case := case if case in cases else cases[0])
            row = self._row(whole, out, case)
            np.minimum(least, row, out=least)
            if objective.sensor_loss:
                np.minimum(least, unaided := self._unaided(row, case), out=least)
                total += unaided / len(losses)
            if self.tie_break:
                total += row
            if without is not None and count > 1:
                self._last_values[case] = row[without]
                if leader >= 0 and least[leader] < floor:
                    self._refuted_by[leader] = case
                leader = int(np.where(moves, least, -np.inf).argmax())
                if leader == without or least[leader] < floor:
                    break
        if self.tie_break and not cases:
            mean = total / count / (1 + objective.sensor_loss / len(losses))
            least = (1 - self.tie_break) * least + self.tie_break * mean
        least[base] = -np.inf
        return least

    def worst(self, design: Indices, quick: bool = False) -> tuple[float, Floats]:
        """A design's least value at any setting, in the pool or not, and that θ.

        If `quick`, the value may be too high, but is never above that on the pool.
        """

        def compute() -> Outcome:
            search = self.objective.quick_worst if quick else self.objective.worst
            tick = partial(self.meter.advance, "noise")
            found = search(np.concatenate([self.installed, design]), self.thetas, tick)
            return {"value": np.array(found.value), "theta": found.theta}

        found = self.journal(["worst", quick, len(self.thetas), design], compute)
        return float(found["value"]), found["theta"]

    def step(
        self, name: object, start: Indices, move: Callable[[], Indices | None]
    ) -> Indices | None:
        """The design that a long step makes of `start`, which depends on nothing but the pool."""

        def compute() -> Outcome:
            return {} if (design := move()) is None else {"design": design}

        found = self.journal([name, len(self.thetas), start], compute).get("design")
        return None if found is None else found.astype(np.intp)

    def _row(self, whole: Indices, out: tuple[int, ...], case: Case) -> Floats:
        """One case's extensions of a design, installed sites included, less those that are out."""
        setting, number, lost = case
        out, criterion = out if lost is None else (*out, lost), self._criteria[number]

        def compute() -> Floats:
            self._extenders.most = max(EXTENDER_BYTES // _extender_bytes(criterion, len(whole)), 2)
            make = partial(criterion.extender, self.thetas[setting])
            return self._extenders.kept((setting, number), make)(whole, out)

        # A Monte Carlo criterion takes more care over the sites that are out, so they matter too.
        key = setting, number, np.sort(less(whole, out)).tobytes(), () if criterion.cheap else out
        return self._rows.kept(key, compute)

    def _unaided(self, row: Floats, case: Case) -> float:
        """The value if the added sensor is the one that is lost."""
        setting, number, lost = case
        if lost is not None:
            return row[lost]
        return self._criteria[number].values(NONE[None], self.thetas[setting])[0]


class _Recent[T](OrderedDict[object, T]):
    """The results that were used most recently."""

    def __init__(self, most: int) -> None:
        self.most = most

    def kept(self, key: object, compute: Callable[[], T]) -> T:
        if key in self:
            self.move_to_end(key)
            return self[key]
        while len(self) >= self.most:
            self.popitem(last=False)
        return self.setdefault(key, compute())


def _extender_bytes(criterion: Criterion, sensors: int) -> int:
    """About what one holds: a few blocks for each site, and a few factors of the design's."""
    groups = criterion.noise.groups
    blocks = 5 * len(groups) + 3 * (sensors + len(groups.read)) ** 2
    return 8 * (criterion.matrices + 1) * blocks * groups.width**2


def beats(value: float, other: float) -> bool:
    """Whether `value` is above `other` by more than a tie."""
    return value - other > TIE * abs(value)


def ranking(values: Floats, count: int) -> list[int]:
    """The positions of the largest finite values, at most `count`, each the `first_best` left."""
    left, places = values.copy(), []
    for _ in range(min(count, np.isfinite(values).sum())):
        places.append(first_best(left))
        left[places[-1]] = -np.inf
    return places


def first_best(values: Floats) -> int:
    """The first position that ties with the maximum."""
    best = values.max()
    return int(np.argmax(values >= best - TIE * abs(best)))
