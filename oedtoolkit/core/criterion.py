"""The interface between engines and searches: the value of any design at any noise setting."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.design import LABELS, Goal, Subject
from oedtoolkit.core.schedule import Occasions

type Extender = Callable[[Indices, tuple[int, ...]], Floats]
"""Gives the `Criterion.extensions` of a design (k,) less some of its sites, at a fixed θ."""


class Estimate(NamedTuple):
    """A Monte Carlo mean and its standard error."""

    value: float
    std_error: float


class Criterion(ABC):
    """The value of a design at a noise setting θ; larger is better.

    A design is an array of distinct site indices, and its value does not depend on their order.
    Values are deterministic, and smooth in θ or the least of some that are.
    No method is collective.

    Attributes:
        name: What the value is called. Only "eig" is an expected information gain.
        noise: The candidate sites, and the meaning of θ.
        label: The name and unit of what `reported` returns.
        given: Readings that the values are conditioned on. No design may include a site that
            has none left to give.
        nuisance: The unknowns that are marginalised out.
        cheap: Whether `extensions` costs little more than one value, so searches can try more.
        matrices: If it is cheap, about how many covariance matrices one value factorises.
        gain: The criterion of the information gain, if that is another one.
    """

    name: str = "eig"
    label: str = LABELS["eig"]
    given: Observations | None = None
    nuisance: tuple[str, ...] = ()
    cheap: bool = False
    matrices: int = 1
    gain: "Criterion | None" = None
    noise: NoiseModel

    @property
    def read(self) -> Indices:
        """The sites of `given`."""
        return np.asarray(self.given.indices if self.given else (), dtype=np.intp)

    def on(self, occasions: Occasions) -> Self:
        """This criterion, where new sensors are read on some of their occasions alone."""
        return self.under(self.noise.on(occasions))

    def under(self, noise: NoiseModel) -> Self:
        """This criterion for other `groups` of the same noise. It must cost little."""
        other = copy(self)
        other.noise, other.gain = noise, self.gain and self.gain.under(noise)
        return other

    @abstractmethod
    def values(self, designs: Indices, theta: Floats) -> Floats:
        """The values (batch,) of designs (batch, k)."""

    @abstractmethod
    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        """The value of one design (k,), and its gradient in θ."""

    @abstractmethod
    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        """The value of one design (k,) as it is reported; raises if it cannot be trusted."""

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        """The value of `base` (k,) with each site added, (sites,); −inf at its own sites."""
        others = np.setdiff1d(np.arange(len(self.noise.sites)), base)
        values = np.full(len(self.noise.sites), -np.inf)
        values[others] = self.values(
            np.column_stack([np.tile(base, (len(others), 1)), others]), theta
        )
        return values

    def extender(self, theta: Floats) -> Extender:
        """For a search. It may keep its work, so that designs near the last one cost little.

        A Monte Carlo criterion may use other random numbers here than in `values`.
        """
        return lambda design, without: self.extensions(less(design, without), theta)

    def removals(self, design: Indices, theta: Floats) -> Floats:
        """The values (k,) of a design (k,) without each of its sites."""
        return self.values(np.array([less(design, (site,)) for site in design]), theta)

    @property
    def smooth_cases(self) -> "Sequence[Criterion]":
        """Those of which it is the least. Searches take them one at a time."""
        return [self]

    def compression(self, fineness: float = 1.0) -> NoiseModel:
        """`noise`, over narrower groups if there are any that keep nearly all of the value.

        Args:
            fineness: The factor by which they must lose less than usual.
        """
        return self.noise

    def for_report(self) -> "Criterion":
        """This criterion, or one whose `values` no search has had the chance to flatter."""
        return self

    def wide_range(self, design: Indices, theta: Floats) -> tuple[float, float] | None:
        """If a gain's `estimate` is only known to lie in a wide range, the ends of that."""
        return None

    def information(self) -> "Criterion":
        """The criterion that gives this engine's expected information gain."""
        return self.gain or self

    def reported(self, value: float) -> float:
        """A value in the form shown to users: a negated variance becomes a standard deviation."""
        return float(value)

    def goal(self, design: Indices, theta: Floats) -> Goal | None:
        """The standard deviations before and after a design (k,), if the value is a variance."""
        return None


class VarianceCriterion(Criterion):
    """Minus a variance, which users see as a standard deviation."""

    name = "variance"

    def reported(self, value: float) -> float:
        return math.sqrt(max(-value, 0.0))

    def _goal(
        self,
        subject: Subject,
        mean: float | None,
        values: tuple[float, Estimate, float],
        theta: Floats,
    ) -> Goal:
        """From the `values` before a design, after it at θ, and after it at nominal noise."""
        before, (after, error), nominal = values
        deviation = self.reported(after)
        return Goal(
            *subject,
            mean=mean,
            before=self.reported(before),
            after=deviation,
            std_error=error / (2 * deviation) if deviation else 0.0,
            nominal_after=self.reported(nominal),
            noise=self.noise.at(theta),
        )


def less(design: Indices, sites: tuple[int, ...]) -> Indices:
    """A design (k,) without a few of its sites."""
    for site in sites:
        design = design[design != site]
    return design
