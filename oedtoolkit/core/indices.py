"""Integers that are known to be positions in a list of sites, and so are never taken for ids."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Indices

type Selection = Iterable[int | str]
"""Sites named by id (str) or by position (int)."""


class Index(int):
    """A site's position, counted from 0. Where wells are named 1 to 4, a plain 3 is ambiguous."""


class IndexArray(np.ndarray):
    """An array whose entries come out as `Index`. Arithmetic on it gives a plain array."""

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Index(item) if isinstance(item, np.integer) else item

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def tolist(self) -> Any:
        return [Index(item) if isinstance(item, int) else item for item in super().tolist()]


def as_indices(positions: ArrayLike) -> Indices:
    """Positions (k,), marked as such."""
    return np.asarray(positions, dtype=np.intp).view(IndexArray)
