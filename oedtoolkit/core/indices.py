"""Integers that are known to be positions in a list of sites, and so are never taken for ids."""

from collections.abc import Iterable, Iterator
from typing import Any, Self, SupportsInt

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Indices

type Selection = Iterable[int | str]
"""Sites named by id (str) or by position (int)."""


class Index(int):
    """A site's position, counted from 0. Where wells are named 1 to 4, a plain 3 is ambiguous.

    Attributes:
        among: The `Sites` that it counts in, if known. It names the same site in any other list.
    """

    among: Any

    def __new__(cls, position: SupportsInt, among: Any = None) -> Self:
        index = super().__new__(cls, position)
        index.among = among
        return index


class IndexArray(np.ndarray):
    """An array whose entries come out as `Index`. Arithmetic on it gives a plain array."""

    among: Any

    def __array_finalize__(self, source: Any) -> None:
        self.among = getattr(source, "among", None)

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Index(item, self.among) if isinstance(item, np.integer) else item

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def tolist(self) -> Any:
        return [Index(x, self.among) if isinstance(x, int) else x for x in super().tolist()]


def as_indices(positions: ArrayLike, among: Any = None) -> Indices:
    """Positions (k,), marked as such, and with the `Sites` that they count in."""
    marked = np.asarray(positions, dtype=np.intp).view(IndexArray)
    marked.among = among
    return marked
