"""Data augmentation between the points of a grid that all runs share."""

import numpy as np
from scipy.interpolate import RBFInterpolator

from oedtoolkit.core.geometry.region import encloses
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.surrogate.domain import Domain

# A finer grid than this constrains the network well enough without augmentation.
MOST_SHARED_POINTS = 2000
POOL = 4096


def filled(field: Scattered, domain: Domain) -> Scattered:
    """`field`, plus spline-interpolated values at random points if all runs share one grid.

    Otherwise nothing would constrain the network between the grid's points, and the held-out runs
    would not reveal its errors there.
    """
    runs, count, dim = field.points.shape
    if (
        count > MOST_SHARED_POINTS
        or not field.real.all()
        or (field.points != field.points[0]).any()
    ):
        return field
    rng, corners = np.random.default_rng(0), domain.outline.vertices
    low, extent = corners.min(axis=0), np.ptp(corners, axis=0)
    pool = rng.uniform(-domain.margin, 1 + domain.margin, (4 * POOL, dim))
    pool = pool[encloses(domain.outline, low + extent * pool, domain.margin)][:POOL]
    grid, distinct = np.unique((field.points[0] - low) / extent, axis=0, return_index=True)
    if not len(pool) or np.linalg.matrix_rank(grid - grid[0]) < dim:
        return field
    cardinal = RBFInterpolator(grid, np.eye(count)[distinct], kernel="cubic")(pool)
    chosen = rng.integers(len(pool), size=(runs, int(np.clip(count, 32, 256))))
    values = np.stack(
        [cardinal[rows] @ own for rows, own in zip(chosen, field.values, strict=True)]
    )
    return Scattered(
        np.hstack([field.points, low + extent * pool[chosen]]), np.hstack([field.values, values])
    )
