"""Policy-gradient (REINFORCE) ascent on a conditional Bernoulli distribution over designs.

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
# Probabilities keep this fraction of their initial value away from 0 and 1, so no site is lost.
MARGIN = 0.02
PATIENCE = 25


def policy(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield the best design sampled while the distribution is trained, round by round."""
    start = constraints.random_design(rng)
    winners = [constraints.packed_design() if start is None else start]
    sites = len(constraints.open)
    # A distribution has a fixed number of sensors, so each affordable number gets its own.
    uniform = {count: np.full(sites, min(count / sites, 0.5)) for count in constraints.counts}
    policies = dict(uniform)
    while True:
        # Training seldom takes half of the steps that it may.
        pool.meter.expect(designs=len(policies) * MOST_STEPS / 2)
        for count, probabilities in policies.items():
            best, learned = _train(pool, constraints, count, probabilities, rng)
            winners += [] if best is None else [best]
            # The next noise setting will move the optimum a little, so go halfway back to uniform.
            policies[count] = (learned + uniform[count]) / 2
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
        distribution = ConditionalBernoulli(probabilities, count)
        picks = distribution.sample(ENSEMBLE, rng)
        designs = constraints.open[picks]
        violations = constraints.violations(designs)
        allowed = violations == 0
        rewards = -violations
        if allowed.any():
            values = _cached_values(pool, designs[allowed], known)
            rewards[allowed] = (values - values.min()) / (values.std() or 1.0)
            best, stalled = (values.max(), 0) if values.max() > best else (best, stalled + 1)
        if stalled > PATIENCE:
            break
        advantages = (rewards - rewards.mean()) / (rewards.std() or 1.0)
        gradient = advantages @ distribution.score(picks) / ENSEMBLE
        # Scaling by p(1 − p) gives the natural gradient, whose steps stay bounded near 0 and 1.
        step = RATE * probabilities * (1 - probabilities) * gradient
        probabilities = np.clip(probabilities + step, margin, 1 - margin)
    if not known:
        return None, probabilities
    return np.array(list(known)[first_best(np.array(list(known.values())))]), probabilities


def _cached_values(pool: Pool, designs: Indices, known: dict[tuple[int, ...], float]) -> Floats:
    """The values of designs, cached because a converging distribution repeats its draws."""
    keys = list(map(tuple, designs.tolist()))
    if new := [key for key in dict.fromkeys(keys) if key not in known]:
        known.update(zip(new, pool.values(np.array(new)), strict=True))
    return np.array([known[key] for key in keys])
