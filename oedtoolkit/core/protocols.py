"""The seams between the layers: what a search, and a user of a posterior, may rely on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import Goal
from oedtoolkit.core.sites import Sites

type Progress = Callable[[str, int, int], None]
"""Told what is being counted, how many are done, and how many there are."""


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Estimate(NamedTuple):
    """A Monte Carlo mean and its standard error."""

    value: float
    std_error: float


class Moments(NamedTuple):
    """A mean and a standard deviation, of one shape."""

    mean: Floats
    std: Floats


class Readings(NamedTuple):
    """Sites that were read, (k,), and their values, flat and sensor-major."""

    sites: Indices
    values: Floats


class Criterion(ABC):
    """What a design is worth at a noise setting θ; more is better.

    A design is an array of distinct site indices, and its value does not depend on their order.
    Values are deterministic and smooth in θ. No method is collective.

    Attributes:
        name: What the value is called. Only "eig" is an expected information gain.
        noise: The candidate sites, and the meaning of θ.
        label: What `figure` gives, with its unit.
        given: Readings that the values allow for. No design may hold their sites.
        nuisance: The unknowns that the values are not about.
        cheap: Whether `extensions` costs little more than one value, so searches can be lavish.
    """

    name: str = "eig"
    label: str = "expected information gain (nats)"
    given: Readings = Readings(np.empty(0, dtype=np.intp), np.empty(0))
    nuisance: tuple[str, ...] = ()
    cheap: bool = False
    noise: NoiseModel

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

    def information(self) -> "Criterion":
        """The criterion that gives this engine's expected information gain."""
        return self

    def figure(self, value: float) -> float:
        """A value as people read it: a variance, whose value is negative, gives its root."""
        return float(value)

    def goal(self, design: Indices, theta: Floats) -> Goal | None:
        """The figures before and after a design (k,), if the value is a variance."""
        return None


@runtime_checkable
class Posterior(Protocol):
    """What is known after some readings, from either engine. Points are (n, dim)."""

    def sample(self, n: int, seed: int = 0) -> Any:
        """`n` draws, in the engine's own representation; `len` counts them."""

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Moments:
        """A vector unknown, (size,), or a field at `points`, (n, components).

        `name` may be left out where there is one unknown.
        """

    def state(self, points: ArrayLike) -> Moments:
        """The PDE's solution at `points`, (n, components)."""

    def criterion(self, sites: Sites | ArrayLike, noise: NoiseByKind) -> Criterion:
        """What further point readings of the state at `sites` would add."""
