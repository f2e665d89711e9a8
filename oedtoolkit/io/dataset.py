"""Simulated pairs of parameter and state, from which a surrogate learns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite, increasing
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.region import outline_of_cloud
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.hdf5 import read_tree, reading_hdf5, write_tree, writing_hdf5
from oedtoolkit.io.records import from_tree, stored_noise, to_json, to_tree

FORMAT_VERSION = 2
RECORDS = ("outline", "sites", "readings", "schedule", "origin")
FACTS = ("reads_state", "failed", "seed", "margin", "scales")
# At how many points a function is usually recorded.
POINTS_BY_DIMENSION = {1: 129, 2: 1_024, 3: 2_048}
# The standard normals at which a prior's quantiles are tabulated.
KNOTS = np.linspace(-8, 8, 321)


@dataclass(frozen=True, eq=False)
class Origin:
    """The unknowns of the problem that was simulated, whatever quantities stand for them.

    Attributes:
        kinds: Of every unknown, by name.
        normals: The independent standard normals behind each vector, (samples, size).
        quantiles: Each vector at the normals `KNOTS`, (knots, size).
        zones: The names of the entries of each parameter that has zones.
        sensors: For each site, a digest of what its sensor reads.
    """

    kinds: dict[str, str]
    normals: dict[str, Floats]
    quantiles: dict[str, Floats]
    zones: dict[str, list[str]] = field(default_factory=dict)
    sensors: list[str] = field(default_factory=list)

    def __getitem__(self, samples: slice | Indices) -> Self:
        return replace(self, normals={name: x[samples] for name, x in self.normals.items()})


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Draws from the prior, and the state that a simulator gave for each.

    Attributes:
        parameters: The unknowns by name: vectors (samples, size), or fields.
        state: The solutions.
        outline: The domain's boundary.
        sites: The problem's candidate sites, if it has any.
        readings: The noise-free readings at all of them, (samples, sites.reading_count).
        noise: Their noise.
        reads_state: Whether those readings are point values of the state.
        failed: How many draws the simulator could not solve. They are left out.
        seed: The seed of the draws, if known.
        margin: How far beyond `outline` the domain may reach, as a share of its extent.
        schedule: The experiment, time and component of each column of the state, if it has any.
        forecasts: By name, (samples,); of a logarithmic one, its logarithm.
        scales: Their units, and which are logarithmic.
        origin: What `simulate` knows of the prior.
    """

    parameters: dict[str, Floats | Scattered]
    state: Scattered
    outline: Simplices
    sites: Sites | None = None
    readings: Floats | None = None
    noise: NoiseByKind | None = None
    reads_state: bool = True
    failed: int = 0
    seed: int | None = None
    margin: float = 0.0
    schedule: Schedule | None = None
    forecasts: dict[str, Floats] = field(default_factory=dict)
    scales: dict[str, ForecastScale] = field(default_factory=dict)
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if not self.parameters:
            raise InputError("a dataset needs at least one parameter")
        dim = self.state.points.shape[2]
        places = {"the outline": self.outline.vertices}
        for name, unknown in self.parameters.items():
            if not isinstance(name, str) or name in ("", ".", "state") or "/" in name:
                raise InputError(f"{name!r} cannot name a parameter: use other text, with no '/'")
            if isinstance(unknown, Scattered):
                places[f"parameter {name!r}"] = unknown.points
            elif finite(unknown, f"parameter {name!r}").ndim != 2 or not unknown.size:
                raise InputError(
                    f"parameter {name!r} must have shape (samples, size), not {unknown.shape}; "
                    "give a field as a pair (points, values)"
                )
            if len(unknown) != len(self):
                raise InputError(
                    f"parameter {name!r} has {len(unknown)} samples, but the state has {len(self)}"
                )
        for name, values in self.forecasts.items():
            if finite(values, f"forecast {name!r}").shape != (len(self),):
                raise InputError(
                    f"forecast {name!r} must have shape ({len(self)},), not {values.shape}"
                )
        if self.sites is not None:
            places["the sites"] = self.sites.points
        for what, points in places.items():
            if points.shape[-1] != dim:
                raise InputError(f"the state is in {dim}-D, but {what} in {points.shape[-1]}-D")
        if self.readings is not None:
            shape = (len(self), self.sites.reading_count if self.sites else 0)
            if finite(self.readings, "readings").shape != shape:
                raise InputError(
                    f"readings need sites, and the shape (samples, readings of all sites) = "
                    f"{shape}, not {self.readings.shape}"
                )

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        names, dim = ", ".join(self.parameters), self.state.points.shape[2]
        failed = f"; {self.failed} more failed, and were left out" * bool(self.failed)
        return f"Dataset({len(self)} samples of {names} and the state, in {dim}-D{failed})"

    def __getitem__(self, samples: slice | Indices) -> Self:
        return replace(
            self,
            parameters={name: unknown[samples] for name, unknown in self.parameters.items()},
            state=self.state[samples],
            readings=None if self.readings is None else self.readings[samples],
            forecasts={name: values[samples] for name, values in self.forecasts.items()},
            origin=None if self.origin is None else self.origin[samples],
        )

    @classmethod
    def from_arrays(
        cls,
        parameters: ArrayLike | Mapping[str, Any],
        points: Any,
        values: Any,
        *,
        times: ArrayLike | None = None,
        forecasts: Mapping[str, ArrayLike] | None = None,
        outline: Simplices | None = None,
        sites: Sites | ArrayLike | None = None,
        readings: ArrayLike | None = None,
        noise: NoiseByKind | None = None,
    ) -> Self:
        """The runs of any simulator, whose parameters were drawn from the prior.

        Args:
            parameters: The unknowns by name; a lone one is named "m". A vector is an array,
                (samples,) or (samples, size), and a field is a tuple (points, values).
            points: Where the state is known: (P, dim) for all runs, or one such array a run.
            values: The state there, one array a run, (P,) or (P, components).
            times: Those of a transient state. `values` are then (P, times[, components]) a run.
            forecasts: Numbers that the simulator also gave, by name, each (samples,).
            outline: The domain's boundary. By default, that of the region the points fill.
            sites: Candidate sites, to keep with the data.
            readings: Noise-free readings at them, (samples, readings).
            noise: Their noise.
        """
        named = parameters if isinstance(parameters, Mapping) else {"m": parameters}
        schedule, margin = None, 0.0
        if times is not None:
            values, schedule = _in_time(values, increasing(times, "times"))
        state = Scattered.from_arrays(points, values)
        if outline is None:
            cloud = state.points[state.real]
            some = np.random.default_rng(0).permutation(len(cloud))[:20_000]
            outline, margin = outline_of_cloud(cloud[some])
        if sites is not None and not isinstance(sites, Sites):
            sites = read_on(
                Sites(sites), schedule or Schedule.plain(np.array(state.values.shape[2:]))
            )
        return cls(
            {name: _unknown(given, name) for name, given in named.items()},
            state,
            outline,
            sites,
            None if readings is None else finite(readings, "readings"),
            noise,
            margin=margin,
            schedule=schedule,
            forecasts={
                name: finite(x, f"forecast {name!r}") for name, x in (forecasts or {}).items()
            },
        )

    def save(self, path: FilePath) -> None:
        """Write one HDF5 file."""
        facts = {name: getattr(self, name) for name in FACTS} | {"noise": stored_noise(self.noise)}
        # These names stay out of HDF5's paths, in which "/" has a meaning.
        facts["forecasts"] = list(self.forecasts)
        arrays = {
            "parameters": {name: _stored(unknown) for name, unknown in self.parameters.items()},
            "state": _stored(self.state),
            "forecasts": np.array(list(self.forecasts.values())),
            **{name: getattr(self, name) for name in RECORDS},
        }
        with writing_hdf5(path, "dataset", FORMAT_VERSION) as file:
            write_tree(file, to_tree(arrays) | {"facts": to_json(facts)})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """What `save` wrote."""
        with reading_hdf5(path, "dataset", FORMAT_VERSION) as file:
            tree = read_tree(file)
            facts = json.loads(tree["facts"])
            return cls(
                {
                    name: Scattered(**stored) if isinstance(stored, dict) else stored
                    for name, stored in tree["parameters"].items()
                },
                Scattered(**tree["state"]),
                Simplices(**tree["outline"]),
                from_tree(tree.get("sites"), Sites | None),
                tree.get("readings"),
                from_tree(facts.pop("noise"), NoiseByKind | None),
                schedule=from_tree(tree.get("schedule"), Schedule | None),
                forecasts=dict(
                    zip(facts.pop("forecasts", []), tree.get("forecasts", []), strict=True)
                ),
                scales=from_tree(facts.pop("scales", {}), dict[str, ForecastScale]),
                origin=from_tree(tree.get("origin"), Origin | None),
                **facts,
            )


def read_on(sites: Sites, schedule: Schedule) -> Sites:
    """These sites, each of which takes all the readings of one schedule."""
    return sites.replace(widths=len(schedule), schedule=Schedule.joined([schedule] * len(sites)))


def _stored(runs: Floats | Scattered) -> Any:
    """Shared points are stored once."""
    if isinstance(runs, Scattered) and runs.is_shared:
        return {"points": runs.points[:1], "values": runs.values}
    return runs


def _in_time(values: Any, times: Floats) -> tuple[list[Floats], Schedule]:
    """Each run's values as (P, columns), and what the columns are."""
    runs = [finite(run, "values") for run in values]
    for run in runs or [np.empty(0)]:
        if run.ndim not in (2, 3) or run.shape[1] != len(times) or not run.size:
            raise InputError(
                f"with {len(times)} times, a run's values must have shape (P, {len(times)}) or "
                f"(P, {len(times)}, components), not {run.shape}"
            )
    width = runs[0][0, 0].size
    schedule = replace(Schedule.plain(np.full(len(times), width)), time=times.repeat(width))
    return [run.reshape(len(run), -1) for run in runs], schedule


def _unknown(given: Any, name: str) -> Floats | Scattered:
    if isinstance(given, Scattered):
        return given
    if isinstance(given, tuple) and len(given) == 2:
        return Scattered.from_arrays(*given)
    vectors = finite(given, f"parameter {name!r}")
    return vectors[:, None] if vectors.ndim == 1 else vectors
