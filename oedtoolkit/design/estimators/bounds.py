"""Monte Carlo lower and upper bounds on information gain and on posterior variance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import gammaln, softmax

from oedtoolkit.core.arrays import Floats
from oedtoolkit.design.estimators.backends import NUMPY, Backend
from oedtoolkit.design.estimators.brackets import Bracket, std_error
from oedtoolkit.design.estimators.mixtures import LEAST_EXPONENT, kernel_blocks, kernel_sums

# An engine reports its bounds' midpoint if their gap is below GAP nats plus this share of the gain.
GAP, RELATIVE_GAP = 0.1, 0.02
# The weight of the heavy-tailed component in `defensive_mixture`.
DEFENSIVE_WEIGHT = 0.002
EVEN, ODD = slice(0, None, 2), slice(1, None, 2)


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

    @classmethod
    def of(cls, bracket: Bracket, samples: int) -> "Bounds":
        """The means of both sides of a bracket, which has so many inner samples."""
        lower, upper = (float(side.mean()) for side in bracket[:2])
        return cls(lower, upper, std_error(bracket.middle), samples)

    @property
    def agree(self) -> bool:
        """Whether they are close enough for their midpoint to be reported."""
        return self.upper - self.lower <= GAP + RELATIVE_GAP * self.lower


def contrastive_bound(centres: Floats, noise: Floats, precision: DTypeLike = np.float64) -> float:
    """The prior contrastive lower bound alone (see `nested_bracket`), which searches maximise."""
    return float(np.log(len(centres) / (1 + kernel_sums(centres, noise, precision))).mean())


def nested_bracket(
    centres: Floats, noise: Floats, weights: Floats | None = None, backend: Backend = NUMPY
) -> Bracket:
    """Per-draw contrastive (lower) and nested Monte Carlo (upper) estimates of the gain.

    Args:
        centres: Each draw's whitened noise-free readings, (samples, k).
        noise: Standard normal noise for the first `draws` of them, (draws, k).
        weights: The draws' importance weights, (samples,), which the result still needs.
        backend: Does the sums, where there are no weights.
    """
    outer = len(noise)
    if weights is None or not np.ptp(weights):
        precision = _precision(centres) if backend is NUMPY else np.float64
        weights, sums = np.ones(len(centres)), kernel_sums(centres, noise, precision, backend)
    else:
        sums = _weighted_sums(centres, noise, weights[:, None])[:, 0]
    own, data, upper = weights[:outer], centres[:outer] + noise, np.empty(outer)
    evidence = np.log(sums / (weights.sum() - own).clip(1e-300) + 1e-300)
    # Ratios were raised to a floor, which would cap the upper bound. Too low an evidence is safe.
    evidence[evidence < LEAST_EXPONENT + 10] = -np.inf
    # A density must not be fitted to the draw that it is tried on.
    for half, rest in (EVEN, ODD), (ODD, EVEN):
        upper[half] = -defensive_mixture(evidence[half], centres[rest], data[half], noise[half])
    return Bracket(np.log(weights.sum() / (own + sums).clip(1e-300)), upper)


def nested_means(centres: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """The lower and the upper bound of `nested_bracket` for a few draws, each read twice."""
    if len(centres) < 2:
        return np.array([0.0, np.inf])
    noise = rng.standard_normal(centres.shape)
    both = [nested_bracket(centres, sign * noise, weights)[:2] for sign in (1, -1)]
    return np.mean(both, axis=0) @ weights / weights.sum()


def defensive_mixture(evidence: Floats, centres: Floats, data: Floats, noise: Floats) -> Floats:
    """Estimates of log p(y) − log p(y|truth), with a heavy-tailed density mixed into p(y).

    Any density in place of p(y) gives an upper bound on the gain. The heavy tail keeps that bound
    from blowing up when a reading lies far from every sample.

    Args:
        evidence: The estimates before mixing, (draws,).
        centres: Other draws' noise-free readings, which set that density's scale, (samples, k).
        data: The whitened readings y, (draws, k).
        noise: Their standard noise.
    """
    size, offsets = centres.shape[1], centres - centres.mean(axis=0)
    variances, axes = np.linalg.eigh(offsets.T @ offsets / len(centres))
    variances = 1 + variances.clip(0)
    distance = (((data - centres.mean(axis=0)) @ axes) ** 2 / variances).sum(axis=1)
    # The log of a Student's t density with two degrees of freedom, divided by the likelihood.
    tail = gammaln(1 + size / 2) - np.log(variances).sum() / 2
    tail += (noise**2).sum(axis=1) / 2 - (1 + size / 2) * np.log1p(distance / 2)
    return np.logaddexp(np.log1p(-DEFENSIVE_WEIGHT) + evidence, np.log(DEFENSIVE_WEIGHT) + tail)


def nested_variance_bracket(
    centres: Floats, noise: Floats, weights: Floats, values: Floats
) -> Bracket:
    """Bounds on the expected posterior variance, summed over columns of `values` (samples, ·).

    Both are squared errors of an estimate. The lower one's is told that the truth is among the
    draws, which can only help, and the upper one's is made from the other draws alone. The other
    arguments are those of `nested_bracket`.
    """
    outer, weights = len(noise), weights / weights.sum()
    values = values - weights @ values
    sums = _weighted_sums(centres, noise, weights[:, None] * np.insert(values, 0, 1.0, axis=1))
    mass, own = sums[:, :1], values[:outer]
    lower = (((mass * own - sums[:, 1:]) / (mass + weights[:outer, None])) ** 2).sum(axis=1)
    # Without the truth, readings that no other draw explains fall back on the mean.
    errors = ((own - sums[:, 1:] / (mass + 1e-3 / len(values))) ** 2).sum(axis=1)
    # If few samples carry weight, a linear regression's leave-one-out error is a tighter bound.
    basis = np.linalg.qr(np.insert(centres[:outer] + noise, 0, 1.0, axis=1))[0]
    residuals = own - basis @ (basis.T @ own)
    linear = (residuals**2).sum(axis=1) / (1 - (basis**2).sum(axis=1)).clip(1e-6) ** 2
    better = basis.shape[1] < outer / 2 and weights[:outer] @ (linear - errors) < 0
    return Bracket(lower, linear if better else errors)


def weighted_variance_bounds(log_weights: Floats, values: Floats) -> Floats:
    """The same two bounds for one set of readings, from draws (n, ·) that include the truth.

    Given the draws, the truth is each of them as often as its weight says. So each takes a turn.
    """
    if len(values) < 2:
        return np.array([0.0, np.inf])
    weights = softmax(log_weights)
    others = softmax(np.where(np.eye(len(weights)), -1e300, log_weights), axis=1)
    estimates = weights @ values, others @ values
    return np.array([weights @ ((values - each) ** 2).sum(axis=1) for each in estimates])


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


def polynomial_controls(signals: Floats, gram: Floats, most: int) -> Floats:
    """At most so many more, for what a nonlinear model adds: low-order Hermite polynomials."""
    eigenvalues, axes = np.linalg.eigh(gram)
    strong = eigenvalues[::-1] > max(1e-3, 1e-9 * eigenvalues[-1])
    normals = signals @ (axes[:, ::-1][:, strong] / np.sqrt(eigenvalues[::-1][strong]))
    columns = [np.empty((len(signals), 0))]
    for count, normal in enumerate(normals.T[: math.isqrt(2 * most)]):
        products = normal[:, None] * normals[:, :count]
        columns.append(np.column_stack([normal, normal**2 - 1, products]))
    return np.hstack(columns)[:, :most]


def _weighted_sums(centres: Floats, noise: Floats, columns: Floats) -> Floats:
    """For each query of `kernel_blocks`, the other draws' columns summed by their ratios."""
    sums, precision = np.zeros((len(noise), columns.shape[1])), _precision(centres)
    for rows, others, ratios in kernel_blocks(centres, noise, precision):
        sums[rows] += ratios @ columns[others]
    return sums


def _precision(centres: Floats) -> DTypeLike:
    """Single, where that costs under 1e-4 nats and no ratio can overflow."""
    small = centres.var(axis=0).sum() < 500 and centres.shape[1] < 40
    return np.float32 if small else np.float64
