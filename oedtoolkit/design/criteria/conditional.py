"""Criteria that are a difference of two gains, to allow for nuisances or for earlier readings."""

from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Extender
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.design import Goal
from oedtoolkit.design.criteria.laplace import LaplaceEIG, SampleMean
from oedtoolkit.design.criteria.variances import PosteriorVariance


class MarginalEIG(SampleMean):
    """The gain about some unknowns, by the chain rule: I(all; y) − I(nuisance; y | the others)."""

    def __init__(self, whole: LaplaceEIG, rest: LaplaceEIG, nuisance: tuple[str, ...]) -> None:
        self._whole, self._rest = whole, rest
        self.noise, self.nuisance = whole.noise, nuisance
        self.exact, self.matrices = whole.exact, 2 * whole.matrices

    def under(self, noise: NoiseModel) -> Self:
        return type(self)(self._whole.under(noise), self._rest.under(noise), self.nuisance)

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        return self._whole.sample_values(design, theta) - self._rest.sample_values(design, theta)

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self._whole.values(designs, theta) - self._rest.values(designs, theta)

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        whole, slope = self._whole.value_and_gradient(design, theta)
        rest, subtracted_slope = self._rest.value_and_gradient(design, theta)
        return whole - rest, slope - subtracted_slope

    def removals(self, design: Indices, theta: Floats) -> Floats:
        return self._whole.removals(design, theta) - self._rest.removals(design, theta)

    def extender(self, theta: Floats) -> Extender:
        whole, rest = self._whole.extender(theta), self._rest.extender(theta)

        def extensions(design: Indices, without: tuple[int, ...]) -> Floats:
            subtracted = rest(design, without)
            return whole(design, without) - np.where(subtracted > -np.inf, subtracted, 0.0)

        return extensions

    def compression(self, fineness: float = 1.0) -> NoiseModel:
        return self._whole.compression(fineness)


class AfterReadings(SampleMean):
    """A criterion for new sensors, given readings that were already taken.

    The old readings are added to every design, so that noise correlated between old and new ones
    is handled exactly. For a gain, the gain of the old readings alone is then subtracted.

    Attributes:
        inner: The criterion of the old and the new readings together.
    """

    def __init__(self, inner: SampleMean, given: Observations) -> None:
        self.inner, self.noise = inner, inner.noise
        self.given = self._given = given
        self.name, self.label, self.nuisance = inner.name, inner.label, inner.nuisance
        self._read, self.exact = self.noise.groups.read, inner.exact
        self._is_gain, self.matrices = not isinstance(inner, PosteriorVariance), inner.matrices

    def under(self, noise: NoiseModel) -> Self:
        return type(self)(self.inner.under(noise), self._given)

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        baseline = self.inner.sample_values(self._read, theta) if self._is_gain else 0.0
        return self.inner.sample_values(self._joined(design), theta) - baseline

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self.inner.values(self._joined(designs), theta) - self._baseline(theta)

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        value, slope = self.inner.value_and_gradient(self._joined(design), theta)
        if not self._is_gain:
            return value, slope
        baseline, subtracted_slope = self.inner.value_and_gradient(self._read, theta)
        return value - baseline, slope - subtracted_slope

    def removals(self, design: Indices, theta: Floats) -> Floats:
        values = self.inner.removals(self._joined(design), theta)[len(self._read) :]
        return values - self._baseline(theta)

    def extender(self, theta: Floats) -> Extender:
        inner, groups = self.inner.extender(theta), self.noise.groups
        finished = np.setdiff1d(self.read, self._given.unfinished)
        closed = np.isin(groups.site[: len(groups) - len(self._read)], finished)
        baselines = np.where(closed, np.inf, self._baseline(theta))
        return lambda design, without: (
            inner(self._joined(design), without)[: len(baselines)] - baselines
        )

    def compression(self, fineness: float = 1.0) -> NoiseModel:
        return self.inner.compression(fineness)

    def information(self) -> Criterion:
        gain = self.inner.information()
        assert isinstance(gain, SampleMean)
        return self if gain is self.inner else AfterReadings(gain, self._given)

    def reported(self, value: float) -> float:
        return self.inner.reported(value)

    def goal(self, design: Indices, theta: Floats) -> Goal | None:
        if isinstance(self.inner, PosteriorVariance):
            return self.inner.goal(design, theta, self._read)
        return None

    def _baseline(self, theta: Floats) -> float:
        return self.inner.values(self._read[None], theta)[0] if self._is_gain else 0.0

    def _joined(self, designs: Indices) -> Indices:
        read = np.broadcast_to(self._read, (*designs.shape[:-1], len(self._read)))
        return np.concatenate([read, designs], axis=-1)
