"""Progress of work that takes no `progress=`, such as building a prior or compiling a form.

Such work tells whichever `Progress` is in force, and only once it has proved slow. Not collective.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from threading import Event, Timer
from typing import Any

from oedtoolkit.core.progress import Progress, silent

QUIET_SECONDS = 0.5

_in_force = ContextVar[Progress]("progress", default=silent)


@contextmanager
def reporting(progress: Progress) -> Iterator[Progress]:
    """Within this block, tell `progress` of the slow steps in building a problem."""
    token = _in_force.set(progress)
    try:
        yield progress
    finally:
        _in_force.reset(token)


def reports[**P, T](verb: Callable[P, T]) -> Callable[P, T]:
    """Put a verb's `progress=` in force while it runs, for what is built on first use."""

    @wraps(verb)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        given: Any = options.get("progress")
        with reporting(_in_force.get() if given is None or given is silent else given):
            return verb(*arguments, **options)

    return run


class Tally:
    """A task that can be counted, in units of about equal time."""

    def __init__(self, task: str, total: int) -> None:
        self._task, self._done, self._total = task, 0, total
        self._progress, self._due = _in_force.get(), time.monotonic() + QUIET_SECONDS

    def add(self, units: int) -> None:
        """Count work that has been done."""
        self._done += units
        if time.monotonic() >= self._due:
            self._progress(self._task, self._done, self._total)


@contextmanager
def step(task: str, slow: bool = False) -> Iterator[None]:
    """A task that cannot be counted. It is told of as 0 of 1, and then as 1 of 1.

    Args:
        slow: Whether to tell of it at once. A timer cannot, if the work keeps Python's lock.
    """
    if (progress := _in_force.get()) is silent:
        yield
        return
    told = Event()

    def tell() -> None:
        told.set()
        progress(task, 0, 1)

    timer = Timer(QUIET_SECONDS, tell)
    if slow:
        tell()
    else:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
    if told.is_set():
        progress(task, 1, 1)
