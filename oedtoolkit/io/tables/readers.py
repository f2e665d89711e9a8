"""Candidate sites, their terms and their readings, from the user's tables."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, product

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.sites import Sites, repeated
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.tables import names
from oedtoolkit.io.tables.columns import Stored, Table
from oedtoolkit.io.tables.parsing import read_table
from oedtoolkit.io.tables.series import OccasionColumns

_CURRENCY = re.compile(r" ?([A-Z]{0,2}\$|[€£¥₹]|USD|EUR|GBP|CHF|CAD|AUD|SEK|NOK|DKK|kr) ?")
_THOUSANDS = re.compile(r"^([1-9]\d?\d?)[.,](\d{3})$")


def read_sites(
    path: FilePath | Table, id: str | None = None, coordinates: Sequence[str] | None = None
) -> Sites:
    """One candidate site for each row of a table, with any columns cost, installed and forbidden.

    Args:
        path: The file, or what `read_table` made of it.
        id: The column of ids. By default, one with a name such as id, name or site_no, or else
            the first. With "none", or without one, sites are numbered from 0.
        coordinates: One column for each axis, in the mesh's units. By default x, y and z (or
            x_utm and y_utm, easting and northing, and so on), as far as they are there.
    """
    table = read_table(path)
    axes = listed(coordinates) or names.coordinate_columns(table)
    id = id or names.id_column(table, taken=[*axes, *names.term_columns(table).values()])
    if not axes and not names.named(names.UNNAMED, table.columns, wanted=False):
        axes = list(table.without([] if id == "none" else [id]).columns)
    if not 0 < len(axes) <= 3:
        advice = "name the coordinates, in the mesh's units, with coordinates=, or add a header row"
        raise table.column_error(f"has no column x or easting: {advice}")
    names.require_one_unit(table, map(table.heading, axes))
    sites = Sites(table.numbers(axes), None if id == "none" else table.ids(id))
    return _with_terms(sites, table, np.arange(len(table)))


def read_constraints(path: FilePath | Table, sites: Sites, id: str | None = None) -> Sites:
    """The sites, with the columns cost, installed and forbidden of a table as their terms.

    Rows are matched by id. Sites and columns that the file leaves out keep the terms that they had.

    Args:
        path, id: As in `read_sites`.
        sites: The sites that the ids refer to.
    """
    if not (terms := names.term_columns(table := read_table(path))):
        raise table.column_error("has no column named cost, installed or forbidden")
    return _with_terms(sites, table, sites_of_rows(table.without(terms.values()), sites, id)[0])


def read_readings(
    path: FilePath | Table,
    sites: Sites,
    id: str | None = None,
    values: Sequence[str] | None = None,
    *,
    time: str | None = None,
    experiment: str | None = None,
) -> Observations:
    """The readings at any of the sites, in the table's order. They unpack as `indices, values`.

    A row is one sensor. With experiments or times, it is one sensor on one occasion; or it is one
    occasion, and the columns are named by the sensors' ids. Missing rows and empty cells are gaps.

    Args:
        path, id: As in `read_sites`.
        sites: The sites that the ids refer to.
        values: One column for each reading of a sensor. By default, those with names such as
            value or reading_1, or else all but the ids, coordinates and dates.
        time: The column of times, in the PDE's unit. By default, one named time or t.
        experiment: The column of their names. By default, one named experiment, test or case.
    """
    when = OccasionColumns(table := read_table(path), sites, time, experiment)
    if when.names and not id and (found := when.by_occasion(listed(values))):
        return found
    plain = sites.schedule.is_plain
    indices, rest = sites_of_rows(table.without(when.names), sites, id, repeats=not plain)
    components = sites.schedule.component[sites.slots[indices]] * (sites.slots[indices] >= 0)
    widths = 1 + components.max(axis=1) if when.names else sites.widths[indices]
    if not (plain or when.names) and repeated(indices.tolist()):
        advice = "if a column says when each was read, name it with time= or experiment="
        raise table.column_error(f"has several rows for one sensor: {advice}")
    columns = listed(values) or names.value_columns(rest, int(widths.max()))
    _refuse_other_places(rest.without(columns), sites, indices)
    for column, kind in product(names.named("units?|uom", rest.columns), set(sites.kinds)):
        of_kind = np.isin(indices, sites.of_kind(kind))
        names.require_one_unit(table, compress(table.text(column), of_kind), are_units=True)
    readings, shown = table.numbers(columns, np.nan), listing(map(repr, columns))
    if when.names:
        return when.observations(np.arange(len(table)), indices, readings)
    if not (plain or values or len(columns) == 1 or names.named(names.VALUES, columns)):
        raise table.column_error(
            "has no column of times or experiments: name it with time= or experiment=. Or, if a "
            "row holds all of a sensor's readings, list their columns in order with values="
        )
    filled, own = ~np.isnan(readings), np.arange(len(columns)) < widths[:, None]
    if not (read := filled.any(axis=1)).any():
        raise InputError(f"{table.source} has no readings in {shown}")
    wrong = (filled != own if plain else filled & ~own).any(axis=1) | (widths > len(columns))
    for row in np.flatnonzero(read & wrong):
        raise InputError(
            f"{table.source}, line {table.lines[row]}: sensor {sites.ids[indices[row]]!r} gives "
            f"{widths[row]} reading(s), which must fill just that many of {shown}, from the first"
        )
    chosen = as_indices(indices[read], sites)
    return Observations(sites, chosen, readings[own & read[:, None]], adopts_noise=True)


def places_of_readings(
    table: Table, width: int, id: str | None, values: Sequence[str] | None
) -> list[str]:
    """The columns of coordinates, if any, in a table whose sensors give `width` readings."""
    rest = table.without([id or names.id_column(table, required=True)])
    columns = listed(values) or names.value_columns(rest, width)
    return names.coordinate_columns(rest.without(columns))


def sites_of_rows(
    table: Table, sites: Sites, id: str | None, repeats: bool = False
) -> tuple[Indices, Table]:
    """Each row's site, and the table without its column of ids."""
    column = id or names.id_column(table, required=True)
    known = {name: position for position, name in enumerate(sites.ids)}
    if not id and column in known:
        raise InputError(f"{table.source} starts with the site {column!r}: add a header row")
    for row, name in enumerate(ids := table.text(column) if repeats else table.ids(column)):
        if name not in known:
            hint = f"the ids are {listing(known)}, and their case and leading zeros must match"
            raise table.cell_error(row, column, f"no site has the id {name!r}; {hint}")
    return np.array([known[name] for name in ids], dtype=np.intp), table.without([column])


def listed(columns: Sequence[str] | None) -> list[str]:
    """Names that the user gave, as one or as a list."""
    return [columns] if isinstance(columns, str) else list(columns or ())


def _with_terms(sites: Sites, table: Table, rows: Indices) -> Sites:
    terms = {name: values.copy() for name, values in vars(sites.terms).items()}
    for name, column in names.term_columns(table).items():
        terms[name][rows] = _costs(table, column) if name == "cost" else table.flags(column)
        if name == "installed":  # An empty cell does not undo a weight.
            terms[name][rows] |= sites.weighted[rows] & (np.array(table.text(column)) == "")
    return sites.replace(terms=replace(sites.terms, **terms))


def _costs(table: Table, column: str) -> Floats:
    signs = set(_CURRENCY.findall("\n".join(table.text(column))))
    for stated in (signs, {*table.text("currency")} - {""} if "currency" in table else set()):
        if len(stated) > 1:
            raise table.column_error(f"has costs in {listing(sorted(stated))}: use one currency")
    if signs:  # A price has no three decimals, so $1,200 is not in doubt.
        bare = {x: _THOUSANDS.sub(r"\1\2", _CURRENCY.sub("", x)) for x in table.text(column)}
        cells = [x if type(x) is Stored else bare[x] for x in table.text(column)]
        table = replace(table, cells=table.cells | {column: cells})
    costs = table.numbers(column, np.nan, money=True)
    for row in np.flatnonzero(costs < 0).tolist():
        raise table.cell_error(row, column, f"a cost cannot be negative, as {costs[row]:g} is")
    return costs


def _refuse_other_places(table: Table, sites: Sites, indices: Indices) -> None:
    """Refuse a row whose coordinates are plainly those of another site than its id's."""
    try:
        stated = table.numbers(columns := names.coordinate_columns(table) or ["x"])
    except InputError:  # Coordinates are not needed here, so unreadable ones are no fault.
        return
    if stated.shape[1] != sites.points.shape[1]:
        return
    # Rounding is allowed for, and coordinates in another frame are near no site.
    slack = 0.05 * np.ptp(sites.points, axis=0).max()
    to_nearest, nearest = KDTree(sites.points).query(stated)
    to_own = np.linalg.norm(stated - sites.points[indices], axis=1)
    for row in np.flatnonzero((to_own > 3 * to_nearest + slack) & (to_nearest < 10 * slack)):
        own, other = sites.ids[indices[row]], sites.ids[nearest[row]]
        cause = f"the row names site {own!r}, but its coordinates are nearest to {other!r}"
        raise table.cell_error(int(row), columns[0], f"{cause}: mend one, or drop the coordinates")
