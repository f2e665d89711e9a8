"""Draws from a surrogate."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.model import When
from oedtoolkit.core.results.posterior import chosen_name
from oedtoolkit.surrogate.couplings.base import Coupling, Values
from oedtoolkit.surrogate.density.tempering import Diagnostics


@dataclass(frozen=True, eq=False)
class Samples:
    """`Draws`: unknowns, states and forecasts. Each field is a function that can be read anywhere.

    Attributes:
        codes: Those of the coupling, (n, ·).
        diagnostics: The convergence diagnostics of the chains that drew them.
        rough: Whether values get the surrogate's own error, as independent noise.
    """

    coupling: Coupling = field(repr=False)
    codes: Tensor = field(repr=False)
    diagnostics: Diagnostics
    rough: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Floats:
        """A vector unknown, (n, size), or a field at `points`, (n, P, components)."""
        coupling = self.coupling
        name = chosen_name(name, coupling.shapes)
        if name in coupling.zones and points is not None:
            raise InputError(
                f"a surrogate knows {name!r} by zone, and not by place: leave out the points"
            )
        if coupling.shapes[name] is not None:
            return self._read(coupling.unknown(name))
        if points is None:
            raise InputError(f"{name!r} is a field: say at which points it is wanted")
        at = coupling.domain.read_at(points)
        return self._read(coupling.unknown(name, at)).reshape(len(self), len(at), -1)

    def state(
        self, points: ArrayLike, time: ArrayLike | None = None, experiment: str | None = None
    ) -> Floats:
        """The state at points (P, dim), (n, P, entries), ordered as a sensor's readings are.

        Args:
            time: One or a list, for a transient state. By default, the end.
            experiment: By default, each in turn.
        """
        values = self._read(self.coupling.state(points, When(time, experiment)))
        return values.reshape(len(self), len(points), -1)  # type: ignore[arg-type]

    def forecast(self, name: str | None = None) -> Floats:
        """A forecast, (n,)."""
        name = chosen_name(name, self.coupling.forecasts, "forecast")
        values = self._read(self.coupling.forecast(name))[:, 0]
        return np.exp(values) if self.coupling.forecasts[name].log else values

    def _read(self, numbers: Values) -> Floats:
        return numbers.held(numbers.rough(self.codes) if self.rough else numbers.values(self.codes))
