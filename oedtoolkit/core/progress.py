"""How a long job says how far it has come."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], None]
"""Told what is being counted, how many are done, and how many there are."""


def silent(task: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
