"""Measurement noise as the user states it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite, positive
from oedtoolkit.core.errors import InputError, listing


@dataclass(frozen=True, eq=False)
class Between:
    """A positive setting that is only known to lie in [low, high].

    Its nominal value is the geometric midpoint. For `Noise.std`, the bounds may be arrays.
    """

    low: ArrayLike
    high: ArrayLike


type Lengths = float | Between | Sequence[float | Between] | None


@dataclass(frozen=True, eq=False)
class Noise:
    """Gaussian noise with covariance Γᵢⱼ = σᵢσⱼρᵢⱼ. A number is known, a `Between` uncertain.

    Attributes:
        std: σ in the readings' units: one value, one a site (n,), or one for each reading
            or component of a site, (n, width) or (1, width). An uncertain σ varies separately for
            each sensor.
        correlation_length: In the mesh's units. One length ℓ gives ρ = exp(−distance/ℓ), one for
            each axis gives ρ = exp(−Σₖ|Δxₖ|/ℓₖ), and None gives independent sites. Components
            and experiments are always independent.
        nugget: The share of the variance, in [0, 1], that is independent between sites.
        correlation_time: τ, in the PDE's unit of time, by which ρ gains a factor exp(−|Δt|/τ).
            With None, readings at different times are independent.
        origin: Set by the `Sites` that carry it, to those sites and the kind. With it, each σ
            follows its site into a selection, or into another order.
    """

    std: ArrayLike | Between
    correlation_length: Lengths = None
    nugget: float = 0.0
    correlation_time: float | Between | None = None
    origin: Any = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self.std_bounds()
        self.length_bounds()
        self.time_bounds()
        if finite(self.nugget, "the noise's nugget").ndim or not 0 <= self.nugget <= 1:
            raise InputError(f"the noise's nugget is a share between 0 and 1, not {self.nugget}")

    def std_bounds(self) -> Floats:
        """The lowest and highest σ, (2, ...)."""
        return _bounds(self.std, "the noise's std")

    def length_bounds(self) -> Floats:
        """The shortest and longest correlation lengths, (2, number of lengths)."""
        given = self.correlation_length
        if given is None:
            return np.empty((2, 0))
        lengths = np.atleast_1d(np.array(given, dtype=object))
        bounds = [_bounds(length, "the noise's correlation_length") for length in lengths]
        if not bounds or any(pair.shape != (2,) for pair in bounds):
            raise InputError("correlation_length takes a number or a Between, or one for each axis")
        return np.column_stack(bounds)

    def time_bounds(self) -> Floats:
        """The shortest and longest correlation time, (2, 1); or (2, 0) if there is none."""
        if self.correlation_time is None:
            return np.empty((2, 0))
        bounds = _bounds(self.correlation_time, "the noise's correlation_time")
        if bounds.shape != (2,):
            raise InputError("correlation_time takes a number or a Between")
        return bounds[:, None]

    def std_by_reading(self, count: int, components: Indices) -> Floats:
        """The bounds on σ, (2, count, width), for sensors whose readings are these components."""
        bounds, width = self.std_bounds(), len(components)
        if bounds.ndim == 3 and width != bounds.shape[2] == components.max() + 1:
            bounds = bounds[:, :, components]
        shape = bounds.shape[1:]
        if shape not in ((), (1,), (count,), (count, 1), (1, width), (count, width)):
            raise InputError(
                f"the noise's std has shape {shape}, but there are {count} sites of {width} "
                f"reading(s): give one value, ({count},), ({count}, {width}) or (1, {width}). "
                "With several kinds of sensor, give a dict with a Noise for each"
            )
        return np.broadcast_to(bounds.reshape(2, *(*shape, 1, 1)[:2]), (2, count, width))

    def with_std(self, bounds: Floats) -> Self:
        """This noise with the σ that `std_by_reading` would give."""
        low, high = bounds[..., 0] if (bounds == bounds[..., :1]).all() else bounds
        return replace(self, std=low if (low == high).all() else Between(low, high))


@dataclass(frozen=True, eq=False)
class NoiseChange:
    """New values for some settings of a `Noise`. Each kind of sensor keeps those left out.

    The arguments are those of `Noise`. Give it as `noise=`, to a plan or a posterior.
    """

    std: ArrayLike | Between | EllipsisType = ...
    correlation_length: Lengths | EllipsisType = ...
    nugget: float | EllipsisType = ...
    correlation_time: float | Between | EllipsisType | None = ...

    def applied_to(self, noise: Noise | None) -> Noise:
        """`noise` after the change. Without one, the change must give a std."""
        changes = {name: value for name, value in vars(self).items() if value is not ...}
        if noise is None and "std" not in changes:
            raise InputError("there is no noise to change: give its std too (--noise)")
        return Noise(**changes) if noise is None else replace(noise, **changes)


type NoiseByKind = Noise | Mapping[str, Noise]
"""One `Noise` for every sensor, or one for each kind of sensor."""

type StatedNoise = NoiseByKind | NoiseChange
"""A whole noise, or a change to the one in hand."""


def noise_by_kind(
    noise: StatedNoise, kinds: Sequence[str], before: Mapping[str, Noise] | None = None
) -> dict[str, Noise]:
    """One `Noise` for each distinct kind. `before` is what a change applies to."""
    distinct = dict.fromkeys(kinds)
    if isinstance(noise, NoiseChange):
        return {kind: noise.applied_to(before[kind] if before else None) for kind in distinct}
    given = noise if isinstance(noise, Mapping) else dict.fromkeys(distinct, noise)
    spare = [given[kind] for kind in given if kind not in distinct]
    if set(distinct) - set(given) or not all(getattr(each, "origin", None) for each in spare):
        raise InputError(
            f"noise is given for {listing(given)}, but the sensors are {listing(distinct)}"
        )
    if not all(isinstance(stated, Noise) for stated in given.values()):
        raise InputError(f"noise must be a Noise, such as Noise(std=0.1), not {noise!r}")
    return {kind: given[kind] for kind in distinct}


def simplest(by_kind: Mapping[str, Noise]) -> NoiseByKind:
    """The `Noise` itself where there is only one kind of sensor."""
    return by_kind if len(by_kind) > 1 else next(iter(by_kind.values()))


def _bounds(setting: ArrayLike | Between, what: str) -> Floats:
    ends = (setting.low, setting.high) if isinstance(setting, Between) else (setting, setting)
    low, high = (positive(end, what) for end in ends)
    if low.ndim and high.ndim and low.shape != high.shape:
        raise InputError(f"{what} has bounds of different shapes, {low.shape} and {high.shape}")
    if (low > high).any():
        raise InputError(f"{what} has its lower bound above its upper bound: {setting!r}")
    return np.stack(np.broadcast_arrays(low, high))
