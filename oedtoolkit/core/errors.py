"""The errors that the toolkit raises on purpose, and its warnings."""

import contextlib
import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path


class OEDError(Exception):
    """An error whose message names its cause. A collective call raises it on every rank."""


class InputError(OEDError, ValueError):
    """A problem, file or argument that cannot be used as given."""


class MisfitError(InputError):
    """Readings that the model cannot explain, even at the noisiest allowed setting."""


class ConvergenceError(OEDError, RuntimeError):
    """A solve, search or chain that did not converge, and so has no result."""


class NoLogarithmError(InputError):
    """A logarithmic forecast that is not positive."""


NO_VALUE = (ConvergenceError, NoLogarithmError)
"""The errors that one unlucky draw can cause. Any other, such as a lack of memory, ends the run."""


class InputWarning(UserWarning):
    """An input that was used, but not quite as given."""


_said = ContextVar[list[str] | None]("warnings", default=None)


@contextlib.contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """Within this block, also keep each distinct warning, so that results can repeat it."""
    token = _said.set(notes)
    try:
        yield
    finally:
        _said.reset(token)


def warn(message: str) -> None:
    """Give an `InputWarning` at the user's own line, unless there is nothing to say."""
    if message:
        if (notes := _said.get()) is not None and message not in notes:
            notes.append(message)
        # A dataclass's __init__ is in the file "<string>", and some decorators are in contextlib.
        ours = (
            f"{Path(__file__).parents[1]}{os.sep}",
            "<str",
            contextlib.__file__.removesuffix(".py"),
        )
        warnings.warn(message, InputWarning, stacklevel=2, skip_file_prefixes=ours)


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items for a message, with a count of the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(number: int, noun: str) -> str:
    """Such as "1 site" or "2,000 sites"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def check_choice(value: str, choices: Collection[str], what: str) -> None:
    """Refuse a `value` that is not among `choices`."""
    if value not in choices:
        raise InputError(f"{what} must be one of {listing(map(repr, choices), 20)}, not {value!r}")
