"""How many sensors are enough, what each is worth, and what could take its place."""

from dataclasses import dataclass

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.indices import Index
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import Pool, first_best

SUBSTITUTES = 3
# The gain curve goes on beyond the design by half its size, within these limits.
FEWEST_BEYOND, MOST_BEYOND = 3, 10


@dataclass(frozen=True)
class Step:
    """A site, and the figure that follows from adding it, or from removing it.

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
        without: The figure if it alone were left out.
        worth: How much worse that is than the design's own.
        substitutes: The best allowed sites in its place, for a new sensor.
    """

    index: Index
    id: str
    installed: bool
    without: float
    worth: float
    substitutes: list[Step]


@dataclass(frozen=True)
class Assessment:
    """Figures in the objective's own terms, all at the noise that is worst for the design.

    Attributes:
        label: What the figures are.
        figure: The design's.
        start: That with no new sensor.
        curve: The new sensors, the most useful first, and then the best ones to add beyond them.
        sensors: The new sensors, then the installed ones.
        retirement: The installed sensors, the least useful first, each with the figure once it
            and all before it have gone.
    """

    label: str
    figure: float
    start: float
    curve: list[Step]
    sensors: list[Sensor]
    retirement: list[Step]


def assess(objective: Objective, constraints: Constraints, chosen: Indices) -> Assessment:
    """Of an allowed design (k,). It takes about as long as two greedy searches."""
    installed, ids, costs = constraints.installed, objective.sites.ids, constraints.costs
    whole, shown = np.concatenate([chosen, installed]), objective.criterion.figure
    theta = objective.worst(whole).theta
    pool = Pool(objective, installed, theta)
    figure = shown(pool.value(chosen))

    def substitutes(site: int) -> list[Step]:
        rest = chosen[chosen != site]
        allowed = np.setdiff1d(np.flatnonzero(constraints.additions(rest)), [site])
        best = allowed[np.argsort(-pool.extensions(rest)[allowed], kind="stable")[:SUBSTITUTES]]
        return [
            Step(
                Index(other),
                ids[other],
                shown(pool.value(np.append(rest, other))),
                float(costs[other]),
            )
            for other in best.tolist()
        ]

    sensors = []
    for site, value in zip(
        whole.tolist(), _without_each(objective, whole, whole, theta), strict=True
    ):
        old, without = site in installed, shown(value)
        others = [] if old else substitutes(site)
        sensors.append(Sensor(Index(site), ids[site], old, without, abs(figure - without), others))

    retirement = []
    while (left := np.intersect1d(whole, installed)).size:
        values = _without_each(objective, whole, left, theta)
        site = int(left[first_best(values)])
        retirement.append(Step(Index(site), ids[site], shown(values.max()), float(costs[site])))
        whole = whole[whole != site]

    start, curve = shown(pool.value(chosen[:0])), _curve(pool, constraints, chosen)
    return Assessment(objective.criterion.label, figure, start, curve, sensors, retirement)


def _without_each(objective: Objective, design: Indices, sites: Indices, theta: Floats) -> Floats:
    return objective.values(np.array([design[design != site] for site in sites]), theta)


def _curve(pool: Pool, constraints: Constraints, chosen: Indices) -> list[Step]:
    """Greedy steps through the design, and then on among the sites that remain."""
    relaxed, placed, steps = constraints.with_unlimited_money(), chosen[:0], []
    beyond = int(np.clip(len(chosen) // 2, FEWEST_BEYOND, MOST_BEYOND))
    for count in range(len(chosen) + beyond):
        if count < len(chosen):
            options = np.setdiff1d(chosen, placed)
        elif not (options := np.flatnonzero(relaxed.additions(placed))).size:
            break
        site = int(options[first_best(pool.extensions(placed)[options])])
        placed = np.append(placed, site)
        figure = pool.objective.criterion.figure(pool.value(placed))
        cost = float(constraints.costs[placed].sum())
        steps.append(Step(Index(site), constraints.sites.ids[site], figure, cost))
    return steps
