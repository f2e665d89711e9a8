"""The σ of greatest evidence, where readings rule out the nominal one."""

import numpy as np

from oedtoolkit.core.misfit import SUSPECT, chi2_limit
from oedtoolkit.core.model import Model
from oedtoolkit.core.noisier import at_higher_noise
from oedtoolkit.core.observations import Observations
from oedtoolkit.inference.laplace.gaussian import Conditioned, laplace_at
from oedtoolkit.inference.laplace.map_point import Iterate, NewtonCG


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
        law = laplace_at(found.point, model.prior, read.whitening)
        return -found.cost - log_determinant(read, law) / 2

    return max(options, key=lambda option: log_evidence(*option))


def log_determinant(read: Observations, law: Conditioned) -> float:
    """That of the readings' covariance a priori, less a term that does not depend on σ."""
    noise = np.log(read.sites.reading_std_bounds()).sum()
    return float(noise + np.log1p(law.spectrum.eigenvalues).sum())
