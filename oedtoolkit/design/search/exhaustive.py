"""Every allowed design, for small problems and for testing the other searches."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.pool import Pool, first_best

MOST_DESIGNS = 2_000_000
# Designs are valued in batches, between which progress is told.
BATCH = 256


def exhaustive(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """Yield the exact optimum for the pool's current noise settings, round by round."""
    sites = len(constraints.open)
    if sum(math.comb(sites, count) for count in constraints.counts) > MOST_DESIGNS:
        raise InputError(
            f"there are too many designs of {constraints.budget} from {sites} sites for an "
            f"exhaustive search, whose limit is {MOST_DESIGNS:,}: use method='exchange'"
        )
    by_size = [_allowed(constraints, count) for count in constraints.counts]
    by_size = [designs for designs in by_size if len(designs)]
    by_size = by_size or [constraints.packed_design()[None]]
    values, seen = [np.full(len(designs), np.inf) for designs in by_size], 0
    while True:
        winners = []
        pool.meter.expect(designs=sum(map(len, by_size)) / BATCH)
        for designs, least in zip(by_size, values, strict=True):
            for start in range(0, len(designs), BATCH):
                some = slice(start, start + BATCH)
                least[some] = np.minimum(least[some], pool.values(designs[some], first=seen))
            winners.append(designs[first_best(least)])
        seen = len(pool.thetas)
        yield pool.best(winners)


def _allowed(constraints: Constraints, count: int) -> Indices:
    designs = np.fromiter(combinations(constraints.open.tolist(), count), dtype=(np.intp, (count,)))
    parts = np.array_split(designs, 1 + len(designs) // 10_000)
    return np.concatenate([part[constraints.violations(part) == 0] for part in parts])
