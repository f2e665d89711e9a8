"""The search for a better MAP point, when the first one's cost is implausibly high."""

from contextlib import suppress

from scipy.special import chdtri

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Model
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.laplace.map_point import Iterate, NewtonCG

# Twice the least cost of a linear problem is χ², with a degree of freedom for each reading.
IMPLAUSIBLE = 1e-4
DRAWN_STARTS = 3


def best_map_point(
    model: Model,
    whitening: Whitening,
    data: Floats,
    tolerance: float,
    max_iterations: int,
) -> Iterate:
    """The first local minimum whose cost is plausible, or else the lowest. Collective."""
    prior, plausible = model.prior, chdtri(len(data), IMPLAUSIBLE) / 2
    at_mean = model.at(prior.mean)
    best = NewtonCG(prior, whitening, data).solve(at_mean, None, tolerance, max_iterations)
    for attempt in range(1 + DRAWN_STARTS):
        if best.cost <= plausible:
            break
        with suppress(ConvergenceError):
            start = None
            if attempt:
                key = Key(0, Stream.PROBES, attempt)
                start = model.at(prior.mean + prior.deviations([key])[0])
            # Data that come in gently do not throw the first steps into a far valley.
            found = NewtonCG(prior, whitening, data).solve(
                at_mean, start, tolerance, max_iterations, largest_misfit=1.0
            )
            # The same minimum, found again, must not win by round-off.
            if found.cost < best.cost * (1 - 1e-6):
                best = found
    return best
