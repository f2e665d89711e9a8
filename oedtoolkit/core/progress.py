"""How a long job says how far it has come."""

import sys
import time
from collections.abc import Callable

type Progress = Callable[[str, int, int], None]
"""Told what is being counted, how many are done, and how many there are expected to be."""

FIRST_LINE_SECONDS, SECONDS_BETWEEN_LINES = 1.0, 10.0


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""


class Meter:
    """Tells a `Progress` of a task made of named parts, whose sizes can only be estimated."""

    def __init__(self, progress: Progress = silent, task: str = "") -> None:
        self._progress, self._task, self._done = progress, task, 0
        self._left: dict[str, float] = {}

    def expect(self, **steps: float) -> None:
        """Say how many steps these parts still have to go."""
        self._left |= steps

    def advance(self, part: str) -> None:
        """Count one step. A part that overruns is never quite finished."""
        left = self._left.get(part, 0.0)
        self._left[part], self._done = max(left - 1, 0.99 * left), self._done + 1
        expected = max(sum(self._left.values()), self._done / 20)
        self._progress(self._task, self._done, self._done + 1 + int(expected))

    def finish(self) -> None:
        """End the task, if it had any steps."""
        if self._done:
            self._progress(self._task, self._done, self._done)


class Clock:
    """How long tasks still have to run, at their mean rate since they were first told of."""

    def __init__(self) -> None:
        self._first: dict[str, tuple[float, int]] = {}

    def left(self, task: str, done: int, total: int) -> float | None:
        """The seconds left, once any work has been timed."""
        now = time.monotonic()
        # A count that falls is that of a new task with the same name.
        if task not in self._first or done < self._first[task][1]:
            self._first[task] = now, done
        started, resumed_at = self._first[task]
        if done == total:
            del self._first[task]
        return (now - started) * (total - done) / (done - resumed_at) if done > resumed_at else None


class Lines:
    """The `Progress` of a log: a line with the time left after a second, and then now and again.

    Args:
        ends: Whether a task that was too short for such a line gets one at its end, as others do.
    """

    def __init__(self, ends: bool = True) -> None:
        self._ends, self._clock = ends, Clock()
        self._ended, self._shown = set[str](), set[str]()
        self._due: dict[str, float] = {}

    def __call__(self, task: str, done: int, total: int) -> None:
        now, left = time.monotonic(), self._clock.left(task, done, total)
        if done == total:
            if task in self._shown or (self._ends and task not in self._ended):
                print(f"{task}: {done}/{total}", file=sys.stderr, flush=True)
            self._ended.add(task)
            self._shown.discard(task)
            self._due.pop(task, None)
        elif total == 1 and self._ends:  # It cannot be counted, and nothing more may come for long.
            print(f"{task}: started", file=sys.stderr, flush=True)
        elif now > self._due.setdefault(task, now + FIRST_LINE_SECONDS) and left is not None:
            self._due[task] = now + SECONDS_BETWEEN_LINES
            self._shown.add(task)
            line = f"{task}: {done}/{total}, about {duration(max(left, 1))} left"
            print(line, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """Such as "40 s", "12 min" or "3 h"."""
    for unit, length in {"days": 86_400, "h": 3_600, "min": 60}.items():
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
