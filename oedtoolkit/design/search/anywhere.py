"""The best place for one more sensor, anywhere in a domain, from draws of the state."""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.geometry.region import encloses
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.design.estimators.bounds import contrastive_bound

type Gain = Callable[[Floats], Floats]
"""The values (n,) of a sensor at each of some points (n, dim)."""

SCORED_BY_DIMENSION = {1: 48, 2: 96, 3: 256}
REFINED, STEPS = 3, 6


def added_gain(draws: Callable[[Floats], Floats], placed: Floats, rng: np.random.Generator) -> Gain:
    """The contrastive bound on the information in the `placed` sensors and one more.

    Every point uses the same noise draws, so the bound is smooth in the sensor's position.

    Args:
        draws: The same draws' readings at any points, (draws, n, components), in units of σ.
        placed: The sensors so far, (k, dim).
    """
    known = draws(placed) if len(placed) else None
    noise: list[Floats] = []

    def gain(points: Floats) -> Floats:
        values = np.empty(len(points))
        for index, centres in enumerate(draws(points).swapaxes(0, 1)):
            if known is not None:
                centres = np.hstack([known.reshape(len(known), -1), centres])
            if not noise:
                noise.append(rng.standard_normal(centres.shape))
            values[index] = contrastive_bound(centres, noise[0])
        return values

    return gain


def score_and_refine(gain: Gain, outline: Simplices, rng: np.random.Generator) -> Floats:
    """Score well-spread points in one batch, then move the best few up the gain's gradient."""
    low, extent = outline.vertices.min(axis=0), np.ptp(outline.vertices, axis=0)
    dim, count = len(low), SCORED_BY_DIMENSION[len(low)]
    cloud = low + extent * rng.random((8 * count, dim))
    cloud = np.vstack([outline.sample(count, rng), cloud[encloses(outline, cloud)]])
    points = cloud[space_filling((cloud - low) / extent, count)]
    values = gain(points)
    best = np.argsort(-values)[:REFINED]
    points, values = points[best], values[best]
    step_size = np.full(len(best), 0.4 / count ** (1 / dim))
    offsets = 1e-3 * np.diag(extent)
    for _ in range(STEPS):
        # One-sided finite differences in one batch, which point inwards at the boundary.
        shifted = points[:, None] + offsets
        signs = np.where(encloses(outline, shifted.reshape(-1, dim)), 1.0, -1.0).reshape(-1, dim)
        shifted = (points[:, None] + signs[..., None] * offsets).reshape(-1, dim)
        differences = _inside(gain, outline, shifted).reshape(-1, dim) - values[:, None]
        slopes = np.nan_to_num(signs * differences, posinf=0.0, neginf=0.0)
        directions = slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(1e-300)
        trials = points + step_size[:, None] * directions * extent
        found = _inside(gain, outline, trials)
        better = found > values
        points[better], values[better] = trials[better], found[better]
        step_size[~better] /= 3
    return points[values.argmax()]


def _inside(gain: Gain, outline: Simplices, points: Floats) -> Floats:
    """The gain, and −inf outside the domain."""
    values, inside = np.full(len(points), -np.inf), encloses(outline, points)
    if inside.any():
        values[inside] = gain(points[inside])
    return values
