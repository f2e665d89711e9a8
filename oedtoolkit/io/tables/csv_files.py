"""CSV files as spreadsheets save them, and as spreadsheets will open them."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.io.files import FilePath, replacing
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.numerals import DECIMAL_MARKS, possible_marks

type _Rows = dict[int, list[str]]

# A tie goes to the first: commas and spaces also occur inside numbers.
_DELIMITERS = ("\t", ";", "|", ",", " ")

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|[a-z]*ber)?"
_CHANGED_BY_SPREADSHEETS = re.compile(
    rf"""(?!(0|[1-9]\d{{0,10}})$)  # a short whole number is shown as it was written
    '*( [-+=@\s].*                                 # a formula
      | [$€£(.]*\d([-+\d\s.,:/%)e]|{_MONTH})*([ap]m)?  # a number, date or time
      | {_MONTH}[-\s./]*\d[-\d\s.,/]* | true | false )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def read_table(path: FilePath, *, decimal: str | None = None, encoding: str = "utf-8-sig") -> Table:
    """The columns of a CSV file. Titles above the header, and empty rows, are skipped.

    Args:
        path: A file with a header, separated by commas, semicolons, tabs, bars or spaces.
        decimal: "." or ",". Needed only if the numbers themselves leave it in doubt.
        encoding: The file's encoding. The default is UTF-8, with or without a byte-order mark.
    """
    if decimal is not None:
        check_choice(decimal, DECIMAL_MARKS, "decimal")
    try:
        text = Path(path).read_text(encoding).removeprefix("# ")  # as np.savetxt marks a header
        splits = {delimiter: _split(text, delimiter) for delimiter in _DELIMITERS}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, LookupError, csv.Error) as error:
        raise InputError(
            f'{path} is not CSV text in {encoding} ({error}): save it as "CSV UTF-8", or give '
            "its encoding, such as encoding='cp1252'"
        ) from error
    if "\0" in text:
        raise InputError(f'{path} is not CSV text in {encoding}: save it as "CSV UTF-8"')
    fits = {delimiter: _fitting_rows(rows) for delimiter, rows in splits.items()}
    delimiter = max(fits, key=fits.__getitem__) if any(fits.values()) else ","
    header, rows = _header_and_body(splits[delimiter])
    if not rows:
        raise InputError(f"{path} has no rows below a header that names the columns")
    for line, row in rows.items():
        if not _reach(row) <= _reach(header) <= len(row):
            raise InputError(
                f"{path}, line {line}: the header has {_reach(header)} cells and this row has "
                f"{_reach(row)}, in {delimiter.join(row)[:80]!r}. Give each column one cell, "
                f"quote a cell that holds {delimiter!r}, and delete notes"
            )
    return Table(str(path), tuple(header[: _reach(header)]), rows, delimiter, decimal)


def write_csv(path: FilePath, columns: Mapping[str, Iterable[object]]) -> None:
    """Write named columns of equal length. Numbers keep every digit, and None is an empty cell.

    Text that a spreadsheet would run or rewrite (=A1, 007, 3-4) gets a leading apostrophe, which
    `read_table` takes off again.
    """
    buffer = io.StringIO()
    rows = [tuple(columns), *zip(*columns.values(), strict=True)]
    csv.writer(buffer).writerows(map(_protected, row) for row in rows)
    text = buffer.getvalue()
    with replacing(path) as scratch:
        # Excel takes a file without a byte-order mark to be in the local code page.
        scratch.write_text(text, "utf-8" if text.isascii() else "utf-8-sig", newline="")


def _protected(cell: object) -> object:
    at_risk = isinstance(cell, str) and _CHANGED_BY_SPREADSHEETS.fullmatch(cell)
    return f"'{cell}" if at_risk else cell


def _unprotected(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _protected(cell[1:]) == cell else cell


def _split(text: str, delimiter: str) -> _Rows:
    """The rows that are not empty, by the line on which they end."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = {}
    for row in reader:
        if any(cells := [_unprotected(cell.strip()) for cell in row]):
            rows[reader.line_num] = cells
    return rows


def _reach(row: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1]), 0)


def _header_and_body(rows: _Rows) -> tuple[list[str], _Rows]:
    """The header is the first of the widest rows of words, so a title above it is passed over."""

    def rank(line: int) -> tuple[bool, int]:
        return not any(map(possible_marks, rows[line])), _reach(rows[line])

    start = max(rows, key=rank, default=0)
    return rows.get(start, []), {line: row for line, row in rows.items() if line > start}


def _fitting_rows(rows: _Rows) -> int:
    """How many rows are as wide as a header of several columns."""
    header, body = _header_and_body(rows)
    width = _reach(header)
    return sum(width > 1 and _reach(row) <= width <= len(row) for row in body.values())
