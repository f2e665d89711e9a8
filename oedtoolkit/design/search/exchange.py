"""Greedy construction, then exchanges of one sensor at a time, from several starts."""

from collections.abc import Iterator
from itertools import count, cycle, islice, repeat

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import Pool, beats, first_best

# A kick lifts this many neighbouring sensors, which single exchanges cannot move together.
KICKED = 3
# Where money is limited, a greedy step divides the gain by each of these powers of the cost.
THRIFTS = (1.0, 0.5, 0.0)
# Every round is dearer than the last, as the pool grows, and moves the optimum less. After this
# many, a problem that is not small only climbs from its best design.
THOROUGH_ROUNDS, SMALL_EFFORT = 4, 24
# On a very fine grid, sensors would creep for hours, and dodge each worst σ by stepping to a
# neighbour. There a move must add this share of the value, and the rounds are few.
MANY_SWAPS, LEAST_GAIN_AMONG_MANY, CLIMBS_AMONG_MANY = 100_000, 2e-4, 2


def exchange(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """The best local optimum for the pool as it stands, each time one is asked for."""
    effort, nothing = effort_for(pool, constraints), np.empty(0, dtype=np.intp)
    thrifts = THRIFTS if constraints.flexible else (0.0,)
    attempts = [constraints.random_design(rng) for _ in range(effort)]
    for done in count():
        if done >= (THOROUGH_ROUNDS if effort else 1) and effort < SMALL_EFFORT:
            break
        attempts += [_completed(pool, constraints, nothing, thrift) for thrift in thrifts]
        starts = [design for design in attempts if design is not None]
        climbed = [
            climb(pool, constraints, start) for start in starts or [constraints.packed_design()]
        ]
        optima = [np.array(design) for design in sorted(set(map(tuple, climbed)))]
        best = pool.best(optima)
        for thrift in islice(cycle(thrifts), 2 * effort):
            if (kicked := _kicked(pool, constraints, best, thrift, rng)) is not None:
                best = pool.best([best, climb(pool, constraints, kicked)])
        yield best
        attempts = [best, *optima]
    for _ in count() if effort else range(CLIMBS_AMONG_MANY):
        yield (best := climb(pool, constraints, best))
    yield from repeat(best)


def effort_for(pool: Pool, constraints: Constraints) -> int:
    """How many random starts: many where they are cheap. A large design's optima differ little."""
    swaps = constraints.budget * len(constraints.open)
    if swaps > MANY_SWAPS:
        return 0
    cheap = pool.objective.criterion.cheap
    return int(np.clip(8_000 // swaps, 3, 48) if cheap else np.clip(800 // swaps, 1, 48))


def _completed(
    pool: Pool, constraints: Constraints, design: Indices, thrift: float
) -> Indices | None:
    """A partial design, filled greedily; None if that runs out of room."""
    while len(design) < constraints.budget:
        allowed = np.flatnonzero(constraints.additions(design))
        if not allowed.size:
            return design if constraints.flexible else None
        merits = pool.extensions(design)[allowed]
        if thrift:
            costs = constraints.costs[allowed]
            merits = (merits - pool.value(design)) / costs.clip(1e-9 * costs.max() or 1) ** thrift
        design = np.append(design, allowed[first_best(merits)])
    return design


def _kicked(
    pool: Pool, constraints: Constraints, design: Indices, thrift: float, rng: np.random.Generator
) -> Indices | None:
    """The design with a sensor at a random site, and the sensors around it placed again."""
    site, points = rng.choice(constraints.open), constraints.sites.points
    gaps = np.linalg.norm(points[design] - points[site], axis=1)
    kept = design[np.argsort(np.round(gaps / (gaps.max() or 1.0), 6), kind="stable")[KICKED:]]
    if not constraints.additions(kept)[site]:
        return None
    return _completed(pool, constraints, np.append(kept, site), thrift)


def climb(pool: Pool, constraints: Constraints, design: Indices) -> Indices:
    """Move each sensor in turn to its best site, until none wants to move."""
    settled, least_gain = 0, 0.0 if effort_for(pool, constraints) else LEAST_GAIN_AMONG_MANY
    while settled < len(design):
        site, rest = design[0], design[1:]
        values = np.where(constraints.additions(rest), pool.extensions(rest), -np.inf)
        best = first_best(values)
        moves = beats(values[best] - least_gain * abs(values[best]), values[site])
        settled = 1 if moves else settled + 1
        design = np.append(rest, best if moves else site)
    # The moves may have left money or room for more.
    filled = _completed(pool, constraints, design, thrift=0.0)
    if filled is not None and len(filled) > len(design):
        return climb(pool, constraints, filled)
    return np.sort(design)
