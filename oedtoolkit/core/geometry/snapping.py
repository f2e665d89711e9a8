"""Which points miss a mesh only by rounding, or because its flat cells stand for a curve."""

from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import counted, listing
from oedtoolkit.core.geometry.skin import Skin

# As shares of the mesh's diameter: the rounding of a mesh that was written with six digits, and
# the most that is put down to rounding, however few digits a point has.
ROUNDING = (5e-6, 5e-3)
# A point is in a hole if the mesh begins again within so many times its distance.
ACROSS = (2, 4, 8)
# So many points are measured at a time.
BATCH = 1_000

type Mask = NDArray[np.bool_]


def snapped(
    skins: Sequence[Skin], points: Floats, holds: Callable[[Floats], Mask]
) -> tuple[Floats, Mask]:
    """The nearest place on a mesh for each point outside it, and whether the point may move there.

    Args:
        skins: All that bounds the mesh.
        points: (n, dim). Only those that may move are sure to get their nearest place.
        holds: Whether each of some points is on the mesh.
    """
    vertices = np.vstack([skin.vertices for skin in skins])
    least, most = np.linalg.norm(np.ptp(vertices, axis=0)) * np.array(ROUNDING)
    if (vertices == vertices.astype(np.float32)).all() and (vertices % 1).any():
        # The mesh was stored in single precision, which is coarse at map coordinates.
        least = max(least, 2.0**-24 * np.linalg.norm(np.abs(vertices).max(axis=0)))
    errors = _rounding(points)
    reach = np.clip(np.linalg.norm(errors, axis=1), least, most)
    gaps, excused = np.zeros_like(points), np.full(len(points), False)
    distances = np.full(len(points), np.inf)
    for some in np.array_split(np.arange(len(points)), len(points) // BATCH + 1):
        for skin in skins:
            rows, patch, weights, gap = skin.contacts(points[some], reach[some])
            point, length = some[rows], np.linalg.norm(gap, axis=1)
            np.minimum.at(distances, point, length)
            nearest = length == distances[point]
            gaps[point[nearest]] = gap[nearest]
            # Beyond an edge several patches are about as near, and any of them may be curved.
            near = np.flatnonzero(length <= 1.5 * distances[point])
            point, length = point[near], length[near]
            direction = gap[near] / (length[:, None] + 1e-300)
            rounding = np.clip(np.abs(direction * errors[point]).sum(axis=1), least, most)
            curve = skin.allowance(patch[near], weights[near], direction)
            excused[point[length <= rounding + curve]] = True
    places = points - gaps
    for multiple in ACROSS:
        if excused.any():
            excused[excused] = ~holds((places + multiple * gaps)[excused])
    return places, excused


def distances_from(skins: Sequence[Skin], points: Floats) -> Floats:
    """How far each point (n, dim) is from the nearest patch."""
    distances = np.full(len(points), np.inf)
    for row, point in enumerate(points):  # One at a time: a far point is near to many patches.
        gaps = np.vstack([skin.contacts(point[None]).gaps for skin in skins])
        distances[row] = np.linalg.norm(gaps, axis=1).min()
    return distances


def describe_moves(names: Sequence[str], distances: Floats, noun: str = "site") -> str:
    """A sentence on the points that were moved, the farthest first; nothing if none was."""
    order = np.argsort(-distances, kind="stable")[: np.count_nonzero(distances)]
    if not order.size:
        return ""
    named = listing((f"{names[row]!r} (by {distances[row]:.3g})" for row in order), 5)
    return (
        f"{counted(len(order), noun)} lay just off the mesh, by rounding or on a curved surface, "
        f"and {'was' if len(order) == 1 else 'were'} moved onto it: {named}."
    )


def _rounding(points: Floats) -> Floats:
    """Half a unit in the last digit that each coordinate was written with, (n, dim).

    Trailing zeros are lost, so a point's coordinates are taken to have as many decimals, or as
    many significant digits, as the longest of them. None is coarser than a whole number.
    """
    numbers = [Decimal(f"{x:.14g}").normalize() for x in points.ravel().tolist()]
    first = np.reshape([x.adjusted() for x in numbers], points.shape)
    digits = np.reshape([len(x.as_tuple().digits) for x in numbers], points.shape)
    by_decimals = (first - digits + 1).min(axis=1, keepdims=True)
    by_digits = first - digits.max(axis=1, keepdims=True, initial=4) + 1
    last = np.where(points == 0, by_decimals, np.maximum(by_decimals, by_digits))
    return 0.5 * 10.0 ** np.minimum(last, 0)
