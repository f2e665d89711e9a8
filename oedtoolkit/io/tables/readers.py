"""Candidate sites and their terms from the user's tables, and the site that each row is about."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.tables import names
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.parsing import read_table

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
        axes = list(table.without([id or ""]).columns)
    if not 0 < len(axes) <= 3:
        advice = "name the coordinates, in the mesh's units, with coordinates=, or add a header row"
        raise table.column_error(f"has no column x or easting: {advice}")
    names.require_one_unit(table, (table.column(axis)[0] for axis in axes))
    ids = table.ids(id) if id and id != "none" else None
    return _with_terms(Sites(table.numbers(axes), ids), table, np.arange(len(table)))


def read_constraints(path: FilePath | Table, sites: Sites, id: str | None = None) -> Sites:
    """The sites, with the columns cost, installed and forbidden of a table as their terms.

    Rows are matched by id. Sites and columns that the file leaves out keep the terms that they had.
    """
    if not (terms := names.term_columns(table := read_table(path))):
        raise table.column_error("has no column named cost, installed or forbidden")
    return _with_terms(sites, table, sites_of_rows(table.without([*terms.values()]), sites, id)[0])


def _with_terms(sites: Sites, table: Table, rows: Indices) -> Sites:
    terms = {name: values.copy() for name, values in vars(sites.terms).items()}
    for name, column in names.term_columns(table).items():
        terms[name][rows] = _costs(table, column) if name == "cost" else table.flags(column)
        if name == "installed":  # An empty cell does not undo a weight.
            terms[name][rows] |= sites.weighted[rows] & (np.array(table.text(column)) == "")
    return sites.replace(terms=replace(sites.terms, **terms))


def _costs(table: Table, column: str) -> Floats:
    if len(signs := set(_CURRENCY.findall("\n".join(table.text(column))))) > 1:
        raise table.column_error(f"has costs in {' and '.join(sorted(signs))}: use one currency")
    if signs:  # A price has no three decimals, so $1,200 is not in doubt.
        cells = [_THOUSANDS.sub(r"\1\2", _CURRENCY.sub("", cell)) for cell in table.text(column)]
        table = replace(table, cells=[*table.without([column]).cells, (column, cells)])
    costs = table.numbers(column, np.nan, money=True)
    for row in np.flatnonzero(costs < 0).tolist():
        raise table.cell_error(row, column, f"a cost cannot be negative, as {costs[row]:g} is")
    return costs


def listed(columns: Sequence[str] | None) -> list[str]:
    """Names that the user gave, as one or as a list."""
    return [columns] if isinstance(columns, str) else list(columns or ())


def sites_of_rows(
    table: Table, sites: Sites, id: str | None, repeats: bool = False
) -> tuple[Indices, Table]:
    """Each row's site, and the table without its column of ids."""
    column = id or names.id_column(table, required=True) or ""
    known = {name: position for position, name in enumerate(sites.ids)}
    if not id and column in known and not names.is_familiar(column):
        raise InputError(f"{table.source} starts with the site {column!r}: add a header row")
    ids = table.text(column) if repeats else table.ids(column)
    for row, name in ((row, name) for row, name in enumerate(ids) if name not in known):
        hint = f"the ids are {listing(sites.ids)}"
        if alike := [x for x in known if x.lstrip("0").casefold() == name.lstrip("0").casefold()]:
            hint = f"ids are text, so for {alike[0]!r} its case and leading zeros must match"
        raise table.cell_error(row, column, f"no site has the id {name!r}; {hint}")
    return np.array([known[name] for name in ids], dtype=np.intp), table.without([column])
