"""Opening whatever the toolkit saved."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from oedtoolkit.design.study.study import Study
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.hdf5 import stored_kind
from oedtoolkit.workflows.plans import Plan

if TYPE_CHECKING:
    from oedtoolkit.surrogate.model import Surrogate


def load(path: FilePath, device: str = "auto") -> Plan | Study | Dataset | Surrogate:
    """The plan in a folder, or the study, dataset or surrogate in a file. Not collective.

    Loading runs no code from them. A surrogate is put on `device`: "auto", "cpu" or "cuda".
    """
    if Path(path).is_dir():
        return Plan.load(path)
    if _holds_tensors(path):
        from oedtoolkit.surrogate.model import Surrogate

        return Surrogate.load(path, device)
    return Dataset.load(path) if stored_kind(path) == "dataset" else Study.load(path)


def _holds_tensors(path: FilePath) -> bool:
    """Whether a file starts as safetensors files do, with a length and then JSON."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(10)[8:] == b'{"'
