"""Which columns hold ids, coordinates, terms and readings, where the user has not said."""

import re
from collections.abc import Iterable, Sequence
from os.path import commonprefix

from oedtoolkit.io.tables.columns import UNIT, Table, has_number, words

# Each of these is matched with the whole of a column's `words`.
UNNAMED = r"column \d+"
_ID = r".*( id|name)|((site|sensor|station|well|borehole|gauge|point|label|id|no|nr|number) ?)+"
_AXIS = r"(.* )?(x|xcoord|easting|east)( .*)?"
_VALUE = r"(value|reading|observed|observation|measured|measurement)\d*"
VALUES = rf"{_VALUE}( ({_VALUE}|[xyz]?\d*))*"
_DATE = r"(.* )?(date|datetime|timestamp)( .*)?|.* dt|datum|time|year|month|day"
_ASIDE = rf"{_DATE}|notes?|remarks?|comments?|units?|uom|kind|type|group|aquifer"
_NOT_READING = rf"{_ASIDE}|[xyz]|easting|northing|costs?|price|(.* )?(std|sigma|weight)|"
_QUANTITY = r"(.* )?(value|reading|head|level|depth|elev\w*|top|bottom|layer|zone)"
_MEASURED = rf"{_NOT_READING}|{_QUANTITY}|{_AXIS}|t|elapsed.*"
_COST = r"(.* )?(costs?|price)(?! (cent(er|re)|code|per (m|ft|met\w+|foot))\b)( .*)?"
_FLAG = "((is|already|site|sensor|well|gauge) )*({})( (already|site|sensor|well|gauge|area|zone))*"
_INSTALLED, _FORBIDDEN = _FLAG.format("installed|existing"), _FLAG.format("forbidden|excluded?")
FAMILIAR = rf"{_ID}|{_VALUE}|{_INSTALLED}|{_FORBIDDEN}|[xt]|east(ing)?|time|experiment|case|head"

_YYYYMMDD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_CODE = re.compile(r"0\d+$|(#|[^\W\d]).*\d|\d+[a-dA-D]$")
_NEXT_AXES = {"x": "y z", "xcoord": "ycoord zcoord", "easting": "northing z", "east": "north z"}
_LENGTH = re.compile(
    r"\b(?:(?P<m>m(?:aod|am?sl)?|met(?:er|re)s?)|(?P<km>km|kilom\w+)|(?P<cm>cm|centim\w+)"
    r"|(?P<mm>mm|millim\w+)|(?P<ft>ft|feet|foot)|(?P<mi>mi|miles?)|(?P<inch>in$|inch|inches)"
    r"|(?P<deg>deg|degrees?))\b"
)


def named(pattern: str, columns: Iterable[str], wanted: bool = True) -> list[str]:
    """The columns whose names fit a pattern, or those that do not."""
    return [x for x in columns if bool(re.fullmatch(pattern, words(x))) == wanted]


def is_measured(name: str) -> bool:
    """Whether numbers below it are those of a quantity, and not ids."""
    return bool(named(_MEASURED, [name]) or _LENGTH.search(words(name, with_unit=True)))


def id_column(table: Table, required: bool = False, taken: Sequence[str] = ()) -> str:
    """By its name; or the first, if it has text or whole numbers; or one of codes such as P1."""
    if found := named("id", table.columns) or named(_ID, table.columns):
        return table.only(found, "its ids", "id")
    headed, rows = named(UNNAMED, table.columns, wanted=False), len(table)
    first, doubtful = named(_ASIDE, headed or table.columns, wanted=False)[:1], []
    for name in named(_ASIDE, table.without(taken).columns, wanted=False):
        varied = len(set(cells := table.text(name))) > rows / 2 or (required and name in first)
        if not varied or (is_measured(name) and has_number(*cells)):
            continue
        whole = all(re.fullmatch(r"\d+(\.0)?" if headed else r"\d+", cell) for cell in cells)
        is_text = any(re.match(r"0\d", cell) or not has_number(cell) for cell in cells)
        if is_text and name in (*first, table.columns[0]):
            return name
        if whole and name in first and (headed or required):
            return name
        if len(set(cells)) == rows and all(map(_CODE.match, cells)):
            return name
        # Numbering the sites from 0 could give one of them the number of another.
        clash = whole and any(n != x < rows for n, x in enumerate(map(float, cells)))
        if (clash and headed and len(set(cells)) == rows) or (whole and name in first):
            doubtful.append(name)
    if required or doubtful:
        cause = "no clear column of ids" if headed else "no header row"
        choice = "" if required else f"{doubtful[0]!r} if that holds ids, and id='none' if not"
        raise table.column_error(f"has {cause}: give id={choice}")
    return "none"


def coordinate_columns(table: Table) -> list[str]:
    """One for each axis that is there. x_utm goes with y_utm or y, never with normal_y."""
    if not (firsts := named("|".join(_NEXT_AXES), table.columns) or named(_AXIS, table.columns)):
        return []
    columns = [table.only(firsts, "its first coordinate", "coordinates")]
    first = next(word for word in words(columns[0]).split() if word in _NEXT_AXES)
    for axis in _NEXT_AXES[first].split():
        twin = re.sub(rf"\b{first}\b", axis, words(columns[0]))
        stem = _LENGTH.split(twin)[0] or twin  # So that x_km finds y_m, and is refused.
        any_unit = [x for x in table.columns if _LENGTH.split(words(x))[0] == stem]
        if not (found := named(twin, table.columns) or named(axis, table.columns) or any_unit):
            break
        columns.append(table.only(found, f"its coordinate {axis}", "coordinates"))
    return columns


def require_one_unit(table: Table, texts: Iterable[str], are_units: bool = False) -> None:
    """Refuse headings that state different units of length, or cells that are different units."""
    lengths = {x: _LENGTH.search(words(x, with_unit=True)) for x in dict.fromkeys(texts)}
    units = {found.lastgroup: x for x, found in lengths.items() if found}
    units |= {words(x): x for x, found in lengths.items() if are_units and words(x) and not found}
    if len(units) > 1:
        mixed = " and ".join(map(repr, units.values()))
        raise table.column_error(f"mixes units in {mixed}: convert them to the problem's unit")


def term_columns(table: Table) -> dict[str, str]:
    """The table's column for each term that it gives. A cost's may name more: "Drilling cost"."""
    found = {
        "cost": named("cost", table.columns) or named(_COST, table.columns),
        "installed": named(_INSTALLED, table.columns),
        "forbidden": named(_FORBIDDEN, table.columns),
    }
    return {term: table.only(columns, repr(term), "") for term, columns in found.items() if columns}


def value_columns(table: Table, width: int) -> list[str]:
    """Those of sensors that give `width` readings, in a table that has lost its column of ids."""
    undated = [x for x, cells in table.cells.items() if not all(map(_YYYYMMDD.fullmatch, cells))]
    columns = named(VALUES, undated)
    if columns == named(r".*\d", columns):
        columns.sort(key=lambda name: int(re.findall(r"\d+", words(name))[-1]))
    headed = named(UNNAMED, table.columns, wanted=False)
    others = named(f"{_NOT_READING}|{_ID}", headed or table.columns, wanted=False)
    columns = columns or [name for name in others if name in undated]
    if len(columns) > width and len(named(_AXIS, columns)) == 1:  # Such as x_utm and y_utm.
        columns = [column for column in columns if column not in coordinate_columns(table)]
    if len(columns) != width:
        cause = f"needs {width} column(s) of readings, besides any dates, costs and coordinates"
        raise table.column_error(f"{cause}: name them with values=")
    return _by_component(columns)


def _by_component(columns: list[str]) -> list[str]:
    """In order, if their names differ only by an axis or a component's number, as uy and ux do."""
    for with_unit in (False, True):  # The axis may be in brackets.
        names = [words(name, with_unit) for name in columns]
        start, end = len(commonprefix(names)), len(commonprefix([name[::-1] for name in names]))
        axes = [name[start : len(name) - end] for name in names]
        if set(axes) <= set("xyz"):
            return [name for _, name in sorted(zip(axes, columns, strict=True))]
    bare = {UNIT.sub("", name).strip(): name for name in columns}
    stem = commonprefix(list(bare))
    numbered = [f"{stem}{n}" for n in range(1, len(columns) + 1)]
    # After a digit, a point or a sign, the number is that of a depth or a year.
    if set(numbered) == set(bare) and not re.search(r"[\d.,=−-]$", stem):
        return [bare[name] for name in numbered]
    return columns
