"""PEST's matrices with named rows and columns: binary ones such as a Jacobian, and text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.sites import repeated
from oedtoolkit.io.pest.text import content, number, text_of

HEADER = 12


class _Variant(NamedTuple):
    """A binary file's record for one entry, and the bytes in a column's and in a row's name."""

    entry: np.dtype
    column_name: int
    row_name: int


# The classic one counts its entries down the columns from 1. The other counts both axes from 0.
CLASSIC = _Variant(np.dtype([("place", "<i4"), ("value", "<f8")]), 12, 20)
EXTENDED = _Variant(np.dtype([("row", "<i4"), ("column", "<i4"), ("value", "<f8")]), 200, 200)


class NamedMatrix(NamedTuple):
    """Its `entries` are a sparse or a dense array, and its names are in lower case."""

    source: Path
    entries: Any
    rows: list[str]
    columns: list[str]

    def of(self, rows: Sequence[str], columns: Sequence[str], remedy: str) -> Any:
        """The entries of some rows and columns, in that order."""
        places = []
        for wanted, names in [(rows, self.rows), (columns, self.columns)]:
            known = {name: place for place, name in enumerate(names)}
            if twice := repeated(names):
                raise InputError(
                    f"{self.source} has {listing(twice)} more than once: {remedy}. Long names need "
                    "the extended binary form, since the classic one cuts them short"
                )
            if absent := [name for name in wanted if name not in known]:
                raise InputError(f"{self.source} has nothing for {listing(absent)}: {remedy}")
            places.append(np.array([known[name] for name in wanted], dtype=np.intp))
        return self.entries[places[0]][:, places[1]]


def read_matrix(path: Path) -> NamedMatrix:
    """Its start tells its form, whatever its extension is."""
    data = content(path)
    start = data[:HEADER].decode("utf-8-sig", "replace")
    return (
        _text(path)
        if "".join(start.split()).isprintable() and start.isascii()
        else _binary(path, data)
    )


def _binary(path: Path, data: bytes) -> NamedMatrix:
    first, second, count = np.frombuffer(data[:HEADER].ljust(HEADER), "<i4").tolist()
    if first * second <= 0 or count < 0:
        raise InputError(
            f"{path} is not a PEST Jacobian file, classic or extended. Save it as one, with "
            "PEST's JCOTRANS or pyEMU's to_coo"
        )
    variant, columns, rows = CLASSIC if first < 0 else EXTENDED, abs(first), abs(second)
    ends = np.cumsum(
        [
            HEADER,
            count * variant.entry.itemsize,
            columns * variant.column_name,
            rows * variant.row_name,
        ]
    )
    if len(data) != ends[-1]:
        raise InputError(
            f"{path} has {len(data):,} bytes, but its header implies {ends[-1]:,}: it is cut "
            "short, or is not a PEST Jacobian file"
        )
    entries = np.frombuffer(data, variant.entry, count, HEADER)
    places = (
        np.divmod(entries["place"] - 1, rows)[::-1]
        if variant is CLASSIC
        else (entries["row"], entries["column"])
    )
    try:
        matrix = sparse.csr_array((entries["value"], places), shape=(rows, columns))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error

    def names(start: int, how_many: int, width: int) -> list[str]:
        padded = np.frombuffer(data, f"S{width}", how_many, start)
        return [name.decode(errors="replace").strip().lower() for name in padded]

    return NamedMatrix(
        path,
        matrix,
        names(ends[2], rows, variant.row_name),
        names(ends[1], columns, variant.column_name),
    )


def _text(path: Path) -> NamedMatrix:
    """Its size and a code, its entries by rows, and then lists of names under starred headings."""
    numbers, *headed = text_of(path).lower().split("*")
    try:
        values = np.array(numbers.split(), dtype=np.float64)
    except ValueError:
        values = np.array(
            [number(each, f"{path} is not a PEST matrix file") for each in numbers.split()]
        )
    lists = [each.partition("\n")[2].split() for each in headed]
    rows, columns, code = map(int, values[:3]) if len(values) > 3 else (0, 0, 0)
    diagonal = code == -1
    if not rows or len(values) - 3 != (rows if diagonal else rows * columns):
        raise InputError(f"{path} is not a PEST matrix file, or has not the entries that it states")
    # A covariance in an uncertainty file may go without names.
    row_names, column_names = (lists[0], lists[-1]) if lists else ([], [])
    if lists and (len(row_names), len(column_names)) != (rows, columns):
        raise InputError(f"{path} must name its {rows} rows and its {columns} columns")
    entries = sparse.diags_array(values[3:]).tocsr() if diagonal else values[3:].reshape(rows, -1)
    return NamedMatrix(path, entries, row_names, column_names)
