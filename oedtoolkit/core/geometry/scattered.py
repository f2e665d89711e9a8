"""Functions known at scattered points."""

from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Scattered:
    """One function per sample, each known at its own points.

    Attributes:
        points: Coordinates, (samples, P, dim). Shared ones may be given once, (1, P, dim).
        values: The functions there, (samples, P, components).
        counts: How many of each sample's points are real, (samples,); the rest are padding, and
            are never read. None if all are real.
    """

    points: Floats
    values: Floats
    counts: Indices | None = None

    def __post_init__(self) -> None:
        if self.points.ndim == 3 and len(self.points) == 1:
            shape = (*self.values.shape[:1], *self.points.shape[1:])
            object.__setattr__(self, "points", np.broadcast_to(self.points, shape))
        points, values = self.points.shape, self.values.shape
        if len(points) != 3 or len(values) != 3 or points[:2] != values[:2] or 0 in values:
            raise InputError(
                "points (samples, P, dim) and values (samples, P, components) must match and not "
                f"be empty, but have shapes {points} and {values}"
            )
        if not 1 <= points[2] <= 3:
            raise InputError(f"points must have 1 to 3 coordinates, not {points[2]}")
        counts = self.counts
        if counts is not None and (
            counts.shape != points[:1] or counts.min() < 1 or counts.max() > points[1]
        ):
            raise InputError(f"counts must give each sample between 1 and {points[1]} points")
        for what, array in (("points", self.points), ("values", self.values)):
            broken = np.flatnonzero((~np.isfinite(array).all(axis=2) & self.real).any(axis=1))
            if broken.size:
                raise InputError(
                    f"{what} must be finite, but {broken.size} sample(s) hold NaN or infinity, "
                    f"the first being sample {broken[0]}: leave failed runs out"
                )

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, samples: slice | Indices) -> Self:
        counts = None if self.counts is None else self.counts[samples]
        points = self.points[:1] if self.is_shared else self.points[samples]
        return type(self)(points, self.values[samples], counts)

    @cached_property
    def is_shared(self) -> bool:
        """Whether all samples have the same points."""
        return self.counts is None and bool((self.points == self.points[0]).all())

    @property
    def real(self) -> NDArray[np.bool_]:
        """Which points are not padding, (samples, P)."""
        samples, size, _ = self.points.shape
        counts = np.full(samples, size) if self.counts is None else self.counts
        return np.arange(size) < counts[:, None]

    @classmethod
    def from_arrays(cls, points: Any, values: Any) -> Self:
        """Build from arrays in the shapes that simulators usually produce.

        Args:
            points: (P, dim) if all samples share them, or one such array per sample. In 1-D the
                last axis may be left out.
            values: One array per sample, (P,) or (P, components). P may differ between samples.
        """
        each = [_columns(sample, f"values of sample {n}") for n, sample in _numbered(values)]
        counts = np.array([len(sample) for sample in each])
        first = np.shape(_numbered(points)[0][1])
        if len(first) == 2 or (len(points) == len(each) and first == (counts[0],)):
            where = [_columns(sample, f"points of sample {n}") for n, sample in _numbered(points)]
        else:
            where = [_columns(points, "points")] * len(each)
        if len(where) != len(each):
            raise InputError(f"there are points for {len(where)} samples, values for {len(each)}")
        for number, (at, count) in enumerate(zip(where, counts, strict=True)):
            if len(at) != count:
                raise InputError(f"sample {number} has {len(at)} points but {count} values")
        ragged = counts.min() < counts.max()
        return cls(_padded(where, "points"), _padded(each, "values"), counts if ragged else None)


def _numbered(samples: Any) -> list[tuple[int, Any]]:
    if not isinstance(samples, Sized) or not len(samples):
        raise InputError(f"points and values must be arrays that are not empty, not {samples!r}")
    return list(enumerate(samples))  # type: ignore[arg-type]


def _columns(rows: Any, what: str) -> Floats:
    array = finite(rows, what)
    if array.ndim not in (1, 2):
        raise InputError(f"{what} must have shape (P,) or (P, columns), not {array.shape}")
    return array[:, None] if array.ndim == 1 else array


def _padded(arrays: list[Floats], what: str) -> Floats:
    widths = sorted({array.shape[1] for array in arrays})
    if len(widths) > 1:
        raise InputError(f"every sample's {what} must have the same columns, not {widths}")
    padded = np.zeros((len(arrays), max(map(len, arrays)), widths[0]))
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded
