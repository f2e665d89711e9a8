"""A shortlist of good but different designs, and the correction of their values by PDE solves."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.effort import Effort
from oedtoolkit.design.search.exchange import local_search
from oedtoolkit.design.search.pool import Pool, first_best

LENGTH, TRIALS = 12, 36
# A shortlisted design may be worse than the best by this fraction, about the linearisation error.
SLACK = 0.05
# Designs within this fraction of the best count as tied, however precise their values are.
LEAST_TIE = 1e-3


class _PerturbedPool(Pool):
    """A pool that adds a random bonus to each site, so that searches reach other local optima."""

    bonus: Floats

    def extensions(
        self,
        design: Indices,
        without: int | None = None,
        allowed: np.ndarray | bool = True,
        floor: float = -np.inf,
    ) -> Floats:
        kept = self.bonus[design[design != without]].sum()
        return super().extensions(design, without, allowed) + self.bonus + kept


def shortlist(
    objective: Objective,
    constraints: Constraints,
    incumbents: Sequence[Indices],
    theta: Floats,
    rng: np.random.Generator,
) -> list[Indices]:
    """The `incumbents` (best first), then the most diverse designs that are nearly as good at θ."""
    pool, best = _PerturbedPool(objective, constraints.installed, theta), incumbents[0]
    value, found = pool.value(best), set()
    for trial in range(TRIALS if Effort(objective, constraints).starts() > 2 else 0):
        spread = 2 * SLACK * value / len(best) * trial / TRIALS
        pool.bonus = spread * rng.standard_normal(len(constraints.sites))
        start = constraints.random_design(rng)
        found.add(tuple(local_search(pool, constraints, best if start is None else start)))
    others = [np.array(design) for design in sorted(found)]
    others = [design for design in others if pool.value(design) >= (1 - SLACK) * value]
    chosen = [np.array(design) for design in dict.fromkeys(map(tuple, incumbents))]
    points = constraints.sites.points

    def distance(one: Indices, other: Indices) -> float:
        gaps = cdist(points[one], points[other])
        return gaps.min(axis=0).mean() + gaps.min(axis=1).mean()

    while others and len(chosen) < LENGTH:
        gaps = np.array([min(distance(design, kept) for kept in chosen) for design in others])
        if not gaps.any():
            break
        chosen.append(others.pop(first_best(gaps)))
    return chosen


def corrected_values(estimates: Floats, per_draw: Floats) -> tuple[Floats, float]:
    """An engine's values, corrected by PDE solves with empirical-Bayes shrinkage.

    Each measured error is scaled by signal / (signal + noise), where the signal is the variance of
    the errors between designs beyond their sampling noise. On a linear problem the signal is zero.

    Args:
        estimates: The engine's values, (designs,).
        per_draw: Monte Carlo estimates for the same designs on shared draws, (designs, draws).

    Returns:
        The corrected values, and the gap below which two of them tie.
    """
    designs, draws = per_draw.shape
    errors = per_draw - estimates[:, None]
    errors -= errors.mean(axis=0)
    measured, noise = errors.mean(axis=1), errors.var(axis=1).sum() / ((designs - 1) * draws)
    signal = max(measured.var(ddof=1) - noise, 0.0)
    weight = signal / (signal + noise) if signal else 0.0
    std_error = np.sqrt(weight * noise)
    return estimates + weight * measured, max(std_error, LEAST_TIE * estimates.max())
