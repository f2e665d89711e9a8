"""What a design is worth, by members that had no part in choosing it.

Each figure lies between two estimates. A Gaussian that was fitted to the other members predicts
these worse than the true law would, and one that is fitted to these predicts them better. The
standard error is widened until three of them reach beyond both.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate, VarianceCriterion
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import Goal, Subject, deviation_label
from oedtoolkit.design.ensemble.shrinkage import (
    Covariance,
    Shrunk,
    look_gaussian,
    read_by,
    whitener,
)
from oedtoolkit.design.estimators.brackets import MARGIN, skew_allowance

# A range on a gain is spelt out if it is wider than so many nats, plus this share of the gain.
WIDE_NATS, WIDE_SHARE = 1.0, 0.25
# With more held-out members, bounds that assume no law are too slow for every figure of a table.
MOST_BOUNDED = 200
# That of a Gaussian's squared errors, for which the logarithmic scale allows already.
GAUSSIAN_SKEW = math.sqrt(8)


class _Ranged(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def std_error(self) -> float:
        return max(self.value - self.low, self.high - self.value) / MARGIN


class _Judge(Criterion):
    def __init__(self, fitted: Shrunk, held: Shrunk, noise: NoiseModel) -> None:
        self._fitted, self._held, self.noise = fitted, replace(held, shrinkage=0.0), noise
        # An error that is estimated from few members needs a wider margin.
        self._margin = scipy.special.stdtrit(len(held.readings) - 1, scipy.special.ndtr(MARGIN))

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        """The gradient is the fitted Gaussian's."""
        _, gradient = self._fitted.criterion(self.noise).value_and_gradient(design, theta)
        return self.values(design[None], theta)[0], gradient

    def _reach(self, losses: Floats) -> float:
        """Of a range on their mean."""
        return self._margin * losses.std(ddof=1) / math.sqrt(len(losses))


class JudgedGain(_Judge):
    """The information gain. A Gaussian's is an upper bound on it, and is right for a linear model.

    Args:
        clustered: Makes the criterion of the held-out members that assumes no law.
    """

    def __init__(
        self, fitted: Shrunk, held: Shrunk, noise: NoiseModel, clustered: Callable[[], Criterion]
    ) -> None:
        super().__init__(fitted, held, noise)
        self._clustered = clustered

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return np.array([self._value(design, theta) for design in designs])

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        found = self._ranged(design, theta)
        return Estimate(found.value, found.std_error)

    def wide_range(self, design: Indices, theta: Floats) -> tuple[float, float] | None:
        value, low, high = self._ranged(design, theta)
        return (low, high) if high - low > WIDE_NATS + WIDE_SHARE * value else None

    def _value(self, design: Indices, theta: Floats) -> float:
        if len(self._held.readings) <= MOST_BOUNDED:
            return self._ranged(design, theta).value
        rows, noise = read_by(self.noise, design, theta)
        value = self._gaussian(rows, noise).value
        if self._look_gaussian(rows, noise):
            return value
        return min(value, self._clustered().under(self.noise).values(design[None], theta)[0])

    def _ranged(self, design: Indices, theta: Floats) -> _Ranged:
        rows, noise = read_by(self.noise, design, theta)
        gaussian = self._gaussian(rows, noise)
        if self._look_gaussian(rows, noise):
            return gaussian
        clustered = self._clustered().under(self.noise)
        value, error = clustered.estimate(design, theta)
        ends = clustered.wide_range(design, theta) or (
            value - MARGIN * error,
            value + MARGIN * error,
        )
        value = min(value, gaussian.value)
        low = min(np.nan_to_num(ends[0]), gaussian.low, value)
        return _Ranged(value, max(low, 0.0), max(float(np.fmin(ends[1], gaussian.high)), value))

    def _gaussian(self, rows: Indices, noise: Covariance) -> _Ranged:
        if not rows.size:
            return _Ranged(0.0, 0.0, 0.0)
        own, count = self._held.readings[:, rows], len(self._held.readings)
        whitened = (own - own.mean(axis=0)) @ whitener(noise).T
        along, sizes, _ = np.linalg.svd(whitened, full_matrices=False)
        lower = np.log1p(sizes**2 / (count - 1)).sum() / 2
        # The jackknife: the same without each member, which is a change of rank one.
        ratios = sizes**2 / (count - 2)
        leverages = count / (count - 1) * along**2 @ (ratios / (1 + ratios))
        without = (np.log1p(ratios).sum() + np.log((1 - leverages).clip(1e-300))) / 2
        shortfalls = (count - 1) * (lower - without)
        losses = self._fitted.losses(self._held, rows, noise)
        value = lower + np.clip(shortfalls.mean(), 0, max(losses.mean() - lower, 0))
        low = max(lower - self._reach(shortfalls), 0.0)
        return _Ranged(
            float(value), float(low), float(max(losses.mean() + self._reach(losses), value))
        )

    def _look_gaussian(self, rows: Indices, noise: Covariance) -> bool:
        """By the skewness and kurtosis of what each noisy reading adds to those before it."""
        if not rows.size:
            return True
        signal = np.vstack([each.readings[:, rows] for each in (self._fitted, self._held)])
        noisy = signal @ whitener(noise).T + np.random.default_rng(0).standard_normal(signal.shape)
        innovations = np.linalg.qr(noisy - noisy.mean(axis=0))[0][:, : len(noisy) // 2]
        return bool(look_gaussian(innovations).all())


class JudgedVariance(_Judge, VarianceCriterion):
    """Minus the squared error of a goal's best linear estimate, which bounds its variance."""

    def __init__(self, fitted: Shrunk, held: Shrunk, subject: Subject, gain: Criterion) -> None:
        super().__init__(fitted, held, gain.noise)
        self._subject, self.gain = subject, gain
        self.label = deviation_label(subject.name, subject.unit, subject.logarithmic)
        values = np.vstack([fitted.values, held.values])
        self._mean, self._before = values.mean(axis=0), values.var(axis=0, ddof=1).sum()
        self._unaided = ((held.values - fitted.values.mean(axis=0)) ** 2).sum(axis=1).mean()

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return np.array([self._value(*read_by(self.noise, each, theta)) for each in designs])

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        rows, noise = read_by(self.noise, design, theta)
        if not rows.size:
            return Estimate(-self._before, 0.0)
        losses, own = (self._fitted.losses(x, rows, noise) for x in (self._held, self._fitted))
        lower, after = self._held.losses(self._held, rows, noise).mean(), self._left(losses.mean())
        # A variance's errors are even on the scale of its logarithm. The members that searched
        # may show a long tail that these few lack, and all of them may lack its far end.
        scaled = [x / x.mean() for x in (losses, own)]
        relative = max(*map(np.std, scaled), math.sqrt(2)) / math.sqrt(len(losses) - 1)
        tail = skew_allowance(np.concatenate(scaled), GAUSSIAN_SKEW)
        low = min(lower, after) * math.exp(-self._margin * relative)
        high = max(after, own.mean()) * math.exp((self._margin + tail) * relative)
        # The error is one on the standard deviation, as users see it.
        error = _Ranged(*np.sqrt([after, low, high])).std_error
        return Estimate(-after, float(2 * math.sqrt(after) * error))

    def goal(self, design: Indices, theta: Floats) -> Goal:
        after, nominal = self.estimate(design, theta), self.values(design[None], self.noise.nominal)
        mean = float(self._mean[0]) if self._subject.kind == "forecast" else None
        return self._goal(self._subject, mean, (-self._before, after, nominal[0]), theta)

    def _value(self, rows: Indices, noise: Covariance) -> float:
        losses = self._fitted.losses(self._held, rows, noise) if rows.size else None
        return -self._before if losses is None else -self._left(losses.mean())

    def _left(self, loss: float) -> float:
        """A mean loss, allowing for held-out members that happen to vary more or less than all.

        That matters in proportion to the share that is left, so useless readings leave it all.
        """
        if loss >= self._unaided:
            return float(self._before)
        return float(
            min(loss * (self._before / self._unaided) ** (loss / self._unaided), self._before)
        )
