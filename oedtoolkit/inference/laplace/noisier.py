"""The σ to use where readings rule out the nominal one, but not all that are allowed."""

import numpy as np

from oedtoolkit.core.misfit import SUSPECT, chi2_limit
from oedtoolkit.core.model import Model
from oedtoolkit.core.observations import Observations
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
    sites, options = read.candidates, [(read, found)]
    low, high = bounds = sites.reading_std_bounds()
    plausible = 2 * found.cost <= chi2_limit(len(read.values), SUSPECT)
    if plausible or (low == high)[read.rows].all():
        return read, found
    at_mean = model.at(model.prior.mean)
    for level in LEVELS:
        stated = bounds.copy()
        stated[:, read.rows] = (low * (high / low) ** level)[read.rows]
        noisier = read.with_noise(sites.with_reading_std(stated, sites.noise or {}).noise)
        newton = NewtonCG(model.prior, noisier.whitening, noisier.whitened)
        options.append((noisier, newton.solve(at_mean, options[-1][1].point)))

    def log_evidence(read: Observations, found: Iterate) -> float:
        eigenvalues = laplace_at(found.point, model.prior, read.whitening).spectrum.eigenvalues
        spread = np.log(read.sites.reading_std_bounds()).sum() + np.log1p(eigenvalues).sum()
        return -found.cost - spread / 2

    return max(options, key=lambda option: log_evidence(*option))
