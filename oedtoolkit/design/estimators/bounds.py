"""From per-draw terms to a range that holds their expectation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import gammaln

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.results.verification import Range
from oedtoolkit.design.estimators.mixtures import kernel_blocks, rival_sums

MARGIN = 3.0
# The solves' own tolerances leave about this many nats in doubt.
LEAST_MARGIN = 1e-6
# Bounds have met if they are within this share of the gain.
RESOLVED = 0.025
# An engine reports their midpoint if they are within this many nats, plus this share of the gain.
GAP, RELATIVE_GAP = 0.1, 0.02
# The weight of the heavy-tailed density that stands in where no sample is near.
DEFENCE = 0.002


class Bounds(NamedTuple):
    """Estimates of a gain that are too low and too high on average, in nats.

    Attributes:
        lower: The contrastive bound, which cannot exceed log(samples).
        upper: The nested Monte Carlo estimator.
        std_error: The standard error of their midpoint.
        samples: How many samples each set of readings was compared with.
    """

    lower: float
    upper: float
    std_error: float
    samples: int

    @property
    def agree(self) -> bool:
        """Whether they are close enough for their midpoint to be reported."""
        return self.upper - self.lower <= GAP + RELATIVE_GAP * self.lower


class Bracket(NamedTuple):
    """Independent terms (draws,) whose expectations lie below and above a quantity."""

    lower: Floats
    upper: Floats

    @property
    def middle(self) -> Floats:
        return (self.lower + self.upper) / 2

    @property
    def gap(self) -> float:
        return float(np.mean(self.upper - self.lower))

    @property
    def resolved(self) -> bool:
        """Whether the bounds have met, for a gain in nats."""
        return self.gap <= RESOLVED * max(float(self.lower.mean()), 0.5)

    def controlled(self, controls: Floats) -> "Bracket":
        """Terms with the same expectations, less what controls (draws, c) of mean 0 explain."""
        centred = controls - controls.mean(axis=0)
        return Bracket(*(t - controls @ np.linalg.lstsq(centred, t - t.mean())[0] for t in self))

    def bounds(self, samples: int) -> Bounds:
        """The two means, of terms that were each compared with this many samples."""
        lower, upper = (float(side.mean()) for side in self)
        return Bounds(lower, upper, _std_error(self.middle), samples)

    def range(self) -> Range:
        """For a quantity that cannot be negative."""
        low, high = map(_std_error, self)
        lower = float(self.lower.mean()) - MARGIN * low
        upper = float(self.upper.mean()) + MARGIN * high
        slack = LEAST_MARGIN * abs(upper)
        return Range(max(lower - slack, 0.0), max(upper + slack, 0.0), max(low, high))


def _std_error(terms: Floats) -> float:
    return float(terms.std(ddof=1) / np.sqrt(len(terms)))


def contrastive_bound(centres: Floats, noise: Floats, precision: DTypeLike = np.float64) -> float:
    """The mean of the lower terms of `nested_bracket` alone, which is what searches compare."""
    return float(np.log(len(centres) / (1 + rival_sums(centres, noise, precision))).mean())


def nested_bracket(centres: Floats, noise: Floats) -> Bracket:
    """Contrastive and nested Monte Carlo terms for the expected information gain.

    Args:
        centres: Each draw's whitened noise-free readings, (samples, k).
        noise: Standard noise for the first of them, (draws, k).
    """
    count, sums = len(centres), rival_sums(centres, noise)
    evidence = np.log(sums / (count - 1) + 1e-300)
    upper = -defended(evidence, centres, centres[: len(noise)] + noise, noise)
    return Bracket(np.log(count / (1 + sums)), upper)


def defended(evidence: Floats, centres: Floats, data: Floats, noise: Floats) -> Floats:
    """Estimates of log p(y) − log p(y|truth), mixed with a little of a heavy-tailed density.

    Any density in place of p(y) gives an upper bound, and with this one a reading that no sample
    is near cannot ruin it.

    Args:
        evidence: The estimates, (draws,).
        centres: Noise-free readings, which place and scale that density, (samples, k).
        data: The whitened readings y, (draws, k).
        noise: Their standard noise.
    """
    size = centres.shape[1]
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(centres.T)) + np.eye(size))
    distance = (np.linalg.solve(factor, (data - centres.mean(axis=0)).T) ** 2).sum(axis=0)
    # Student's t with two degrees of freedom, over the likelihood.
    tail = gammaln(1 + size / 2) - np.log(factor.diagonal()).sum()
    tail += (noise**2).sum(axis=1) / 2 - (1 + size / 2) * np.log1p(distance / 2)
    return np.logaddexp(np.log1p(-DEFENCE) + evidence, np.log(DEFENCE) + tail)


def nested_variance_bracket(centres: Floats, noise: Floats, values: Floats) -> Bracket:
    """Terms for the expected posterior variance, summed over the columns of `values` (samples, ·).

    The other arguments are those of `nested_bracket`.
    """
    values, outer = values - values.mean(axis=0), len(noise)
    columns = variance_columns(values)
    sums = np.zeros((outer, columns.shape[1]))
    for rows, rivals, ratios in kernel_blocks(centres, noise):
        sums[rows] += ratios @ columns[rivals]
    terms = variance_bracket(columns[:outer], sums + 1e-3 * columns.mean(axis=0) / len(values))
    # Where weights are too few, a linear estimate is closer. Each draw is left out of its own fit.
    basis = np.linalg.qr(np.insert(centres[:outer] + noise, 0, 1.0, axis=1))[0]
    residuals = values[:outer] - basis @ (basis.T @ values[:outer])
    linear = (residuals**2).sum(axis=1) / (1 - (basis**2).sum(axis=1)).clip(1e-6) ** 2
    return Bracket(terms.lower, min(terms.upper, linear, key=np.mean))


def variance_columns(values: Floats) -> Floats:
    """1, ‖q‖² and q for each row q of `values`, whose weighted sums give a variance."""
    return np.column_stack([np.ones(len(values)), (values**2).sum(axis=1), values])


def variance_bracket(truth: Floats, others: Floats) -> Bracket:
    """From the truth's `variance_columns`, and the other draws' summed with weights relative to it.

    Knowing that the truth is one of these draws can only shrink its variance. Any estimate that
    does without the truth has a squared error above the variance.
    """
    together = truth + others
    together /= together[:, :1]
    estimate = others[:, 2:] / others[:, :1].clip(1e-300)
    lower = together[:, 1] - (together[:, 2:] ** 2).sum(axis=1)
    return Bracket(lower, ((estimate - truth[:, 2:]) ** 2).sum(axis=1))


def linear_controls(signals: Floats, gram: Floats, noise: Floats) -> Floats:
    """Two controls (draws, 2) for log p(y|z) − log p(y), which explain all of it if f is linear.

    Args:
        signals: Each draw's whitened readings under a linear model, less their mean, (draws, k).
        gram: Those signals' exact covariance, (k, k).
        noise: Each draw's standard noise, (draws, k).
    """
    size = len(gram)
    strengths, axes = np.linalg.eigh(gram)
    surprise = (((signals + noise) @ axes) ** 2 / (1 + strengths.clip(0))).sum(axis=1)
    return np.column_stack([surprise - size, (noise**2).sum(axis=1) - size])
