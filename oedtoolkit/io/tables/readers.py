"""Candidate sites and their readings, from the user's tables."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.sites import Sites, SiteTerms, repeated
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.tables.columns import Table, words
from oedtoolkit.io.tables.csv_files import read_table
from oedtoolkit.io.tables.numerals import possible_marks
from oedtoolkit.io.tables.series import GAPS, OccasionColumns
from oedtoolkit.io.tables.terms import term_columns, updated_terms

_ID_NAME = re.compile(
    r".*( id|name)|((site|sensor|station|well|borehole|gauge|point|label|id|no|nr|number) ?)+"
)
_VALUE_WORDS = {"value", "reading", "observed", "observation", "measured", "measurement"}
_AXES = {
    "x": ("y", "z"),
    "xcoord": ("ycoord", "zcoord"),
    "easting": ("northing", "z"),
    "east": ("north", "z"),
}
# Coordinates in a table of readings may be off by this share of the sites' extent.
ROUNDING = 0.05


def read_sites(
    path: FilePath | Table, id: str | None = None, coordinates: Sequence[str] | None = None
) -> Sites:
    """One candidate site for each row of a CSV file, in the file's order.

    Columns named cost, installed and forbidden become the sites' terms.

    Args:
        path: The file, or what `read_table` made of it.
        id: The column of ids. By default, the one with a name such as id, name or site_no, or
            else a first column of text. Without one, sites are numbered from 0.
        coordinates: One column for each axis, in the mesh's units. By default x, y and z (or
            x_utm and y_utm, easting and northing, and so on), as far as they are there.
    """
    table = path if isinstance(path, Table) else read_table(path)
    points = table.numbers(_names(coordinates) if coordinates else _coordinate_columns(table))
    id = id or _id_column(table)
    terms = updated_terms(SiteTerms.blank(len(table)), table, np.arange(len(table)))
    return Sites(points, table.ids(id) if id else None, terms=terms)


def read_constraints(path: FilePath | Table, sites: Sites, id: str | None = None) -> Sites:
    """The sites, with the columns cost, installed and forbidden of a CSV file as their terms.

    Rows are matched by id, as in `read_readings`. Sites and columns that the file leaves out keep
    the terms that they had.
    """
    table = path if isinstance(path, Table) else read_table(path)
    if not term_columns(table):
        raise table.column_error("has no column named cost, installed or forbidden")
    rows = _site_indices(table, _required_id(table, id), sites)
    return sites.replace(terms=updated_terms(sites.terms, table, rows))


def read_readings(
    path: FilePath | Table,
    sites: Sites,
    id: str | None = None,
    values: Sequence[str] | None = None,
    *,
    time: str | None = None,
    experiment: str | None = None,
) -> Observations:
    """The readings at any of the sites, from a CSV file with one row for each sensor.

    With experiments or times, a row is one sensor on one occasion; or it is one occasion, and the
    columns are named by the sensors' ids. Missing rows and empty cells are gaps.

    Args:
        path: The file, or what `read_table` made of it.
        sites: The sites that the ids refer to.
        id: The column of ids, by default as in `read_sites`.
        values: One column for each reading of a sensor. A sensor with fewer readings leaves the
            last cells empty, and a row with none is skipped. By default, the columns with names
            such as value or reading_1, or else all but the ids and coordinates.
        time: The column of times, in the PDE's unit. By default, one named time or t.
        experiment: The column of their names. By default, one named experiment, test or case.

    Returns:
        The readings in the file's order. They unpack as the pair `indices, values`.
    """
    table = path if isinstance(path, Table) else read_table(path)
    if (when := OccasionColumns(table, sites, time, experiment)).names:
        return _read_series(table, sites, id, values, when)
    id = _required_id(table, id)
    if not sites.schedule.is_plain and repeated(table.text(id)):
        raise table.column_error(
            "has several rows for one sensor, and no column that says when each was read: name "
            "it with time= or experiment="
        )
    indices = _site_indices(table, id, sites)
    columns = (
        _names(values) if values else _value_columns(table, id, int(sites.widths[indices].max()))
    )
    plain = sites.schedule.is_plain
    if not (plain or values or len(columns) == 1 or all(map(_names_values, columns))):
        raise table.column_error(
            "has no column of times or experiments: name it with time= or experiment=. Or, if a "
            "row holds all of a sensor's readings, list their columns in order with values="
        )
    readings = table.numbers(columns, np.nan, ("",) if plain else GAPS)
    filled, own = ~np.isnan(readings), np.arange(len(columns)) < sites.widths[indices, None]
    for line, index, cells, wanted in zip(table.rows, indices, filled, own, strict=True):
        width = sites.widths[index]
        missing = len(columns) < width or (plain and (wanted & ~cells).any())
        if cells.any() and (missing or (cells & ~wanted).any()):
            raise InputError(
                f"{table.source}, line {line}: sensor {sites.ids[index]!r} gives {width} "
                f"reading(s), which must fill just the first {width} of the value columns "
                f"({listing(map(repr, columns))})"
            )
    if not filled.any():
        raise InputError(f"{table.source} has no readings in {listing(map(repr, columns))}")
    _refuse_other_places(table, [id, *columns], sites, indices)
    read = filled.any(axis=1)
    return Observations(sites, indices[read], readings[own & read[:, None]], adopts_noise=True)


def _read_series(
    table: Table, sites: Sites, id: str | None, values: Sequence[str] | None, when: OccasionColumns
) -> Observations:
    rest, rows = table.without(when.names), np.arange(len(table))
    if not id and set(rest.columns) & set(sites.ids) and "id" not in rest:
        return _read_by_occasion(rest, sites, _names(values or ()), when)
    id = _required_id(rest, id)
    indices = _positions(rest, id, rest.text(id), sites)
    components = 1 + sites.schedule.component[sites.readings_of(np.unique(indices))].max()
    columns = _names(values) if values else _value_columns(rest, id, int(components))
    _refuse_other_places(rest, [id, *columns], sites, indices)
    return when.observations(rows, indices, table.numbers(columns, np.nan, GAPS))


def _read_by_occasion(
    table: Table, sites: Sites, loggers: list[str], when: OccasionColumns
) -> Observations:
    """A column for each sensor. Any other that holds numbers may be a misspelt one."""
    unstated, loggers = (
        not loggers,
        loggers or [name for name in table.columns if name in sites.ids],
    )
    for name in filter(None, table.columns) if unstated else ():
        if name not in loggers and any(x and possible_marks(x) for x in table.text(name)):
            raise table.column_error(
                f"has a column {name!r} that is no site's id: rename or delete it, or name the "
                "sensors' columns with values="
            )
    indices = sites.find(loggers)
    if sites.schedule.component[sites.readings_of(indices)].any():
        raise InputError(
            f"{table.source} has one column for each sensor, but these read several components: "
            "give each sensor and occasion a row"
        )
    readings = table.numbers(loggers, np.nan, GAPS).T.reshape(-1, 1)
    return when.observations(
        np.tile(np.arange(len(table)), len(indices)),
        np.asarray(indices).repeat(len(table)),
        readings,
    )


def places_of_readings(
    table: Table, width: int, id: str | None = None, values: Sequence[str] | None = None
) -> list[str]:
    """The columns of coordinates, if any, in a table whose sensors give `width` readings."""
    taken = _names(values) if values else _value_columns(table, _required_id(table, id), width)
    others = [column for column in table.columns if column not in taken]
    return _coordinate_columns(table, others) if any(map(_names_first_axis, others)) else []


def _refuse_other_places(table: Table, taken: list[str], sites: Sites, indices: Indices) -> None:
    """Refuse a row whose coordinates are plainly those of another site than its id's."""
    try:
        columns = _coordinate_columns(table, [c for c in table.columns if c not in taken] or [""])
        stated = table.numbers(columns)
    except InputError:  # Coordinates are not needed here, so unreadable ones are no fault.
        return
    if stated.shape[1] != sites.points.shape[1]:
        return
    # Rounding is allowed for, and coordinates in another frame are near no site.
    slack = ROUNDING * np.ptp(sites.points, axis=0).max()
    to_nearest, nearest = KDTree(sites.points).query(stated)
    to_own = np.linalg.norm(stated - sites.points[indices], axis=1)
    for row in np.flatnonzero((to_own > 3 * to_nearest + slack) & (to_nearest < 10 * slack)):
        raise table.cell_error(
            list(table.rows)[row],
            columns[0],
            f"the row names site {sites.ids[indices[row]]!r}, but its coordinates are nearest to "
            f"{sites.ids[nearest[row]]!r}: mend one, or drop the coordinates",
        )


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _required_id(table: Table, id: str | None) -> str:
    if not (id := id or _id_column(table)):
        raise table.column_error("needs a column of site ids: name it with id=")
    return id


def _site_indices(table: Table, column: str, sites: Sites) -> Indices:
    return as_indices(_positions(table, column, table.ids(column), sites), sites)


def _positions(table: Table, column: str, ids: list[str], sites: Sites) -> Indices:
    known = {name: position for position, name in enumerate(sites.ids)}
    for line, name in zip(table.rows, ids, strict=True):
        if name not in known:
            loose = name.lstrip("0").casefold()
            alike = [other for other in sites.ids if other.lstrip("0").casefold() == loose]
            hint = (
                f"ids are text, so for {alike[0]!r} its case and leading zeros must match"
                if alike
                else f"the ids are {listing(sites.ids)}"
            )
            raise table.cell_error(line, column, f"no site has the id {name!r}; {hint}")
    return np.array([known[name] for name in ids], dtype=np.intp)


def _id_column(table: Table) -> str | None:
    if "id" in table:
        return "id"
    if named := [column for column in table.columns if _ID_NAME.fullmatch(" ".join(words(column)))]:
        return table.only(named, "ids", "id")
    first = table.columns[0]
    if not first or _names_first_axis(first):
        return None
    is_text = any(re.match(r"0\d", cell) or not possible_marks(cell) for cell in table.text(first))
    return first if is_text else None


def _names_first_axis(column: str) -> bool:
    return any(word in _AXES for word in words(column))


def _coordinate_columns(table: Table, among: Sequence[str] = ()) -> list[str]:
    firsts = list(filter(_names_first_axis, among or table.columns))
    if not firsts:
        raise table.column_error(
            "has no column x or easting: name the coordinates, in the mesh's units, with "
            "coordinates=, under a header row"
        )
    plain = [column for column in firsts if len(words(column)) == 1]
    columns = [table.only(plain or firsts, "first coordinate", "coordinates")]
    pattern = words(columns[0])
    first_axis = next(word for word in pattern if word in _AXES)
    for axis in _AXES[first_axis]:
        # x_utm goes with y_utm or y, never with normal_y.
        twin = " ".join(axis if word == first_axis else word for word in pattern)
        if twin not in table and axis not in table:
            break
        columns.append(twin if twin in table else axis)
    return columns


def _names_values(column: str) -> bool:
    first, *rest = (word.rstrip("0123456789") for word in words(column))
    return first in _VALUE_WORDS and set(rest) <= {"", "x", "y", "z", *_VALUE_WORDS}


def _value_columns(table: Table, id: str, width: int) -> list[str]:
    not_values = {words(id), (), ("x",), ("y",), ("z",), ("easting",), ("northing",)}
    others = [column for column in table.columns if words(column) not in not_values]

    columns = list(filter(_names_values, others))
    if all(numbers := [re.search(r"\d+$", " ".join(words(column))) for column in columns]):
        order = np.argsort([int(number[0]) for number in numbers if number], kind="stable")
        columns = [columns[place] for place in order]
    columns = columns or others
    if len(columns) > width and sum(map(_names_first_axis, columns)) == 1:
        places = set(map(words, _coordinate_columns(table, columns)))  # Such as x_utm and y_utm.
        columns = [column for column in columns if words(column) not in places]
    if len(columns) != width:
        raise table.column_error(
            f"needs {width} column(s) of readings for these sensors: name them with values="
        )
    return columns
