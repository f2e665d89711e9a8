"""What a job shows, from one rank, and how it ends when something goes wrong."""

from __future__ import annotations

import os
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from oedtoolkit.core.errors import OEDError
from oedtoolkit.parallel.ending import report_failure

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from oedtoolkit.core.protocols import Progress

# Set by the launchers of MPICH, Open MPI and Slurm.
RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
SECONDS_BETWEEN_LINES = 10.0


def launched_world() -> Intracomm | None:
    """COMM_WORLD under an MPI launcher. Otherwise None, and mpi4py need not be installed."""
    if not any(name in os.environ for name in RANK_VARIABLES):
        return None
    if find_spec("mpi4py") is None:
        # Slurm sets them for a lone task too, as on a GPU node with only the surrogate.
        if any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES):
            raise SystemExit("error: several ranks need mpi4py: install it, or start one task")
        return None
    from mpi4py import MPI

    return MPI.COMM_WORLD


def is_root() -> bool:
    """Whether this is the rank that prints and writes."""
    world = launched_world()
    return world is None or world.rank == 0


def once(action: Callable[[], object]) -> None:
    """Do something on one rank, and raise its error on all. Collective."""
    from oedtoolkit.parallel.collectives import on_root

    world = launched_world()
    action() if world is None else on_root(world, action)


@contextmanager
def job() -> Iterator[None]:
    """End every rank with status 1 if any fails, and print the cause once. Collective."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, OEDError | OSError)
        report_failure(launched_world(), f"error: {error}" if expected else traceback.format_exc())
        raise SystemExit(1) from None


@contextmanager
def resumable(folder: Path) -> Iterator[Path]:
    """A checkpoint's folder, which is removed once it holds nothing of use. Collective."""
    try:
        yield folder
    except Exception:
        if is_root() and not any(folder.glob("part-*")):
            shutil.rmtree(folder, ignore_errors=True)
        raise
    once(lambda: shutil.rmtree(folder, ignore_errors=True))


def say(text: str = "") -> None:
    """Print a line from one rank."""
    if is_root():
        print(text, flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table from one rank. Cells are shown as they are, never read as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if is_root():
        Console(width=None if sys.stdout.isatty() else 160).print("", table, "")


@contextmanager
def progress() -> Iterator[Progress]:
    """Bars on a terminal, and occasional plain lines in a log, from one rank."""
    if not (is_root() and sys.stderr.isatty()):
        yield _Lines()
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True)) as bars:
        tasks = {}

        def update(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

        yield update


class _Lines:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}
        self._speaks = is_root()

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        overdue = now - self._last.setdefault(task, now) > SECONDS_BETWEEN_LINES
        if self._speaks and (overdue or done == total):
            print(f"{task}: {done}/{total}", file=sys.stderr, flush=True)
            self._last[task] = now
