"""Runs that each have their own points, brought onto points that all share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.io.dataset import POINTS_BY_DIMENSION
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import FieldCodec
from oedtoolkit.surrogate.encoding.error_profile import ErrorProfile
from oedtoolkit.surrogate.encoding.meta_learning import learn_field
from oedtoolkit.surrogate.encoding.stencils import Stencils
from oedtoolkit.surrogate.held_out import Reconstruction
from oedtoolkit.surrogate.trainer import Trainer

# Splines serve if their mean squared error is at most this share of the variance between runs, on
# the points of so many runs: those that leave the widest holes.
SPLINE_ERROR, SPARSEST = 1e-3, 16
# The errors of so many held-out runs are measured.
MEASURED = 128
# An INR's error is measured so many times, each on one in so many of a run's points.
FOLDS = 8


class Gridded(NamedTuple):
    """A field's runs at points that they share.

    Attributes:
        points: (P, dim).
        values: (runs, P, components).
        errors: Those of bringing the first few held-out runs there, (·, P, components).
        summary: Their sizes, for the report. Both are None if the runs were recorded there.
    """

    points: Floats
    values: Floats
    errors: Floats | None = None
    summary: Reconstruction | None = None


def gridded(
    name: str,
    runs: Scattered,
    trained: int,
    domain: Domain,
    tolerance: float | None,
    trainer: Trainer,
) -> Gridded:
    """By each run's own spline if its points are dense enough, and else by an INR of them all."""
    if runs.is_shared:
        points, distinct = np.unique(runs.points[0], axis=0, return_index=True)
        return Gridded(points, runs.values[:, distinct])
    if splined := _by_splines(runs, trained, tolerance):
        return splined
    codec, codes, summary, _ = learn_field(
        name, runs[:trained], runs[trained:], domain, None, tolerance, trainer
    )
    points = _spread(runs, POINTS_BY_DIMENSION[runs.points.shape[2]])
    values = codec.decode(codes, points)
    true, missed = _cross_validated(codec, runs[trained:][:MEASURED])
    unseen, profile = values[trained:], ErrorProfile.of(true, missed, codec.scaling)
    errors = profile.at(unseen.reshape(-1, codec.components)).reshape(unseen.shape)
    return Gridded(points, values, errors, replace(summary, rms=float(np.mean(missed**2) ** 0.5)))


def _cross_validated(codec: FieldCodec, runs: Scattered) -> tuple[Floats, Floats]:
    """Values (n, components) that codes were not fitted to, and the errors there.

    At its own few points, a code's error is several times too small.
    """
    values, errors, rng = [], [], np.random.default_rng(0)
    counts, rows = runs.real.sum(axis=1), np.arange(len(runs))[:, None]
    fitted = counts - np.maximum(counts // FOLDS, 1)
    left_out = runs.real & (np.arange(runs.real.shape[1]) >= fitted[:, None])
    for _ in range(FOLDS):
        order = np.argsort(rng.random(runs.real.shape) + ~runs.real, axis=1)
        some = Scattered(runs.points[rows, order], runs.values[rows, order], fitted.clip(1))
        found = codec.decode(codec.encode(some, codec.mean.device), some.points)
        values.append(some.values[left_out])
        errors.append(found[left_out] - values[-1])
    return np.vstack(values), np.vstack(errors)


def _by_splines(runs: Scattered, trained: int, tolerance: float | None) -> Gridded | None:
    counts = runs.real.sum(axis=1)
    points = _spread(runs, min(POINTS_BY_DIMENSION[runs.points.shape[2]], int(np.median(counts))))

    def spline(run: int, at: Floats) -> Floats:
        own, distinct = np.unique(runs.points[run, : counts[run]], axis=0, return_index=True)
        return Stencils(own).weights(at) @ runs.values[run, distinct]

    def recorded_as(run: int, other: int) -> Floats:
        """A run at the shared points, had it been recorded at the points of another."""
        own = np.unique(runs.points[other, : counts[other]], axis=0)
        weights = Stencils(own).weights(points)
        used = np.unique(weights.indices)
        return weights[:, used] @ spline(run, own[used])

    def trial(chosen: Indices, others: Indices) -> tuple[Floats, Floats]:
        """Unlike leaving a point out, this shows the error beyond a run's own points too."""
        found = [recorded_as(*pair) for pair in zip(chosen, others, strict=True)]
        return np.array([spline(run, points) for run in chosen]), np.array(found)

    extent = _extent(points)
    holes = [
        KDTree(own[:count] / extent).query(points / extent)[0].max()
        for own, count in zip(runs.points, counts, strict=True)
    ]
    order = np.argsort(holes)
    true, found = trial(order[:SPARSEST], order[-SPARSEST:])
    error, variance = ((found - true) ** 2).mean(axis=(0, 1)), true.var(axis=0).mean(axis=0)
    if (error > SPLINE_ERROR * variance).any():
        return None
    unseen = np.arange(trained, len(runs))[:MEASURED]
    true, found = trial(unseen, np.roll(unseen, 1))
    summary = Reconstruction.of(len(points), true, found, np.roll(true, 1, axis=0))
    if tolerance is not None and summary.mean > tolerance:
        return None
    values = np.array([spline(run, points) for run in range(len(runs))])
    return Gridded(points, values, found - true, summary)


def _spread(runs: Scattered, count: int) -> Floats:
    """Up to so many of the runs' points, evenly spread."""
    cloud = runs.points[runs.real]
    cloud = np.unique(cloud[np.random.default_rng(0).permutation(len(cloud))[: 16 * count]], axis=0)
    return cloud[space_filling(cloud / _extent(cloud), min(count, len(cloud)))]


def _extent(points: Floats) -> Floats:
    extent = np.ptp(points, axis=0)
    return np.where(extent > 0, extent, 1.0)
