"""Spending solves where they narrow a range most, until it is narrow enough.

A figure is one expectation, a difference of two, or the least or the mean of several. Like a
criterion's value, each is better if larger. Narrowing one is collective on the ranks of the
referee's jobs.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.special import logsumexp

from oedtoolkit.design.estimators.brackets import UNKNOWN, Interval
from oedtoolkit.inference.referee.estimators import Estimator

# Where the cap puts a width out of reach, the aim is widened in steps of this factor.
RELAXATION = 1.2


class Figure(Protocol):
    @property
    def interval(self) -> Interval: ...

    def cost(self, width: float) -> float:
        """The further forward solves that an interval of this width is expected to take."""

    def narrow(self, width: float) -> bool:
        """Spend one batch on the way there. False if no more can be gained within the cap."""


class Expectation:
    """What all its estimators show together. Each batch goes to the one that looks cheapest.

    Args:
        known: What holds before any draw.
        useful: A width beyond which an interval is not worth paying for.
    """

    def __init__(
        self,
        estimators: Sequence[Estimator],
        known: Interval,
        useful: Callable[[Interval], float],
    ) -> None:
        self.estimators, self._known, self._useful = estimators, known, useful

    @property
    def interval(self) -> Interval:
        found = self._known
        for estimator in self.estimators:
            found = found.within(estimator.interval)
        return found

    def cost(self, width: float) -> float:
        return min(estimator.cost(width) for estimator in self.estimators)

    def narrow(self, width: float) -> bool:
        widest = min(self.interval.width / RELAXATION, max(self._useful(self.interval), width))
        while not (open_ := [each for each in self.estimators if each.can_reach(width)]):
            if (width := RELAXATION * width) > widest:
                return False
        min(open_, key=lambda estimator: estimator.cost(width)).narrow(width)
        return True


class Difference:
    """Of two figures whose errors are independent, or else tend to cancel."""

    def __init__(self, whole: Figure, part: Figure) -> None:
        self._terms = whole, part

    @property
    def interval(self) -> Interval:
        return self._terms[0].interval.minus(self._terms[1].interval)

    def cost(self, width: float) -> float:
        return sum(term.cost(share) for term, share in self._shares(width))

    def narrow(self, width: float) -> bool:
        return any(term.narrow(share) for term, share in self._shares(width))

    def _shares(self, width: float) -> list[tuple[Figure, float]]:
        """Each term that is too wide, the wider first, with the width that it must come to."""
        wider, other = sorted(self._terms, key=lambda term: -term.interval.width)
        # Gaps add up and margins do not, so the narrower term uses up only part of its width.
        used = min((other.interval.gap + other.interval.width) / 2, 0.45 * width)
        share = min(width - used, 0.9 * wider.interval.width)
        # Beside a term that stays far wider, narrowing the other would gain nothing.
        matters = other.interval.width > max(share, wider.interval.width / 3)
        return [(wider, share), (other, share)] if matters else [(wider, share)]


class Least:
    """The worst of several cases."""

    def __init__(self, cases: Sequence[Figure]) -> None:
        self._cases = cases

    @property
    def interval(self) -> Interval:
        found = [case.interval for case in self._cases]
        low, high = (min(found, key=lambda each: each.ends[side]) for side in (0, 1))
        return Interval(low.lower, high.upper, low.below, high.above)

    @property
    def worst(self) -> int:
        """The case that looks worst."""
        return min(range(len(self._cases)), key=lambda case: sum(self._cases[case].interval[:2]))

    def cost(self, width: float) -> float:
        return self._lowest.cost(width)

    def narrow(self, width: float) -> bool:
        return self._lowest.narrow(width)

    @property
    def _lowest(self) -> Figure:
        """The case that sets the lower end. If it is narrow, so is the whole."""
        return min(self._cases, key=lambda case: case.interval.ends[0])


class MeanVariance:
    """The precision of a weighted mean of variances, from their own precisions.

    Its ends are the means of theirs, so it holds however their errors are related.
    """

    def __init__(self, terms: Sequence[Figure], weights: Sequence[float]) -> None:
        self._terms, self._log_weights = terms, np.log(weights)

    @property
    def interval(self) -> Interval:
        found = np.array([[*each[:2], *each.ends] for each in (x.interval for x in self._terms)])
        if not np.isfinite(found).all():
            return UNKNOWN
        lower, upper, low, high = -logsumexp(self._log_weights - found.T, axis=1)
        return Interval(*map(float, (lower, upper, lower - low, high - upper)))

    def cost(self, width: float) -> float:
        # The terms share their draws.
        return max((term.cost(width) for term in self._too_wide(width)), default=0.0)

    def narrow(self, width: float) -> bool:
        return any(term.narrow(width) for term in self._too_wide(width))

    def _too_wide(self, width: float) -> list[Figure]:
        """The terms that are, in the order of the width that they add to the mean."""
        low, high = np.array([term.interval.ends for term in self._terms]).T
        added = self._log_weights - low + np.log(-np.expm1(low - high) + 1e-300)
        return [self._terms[n] for n in np.argsort(-added) if high[n] - low[n] > width]
