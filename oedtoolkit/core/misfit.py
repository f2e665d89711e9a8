"""Why a model cannot explain some readings: a few of them are wrong, or the noise is understated.

A fit is judged by its whole cost, χ² = ‖misfit‖² + ‖z − mean‖², in units of the noise and of the
prior. The misfit alone would not do, since a field can bend to absorb a wrong reading.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import MisfitError, listing
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations

# A linear model's least χ² follows that law, with a degree of freedom for each reading. A fit is
# looked into if it is rarer than the first of these, and never refused if likelier than the second.
SUSPECT, IMPLAUSIBLE = 1e-4, 1e-6
# Among many readings one gross error adds little to χ², so a residual this rare counts by itself.
OUTLIER = 1e-7
MOST_NAMED, MOST_RIVALS = 8, 3
GO_ON = "give allow_misfit=True (--allow-misfit)"


class Fitted(NamedTuple):
    """A best fit.

    Attributes:
        chi2: Its `discrepancy`; infinite if none was found.
        residual: The predicted readings less the observed, whitened.
        gram: Gives the whitened J C Jᵀ there.
    """

    chi2: float
    residual: Floats
    gram: Callable[[], Floats]


type Fitter = Callable[[Observations, float], Fitted]
"""Fits readings with their noise multiplied by a factor. An infinite one gives the prior mean."""


def chi2_limit(count: int, probability: float) -> float:
    """The χ² that `count` readings exceed with this probability."""
    return float(chdtri(count, probability))


def discrepancy(chi2: float, residual: Floats) -> float:
    """A fit's χ², or far more than any limit if one of its whitened residuals is an outlier."""
    return chi2 + 1e12 * bool(np.square(residual).max() > chi2_limit(1, OUTLIER / len(residual)))


def calibrated_limit(costs: Floats, count: int) -> float:
    """The χ² above which to refuse `count` readings, from the least χ² of some synthetic ones."""
    # χ² is exact only for a linear model. Others have a heavier tail, which goes on well beyond
    # the largest of so few costs.
    tail = costs.max() + 3 * (costs.max() - np.median(costs))
    return max(float(tail), chi2_limit(count, IMPLAUSIBLE))


def noisiest_settings(read: Observations) -> list[Observations]:
    """The readings at their highest σ, with uncertain scales at their middle and at either end."""
    noise, settings = NoiseModel(read.candidates), []
    for length in (0.5, 0.0, 1.0) if noise.uncertain[len(noise.sites) :].any() else (0.5,):
        theta = np.where(np.arange(len(noise.nominal)) < len(noise.sites), 1.0, length)
        settings.append(read.with_noise(noise.at(theta)))
    return settings if noise.uncertain.any() else [read]


def explanation(
    read: Observations, fit: Fitter, limit: float, model: str = "the model"
) -> MisfitError:
    """The error for readings whose least χ² is above `limit`."""
    factor, inflated = _least_factor(read, fit)
    rest, most = read, min(MOST_NAMED, max(1, len(read.indices) // 3))
    wrong: list[str] = []
    while len(wrong) < most and len(rest.indices) > 1:
        if wrong:
            inflated = _least_factor(rest, fit)[1]
        before, (row, *others) = rest, _least_expected(rest, inflated)
        rest = before.without(row)
        wrong.append(_named(before, row, inflated))
        if fit(rest, 1.0).chi2 <= limit:
            # With few readings, leaving out another may do as well.
            alike = [x for x in others[:MOST_RIVALS] if fit(before.without(x), 1.0).chi2 <= limit]
            wrong[-1] += "".join(f" or {before.sites.ids[other]!r}" for other in alike)
            return MisfitError(
                f"{model} cannot explain these readings, but it can without {listing(wrong)}. "
                "Look there for a typing error, a wrong unit or a mark for a missing value, such "
                f"as -9999. To go on with them all, {GO_ON}"
            )
    return MisfitError(
        f"{model} cannot explain these readings unless their noise is {factor:,g} times the "
        "largest that was stated, and leaving out a few does not mend that. Check their units and "
        f"ids, the model and the prior. To go on, state that noise, or {GO_ON}"
    )


def _named(read: Observations, row: int, fitted: Fitted) -> str:
    """The sensor at this position among those read, and the occasion on which it fits worst."""
    sites, misfit = read.sites, read.whitening.coloured(fitted.residual)
    own = sites.readings_of(np.array([row]))
    worst = own[np.abs(misfit / sites.reading_std_bounds()[1])[own].argmax()]
    occasion = sites.schedule.occasion(worst)
    return repr(sites.ids[row]) + f" (which is furthest off {occasion})" * bool(occasion)


def _least_factor(read: Observations, fit: Fitter) -> tuple[float, Fitted]:
    """About the least factor on the noise that makes the fit plausible, and that fit."""
    plausible = chi2_limit(len(read.values), SUSPECT)
    # With this much noise, the prior mean itself fits.
    high = max(math.hypot(*fit(read, np.inf).residual) / math.sqrt(len(read.values)), 2.0)
    low, best = 1.0, fit(read, high)
    while high > 1.05 * low:
        # The way down is by halves, since a fit far below the answer is slow to find.
        trial = max(high / 2, math.sqrt(low * high))
        if (found := fit(read, trial)).chi2 <= plausible:
            high, best = trial, found
        else:
            low = trial
    unit = 10 ** (math.floor(math.log10(high)) - 1)
    return math.ceil(high / unit) * unit, best


def _least_expected(read: Observations, fitted: Fitted) -> list[int]:
    """The sensors, from that which the others predict worst, by leave-one-out residuals."""
    whitening = read.whitening.whitened(np.eye(len(read.values)))
    pull = whitening @ fitted.residual
    precision = whitening @ np.linalg.solve(np.eye(len(pull)) + fitted.gram(), whitening.T)
    scores = []
    for rows in np.split(np.arange(len(pull)), np.cumsum(read.sites.widths)[:-1]):
        scores.append(pull[rows] @ np.linalg.solve(precision[np.ix_(rows, rows)], pull[rows]))
    return np.argsort(scores)[::-1].tolist()
