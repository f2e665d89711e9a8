"""Readings from the user's tables."""

from collections.abc import Sequence
from itertools import compress, product

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.sites import Sites, repeated
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.tables import names
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.parsing import read_table
from oedtoolkit.io.tables.readers import listed, sites_of_rows
from oedtoolkit.io.tables.series import OccasionColumns

# Coordinates in a table of readings may be off by this share of the sites' extent.
ROUNDING = 0.05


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
    for column, kind in product(names.named("units?", rest.columns), set(sites.kinds)):
        of_kind = np.isin(indices, sites.of_kind(kind))
        names.require_one_unit(table, compress(table.text(column), of_kind))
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
    table: Table, width: int, id: str | None = None, values: Sequence[str] | None = None
) -> list[str]:
    """The columns of coordinates, if any, in a table whose sensors give `width` readings."""
    rest = table.without([id or names.id_column(table, required=True) or ""])
    return names.coordinate_columns(
        rest.without(listed(values) or names.value_columns(rest, width))
    )


def _refuse_other_places(table: Table, sites: Sites, indices: Indices) -> None:
    """Refuse a row whose coordinates are plainly those of another site than its id's."""
    try:
        stated = table.numbers(columns := names.coordinate_columns(table) or ["x"])
    except InputError:  # Coordinates are not needed here, so unreadable ones are no fault.
        return
    if stated.shape[1] != sites.points.shape[1]:
        return
    # Rounding is allowed for, and coordinates in another frame are near no site.
    slack = ROUNDING * np.ptp(sites.points, axis=0).max()
    to_nearest, nearest = KDTree(sites.points).query(stated)
    to_own = np.linalg.norm(stated - sites.points[indices], axis=1)
    for row in np.flatnonzero((to_own > 3 * to_nearest + slack) & (to_nearest < 10 * slack)):
        own, other = sites.ids[indices[row]], sites.ids[nearest[row]]
        cause = f"the row names site {own!r}, but its coordinates are nearest to {other!r}"
        raise table.cell_error(int(row), columns[0], f"{cause}: mend one, or drop the coordinates")
