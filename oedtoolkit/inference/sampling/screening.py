"""A start for sampling, and a test of the readings, where steps make Newton's method useless."""

from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.errors import ConvergenceError, MisfitError, listing
from oedtoolkit.core.misfit import GO_ON, IMPLAUSIBLE, SUSPECT, chi2_limit, noisiest_settings
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.fitting import ABSURD, SCREENED_IN_DOUBT
from oedtoolkit.inference.laplace.noisier import at_higher_noise
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.sharing import solved_draw


def likeliest_draw(target: LogPosterior, jobs: Jobs, allow_misfit: bool) -> Linearization:
    """Among some from the prior. Readings that are far beyond them all are refused. Collective."""
    model, read = target.model, target.observations
    if (count := jobs.affordable(SCREENED_IN_DOUBT, 4)) < 2:
        raise ConvergenceError("the cap on solves allows no sampling, which a step needs")

    def solve(position: int, number: int) -> Outcome:
        point = solved_draw(model, Key(0, Stream.CALIBRATION, position))
        return {"sample": np.array(position), "readings": point.readings[read.whitening.rows]}

    outcomes = jobs.run("draws from the prior", count, solve)
    misses = np.array([outcome["readings"] for outcome in outcomes]) - read.values
    span = np.ptp(misses, axis=0) + Fit.of(read, read.values).std
    if (absurd := np.abs(misses).min(axis=0) > ABSURD * span).any() and not allow_misfit:
        ids = dict.fromkeys(np.repeat(read.sites.ids, read.sites.widths)[absurd].tolist())
        raise MisfitError(
            f"the model cannot explain the readings of {listing(map(repr, ids))}. Look there for a "
            f"typing error, a wrong unit or a mark for a missing value. To go on, {GO_ON}"
        )
    best = outcomes[np.linalg.norm(read.whitening.whitened(misses), axis=1).argmin()]
    return solved_draw(model, Key(0, Stream.CALIBRATION, int(best["sample"])))


def refuse_misfit(target: LogPosterior, draws: Sequence[Linearization]) -> None:
    """Raise if even the best of the posterior's draws fits badly. Collective on the mesh."""
    vectors, settings = target.prior.vectors.values(), noisiest_settings(target.observations)

    def chi2(point: Linearization) -> float:
        misfits = (each.whitening.apply(point.readings) - each.whitened for each in settings)
        normals = [vector.normals(point.parameter) for vector in vectors]
        return float(min(x @ x for x in misfits) + sum(x @ x for x in normals))

    freedom = len(target.data) + sum(vector.size for vector in vectors)
    if min(map(chi2, draws)) > chi2_limit(freedom, IMPLAUSIBLE):
        raise MisfitError(
            "the model cannot explain these readings at the noise that was stated. Check their "
            f"units and ids, the model and the prior. To go on, {GO_ON}"
        )


def likeliest_noise(target: LogPosterior, draws: Sequence[Linearization]) -> Observations:
    """The readings; if even the best draw rules out their σ, at the allowed one that suits it."""
    read, best = target.observations, max(draws, key=target.log_likelihood)
    if -2 * target.log_likelihood(best) <= chi2_limit(len(read.values), SUSPECT):
        return read

    def cost(each: Observations) -> float:
        misfit = each.whitening.apply(best.readings) - each.whitened
        return float(misfit @ misfit + np.log(each.sites.reading_std_bounds()).sum())

    return min([read, *at_higher_noise(read)], key=cost)
