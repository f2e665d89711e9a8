"""The σ to use where readings rule out the nominal one, but not all that are allowed."""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.fit import Fit

# Places in σ's range, on a logarithmic scale whose middle is nominal.
LEVELS = np.linspace(0.5, 1, 7)[1:]


def at_likeliest_noise(
    read: Observations, judge: Callable[[Observations], tuple[float, float]], limit: float
) -> Observations:
    """The readings; if their least χ² is above `limit`, at the allowed σ of greatest evidence.

    Args:
        judge: For the readings at some σ, their least χ² and the log-determinant of their
            covariance a priori. The sum is −2 log evidence, but for a constant.
    """
    if not (higher := at_higher_noise(read)) or (nominal := judge(read))[0] <= limit:
        return read
    return [read, *higher][np.sum([nominal, *map(judge, higher)], axis=1).argmin()]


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
        "The readings rule out the nominal noise, so σ is the likeliest that is allowed: "
        f"up to {max(raised / nominal):.3g} times the nominal."
    ]
