"""Noise that is independent between sites, and nowhere greater than the true noise.

Less noise never does harm, so a bound under it holds for the true noise too. If the sites'
correlation matrix is at least a diagonal one, then Γ is at least those shares of each site's own
covariance. Correlation in time is kept exactly.
"""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree
from scipy.special import gammainc

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.noise import Noise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.certificate.matrices import block_floor, inverse_root

# Up to this many sites, their whole correlation matrix is factorised.
MOST_FACTORISED = 1_000


class NoiseFloor:
    """The whitening of some `groups` under that noise. Those in hand must come first."""

    def __init__(self, noise: NoiseModel, theta: Floats, groups: Indices) -> None:
        sites, place, counts = np.unique(
            noise.groups.site[groups], return_inverse=True, return_counts=True
        )
        shares = independent_shares(noise, theta, sites)
        self._scales = 1 / np.sqrt(shares[place, None, None] * np.ones((1, noise.groups.width, 1)))
        self._roots: Floats | None = None
        self._shared: list[tuple[Indices, Floats]] = []
        if np.isinf(noise.correlation_times(theta)).all():
            self._scales /= noise.std(groups, theta)[..., None]
            return
        self._roots = inverse_root(noise.covariance(groups[:, None], theta))
        # A site's readings in hand share their noise with each other, and with its new ones.
        for site in np.flatnonzero(counts > 1):
            members = np.flatnonzero(place == site)
            self._shared.append((members, inverse_root(noise.covariance(groups[members], theta))))

    def whitened(self, factor: Floats) -> Floats:
        """A factor (groups, w, rank) in units of this noise."""
        if self._roots is None:
            return factor * self._scales
        result = self._roots @ factor
        for members, root in self._shared:
            own = factor[members]
            result[members] = (root @ own.reshape(len(root), -1)).reshape(own.shape)
        return np.multiply(result, self._scales, out=result)


def correlated_in_space(noise: NoiseModel) -> bool:
    """Whether any two sites may share their noise."""
    return any(each.correlation_length is not None for each in noise.by_kind.values())


def independent_shares(noise: NoiseModel, theta: Floats, sites: Indices) -> Floats:
    """The diagonal (sites,) of a matrix that lies below the correlation of some distinct sites."""
    if not correlated_in_space(noise):
        return np.ones(len(sites))
    if len(sites) <= MOST_FACTORISED:
        correlation = noise.correlation(sites[:, None], sites, theta)
        return block_floor(correlation[None], 1).ravel() ** -2
    known, shares = noise.at(theta), np.ones(len(sites))
    for kind in noise.by_kind:
        members = np.isin(sites, noise.sites.of_kind(kind))
        own = known[kind] if isinstance(known, Mapping) else known
        if own.correlation_length is not None and members.sum() > 1:
            shares[members] = _from_neighbours(noise.sites.points[sites[members]], own)
    return shares


def _from_neighbours(points: Floats, noise: Noise) -> Floats:
    """Shares that need only each site's distance to its nearest neighbour."""
    lengths = noise.length_bounds()[0]
    points = points / lengths
    nearest = KDTree(points).query(points, k=2, p=2 if lengths.size == 1 else np.inf)[0][:, 1]
    if lengths.size == 1:
        # exp(−r) is a mixture of spherical covariances whose ranges have the density
        # a (1 + a) exp(−a) / 3. Those of shorter range than the neighbour leave a site alone.
        alone = (gammainc(2, nearest) + 2 * gammainc(3, nearest)) / 3
    else:
        # ρ is the chance that no plane parts two sites, if planes cross each axis at random at
        # rate 1. A site is alone if there is one on every side of it, nearer than its neighbour.
        alone = (-np.expm1(-nearest)) ** (2 * lengths.size)
    return noise.nugget + (1 - noise.nugget) * alone
