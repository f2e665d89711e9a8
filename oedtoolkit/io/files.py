"""Files that appear whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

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
        with scratch.open("r+b") as written:  # Windows syncs only what is open for writing.
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def replacing_files(folder: FilePath, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder, whose files take the place of all the `names` in `folder`.

    Every old file goes before any new one arrives, so a kill cannot leave a mixture. The first name
    goes first and arrives last: while it is there, the set is whole.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        yield Path(scratch)
        for name in names:
            with suppress(FileNotFoundError):
                Path(folder, name).rename(Path(scratch, f"old {name}"))
        for name in reversed(names):
            if Path(scratch, name).exists():
                Path(scratch, name).replace(Path(folder, name))


def claim(paths: Iterable[Path], force: bool) -> None:
    """Before any work, make sure that files can be written, and replace none unasked."""
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder, where a file is to be written: name a file")
        refuse_to_replace(path, force)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise InputError(f"cannot write into {path.parent}: {error.strerror}") from error


def refuse_to_replace(path: Path, force: bool) -> None:
    """Raise if there is a file or a folder, unless `force` allows it to go."""
    if path.exists() and not force:
        raise InputError(
            f"{path} exists: write somewhere else, or replace it with --force (force=True)"
        )


def check_version(path: FilePath, kind: str, found: int, newest: int) -> None:
    """Refuse a file that a later release wrote in a newer format."""
    if found > newest:
        raise InputError(
            f"{path} has {kind} format {found}, and this oedtoolkit reads up to {newest}: "
            "upgrade it"
        )
