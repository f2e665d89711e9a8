"""What every form of the learned joint law offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.model import AT_THE_END, ForecastScale, When
from oedtoolkit.core.sites import Sites
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.domain import Domain

# So many points stand for the whole of a field.
EVERYWHERE = 256


class Misfit(NamedTuple):
    """Predicted readings less the observed, apart from a Gaussian remainder.

    Attributes:
        at: From latent vectors, the misfits (n, readings) and the remainder's spread (n, 1).
        units: What a misfit of 1 is in the user's units, (readings,).
        remainder: In those units, its effect at a spread of 1 for each standard normal of
            `Coupling.codes`, (readings, normals).
    """

    at: Callable[[Tensor], tuple[Tensor, Tensor]]
    units: Floats
    remainder: Floats


class Values(ABC):
    """Some numbers that can be read from every draw."""

    @abstractmethod
    def values(self, codes: Tensor) -> Floats:
        """Those of draws (n, ·), in the user's units, (n, numbers)."""

    def error(self, values: Floats) -> Floats:
        """The rms of what the codes leave out, where they have these values (..., numbers)."""
        return np.zeros_like(values)

    def rough(self, codes: Tensor) -> Floats:
        """`values`, with that error as independent noise. Intervals and variances need it."""
        values = self.values(codes)
        return values + self.error(values) * np.random.default_rng(0).standard_normal(values.shape)

    def held(self, values: Floats) -> Floats:
        """Draws' values (n, numbers), brought within any bounds that all runs keep."""
        return values


class Decoded(Values):
    """Numbers that a function gives, (n, ...), from the codes."""

    def __init__(self, decode: Callable[[Tensor], Floats]) -> None:
        self._decode = decode

    def values(self, codes: Tensor) -> Floats:
        return self._decode(codes).reshape(len(codes), -1)


class Readout(Values):
    """Numbers that can be observed, such as a design's readings."""

    @abstractmethod
    def select(self, rows: Indices) -> "Readout":
        """Some of the numbers."""

    @abstractmethod
    def misfit(self, values: Floats, std: Floats) -> Misfit:
        """Against observed values, whose noise has about this σ. Both are (numbers,)."""


class Coupling(nn.Module, ABC):
    """A latent vector, which is nearly standard normal, gives the codes of everything recorded.

    Attributes:
        density: The law of the latent vector.
        shapes: That of each vector unknown, and None for each field, by name.
        zones: The names of the entries of each that has zones.
        kinds: Those of the unknowns behind the runs, as a problem names them.
        independent: The latent entries of each that is known to be independent of all the rest.
        forecasts: The unit of each, by name.
        components: How many the state has.
        observed: How many of the first entries of a draw's codes settle all its readings.
        normals: How many standard normals a draw's remainder has.
    """

    density: Density
    domain: Domain
    shapes: dict[str, tuple[int, ...] | None]
    zones: dict[str, list[str]]
    kinds: dict[str, str]
    independent: dict[str, slice]
    forecasts: dict[str, ForecastScale]
    components: int
    observed: int
    normals: int

    @property
    def device(self) -> torch.device:
        return self.density.origin.device

    @abstractmethod
    def codes(self, latent: Tensor, normals: Tensor | None = None) -> Tensor:
        """Draws' codes, from latent vectors (n, size). By default the remainder is drawn too."""

    @abstractmethod
    def sensors(self, given: Sites | ArrayLike, when: When | None = None) -> Sites:
        """`given`, with the readings that the surrogate takes each site to give."""

    @abstractmethod
    def readings(self, sensors: Sites) -> Readout:
        """Those of what `sensors` gave."""

    @abstractmethod
    def state(self, points: ArrayLike, when: When = AT_THE_END) -> Readout:
        """The state at points (P, dim), point after point."""

    @abstractmethod
    def unknown(self, name: str, points: Floats | None = None) -> Values:
        """A vector's entries, or a field at points (P, dim): by default, evenly spread ones."""

    def forecast(self, name: str) -> Values:
        """One of `forecasts`; of a logarithmic one, its logarithm."""
        raise KeyError(name)

    @abstractmethod
    def fixing(self, given: Mapping[str, Any]) -> tuple[Tensor, Readout | None, Floats]:
        """What values of the unknowns say: latent entries (size,), with NaN for those left free;
        and further numbers, with the values that they must have."""

    @abstractmethod
    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the settings of its file."""
