"""Greedy construction, then exchanges of one sensor at a time, from several starts."""

from collections.abc import Iterator

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.design.constraints import Constraints
from oedtoolkit.design.pool import Pool, beats, first_best


def exchange(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """The best local optimum for the pool as it stands, each time one is asked for."""
    attempts = [constraints.random_design(rng) for _ in range(_random_starts(constraints))]
    designs = [design for design in attempts if design is not None]
    while True:
        if (greedy := _greedy(pool, constraints)) is not None:
            designs.append(greedy)
        starts = designs or [constraints.packed_design()]
        optima = np.unique([_climb(pool, constraints, start) for start in starts], axis=0)
        yield optima[first_best(pool.values(optima))]
        designs = list(optima)


def _random_starts(constraints: Constraints) -> int:
    """Many where they are cheap; in a large design, local optima differ little."""
    swaps = constraints.budget * len(constraints.open)
    return 0 if swaps > 100_000 else int(np.clip(8_000 // swaps, 3, 48))


def _greedy(pool: Pool, constraints: Constraints) -> Indices | None:
    design = np.empty(0, dtype=np.intp)
    for _ in range(constraints.budget):
        allowed = np.flatnonzero(constraints.additions(design))
        if not allowed.size:
            return None
        design = np.append(design, allowed[first_best(pool.extensions(design)[allowed])])
    return design


def _climb(pool: Pool, constraints: Constraints, design: Indices) -> Indices:
    """Move each sensor in turn to its best site, until none wants to move."""
    settled = 0
    while settled < len(design):
        site, rest = design[0], design[1:]
        values = np.where(constraints.additions(rest), pool.extensions(rest), -np.inf)
        best = first_best(values)
        moves = beats(values[best], values[site])
        settled = 1 if moves else settled + 1
        design = np.append(rest, best if moves else site)
    return np.sort(design)
