"""The columns of a table that give sites their cost, and say which are free."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.sites import SiteTerms
from oedtoolkit.io.tables.columns import Table, words

# The first of each is the column's own name, and the rest are what spreadsheets also call it.
_NAMES = {
    "cost": ("cost", "costs", "price"),
    "installed": ("installed", "existing"),
    "forbidden": ("forbidden", "excluded"),
}
_FILLERS = ("is", "already", "site", "sensor", "well", "gauge")


def updated_terms(terms: SiteTerms, table: Table, rows: Indices) -> SiteTerms:
    """`terms`, with a table's columns in their place at the site of each of its rows."""
    columns = {name: values.copy() for name, values in vars(terms).items()}
    for name, column in term_columns(table).items():
        columns[name][rows] = _costs(table, column) if name == "cost" else table.flags(column)
    return SiteTerms(**columns)


def term_columns(table: Table) -> dict[str, str]:
    """The table's column for each term that it gives. A cost's may name more: "Drilling cost"."""
    found = {}
    for name, spellings in _NAMES.items():
        exact = [column for column in table.columns if _gist(column) in spellings]
        loose = [column for column in table.columns if set(words(column)) & set(spellings)]
        columns = exact or (loose if name == "cost" else [])
        if len(columns) > 1:
            choices = " or ".join(map(repr, columns))
            raise table.column_error(f"could have {name!r} in {choices}: keep one by that name")
        if columns:
            found[name] = columns[0]
    return found


def _gist(column: str) -> str:
    return " ".join(word for word in words(column) if word not in _FILLERS)


def _costs(table: Table, column: str) -> Floats:
    costs = table.numbers(column, empty=np.nan)
    for line, cost in zip(table.rows, costs, strict=True):
        if cost < 0:
            raise table.cell_error(line, column, f"a cost cannot be negative, as {cost:g} is")
    return costs
