"""Criteria with weights x in [0, 1] in place of a choice of sites, and the cuts that they give.

Each works on factors F (samples, sites, readings a site, rank), in units of noise that is
independent between sites. A design S has the information matrix M = Σ Fᵢᵀ Fᵢ over its sites. A cut
holds for every design, whatever the weights at which it was made; good weights make it low.

Work is counted in floating-point operations, with allowance for the slower kinds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.design.certificate.cuts import Cut, mixed
from oedtoolkit.design.certificate.matrices import (
    energies,
    inverse_root,
    leading,
    log_det_of_root,
    stacked,
    times,
)

# Up to this rank, eigenvalues cost too little to go without.
SMALL_RANK = 128
# No want of work cuts Θ down from this many directions.
LEAST_RANK = 40
# A combination of a site's readings is set apart if it has under this share of a site's gain.
FAINT = 1e-4


class Relaxation(ABC):
    """A source of cuts on a mean over samples.

    Attributes:
        samples: How many.
        work: That of one cut.
    """

    samples: int
    work: float

    @abstractmethod
    def cut(self, weights: Floats) -> Cut:
        """The cut at some weights, (sites,)."""


type Builder = Callable[[slice], Relaxation]
"""Makes a relaxation of some of a study's samples."""


class Pooled(Relaxation):
    """The mean over the samples of several relaxations, plus a constant."""

    def __init__(self, parts: Sequence[Relaxation], constant: float) -> None:
        self._parts, self._constant = parts, constant
        self.samples, self.work = sum(x.samples for x in parts), sum(x.work for x in parts)

    def cut(self, weights: Floats) -> Cut:
        shares = np.array([part.samples for part in self._parts])
        return mixed([part.cut(weights) for part in self._parts], shares).raised(self._constant)


class Gain(Relaxation):
    """½ log det(I + M), plus a `linear` part.

    For any Θ with eigenvalues β in (0, 1], log det(I + M) ≤ Σ (β − 1 − log β) + Σ ψ(fᵀ Θ f). The
    first sum is over the smallest β, as many as M can have rank; the second is over the rows f of
    the design. ψ(b) is b up to 1, and 1 + log b above. docs/certificate.md has the proof.

    Args:
        count, readings: The most sites and readings in a design.
        work: What one sample's cut should take. To keep near it, Θ is a multiple of I outside
            the factor's leading directions.
    """

    def __init__(
        self, factors: Floats, linear: Cut, count: int, readings: int, work: float = np.inf
    ) -> None:
        factors, faint = _principal_readings(factors)
        self._linear = Cut(linear.constant, linear.slopes + faint)
        self.samples, sites, width, rank = factors.shape
        self._most_rank = min(count * width, readings, rank)
        rank = affordable_rank(factors, work, 1.25 * self._most_rank)
        self._factors, self._tails = leading(factors, rank)
        # The limit on the rank helps only where it is well below that of the factors.
        self._limited = self._most_rank < rank / (1 if rank <= SMALL_RANK else 3)
        self.work = self.samples * _work(sites * width, rank, self._limited)
        # ψ′ at the last cut. The best Θ for ψ is that of readings whose weights are scaled by it.
        self._damping = np.ones((self.samples, sites, width))

    def cut(self, weights: Floats) -> Cut:
        by_reading = self._damping * weights[:, None]
        if self._limited:
            constant, leverages = self._of_limited_rank(by_reading)
        else:
            constant, leverages = _tangent(self._factors, by_reading)
            leverages += self._tails
        above = leverages.clip(min=1.0)
        self._damping = 1 / above
        slopes = (leverages.clip(max=1.0) + np.log(above)).sum(axis=2).mean(axis=0)
        return Cut(self._linear.constant + constant / 2, self._linear.slopes + slopes / 2)

    def _of_limited_rank(self, weights: Floats) -> tuple[float, Floats]:
        """As `_tangent`, with M's small eigenvalues gathered into the rank that a design has."""
        sizes, axes = np.linalg.eigh(_information(self._factors, weights))
        sizes, most = sizes.clip(min=0.0), self._most_rank
        gathered = sizes.cumsum(axis=1)[:, -most:] + (weights * self._tails).sum((1, 2))[:, None]
        level = (gathered / np.arange(1, most + 1)).min(axis=1)
        sizes = np.maximum(sizes, level[:, None])
        constant = (np.log1p(sizes) - sizes / (1 + sizes))[:, -most:].sum(axis=1).mean()
        leverages = energies(times(self._factors, axes / np.sqrt(1 + sizes[:, None])))
        return constant, leverages + self._tails / (1 + level[:, None, None])


class GainDifference(Relaxation):
    """½ log det(I + M) for the `whole` signal, less that for a `part`, plus a `linear` part.

    This is the gain about the rest of the signal, when a weight x divides the variance of a site's
    own noise. It is concave in x, so its tangents are cuts.
    """

    def __init__(self, whole: Floats, part: Floats, linear: Cut) -> None:
        self._whole, self._part, self._linear = whole, part, linear
        self.samples, self.work = len(whole), _tangent_work(whole) + _tangent_work(part)

    def cut(self, weights: Floats) -> Cut:
        constant, slopes = self._linear
        for half, factors in [(0.5, self._whole), (-0.5, self._part)]:
            height, leverages = _tangent(factors, weights[:, None])
            constant, slopes = constant + half * height, slopes + half * leverages.sum(2).mean(0)
        return Cut(constant, slopes)


class Reduction(Relaxation):
    """The variance that readings explain, tr(Cᵀ (I + F Fᵀ)⁻¹ C), plus a `linear` part.

    It is the least of ‖Z‖² + Σ ‖Cᵢ − Fᵢ Z‖² over Z, a ridge regression, so every Z gives a cut.

    Args:
        cross: C, the readings' covariance with the goal, laid out as the factors are.
    """

    def __init__(self, factors: Floats, cross: Floats, linear: Cut) -> None:
        self._factors, self._cross, self._linear = factors, cross, linear
        self.samples, self.work = (
            len(factors),
            _tangent_work(factors) + 4 * factors.size * cross.shape[-1],
        )

    def cut(self, weights: Floats) -> Cut:
        _, coefficients = regression(self._factors, self._cross, weights[:, None])
        misfits = energies(self._cross - times(self._factors, coefficients))
        constant = self._linear.constant + float((coefficients**2).sum()) / self.samples
        return Cut(constant, self._linear.slopes + misfits.sum(axis=2).mean(axis=0))


def affordable_rank(factors: Floats, work: float, least: float = 0.0) -> int:
    """About the most directions in which one sample's cut takes no more than some work."""
    _, rows, rank = stacked(factors).shape
    while rank > max(LEAST_RANK, least) and _work(rows, rank) > work:
        rank = int(0.8 * rank)
    return rank


def posterior_root(factors: Floats, weights: Floats | float = 1.0) -> Floats:
    """T with Tᵀ T = (I + M)⁻¹. `weights` broadcast against (samples, sites, readings a site)."""
    return inverse_root(np.eye(factors.shape[-1]) + _information(factors, weights))


def regression(factors: Floats, cross: Floats, weights: Floats | float) -> tuple[Floats, Floats]:
    """The `posterior_root`, and the best Z of a `Reduction` at some weights."""
    root = posterior_root(factors, weights)
    moments = stacked(factors).mT @ stacked(cross * np.asarray(weights)[..., None])
    return root, root.mT @ (root @ moments)


def _tangent(factors: Floats, weights: Floats) -> tuple[float, Floats]:
    """The tangent of log det(I + M) at some weights: its mean constant, and each row's slope."""
    root = posterior_root(factors, weights)
    leverages = energies(times(factors, root.mT))
    return log_det_of_root(root) - float((weights * leverages).sum()) / len(factors), leverages


def _information(factors: Floats, weights: Floats | float) -> Floats:
    rows = stacked(factors * np.sqrt(weights)[..., None])
    return rows.mT @ rows


def _principal_readings(factors: Floats) -> tuple[Floats, Floats]:
    """Each site's uncorrelated combinations of readings, and the most that faint ones can gain."""
    if factors.shape[2] == 1:
        return factors, np.zeros(factors.shape[1])
    if factors.shape[2] > factors.shape[3]:  # A long record has no more than the factors' rank.
        factors = np.linalg.qr(factors, mode="r")
    sizes, axes = np.linalg.eigh(factors @ factors.mT)
    gains = np.log1p(sizes.clip(min=0.0)) / 2
    faint = int((gains.max(axis=(0, 1))[:-1] <= FAINT * gains.sum(axis=2).max()).sum())
    return axes[..., faint:].mT @ factors, gains[..., :faint].sum(axis=2).mean(axis=0)


def _work(rows: int, rank: int, eigenvalues: bool = True) -> float:
    """That of one sample's cut."""
    return rows * rank * (3 * rank + 150) + rank**2 * (8 * rank + 1e3) / (1 if eigenvalues else 2)


def _tangent_work(factors: Floats) -> float:
    samples, rows, rank = stacked(factors).shape
    return samples * _work(rows, rank, eigenvalues=False)
