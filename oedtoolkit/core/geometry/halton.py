"""Halton's low-discrepancy sequence, with randomly permuted digits."""

import math

import numpy as np

from oedtoolkit.core.arrays import Floats

BASES = (2, 3, 5)
# So many numbers are worked on at a time, to stay in the cache.
BATCH = 2**14


def scrambled_halton(count: int, dim: int, rng: np.random.Generator) -> Floats:
    """The first points (count, dim) in the unit cube of up to three dimensions.

    They are those of SciPy 1.18, bit for bit, but cannot change with its version. Points with the
    same leading digits share their sums, which is several times as fast.
    """
    points = np.empty((dim, count))
    for axis, base in zip(points, BASES, strict=False):
        sums, unit, shared = np.zeros(1), 1.0, []
        for _ in range(math.ceil(54 / math.log2(base)) - 1):
            unit /= base
            terms = unit * rng.permutation(base)
            if len(sums) < count:
                sums = np.add.outer(terms, sums).ravel()
            elif terms[0]:  # From here on, every point's digit is 0.
                shared.append(terms[0])
        axis[:] = sums[:count]
        for batch in np.array_split(axis, count // BATCH + 1):
            for term in shared:  # One at a time, to round as SciPy does.
                batch += term
    return points.T
