"""CSV files that spreadsheets will open without changing a cell."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping

from oedtoolkit.io.files import FilePath, replacing

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|[a-z]*ber)?"
_CHANGED_BY_SPREADSHEETS = re.compile(
    rf"""(?!(0|[1-9]\d{{0,10}})$)  # a short whole number is shown as it was written
    '*( [-+=@#\s].*                                # a formula, or a comment
      | [$€£(.]*\d([-+\d\s.,:/%)e]|{_MONTH})*([ap]m)?  # a number, date or time
      | {_MONTH}[-\s./]*\d[-\d\s.,/]* | true | false )""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def write_csv(path: FilePath, columns: Mapping[str, Iterable[object]]) -> None:
    """Write named columns of equal length. Numbers keep every digit; None and NaN are left empty.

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
    if isinstance(cell, float) and math.isnan(cell):
        return None
    at_risk = isinstance(cell, str) and _CHANGED_BY_SPREADSHEETS.fullmatch(cell)
    return f"'{cell}" if at_risk else cell


def unprotected(cell: str) -> str:
    """The text that `write_csv` was given."""
    return cell[1:] if cell.startswith("'") and _protected(cell[1:]) == cell else cell
