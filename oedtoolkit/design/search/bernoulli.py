"""Independent Bernoulli trials, conditioned on their number of successes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, logsumexp

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError


class ConditionalBernoulli:
    """The distribution P(ξ) = Π wᵢ^ξᵢ / R(k) on designs of k sites, with wᵢ = pᵢ/(1 − pᵢ).

    R(k) is the k-th elementary symmetric polynomial of w, and is kept in logarithms. A site with
    p = 1 is always chosen, and one with p = 0 never.

    Attributes:
        inclusion: Each site's probability π of being chosen, (sites,).
    """

    def __init__(self, probabilities: ArrayLike, size: int) -> None:
        self._p = p = finite(probabilities, "probabilities")
        if p.min() < 0 or p.max() > 1:
            raise InputError("probabilities must lie between 0 and 1")
        self._certain, self._free = np.flatnonzero(p == 1), np.flatnonzero((p > 0) & (p < 1))
        self._draws = draws = size - len(self._certain)
        if not 0 <= draws <= len(self._free):
            raise InputError(
                f"no design of {size} sites is possible: {len(self._certain)} have probability 1, "
                f"and {len(self._certain) + len(self._free)} are above 0"
            )
        self._log_weights = logit(p[self._free])
        self._after = _log_polynomials(self._log_weights, draws)
        self.inclusion: Floats = (p == 1).astype(np.float64)
        if draws:
            before = _log_polynomials(self._log_weights[::-1], draws)[:, ::-1]
            others = logsumexp(before[:draws, :-1] + self._after[:draws][::-1, 1:], axis=0)
            self.inclusion[self._free] = np.exp(self._log_weights + others - self._after[draws, 0])

    def sample(self, count: int, rng: np.random.Generator) -> Indices:
        """Designs (count, k), each in ascending order."""
        picks = np.empty((count, self._draws), dtype=np.intp)
        start = np.zeros(count, dtype=np.intp)
        for step, r in enumerate(range(self._draws, 0, -1)):
            # Inverse-CDF sampling: sites i to l − 1 are skipped with probability R(r, l…)/R(r, i…).
            rising = -self._after[r]
            reach = rising[start] + rng.exponential(size=count)
            picks[:, step] = np.searchsorted(rising, reach, side="right") - 1
            start = picks[:, step] + 1
        return np.sort(np.hstack([np.tile(self._certain, (count, 1)), self._free[picks]]))

    def log_probability(self, designs: Indices) -> Floats:
        """log P (batch,) of designs (batch, k)."""
        chosen = self._indicators(designs)
        possible = chosen[:, self._certain].all(axis=1) & ~chosen[:, self._p == 0].any(axis=1)
        log_weight = chosen[:, self._free] @ self._log_weights
        return np.where(possible, log_weight - self._after[self._draws, 0], -np.inf)

    def score(self, designs: Indices) -> Floats:
        """∇ₚ log P, (batch, sites), of designs (batch, k); zero for the sites at 0 or 1."""
        free, score = self._free, np.zeros((len(designs), len(self._p)))
        centred = self._indicators(designs)[:, free] - self.inclusion[free]
        score[:, free] = centred / (self._p[free] * (1 - self._p[free]))
        return score

    def _indicators(self, designs: Indices) -> np.ndarray:
        chosen = np.zeros((len(designs), len(self._p)), dtype=bool)
        np.put_along_axis(chosen, designs, True, axis=1)
        return chosen


def _log_polynomials(log_weights: Floats, degree: int) -> Floats:
    """Entry [j, i] is log R(j) over the weights from i on, (degree + 1, weights + 1)."""
    table = np.full((degree + 1, len(log_weights) + 1), -np.inf)
    table[0] = 0.0
    for j in range(1, degree + 1):
        table[j, :-1] = np.logaddexp.accumulate((log_weights + table[j - 1, 1:])[::-1])[::-1]
    return table
