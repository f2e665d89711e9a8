"""A model: all that inference, linearisation and the referee see of a PDE and its prior.

Every unknown is a smooth transform of one Gaussian vector, the parameter z. It is an array of this
rank's entries, (n,), and a block of parameters is (k, n). Readings are whole on every rank,
(readings,) or (k, readings). Every method is collective on the prior's `comm`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, Moments
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.sites import Sites

if TYPE_CHECKING:
    from pathlib import Path

    from mpi4py.MPI import Intracomm
    from scipy.sparse import csr_array

type UnknownKind = Literal["field", "vector", "white noise"]
type Negligible = Callable[[Floats], bool]
"""Whether an error in the readings is too small to matter."""


@dataclass(frozen=True)
class ForecastScale:
    """A forecast's unit, and whether its figures are those of its natural logarithm."""

    unit: str = ""
    log: bool = False


class When(NamedTuple):
    """At which time or times, and in which experiment, a state is wanted."""

    time: ArrayLike | None = None
    experiment: str | None = None


AT_THE_END = When()
"""At the last time of each experiment in turn."""


class Gaussian(Protocol):
    """The law N(mean, C) of z."""

    @property
    def comm(self) -> Intracomm: ...

    @property
    def mean(self) -> Floats: ...

    def covariance(self, block: Floats) -> Floats:
        """C applied to a vector or a block."""

    def precision(self, block: Floats) -> Floats:
        """C⁻¹ applied to a vector or a block."""

    def gram(self, block: Floats) -> Floats:
        """X C Xᵀ, (k, k), for a block X."""

    def deviations(self, keys: Sequence[Key]) -> Floats:
        """Draws from N(0, C), (keys, n)."""

    def variance(self, learned: Floats | None = None) -> Floats:
        """The diagonal of C, or an estimate. Subtract no more from it than `learned`, (n,)."""


class FieldUnknown(Protocol):
    """An unknown function, whose nodal values are the `entries` of z."""

    entries: slice
    components: int
    on_facets: bool

    @property
    def prior(self) -> Gaussian: ...

    @property
    def weights(self) -> Floats:
        """This rank's weights for an average over where it is unknown, one for each entry."""

    @property
    def estimated(self) -> bool:
        """Whether its prior's `variance` is an estimate."""

    @property
    def nodes(self) -> Floats:
        """The coordinates of this rank's nodes, each of which has `components` entries."""

    def value(self, z: Floats) -> Any:
        """The field at z, as users see it."""


class VectorUnknown(Protocol):
    """An unknown number or vector: a transform, entry by entry, of standard normals in z.

    Attributes:
        entries: This rank's in z.
        zones: If it is constant in each of some regions, their names, one for each entry.
    """

    size: int
    entries: slice
    zones: list[str]

    @property
    def shape(self) -> tuple[int, ...]: ...

    def normals(self, z: Floats) -> Floats:
        """Its entries of z, (..., size), on every rank."""

    def selector(self) -> Floats:
        """The block of unit vectors (size, n) that picks those entries."""

    def directions(self, normals: Floats) -> Floats:
        """The block (k, n) with these entries, (k, size), and zeros for all other unknowns."""

    def shown(self, values: Floats) -> Any:
        """Values (size,) as users see them: a number, an array, or a dict by zone."""

    def transform(self, normals: Floats) -> Floats:
        """The unknown in the user's units, (..., size). It increases with each normal."""


class Prior(Gaussian, Protocol):
    """The law of z before any reading, and the unknowns that z stands for, by name."""

    @property
    def known(self) -> np.ndarray:
        """Which of this rank's entries have no variance. The precision leaves them out."""

    @property
    def kinds(self) -> Mapping[str, UnknownKind]: ...

    @property
    def fields(self) -> Mapping[str, FieldUnknown]: ...

    @property
    def vectors(self) -> Mapping[str, VectorUnknown]: ...

    def packed(self, by_name: Mapping[str, Any]) -> Any:
        """Values in the form that the prior was given in: alone, or as attributes."""

    def values(self, z: Floats) -> Any:
        """The unknowns at z, `packed`."""


class Expansion(Protocol):
    """The derivatives in z of w·f(z), for fixed weights w on the readings f."""

    @property
    def gradient(self) -> Floats: ...

    def hessian(self, block: Floats, weigh: Callable[[Floats], Floats]) -> Floats:
        """(Jᵀ W J + Σᵢ wᵢ∇²fᵢ) applied to a vector or a block, where `weigh` applies W."""


class Linearization(Protocol):
    """The model solved at one parameter. It stays valid when others are made."""

    @property
    def parameter(self) -> Floats: ...

    @property
    def readings(self) -> Floats: ...

    @property
    def rough(self) -> bool:
        """Whether `moved` cut its solve short. It may then guide a search, but is no result."""

    def jacobian(self, block: Floats) -> Floats:
        """J applied to a vector or a block of parameter directions."""

    def transpose(self, block: Floats) -> Floats:
        """Jᵀ applied to a vector or a block of weights on the readings."""

    def rows(self, rows: Indices) -> Floats:
        """This rank's columns of some rows of J, (rows, n), by the fewest adjoint solves."""

    def solves_for(self, rows: Indices) -> float:
        """About how many adjoint solves those rows cost."""

    def expand(self, weights: Floats) -> Expansion:
        """The first and second derivatives of the weighted sum of the readings."""

    def moved(self, parameter: Floats, negligible: Negligible | None = None) -> Linearization:
        """The map at another parameter, with this one's state as the first guess.

        A nonlinear solve may stop once its error is `negligible`, and the result is then `rough`.
        """

    def forecasts(self) -> Floats:
        """Each forecast, (forecasts,); of a logarithmic one, its logarithm."""

    def forecast_gradients(self) -> Floats:
        """Their derivatives in z, (forecasts, n)."""

    def seen_by(self, model: Model) -> Linearization:
        """This solution with the readings of a model from `Model.reading` or `Model.only`."""

    def snapshot(self) -> Floats:
        """What `Model.restored` needs, on every rank, in an order that any partition can use."""


class Model(Protocol):
    """The forward map from z to the noise-free readings f(z) of every candidate sensor."""

    @property
    def prior(self) -> Prior: ...

    @property
    def sites(self) -> Sites:
        """The candidates, with their noise."""

    @property
    def point_kinds(self) -> Collection[str]:
        """The kinds of sensor that read the state itself, at a point."""

    @property
    def state_kinds(self) -> Collection[str]:
        """The same, but none if there are times or experiments, which a bare point lacks."""

    @property
    def forecasts(self) -> Mapping[str, ForecastScale]: ...

    @property
    def domain(self) -> Simplices:
        """The whole mesh, on every rank. It is gathered on first use, so prefer `pictured`."""

    @property
    def pictured(self) -> Simplices:
        """`domain`; or of a large solid only the outer faces, and some vertices within."""

    @property
    def notes(self) -> list[str]:
        """Sentences on inputs that were not used quite as given."""

    @property
    def solves(self) -> int:
        """Linear PDE solves so far, counting each right-hand side. A sweep through time is one."""

    @property
    def forward_solves(self) -> int:
        """How often the PDE itself has been solved so far."""

    @property
    def switches(self) -> bool:
        """Whether a condition tests the state or an unknown, so that the outputs may jump."""

    @property
    def affine(self) -> bool:
        """Whether the readings and the forecasts are affine in z, so that J never changes."""

    def at(self, parameter: Floats) -> Linearization:
        """Solve the PDE, whatever was solved before. Raises ConvergenceError if that fails."""

    def restored(self, snapshot: Floats) -> Linearization:
        """The solution that gave this snapshot, on any group of ranks, with no PDE solve.

        A transient one solves again when more than its readings are wanted.
        """

    def reading(
        self, sites: Sites, read: Callable[..., Any] | str | None = None, when: When = AT_THE_END
    ) -> Model:
        """The same PDE with point sensors of the state, of `read(u, m)`, or of a named field."""

    def only(self, rows: Indices) -> Model:
        """This model, which gives zero for some other readings if that saves solves."""

    def interpolation(self, field: str, points: Floats) -> csr_array:
        """This rank's columns of the map from a field's entries to its values at points."""

    def field_values(self, field: str, sites: Sites, parameters: Iterable[Floats]) -> Floats:
        """A field at some sites, (parameters, sites, components), with no PDE solve."""

    def zones_at(self, name: str, points: Floats) -> tuple[Indices, Floats]:
        """The entry of an unknown with zones at each point, or −1; and there its known value."""

    def write_zones(self, path: Path, name: str, moments: Moments) -> None:
        """Write the mean and the standard deviation of each zone, as one file for ParaView."""

    def write_fields(self, path: Path, field: str, parameters: Mapping[str, Floats]) -> None:
        """Write a field at each of some labelled parameters, as one file for ParaView."""

    def write_states(self, folder: Path, parameter: Floats) -> None:
        """Write the state of each experiment, as a time series for ParaView."""

    def fingerprints(self) -> dict[str, str]:
        """A digest of each part of the model, which is the same on any number of ranks."""

    def sensor_fingerprints(self) -> list[str]:
        """For each site, a digest of what its sensor reads, which is the same on any mesh."""


class Specification(Protocol):
    """What a user states, such as a `Problem`."""

    def model(self) -> Model:
        """The model, with the values that the user's Functions and Constants have now."""
