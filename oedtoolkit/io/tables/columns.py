"""Named columns of text, taken as numbers, ids or flags with errors that give the line."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, filterfalse

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.io.tables.csv_files import unprotected

UNIT = re.compile(r"\(.*\)|\[.*\]")
GAPS = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_SUMMARIES = {"total", "totals", "subtotal", "grand total", "sum", "average", "mean"}
_YES = {"yes", "y", "true", "t", "x", "1", "1.0"}
_NO = {"no", "n", "false", "f", "", "-", "0", "0.0"}
_NUMBER = r"[-−+]?(?:(?:\d++\.?\d*+|\.\d+)([eE][-−+]?\d+)?|[1-9]\d?\d?([,'’ ]\d{3})+(\.\d*)?)"
_with_point = re.compile(_NUMBER).fullmatch
_with_comma = re.compile(_NUMBER.translate(str.maketrans(".,", ",."))).fullmatch
_is_doubtful = re.compile(r"[-−+]?[1-9]\d?\d?[.,]\d{3}").fullmatch
_AS_PYTHON = {".": str.maketrans("−", "-", ",'’ "), ",": str.maketrans("−,", "-.", ".'’ ")}


class Stored(str):
    """A workbook's number. Its point is in no doubt, and says nothing of the marks in text."""


def words(name: str, with_unit: bool = False) -> str:
    """A column's name without its case, punctuation and unit: "UTM_x (m)" gives "utm x"."""
    return " ".join(re.findall(r"[^\W_]+", (name if with_unit else UNIT.sub("", name)).casefold()))


def has_number(*cells: str) -> bool:
    """Whether any of the cells is a number, with a decimal point or a decimal comma."""
    return any(map(_with_point, cells)) or any(map(_with_comma, cells))


def _proven_marks(cells: Sequence[str]) -> set[str]:
    """The decimal marks without which one of the cells would not be a number."""
    cells = [cell for cell in cells if type(cell) is not Stored]
    tests = (".", _with_point, _with_comma), (",", _with_comma, _with_point)
    return {mark for mark, fits, other in tests if any(map(fits, filterfalse(other, cells)))}


@dataclass(frozen=True, repr=False)
class Table:
    """What `read_table` gives. Names match whatever their case, punctuation and bracketed unit."""

    source: str
    cells: dict[str, list[str]]  # By heading.
    lines: tuple[int, ...]  # Each row's line in the file.
    delimiter: str
    decimal: str | None  # The decimal mark, if the user stated it.

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def __repr__(self) -> str:
        return f"Table({self.source}: {len(self)} rows of {listing(self.columns)})"

    @property
    def columns(self) -> tuple[str, ...]:
        """The headings. One that the file leaves out is "column 3" or the like."""
        return tuple(self.cells)

    def heading(self, name: str) -> str:
        """That of the one column that a name matches."""
        if len(found := self._matches(name)) != 1:
            raise self.column_error(f"has {len(found) or 'no'} columns named {name!r}")
        return found[0]

    def text(self, name: str) -> list[str]:
        """A column's cells, without the space around them."""
        return list(map(unprotected, self.cells[self.heading(name)]))

    def without(self, names: Iterable[str]) -> "Table":
        """This table less some columns, so that they are not taken for others."""
        gone = set(map(self.heading, names))
        return replace(self, cells={x: cells for x, cells in self.cells.items() if x not in gone})

    def ids(self, name: str) -> list[str]:
        """A column of text in which no cell is empty or repeated."""
        row_of: dict[str, int] = {}
        for row, cell in enumerate(self.text(name)):
            if not cell or cell.casefold().rstrip(":") in _SUMMARIES:
                cause = f"{cell!r} sums up other rows" if cell else "the id is empty"
                raise self.cell_error(row, name, f"{cause}: delete the row, or give it an id")
            if (first := row_of.setdefault(cell, row)) != row:
                raise self.cell_error(row, name, f"{cell!r} is also on line {self.lines[first]}")
        return list(row_of)

    def numbers(
        self, names: str | Sequence[str], empty: float | None = None, money: bool = False
    ) -> Floats:
        """One column, (rows,), or several, (rows, names). `empty` stands for gaps, such as NA."""
        if not isinstance(names, str):
            return np.column_stack([self.numbers(name, empty, money) for name in names])
        cells = self.cells[self.heading(names)]
        decimal = self.decimal or self._decimal_mark(names, money)
        cells = [cell.replace(".", decimal) if type(cell) is Stored else cell for cell in cells]
        fits = _with_point if decimal == "." else _with_comma
        text = "\n".join([cell if fits(cell) else "nan" for cell in cells])  # One text is quicker.
        values = np.array(text.translate(_AS_PYTHON[decimal]).split(), dtype=np.float64)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            if empty is None or cells[row].casefold() not in GAPS:
                cause = f"{repr(cells[row]) if cells[row] else 'an empty cell'} is not a number"
                mark = f" with the decimal mark {decimal!r}" if has_number(cells[row]) else ""
                raise self.cell_error(row, names, f"{cause}{mark}: correct it, or delete the row")
            values[row] = empty
        return values

    def flags(self, name: str) -> NDArray[np.bool_]:
        """A column of yes or no, true or false, 1 or 0, x or nothing; (rows,)."""
        for row, cell in enumerate(cells := self.text(name)):
            if cell.casefold() not in _YES and cell.casefold() not in _NO:
                raise self.cell_error(row, name, f"write yes or no, not {cell!r}")
        return np.array([cell.casefold() in _YES for cell in cells])

    def only(self, columns: list[str], what: str, argument: str) -> str:
        """The one column that could hold `what`. If there are more, the user must choose."""
        if len(columns) > 1:
            advice = f"choose with {argument}=" if argument else "keep one by that name"
            choices = " or ".join(map(repr, columns))
            raise self.column_error(f"could have {what} in {choices}: {advice}")
        return columns[0]

    def cell_error(self, row: int, name: str, cause: str) -> InputError:
        """An error that says where the cell is."""
        return InputError(f"{self.source}, line {self.lines[row]}, column {name!r}: {cause}")

    def column_error(self, cause: str) -> InputError:
        """An error that lists the columns."""
        names = listing(map(repr, self.columns), 30)
        return InputError(f"{self.source} {cause}" + f"; the columns are {names}" * bool(names))

    def _matches(self, name: str) -> list[str]:
        if name in self.cells:
            return [name]
        with_unit = bool(UNIT.search(name))  # Asking for "depth (m)" must not give "depth (ft)".
        return [x for x in self.cells if words(x, with_unit) == words(name, with_unit)]

    @cached_property
    def _marks(self) -> set[str]:
        return _proven_marks([*chain(*self.cells.values())])

    def _decimal_mark(self, name: str, money: bool) -> str:
        """The mark that a column's numbers use. 1,234 and 1.234 need the support of others."""
        marks = _proven_marks(cells := self.cells[self.heading(name)])
        doubtful = [cell for cell in filter(_is_doubtful, cells) if type(cell) is not Stored]
        if doubtful and not marks:
            marks = {"."} if self.delimiter == "," else self._marks
            marks = marks | self._marks if money else marks
        decimal = "," if marks == {","} else "."
        groups_digits = doubtful and (money or re.search(r"[.,]\d{3}[.,]", " ".join(cells)))
        for cell in doubtful:
            if len(marks) != 1 or not (decimal in cell or groups_digits):
                point, comma = (cell.translate(_AS_PYTHON[mark]) for mark in ".,")
                cause = f"{cell!r} is {point} with decimal='.' and {comma} with decimal=','"
                raise self.cell_error(cells.index(cell), name, f"{cause}: give one of them")
        return decimal
