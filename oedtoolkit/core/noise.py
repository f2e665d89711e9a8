"""Measurement noise as the user states it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, finite, positive
from oedtoolkit.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Between:
    """A positive setting that is only known to lie in [low, high].

    Its nominal value is the geometric midpoint. For `Noise.std`, the bounds may be arrays.
    """

    low: ArrayLike
    high: ArrayLike


@dataclass(frozen=True, eq=False)
class Noise:
    """Gaussian noise with covariance Γᵢⱼ = σᵢσⱼρᵢⱼ. A number is known, a `Between` uncertain.

    Attributes:
        std: σ in the readings' units: one value, one a site (n,), or one a reading of each
            site, (n, width) or (1, width). An uncertain σ varies separately for each sensor.
        correlation_length: In the mesh's units. One length ℓ gives ρ = exp(−distance/ℓ), one for
            each axis gives ρ = exp(−Σₖ|Δxₖ|/ℓₖ), and None gives independent readings. A sensor's
            different readings are always independent.
        nugget: The share of the variance, in [0, 1], that is independent between sites.
    """

    std: ArrayLike | Between
    correlation_length: float | Between | Sequence[float | Between] | None = None
    nugget: float = 0.0

    def __post_init__(self) -> None:
        self.std_bounds()
        self.length_bounds()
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

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON; a `Between` becomes {"low": ..., "high": ...}."""
        lengths = [_plain(pair) for pair in self.length_bounds().T]
        return {
            "std": _plain(self.std_bounds()),
            "correlation_length": lengths[0] if len(lengths) == 1 else lengths or None,
            "nugget": float(self.nugget),
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(**{name: _setting(value) for name, value in plain.items()})


type NoiseByKind = Noise | Mapping[str, Noise]
"""One `Noise` for every sensor, or one for each kind of sensor."""


def _bounds(setting: ArrayLike | Between, what: str) -> Floats:
    ends = (setting.low, setting.high) if isinstance(setting, Between) else (setting, setting)
    low, high = (positive(end, what) for end in ends)
    if low.ndim and high.ndim and low.shape != high.shape:
        raise InputError(f"{what} has bounds of different shapes, {low.shape} and {high.shape}")
    if (low > high).any():
        raise InputError(f"{what} has its lower bound above its upper bound: {setting!r}")
    return np.stack(np.broadcast_arrays(low, high))


def _plain(bounds: Floats) -> Any:
    low, high = bounds.tolist()
    return low if low == high else {"low": low, "high": high}


def _setting(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_setting(item) for item in plain]
    return Between(**plain) if isinstance(plain, dict) else plain
