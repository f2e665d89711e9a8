"""Array types, and the conversion of users' numbers to them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oedtoolkit.core.errors import InputError

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]


class Moments(NamedTuple):
    """A mean and a standard deviation, of one shape."""

    mean: Floats
    std: Floats


def finite(values: ArrayLike, what: str) -> Floats:
    """A float64 copy of `values`, which must all be finite; `what` names them in the error."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from error
    if not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        found = array[tuple(where)]
        raise InputError(f"{what} must be finite, not {found}" + (f" at {where}" if where else ""))
    return array


def positive(values: ArrayLike, what: str) -> Floats:
    """As `finite`, for values that must be above zero."""
    array = finite(values, what)
    if (array <= 0).any():
        raise InputError(f"{what} must be positive, not {array.min():g}")
    return array


def whole_number(value: object, what: str, least: int = 1) -> int:
    """`value` as an int of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}")
    return int(value)
