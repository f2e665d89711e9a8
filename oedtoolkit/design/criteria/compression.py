"""A few weighted sums of each site's readings, which keep nearly all of their information.

A logger's readings are nearly dependent. Sites that are read alike share one basis, so the noise
of the sums that are dropped tells nothing of those that are kept, however it is correlated in
space. Sums of readings are readings too, so no design's value can rise.
"""

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.groups import Combinations
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.criteria.grams import Grams
from oedtoolkit.design.criteria.triangular import inverted

# No site may lose more than this signal-to-noise ratio Σλ, nor this share of the best site's.
TOLERANCE = 0.01
# Groups are left as they are, unless their width falls to this share.
WORTHWHILE = 0.8


def compressed(grams: Grams, noise: NoiseModel, fineness: float) -> NoiseModel:
    """`noise` over the narrowest `Combinations` within the tolerance, or else as it is."""
    groups, series, every = noise.groups, noise.series, np.arange(len(noise.groups))
    if groups.width == 1:
        return noise
    low, high = (noise.std(every, np.full_like(noise.nominal, end)) for end in (0, 1))
    # A sum has a single σ only if all its readings' σ vary in step.
    if not np.allclose(high / low, np.where(groups.slots < 0, 1, (high / low)[:, :1])):
        return noise
    parts = np.array_split(every, 1 + len(every) // 32)
    signal = np.concatenate([grams.within(part[:, None]).mean(axis=1) for part in parts])
    signal /= low[:, :, None] * low[:, None, :]
    tolerance = TOLERANCE / fineness * min(1.0, np.einsum("nvv->n", signal).max() / 10)

    # The correlations in time, at both ends of their range and in the middle.
    patterns, padding = np.arange(len(series.real)), ~series.real[:, None] * np.eye(groups.width)
    rates = np.unique([noise.rates(np.full_like(noise.nominal, x)) for x in (0, 0.5, 1)], axis=0)
    links = np.array([series.factors(patterns, patterns, each) + padding for each in rates])
    bases = np.zeros((len(patterns), groups.width, groups.width))
    for pattern, real in enumerate(series.real):
        if real.any():
            own = signal[series.pattern == pattern][:, real][:, :, real]
            basis = _basis(own, links[:, pattern][:, real][:, :, real], tolerance)
            bases[pattern, real, : basis.shape[1]] = basis
    width = max(int(bases.any(axis=(0, 1)).sum()), 1)
    if width > WORTHWHILE * groups.width:
        return noise
    bases = bases[:, :, :width]
    return noise.over(Combinations(groups, bases, bases[series.pattern] / low[:, :, None]))


def _basis(signal: Floats, links: Floats, tolerance: float) -> Floats:
    """Orthonormal columns (w, sums), for signals (sites, w, w) and noises (settings, w, w)."""
    precisions = np.linalg.inv(links)
    axes = np.linalg.eigh((precisions @ signal.mean(axis=0) @ precisions).sum(axis=0))[1][:, ::-1]
    # These sums span the same leading spaces as the axes, and have independent unit noise.
    sums = inverted(np.linalg.cholesky(axes.T @ links @ axes)) @ axes.T
    ratios = np.array([((each @ signal) * each).sum(axis=2) for each in sums])
    lost = ratios[..., ::-1].cumsum(axis=2).max(axis=(0, 1))
    return axes[:, : max(int((lost > tolerance).sum()), 1)]
