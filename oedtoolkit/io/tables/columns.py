"""Named columns of text, taken as numbers, ids or flags with errors that give the line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.io.tables.csv_files import unprotected

UNIT = re.compile(r"\(.*\)|\[.*\]")
GAPS = {"", "-", "na", "n/a", "#n/a", "nan", "null"}
_SUMMARIES = {"total", "totals", "subtotal", "grand total", "sum", "average", "mean"}
_FLAGS = dict.fromkeys(("yes", "y", "true", "t", "x", "1", "1.0"), True)
_FLAGS |= dict.fromkeys(("no", "n", "false", "f", "", "0", "0.0"), False)
# For speed, a column is searched as one text, with a NUL on both sides of each cell.
_NUMBER = {
    mark: rf"[-−+]?(?:(?:\d++[{mark}]?\d*+|[{mark}]\d++)(?:[eE][-−+]?\d+)?"
    rf"|[1-9]\d{{0,2}}(?:[{thousands}'’ ]\d{{3}})+(?:[{mark}]\d*)?)(?=\0)"
    for mark, thousands in (".,", ",.")
}
_ANY_NUMBER = re.compile(rf"\0(?:{'|'.join(_NUMBER.values())})")
_AS_PYTHON = {".": str.maketrans("−", "-", ",'’ "), ",": str.maketrans("−,", "-.", ".'’ ")}


def words(name: str, with_unit: bool = False) -> str:
    """A column's name without its case, punctuation and unit: "UTM_x (m)" gives "utm x"."""
    return " ".join(re.findall(r"[^\W_]+", (name if with_unit else UNIT.sub("", name)).casefold()))


def has_number(*cells: str) -> bool:
    """Whether any of the cells is a number, with a decimal point or a decimal comma."""
    return bool(_ANY_NUMBER.search("\0".join(("", *cells, ""))))


def _proven_marks(text: str) -> set[str]:
    """The decimal marks without which one of the cells would not be a number."""
    return {a for a, b in (".,", ",.") if re.search(rf"\0(?!{_NUMBER[b]}){_NUMBER[a]}", text)}


@dataclass(frozen=True, repr=False)
class Table:
    """What `read_table` gives. Names match whatever their case, punctuation and bracketed unit."""

    source: str
    cells: Sequence[tuple[str, Sequence[str]]]  # Under each name, which may be "column 3".
    lines: tuple[int, ...]  # Each row's line in the file.
    delimiter: str
    decimal: str | None  # The decimal mark, if the user stated it.

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def __repr__(self) -> str:
        return f"Table({self.source}: {len(self)} rows of {listing(self.columns)})"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names in the header."""
        return tuple(name for name, _ in self.cells)

    def column(self, name: str) -> tuple[str, Sequence[str]]:
        """The heading and the cells of the one column that a name matches."""
        if len(positions := self._positions(name)) != 1:
            raise self.column_error(f"has {len(positions) or 'no'} columns named {name!r}")
        return self.cells[positions[0]]

    def text(self, name: str) -> list[str]:
        """A column's cells, without the space around them."""
        return list(map(unprotected, self.column(name)[1]))

    def without(self, names: Sequence[str]) -> "Table":
        """This table less some columns, so that they are not taken for others."""
        gone = {place for name in names for place in self._positions(name)}
        return replace(self, cells=[x for place, x in enumerate(self.cells) if place not in gone])

    def ids(self, name: str) -> list[str]:
        """A column of text in which no cell is empty or repeated."""
        row_of: dict[str, int] = {}
        for row, cell in enumerate(self.text(name)):
            if not cell:
                raise self.cell_error(row, name, "the id is empty")
            if cell.casefold().rstrip(":") in _SUMMARIES:
                raise self.cell_error(row, name, f"{cell!r} sums up other rows: delete the row")
            if (first := row_of.setdefault(cell, row)) != row:
                raise self.cell_error(row, name, f"{cell!r} is also on line {self.lines[first]}")
        return list(row_of)

    def numbers(
        self, names: str | Sequence[str], empty: float | None = None, money: bool = False
    ) -> Floats:
        """One column, (rows,), or several, (rows, names). `empty` stands for gaps, such as NA."""
        if not isinstance(names, str):
            return np.column_stack([self.numbers(name, empty, money) for name in names])
        text = "\0".join(("", *(cells := self.column(names)[1]), ""))
        decimal = self.decimal or self._decimal_mark(names, text, money)
        text = re.sub(rf"\0(?!{_NUMBER[decimal]})[^\0]*(?=\0)", "\0nan", text)
        values = np.array(text.translate(_AS_PYTHON[decimal]).split("\0")[1:-1], dtype=np.float64)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            if empty is None or cells[row].casefold() not in GAPS:
                cause = f"{repr(cells[row]) if cells[row] else 'an empty cell'} is not a number"
                cause += f" with the decimal mark {decimal!r}" * has_number(cells[row])
                cause += ", but a formula with no saved result" * cells[row].startswith("=")
                raise self.cell_error(row, names, f"{cause}: correct it, or delete the row")
            values[row] = empty
        return values

    def flags(self, name: str) -> NDArray[np.bool_]:
        """A column of yes or no, true or false, 1 or 0, x or nothing; (rows,)."""
        flags = [_FLAGS.get(cell.casefold()) for cell in self.text(name)]
        if None in flags:
            row = flags.index(None)
            raise self.cell_error(row, name, f"write yes or no, not {self.text(name)[row]!r}")
        return np.array(flags)

    def only(self, columns: list[str], what: str, argument: str) -> str:
        """The one column that could hold `what`. If there are more, the user must choose."""
        if len(columns) > 1:
            choices = " or ".join(map(repr, columns))
            raise self.column_error(f"could have its {what} in {choices}: choose with {argument}=")
        return columns[0]

    def cell_error(self, row: int, name: str, cause: str) -> InputError:
        """An error that says where the cell is."""
        return InputError(f"{self.source}, line {self.lines[row]}, column {name!r}: {cause}")

    def column_error(self, cause: str) -> InputError:
        """An error that lists the columns."""
        names = listing(map(repr, self.columns), 30)
        return InputError(f"{self.source} {cause}" + f"; the columns are {names}" * bool(names))

    @cached_property
    def _index(self) -> dict[object, list[int]]:
        index: dict[object, list[int]] = {}
        for place, name in enumerate(self.columns):
            for key in (name, (False, words(name)), (True, words(name, with_unit=True))):
                index.setdefault(key, []).append(place)
        return index

    def _positions(self, name: str) -> list[int]:
        with_unit = bool(UNIT.search(name))  # Asking for "depth (m)" must not give "depth (ft)".
        return self._index.get(name) or self._index.get((with_unit, words(name, with_unit)), [])

    @cached_property
    def _marks(self) -> set[str]:
        return _proven_marks("".join("\0".join(("", *cells, "")) for _, cells in self.cells))

    def _decimal_mark(self, name: str, text: str, money: bool) -> str:
        """The mark that a column's numbers use. 1,234 and 1.234 need the support of others."""
        marks, doubtful = (
            _proven_marks(text),
            re.findall(r"\0([-−+]?[1-9]\d?\d?[.,]\d{3})(?=\0)", text),
        )
        if doubtful and not marks:
            marks = {"."} if self.delimiter == "," else self._marks
            marks = marks | self._marks if money else marks
        decimal = "," if marks == {","} else "."
        groups_digits = doubtful and (money or re.search(r"[.,]\d{3}[.,]", text))
        for cell in doubtful:
            if len(marks) != 1 or not (decimal in cell or groups_digits):
                point, comma = (cell.translate(_AS_PYTHON[mark]) for mark in ".,")
                cause = f"{cell!r} is {point} with decimal='.' and {comma} with decimal=',': "
                cause += "give one of them, or save the numbers without thousands separators"
                raise self.cell_error(self.column(name)[1].index(cell), name, cause)
        return decimal
