"""Bounds from the criterion's own values: of every allowed design, or of all the sites at once."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.design.certificate.cases import Setting
from oedtoolkit.design.certificate.noise_floor import correlated_in_space
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import Constraints


def enumeration_work(
    objective: Objective, constraints: Constraints, sites: Indices, samples: int
) -> int:
    """That of `best_of_all` at one θ, counted as in `relaxations`."""
    groups = objective.criterion.noise.groups
    sensors = constraints.budget + len(constraints.installed)
    # A design's noise costs about as much as four samples.
    each = (samples + 4) * (4_000 + 400 * ((sensors + len(groups.read)) * groups.width) ** 2)
    cases = (1 + len(objective.rivals)) * (sensors if objective.sensor_loss else 1)
    # Beyond a few sensors short of all or of none, the number only has to be seen to be huge.
    sizes = (min(count, len(sites) - count, 20) for count in constraints.counts)
    return each * cases * sum(math.comb(len(sites), size) for size in sizes)


def best_of_all(
    objective: Objective, constraints: Constraints, sites: Indices, thetas: Sequence[Floats]
) -> float:
    """The best of the allowed designs among some sites, each at the worst of some θ."""
    best = -np.inf
    for count in constraints.counts:
        designs = np.array(list(combinations(sites.tolist(), count)), dtype=np.intp)
        designs = designs[constraints.violations(designs) == 0]
        if len(designs):
            whole = np.hstack([np.tile(constraints.installed, (len(designs), 1)), designs])
            values = np.min([objective.values(whole, theta) for theta in thetas], axis=0)
            best = max(best, float(values.max()))
    return best


def all_sites(setting: Setting, work: float) -> float:
    """The value with a sensor at every site; infinite if it is too much work, or of no use.

    It helps where sites are so close that their noise is nearly the same, as relaxations do not.
    """
    case, readings = setting.case, setting.slots.size
    too_much = case.grams.samples * readings**2 * (readings + 1e3) > work
    if too_much or not correlated_in_space(setting.noise):
        return np.inf
    try:
        everything = np.append(setting.installed, setting.open)[None]
        return case.criterion.values(everything, setting.theta)[0] + case.round_off(setting.theta)
    except InputError:  # Their noise is singular.
        return np.inf
