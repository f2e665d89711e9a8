"""What a job shows, from one rank, and how it ends when something goes wrong."""

from __future__ import annotations

import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from oedtoolkit.cli.options import with_flags
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.core.errors import InputWarning, OEDError
from oedtoolkit.core.progress import Clock, Lines, duration, silent
from oedtoolkit.core.reporting import reporting
from oedtoolkit.parallel.ending import report_failure
from oedtoolkit.parallel.launcher import launched_world
from oedtoolkit.parallel.memory import describe_exhaustion

if TYPE_CHECKING:
    from oedtoolkit.core.progress import Progress


def is_root() -> bool:
    """Whether this is the rank that prints and writes."""
    world = launched_world()
    return world is None or world.rank == 0


@contextmanager
def job() -> Iterator[None]:
    """End every rank with status 1 if any fails, and print the cause once. Collective."""
    try:
        with _plain_warnings():
            yield
    except Exception as error:
        expected = isinstance(error, OEDError | OSError)
        # No flag can mend a mistake in the user's own Python file.
        steps = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
        cause = str(error) if build_problem.__code__ in steps else with_flags(str(error))
        message = f"error: {cause}" if expected else traceback.format_exc()
        if isinstance(error, MemoryError):
            message = f"error: {describe_exhaustion(error)}"
        report_failure(launched_world(), _printable(message, sys.stderr))
        raise SystemExit(1) from None


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print the toolkit's own warnings from one rank, with no file or line of code."""
    usual = warnings.showwarning

    def plainly(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if not issubclass(category, InputWarning):
            usual(message, category, *where)
        elif is_root():
            print(_printable(f"note: {message}", sys.stderr), file=sys.stderr, flush=True)

    with warnings.catch_warnings():
        warnings.showwarning = plainly  # type: ignore[assignment]
        yield


def show(result: object, written_to: object = None) -> None:
    """Print a result from one rank, and where it was written."""
    if is_root():
        text = f"{result}\nWrote the results to {written_to}" if written_to else str(result)
        print(_printable(text, sys.stdout), flush=True)


def _printable(text: str, stream: TextIO) -> str:
    """With escapes for what the stream cannot encode, and for codes that a terminal would obey."""
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda code: f"\\x{ord(code[0]):02x}", text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


@contextmanager
def progress() -> Iterator[Progress]:
    """The display of a job's stages, and of the slow steps in building its problem."""
    with _display() as shown, reporting(shown):
        yield shown


@contextmanager
def _display() -> Iterator[Progress]:
    """Bars on a terminal, and occasional plain lines in a log, from one rank."""
    if not (is_root() and sys.stderr.isatty()):
        yield Lines() if is_root() else silent
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn

    # Rich's own estimate starts again whenever the total changes, as a search's often does.
    columns = (BarColumn(), TaskProgressColumn(), MofNCompleteColumn(), "{task.fields[left]}")
    with Progress("{task.description}", *columns, console=Console(stderr=True)) as bars:
        tasks, clock = {}, Clock()

        def update(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task, left="")
            seconds = clock.left(task, done, total)
            left = f"about {duration(max(seconds, 1))} left" if seconds else ""
            bars.update(tasks[task], completed=done, total=total, left=left)

        yield update
