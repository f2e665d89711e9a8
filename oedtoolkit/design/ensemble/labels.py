"""Sorting draws into clusters of like ones, by k-means."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from oedtoolkit.core.arrays import Floats, Indices

# Draws are clustered by this many principal components of their readings, and of their values.
COMPONENTS = 24
# The most draws that place each centre. More would hardly move it.
MOST_PER_CENTRE = 64


class Labeller:
    """For one group of draws.

    Args:
        tables: What describes them, each (draws, ·). All the tables count alike.
        weights: Draws of no weight are ignored, (draws,).
        fitted: How many of the first draws may place the centres.
        most: The most clusters that will be asked for.
    """

    def __init__(self, tables: list[Floats], weights: Floats, fitted: int, most: int) -> None:
        self._real = weights > 0
        self._fitted = int(self._real[:fitted].sum())
        self._seeds = np.empty((0, 0))
        if self._fitted and most > 1:
            parts = [principal_components(table[self._real], COMPONENTS) for table in tables]
            features = np.hstack([part / (np.linalg.norm(part) or 1) for part in parts])
            self._features = features.astype(np.float32)
            self._seeds = _seeds(features[: min(self._fitted, MOST_PER_CENTRE * most)], most)

    def labels(self, count: int) -> Indices:
        """Each draw's cluster, (draws,), among at most `count`."""
        labels, seeds = np.zeros(len(self._real), np.intp), self._seeds[:count].astype(np.float32)
        if len(seeds) > 1:
            some = self._features[: min(self._fitted, MOST_PER_CENTRE * max(count, 32))]
            with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
                centres = kmeans2(some, seeds, minit="matrix", check_finite=False)[0]
            labels[self._real] = vq(self._features, centres, check_finite=False)[0]
        return labels


def principal_components(table: Floats, most: int) -> Floats:
    """The centred rows of a table (n, ·) along its widest axes, (n, at most `most`)."""
    table = table - table.mean(axis=0)
    if table.shape[1] <= most:
        return table
    # One step of subspace iteration from a random start keeps the cost linear in both sizes.
    sketch = table.T @ np.random.default_rng(0).standard_normal((len(table), most + 8))
    along = table @ np.linalg.qr(table.T @ (table @ np.linalg.qr(sketch)[0]))[0]
    return along @ np.linalg.eigh(along.T @ along)[1][:, -most:]


def _seeds(features: Floats, count: int) -> Floats:
    """By k-means++, which leaves no separate blob without one. Any first few are its choice too."""
    rng, chosen, gaps = np.random.default_rng(0), list[int](), np.full(len(features), 1e100)
    while len(chosen) < count and gaps.any():
        totals = gaps.cumsum()
        chosen.append(int(totals.searchsorted(rng.random() * totals[-1], "right")))
        offsets = features - features[chosen[-1]]
        gaps = np.minimum(gaps, np.einsum("nf,nf->n", offsets, offsets))
    return features[chosen]
