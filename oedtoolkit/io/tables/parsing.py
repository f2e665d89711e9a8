"""From a text file or a workbook to a `Table`."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Iterator
from io import BytesIO
from itertools import chain, groupby, islice, takewhile, zip_longest
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from oedtoolkit.core.errors import InputError, InputWarning, check_choice, listing
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.tables.columns import GAPS, Table, has_number
from oedtoolkit.io.tables.names import is_familiar, is_measured

type Rows = dict[int, list[str]]  # Those that are not empty, by their line.

_GARBLED = r"[^\0-\xa0]{3}|[^\0-\xa0][¡-¿]|[¡-¿][^\0-\xa0]"  # Other scripts, read as Windows-1252.
_NO_UNIT = re.compile(r"-*|[(\[].*|units?|text|yes/no|[ymd]+[-/.][ymd].*", re.IGNORECASE)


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
        rows, notes, mark = (_sheet(file, sheet), {}, ",") if is_workbook else _text(file, encoding)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except csv.Error as error:
        raise InputError(f'{path} has a quote (") that does not enclose a whole cell') from error
    except (UnicodeError, LookupError, BadZipFile, SyntaxError) as error:
        advice = 'save it as "CSV UTF-8" or .xlsx, or give encoding='
        raise InputError(f"cannot read {path} ({error}): {advice}") from error
    header, rows = _header_and_body(rows, notes)
    if not rows:
        raise InputError(f"{path} has no rows of data")
    if len(header) == 1 and mark == " ":  # A list of ids, which may have spaces.
        rows = {line: [" ".join(row)] for line, row in rows.items()}
    width = _reach(header) or len(header)
    for line, row in rows.items():
        if len(row) < width or any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: the {'header' if any(header) else 'table'} has {width} "
                f"cells and this row has {_reach(row)}, in {mark.join(row)[:80]!r}. Give each "
                f"column one cell, quote a cell that holds {mark!r}, and start a note with '# '"
            )
    columns = enumerate(zip_longest(header, *rows.values(), fillvalue=""), 1)
    named = [(cells[0] or f"column {n}", cells[1:]) for n, cells in columns if any(cells)]
    return Table(str(path), named, tuple(rows), mark, decimal)


def _text(path: Path, encoding: str | None) -> tuple[Rows, dict[int, str], str]:
    """The rows, the comments and the delimiter."""
    from ftfy import guess_bytes

    data = path.read_bytes()
    text, used = (data.decode(encoding), "utf") if encoding else guess_bytes(data)
    if "\0" in text or ("utf" not in used and re.search(_GARBLED, text)):
        raise UnicodeError("it is not text in UTF-8, UTF-16 or Windows-1252")
    if "utf" not in used and (word := re.search(r"\w*[À-ÿ]\w*", text)):
        warnings.warn(f"{path} is not Unicode: is {word[0]!r} spelt right?", InputWarning, 3)
    lines = dict(enumerate((line.strip(" ") for line in re.split("\r\n?|\n", _plain(text))), 1))
    notes = {n: line.lstrip("# ") for n, line in lines.items() if line[:2] in ("#", "# ", "##")}

    def split(mark: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        kept = ("" if n in notes else f"{line}\n" for n, line in lines.items())
        reader = csv.reader(kept, delimiter=mark, skipinitialspace=True, strict=strict)
        return ((reader.line_num, cells) for row in reader if any(cells := [*map(str.strip, row)]))

    def even_rows(mark: str) -> int:
        runs = groupby(len(row) for _, row in islice(split(mark), 40))
        return max((len(list(run)) for width, run in runs if width > 1), default=0)

    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A row may be tried as one cell.
    # csv.Sniffer fails on titles and decimal commas. Numbers hold commas and spaces: they go last.
    mark = max("\t;|, ", key=lambda mark: even_rows(mark) or 0.5 * (mark == ","))
    return dict(split(mark, strict=True)), notes, mark


def _sheet(path: Path, name: str | None) -> Rows:
    """A formula gives its saved result, or else its own text, which is not a number."""
    from openpyxl import load_workbook

    def cells(results: bool) -> list[Any]:
        sheets = load_workbook(BytesIO(path.read_bytes()), True, data_only=results).worksheets
        for each in sheets:
            each.reset_dimensions()  # Some programs state them wrongly.
        shown = [x for x in sheets if x.sheet_state == "visible" and any(map(any, x.values))]
        if len(found := [x for x in sheets if x.title == name] if name else shown) != 1:
            titles = listing(repr(each.title) for each in shown) or "none"
            raise InputError(f"{path}: name one of its filled sheets ({titles}) with sheet=")
        return list(found[0].rows)

    typed = cells(results=False)
    saved = cells(results=True) if any(x.data_type == "f" for x in chain(*typed)) else typed
    rows = [list(map(_shown, *pair)) for pair in zip(typed, saved, strict=True)]
    width = max(map(_reach, rows), default=0)
    return {n: row + [""] * (width - len(row)) for n, row in enumerate(rows, 1) if any(row)}


def _shown(typed: Any, saved: Any) -> str:
    """Every digit of a number, and the leading zeros that Excel shows for an id such as 007."""
    value = typed.value if saved.value is None and saved.data_type == "n" else saved.value
    if type(value) in (int, float) and value.is_integer():
        return f"{value:.0f}".zfill(len(re.sub(".*[^0].*", "", saved.number_format)))
    return "" if value is None else _plain(str(value)).strip()


def _plain(text: str) -> str:
    """Accents and spaces that look the same are made the same."""
    return re.sub("[\xa0\u2009\u202f]", " ", unicodedata.normalize("NFC", text).lstrip("\ufeff"))


def _reach(row: list[str]) -> int:
    """The number of cells up to the last that is filled."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1]), 0)


def _header_and_body(rows: Rows, notes: dict[int, str]) -> tuple[list[str], Rows]:
    """The header takes in any row of units. If the file has none, its cells are empty."""
    top = dict(islice(rows.items(), 40))
    last = max(islice(reversed(top.values()), 3), key=_reach, default=[])  # A full row of data.
    width = _reach(last)

    def is_words(row: list[str]) -> bool:
        """Names may be numbers if they count from 0, or beside a word that is above a number."""
        above = (a for a, b in zip(row, last, strict=False) if has_number(b))
        word = any(cell.casefold() not in GAPS and not has_number(cell) for cell in above)
        counts = row[not row[0] :] == [*map(str, range(max(len(row) - (not row[0]), 2)))]
        return word or counts or not has_number(*row)

    opening = list(takewhile(lambda n: _reach(top[n]) < width or is_words(top[n]), top))
    heads = {n: x for n, x in top.items() if is_familiar(x[0]) or (n in opening and is_words(x))}
    for line, text in notes.items():
        row = re.split(r" *[,;|\t] *" if re.search(r"[,;|\t]", text) else r" +(?![ (\[])", text)
        if len(row) == width and line < min(top):
            heads[line] = row

    def rank(line: int) -> tuple[int, ...]:
        wide, known = _reach(row := heads[line]) >= width, any(map(is_familiar, row))
        return wide, known, line in top, not has_number(*row), len({*row, ""})

    start = max(sorted(heads), key=rank, default=0)
    header, below = heads.get(start, [""] * width), min((n for n in heads if n > start), default=0)
    body = {line: row for line, row in rows.items() if line > start}
    if below and _gives_units(heads[below], header[0], [x for n, x in top.items() if n > below]):
        units = [unit.strip("()[]-") for unit in body.pop(below, heads[below])] + [""] * len(header)
        header = [f"{a} ({b})" if a and b else a for a, b in zip(header, units, strict=False)]
    return header, body


def _gives_units(row: list[str], first_name: str, data: list[list[str]]) -> bool:
    """Such a row has words above the quantities, and nothing like an id above the rest."""
    numeric = [has_number(*cells) for cells in zip_longest(*data, fillvalue="")]
    measured = [is_measured(f"{first_name} ({row[0]})"), *numeric[1:]]
    fits = (x or _NO_UNIT.fullmatch(cell) for cell, x in zip(row, measured, strict=False))
    return all(fits) and any(numeric) and not has_number(*row)
