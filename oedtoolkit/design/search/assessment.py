"""How many sensors are enough, what each is worth, and what could take its place.

The `figure` fields hold a criterion's value as shown to users: see `Criterion.reported`.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.indices import Index
from oedtoolkit.core.progress import Meter, Progress, silent
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.additions import Additions, Choice
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import first_best

SUBSTITUTES = 3
# The gain curve continues past the design for half as many sensors again, within these limits.
FEWEST_BEYOND, MOST_BEYOND = 3, 10
MOST_ARRIVALS = 32
# Up to so many installed sensors are all retired in turn; fewer if each value is dear.
ALL_RETIRED, ALL_RETIRED_IF_DEAR = 200, 40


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
            and all before it are removed. Of very many, just the first few.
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


def assess(
    objective: Objective, constraints: Constraints, chosen: Indices, progress: Progress = silent
) -> Assessment:
    """Assess an allowed design (k,). This takes about as long as two greedy searches."""
    constraints = constraints.on(objective.occasions)
    installed, ids, costs = constraints.installed, objective.sites.ids, constraints.costs
    whole, shown = np.concatenate([chosen, installed]), objective.criterion.reported
    meter, sites = Meter(progress, "assessment"), constraints.sites
    theta = objective.worst(whole, tick=partial(meter.advance, "noise")).theta
    objective = objective.for_report()
    additions = Additions(objective, installed, theta, meter)
    steps = len(chosen) + _beyond(len(chosen))
    retired = _retired(len(installed), objective.criterion.cheap)
    meter.expect(
        designs=len(chosen) + steps + additions.steps_a_site * (SUBSTITUTES * len(chosen) + steps),
        values=retired + min(len(objective.occasions.times), MOST_ARRIVALS),
    )
    total = shown(with_all := additions.true.value(chosen))

    def in_place_of(site: int) -> Choice:
        allowed = constraints.additions(chosen[chosen != site])
        allowed[site] = False
        return additions.best(chosen, site, allowed, SUBSTITUTES)

    choices = [in_place_of(site) for site in chosen.tolist()]
    substitutes = {
        choice.without: [
            Step(Index(i, sites), ids[i], shown(value), float(costs[i]))
            for i, value in zip(choice.sites, values, strict=True)
        ]
        for choice, values in zip(choices, additions.values(choices), strict=True)
    }
    sensors, removals = [], objective.removals(whole, theta)
    for site, value in zip(whole.tolist(), removals, strict=True):
        old, without = site in installed, shown(value)
        others = substitutes.get(site, [])
        worth = abs(total - without) if value < with_all else 0.0
        sensors.append(Sensor(Index(site, sites), ids[site], old, without, worth, others))

    by_occasion, retirement = _by_occasion(objective, whole, theta, meter), []
    for step in range(retired):
        meter.advance("values")
        left = whole[len(chosen) :]
        values = (objective.removals(whole, theta) if step else removals)[len(chosen) :]
        site = int(left[first_best(values)])
        retirement.append(
            Step(Index(site, sites), ids[site], shown(values.max()), float(costs[site]))
        )
        whole = whole[whole != site]

    start, curve = shown(additions.true.value(chosen[:0])), _curve(additions, constraints, chosen)
    meter.finish()
    return Assessment(
        objective.criterion.label, total, start, curve, sensors, retirement, *by_occasion
    )


def _by_occasion(
    objective: Objective, design: Indices, theta: Floats, meter: Meter
) -> tuple[list[Arrival], list[Experiment]]:
    names, times = objective.occasions

    def value(names: tuple[str, ...], times: tuple[float, ...]) -> float:
        meter.advance("values")
        fewer = objective.on(Occasions(names, times))
        return objective.criterion.reported(fewer.values(design[None], theta)[0])

    counts = np.linspace(1, len(times), min(len(times), MOST_ARRIVALS)).round().astype(int)
    return [Arrival(times[count - 1], value(names, times[:count])) for count in counts], [
        Experiment(name, value((name,), times), value(names[:n] + names[n + 1 :], times))
        for n, name in enumerate(names if len(names) > 1 else ())
    ]


def _retired(installed: int, cheap: bool) -> int:
    """How many steps to take, each of which costs about the cube of the number installed."""
    most = ALL_RETIRED if cheap else ALL_RETIRED_IF_DEAR
    return installed if installed <= most else max(most**4 // installed**3, 1)


def _beyond(sensors: int) -> int:
    return int(np.clip(sensors // 2, FEWEST_BEYOND, MOST_BEYOND))


def _curve(additions: Additions, constraints: Constraints, chosen: Indices) -> list[Step]:
    """Add the design's sensors in greedy order, then continue greedily among the other sites."""
    relaxed, placed, choices = constraints.with_unlimited_money(), chosen[:0], []
    sites, shown = constraints.sites, additions.true.objective.criterion.reported
    options = np.isin(np.arange(len(sites)), chosen)
    for count in range(len(chosen) + _beyond(len(chosen))):
        if count >= len(chosen) and not (options := relaxed.additions(placed)).any():
            break
        choices.append(additions.best(placed, None, options, 1))
        placed = np.append(placed, choices[-1].sites)
        options[placed] = False
    spent, values = constraints.costs[placed].cumsum().tolist(), additions.values(choices)
    return [
        Step(Index(site, sites), sites.ids[site], shown(value), cost)
        for site, (value,), cost in zip(placed.tolist(), values, spent, strict=True)
    ]
