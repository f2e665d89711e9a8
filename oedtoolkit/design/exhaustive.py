"""Every allowed design, for small problems and for testing the other searches."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.design.constraints import Constraints
from oedtoolkit.design.pool import Pool, first_best

MOST_DESIGNS = 2_000_000


def exhaustive(pool: Pool, constraints: Constraints, rng: np.random.Generator) -> Iterator[Indices]:
    """The exact optimum for the pool as it stands, each time one is asked for."""
    sites, budget = constraints.open, constraints.budget
    if math.comb(len(sites), budget) > MOST_DESIGNS:
        raise InputError(
            f"there are too many designs of {budget} from {len(sites)} sites for an exhaustive "
            f"search, whose limit is {MOST_DESIGNS:,}: use method='exchange'"
        )
    designs = np.fromiter(combinations(sites.tolist(), budget), dtype=(np.intp, (budget,)))
    parts = np.array_split(designs, 1 + len(designs) // 10_000)
    designs = np.concatenate([part[constraints.violations(part) == 0] for part in parts])
    if not len(designs):
        designs = constraints.packed_design()[None]
    values, seen = np.full(len(designs), np.inf), 0
    while True:
        values, seen = np.minimum(values, pool.values(designs, first=seen)), len(pool.thetas)
        yield designs[first_best(values)]
