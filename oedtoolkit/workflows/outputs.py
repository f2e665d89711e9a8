"""Where a job's results go: claimed before the work, and written by one rank after it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from oedtoolkit.io.checkpoints import PROVISIONAL, Checkpoint, Journal, digest, remove_checkpoint
from oedtoolkit.io.files import FilePath, claim
from oedtoolkit.parallel.collectives import large, on_root
from oedtoolkit.parallel.launcher import launched_world

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Output:
    """A verb's `out`, `force` and `comm`. With no `out`, it does nothing. Collective."""

    def __init__(self, out: FilePath | None, force: bool, comm: Intracomm | None = None) -> None:
        self.path, self._force = None if out is None else Path(out), force
        self._comm = None if out is None else comm or launched_world()
        self._is_root = self._comm is None or self._comm.rank == 0

    def claim(self, names: Iterable[str] = ("",)) -> None:
        """Refuse at once if these files of the folder, or else the file, cannot be written."""
        self.claim_these(lambda path: [path / name for name in names])

    def claim_these(self, files: Callable[[Path], list[Path]]) -> None:
        """As `claim`, for files that depend on what is there already."""
        self.write(lambda path: claim(files(path), self._force))

    def claim_for(self, job: str, checkpoint: str, names: Sequence[str]) -> None:
        """As `claim`, but what this same `job` wrote provisionally before it stopped may go.

        The first of the `names` shows whether the files are still those.
        """

        def claimed(path: Path) -> None:
            mark = path / checkpoint / PROVISIONAL
            resumed = mark.is_file() and mark.read_text() == _mark(job, path / names[0])
            claim([path / name for name in names], self._force or resumed)

        self.write(claimed)

    def write_provisional(
        self, job: str, checkpoint: str, first: str, action: Callable[[Path], object]
    ) -> None:
        """As `write`, with a mark in the folder `checkpoint` that `claim_for` looks for."""
        self.write(action)
        self.write(
            lambda path: (path / checkpoint / PROVISIONAL).write_text(_mark(job, path / first))
        )

    def journal(self, folder: Path | None) -> Journal:
        """One that is kept within a checkpoint's folder, if there is one."""
        if folder is None:
            return Journal()
        kept = Checkpoint(folder / "search", None, {})
        stored = on_root(self._comm, kept.resume)
        stored = large(self._comm).bcast(stored) if self._comm else stored
        return Journal(stored, kept if self._is_root else None)

    def write(self, action: Callable[[Path], object]) -> None:
        """Call `action` with the path on one rank, and raise its error on all."""
        if path := self.path:
            on_root(self._comm, lambda: action(path))

    def is_with(self, group: Intracomm) -> bool:
        """Whether the rank that writes is among a group of ranks, such as those of one mesh."""
        return any(group.allgather(self._is_root))

    @contextmanager
    def checkpoint(self, place: Callable[[Path], Path], used: bool = True) -> Iterator[Path | None]:
        """The folder `place(path)`, which is removed once it holds nothing of use.

        One that is not `used` is left alone, since it may be another job's.
        """
        if not used:
            yield None
            return
        folder = self.path and place(self.path)
        try:
            yield folder
        except Exception:
            # Not collective, since the other ranks may not have failed.
            if folder and self._is_root and not any(folder.rglob("part-*")):
                remove_checkpoint(folder)
            raise
        self.write(lambda path: remove_checkpoint(place(path)))


def _mark(job: str, result: Path) -> str:
    return digest([job, result.read_bytes().hex() if result.is_file() else None])
