"""What one more sensor would say of each cluster, for all the sites at once.

Each cluster's Cholesky factor is bordered with the sensor's readings. Shapes are those of
`clusters`, with S sites of w readings.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.criteria.triangular import inverted, log_determinants
from oedtoolkit.design.ensemble.clusters import FLOOR, Clusters, Seen, standard_noise

# Queries are taken in blocks of so many like ones, which leave the same few clusters in doubt.
BLOCK = 64
# A block leaves out the clusters whose mean chance is below this.
UNLIKELY = 3e-4
# So many numbers are worked on at a time, to stay in the cache.
BATCH = 120_000
# Single precision serves while the readings vary by less than this many times their noise.
MOST_SINGLE = 1e4


class Block(NamedTuple):
    """Some clusters (c), sites (s) and queries (q), with a sensor added at each of those sites.

    The arrays may be in single precision.

    Attributes:
        log_odds: Each cluster's log-chance, less the highest, (G, c, s, q).
        odds: The exponentials of those.
        innovations: The sensor's readings, standardised by each cluster, (G, c, s, w, q).
    """

    clusters: Indices
    sites: Indices
    queries: Indices
    log_odds: Floats
    odds: Floats
    innovations: Floats


class Candidates:
    """Every site's readings in units of their σ, at one noise setting θ.

    Attributes:
        scales: 1/σ, or 0 in a padding slot, (S, w).
        own: Each cluster's covariance of each site's readings, (G, C, S, w, w).
        draws: The queries' standard noise at whichever site is added, (G, 1, w, Q).
    """

    def __init__(self, clusters: Clusters, noise: NoiseModel, theta: Floats) -> None:
        self.clusters, self.noise, self.theta = clusters, noise, theta
        self._sites = sites = np.arange(len(noise.sites))
        self.slots, self._std = noise.groups.slots[sites], noise.std(sites, theta)
        self.scales = (self.slots >= 0) / self._std
        own = [(x := self.scaled(clusters.factors, [site])) @ x.mT for site in sites.tolist()]
        self.own = np.concatenate(own, axis=2)
        variances = self._std[..., None] * self._std[:, None]
        groups, queries = clusters.queries.shape[1:]
        draws = standard_noise((noise.groups.width, groups, queries), seed=1)
        self.draws = draws.swapaxes(0, 1)[:, None]
        self._own_noise = noise.own_covariances(theta)[sites] / variances

    def scaled(self, table: Floats, sites: list[int] | slice = slice(None)) -> Floats:
        """A table (readings, ..., n) by site and in units of σ, (..., sites, w, n)."""
        return np.moveaxis(table[self.slots[sites]], (0, 1), (-3, -2)) * self.scales[sites, :, None]

    def noise_given(self, seen: Seen) -> tuple[Floats | None, Floats]:
        """Their noise's regression (S × w, rows) on a design's whitened noise, and what is left.

        The regression is None if they are independent. The rest is a covariance, (S, w, w).
        """
        groups = seen.sensing.groups
        if self.noise.independent or not seen.sensing.rows.size:
            return None, self._own_noise
        cross = self.noise.covariance(self._sites, self.theta, groups)
        cross = cross[:, self.noise.groups.slots_of(groups) >= 0] @ seen.whitener.T
        cross = cross.reshape(*self.slots.shape, -1) / self._std[..., None]
        cross[groups[groups < len(cross)]] = (
            0  # A design's own sites cannot be added, and would be singular.
        )
        return cross.reshape(self.slots.size, -1), self._own_noise - cross @ cross.mT


class Bordered:
    """A design that has been `seen`, with each site added in turn.

    The added readings get the same noise draws at every site, so sites compare precisely. A value
    from here therefore differs from that of the larger design by a small Monte Carlo error.

    Attributes:
        log_roots: What each site adds to `Seen.log_roots`, (G, C, S).
        slopes: What it adds to `Seen.slopes`, transposed, (G, C, S, w, V).
    """

    def __init__(self, candidates: Candidates, seen: Seen) -> None:
        self.seen, clusters, shape = seen, candidates.clusters, candidates.slots.shape
        rows, old = seen.sensing.rows, seen.sensing.old
        # The design's noise-free whitened readings h, and the covariances with them.
        factors, means, queries = (
            seen.whitener @ np.moveaxis(table[rows], 0, -2)
            for table in (clusters.factors, clusters.means, clusters.queries)
        )
        with_both = np.concatenate([factors, np.moveaxis(clusters.value_factors, 0, 2)], axis=2)
        products = np.moveaxis(clusters.factors, 0, 2) @ with_both.mT
        cross, own = candidates.scaled(np.moveaxis(products, 2, 0)), candidates.own
        mean, query = candidates.scaled(clusters.means), candidates.scaled(clusters.queries)

        # Correlated noise is partly known from the design's, so a sensor reads f − Xh afresh.
        regression, noise = candidates.noise_given(seen)
        if regression is not None:
            blocks, before = regression.reshape(*shape, -1), cross[..., : len(rows)]
            cross = cross - (regression @ (factors @ with_both.mT)).reshape(cross.shape)
            own = own - _times(cross[..., : len(rows)], blocks.mT) - _times(blocks, before.mT)
            mean -= (regression @ means).reshape(mean.shape)
            query -= (regression @ queries).reshape(query.shape)

        flat = cross.reshape(*cross.shape[:2], candidates.slots.size, cross.shape[-1])
        gains = flat[..., old : len(rows)] @ seen.inverse_roots.mT
        with_values = flat[..., len(rows) :] - gains @ seen.slopes.mT
        gains, with_values = (
            x.reshape(*cross.shape[:-1], x.shape[-1]) for x in (gains, with_values)
        )
        root, noise_root = _cholesky(own + noise - _times(gains, gains.mT)), _cholesky(noise)
        self.log_roots = (log_determinants(root) - log_determinants(noise_root)) / 2
        inverse = inverted(root)
        self.slopes = _times(inverse, with_values)

        centre = query.mean(axis=-1, keepdims=True)
        data = query - centre + noise_root @ candidates.draws
        single = np.abs(data).max() < MOST_SINGLE
        self._type: type = np.float32 if single else np.float64
        self._data: Floats = data.astype(self._type)
        self._inverse: Floats = inverse.astype(self._type)
        # A cluster's mean of a sensor's readings is this map of its innovations and of 1.
        shifts = np.moveaxis(mean - centre, -1, 1)[..., None]
        self._maps: Floats = np.concatenate([gains, shifts], axis=-1, dtype=self._type)

    def query_mean(
        self, term: Callable[[Block], Floats], sites: Indices, most: int | None = None
    ) -> Floats:
        """At some sites (s,), the mean of a term over the queries, or an even spread of `most`.

        Args:
            term: Gives its sum over a block's queries, at each of the block's sites.
        """
        seen, (groups, _, _, width, _) = self.seen, self._maps.shape
        order = np.arange(seen.data.shape[2])
        if groups == 1 and seen.data.size:
            order = KDTree(seen.data[0].T, leafsize=BLOCK).indices
        order = order[:: max(groups * len(order) // most, 1) if most else 1]
        known, before, chances, data = (
            each.take(order, axis=-1)
            for each in (seen.innovations, seen.log_joint, seen.chances, self._data[:, sites])
        )
        known = np.insert(known.astype(self._type), known.shape[2], 1, axis=2)
        before = (before - seen.log_densities[:, None, order]).clip(-1e30).astype(self._type)
        totals = np.zeros(len(sites))
        for first in range(0, len(order), BLOCK):
            near = np.s_[..., first : first + BLOCK]
            likely = np.flatnonzero((chances[near].mean(axis=2) > UNLIKELY).any(axis=0))
            given: list[Floats] = [known[near][:, likely], before[near][:, likely]]
            step = max(BATCH // (given[1].size * width), 1)
            for some in (slice(start, start + step) for start in range(0, len(sites), step)):
                found = self._odds(likely, sites[some], data[near][:, some].copy(), *given)
                totals[some] += term(Block(likely, sites[some], order[near], *found))
        return totals / len(order)

    def _odds(
        self, likely: Indices, sites: Indices, data: Floats, known: Floats, before: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """The last three fields of a `Block`."""
        own = np.s_[:, likely[:, None], sites]
        maps = self._maps[own]
        errors = maps.reshape(*maps.shape[:2], -1, maps.shape[-1]) @ known
        errors = errors.reshape(*maps.shape[:-1], -1)
        np.subtract(data[:, None], errors, out=errors)
        innovations = _times(self._inverse[own], errors)
        log_odds = np.einsum("gcswq,gcswq->gcsq", innovations, innovations)
        log_odds *= -0.5
        log_odds += before[:, :, None]
        log_odds -= self.log_roots[own][..., None].astype(self._type)
        log_odds -= log_odds.max(axis=1, keepdims=True)
        return log_odds, np.exp(log_odds.clip(FLOOR, 0, out=log_odds)), innovations


def _times(left: Floats, right: Floats) -> Floats:
    """`left @ right`, which is slow for stacks of single rows or columns."""
    if left.shape[-1] == 1:
        return left * right
    return np.einsum("...ij,...jk->...ik", left, right) if left.shape[-2] == 1 else left @ right


def _cholesky(matrices: Floats) -> Floats:
    if matrices.shape[-1] == 1 and (matrices > 0).all():
        return np.sqrt(matrices)
    return np.linalg.cholesky(matrices)
