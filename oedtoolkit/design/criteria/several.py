"""One goal made of several, each of which counts by the share of its variance that is left."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate, Extender, VarianceCriterion
from oedtoolkit.core.errors import listing
from oedtoolkit.core.groups import NONE
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Goal, Subject, shares_label

# While two goals are unserved, no one sensor improves the worst. This weight on the mean of the
# cases leads a search on.
TIE_BREAK = 1e-3

type Summed = Callable[[Mapping[str, float]], Criterion]
"""Makes an engine's criterion for a sum of variances, from the factor on each by name."""


def goal_criterion(request: Request, summed: Summed) -> Criterion:
    """That of a request's one goal, or of its several."""
    goals = request.goals
    return SeveralGoals(goals, request.combine, summed) if len(goals) > 1 else summed(goals)


class SeveralGoals(VarianceCriterion):
    """Minus the weighted mean of some goals' shares of variance left, or minus the largest.

    A share is of the variance that there is with no new or installed sensor, at nominal noise.

    Args:
        weights: Each goal's, by name.
        combine: "mean" or "worst".
    """

    def __init__(self, weights: Mapping[str, float], combine: str, summed: Summed) -> None:
        self._parts, self._combine = {name: summed({name: 1.0}) for name in weights}, combine
        self._weights = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        per_share = {
            name: -1 / part.values(NONE[None], part.noise.nominal)[0]
            for name, part in self._parts.items()
        }
        sums = [{name: 1.0} for name in weights] if combine == "worst" else [self._weights]
        self._cases = [summed({n: x * per_share[n] for n, x in each.items()}) for each in sums]
        first, self.label = self._cases[0], shares_label(listing(weights), combine)
        self.noise, self.given, self.nuisance = first.noise, first.given, first.nuisance
        self.cheap, self.matrices = first.cheap, first.matrices * len(self._cases)
        self.breaks_ties = len(self._cases) > 1

    @property
    def smooth_cases(self) -> list[Criterion]:
        return self._cases

    def under(self, noise: NoiseModel) -> Self:
        other = super().under(noise)
        other._cases = [case.under(noise) for case in self._cases]
        other._parts = {name: part.under(noise) for name, part in self._parts.items()}
        return other

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return np.minimum.reduce([case.values(designs, theta) for case in self._cases])

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        return self.extender(theta)(base, ())

    def extender(self, theta: Floats) -> Extender:
        cases = [case.extender(theta) for case in self._cases]

        def extensions(design: Indices, without: tuple[int, ...]) -> Floats:
            rows = np.array([case(design, without) for case in cases])
            return (1 - TIE_BREAK) * rows.min(axis=0) + TIE_BREAK * rows.mean(axis=0)

        return extensions

    def removals(self, design: Indices, theta: Floats) -> Floats:
        return np.minimum.reduce([case.removals(design, theta) for case in self._cases])

    def compression(self, fineness: float = 1.0) -> NoiseModel:
        return self._cases[0].compression(fineness)

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        """The worst case's. A descent on it is one on the least of them too."""
        found = (case.value_and_gradient(design, theta) for case in self._cases)
        return min(found, key=lambda pair: pair[0])

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        return min(case.estimate(design, theta) for case in self._cases)

    def information(self) -> Criterion:
        return self._cases[0].information()

    def goal(self, design: Indices, theta: Floats) -> Goal:
        after, nominal = (self.estimate(design, each) for each in (theta, self.noise.nominal))
        values = self.values(NONE[None], theta)[0], after, nominal.value
        whole = self._goal(Subject(listing(self._parts), self._combine), None, values, theta)
        parts = [
            replace(goal, weight=self._weights[name])
            for name, part in self._parts.items()
            if (goal := part.goal(design, theta))
        ]
        return replace(whole, parts=parts)
