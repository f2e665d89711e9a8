"""Stochastic ascent on a conditional Bernoulli law over designs.

The method of Chowdhary, Attia and Alexanderian (arXiv:2409.09137). It needs only values.
"""

from collections.abc import Iterator

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.search.bernoulli import ConditionalBernoulli
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import Pool, first_best

ENSEMBLE = 64
MOST_STEPS = 400
RATE = 0.25
# Probabilities stay this share of their starting value away from 0 and 1, so sites can return.
MARGIN = 0.02
PATIENCE = 25


def policy(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """The best design seen while the law is trained on the pool, each time one is asked for."""
    start = constraints.random_design(rng)
    winners = [constraints.packed_design() if start is None else start]
    sites = len(constraints.open)
    # The law fixes the number of sensors, so each number that the money allows has its own.
    uniform = {count: np.full(sites, min(count / sites, 0.5)) for count in constraints.counts}
    laws = dict(uniform)
    while True:
        for count, probabilities in laws.items():
            best, learned = _train(pool, constraints, count, probabilities, rng)
            winners += [] if best is None else [best]
            # The next setting moves the optimum a little: keep half of what was learned.
            laws[count] = (learned + uniform[count]) / 2
        yield pool.best(winners)


def _train(
    pool: Pool,
    constraints: Constraints,
    count: int,
    probabilities: Floats,
    rng: np.random.Generator,
) -> tuple[Indices | None, Floats]:
    """The best allowed design that was drawn, and the probabilities at the end."""
    margin = MARGIN * count / len(constraints.open)
    known: dict[tuple[int, ...], float] = {}
    best, stalled = -np.inf, 0
    for _ in range(MOST_STEPS):
        law = ConditionalBernoulli(probabilities, count)
        picks = law.sample(ENSEMBLE, rng)
        designs = constraints.open[picks]
        violations = constraints.violations(designs)
        allowed = violations == 0
        rewards = -violations
        if allowed.any():
            values = _remembered(pool, designs[allowed], known)
            rewards[allowed] = (values - values.min()) / (values.std() or 1.0)
            best, stalled = (values.max(), 0) if values.max() > best else (best, stalled + 1)
        if stalled > PATIENCE:
            break
        advantages = (rewards - rewards.mean()) / (rewards.std() or 1.0)
        gradient = advantages @ law.score(picks) / ENSEMBLE
        # Scaling by p(1 − p) gives the natural gradient, whose steps stay bounded near 0 and 1.
        step = RATE * probabilities * (1 - probabilities) * gradient
        probabilities = np.clip(probabilities + step, margin, 1 - margin)
    if not known:
        return None, probabilities
    return np.array(list(known)[first_best(np.array(list(known.values())))]), probabilities


def _remembered(pool: Pool, designs: Indices, known: dict[tuple[int, ...], float]) -> Floats:
    """Values of designs, of which a settling law draws few new ones."""
    keys = list(map(tuple, designs.tolist()))
    if new := [key for key in dict.fromkeys(keys) if key not in known]:
        known.update(zip(new, pool.values(np.array(new)), strict=True))
    return np.array([known[key] for key in keys])
