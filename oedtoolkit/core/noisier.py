"""The σ to use where readings rule out the nominal one, but not all that are allowed."""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.misfit import SUSPECT, chi2_limit
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.fit import Fit

# Places in σ's range, on a logarithmic scale whose middle is nominal.
LEVELS = np.linspace(0.5, 1, 7)[1:]


def at_sufficient_noise(
    read: Observations, chi2: Callable[[Observations], float], freedom: int
) -> Observations:
    """The readings; if their least `chi2` is implausible, at the lowest σ that makes it typical.

    This discrepancy principle serves where there is no evidence to maximise, and gives nearly the
    same σ. If no allowed σ is enough, it gives the highest.
    """
    if not (higher := at_higher_noise(read)) or chi2(read) <= chi2_limit(freedom, SUSPECT):
        return read
    return next((each for each in higher[:-1] if chi2(each) <= freedom), higher[-1])


def at_higher_noise(read: Observations) -> list[Observations]:
    """The readings at each of the `LEVELS` of σ; none if their σ is known."""
    sites, options = read.candidates, []
    low, high = bounds = sites.reading_std_bounds()
    for level in () if (low == high)[read.rows].all() else LEVELS:
        stated = bounds.copy()
        stated[:, read.rows] = (low * (high / low) ** level)[read.rows]
        options.append(read.with_noise(sites.with_reading_std(stated, sites.noise or {}).noise))
    return options


def noise_notes(stated: Observations, used: Observations) -> list[str]:
    """A sentence on how far σ was raised, if it was."""
    if used is stated:
        return []
    nominal, raised = (Fit.of(each, each.values).std for each in (stated, used))
    return [
        "The readings rule out the nominal noise, so σ is raised within its range, "
        f"by a factor of up to {max(raised / nominal):.3g}."
    ]
