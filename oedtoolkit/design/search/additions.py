"""The best sites to add to designs, ranked on compressed readings and valued on them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.progress import Meter
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.pool import Pool, ranking


class Choice(NamedTuple):
    """The best sites to add to a design less the sensor `without`, and the scores that say so."""

    design: Indices
    without: int | None
    sites: list[int]
    scores: Floats


class Additions:
    """At one θ. Designs leave out the installed sites, which always count.

    Attributes:
        true: The objective on all the readings.
        steps_a_site: About how many steps the `meter` is told of, to value one chosen site.
    """

    def __init__(
        self, objective: Objective, installed: Indices, theta: Floats, meter: Meter
    ) -> None:
        self.true = Pool(objective, installed, theta, meter)
        self._ranking = Pool(objective.compressed, installed, theta, meter)
        # Otherwise extensions are only near the values.
        self._exact = all(case.cheap for case in objective.cases) and not self.true.tie_break
        self.steps_a_site = int(not self._exact or objective.compressed is not objective)

    def best(self, design: Indices, without: int | None, allowed: np.ndarray, count: int) -> Choice:
        """At most `count` of the sites in a mask, the best first."""
        scores = self._ranking.extensions(design, without, allowed)
        sites = ranking(scores, count)
        return Choice(design, without, sites, scores[sites])

    def values(self, choices: Sequence[Choice]) -> list[Floats]:
        """For each choice, the true value with each of its sites."""
        if not self._exact:
            return [
                np.array([self.true.value(np.append(design[design != out], x)) for x in sites])
                for design, out, sites, _ in choices
            ]
        if self._ranking.objective is self.true.objective or not choices:
            return [choice.scores for choice in choices]
        # All the readings are needed at these few sites alone.
        pool = self.true
        named = [x for choice in choices for x in (*choice.design, *choice.sites)]
        used = np.union1d(pool.installed, named).astype(np.intp)
        cases = (x.under(x.noise.over(x.noise.groups.only(used))) for x in pool.objective.cases)
        extenders = [case.extender(pool.thetas[0]) for case in cases]
        values: list[Floats] = []
        for design, without, sites, _ in choices:
            whole = used.searchsorted(np.concatenate([pool.installed, design]))
            out = () if without is None else (int(used.searchsorted(without)),)
            least = np.array([extender(whole, out) for extender in extenders]).min(axis=0)
            values.append(least[used.searchsorted(sites)])
            for _ in sites:
                pool.meter.advance("designs")
        return values
