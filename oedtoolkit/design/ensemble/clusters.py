"""An ensemble as a mixture of Gaussians, one for each cluster of like draws.

Nested Monte Carlo takes each draw for a point, and so cannot tell designs apart once they tell the
draws apart. A cluster has a covariance, whose determinant goes on growing with the gain.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.ensemble.members import Members

# Draws are clustered by this many principal components of their readings, and of their values.
COMPONENTS = 24
# How many draws get noisy readings, over all the groups.
QUERIES = 1024


class Seen(NamedTuple):
    """What a design's noisy readings say of each cluster. G groups have C clusters and Q queries.

    Attributes:
        log_joint: The log of a cluster's share times its density at a query, (G, C, Q).
        log_roots: ½ log det of each cluster's covariance of the whitened readings, (G, C).
        innovations: The queries, standardised by each cluster, (G, C, k, Q).
        slopes: How a cluster's mean of the values moves with those, (G, C, values, k).
    """

    log_joint: Floats
    log_roots: Floats
    innovations: Floats
    slopes: Floats


class Clusters:
    """Up to `count` of them in each group of `members`.

    Args:
        std: Each reading's noise, (readings,), which sets its weight in the clustering.
        tried: The draws that give the queries. By default, the members themselves.

    Attributes:
        weights: Each group's, (G,).
        shares: Each cluster's within its group, (G, C).
        value_means: (G, C, values).
        value_variances: Summed over the values, (G, C).
        values: The queries' own, (G, Q, values).
    """

    def __init__(
        self, members: Members, count: int, std: Floats, tried: Members | None = None
    ) -> None:
        (groups, size, self._width), totals = members.readings.shape, members.weights.sum(axis=1)
        self.weights, columns = totals / totals.sum(), self._width + members.values.shape[2]
        kept = min(max(2 * size // count, 64), size)
        # The first axis is the reading, so that those of a design are quick to gather.
        self._means = np.zeros((columns, groups, count))
        self._factors = np.zeros((columns, groups, count, min(kept, columns)))
        self.shares, orders = np.zeros((groups, count)), []
        for group, (readings, weights, values) in enumerate(zip(*members, strict=True)):
            labels = _labels([readings / std, values], weights, count)
            table = np.hstack([readings, values])
            orders.append(np.argsort(labels, kind="stable"))
            for label in np.unique(labels[weights > 0]):
                rows = np.flatnonzero((labels == label) & (weights > 0))
                self.shares[group, label] = weights[rows].sum() / totals[group]
                mean, factor = _moments(table[rows[:kept]], weights[rows[:kept]])
                self._means[:, group, label] = mean
                self._factors[:, group, label, : len(factor)] = factor.T
        self.value_means = np.moveaxis(self._means[self._width :], 0, -1)
        self.value_variances = (self._factors[self._width :] ** 2).sum(axis=(0, 3))

        # In the order of the clusters, each gets just its share of the queries.
        asked = tried or members
        order = np.indices(tried.weights.shape)[1] if tried else np.array(orders)
        picks = (
            np.arange(groups)[:, None],
            _resampled(asked.weights, order, max(QUERIES // groups, 64)),
        )
        self.values = asked.values[picks]
        self._queries = np.ascontiguousarray(np.moveaxis(asked.readings[picks], -1, 0))
        noise = np.random.default_rng(0).standard_normal(self._queries.shape)
        # Standardise, or a search would favour the sites whose noise draws happen to be small.
        noise -= noise.mean(axis=(1, 2), keepdims=True)
        self._noise = noise / noise.std(axis=(1, 2), keepdims=True)

    def seen_by(self, sensing: Sensing) -> Seen:
        """For a design with at least one reading."""
        rows, matrix = sensing.rows, sensing.centres(np.eye(len(sensing.rows))).T
        factors, means, queries = (
            np.moveaxis(np.tensordot(matrix, table[rows], 1), 0, axis)
            for table, axis in ((self._factors, 2), (self._means, 2), (self._queries, 1))
        )
        (groups, count, size), noise = means.shape, self._noise[rows[sensing.old :]]
        root = np.linalg.cholesky(factors @ factors.mT + np.eye(size))
        inverse, log_roots = (
            np.linalg.inv(root),
            np.log(root.diagonal(axis1=2, axis2=3)).sum(axis=2),
        )
        # All the clusters standardise all the queries in one product.
        maps = np.concatenate([inverse, -inverse @ means[..., None]], axis=3)
        data = np.insert(queries + noise.transpose(1, 0, 2), size, 1.0, axis=1)
        innovations = (maps.reshape(groups, -1, size + 1) @ data).reshape(groups, count, size, -1)
        log_joint = np.einsum("gckq,gckq->gcq", innovations, innovations) / -2
        log_joint += (np.log(self.shares + 1e-300) - log_roots - 1e300 * (self.shares == 0))[
            ..., None
        ]
        slopes = np.moveaxis(self._factors[self._width :], 0, 2) @ factors.mT @ inverse.mT
        return Seen(log_joint, log_roots, innovations, slopes)


def principal_components(table: Floats, most: int) -> Floats:
    """The centred rows of a table (n, ·) along its widest axes, (n, at most `most`)."""
    table = table - table.mean(axis=0)
    if table.shape[1] <= most:
        return table
    # One step of subspace iteration from a random start keeps the cost linear in both sizes.
    sketch = table.T @ np.random.default_rng(0).standard_normal((len(table), most + 8))
    along = table @ np.linalg.qr(table.T @ np.linalg.qr(table @ sketch)[0])[0]
    return along @ np.linalg.eigh(along.T @ along)[1][:, -most:]


def _labels(tables: list[Floats], weights: Floats, count: int) -> Indices:
    """By k-means, in which each table counts alike."""
    labels, real = np.zeros(len(weights), dtype=np.intp), weights > 0
    if count > 1:
        parts = [principal_components(table[real], COMPONENTS) for table in tables]
        features = np.hstack([part / (np.linalg.norm(part) or 1) for part in parts])
        with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
            labels[real] = kmeans2(features, _centres(features, count), minit="matrix")[1]
    return labels


def _centres(features: Floats, count: int) -> Floats:
    """By k-means++, which leaves no separate blob without one. SciPy's takes count² passes."""
    rng, centres, gaps = np.random.default_rng(0), list[Floats](), np.full(len(features), 1e100)
    while len(centres) < count and gaps.any():
        centres.append(features[rng.choice(len(gaps), p=gaps / gaps.sum())])
        gaps = np.minimum(gaps, ((features - centres[-1]) ** 2).sum(axis=1))
    return np.array(centres)


def _moments(table: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean of the rows, and few rows F whose FᵀF is their covariance."""
    weights = weights / weights.sum()
    offsets = np.sqrt(weights)[:, None] * (table - weights @ table)
    return weights @ table, np.linalg.qr(offsets, "r") if len(table) > table.shape[1] else offsets


def _resampled(weights: Floats, order: Indices, count: int) -> Indices:
    """So many draws of each group, as often as their weights say (systematic resampling)."""
    steps = (np.arange(count) + 0.5) / count
    totals = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    return np.take_along_axis(order, np.array([x.searchsorted(steps * x[-1]) for x in totals]), 1)
