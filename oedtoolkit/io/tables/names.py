"""Which columns hold ids, coordinates, terms and readings, where the user has not said."""

import re
from collections.abc import Iterable, Sequence

from oedtoolkit.io.tables.columns import Table, has_number, words

# Each of these is matched with the whole of a column's `words`.
UNNAMED = r"column \d+"
_ID = r".*( id|name)|((site|sensor|station|well|borehole|gauge|point|label|id|no|nr|number) ?)+"
_AXIS = r"(.* )?(x|xcoord|easting|east)( .*)?"
_VALUE = r"(value|reading|observed|observation|measured|measurement)\d*"
VALUES = rf"{_VALUE}( ({_VALUE}|[xyz]?\d*))*"
_DATE = r"(.* )?(date|datetime|timestamp)( .*)?|.* dt|datum|time|year|month|day"
_ASIDE = rf"{_DATE}|notes?|remarks?|comments?|units?|kind|type|group|aquifer"
_NOT_READING = rf"{_ASIDE}|[xyz]|easting|northing|costs?|price|(.* )?(std|sigma|weight)|"
_QUANTITY = rf"{_NOT_READING}|(.* )?(value|reading|head|level|depth|elev\w*|top|bottom|layer|zone)"
_TERMS = {
    "cost": "costs?|price",
    "installed": "installed|existing",
    "forbidden": "forbidden|excluded",
}
_FILLER = "(is|already|site|sensor|well|gauge)"

_YYYYMMDD = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
_CODE = re.compile(r"0\d+$|(#|[^\W\d]).*\d|\d+[a-dA-D]$")
_NEXT_AXES = {"x": "y z", "xcoord": "ycoord zcoord", "easting": "northing z", "east": "north z"}
_LENGTH = re.compile(
    r"\b(?:(?P<m>m|met(?:er|re)s?)|(?P<km>km|kilom\w+)|(?P<cm>cm|centim\w+)|(?P<mm>mm|millim\w+)"
    r"|(?P<ft>ft|feet|foot)|(?P<mi>mi|miles?)|(?P<inch>in$|inch|inches)|(?P<deg>deg|degrees?))\b"
)


def named(pattern: str, columns: Iterable[str], wanted: bool = True) -> list[str]:
    """The columns whose names fit a pattern, or those that do not."""
    return [x for x in columns if bool(re.fullmatch(pattern, words(x))) == wanted]


def is_familiar(cell: str) -> bool:
    """Whether it is more likely to name a column than to be a title or an id."""
    return bool(named(rf"{_ID}|{_VALUE}|[xt]|easting|time|experiment|case|head|member", [cell]))


def is_measured(heading: str) -> bool:
    """Whether numbers below it are those of a quantity, and not ids."""
    return bool(named(rf"{_QUANTITY}|{_AXIS}|t|elapsed.*", [heading]) or _length_unit(heading))


def id_column(table: Table, required: bool = False, taken: Sequence[str] = ()) -> str | None:
    """By its name; or the first, if it has text or whole numbers; or one of codes such as P1."""
    if found := named("id", table.columns) or named(_ID, table.columns):
        return table.only(found, "ids", "id")
    headed, rows = named(UNNAMED, table.columns, wanted=False), len(table)
    first, codes, numbers = named(_ASIDE, headed or table.columns, wanted=False)[:1], [], []
    for name, cells in table.without(taken).cells:
        if named(_ASIDE, [name]) or (is_measured(name) and has_number(*cells)):
            continue
        whole = all(re.fullmatch(r"\d+(\.0)?" if headed else r"\d+", cell) for cell in cells)
        if name in first and (required or len(set(cells)) > rows / 2):
            is_text = any(re.match(r"0\d", cell) or not has_number(cell) for cell in cells)
            if is_text or (whole and (headed or required)):
                return name
            numbers += [name] * (whole and len(table.columns) > 1)
        elif len(set(cells)) == rows and all(_CODE.match(x) for x in cells):
            codes.append(name)
        elif len(set(cells)) == rows and whole and headed:
            # Numbering the sites from 0 could give one of them the number of another.
            numbers += [name] * any(x < rows and x != n for n, x in enumerate(map(float, cells)))
    if not codes and (required or numbers):
        cause = "no header row" if table.columns and not headed else "no clear column of ids"
        choice = "" if required else f"{numbers[0]!r} if that holds ids, and id='none' if not"
        raise table.column_error(f"has {cause}: give id={choice}")
    return table.only(codes, "ids", "id") if codes else None


def coordinate_columns(table: Table) -> list[str]:
    """One for each axis that is there. x_utm goes with y_utm or y, never with normal_y."""
    if not (firsts := named("|".join(_NEXT_AXES), table.columns) or named(_AXIS, table.columns)):
        return []
    columns = [table.only(firsts, "first coordinate", "coordinates")]
    first = next(word for word in words(columns[0]).split() if word in _NEXT_AXES)
    for axis in _NEXT_AXES[first].split():
        twin = re.sub(rf"\b{first}\b", axis, words(columns[0]))
        any_unit = [x for x in table.columns if _LENGTH.sub("", words(x)) == _LENGTH.sub("", twin)]
        if not (found := named(twin, table.columns) or named(axis, table.columns) or any_unit):
            break
        columns.append(table.only(sorted(set(found)), f"coordinate {axis}", "coordinates"))
    return columns


def _length_unit(heading: str) -> str | None:
    return found.lastgroup if (found := _LENGTH.search(words(heading, with_unit=True))) else None


def require_one_unit(table: Table, texts: Iterable[str]) -> None:
    """Refuse headings or cells that state different units of length."""
    if len(units := {unit: x for x in dict.fromkeys(texts) if (unit := _length_unit(x))}) > 1:
        mixed = " and ".join(map(repr, units.values()))
        raise table.column_error(f"mixes units in {mixed}: convert them to the problem's unit")


def term_columns(table: Table) -> dict[str, str]:
    """The table's column for each term that it gives. A cost's may name more: "Drilling cost"."""
    found: dict[str, str] = {}
    for term, spelt in _TERMS.items():
        loose = named(f"(.* )?({spelt})( .*)?", table.columns) * (term == "cost")
        columns = named(f"({_FILLER} )*({spelt})( {_FILLER})*", table.columns) or loose
        if len(columns) > 1:
            choices = " or ".join(map(repr, columns))
            raise table.column_error(f"could have {term!r} in {choices}: keep one by that name")
        found |= dict(zip([term], columns, strict=False))
    return found


def value_columns(table: Table, width: int) -> list[str]:
    """Those of sensors that give `width` readings, in a table that has lost its column of ids."""
    columns = named(VALUES, table.columns)
    if columns == named(r".*\d", columns):
        columns.sort(key=lambda name: int(re.findall(r"\d+", words(name))[-1]))
    headed = named(UNNAMED, table.columns, wanted=False)
    days = [name for name, cells in table.cells if all(map(_YYYYMMDD.fullmatch, cells))]
    others = named(_NOT_READING, headed or table.columns, wanted=False)
    columns = columns or [name for name in others if name not in days]
    if len(columns) > width and len(named(_AXIS, columns)) == 1:  # Such as x_utm and y_utm.
        columns = [column for column in columns if column not in coordinate_columns(table)]
    if len(columns) != width:
        cause = f"needs {width} column(s) of readings, besides any dates, costs and coordinates"
        raise table.column_error(f"{cause}: name them with values=")
    return columns
