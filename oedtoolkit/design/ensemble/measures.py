"""The gain and a goal's variance under a mixture: values, derivatives, and one more sensor.

Each has a closed form within the clusters, and a mean over the queries between them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.design.ensemble.bordering import Block, Bordered
from oedtoolkit.design.ensemble.clusters import Adjoints, Seen

# A misfit matters in proportion to the gain, so that of a larger design is scaled to this size.
SCORED_READINGS = 8


class Extended(NamedTuple):
    """The value with each site added: a closed form (sites,), less a `query_mean` of `doubt`."""

    within: Floats
    doubt: Callable[[Block], Floats]


class Measure(Protocol):
    """What a design is worth; larger is better."""

    def value(self, seen: Seen) -> float: ...

    def adjoints(self, seen: Seen) -> Adjoints: ...

    def extended(self, bordered: Bordered) -> Extended: ...

    def score(self, seen: Seen) -> float:
        """How well the clusters predict queries that they were not fitted to, in nats."""


class Gain:
    """The information gain about the draw, and so about its cluster too."""

    def value(self, seen: Seen) -> float:
        left = -np.einsum("gcq,gcq->g", seen.chances, seen.log_chances) / seen.data.shape[2]
        return float(self._if_told(seen) - seen.clusters.weights @ left)

    def adjoints(self, seen: Seen) -> Adjoints:
        clusters, terms = seen.clusters, seen.chances * seen.log_chances
        terms -= seen.chances * terms.sum(axis=1, keepdims=True)
        weights = clusters.weights[:, None]
        return Adjoints(terms * weights[..., None] / terms.shape[2], weights * clusters.shares)

    def extended(self, bordered: Bordered) -> Extended:
        clusters = bordered.seen.clusters

        def entropy(block: Block) -> Floats:
            totals = block.odds.sum(axis=1)
            left = np.log(totals) - np.einsum("gcsq,gcsq->gsq", block.odds, block.log_odds) / totals
            return clusters.weights @ left.sum(axis=2)

        added = np.einsum("g,gc,gcs->s", clusters.weights, clusters.shares, bordered.log_roots)
        return Extended(self._if_told(bordered.seen) + added, entropy)

    def score(self, seen: Seen) -> float:
        density = float(seen.clusters.weights @ seen.log_densities.mean(axis=1))
        return density / max(seen.data.shape[1] / SCORED_READINGS, 1)

    def _if_told(self, seen: Seen) -> float:
        """The gain if the cluster were known too."""
        shares = seen.clusters.shares
        by_group = (shares * (seen.log_roots - np.log(shares + 1e-300))).sum(axis=1)
        return float(seen.clusters.weights @ by_group)


class Variance:
    """Minus the expected posterior variance of the values, for one group."""

    def value(self, seen: Seen) -> float:
        offsets = _offsets(seen)
        between = np.vdot(seen.chances, np.einsum("cvq,cvq->cq", offsets, offsets))
        return -float(self._within(seen) + between / seen.data.shape[2])

    def adjoints(self, seen: Seen) -> Adjoints:
        offsets, chances = _offsets(seen)[None], seen.chances / seen.data.shape[2]
        squares = np.einsum("gcvq,gcvq->gcq", offsets, offsets)
        return Adjoints(
            log_joint=chances * (np.einsum("gcq,gcq->q", seen.chances, squares) - squares),
            slopes=2 * seen.clusters.shares[..., None, None] * seen.slopes,
            posterior_means=-2 * chances[:, :, None] * offsets,
        )

    def extended(self, bordered: Bordered) -> Extended:
        seen, slopes, offsets = bordered.seen, bordered.slopes[0], _offsets(bordered.seen)

        def between(block: Block) -> Floats:
            own = offsets.take(block.queries, axis=2)[block.clusters]
            return _between(block, own, slopes[block.clusters[:, None], block.sites])

        explained = np.einsum("c,cswv,cswv->s", seen.clusters.shares[0], slopes, slopes)
        return Extended(explained - self._within(seen), between)

    def score(self, seen: Seen) -> float:
        means = np.einsum("cq,cvq->qv", seen.chances[0], seen.posterior_means()[0])
        return -math.log(((means - seen.clusters.values[0]) ** 2).sum(axis=1).mean() + 1e-300) / 2

    def _within(self, seen: Seen) -> float:
        before = np.einsum("vgcr,vgcr->c", *[seen.clusters.value_factors] * 2)
        return seen.clusters.shares[0] @ (before - (seen.slopes[0] ** 2).sum(axis=(1, 2)))


def _offsets(seen: Seen) -> Floats:
    """Each cluster's posterior mean of the values, less the mixture's, (C, V, Q)."""
    means = seen.posterior_means()[0]
    means -= np.einsum("cq,cvq->vq", seen.chances[0], means)
    return means


def _between(block: Block, offsets: Floats, slopes: Floats) -> Floats:
    """The variance of the clusters' posterior means at each site, summed over a block's queries.

    Those means are offsets (c, V, q) + slopes (c, s, w, V) × innovations. The square is expanded,
    so that they need not be formed for every value.
    """
    innovations, chances = block.innovations[0], block.odds[0] / block.odds[0].sum(axis=0)
    count, sites, width, queries = innovations.shape
    scale = max(np.abs(offsets).max(), np.abs(slopes).max(), 1e-300)
    offsets, slopes = ((x / scale).astype(chances.dtype) for x in (offsets, slopes))
    weighted = chances[:, :, None] * innovations
    mixed = weighted.reshape(count, -1, queries) @ offsets.mT
    squares = (chances @ np.einsum("cvq,cvq->cq", offsets, offsets)[..., None]).sum(axis=(0, 2))
    squares += 2 * np.einsum("cswv,cswv->s", slopes, mixed.reshape(slopes.shape))
    products = np.einsum("csiq,csjq->csij", weighted, innovations)
    squares += np.einsum("csij,csij->s", products, slopes @ slopes.mT)
    by_site = [x.swapaxes(0, 1).reshape(sites, count * width, -1) for x in (weighted, slopes)]
    means = by_site[0].mT @ by_site[1]
    means += (chances.T.copy() @ offsets.transpose(2, 0, 1).copy()).swapaxes(0, 1)
    return scale**2 * (squares - np.einsum("sqv,sqv->s", means, means)).astype(np.float64)
