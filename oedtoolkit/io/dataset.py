"""Simulated pairs of parameter and state, from which a surrogate learns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.region import outline_of_cloud
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.hdf5 import read_tree, reading_hdf5, write_tree, writing_hdf5
from oedtoolkit.io.records import from_tree, stored_noise, to_json, to_tree

FORMAT_VERSION = 2
ARRAYS = ("parameters", "state", "outline", "sites", "readings")
FACTS = ("reads_state", "failed", "seed", "margin")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Draws from the prior, and the state that a simulator gave for each.

    Attributes:
        parameters: The unknowns by name: vectors (samples, size), or fields.
        state: The solutions; of a transient PDE at its end, and of each experiment in turn.
        outline: The domain's boundary.
        sites: The problem's candidate sites, if it has any.
        readings: The noise-free readings at all of them, (samples, sites.reading_count).
        noise: Their noise.
        reads_state: Whether those readings are point values of the state.
        failed: How many draws the simulator could not solve. They are left out.
        seed: The seed of the draws, if known.
        margin: How far beyond `outline` the domain may reach, as a share of its extent.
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
        )

    @classmethod
    def from_arrays(
        cls,
        parameters: ArrayLike | Mapping[str, Any],
        points: Any,
        values: Any,
        *,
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
            outline: The domain's boundary. By default, that of the region the points fill.
            sites: Candidate sites, to keep with the data.
            readings: Noise-free readings at them, (samples, readings).
            noise: Their noise.
        """
        named = parameters if isinstance(parameters, Mapping) else {"m": parameters}
        state, margin = Scattered.from_arrays(points, values), 0.0
        if outline is None:
            cloud = state.points[state.real]
            some = np.random.default_rng(0).permutation(len(cloud))[:20_000]
            outline, margin = outline_of_cloud(cloud[some])
        if sites is not None and not isinstance(sites, Sites):
            sites = Sites(sites, widths=state.values.shape[2])
        return cls(
            {name: _unknown(given, name) for name, given in named.items()},
            state,
            outline,
            sites,
            None if readings is None else finite(readings, "readings"),
            noise,
            margin=margin,
        )

    def save(self, path: FilePath) -> None:
        """Write one HDF5 file."""
        facts = {name: getattr(self, name) for name in FACTS} | {"noise": stored_noise(self.noise)}
        arrays = {name: getattr(self, name) for name in ARRAYS}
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
                **facts,
            )


def _unknown(given: Any, name: str) -> Floats | Scattered:
    if isinstance(given, Scattered):
        return given
    if isinstance(given, tuple) and len(given) == 2:
        return Scattered.from_arrays(*given)
    vectors = finite(given, f"parameter {name!r}")
    return vectors[:, None] if vectors.ndim == 1 else vectors
