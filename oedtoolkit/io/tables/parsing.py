"""From a text file or a workbook to a `Table`."""

import csv
import re
from collections import Counter
from itertools import chain, compress, islice, zip_longest
from pathlib import Path
from typing import Any
from unicodedata import normalize
from zipfile import BadZipFile

from oedtoolkit.core.errors import InputError, check_choice, listing, warn
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.tables.columns import GAPS, Stored, Table, has_number
from oedtoolkit.io.tables.csv_files import unprotected
from oedtoolkit.io.tables.names import FAMILIAR, is_measured, named

type Rows = dict[int, list[str]]  # By their line.

_NO_UNIT = re.compile(r"-*|[(\[].*|units?|text|yes/no|[ymd]+[-/.][ymd].*", re.IGNORECASE)
_ID_FORMAT = re.compile(r'((?:"[^"]*"|\\.|-)*)(0+|General|[#@])')  # Such as 000 or "MW-"00.


def read_table(
    path: FilePath | Table,
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """The columns of a text file or an .xlsx workbook, less its titles, comments and empty rows.

    Give `decimal`, "." or ",", if the numbers leave it in doubt; `encoding` if it is not UTF-8,
    UTF-16 or Windows-1252; and `sheet` if a workbook has several.
    """
    if isinstance(path, Table):
        return path
    check_choice(decimal or ".", (".", ","), "decimal")
    try:
        is_workbook = (file := Path(path)).suffix.lower() in (".xlsx", ".xlsm")
        rows, notes, mark = (_sheet(file, sheet), {}, "") if is_workbook else _text(file, encoding)
    except (OSError, UnicodeError, LookupError, BadZipFile, SyntaxError, csv.Error) as error:
        advice = f'{error}. Save it as "CSV UTF-8" or .xlsx, pair its quotes, or give encoding='
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', advice)}") from error
    header, rows = _header_and_body({n: row for n, row in rows.items() if any(row)}, notes)
    if not rows:
        raise InputError(f"{path} has no rows of data")
    if len(header) == 1 and mark == " ":  # A list of ids, which may have spaces.
        rows = {line: [" ".join(row)] for line, row in rows.items()}
    for line, row in rows.items():
        if any(row[len(header) :]) or any(header[len(row) :]):
            raise InputError(
                f"{path}, line {line}: the header has {len(header)} cells and this row has "
                f"{len(row)}, in {mark.join(row)[:80]!r}. Give each column one cell, quote a cell "
                f"that holds {mark!r}, and start a note with '# '"
            )
    header = list(map(unprotected, header))
    uses, columns = Counter(filter(None, header)), {}
    for n, (name, *cells) in enumerate(zip_longest(header, *rows.values(), fillvalue=""), 1):
        if name or any(cells):
            columns[f"{name} [column {n}]" if uses[name] > 1 else name or f"column {n}"] = cells
    return Table(str(path), columns, tuple(rows), mark, decimal)


def _text(path: Path, encoding: str | None) -> tuple[Rows, Rows, str]:
    """The rows, the comments and the delimiter."""
    from clevercsv import Detector
    from ftfy import guess_bytes

    data = path.read_bytes()
    text, used = (data.decode(encoding), "utf") if encoding else guess_bytes(data)
    if "\0" in text:
        raise UnicodeError("it is not text")
    if "utf" not in used and (word := re.search(r"\w*[^\0-\x7f]+\w*", text)):
        warn(f"{path} is not Unicode: if {word[0]!r} is misspelt, give its encoding")
    # Accents and spaces that look the same are made the same.
    text = re.sub("[\xa0\u2009\u202f]", " ", normalize("NFC", text).lstrip("\ufeff"))
    lines, notes = [line.strip(" ") + "\n" for line in re.split("\r\n?|\n", text)], {}
    for n, line in enumerate(lines):
        if line.startswith(("# ", "##", "#\n")):
            between = r" *[,;|\t] *" if re.search(r"[,;|\t]", line) else r" +(?![ (\[])"
            lines[n], notes[n + 1] = "", re.split(between, line.strip("# \n"))
    sample = "".join(islice(filter(str.strip, lines), 40))[:20_000]
    mark = getattr(Detector().detect(sample, "\t;|, "), "delimiter", "") or ","
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=True, strict=True)
    rows = {reader.line_num: [cell.strip() for cell in row] for row in reader}  # noqa: B035
    return rows, notes, mark


def _sheet(path: Path, name: str | None) -> Rows:
    """The cells as text. One that is merged with those below it counts for each of their rows."""
    from openpyxl import load_workbook

    book = load_workbook(path)
    used = [x.title for x in book.worksheets if x.sheet_state == "visible" and x.max_row > 1]
    if name not in book and (name or len(used) != 1):
        raise InputError(f"{path}: name one of its sheets ({listing(map(repr, used))}) with sheet=")
    if (sheet := book[name or used[0]]).max_row * sheet.max_column > 10_000_000:
        raise InputError(f"{path} has too many cells ({sheet.dimensions}): save it as CSV")
    has_formulas = any(cell.data_type == "f" for cell in chain(*sheet))
    saved = load_workbook(path, data_only=True)[sheet.title] if has_formulas else sheet
    rows = {n: [*map(_shown, *pair)] for n, pair in enumerate(zip(sheet, saved, strict=True), 1)}
    for merged in sheet.merged_cells.ranges:
        for line, column in merged.left:
            rows[line][column - 1] = rows[merged.min_row][column - 1]
    return rows


def _shown(typed: Any, saved: Any) -> str:
    """Every digit of a number, and what Excel shows before it in an id such as 007 or MW-07."""
    if typed.data_type == "f" and saved.value is None and saved.data_type == "n":
        return f"{typed.value} (a formula with no saved result: save the workbook in Excel)"
    if type(value := saved.value) not in (int, float):
        return "" if value is None else str(value).strip()
    if value.is_integer() and (found := _ID_FORMAT.fullmatch(saved.number_format)):
        return re.sub(r'["\\]', "", found[1]) + f"{value:.0f}".zfill(found[2].count("0"))
    return Stored(f"{value:.0f}" if value.is_integer() else value)


def _header_and_body(rows: Rows, notes: Rows) -> tuple[list[str], Rows]:
    """The header is the likeliest row of words near the top. It takes in any row of units."""
    top = dict(islice(rows.items(), 40))
    columns = list(zip_longest(*top.values(), fillvalue=""))
    numeric = [has_number(*cells) for cells in columns]
    data = [line for line, row in top.items() if has_number(*row)][1:]  # The first may be names.
    heads = {n: row for n, row in notes.items() if len(row) == len(columns) and n < min(top)}
    heads |= {n: row for n, row in top.items() if n not in data and _is_words(row, numeric)}
    if not heads:
        return [f"column {n}" if any(cells) else "" for n, cells in enumerate(columns, 1)], rows

    def rank(line: int) -> tuple[int, ...]:
        row = heads[line]
        known = named(FAMILIAR, row if any(numeric) else row[:1])  # Data may say "no" or "well".
        complete = all(compress(row[1:], numeric[1:]))
        return bool(known), line in top, not has_number(*row), complete, len({*row} - GAPS)

    header = heads[start := max(heads, key=rank)]
    body = {line: row for line, row in rows.items() if line > start}
    below = min((line for line in heads | body if line > start), default=0)
    if below in heads and any(numeric) and not has_number(*heads[below]):
        units = ["" if x in header else x for x in heads[below]]  # A name may span both rows.
        # A row of units has words above the quantities, and nothing like an id above the rest.
        measured = [is_measured(f"{header[0]} ({units[0]})"), *numeric[1:]]
        if all(x or _NO_UNIT.fullmatch(unit) for unit, x in zip(units, measured, strict=False)):
            body.pop(below, None)
            pairs = zip_longest(header, [unit.strip("()[]-") for unit in units], fillvalue="")
            header = [f"{name} ({unit})" if name and unit else name for name, unit in pairs]
    return header, body


def _is_words(row: list[str], numeric: list[bool]) -> bool:
    """Whether it has a word above a number, or dashes for units, or pandas's names 0, 1, 2."""
    above = compress(row, numeric) if any(numeric[: len(row)]) else row
    word = any(cell.casefold() not in GAPS and not has_number(cell) for cell in above)
    names = row if row[0] else row[1:]
    return word or {*row} <= {"", "-"} or names == [*map(str, range(max(len(names), 2)))]
