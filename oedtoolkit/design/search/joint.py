"""Choosing experiments and times together with the sites.

Each set of occasions is screened by a quick search for its sites. The most promising then get the
full search, whose worst noise also sharpens the screen.
"""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.progress import Meter
from oedtoolkit.core.request import Request
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.effort import Effort
from oedtoolkit.design.search.exchange import SWEEPS, expected_trials, quick_design
from oedtoolkit.design.search.occasions import MOST_SWAPS
from oedtoolkit.design.search.pool import Pool, beats

type SiteSearch = Callable[[Objective, Constraints], tuple[Indices, list[Floats]]]
"""Gives the best sites for fixed occasions, and noise settings that may be their worst."""

# Up to this many sets are all screened. Among more, local searches climb from a few starts, and
# screen the neighbours that look best with the sites in hand.
MOST_LISTED, STARTS, NEIGHBOURS = 64, 4, 8
# In a small problem, the first two are multiplied by the sites' random starts over this.
SITE_STARTS = 12
# A quick search may fall short of the full one by this share of what the sites add.
SHORTFALL = 0.02
MOST_SEARCHED = 8
# About how many sets a climb screens, for an estimate of the time left.
SCREENS_A_CLIMB = 20


def joint_search(
    objective: Objective,
    constraints: Constraints,
    request: Request,
    theta: Floats,
    search: SiteSearch,
    meter: Meter,
) -> tuple[Occasions, Indices, list[Floats]]:
    """The best occasions, with what `search` gives for them. The screen starts at `theta`."""
    screen, choice = _Screen(objective, constraints, theta, meter), constraints.choice
    thorough = request.method == "exhaustive"
    for_sites = Effort(objective.on(choice.cheapest()), constraints)
    full, quick = expected_trials(for_sites, constraints, 0), (1 + SWEEPS) * constraints.budget
    meter.expect(searches=full * MOST_SEARCHED / 2)
    effort = (
        max(1, for_sites.starts() // SITE_STARTS)
        if max(map(len, choice.options)) <= MOST_SWAPS
        else 1
    )
    if thorough or choice.count <= effort * MOST_LISTED:
        listed = list(filter(constraints.affords, choice))
        for done, occasions in enumerate(listed):
            meter.expect(designs=quick * (len(listed) - done))
            screen.add(occasions)
    else:
        rng = np.random.default_rng(request.seed)
        for done in range(effort * STARTS):
            meter.expect(designs=quick * SCREENS_A_CLIMB * (effort * STARTS - done))
            start = choice.spread(rng)
            screen.climb(start if constraints.affords(start) else choice.cheapest())

    found: list[tuple[float, Occasions, Indices, list[Floats]]] = []
    best = -np.inf
    while screen.values and (thorough or len(found) < MOST_SEARCHED):
        occasions, promise = screen.pop_best()
        if not thorough and promise + SHORTFALL * abs(promise - screen.start) < best:
            break
        meter.expect(searches=full * (MOST_SEARCHED - len(found) - 1) / 2)
        pool = screen.pool(occasions)
        sites, thetas = search(pool.objective, constraints.on(occasions))
        value, worst = pool.worst(sites) if request.robust else (pool.value(sites), theta)
        if not any(np.array_equal(worst, each) for each in screen.thetas):
            screen.thetas.append(worst)
        best = value if beats(value, best) else best
        found.append((value, occasions, sites, thetas))
    return next(each[1:] for each in found if each[0] == best)


class _Screen:
    """Good sites for sets of occasions, and their least value over some noise settings.

    Attributes:
        values: For each set, that value.
        start: The value with no sensor.
    """

    def __init__(
        self, objective: Objective, constraints: Constraints, theta: Floats, meter: Meter
    ) -> None:
        self._meter = meter
        self._objective, self._constraints, self.thetas = objective, constraints, [theta]
        self.values: dict[Occasions, float] = {}
        self._sites: dict[Occasions, Indices] = {}
        self._settings: dict[Occasions, int] = {}
        self.start = float(objective.criterion.values(np.empty((1, 0), np.intp), theta)[0])

    def pool(self, occasions: Occasions) -> Pool:
        return self._pool_of(self._objective.on(occasions))

    def _pool_of(self, objective: Objective) -> Pool:
        pool = Pool(objective, self._constraints.installed, self.thetas[0], self._meter)
        pool.thetas = list(self.thetas)
        return pool

    def add(self, occasions: Occasions, start: Indices | None = None) -> float:
        """Screen a set, unless that was done at these same settings."""
        if self._settings.get(occasions) != len(self.thetas):
            pool = self.pool(occasions)
            compressed = self._pool_of(pool.objective.compressed)
            sites = quick_design(compressed, self._constraints.on(occasions), start)
            self._sites[occasions], self._settings[occasions] = sites, len(self.thetas)
            self.values[occasions] = pool.value(sites)
        return self.values[occasions]

    def climb(self, occasions: Occasions) -> None:
        """Move to a better neighbour until there seems to be none."""
        constraints, value = self._constraints, self.add(occasions)
        sites = self._sites[occasions]
        while True:
            near = list(filter(constraints.affords, constraints.choice.neighbours(occasions)))
            order = np.argsort([-self.pool(each).value(sites) for each in near], kind="stable")
            # Fewer occasions look worse with the same sites, but leave money for more.
            fewer = [each for each in near if sum(map(len, each)) < sum(map(len, occasions))]
            for other in [*(near[rank] for rank in order[:NEIGHBOURS]), *fewer]:
                if beats(self.add(other, sites), value):
                    occasions, value, sites = other, self.values[other], self._sites[other]
                    break
            else:
                return

    def pop_best(self) -> tuple[Occasions, float]:
        """Further settings can only lower a value, so just the leaders are brought up to date."""
        while True:
            leader = max(self.values, key=self.values.__getitem__)
            if self._settings[leader] == len(self.thetas):
                return leader, self.values.pop(leader)
            self.add(leader, self._sites[leader])
