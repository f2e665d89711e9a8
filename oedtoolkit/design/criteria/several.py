"""One goal made of several, each of which counts by the share of its variance that is left."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate, Extender, VarianceCriterion
from oedtoolkit.core.errors import listing
from oedtoolkit.core.groups import NONE
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Goal, Subject, shares_label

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

    Attributes:
        terms: Pairs of a factor and a variance's criterion. The value is the least product.
    """

    def __init__(self, weights: Mapping[str, float], combine: str, summed: Summed) -> None:
        self._parts, self._combine = {name: summed({name: 1.0}) for name in weights}, combine
        self._weights = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        per_share = {
            name: -1 / part.values(NONE[None], part.noise.nominal)[0]
            for name, part in self._parts.items()
        }
        if combine == "worst":
            self.terms = [(per_share[name], part) for name, part in self._parts.items()]
        else:
            self.terms = [(1.0, summed({n: x * per_share[n] for n, x in self._weights.items()}))]
        first, self.label = self.terms[0][1], shares_label(listing(weights), combine)
        self.noise, self.given, self.nuisance = first.noise, first.given, first.nuisance
        self.cheap, self.matrices = first.cheap, first.matrices * len(self.terms)

    @property
    def smooth_cases(self) -> list[Criterion]:
        return [self._with_only(factor, term) for factor, term in self.terms]

    def under(self, noise: NoiseModel) -> Self:
        other = super().under(noise)
        other.terms = [(factor, term.under(noise)) for factor, term in self.terms]
        return other

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self._least(lambda term: term.values(designs, theta))

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        return self.extender(theta)(base, ())

    def extender(self, theta: Floats) -> Extender:
        extenders = {term: term.extender(theta) for _, term in self.terms}
        return lambda design, without: self._least(lambda term: extenders[term](design, without))

    def removals(self, design: Indices, theta: Floats) -> Floats:
        return self._least(lambda term: term.removals(design, theta))

    def compression(self, fineness: float = 1.0) -> NoiseModel:
        return self.terms[0][1].compression(fineness)

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        """The worst term's. A descent on it is one on the least of them too."""
        found = ((factor, *x.value_and_gradient(design, theta)) for factor, x in self.terms)
        return min(((x * value, x * slope) for x, value, slope in found), key=itemgetter(0))

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        found = ((factor, *x.estimate(design, theta)) for factor, x in self.terms)
        return min(Estimate(x * value, x * error) for x, value, error in found)

    def information(self) -> Criterion:
        return self.terms[0][1].information()

    def goal(self, design: Indices, theta: Floats) -> Goal:
        after, nominal = (self.estimate(design, each) for each in (theta, self.noise.nominal))
        values = self.values(NONE[None], theta)[0], after, nominal.value
        whole = self._goal(Subject(listing(self._parts), self._combine), None, values, theta)
        parts = [
            replace(goal, weight=self._weights[name])
            for name, part in self._parts.items()
            if (goal := part.under(self.noise).goal(design, theta))
        ]
        return replace(whole, parts=parts)

    def _least(self, values_of: Callable[[Criterion], Floats]) -> Floats:
        return np.minimum.reduce([factor * values_of(term) for factor, term in self.terms])

    def _with_only(self, factor: float, term: Criterion) -> Self:
        other = copy(self)
        other.terms, other.matrices = [(factor, term)], term.matrices
        return other
