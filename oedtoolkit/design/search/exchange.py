"""Iterated local search: greedy and random starts, single-sensor exchanges, and perturbations."""

from collections.abc import Iterator
from itertools import count, cycle, islice, repeat

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import Pool, beats, first_best

# A perturbation removes this many neighbouring sensors, which single exchanges cannot move at once.
PERTURBED = 3
# Under a cost limit, greedy steps rank sites by gain / cost^p. Each of these exponents p is tried.
COST_EXPONENTS = (1.0, 0.5, 0.0)
# Later rounds cost more, as the pool grows, and change the optimum less. After FULL_ROUNDS, only
# small problems (at least SMALL_PROBLEM_STARTS starts) restart; others refine their best design.
FULL_ROUNDS, SMALL_PROBLEM_STARTS = 4, 24
# With more possible swaps than this, tiny moves to neighbouring sites could go on for hours. So a
# move must then gain a minimum fraction of the value, and only a few more rounds are run.
MANY_SWAPS, LEAST_GAIN_AMONG_MANY, ROUNDS_AMONG_MANY = 100_000, 2e-4, 2


def exchange(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield the best local optimum found for the pool's current noise settings, round by round."""
    restarts, empty = random_starts(pool, constraints), np.empty(0, dtype=np.intp)
    exponents = COST_EXPONENTS if constraints.flexible else (0.0,)
    attempts = [constraints.random_design(rng) for _ in range(restarts)]

    def filled(design: Indices, exponent: float) -> Indices | None:
        return pool.step(exponent, design, lambda: _completed(pool, constraints, design, exponent))

    def improve(design: Indices) -> Indices:
        found = pool.step("exchanges", design, lambda: local_search(pool, constraints, design))
        return design if found is None else found

    for done in count():
        if done >= (FULL_ROUNDS if restarts else 1) and restarts < SMALL_PROBLEM_STARTS:
            break
        attempts += [filled(empty, exponent) for exponent in exponents]
        starts = [design for design in attempts if design is not None]
        starts = starts or [constraints.packed_design()]
        improved = list(map(improve, starts))
        optima = [np.array(design) for design in sorted(set(map(tuple, improved)))]
        best = pool.best(optima)
        for exponent in islice(cycle(exponents), 2 * restarts):
            partial = _perturbed(constraints, best, rng)
            if partial is not None and (trial := filled(partial, exponent)) is not None:
                best = pool.best([best, improve(trial)])
        yield best
        attempts = [best, *optima]
    for _ in count() if restarts else range(ROUNDS_AMONG_MANY):
        yield (best := improve(best))
    yield from repeat(best)


def quick_design(pool: Pool, constraints: Constraints, start: Indices | None = None) -> Indices:
    """A layout as it is, or else the local optimum from `start` or from greedy steps."""
    if constraints.layout is not None:
        return constraints.layout
    if start is not None and not constraints.flexible:
        return local_search(pool, constraints, start)
    empty, exponents = constraints.open[:0], COST_EXPONENTS if constraints.flexible else (0.0,)
    greedy = (_completed(pool, constraints, empty, exponent) for exponent in exponents)
    starts = [each for each in greedy if each is not None] or [constraints.packed_design()]
    return pool.best([local_search(pool, constraints, design) for design in starts])


def random_starts(pool: Pool, constraints: Constraints) -> int:
    """The number of random starts: fewer for large designs, whose local optima differ little."""
    swaps = max(constraints.budget * len(constraints.open), 1)
    if swaps > MANY_SWAPS:
        return 0
    cheap = pool.objective.criterion.cheap
    return int(np.clip(8_000 // swaps, 3, 48) if cheap else np.clip(800 // swaps, 1, 48))


def _completed(
    pool: Pool, constraints: Constraints, design: Indices, exponent: float
) -> Indices | None:
    """Complete a partial design greedily; None if the constraints leave too few sites."""
    while len(design) < constraints.budget:
        allowed = np.flatnonzero(constraints.additions(design))
        if not allowed.size:
            return design if constraints.flexible else None
        scores = pool.extensions(design)[allowed]
        if exponent:
            costs = constraints.costs[allowed]
            scores = (scores - pool.value(design)) / costs.clip(1e-9 * costs.max() or 1) ** exponent
        design = np.append(design, allowed[first_best(scores)])
    return design


def _perturbed(
    constraints: Constraints, design: Indices, rng: np.random.Generator
) -> Indices | None:
    """Put a sensor at a random site, and remove those nearest to it."""
    site, points = rng.choice(constraints.open), constraints.sites.points
    gaps = np.linalg.norm(points[design] - points[site], axis=1)
    kept = design[np.argsort(np.round(gaps / (gaps.max() or 1.0), 6), kind="stable")[PERTURBED:]]
    return np.append(kept, site) if constraints.additions(kept)[site] else None


def local_search(pool: Pool, constraints: Constraints, design: Indices) -> Indices:
    """Move each sensor in turn to its best site, until no move improves the design."""
    settled, least_gain = 0, 0.0 if random_starts(pool, constraints) else LEAST_GAIN_AMONG_MANY
    while settled < len(design):
        site, rest = design[0], design[1:]
        values = np.where(constraints.additions(rest), pool.extensions(rest), -np.inf)
        best = first_best(values)
        moves = beats(values[best] - least_gain * abs(values[best]), values[site])
        settled = 1 if moves else settled + 1
        design = np.append(rest, best if moves else site)
    # The moves may have freed enough money or space for another sensor.
    filled = _completed(pool, constraints, design, exponent=0.0)
    if filled is not None and len(filled) > len(design):
        return local_search(pool, constraints, filled)
    return np.sort(design)
