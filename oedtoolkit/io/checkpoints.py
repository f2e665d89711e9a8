"""Finished samples on disk, so that a killed job goes on where it stopped, on any rank count."""

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.model import Model
from oedtoolkit.io.differences import differences
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.hdf5 import reading_hdf5, writing_hdf5
from oedtoolkit.io.records import to_json

FORMAT_VERSION = 2
# A study with readings in hand keeps the checkpoint of its posterior in this folder of its own.
INFERENCE = "inference"
# While this file is in a checkpoint, the results beside that are its own job's, and not final.
PROVISIONAL = "provisional.txt"
# Writes come after this share of the time so far, within these limits in seconds.
SHARE_AT_RISK, SHORTEST_WAIT, LONGEST_WAIT = 0.1, 1.0, 60.0

type Outcome = dict[str, np.ndarray]
"""One sample's named arrays."""


class Checkpoint:
    """A folder of files that are each written once, by one rank. Only making one is collective.

    Args:
        folder: Made if it is missing.
        model: Only the same model, with the same sites and noise, can resume.
        settings: Whatever else must be the same for the work to be the same, by name.
    """

    def __init__(self, folder: FilePath, model: Model | None, settings: Mapping[str, Any]) -> None:
        if model:
            sites = model.sites
            settings = {"set of sites": [sites.ids, sites.kinds], "noise": sites.noise, **settings}
        self._facts = {name: digest(x) for name, x in settings.items()}
        self._facts |= model.fingerprints() if model else {}
        self._folder = Path(folder)
        self._pending: dict[int, Outcome] = {}
        self._started = self._written = time.monotonic()

    def resume(self) -> dict[int, Outcome]:
        """The outcomes so far, by sample. Another job's checkpoint is refused."""
        identity = self._folder / "identity.h5"
        parts = sorted(self._folder.glob("part-*.h5"))
        if not parts:
            with writing_hdf5(identity, "checkpoint", FORMAT_VERSION) as file:
                file["facts"] = json.dumps(self._facts)
            return {}
        with _reading(identity, f"Delete the checkpoint {self._folder}, to start again") as file:
            version, facts = file.attrs["version"], file["facts"][()]
        if version < FORMAT_VERSION:
            raise InputError(f"an earlier release wrote the checkpoint {self._folder}: delete it")
        if differing := differences(json.loads(facts), self._facts):
            raise InputError(
                f"the checkpoint {self._folder} is from a job with a different {differing}: "
                "delete it, or write somewhere else"
            )
        return {sample: outcome for part in parts for sample, outcome in _read(part).items()}

    def add(self, sample: int, outcome: Outcome) -> None:
        """Keep an outcome, and write what has gathered if it is time."""
        self._pending[sample] = outcome
        now = time.monotonic()
        wait = min(max(SHARE_AT_RISK * (now - self._started), SHORTEST_WAIT), LONGEST_WAIT)
        if now - self._written > wait:
            self.flush()

    def flush(self) -> None:
        """Write what has gathered."""
        if self._pending:
            _write(self._folder / f"part-{uuid.uuid4().hex}.h5", self._pending)
        self._pending, self._written = {}, time.monotonic()


@dataclass(frozen=True)
class Journal:
    """The results of a long computation's steps, by what each depends on. Not collective.

    One with no arguments keeps nothing, and is false.

    Attributes:
        stored: Those of an earlier run, as `Checkpoint.resume` gives them.
        keeper: Where this rank adds new ones, if it is the one that writes.
    """

    stored: Mapping[int, Outcome] | None = None
    keeper: Checkpoint | None = None
    context: str = ""

    def __bool__(self) -> bool:
        return self.stored is not None

    def about(self, *facts: Any) -> "Journal":
        """For steps that all depend on these too."""
        return replace(self, context=digest([self.context, *facts]))

    def __call__(self, facts: Any, compute: Callable[[], Outcome]) -> Outcome:
        if self.stored is None:
            return compute()
        if (key := entry_of([self.context, facts])) in self.stored:
            return self.stored[key]
        outcome = compute()
        if self.keeper:
            self.keeper.add(key, outcome)
        return outcome

    def flush(self) -> None:
        """Write the steps that have gathered."""
        if self.keeper:
            self.keeper.flush()


def digest(record: Any) -> str:
    """A hash of a record's contents."""
    return hashlib.sha256(to_json(record).encode()).hexdigest()


def entry_of(record: Any) -> int:
    """The number under which a checkpoint keeps the outcome that depends on this record."""
    return int(digest(record)[:15], 16)


def stacked(outcomes: Sequence[Outcome]) -> Outcome:
    """Outcomes of like shapes as one, whose arrays have the sample as their first axis."""
    return {name: np.array([each[name] for each in outcomes]) for name in outcomes[0]}


def remove_checkpoint(folder: Path) -> None:
    """Delete a checkpoint and those within it, and its folder unless that holds other files."""
    for inner in list(folder.glob("*/identity.h5")):
        remove_checkpoint(inner.parent)
    for path in (*folder.glob("part-*"), folder / "identity.h5", folder / PROVISIONAL):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _write(path: Path, outcomes: Mapping[int, Outcome]) -> None:
    """One dataset a name, since HDF5 is slow with thousands of small ones."""
    index: dict[int, Any] = {}
    by_name: dict[str, list[np.ndarray]] = {}
    for sample, outcome in outcomes.items():
        index[sample] = {name: np.shape(array) for name, array in outcome.items()}
        for name, array in outcome.items():
            by_name.setdefault(name, []).append(np.ravel(array))
    with writing_hdf5(path, "checkpoint", FORMAT_VERSION) as file:
        file["index"] = json.dumps({"names": list(by_name), "samples": index})
        for number, arrays in enumerate(by_name.values()):
            file[str(number)] = np.concatenate(arrays)


@contextmanager
def _reading(path: Path, remedy: str) -> Iterator[h5py.File]:
    try:
        with reading_hdf5(path, "checkpoint", FORMAT_VERSION) as file:
            yield file
    except InputError as error:
        raise InputError(f"{error}. {remedy}") from error


def _read(path: Path) -> dict[int, Outcome]:
    with _reading(path, "Delete that file, and only the work in it is done again") as file:
        index = json.loads(file["index"][()])
        unread = {name: file[str(number)][()] for number, name in enumerate(index["names"])}

    def taken(name: str, shape: list[int]) -> np.ndarray:
        array, unread[name] = np.split(unread[name], [np.prod(shape, dtype=int)])
        return array.reshape(shape)

    return {
        int(sample): {name: taken(name, shape) for name, shape in entry.items()}
        for sample, entry in index["samples"].items()
    }
