"""Iterated local search: greedy and random starts, single-sensor exchanges, and perturbations."""

from collections.abc import Iterator
from itertools import count, cycle, islice

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.groups import NONE
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.effort import REACH, Effort
from oedtoolkit.design.search.pool import Pool, beats, first_best

# A perturbation removes this many neighbouring sensors, which single exchanges cannot move at once.
PERTURBED = 3
# Under a cost limit, greedy steps rank sites by gain / cost^p. Each of these exponents p is tried.
COST_EXPONENTS = (1.0, 0.5, 0.0)
# A local search tries each sensor about this many times.
SWEEPS = 3


def exchange(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield the best local optimum found for the pool's current noise settings, round by round."""
    effort = Effort(pool.objective, constraints)
    exponents = COST_EXPONENTS if constraints.flexible else (0.0,)
    attempts = [constraints.random_design(rng) for _ in range(effort.starts())]

    def filled(design: Indices, exponent: float) -> Indices | None:
        return pool.step(exponent, design, lambda: _completed(pool, constraints, design, exponent))

    def improve(design: Indices, optimum: Indices = NONE) -> Indices:
        name = ["exchanges", optimum]
        found = pool.step(name, design, lambda: local_search(pool, constraints, design, optimum))
        return design if found is None else found

    for done in count():
        if done and not effort.perturbations(done):
            break
        attempts += [filled(NONE, exponent) for exponent in exponents]
        starts = [design for design in attempts if design is not None]
        starts = starts or [constraints.packed_design()]
        improved = list(map(improve, starts))
        optima = [np.array(design) for design in sorted(set(map(tuple, improved)))]
        best = first = pool.best(optima)
        for exponent in islice(cycle(exponents), effort.perturbations(done)):
            partial = _perturbed(constraints, best, rng)
            if partial is not None and (trial := filled(partial, exponent)) is not None:
                best = pool.best([best, improve(trial, best)])
        yield (best := improve(best) if len(best) > REACH and best is not first else best)
        optima = [each for each in optima if not np.array_equal(each, best)]
        attempts = [best, *pool.leaders(optima, effort.starts(done + 1))]
    while True:
        yield (best := improve(best))


def expected_trials(effort: Effort, constraints: Constraints, done: int) -> int:
    """About how many calls of `Pool.extensions` a round takes, after so many rounds."""
    budget, greedy = constraints.budget, len(COST_EXPONENTS) if constraints.flexible else 1
    if done and not effort.perturbations(done):
        return SWEEPS * budget
    starts = (greedy + SWEEPS * (greedy + effort.starts(done))) * budget
    return starts + effort.perturbations(done) * SWEEPS * min(budget, 2 * REACH)


def greedy_design(pool: Pool, constraints: Constraints) -> Indices | None:
    """None if the constraints leave too few sites."""
    return pool.step(0.0, NONE, lambda: _completed(pool, constraints, NONE, 0.0))


def quick_design(pool: Pool, constraints: Constraints, start: Indices | None = None) -> Indices:
    """A layout as it is, or else the local optimum from `start` or from greedy steps."""
    if constraints.layout is not None:
        return constraints.layout
    if start is not None and not constraints.flexible:
        return local_search(pool, constraints, start)
    exponents = COST_EXPONENTS if constraints.flexible else (0.0,)
    greedy = (_completed(pool, constraints, NONE, exponent) for exponent in exponents)
    starts = [each for each in greedy if each is not None] or [constraints.packed_design()]
    return pool.best([local_search(pool, constraints, design) for design in starts])


def _completed(
    pool: Pool, constraints: Constraints, design: Indices, exponent: float
) -> Indices | None:
    """Complete a partial design greedily; None if the constraints leave too few sites."""
    value = pool.value(design) if exponent else 0.0
    while len(design) < constraints.budget:
        allowed = np.flatnonzero(constraints.additions(design))
        if not allowed.size:
            return design if constraints.flexible else None
        scores = values = pool.extensions(design)[allowed]
        if exponent:
            costs = constraints.costs[allowed]
            scores = (values - value) / costs.clip(1e-9 * costs.max() or 1) ** exponent
        best = first_best(scores)
        design, value = np.append(design, allowed[best]), values[best]
    return design


def _perturbed(
    constraints: Constraints, design: Indices, rng: np.random.Generator
) -> Indices | None:
    """Put a sensor at a random site, and remove those nearest to it; with no coordinates, any."""
    site = int(rng.choice(constraints.open))
    design = design if constraints.sites.placed else rng.permutation(design)
    kept = _by_distance(constraints, design, site)[PERTURBED:]
    return np.append(kept, site) if constraints.additions(kept)[site] else None


def _by_distance(constraints: Constraints, design: Indices, site: int) -> Indices:
    """A design's sensors, the nearest to a site first."""
    points = constraints.sites.points
    gaps = np.linalg.norm(points[design] - points[site], axis=1)
    return design[np.argsort(np.round(gaps / (gaps.max() or 1.0), 6), kind="stable")]


def local_search(
    pool: Pool, constraints: Constraints, design: Indices, optimum: Indices = NONE
) -> Indices:
    """Move each sensor in turn to its best site, until no move improves the design.

    Args:
        optimum: A local optimum from which `design` differs a little. Sensors that are far from
            every change are then left where they are.
    """
    least_gain, value = Effort(pool.objective, constraints).least_gain, -np.inf

    def near(*sites: int) -> set[int]:
        if len(design) <= REACH or not constraints.sites.placed:
            return set(design.tolist())
        return {x for site in sites for x in _by_distance(constraints, design, site)[:REACH]}

    # Sensors near a move are tried again first. The others wait until those have settled.
    waiting = near(*np.setxor1d(design, optimum)) if optimum.size else set(design)
    tried = set[int]()
    while waiting := waiting or (set() if optimum.size else set(design) - tried):
        if design[0] not in waiting:
            design = np.roll(design, -next(n for n, x in enumerate(design) if x in waiting))
        site, rest = int(design[0]), design[1:]
        values = pool.extensions(design, site, constraints.additions(rest), floor=value)
        best, value = first_best(values), value if np.isfinite(value) else values[site]
        moves = beats(values[best] - least_gain * abs(values[best]), max(value, values[site]))
        design = np.append(rest, best if moves else site)
        if moves:
            waiting, tried, value = waiting | near(site, best), set(), values[best]
        waiting -= {site, design[-1]}
        tried.add(design[-1])
    # The moves may have freed enough money or space for another sensor.
    filled = _completed(pool, constraints, design, exponent=0.0)
    if filled is not None and len(filled) > len(design):
        return local_search(pool, constraints, filled)
    return np.sort(design)
