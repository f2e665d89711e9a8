"""The σ to use where readings rule out the nominal one, but not all that are allowed."""

import numpy as np

from oedtoolkit.core.misfit import SUSPECT, chi2_limit
from oedtoolkit.core.model import Model
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.inference.laplace.gaussian import laplace_at
from oedtoolkit.inference.laplace.map_point import Iterate, NewtonCG

# Places in σ's range, on a logarithmic scale whose middle is nominal.
LEVELS = np.linspace(0.5, 1, 7)[1:]


def under_likeliest_noise(
    model: Model, read: Observations, found: Iterate
) -> tuple[Observations, Iterate]:
    """The readings and their fit; if that is implausible, at the allowed σ of greatest evidence.

    A posterior at a σ that the readings contradict would be far too narrow. Collective.
    """
    plausible = 2 * found.cost <= chi2_limit(len(read.values), SUSPECT)
    if plausible or not (higher := at_higher_noise(read)):
        return read, found
    options, at_mean = [(read, found)], model.at(model.prior.mean)
    for noisier in higher:
        newton = NewtonCG(model.prior, noisier.whitening, noisier.whitened)
        options.append((noisier, newton.solve(at_mean, options[-1][1].point)))

    def log_evidence(read: Observations, found: Iterate) -> float:
        eigenvalues = laplace_at(found.point, model.prior, read.whitening).spectrum.eigenvalues
        spread = np.log(read.sites.reading_std_bounds()).sum() + np.log1p(eigenvalues).sum()
        return -found.cost - spread / 2

    return max(options, key=lambda option: log_evidence(*option))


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
