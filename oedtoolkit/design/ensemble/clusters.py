"""An ensemble as a mixture of Gaussians, one for each cluster of like draws.

Nested Monte Carlo takes each draw for a point, and so cannot tell designs apart once they tell the
draws apart. A cluster has a covariance, whose determinant goes on growing with the gain. Only the
doubt about the cluster needs sampling, by noisy readings of some draws: the queries.

In shapes, G groups have C clusters and Q queries, a goal has V values, and a design k readings.
"""

from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.criteria.triangular import inverted, log_determinants, pivoted_root
from oedtoolkit.design.ensemble.members import Members

# How many draws get noisy readings, over all the groups.
QUERIES = 1024
# Log-chances are kept above this, because exp is slow when its result underflows.
FLOOR = -50


class Clusters:
    """Those of each group of `members`. Arrays have the reading first, to gather a design quickly.

    Args:
        labels: Each draw's cluster, (G, size).
        tried: The draws that give the queries. By default, the members themselves.

    Attributes:
        weights: Each group's, (G,).
        shares: Each cluster's within its group, (G, C).
        means: (readings, G, C).
        factors: Each cluster's F, whose FFᵀ is its covariance, (readings, G, C, ·).
        value_means, value_factors: The same for the values.
        queries: Their readings with no noise, (readings, G, Q).
        noise: Standard normal draws for those.
        values: The queries' own, (G, Q, V).
    """

    def __init__(self, members: Members, labels: Indices, tried: Members | None = None) -> None:
        (groups, size, width), totals = members.readings.shape, members.weights.sum(axis=1)
        self.weights, count = totals / totals.sum(), labels.max() + 1
        kept, moments = min(max(2 * size // count, 64), size), {}
        self.shares = np.zeros((groups, count))
        for group, (readings, weights, values) in enumerate(zip(*members, strict=True)):
            for label in np.unique(labels[group, weights > 0]):
                rows = np.flatnonzero((labels[group] == label) & (weights > 0))
                self.shares[group, label], rows = weights[rows].sum() / totals[group], rows[:kept]
                table = np.hstack([readings[rows], values[rows]])
                moments[group, label] = _moments(table, weights[rows])
        means = np.zeros((width + members.values.shape[2], groups, count))
        factors = np.zeros((*means.shape, max(x.shape[1] for _, x in moments.values())))
        for (group, label), (mean, factor) in moments.items():
            means[:, group, label], factors[:, group, label, : factor.shape[1]] = mean, factor
        self.means, self.value_means = np.split(means, [width])
        self.factors, self.value_factors = np.split(factors, [width])

        # In the order of the clusters, each gets just its share of the queries. A lone cluster
        # leaves no doubt for them to sample.
        asked, wanted = tried or members, max(QUERIES // groups, 64) if tried or count > 1 else 2
        order = np.indices(tried.weights.shape)[1] if tried else labels.argsort(kind="stable")
        picks = np.arange(groups)[:, None], _resampled(asked.weights, order, wanted)
        self.values = asked.values[picks]
        self.queries = np.ascontiguousarray(np.moveaxis(asked.readings[picks], -1, 0))
        self.noise = standard_noise(self.queries.shape, seed=0)


class Adjoints(NamedTuple):
    """A value's derivatives in the attributes of a `Seen`, and in `Seen.posterior_means`."""

    log_joint: Floats
    log_roots: Floats | float = 0.0
    slopes: Floats | None = None
    posterior_means: Floats | None = None


class Seen:
    """What a design's noisy readings say of each cluster.

    Attributes:
        whitener: Whitens the readings in hand and then the new ones, (rows, rows).
        inverse_roots: The inverse Cholesky factors of the clusters' covariances of the new whitened
            readings, (G, C, k, k).
        log_roots: ½ log det of those covariances, (G, C).
        data: The queries' new whitened readings, (G, k, Q).
        innovations: Those, standardised by each cluster, (G, C, k, Q).
        slopes: How a cluster's mean of the values moves with its innovations, (G, C, V, k).
        log_joint: The log of a cluster's share times its density at a query, (G, C, Q).
        log_densities: The mixture's, (G, Q).
        chances, log_chances: Of each cluster, given each query, (G, C, Q).
    """

    def __init__(self, clusters: Clusters, sensing: Sensing) -> None:
        self.clusters, self.sensing, rows = clusters, sensing, sensing.rows
        self.whitener = sensing.joint.whitened(np.eye(len(rows))).T
        self._factors, self._means, self._queries = (
            np.moveaxis(table[rows], 0, axis)
            for table, axis in ((clusters.factors, 2), (clusters.means, 2), (clusters.queries, 1))
        )
        new = self.whitener[sensing.old :]
        self._whitened = factors = new @ self._factors
        root = np.linalg.cholesky(factors @ factors.mT + np.eye(len(new)))
        self.inverse_roots, self.log_roots = inverted(root), log_determinants(root) / 2
        self.data = new @ self._queries + clusters.noise[rows[sensing.old :]].swapaxes(0, 1)

        # All the clusters standardise all the queries in one product.
        groups, count, size = root.shape[:3]
        shifts = self.inverse_roots @ (self._means @ new.T)[..., None]
        maps = np.concatenate([self.inverse_roots, -shifts], axis=3)
        product = maps.reshape(groups, -1, size + 1) @ np.insert(self.data, size, 1.0, axis=1)
        self.innovations = product.reshape(groups, count, size, self.data.shape[2])
        self.slopes = np.moveaxis(clusters.value_factors, 0, 2) @ factors.mT @ self.inverse_roots.mT

        log_shares = np.log(clusters.shares + 1e-300) - 1e300 * (clusters.shares == 0)
        self.log_joint = np.einsum("gckq,gckq->gcq", self.innovations, self.innovations) / -2
        self.log_joint += (log_shares - self.log_roots)[..., None]
        top = self.log_joint.max(axis=1, keepdims=True)
        self.log_chances = np.maximum(self.log_joint - top, FLOOR)
        self.chances = np.exp(self.log_chances)
        totals = self.chances.sum(axis=1, keepdims=True)
        self.chances /= totals
        self.log_chances -= np.log(totals)
        self.log_densities = (top + np.log(totals))[:, 0]

    def posterior_means(self) -> Floats:
        """Each cluster's mean of the values, given each query, (G, C, V, Q)."""
        means = self.slopes @ self.innovations
        means += np.moveaxis(self.clusters.value_means, 0, 2)[..., None]
        return means

    def sensitivity(self, by: Adjoints) -> Floats:
        """A value's derivative (rows, rows) in the noise covariance, by reverse differentiation."""
        z, inverse, size = self.innovations, self.inverse_roots, self.data.shape[1]
        # These are in the data and in their covariance, both as standardised by each cluster.
        by_data = z * -by.log_joint[:, :, None]
        by_log_roots = by.log_roots - by.log_joint.sum(axis=2)
        by_covariance = (by_log_roots[..., None, None] * np.eye(size) - by_data @ z.mT) / 2
        by_factors = np.zeros(self._whitened.shape)
        if by.slopes is not None and by.posterior_means is not None:
            by_data += self.slopes.mT @ by.posterior_means
            through_means = by.posterior_means @ z.mT
            by_covariance -= self.slopes.mT @ (through_means + by.slopes / 2)
            value_factors = np.moveaxis(self.clusters.value_factors, 0, 2)
            by_factors += ((through_means + by.slopes) @ inverse).mT @ value_factors
        by_factors += inverse.mT @ (by_covariance + by_covariance.mT) @ inverse @ self._whitened

        groups, _, _, queries = z.shape
        by_queries = inverse.reshape(groups, -1, size).mT @ by_data.reshape(groups, -1, queries)
        by_means = -inverse.mT @ by_data.sum(axis=3, keepdims=True)
        by_new = (by_factors @ self._factors.mT + by_means * self._means[:, :, None]).sum(axis=1)
        by_new = (by_new + by_queries @ self._queries.mT).sum(axis=0)
        # For W = L⁻¹, dW is −Φ(W dΓ Wᵀ) W, where Φ keeps the lower triangle and half the diagonal.
        lower = np.tril(np.pad(by_new, ((self.sensing.old, 0), (0, 0))) @ self.whitener.T)
        return -self.whitener.T @ (lower - np.diag(lower.diagonal()) / 2) @ self.whitener


def standard_noise(shape: tuple[int, ...], seed: int) -> Floats:
    """Normal draws (readings, G, Q), standardised so that no reading's happen to be small."""
    noise = np.random.default_rng(seed).standard_normal(shape)
    noise -= noise.mean(axis=(1, 2), keepdims=True)
    return noise / noise.std(axis=(1, 2), keepdims=True)


def _moments(table: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean of the rows, and few columns F whose FFᵀ is their covariance."""
    weights = weights / weights.sum()
    mean = weights @ table
    offsets = np.sqrt(weights) * (table - mean).T
    if len(table) <= table.shape[1]:
        return mean, offsets
    return mean, pivoted_root(offsets @ offsets.T)


def _resampled(weights: Floats, order: Indices, count: int) -> Indices:
    """So many draws of each group, as often as their weights say (systematic resampling)."""
    steps = (np.arange(count) + 0.5) / count
    totals = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    return np.take_along_axis(order, np.array([x.searchsorted(steps * x[-1]) for x in totals]), 1)
