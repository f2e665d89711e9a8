"""Linear bounds on a design's value, and the most that they allow within a request's limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, linprog
from scipy.special import expit, logit

from oedtoolkit.core.arrays import Floats

BISECTIONS = 40
# The linear programme that mixes cuts sees this many of each one's best sites beyond the count.
SPARE_SITES = 50


class Cut(NamedTuple):
    """No design is worth more than `constant` plus the `slopes` (open sites,) of its sites."""

    constant: float
    slopes: Floats

    def at(self, weights: Floats) -> float:
        """Its height at some weights on the sites."""
        return self.constant + float(self.slopes @ weights)

    def raised(self, amount: float) -> "Cut":
        return Cut(self.constant + amount, self.slopes)


def mixed(cuts: Sequence[Cut], shares: Floats) -> Cut:
    """A weighted mean of cuts, which is a cut too."""
    shares = shares / shares.sum()
    constants, slopes = (np.array(each) for each in zip(*cuts, strict=True))
    return Cut(float(shares @ constants), shares @ slopes)


@dataclass(frozen=True, eq=False)
class Limits:
    """Weights x in [0, 1] with Σ x ≤ `count` and `prices` · x ≤ 1. Every allowed design is one.

    Attributes:
        prices: Each open site's cost as a share of the money, or 0 if money is not limited.
    """

    count: int
    prices: Floats

    def most(self, cut: Cut) -> float:
        """A bound on a cut within the limits: its Lagrangian, which holds at any rate for money."""

        def best_sites(rate: float) -> tuple[float, float]:
            net = cut.slopes - rate * self.prices
            best = np.argpartition(-net, min(self.count, len(net)) - 1)[: self.count]
            best = best[net[best] > 0]
            return cut.constant + rate + float(net[best].sum()), float(self.prices[best].sum())

        bound, spent = best_sites(0.0)
        low, high = 0.0, bound - cut.constant
        for _ in range(BISECTIONS if spent > 1 else 0):
            height, spent = best_sites(rate := (low + high) / 2)
            bound, (low, high) = min(bound, height), (rate, high) if spent > 1 else (low, rate)
        return bound

    def most_of_all(self, cuts: Sequence[Cut]) -> float:
        """A bound from the best mixture of cuts. The solver only proposes its shares."""
        heights = np.array([self.most(cut) for cut in cuts])
        constants, slopes = (np.array(each) for each in zip(*cuts, strict=True))
        sites = np.unique(np.argsort(-slopes, axis=1)[:, : self.count + SPARE_SITES])
        unit = abs(slopes[heights.argmin()]).max()
        if len(cuts) == 1 or not unit:
            return float(heights.min())
        # Maximise t over (t, x), with t below every cut.
        below_cuts = np.column_stack([np.ones(len(cuts)), -slopes[:, sites] / unit])
        limits = np.pad([np.ones(len(sites)), self.prices[sites]], [(0, 0), (1, 0)])
        solution = linprog(
            np.append(-1.0, np.zeros(len(sites))),
            np.vstack([below_cuts, limits]),
            np.append((constants - heights.min()) / unit, [self.count, 1.0]),
            bounds=[(None, None)] + [(0.0, 1.0)] * len(sites),
        )
        if solution.success and (shares := -solution.ineqlin.marginals[:-2].clip(max=0)).any():
            heights = np.append(heights, self.most(mixed(cuts, shares)))
        return float(heights.min())

    def even(self) -> Floats:
        """The logits of equal weights within the limits."""
        share = min(self.count / len(self.prices), 1 / max(self.prices.sum(), 1.0), 0.99)
        return np.full(len(self.prices), logit(share))

    def projected(self, logits: Floats) -> Floats:
        """The nearest logits within the limits, in relative entropy."""

        def counted(rate: float) -> Floats:
            net = logits - rate * self.prices
            return net - _first_zero(lambda shift: expit(net - shift).sum() - self.count)

        if not self.prices.any():
            return counted(0.0)
        return counted(_first_zero(lambda rate: self.prices @ expit(counted(rate)) - 1))


def _first_zero(falling: Callable[[float], float]) -> float:
    """The least number that is not negative, at which a falling function is not positive."""
    if falling(0.0) <= 0:
        return 0.0
    high = 1.0
    while falling(high) > 0:
        high *= 8
    return float(brentq(falling, 0.0, high, xtol=1e-6))
