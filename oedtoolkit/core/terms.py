"""What is known of each site apart from its readings: its cost, and whether it is free."""

from dataclasses import dataclass
from typing import Self

import h5py
import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.io.tables.columns import Table, words

# The first of each is the column's own name, and the rest are what spreadsheets also call it.
_NAMES = {
    "cost": ("cost", "costs", "price"),
    "installed": ("installed", "existing"),
    "forbidden": ("forbidden", "excluded"),
}
_FILLERS = ("is", "already", "site", "sensor", "well", "gauge")


@dataclass(frozen=True, eq=False)
class SiteTerms:
    """One entry a site.

    Attributes:
        cost: What a new sensor there costs, in any one currency; NaN where it is not known.
        installed: Whether a sensor is there already.
        forbidden: Whether a new one is ruled out.
    """

    cost: Floats
    installed: NDArray[np.bool_]
    forbidden: NDArray[np.bool_]

    @classmethod
    def blank(cls, count: int) -> Self:
        """Sites that are all free, and have no price."""
        return cls(np.full(count, np.nan), np.zeros(count, bool), np.zeros(count, bool))

    @classmethod
    def joined(cls, groups: list[Self]) -> Self:
        """Those of several groups of sites, one after another."""
        return cls(*(np.concatenate([vars(group)[name] for group in groups]) for name in _NAMES))

    def updated(self, table: Table, rows: Indices) -> Self:
        """These terms, with a table's columns in their place at the site of each of its rows."""
        terms = {name: values.copy() for name, values in vars(self).items()}
        for name, column in term_columns(table).items():
            terms[name][rows] = _costs(table, column) if name == "cost" else table.flags(column)
        return type(self)(**terms)

    def write(self, group: h5py.Group) -> None:
        """Store the arrays in an HDF5 group."""
        group.update(vars(self))

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        """What `write` stored."""
        return cls(*(group[name][:] for name in _NAMES))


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
