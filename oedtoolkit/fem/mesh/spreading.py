"""An evenly spread subset of many points, by Lloyd's algorithm (k-means)."""

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices

_LLOYD_STEPS = 20
_TILT = 0.01 * np.sqrt([2, 3, 5])


def evenly_spread(points: Floats, count: int) -> Indices:
    """`count` of the distinct points (n, dim), each central to about n / count of them.

    Farthest-point sampling would instead crowd the edges, and cost n × count.
    """
    scaled = (points - points.mean(axis=0)) / (np.ptp(points, axis=0).max() or 1.0)
    groups = _equal_groups(scaled, np.arange(len(points)), count)
    cluster = np.empty(len(points), dtype=np.intp)
    cluster[np.concatenate(groups)] = np.repeat(np.arange(count), list(map(len, groups)))
    for _ in range(_LLOYD_STEPS):
        nearest = KDTree(_centroids(scaled, cluster)).query(scaled)[1]
        # In a non-convex domain a centroid may attract no point. Its cluster is then left as it is.
        while (emptied := np.bincount(nearest, minlength=count)[cluster] == 0).any():
            nearest[emptied] = cluster[emptied]
        cluster = nearest
    distance = np.linalg.norm(scaled - _centroids(scaled, cluster)[cluster], axis=1)
    order = np.lexsort((distance, cluster))
    return order[np.searchsorted(cluster[order], np.arange(count))]


def _equal_groups(points: Floats, members: Indices, count: int) -> list[Indices]:
    """`count` compact groups of equal size, from repeated cuts across the longest side."""
    if count == 1:
        return [members]
    own = points[members]
    # The slight tilt breaks ties between the points of a flat face that is parallel to the cut.
    height = own[:, own.var(axis=0).argmax()] + own @ _TILT[: own.shape[1]]
    members = members[np.argsort(height)]
    half = count // 2
    low, high = np.split(members, [len(members) * half // count])
    return _equal_groups(points, low, half) + _equal_groups(points, high, count - half)


def _centroids(points: Floats, cluster: Indices) -> Floats:
    sums = np.column_stack([np.bincount(cluster, axis) for axis in points.T])
    return sums / np.bincount(cluster)[:, None]
