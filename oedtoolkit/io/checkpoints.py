"""Finished samples on disk, so that a killed job goes on where it stopped, on any rank count."""

import hashlib
import json
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.model import Model
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.hdf5 import reading_hdf5, writing_hdf5
from oedtoolkit.io.records import to_json

FORMAT_VERSION = 2
# A study with readings in hand keeps the checkpoint of its posterior in this folder of its own.
INFERENCE = "inference"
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

    def __init__(self, folder: FilePath, model: Model, settings: Mapping[str, Any]) -> None:
        sites = model.sites
        known = {"set of sites": [sites.ids, sites.kinds], "noise": sites.noise, **settings}
        digests = {name: hashlib.sha256(to_json(x).encode()) for name, x in known.items()}
        self._facts = {name: x.hexdigest() for name, x in digests.items()} | model.fingerprints()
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
        with reading_hdf5(identity, "checkpoint", FORMAT_VERSION) as file:
            if file.attrs["version"] < FORMAT_VERSION:
                raise InputError(
                    f"an earlier release wrote the checkpoint {self._folder}: delete it"
                )
            self._check(json.loads(file["facts"][()]))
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

    def _check(self, facts: dict[str, Any]) -> None:
        differing = [
            name for name in facts | self._facts if facts.get(name) != self._facts.get(name)
        ]
        if differing:
            raise InputError(
                f"the checkpoint {self._folder} is from a job with a different "
                f"{listing(differing)}: delete it, or write somewhere else"
            )


def remove_checkpoint(folder: Path) -> None:
    """Delete a checkpoint's own files, and its folder unless that holds others."""
    if (folder / INFERENCE).is_dir():
        remove_checkpoint(folder / INFERENCE)
    for path in (*folder.glob("part-*.h5"), folder / "identity.h5"):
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


def _read(path: Path) -> dict[int, Outcome]:
    with reading_hdf5(path, "checkpoint", FORMAT_VERSION) as file:
        index = json.loads(file["index"][()])
        unread = {name: file[str(number)][()] for number, name in enumerate(index["names"])}

    def taken(name: str, shape: list[int]) -> np.ndarray:
        array, unread[name] = np.split(unread[name], [np.prod(shape, dtype=int)])
        return array.reshape(shape)

    return {
        int(sample): {name: taken(name, shape) for name, shape in entry.items()}
        for sample, entry in index["samples"].items()
    }
