"""What is known of the unknowns after some readings, whichever engine found it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Moments
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, check_choice, counted, listing
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.core.results.printing import Printable, Sections, TextTable
from oedtoolkit.core.sites import Sites

EVENLY = (np.arange(400) + 0.5) / 400


class Draws(Protocol):
    """`n` draws of everything, of equal weight, in the user's units. Points are (P, dim)."""

    def __len__(self) -> int: ...

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Floats:
        """A vector unknown, (n, size), or a field at `points`, (n, P, components)."""

    def state(self, points: ArrayLike) -> Floats:
        """The PDE's solution at `points`, (n, P, components)."""

    def forecast(self, name: str | None = None) -> Floats:
        """A forecast, (n,)."""


class Estimate(NamedTuple):
    """One number's mean, its standard deviation, and the ends of its central 90% interval."""

    mean: float
    std: float
    lower: float
    upper: float


class Summary(NamedTuple):
    """The mean and standard deviation of everything.

    Attributes:
        domain: Cells on which to show a field.
        fields: Each field at their vertices, (vertices, components). One that lives on facets is
            NaN off them.
        entries: Each entry of each vector unknown, under a name such as "load[2]" or "k[silt]".
        forecasts: By name.
        fit: The predicted readings.
        quantiles: Evenly spaced ones of each entry and forecast, by label, for histograms.
    """

    domain: Simplices
    fields: dict[str, Moments]
    entries: dict[str, Estimate]
    forecasts: dict[str, Estimate]
    fit: Fit
    quantiles: dict[str, Floats]

    def columns(self) -> dict[str, Floats]:
        """The vertices' coordinates, then the mean and the standard deviation of each field."""
        columns = dict(zip("xyz", self.domain.vertices.T, strict=False))
        for label, (mean, std) in self.components().items():
            columns |= {f"{label} mean": mean, f"{label} std": std}
        return columns

    def components(self) -> dict[str, Moments]:
        """Each component of each field, (vertices,), under a name such as "state[1]"."""
        return {
            name if mean.shape[1] == 1 else f"{name}[{part}]": Moments(mean[:, part], std[:, part])
            for name, (mean, std) in self.fields.items()
            for part in range(mean.shape[1])
        }


class Posterior(Printable, ABC):
    """The unknowns given some readings. Points are (n, dim).

    Where a mesh is shared among ranks, every method but printing is collective.

    Attributes:
        method: "laplace", "sampling" or "surrogate".
        diagnostics: What the engine checked. It has `r_hat` and `effective_size`.
        observations: The readings, with their sites and noise.
        shapes: The shape of each vector unknown, and None for each field, by name.
        zones: For each unknown that has zones, their names, in the order of its entries.
        forecasts: Each forecast's unit, by name.
    """

    method: str
    diagnostics: Any
    observations: Observations
    shapes: Mapping[str, tuple[int, ...] | None]
    zones: Mapping[str, Sequence[str]] = MappingProxyType({})
    forecasts: Mapping[str, ForecastScale]

    @abstractmethod
    def sample(self, n: int, seed: int = 0) -> Draws:
        """`n` draws."""

    @abstractmethod
    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Marginal:
        """A vector unknown, (size,), or a field at `points`, (n, components).

        `name` may be left out where there is one unknown. Zones can be had in both ways.
        """

    @abstractmethod
    def state(self, points: ArrayLike) -> Marginal:
        """The PDE's solution at `points`, (n, components)."""

    @abstractmethod
    def forecast(self, name: str | None = None) -> Marginal:
        """A forecast. For one with `log=True`, it is still the forecast and not its logarithm."""

    @abstractmethod
    def criterion(self, sites: Sites | ArrayLike, noise: StatedNoise | None) -> Criterion:
        """What further sensors at `sites` would add to the readings in hand."""

    @abstractmethod
    def remarks(self) -> list[str]:
        """How it was found, and what was checked. Not collective."""

    @abstractmethod
    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        """The domain and the fields of `summary`."""

    @abstractmethod
    def _predicted(self) -> Floats:
        """The mean of the readings in hand, without their noise."""

    @cached_property
    def fit(self) -> Fit:
        """The predicted readings beside the observed."""
        return Fit.of(self.observations, self._predicted())

    @cached_property
    def summary(self) -> Summary:
        """Every unknown and forecast, and the fit."""

        def figures(marginal: Marginal) -> Floats:
            return np.concatenate([marginal, marginal.quantile(np.append([0.05, 0.95], EVENLY))])

        def estimates(columns: dict[str, Floats]) -> dict[str, Estimate]:
            return {name: Estimate(*column[:4].tolist()) for name, column in columns.items()}

        entries = self._by_entry(lambda name: figures(self.parameter(name)))
        forecasts = {name: figures(self.forecast(name)) for name in self.forecasts}
        quantiles = {self._label(name): column[4:] for name, column in forecasts.items()}
        quantiles |= {name: column[4:] for name, column in entries.items()}
        return Summary(*self._maps(), estimates(entries), estimates(forecasts), self.fit, quantiles)

    def chains(self, n: int, seed: int = 0) -> tuple[Draws, int]:
        """Draws, chain after chain, and the number of chains. If it has none, `n` draws in one."""
        return self.sample(n, seed), 1

    def entry_draws(self, n: int, seed: int = 0) -> dict[str, Floats]:
        """`n` draws of each of `summary.entries`."""
        return self._by_entry(self.sample(n, seed).parameter)

    def facts(self) -> dict[str, Any]:
        """What the engine has to say of its work, by name. Not collective."""
        return {"method": self.method, "diagnostics": self.diagnostics}

    def sections(self) -> Sections:
        summary, read = self.summary, self.observations

        def row(name: str, x: Estimate) -> list[str]:
            return [name, f"{x.mean:.6g}", f"{x.std:.6g}", f"{x.lower:.6g} to {x.upper:.6g}"]

        rows = [row(*named) for named in summary.entries.items()]
        for name, pair in summary.fields.items():
            if name not in self.zones:
                rows.append(
                    [name, *(f"{np.nanmin(x):.4g} to {np.nanmax(x):.4g}" for x in pair), ""]
                )
        header = ["mean", "standard deviation", "90% interval"]
        said: Sections = [
            f"The posterior given {counted(len(read.values), 'reading')} "
            f"from {counted(len(read.indices), 'site')}",
            TextTable(["unknown", *header], rows),
        ]
        if summary.forecasts:
            rows = [row(self._label(name), x) for name, x in summary.forecasts.items()]
            said.append(TextTable(["forecast", *header], rows))
        return [*said, *self.remarks(), summary.fit.sentence()]

    def _label(self, name: str) -> str:
        """A forecast's name, with its unit."""
        return f"{name} ({unit})" if (unit := self.forecasts[name].unit) else name

    def _by_entry(self, values_of: Callable[[str], Floats]) -> dict[str, Floats]:
        """The columns of `values_of(name)` for each vector unknown, under names like "load[2]"."""
        return {
            f"{name}[{label}]" if shape else name: column
            for name, shape in self.shapes.items()
            if shape is not None
            for label, column in zip(self.zones.get(name, count()), values_of(name).T, strict=False)
        }


def chosen_name(name: str | None, names: Collection[str], what: str = "unknown") -> str:
    """The name of an unknown or a forecast, which may be left out where there is just one."""
    if not names:
        raise InputError(f"there is no {what} here: a Problem takes them as {what}s=")
    if name is None and len(names) > 1:
        raise InputError(f"name one of the {what}s: {listing(names)}")
    name = next(iter(names)) if name is None else name
    check_choice(name, names, f"the {what}'s name")
    return name
