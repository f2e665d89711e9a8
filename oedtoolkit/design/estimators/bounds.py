"""Monte Carlo lower and upper bounds on information gain and on posterior variance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import gammaln

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.results.verification import Range
from oedtoolkit.design.estimators.backends import NUMPY, Backend
from oedtoolkit.design.estimators.mixtures import kernel_blocks, kernel_sums

MARGIN = 3.0  # Standard errors added to each end of a range.
# Ranges are also widened by this relative amount, to cover the PDE solvers' tolerances.
LEAST_MARGIN = 1e-6
# Bounds count as resolved if their gap is below this fraction of the gain.
RESOLVED = 0.025
# An engine reports their midpoint if the gap is below GAP nats plus RELATIVE_GAP times the gain.
GAP, RELATIVE_GAP = 0.1, 0.02
# The weight of the heavy-tailed component in `defensive_mixture`.
DEFENSIVE_WEIGHT = 0.002


class Bounds(NamedTuple):
    """Two estimates of a gain in nats, one biased low and one biased high.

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
    """Independent per-draw estimates (draws,) whose expectations bound a quantity on each side."""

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
        """Whether the gap is small enough, for a gain in nats."""
        return self.gap <= RESOLVED * max(float(self.lower.mean()), 0.5)

    def controlled(self, controls: Floats) -> "Bracket":
        """Reduce the variance by regression on zero-mean control variates (draws, c)."""
        centred = controls - controls.mean(axis=0)
        return Bracket(*(t - controls @ np.linalg.lstsq(centred, t - t.mean())[0] for t in self))

    def bounds(self, samples: int) -> Bounds:
        """The means of both sides; `samples` is the inner sample size that was used."""
        lower, upper = (float(side.mean()) for side in self)
        return Bounds(lower, upper, _std_error(self.middle), samples)

    def range(self) -> Range:
        """A confidence range, clipped at zero because the quantity cannot be negative."""
        low, high = map(_std_error, self)
        lower = float(self.lower.mean()) - MARGIN * low
        upper = float(self.upper.mean()) + MARGIN * high
        slack = LEAST_MARGIN * abs(upper)
        return Range(max(lower - slack, 0.0), max(upper + slack, 0.0), max(low, high))


def _std_error(estimates: Floats) -> float:
    return float(estimates.std(ddof=1) / np.sqrt(len(estimates)))


def contrastive_bound(centres: Floats, noise: Floats, precision: DTypeLike = np.float64) -> float:
    """The prior contrastive lower bound alone (see `nested_bracket`), which searches maximise."""
    return float(np.log(len(centres) / (1 + kernel_sums(centres, noise, precision))).mean())


def nested_bracket(centres: Floats, noise: Floats, backend: Backend = NUMPY) -> Bracket:
    """Per-draw contrastive (lower) and nested Monte Carlo (upper) estimates of the gain.

    Args:
        centres: Each draw's whitened noise-free readings, (samples, k).
        noise: Standard normal noise for the first `draws` of them, (draws, k).
    """
    count, sums = len(centres), kernel_sums(centres, noise, backend=backend)
    evidence = np.log(sums / (count - 1) + 1e-300)
    upper = -defensive_mixture(evidence, centres, centres[: len(noise)] + noise, noise)
    return Bracket(np.log(count / (1 + sums)), upper)


def defensive_mixture(evidence: Floats, centres: Floats, data: Floats, noise: Floats) -> Floats:
    """Estimates of log p(y) − log p(y|truth), with a heavy-tailed density mixed into p(y).

    Any density in place of p(y) gives an upper bound on the gain. The heavy tail keeps that bound
    from blowing up when a reading lies far from every sample.

    Args:
        evidence: The estimates before mixing, (draws,).
        centres: Noise-free readings, which set that density's mean and scale, (samples, k).
        data: The whitened readings y, (draws, k).
        noise: Their standard noise.
    """
    size = centres.shape[1]
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(centres.T)) + np.eye(size))
    distance = (np.linalg.solve(factor, (data - centres.mean(axis=0)).T) ** 2).sum(axis=0)
    # The log of a Student's t density with two degrees of freedom, divided by the likelihood.
    tail = gammaln(1 + size / 2) - np.log(factor.diagonal()).sum()
    tail += (noise**2).sum(axis=1) / 2 - (1 + size / 2) * np.log1p(distance / 2)
    return np.logaddexp(np.log1p(-DEFENSIVE_WEIGHT) + evidence, np.log(DEFENSIVE_WEIGHT) + tail)


def nested_variance_bracket(centres: Floats, noise: Floats, values: Floats) -> Bracket:
    """Bounds on the expected posterior variance, summed over columns of `values` (samples, ·).

    The other arguments are those of `nested_bracket`.
    """
    values, outer = values - values.mean(axis=0), len(noise)
    columns = variance_columns(values)
    sums = np.zeros((outer, columns.shape[1]))
    for rows, others, ratios in kernel_blocks(centres, noise):
        sums[rows] += ratios @ columns[others]
    estimates = variance_bracket(columns[:outer], sums + 1e-3 * columns.mean(axis=0) / len(values))
    # If few samples carry weight, a linear regression's leave-one-out error is a tighter bound.
    basis = np.linalg.qr(np.insert(centres[:outer] + noise, 0, 1.0, axis=1))[0]
    residuals = values[:outer] - basis @ (basis.T @ values[:outer])
    linear = (residuals**2).sum(axis=1) / (1 - (basis**2).sum(axis=1)).clip(1e-6) ** 2
    return Bracket(estimates.lower, min(estimates.upper, linear, key=np.mean))


def variance_columns(values: Floats) -> Floats:
    """1, ‖q‖² and q for each row q of `values`, whose weighted sums give a variance."""
    return np.column_stack([np.ones(len(values)), (values**2).sum(axis=1), values])


def variance_bracket(truth: Floats, others: Floats) -> Bracket:
    """Bounds from the true draw's `variance_columns` and the others' likelihood-weighted sum.

    Lower: knowing that the truth is one of these draws can only reduce the variance. Upper: an
    estimate made without the true draw has a mean squared error of at least the variance.
    """
    together = truth + others
    together /= together[:, :1]
    estimate = others[:, 2:] / others[:, :1].clip(1e-300)
    lower = together[:, 1] - (together[:, 2:] ** 2).sum(axis=1)
    return Bracket(lower, ((estimate - truth[:, 2:]) ** 2).sum(axis=1))


def linear_controls(signals: Floats, gram: Floats, noise: Floats) -> Floats:
    """Two control variates (draws, 2) for log p(y|z) − log p(y); exact if the model is linear.

    Args:
        signals: Each draw's whitened readings under a linear model, less their mean, (draws, k).
        gram: Those signals' exact covariance, (k, k).
        noise: Each draw's standard noise, (draws, k).
    """
    size = len(gram)
    eigenvalues, axes = np.linalg.eigh(gram)
    mahalanobis = (((signals + noise) @ axes) ** 2 / (1 + eigenvalues.clip(0))).sum(axis=1)
    return np.column_stack([mahalanobis - size, (noise**2).sum(axis=1) - size])
