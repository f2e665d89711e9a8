"""An evenly spread subset of many points, by Lloyd's algorithm (k-means).

Users' readings are keyed to the points that are chosen, so the choice must never change. That
includes the order of each sum, since round-off decides between two equally central points.
"""

from collections import defaultdict

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.nearest import NearestCentres

_LLOYD_STEPS = 20
_TILT = 0.01 * np.sqrt([2, 3, 5])
# So many points are worked on at a time, to stay in the cache.
_BATCH = 2**14


def evenly_spread(points: Floats, count: int, dim: int) -> Indices:
    """`count` of the distinct points (n, ·), each central to about n / count of them.

    They fill a curve, a surface or a volume of dimension `dim`. Farthest-point sampling would
    instead crowd the edges, and cost n × count.
    """
    axes = np.ascontiguousarray(points.T)
    axes = (axes - points.mean(axis=0)[:, None]) / (np.ptp(axes, axis=1).max() or 1.0)
    cluster = _equal_groups(axes, count)
    search, sizes = NearestCentres(axes, cluster, dim), np.bincount(cluster)
    for _ in range(_LLOYD_STEPS):
        nearest = search.among(_centroids(axes, cluster, sizes))
        # In a non-convex domain a centroid may attract no point. Its cluster is then left as it is.
        while not (sizes := np.bincount(nearest, minlength=count)).all():
            nearest = np.where(sizes[cluster] == 0, cluster, nearest)
        cluster[:] = nearest
    offsets = axes - _centroids(axes, cluster, sizes).take(cluster, axis=1)
    return _first_least(np.linalg.norm(offsets, axis=0), cluster, count)


def _equal_groups(axes: Floats, count: int) -> Indices:
    """Each point's group, (n,), from repeated cuts across the longest side into equal shares."""
    total = axes.shape[1]
    groups = np.empty(total, dtype=np.intp)
    # Parts with as many points and as many groups to make are cut together.
    level = {(total, count): [(np.arange(total)[None], np.zeros(1, dtype=np.intp))]}
    while level:
        batches, level = level, defaultdict(list)
        for (size, wanted), pieces in batches.items():
            members, firsts = map(np.concatenate, zip(*pieces, strict=True))
            if wanted == 1:
                groups[members] = firsts[:, None]
                continue
            half = wanted // 2
            cut = size * half // wanted
            for some in np.array_split(members, min(members.size // _BATCH + 1, len(members))):
                some[:] = _partitioned(axes, some, cut)
            level[cut, half].append((members[:, :cut], firsts))
            level[size - cut, wanted - half].append((members[:, cut:], firsts + half))
    return groups


def _partitioned(axes: Floats, members: Indices, cut: int) -> Indices:
    """The members (parts, size), with the `cut` lowest along each part's longest side first."""
    own, parts = axes.take(members, axis=1), np.arange(len(members))
    own -= own[..., :1].copy()  # Or the variances would cancel.
    spreads = np.vecdot(own, own) - np.einsum("aps->ap", own) ** 2 / members.shape[1]
    # The slight tilt breaks ties between the points of a flat face that is parallel to the cut.
    directions = np.eye(len(axes))[spreads.argmax(axis=0)] + _TILT[: len(axes)]
    heights = np.einsum("pa,aps->ps", directions, own)
    return members.take(heights.argpartition(cut) + members.shape[1] * parts[:, None])


def _centroids(axes: Floats, cluster: Indices, sizes: Indices) -> Floats:
    return np.array([np.bincount(cluster, axis) for axis in axes]) / sizes


def _first_least(values: Floats, cluster: Indices, count: int) -> Indices:
    """In each cluster, the first position with its least value."""
    least = np.full(count, np.inf)
    np.minimum.at(least, cluster, values)
    ties = np.flatnonzero(values == least[cluster])
    return ties[np.unique(cluster[ties], return_index=True)[1]]
