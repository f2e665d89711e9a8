"""HDF5 files that say what they hold, and trees of arrays in them."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from oedtoolkit.core.errors import InputError
from oedtoolkit.io.files import FilePath, check_version, replacing


def write_tree(group: h5py.Group, tree: Mapping[str, Any]) -> None:
    """Store dicts as groups, and arrays and texts as datasets. None is left out."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            write_tree(group.create_group(name, track_order=True), value)
        elif value is not None:
            group[name] = value


def read_tree(node: h5py.Group | h5py.Dataset) -> Any:
    """What `write_tree` stored."""
    if isinstance(node, h5py.Group):
        return {name: read_tree(child) for name, child in node.items()}
    return (node.asstr() if h5py.check_string_dtype(node.dtype) else node)[()]


class _Image:
    """A file in memory. If that runs out, it drops what follows, as an error would crash HDF5."""

    def __init__(self) -> None:
        self._file, self.lost = io.BytesIO(), False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, data: memoryview) -> int:
        try:
            return len(data) if self.lost else self._file.write(data)
        except MemoryError:  # A BytesIO that cannot grow closes itself.
            self._file, self.lost = io.BytesIO(), True
            return len(data)


@contextmanager
def writing_hdf5(path: FilePath, kind: str, version: int) -> Iterator[h5py.File]:
    """A new HDF5 file, marked as version `version` of a `kind`, such as "study"."""
    # HDF5 crashes when a disk fills under it, so it writes to memory.
    image = _Image()
    with h5py.File(image, "w", track_order=True) as file:
        file.attrs.update(oedtoolkit=kind, version=version)
        yield file
    if image.lost:
        raise MemoryError(f"there is no room to make the {kind}'s file")
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


@contextmanager
def reading_hdf5(path: FilePath, kind: str, version: int) -> Iterator[h5py.File]:
    """A file from `writing_hdf5`. Damaged, foreign and newer files are refused by name."""
    if (found := stored_kind(path)) != kind:
        raise InputError(f"{path} holds a {found}, not a {kind}")
    try:
        with unlocked(path) as file:
            check_version(path, kind, file.attrs["version"], version)
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def stored_kind(path: FilePath) -> str:
    """The `kind` with which an HDF5 file was written."""
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}")
    try:
        with unlocked(path) as file:
            return str(file.attrs["oedtoolkit"])
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (OSError, KeyError) as error:
        raise InputError(f"{path} is damaged, or was not written by oedtoolkit: {error}") from error


@contextmanager
def unlocked(path: FilePath) -> Iterator[h5py.File]:
    """Locks often fail on NFS and Lustre, and a file that is never changed needs none."""
    # `locking=False` would be refused if the user's own code had the file open too.
    with Path(path).open("rb") as stream, h5py.File(stream, "r") as file:
        yield file
