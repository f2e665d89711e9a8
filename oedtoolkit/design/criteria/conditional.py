"""Criteria that are one gain less another: beyond nuisances, and beyond readings in hand."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.design import Goal
from oedtoolkit.design.criteria.laplace import LaplaceEIG, SampleMean
from oedtoolkit.design.criteria.variances import PosteriorVariance


class MarginalEIG(SampleMean):
    """The gain about some unknowns: that about all, less that about the rest were those known."""

    def __init__(self, whole: LaplaceEIG, rest: LaplaceEIG, nuisance: tuple[str, ...]) -> None:
        self._whole, self._rest = whole, rest
        self.noise, self.nuisance = whole.noise, nuisance

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        return self._whole.sample_values(design, theta) - self._rest.sample_values(design, theta)

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self._whole.values(designs, theta) - self._rest.values(designs, theta)

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        whole, slope = self._whole.value_and_gradient(design, theta)
        rest, its_slope = self._rest.value_and_gradient(design, theta)
        return whole - rest, slope - its_slope

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        rest = self._rest.extensions(base, theta)
        rest[base] = 0.0
        return self._whole.extensions(base, theta) - rest


class AfterReadings(SampleMean):
    """A criterion for the sensors that join those which were read.

    The old readings are part of every design, so that noise which they share with new ones is
    conditioned on exactly. A gain leaves out what they gave by themselves; a variance does not.
    """

    def __init__(self, inner: SampleMean, given: Observations) -> None:
        self._inner, self.noise = inner, inner.noise
        self.given = self._given = given
        self.name, self.label, self.nuisance = inner.name, inner.label, inner.nuisance
        self._read = self.read
        self._is_gain = not isinstance(inner, PosteriorVariance)

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        had = self._inner.sample_values(self._read, theta) if self._is_gain else 0.0
        return self._inner.sample_values(self._joined(design), theta) - had

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self._inner.values(self._joined(designs), theta) - self._had(theta)

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        value, slope = self._inner.value_and_gradient(self._joined(design), theta)
        if not self._is_gain:
            return value, slope
        had, its_slope = self._inner.value_and_gradient(self._read, theta)
        return value - had, slope - its_slope

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        return self._inner.extensions(self._joined(base), theta) - self._had(theta)

    def information(self) -> Criterion:
        gain = self._inner.information()
        assert isinstance(gain, SampleMean)
        return self if gain is self._inner else AfterReadings(gain, self._given)

    def figure(self, value: float) -> float:
        return self._inner.figure(value)

    def goal(self, design: Indices, theta: Floats) -> Goal | None:
        if isinstance(self._inner, PosteriorVariance):
            return self._inner.goal(design, theta, self._read)
        return None

    def _had(self, theta: Floats) -> float:
        return self._inner.values(self._read[None], theta)[0] if self._is_gain else 0.0

    def _joined(self, designs: Indices) -> Indices:
        read = np.broadcast_to(self._read, (*designs.shape[:-1], len(self._read)))
        return np.concatenate([read, designs], axis=-1)
