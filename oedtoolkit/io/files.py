"""Files that appear whole or not at all, and that say what they hold."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import h5py

from oedtoolkit.core.errors import InputError

type FilePath = str | PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A scratch path beside `path` that takes its place if the block ends without error."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        # Without this, a crash of the machine could leave the new name on an empty file.
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def writing_hdf5(path: FilePath, kind: str, version: int) -> Iterator[h5py.File]:
    """A new HDF5 file, marked as version `version` of a `kind`, such as "study"."""
    # HDF5 crashes when a disk fills under it, so it writes to memory.
    image = io.BytesIO()
    with h5py.File(image, "w", track_order=True) as file:
        file.attrs.update(oedtoolkit=kind, version=version)
        yield file
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


@contextmanager
def reading_hdf5(path: FilePath, kind: str, version: int) -> Iterator[h5py.File]:
    """A file from `writing_hdf5`. Damaged, foreign and newer files are refused by name."""
    if (found := stored_kind(path)) != kind:
        raise InputError(f"{path} holds a {found}, not a {kind}")
    try:
        with h5py.File(path, "r") as file:
            if file.attrs["version"] > version:
                raise InputError(
                    f"{path} has {kind} format {file.attrs['version']}, and this oedtoolkit reads "
                    f"up to {version}: upgrade it"
                )
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def stored_kind(path: FilePath) -> str:
    """The `kind` with which an HDF5 file was written."""
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}")
    try:
        with h5py.File(path, "r") as file:
            return str(file.attrs["oedtoolkit"])
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged, or was not written by oedtoolkit: {error}") from error
