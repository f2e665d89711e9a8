"""Good designs that differ from each other, and the choice among them by a second opinion."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.exchange import climb, effort_for
from oedtoolkit.design.search.pool import Pool, first_best

LENGTH, TRIALS = 12, 36
# A design may be this share worse than the best: about the error of linearising.
SLACK = 0.05
# Designs within this share of the best tie, however precisely they are known.
LEAST_TIE = 1e-3


class _Tilted(Pool):
    """A pool in which each site brings a bonus, so that other local optima come out best."""

    bonus: Floats | float = 0.0

    def extensions(self, base: Indices) -> Floats:
        return super().extensions(base) + self.bonus


def shortlist(
    objective: Objective,
    constraints: Constraints,
    favourites: Sequence[Indices],
    theta: Floats,
    rng: np.random.Generator,
) -> list[Indices]:
    """The `favourites`, best first, then the most unlike among designs nearly as good at θ."""
    pool, best = _Tilted(objective, constraints.installed, theta), favourites[0]
    value, found = pool.value(best), set()
    for trial in range(TRIALS if effort_for(pool, constraints) > 2 else 0):
        spread = 2 * SLACK * value / len(best) * trial / TRIALS
        pool.bonus = spread * rng.standard_normal(len(constraints.sites))
        start = constraints.random_design(rng)
        found.add(tuple(climb(pool, constraints, best if start is None else start)))
    others = [np.array(design) for design in sorted(found)]
    others = [design for design in others if pool.value(design) >= (1 - SLACK) * value]
    chosen = [np.array(design) for design in dict.fromkeys(map(tuple, favourites))]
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


def second_opinion(estimates: Floats, terms: Floats) -> tuple[Floats, float]:
    """An engine's values, corrected by real solves as far as those are precise enough to tell.

    The engine's errors are taken to scatter about their mean, and the scatter beyond the sampling
    noise sets how much of each measured error is believed. On a linear problem that is none.

    Args:
        estimates: The engine's values, (designs,).
        terms: Monte Carlo terms for the same designs on shared draws, (designs, draws).

    Returns:
        The corrected values, and the gap below which two of them tie.
    """
    designs, draws = terms.shape
    errors = terms - estimates[:, None]
    errors -= errors.mean(axis=0)
    measured, noise = errors.mean(axis=1), errors.var(axis=1).sum() / ((designs - 1) * draws)
    scatter = max(measured.var(ddof=1) - noise, 0.0)
    belief = scatter / (scatter + noise) if scatter else 0.0
    doubt = np.sqrt(belief * noise)
    return estimates + belief * measured, max(doubt, LEAST_TIE * estimates.max())
