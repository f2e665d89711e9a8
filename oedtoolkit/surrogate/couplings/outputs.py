"""Everything that the default coupling regresses, as one vector of POD coefficients."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oedtoolkit.core.arrays import Floats, consecutive
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.surrogate.encoding.basis import Basis
from oedtoolkit.surrogate.encoding.codecs import Support
from oedtoolkit.surrogate.encoding.field_basis import FieldBasis


@dataclass(frozen=True, eq=False)
class Outputs:
    """The coefficients come in the order of these attributes.

    They fall into groups, each with its own spread: what sensors can read, the unknowns, and each
    forecast.

    Attributes:
        readings: Those of all the candidates, if the runs had any.
        fields, vectors: The unknowns that are not inputs, by name.
        forecasts, scales: By name.
        supports: Those of "vector NAME" and of "forecast NAME".
    """

    state: FieldBasis
    readings: Basis | None
    fields: dict[str, FieldBasis]
    vectors: dict[str, Basis]
    forecasts: dict[str, Basis]
    scales: dict[str, ForecastScale]
    supports: dict[str, Support] = field(default_factory=dict)

    @property
    def bases(self) -> list[Basis]:
        """All of them, in order."""
        observable = [self.state.basis, *([self.readings] if self.readings else [])]
        return [*observable, *self._unknowns.values(), *self.forecasts.values()]

    @cached_property
    def observable(self) -> slice:
        """The coefficients of the state and the readings."""
        return slice(0, self.state.basis.size + (self.readings.size if self.readings else 0))

    @cached_property
    def unknowns(self) -> slice:
        """Those of the unknowns."""
        start = self.observable.stop
        return slice(start, start + sum(basis.size for basis in self._unknowns.values()))

    @property
    def members(self) -> Floats:
        """1 where a coefficient is in a group, (coefficients, groups)."""
        sizes = [self.observable.stop, self.unknowns.stop - self.unknowns.start]
        sizes = [size for size in sizes if size] + [1] * len(self.forecasts)
        return np.eye(len(sizes)).repeat(sizes, axis=0)

    def unknown(self, name: str, points: Floats | None = None) -> Basis:
        """A vector, or a field at points (P, dim), in terms of all the `unknowns`.

        A field is NaN where the runs did not record it, as off a boundary on which it lives.
        """
        sizes = [basis.size for basis in self._unknowns.values()]
        own, basis = (
            dict(zip(self._unknowns, consecutive(sizes), strict=True))[name],
            self._unknowns[name],
        )
        if field := self.fields.get(name):
            assert points is not None
            widths = np.full(len(points), len(field.columns))
            basis = field.at(points, np.arange(len(points)).repeat(widths), Schedule.plain(widths))
            offset = np.where(field.covers(points).repeat(widths), basis.offset, np.nan)
            basis = replace(basis, offset=offset)
        return basis.padded(own.start, sum(sizes) - own.stop)

    def forecast(self, name: str) -> tuple[Basis, slice]:
        """It, and its one coefficient."""
        column = self.unknowns.stop + list(self.forecasts).index(name)
        return self.forecasts[name], slice(column, column + 1)

    @property
    def _unknowns(self) -> dict[str, Basis]:
        return {name: field.basis for name, field in self.fields.items()} | self.vectors
