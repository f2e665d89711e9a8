"""From per-draw estimates of two bounds to a range that holds the quantity between them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.results.verification import Range

MARGIN = 3.0  # Standard errors added to each end of a range.
# Ranges are also widened by this relative amount, to cover the PDE solvers' tolerances.
LEAST_MARGIN = 1e-6
# With fewer effective draws than this, standard errors cannot be trusted.
FEWEST_DRAWS = 24


class Interval(NamedTuple):
    """Estimates of a lower and an upper bound, and the margins that make them safe."""

    lower: float
    upper: float
    below: float = 0.0
    above: float = 0.0

    @property
    def gap(self) -> float:
        """What more draws of the same kind would not close."""
        return max(self.upper - self.lower, 0.0)

    @property
    def ends(self) -> tuple[float, float]:
        low, high = sorted([self.lower - self.below, self.upper + self.above])
        return low, high

    @property
    def width(self) -> float:
        return self.ends[1] - self.ends[0]

    def minus(self, other: "Interval") -> "Interval":
        """That of a difference, from independent estimates."""
        below, above = math.hypot(self.below, other.above), math.hypot(self.above, other.below)
        return Interval(self.lower - other.upper, self.upper - other.lower, below, above)

    def within(self, other: "Interval") -> "Interval":
        """What two intervals on one quantity share; both of them, if they share nothing."""
        low = max(self, other, key=lambda each: each.ends[0])
        high = min(self, other, key=lambda each: each.ends[1])
        if low.ends[0] > high.ends[1]:  # One of them is wrong, and there is no telling which.
            low, high = high, low
        return Interval(low.lower, high.upper, low.below, high.above)

    def precision(self) -> "Interval":
        """That of −log V, from this one of a variance V. Like a gain, it is better if larger."""
        if not math.isfinite(self.upper):
            return self
        lower, upper = (max(end, 1e-300) for end in (self.lower, self.upper))
        return Interval(-math.log(upper), -math.log(lower), self.above / upper, self.below / lower)

    def gain(self) -> Range:
        """As a range on a gain, which cannot be negative."""
        (low, high), error = self.ends, max(self.below, self.above) / MARGIN
        return Range(max(low * (1 - LEAST_MARGIN), 0.0), max(high * (1 + LEAST_MARGIN), 0.0), error)

    def deviation(self) -> Range:
        """As a range on a standard deviation, from one on its `precision`."""
        high, low = (math.inf if end < -1e3 else math.exp(-end / 2) for end in self.ends)
        error = max(self.below, self.above) / MARGIN * (low + high) / 4
        return Range(low * (1 - LEAST_MARGIN), high * (1 + LEAST_MARGIN), error)


UNKNOWN = Interval(-math.inf, math.inf)


class Bracket(NamedTuple):
    """Estimates (draws,) whose means bound a quantity on each side.

    Where they share inner draws, each must still be its own draw's first-order effect on the mean.

    Attributes:
        effective: How many independent draws they are worth, if fewer than they are.
    """

    lower: Floats
    upper: Floats
    effective: float = math.inf

    @property
    def middle(self) -> Floats:
        return (self.lower + self.upper) / 2

    @property
    def gap(self) -> float:
        return float(np.mean(self.upper - self.lower))

    def weighted(self, weights: Floats) -> "Bracket":
        """Estimates whose plain means and standard errors are those of these weighted means."""
        weights = weights / weights.mean()
        means = [weights @ side / len(side) for side in self[:2]]
        lower, upper = (
            mean + weights * (side - mean) for mean, side in zip(means, self[:2], strict=True)
        )
        return Bracket(lower, upper, float(len(weights) ** 2 / (weights @ weights)))

    def controlled(self, controls: Floats) -> "Bracket":
        """Reduce the variance by regression on zero-mean control variates (draws, c).

        Each draw's coefficients are fitted without it, so that many controls cannot overfit.
        """
        centred = np.insert(controls - controls.mean(axis=0), 0, 1.0, axis=1)
        inverse, sides = np.linalg.pinv(centred), np.array(self[:2]).T
        leverage, slopes = (centred * inverse.T).sum(axis=1), inverse @ sides
        pull = (controls * inverse[1:].T).sum(axis=1) / (1 - leverage).clip(1e-6)
        lower, upper = (sides - controls @ slopes[1:]).T + pull * (sides - centred @ slopes).T
        return self._replace(lower=lower, upper=upper)

    def interval(self) -> Interval:
        draws = min(len(self.lower), self.effective)
        if draws < FEWEST_DRAWS or not np.isfinite(self[:2]).all():
            return UNKNOWN
        below, above = _margin(-self.lower, draws), _margin(self.upper, draws)
        return Interval(float(self.lower.mean()), float(self.upper.mean()), below, above)


def relative_weights(logs: Floats) -> Floats:
    """Importance weights whose greatest is 1. The floor keeps the sum of the others above zero."""
    return np.exp(logs - logs.max()).clip(1e-9)


def std_error(estimates: Floats) -> float:
    """That of their mean."""
    return float(estimates.std(ddof=1) / np.sqrt(len(estimates)))


def skew_allowance(estimates: Floats, allowed: float = 0.0) -> float:
    """Hall's term: the standard errors to add above their mean, for skewness beyond `allowed`."""
    skew = np.mean(((estimates - estimates.mean()) / (estimates.std() or 1.0)) ** 3)
    return float(max(skew - allowed, 0) * (2 * MARGIN**2 + 1) / (6 * math.sqrt(len(estimates))))


def _margin(estimates: Floats, draws: float) -> float:
    """How far above their mean the expectation may lie, by Student's t and their skewness."""
    errors = stdtrit(draws - 1, ndtr(MARGIN)) + skew_allowance(estimates)
    return float(errors * std_error(estimates))
