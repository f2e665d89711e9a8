"""Finished samples on disk, so that a killed job goes on where it stopped, on any rank count."""

import json
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.io.files import FilePath, reading_hdf5, writing_hdf5

FORMAT_VERSION = 1
# Writes come after this share of the time so far, within these limits in seconds.
SHARE_AT_RISK, SHORTEST_WAIT, LONGEST_WAIT = 0.1, 1.0, 60.0

type Outcome = dict[str, np.ndarray] | str
"""One sample's named arrays, or why its draw failed."""


class Checkpoint:
    """A folder of files that are each written once, by one rank. Not collective.

    Args:
        folder: Made if it is missing.
        facts: Plain values that must be the same for the work to be the same.
        probe: Numbers that the problem itself gave, which change with any of its coefficients.
    """

    def __init__(self, folder: FilePath, facts: Mapping[str, Any], probe: Floats) -> None:
        self._folder, self._facts, self._probe = Path(folder), json.loads(json.dumps(facts)), probe
        self._pending: dict[int, Outcome] = {}
        self._started = self._written = time.monotonic()

    def resume(self) -> dict[int, Outcome]:
        """The outcomes so far, by sample. Another job's checkpoint is refused."""
        identity = self._folder / "identity.h5"
        parts = sorted(self._folder.glob("part-*.h5"))
        if not parts:
            with writing_hdf5(identity, "checkpoint", FORMAT_VERSION) as file:
                file["facts"], file["probe"] = json.dumps(self._facts), self._probe
            return {}
        with reading_hdf5(identity, "checkpoint", FORMAT_VERSION) as file:
            self._check(json.loads(file["facts"][()]), file["probe"][()])
        return {sample: outcome for part in parts for sample, outcome in _read(part).items()}

    def add(self, sample: int, outcome: Outcome, last: bool = False) -> None:
        """Keep an outcome, and write what has gathered if it is time, or the `last` one."""
        self._pending[sample] = outcome
        now = time.monotonic()
        wait = min(max(SHARE_AT_RISK * (now - self._started), SHORTEST_WAIT), LONGEST_WAIT)
        if last or now - self._written > wait:
            _write(self._folder / f"part-{uuid.uuid4().hex}.h5", self._pending)
            self._pending, self._written = {}, time.monotonic()

    def _check(self, facts: dict[str, Any], probe: Floats) -> None:
        differing = [
            name for name in facts | self._facts if facts.get(name) != self._facts.get(name)
        ]
        floor = 1e-12 * np.abs(probe).max(initial=0)
        if not differing and not (
            probe.shape == self._probe.shape and np.allclose(probe, self._probe, 1e-7, floor)
        ):
            differing = ["PDE, prior or sensors"]
        if differing:
            raise InputError(
                f"the checkpoint {self._folder} is from a job with a different "
                f"{listing(differing)}: delete it, or write somewhere else"
            )


def _write(path: Path, outcomes: Mapping[int, Outcome]) -> None:
    """One dataset a name, since HDF5 is slow with thousands of small ones."""
    index: dict[int, Any] = {}
    by_name: dict[str, list[np.ndarray]] = {}
    for sample, outcome in outcomes.items():
        if isinstance(outcome, str):
            index[sample] = outcome
            continue
        index[sample] = {name: np.shape(array) for name, array in outcome.items()}
        for name, array in outcome.items():
            by_name.setdefault(name, []).append(np.ravel(array))
    with writing_hdf5(path, "checkpoint", FORMAT_VERSION) as file:
        file["index"] = json.dumps({"names": list(by_name), "samples": index})
        for number, arrays in enumerate(by_name.values()):
            file[str(number)] = np.concatenate(arrays)


def _read(path: Path) -> dict[int, Outcome]:
    with reading_hdf5(path, "checkpoint", FORMAT_VERSION) as file:
        index = json.loads(file["index"][()])
        unread = {name: file[str(number)][()] for number, name in enumerate(index["names"])}

    def taken(name: str, shape: list[int]) -> np.ndarray:
        array, unread[name] = np.split(unread[name], [np.prod(shape, dtype=int)])
        return array.reshape(shape)

    return {
        int(sample): entry if isinstance(entry, str) else {n: taken(n, s) for n, s in entry.items()}
        for sample, entry in index["samples"].items()
    }
