"""Named columns of text, taken as numbers, ids or flags with errors that give the line."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.io.tables.numerals import parse, possible_marks, proven_marks

_UNIT = re.compile(r"\(.*\)|\[.*\]")
_SUMMARIES = ("total", "totals", "subtotal", "grand total", "sum", "average", "mean")
_YES = ("yes", "y", "true", "t", "x", "1", "1.0")
_NO = ("no", "n", "false", "f", "", "0", "0.0")


def words(name: str, with_unit: bool = False) -> tuple[str, ...]:
    """A column's name without its case, punctuation and unit: "UTM_x (m)" gives utm, x."""
    text = name if with_unit else _UNIT.sub("", name)
    return tuple(re.findall(r"[^\W_]+", text.casefold()))


@dataclass(frozen=True, repr=False)
class Table:
    """What `read_table` gives. Names match whatever their case, punctuation and bracketed unit.

    Attributes:
        source: The file, for messages.
        columns: The names in the header.
        rows: The cells of each row, by its line in the file.
        delimiter: What separated the cells.
        decimal: The decimal mark, if the user stated it.
    """

    source: str
    columns: tuple[str, ...]
    rows: dict[int, list[str]]
    delimiter: str = ","
    decimal: str | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def __repr__(self) -> str:
        return f"Table({self.source}: {len(self)} rows of {listing(self.columns)})"

    def text(self, name: str) -> list[str]:
        """A column's cells, without the space around them."""
        positions = self._positions(name)
        if len(positions) != 1:
            raise self.column_error(f"has {len(positions) or 'no'} columns named {name!r}")
        return [row[positions[0]] for row in self.rows.values()]

    def without(self, names: Sequence[str]) -> "Table":
        """This table with some columns hidden, so that they are not taken for others."""
        hidden = {place for name in names for place in self._positions(name)}
        return replace(
            self, columns=tuple("" if n in hidden else x for n, x in enumerate(self.columns))
        )

    def ids(self, name: str) -> list[str]:
        """A column of text in which no cell is empty or repeated."""
        line_of: dict[str, int] = {}
        for line, cell in zip(self.rows, self.text(name), strict=True):
            if not cell:
                raise self.cell_error(line, name, "the id is empty")
            if cell.casefold().rstrip(":") in _SUMMARIES:
                raise self.cell_error(line, name, f"{cell!r} sums up other rows: delete the row")
            if line_of.setdefault(cell, line) != line:
                raise self.cell_error(line, name, f"{cell!r} is also on line {line_of[cell]}")
        return list(line_of)

    def numbers(
        self, names: str | Sequence[str], empty: float | None = None, gaps: Collection[str] = ("",)
    ) -> Floats:
        """One column, (rows,), or several, (rows, names). `empty` stands for any of `gaps`."""
        if not isinstance(names, str):
            return np.column_stack([self.numbers(name, empty, gaps) for name in names])
        cells = self.text(names)
        decimal = self.decimal or self._decimal_mark(names)
        values = [empty if cell.casefold() in gaps else parse(cell, decimal) for cell in cells]
        for line, cell, value in zip(self.rows, cells, values, strict=True):
            if value is None:
                found = repr(cell) if cell else "an empty cell"
                hint = f" with the decimal mark {decimal!r}" if possible_marks(cell) else ""
                raise self.cell_error(
                    line, names, f"{found} is not a number{hint}: correct it, or delete the row"
                )
        return np.array(values, dtype=np.float64)

    def flags(self, name: str) -> NDArray[np.bool_]:
        """A column of yes or no, true or false, 1 or 0, x or nothing; (rows,)."""
        cells = self.text(name)
        for line, cell in zip(self.rows, cells, strict=True):
            if cell.casefold() not in _YES + _NO:
                raise self.cell_error(line, name, f"write yes or no, not {cell!r}")
        return np.array([cell.casefold() in _YES for cell in cells])

    def only(self, columns: list[str], what: str, argument: str) -> str:
        """The one column that could hold `what`. If there are more, the user must choose."""
        if len(columns) > 1:
            choices = " or ".join(map(repr, columns))
            raise self.column_error(f"could have its {what} in {choices}: choose with {argument}=")
        return columns[0]

    def cell_error(self, line: int, name: str, cause: str) -> InputError:
        """An error that says where the cell is."""
        return InputError(f"{self.source}, line {line}, column {name!r}: {cause}")

    def column_error(self, cause: str) -> InputError:
        """An error that lists the columns."""
        names = listing(map(repr, filter(None, self.columns)), 30)
        return InputError(f"{self.source} {cause}; its columns are {names}")

    def _positions(self, name: str) -> list[int]:
        def key(column: str) -> tuple[str, ...]:
            # Asking for "depth (m)" must not give "depth (ft)".
            return words(column, with_unit=bool(_UNIT.search(name)))

        exact = [place for place, column in enumerate(self.columns) if column == name]
        alike = [place for place, column in enumerate(self.columns) if key(column) == key(name)]
        return exact or alike

    def _decimal_mark(self, name: str) -> str:
        """The mark that a column's numbers use. 1,234 and 1.234 need the support of others."""
        cells = self.text(name)
        marks = proven_marks(cells)
        if not marks and self.delimiter == ",":
            marks = {"."}
        marks = marks or proven_marks(cell for row in self.rows.values() for cell in row)
        decimal = "," if marks == {","} else "."
        groups_digits = any("," in cell and "." in cell for cell in cells)
        for line, cell in zip(self.rows, cells, strict=True):
            if len(marks) == 1 and (decimal in cell or groups_digits):
                continue
            point, comma = parse(cell, "."), parse(cell, ",")
            if point is not None and comma is not None and point != comma:
                raise self.cell_error(
                    line,
                    name,
                    f"{cell!r} is {point:g} with decimal='.' and {comma:g} with decimal=',': "
                    "give one of them, or save the numbers without thousands separators",
                )
        return decimal
