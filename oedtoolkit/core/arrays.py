"""Array types, and the conversion of users' numbers to them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oedtoolkit.core.errors import InputError, listing

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]

# Blocks of this many vectors solve about as fast as wider ones, and stay in cache.
BLOCK = 16


class Moments(NamedTuple):
    """A mean and a standard deviation, of one shape."""

    mean: Floats
    std: Floats


def finite(values: ArrayLike, what: str, gaps: bool = False) -> Floats:
    """A float64 copy of `values`, which must be finite, or NaN if `gaps`; `what` names them."""
    try:
        if np.iscomplexobj(values):  # NumPy would drop the imaginary parts.
            raise TypeError("these are complex. Give their real and imaginary parts separately")
        array = np.array(values, dtype=np.float64)
        if np.ma.is_masked(values):
            array[np.ma.getmaskarray(values)] = np.nan
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from error
    if (wrong := np.isinf(array) if gaps else ~np.isfinite(array)).any():
        where = np.argwhere(wrong)[0].tolist()
        found = array[tuple(where)]
        raise InputError(f"{what} must be finite, not {found}" + (f" at {where}" if where else ""))
    return array


def positive(values: ArrayLike, what: str) -> Floats:
    """As `finite`, for values that must be above zero."""
    array = finite(values, what)
    if (array <= 0).any():
        raise InputError(f"{what} must be positive, not {array.min():g}")
    return array


def positive_number(value: ArrayLike, what: str) -> float:
    """`value` as one finite float above zero."""
    if (array := positive(value, what)).ndim:
        raise InputError(f"{what} must be one number, not an array of shape {array.shape}")
    return float(array)


def increasing(values: ArrayLike, what: str, least: int = 1) -> Floats:
    """As `finite`, for a list of at least so many values, each above the one before."""
    array = finite(values, what)
    if array.ndim != 1 or len(array) < least:
        raise InputError(f"{what} must be a list of at least {least}, not of shape {array.shape}")
    if (wrong := np.flatnonzero(np.diff(array) <= 0)).size:
        before, after = array[wrong[0] : wrong[0] + 2]
        raise InputError(f"{what} must increase, but {after:.10g} follows {before:.10g}")
    return array


def whole_number(value: object, what: str, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def labels(table: Any, axis: int = 0) -> list[str]:
    """Those along an axis of a pandas table or series. Anything else has none."""
    return [str(label) for label in table.axes[axis]] if hasattr(table, "axes") else []


def require_one_order(lists: Mapping[str, Sequence[str]]) -> None:
    """Refuse the same labels in two orders, since entries are paired by position."""
    first: dict[frozenset[str], str] = {}
    for what, names in lists.items():
        other = first.setdefault(frozenset(names), what)
        if list(names) != list(lists[other]):
            raise InputError(
                f"{other} and {what} have the same labels in different orders "
                f"({listing(lists[other], 3)}; and {listing(names, 3)}): put them in one order"
            )


def in_blocks(act: Callable[[np.ndarray], Floats], vectors: np.ndarray) -> Floats:
    """Apply `act` to many vectors (k, ·), a few at a time."""
    first = act(vectors[:BLOCK])
    if len(vectors) <= BLOCK:
        return first
    results = np.empty((len(vectors), first.shape[1]))
    results[:BLOCK] = first
    for start in range(BLOCK, len(vectors), BLOCK):
        results[start : start + BLOCK] = act(vectors[start : start + BLOCK])
    return results


def unit_vectors(rows: Indices, size: int) -> Floats:
    """Some rows of the identity matrix, (rows, size)."""
    return (rows[:, None] == np.arange(size)).astype(np.float64)


def consecutive(sizes: Sequence[int]) -> list[slice]:
    """Slices of these sizes, which follow one another from 0."""
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
