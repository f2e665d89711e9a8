"""What PEST's text files share: comments, Fortran's numbers, and the names of other files."""

import re
from pathlib import Path

from oedtoolkit.core.errors import InputError

_COMMENT = re.compile(r"(^|\s|(?<=\+\+))[#~].*")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,]+)""")
# Fortran writes 1.0D+00, and leaves the letter out of a long exponent, as in 1.0-100.
_EXPONENT = re.compile(r"(?<=[\d.])([dD]|(?=[-+]))")


def content(path: Path) -> bytes:
    """A file's, or an error that names it."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def text_of(path: Path) -> str:
    """Names and numbers are ASCII, so the encoding of a comment does not matter."""
    return content(path).decode("utf-8-sig", "replace")


def lines_of(path: Path) -> dict[str, str]:
    """Those that hold more than a comment, each by where it is, such as "case.pst, line 3"."""
    stripped = (_COMMENT.sub("", line).strip() for line in text_of(path).splitlines())
    return {f"{path}, line {n}": line for n, line in enumerate(stripped, 1) if line}


def items(line: str) -> list[str]:
    """Those between spaces or commas. One in quotes may hold either."""
    return ["".join(groups) for groups in _ITEM.findall(line)]


def number(text: str, where: object) -> float:
    """One as Fortran writes it."""
    try:
        return float(_EXPONENT.sub("e", text))
    except ValueError:
        raise InputError(f"{where}: {text!r} is not a number") from None


def beside(path: Path, name: str) -> Path:
    """A file that another names, perhaps on Windows, whose paths have any case and backslashes."""
    found = path.parent
    for part in Path(name.replace("\\", "/")).parts:
        alike = (each for each in found.glob("*") if each.name.lower() == part.lower())
        found = found / part if (found / part).exists() else min(alike, default=found / part)
    return found
