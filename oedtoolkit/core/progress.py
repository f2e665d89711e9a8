"""How a long job says how far it has come."""

import sys
import time
from collections.abc import Callable

type Progress = Callable[[str, int, int], None]
"""Told what is being counted, how many are done, and how many there are expected to be."""

SECONDS_BETWEEN_LINES = 10.0


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Lines:
    """The `Progress` of a log: an occasional line with the time left, and one at a task's end.

    Args:
        ends: Whether a task that was too short for the first kind of line gets the second.
    """

    def __init__(self, ends: bool = True) -> None:
        self._ends, self._ended = ends, set[str]()
        self._first: dict[str, tuple[float, int]] = {}
        self._last: dict[str, float] = {}

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        started, resumed_at = self._first.setdefault(task, (now, done))
        if done == total and task not in self._ended and (self._ends or task in self._last):
            self._ended.add(task)
            print(f"{task}: {done}/{total}", file=sys.stderr, flush=True)
        elif (
            resumed_at < done < total
            and now - self._last.get(task, started) > SECONDS_BETWEEN_LINES
        ):
            self._last[task] = now
            left = duration((now - started) * (total - done) / (done - resumed_at))
            print(f"{task}: {done}/{total}, about {left} left", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """Such as "40 s", "12 min" or "3 h"."""
    for unit, length in {"days": 86_400, "h": 3_600, "min": 60}.items():
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
