"""Numbers as people write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable

DECIMAL_MARKS = (".", ",")


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}'’\s]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-−+]?(?:{digits})(?:[eE][-−+]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_AS_PYTHON = {".": str.maketrans("−", "-", ",'’"), ",": str.maketrans("−,", "-.", ".'’")}


def parse(text: str, decimal: str) -> float | None:
    """The finite number that `text` spells with that decimal mark, if it spells one."""
    if not _NUMBER[decimal].fullmatch(text):
        return None
    value = float("".join(text.split()).translate(_AS_PYTHON[decimal]))
    return value if math.isfinite(value) else None


def possible_marks(text: str) -> list[str]:
    """The decimal marks with which `text` is a number: both for 12 and 1,234, none for a word."""
    return [mark for mark in DECIMAL_MARKS if _NUMBER[mark].fullmatch(text)]


def proven_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks without which one of the texts would not be a number."""
    return {marks[0] for marks in map(possible_marks, texts) if len(marks) == 1}
