"""Designs' values on fresh draws, by plain nested Monte Carlo that shares no code with a search."""

import numpy as np

from oedtoolkit.core.arrays import Floats

# Each draw is compared with a batch of this many, in each of so many shuffles.
BATCH, SHUFFLES = 4_000, 4


def batch_values(readings: Floats, covariance: Floats, values: Floats | None = None) -> Floats:
    """One estimate for each batch, on random numbers that are common to all designs of one size.

    The estimates are of the gain, or of minus the expected posterior variance of `values`. Their
    bias is nearly the same for designs that are nearly as good.

    Args:
        readings: A design's, with no noise, (draws, k).
        covariance: That of their noise, (k, k).
    """
    variances, axes = np.linalg.eigh(covariance)
    centres = (readings - readings.mean(axis=0)) @ (axes / np.sqrt(variances)) @ axes.T
    rng, found = np.random.default_rng(0), []
    for _ in range(SHUFFLES):
        for batch in np.array_split(rng.permutation(len(centres)), len(centres) // BATCH):
            own, terms = centres[batch].astype(np.float32), []
            data = own + rng.standard_normal(own.shape, np.float32)
            for some in np.array_split(data, len(data) // 32):
                logs = some @ own.T - (own**2).sum(axis=1) / 2
                logs = (logs - logs.max(axis=1, keepdims=True)).clip(-50, 0)
                totals = (odds := np.exp(logs)).sum(axis=1)
                if values is None:
                    terms.append(np.vecdot(odds, logs) / totals + np.log(len(own) / totals))
                else:
                    goal = values[batch]
                    terms.append((odds @ goal / totals) ** 2 - odds @ goal**2 / totals)
            found.append(np.concatenate(terms).mean(dtype=np.float64))
    return np.reshape(found, (SHUFFLES, -1)).mean(axis=0)
