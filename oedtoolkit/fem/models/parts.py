"""What a model needs of each of its experiments, whether steady or transient.

The methods are those of `oedtoolkit.core.model`, for the experiment's own readings and forecasts.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, Self

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.model import Negligible
from oedtoolkit.fem.models.experiment import Experiment


class PartExpansion(Protocol):
    @property
    def gradient(self) -> Floats: ...

    def hessian(self, block: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """J applied to directions, and what gives the Hessian's action from W times that."""


class PartSolution(Protocol):
    @property
    def z(self) -> Floats: ...

    @property
    def readings(self) -> Floats: ...

    @property
    def adjoint_key(self) -> Hashable:
        """At one z, solutions with the same key have the same adjoint solves for their rows."""

    @property
    def rough(self) -> bool: ...

    def moved(self, z: Floats, negligible: Negligible | None) -> Self: ...

    def jacobian(self, block: Floats) -> Floats: ...

    def transpose(self, block: Floats) -> Floats: ...

    def rows(self, rows: Indices, peers: Sequence[Any]) -> list[Floats]:
        """Those of J, for each of some solutions with this one's `adjoint_key`."""

    def solves_for(self, rows: Indices) -> float: ...

    def expand(self, weights: Floats) -> PartExpansion: ...

    def forecast(self, name: str) -> float: ...

    def forecast_gradient(self, name: str) -> Floats: ...

    def seen_by(self, part: Any) -> Self: ...

    def point(self, time: float | None = None) -> Floats:
        """This rank's entries of the state and then of z; by default, at the last time."""

    def keep(self) -> None:
        """Keep its states for as long as it lives."""

    def snapshot(self) -> Floats:
        """Its `snapshot_size` numbers, on every rank."""


class Part(Protocol):
    @property
    def experiment(self) -> Experiment: ...

    @property
    def snapshot_size(self) -> int: ...

    @property
    def affine(self) -> bool: ...

    @property
    def expressions(self) -> list[Any]:
        """Any UFL that it depends on, beyond its experiment's forms and boundary data."""

    def at(self, z: Floats) -> PartSolution: ...

    def restored(self, z: Floats, snapshot: Floats) -> PartSolution: ...
