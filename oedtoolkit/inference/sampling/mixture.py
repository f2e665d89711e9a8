"""A mixture density in a few coordinates, fitted to weighted points by expectation-maximisation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

from oedtoolkit.core.arrays import Floats

# Components are Student's t, whose tails keep the importance weights bounded.
DEGREES_OF_FREEDOM = 8.0
EM_STEPS = 12


@dataclass(frozen=True, eq=False)
class Mixture:
    """K components in r dimensions: shares (K,), means (K, r) and covariances (K, r, r)."""

    shares: Floats
    means: Floats
    covariances: Floats

    @staticmethod
    def blended(*parts: tuple[float, "Mixture"]) -> "Mixture":
        """Several mixtures as one, in these proportions."""
        shares = np.concatenate([share * part.shares / part.shares.sum() for share, part in parts])
        means, covariances = (
            [getattr(p, name) for _, p in parts] for name in ("means", "covariances")
        )
        return Mixture(shares / shares.sum(), np.concatenate(means), np.concatenate(covariances))

    def log_density(self, points: Floats) -> Floats:
        """At points (n, r), (n,)."""
        dof, size = DEGREES_OF_FREEDOM, points.shape[1]
        constant = gammaln((dof + size) / 2) - gammaln(dof / 2) - size / 2 * np.log(dof * np.pi)
        tails = -(dof + size) / 2 * np.log1p(self._distances(points) / dof)
        return constant + np.logaddexp.reduce(self._log_heights + tails, axis=1)

    def draw(self, normals: Floats, share: float, rng: np.random.Generator) -> Floats:
        """One point, from standard normals (r,). A `share` in [0, 1) picks the component."""
        component = int(np.searchsorted(self.shares.cumsum()[:-1], share))
        variances, axes = (part[component] for part in self._axes)
        stretch = np.sqrt(variances * DEGREES_OF_FREEDOM / rng.chisquare(DEGREES_OF_FREEDOM))
        # The symmetric root does not depend on the signs that an eigensolver picks.
        return self.means[component] + axes @ (stretch * (normals @ axes))

    def responsibilities(self, points: Floats) -> Floats:
        """Each component's share of each point, (n, K), were the components Gaussian."""
        return softmax(self._log_heights - self._distances(points) / 2, axis=1)

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        variances, axes = np.linalg.eigh(self.covariances)
        return np.maximum(variances, 1e-15 * variances[:, -1:] + 1e-300), axes

    @cached_property
    def _log_heights(self) -> Floats:
        return np.log(self.shares) - np.log(self._axes[0]).sum(axis=1) / 2

    def _distances(self, points: Floats) -> Floats:
        variances, axes = self._axes
        return (((points - self.means[:, None]) @ axes) ** 2 / variances[:, None]).sum(axis=2).T


def fitted_mixture(points: Floats, weights: Floats, most: int, rng: np.random.Generator) -> Mixture:
    """To points (n, r) whose weights sum to 1, with as many components as they can support."""
    kept, size = weights > 1e-4 * weights.max(), points.shape[1]
    points, weights = points[kept], weights[kept] / weights[kept].sum()
    count = int(np.clip(1 / (weights @ weights) / (6 * size), 1, most))
    whole = _maximised(points, weights[:, None])
    # The first centres are spread by k-means++, in units of the points' own covariance.
    gaps, nearest = np.full(len(points), 1e6), np.zeros(len(points), dtype=np.intp)
    for component in range(count):
        centre = points[rng.choice(len(points), p=weights * gaps / (weights @ gaps))]
        distances = Mixture(whole.shares, centre[None], whole.covariances)._distances(points)[:, 0]
        nearest[distances < gaps] = component
        gaps = np.minimum(gaps, distances + 1e-12)
    mixture = _maximised(points, weights[:, None] * (nearest[:, None] == np.arange(count)))
    for _ in range(EM_STEPS):
        mixture = _maximised(points, weights[:, None] * mixture.responsibilities(points))
    return mixture


def _maximised(points: Floats, weights: Floats) -> Mixture:
    """The components whose points have these weights, (n, K). Those with too few are dropped."""
    masses = weights.sum(axis=0)
    counts = masses**2 / (weights**2).sum(axis=0).clip(1e-300)
    kept = (counts > points.shape[1] + 1) | (counts == counts.max())
    weights, masses, counts = (
        weights[:, kept] / masses[kept],
        masses[kept],
        counts[kept, None, None],
    )
    means = weights.T @ points
    offsets = points - means[:, None]
    own = (offsets * weights.T[..., None]).mT @ offsets
    # A covariance from few points is too thin in some direction, so it leans on the others' mean.
    pooled = np.tensordot(masses / masses.sum(), own, 1)
    return Mixture(masses / masses.sum(), means, own + (pooled + points.shape[1] * own) / counts)
