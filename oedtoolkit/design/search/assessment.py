"""How many sensors are enough, what each is worth, and what could take its place.

The `figure` fields hold a criterion's value as shown to users: see `Criterion.reported`.
"""

from dataclasses import dataclass, field

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.indices import Index
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import Pool, first_best

SUBSTITUTES = 3
# The gain curve continues past the design for half as many sensors again, within these limits.
FEWEST_BEYOND, MOST_BEYOND = 3, 10
MOST_ARRIVALS = 32


@dataclass(frozen=True)
class Step:
    """A site, and the design's value after adding or removing it.

    Attributes:
        cost: On a gain curve, that of the new sensors so far; otherwise the site's. May be NaN.
    """

    index: Index
    id: str
    figure: float
    cost: float


@dataclass(frozen=True)
class Sensor:
    """One sensor of a design, new or installed.

    Attributes:
        without: The design's value without this sensor.
        worth: How much worse that is than the full design's value.
        substitutes: The best allowed sites in its place, for a new sensor.
    """

    index: Index
    id: str
    installed: bool
    without: float
    worth: float
    substitutes: list[Step]


@dataclass(frozen=True)
class Arrival:
    """The design's value from its readings up to a time."""

    time: float
    figure: float


@dataclass(frozen=True)
class Experiment:
    """The design's value from one of its experiments alone, and from all the others."""

    name: str
    alone: float
    without: float


@dataclass(frozen=True)
class Assessment:
    """Values of the objective, all at the noise setting that is worst for the design.

    Attributes:
        label: The name and unit of the values.
        figure: The design's value.
        start: The value with no new sensor.
        curve: The new sensors, the most useful first, and then the best ones to add beyond them.
        sensors: The new sensors, then the installed ones.
        retirement: The installed sensors, the least useful first, each with the value once it
            and all before it are removed.
        arrivals: At the design's times, or an even spread of them.
        experiments: Each of the design's, if it has several.
    """

    label: str
    figure: float
    start: float
    curve: list[Step]
    sensors: list[Sensor]
    retirement: list[Step]
    arrivals: list[Arrival] = field(default_factory=list)
    experiments: list[Experiment] = field(default_factory=list)


def assess(objective: Objective, constraints: Constraints, chosen: Indices) -> Assessment:
    """Assess an allowed design (k,). This takes about as long as two greedy searches."""
    constraints = constraints.on(objective.occasions)
    installed, ids, costs = constraints.installed, objective.sites.ids, constraints.costs
    whole, shown = np.concatenate([chosen, installed]), objective.criterion.reported
    theta = objective.worst(whole).theta
    pool, sites = Pool(objective, installed, theta), constraints.sites
    total = shown(pool.value(chosen))

    def substitutes(site: int) -> list[Step]:
        rest = chosen[chosen != site]
        allowed = np.setdiff1d(np.flatnonzero(constraints.additions(rest)), [site])
        best = allowed[np.argsort(-pool.extensions(rest)[allowed], kind="stable")[:SUBSTITUTES]]
        values = {i: shown(pool.value(np.append(rest, i))) for i in best.tolist()}
        return [
            Step(Index(i, sites), ids[i], value, float(costs[i])) for i, value in values.items()
        ]

    sensors = []
    for site, value in zip(
        whole.tolist(), _without_each(objective, whole, whole, theta), strict=True
    ):
        old, without = site in installed, shown(value)
        others = [] if old else substitutes(site)
        sensors.append(
            Sensor(Index(site, sites), ids[site], old, without, abs(total - without), others)
        )

    by_occasion, retirement = _by_occasion(objective, whole, theta), []
    while (left := np.intersect1d(whole, installed)).size:
        values = _without_each(objective, whole, left, theta)
        site = int(left[first_best(values)])
        retirement.append(
            Step(Index(site, sites), ids[site], shown(values.max()), float(costs[site]))
        )
        whole = whole[whole != site]

    start, curve = shown(pool.value(chosen[:0])), _curve(pool, constraints, chosen)
    return Assessment(
        objective.criterion.label, total, start, curve, sensors, retirement, *by_occasion
    )


def _by_occasion(
    objective: Objective, design: Indices, theta: Floats
) -> tuple[list[Arrival], list[Experiment]]:
    names, times = objective.occasions

    def value(names: tuple[str, ...], times: tuple[float, ...]) -> float:
        fewer = objective.on(Occasions(names, times))
        return objective.criterion.reported(fewer.values(design[None], theta)[0])

    counts = np.linspace(1, len(times), min(len(times), MOST_ARRIVALS)).round().astype(int)
    return [Arrival(times[count - 1], value(names, times[:count])) for count in counts], [
        Experiment(name, value((name,), times), value(names[:n] + names[n + 1 :], times))
        for n, name in enumerate(names if len(names) > 1 else ())
    ]


def _without_each(objective: Objective, design: Indices, sites: Indices, theta: Floats) -> Floats:
    return objective.values(np.array([design[design != site] for site in sites]), theta)


def _curve(pool: Pool, constraints: Constraints, chosen: Indices) -> list[Step]:
    """Add the design's sensors in greedy order, then continue greedily among the other sites."""
    relaxed, placed, steps = constraints.with_unlimited_money(), chosen[:0], []
    sites = constraints.sites
    beyond = int(np.clip(len(chosen) // 2, FEWEST_BEYOND, MOST_BEYOND))
    for count in range(len(chosen) + beyond):
        if count < len(chosen):
            options = np.setdiff1d(chosen, placed)
        elif not (options := np.flatnonzero(relaxed.additions(placed))).size:
            break
        site = int(options[first_best(pool.extensions(placed)[options])])
        placed = np.append(placed, site)
        value = pool.objective.criterion.reported(pool.value(placed))
        cost = float(constraints.costs[placed].sum())
        steps.append(Step(Index(site, sites), sites.ids[site], value, cost))
    return steps
