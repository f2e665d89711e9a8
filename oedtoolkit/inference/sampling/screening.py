"""A start for sampling, and a test of the readings, where steps make Newton's method useless."""

from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, MisfitError, listing
from oedtoolkit.core.misfit import GO_ON, IMPLAUSIBLE, SUSPECT, chi2_limit, noisiest_settings
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.noisier import at_likeliest_noise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.fitting import ABSURD, SCREENED_IN_DOUBT
from oedtoolkit.inference.laplace.gaussian import laplace_at
from oedtoolkit.inference.laplace.noisier import log_determinant
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import dot
from oedtoolkit.parallel.sharing import solved_draw


class Screening:
    """Draws from the prior, and later any others, whose best stands in for a best fit.

    Readings that are far beyond all the prior's draws are refused. Every call is collective.
    """

    def __init__(self, target: LogPosterior, jobs: Jobs, allow_misfit: bool) -> None:
        self._model, self._read = target.model, target.observations
        self._vectors = list(target.prior.vectors.values())
        if (count := jobs.affordable(SCREENED_IN_DOUBT, 4)) < 2:
            raise ConvergenceError("the cap on solves allows no sampling, which a step needs")

        def solve(position: int, number: int) -> Outcome:
            return {"sample": np.array(position), **self._outcome(self._prior_draw(position))}

        self._from_prior = jobs.run("draws from the prior", count, solve)
        self._all = list(self._from_prior)
        if not allow_misfit:
            self._refuse_absurd()

    def add(self, draws: Sequence[Linearization]) -> None:
        self._all += map(self._outcome, draws)

    def likeliest_draw(self, read: Observations) -> Linearization:
        """Among the prior's, for the readings under some noise."""
        best = self._from_prior[_misfits(read, self._from_prior).argmin()]
        return self._prior_draw(int(best["sample"]))

    def likeliest_noise(self, point: Linearization) -> Observations:
        """The readings, at a higher σ if they rule out the nominal one.

        The model is linearised at `point`, a draw from the posterior.
        """

        def judge(read: Observations) -> tuple[float, float]:
            target = LogPosterior(self._model, read)
            law = laplace_at(point, target.prior, read.whitening)
            value, gradient = target.value_and_gradient(point.parameter)
            linear = -2 * value - dot(law.comm, gradient, law.covariance(gradient))
            # The linear model may promise a fit that a step puts out of reach.
            return max(linear, _misfits(read, self._all).min()), log_determinant(read, law)

        return at_likeliest_noise(self._read, judge, chi2_limit(len(self._read.values), SUSPECT))

    def refuse_misfit(self) -> None:
        """Raise if even the best draw fits badly, at every allowed noise."""
        misfits = np.min([_misfits(x, self._all) for x in noisiest_settings(self._read)], axis=0)
        freedom = len(self._read.values) + sum(vector.size for vector in self._vectors)
        if min(misfits + [each["prior"] for each in self._all]) > chi2_limit(freedom, IMPLAUSIBLE):
            raise MisfitError(
                "the model cannot explain these readings at the noise that was stated. Check their "
                f"units and ids, the model and the prior. To go on, {GO_ON}"
            )

    def _refuse_absurd(self) -> None:
        read, misses = self._read, np.array([each["misses"] for each in self._from_prior])
        span = np.ptp(misses, axis=0) + Fit.of(read, read.values).std
        if (absurd := np.abs(misses).min(axis=0) > ABSURD * span).any():
            ids = dict.fromkeys(np.repeat(read.sites.ids, read.sites.widths)[absurd].tolist())
            raise MisfitError(
                f"the model cannot explain the readings of {listing(map(repr, ids))}. Look there "
                f"for a typing error, a wrong unit or a mark for a missing value. To go on, {GO_ON}"
            )

    def _prior_draw(self, position: int) -> Linearization:
        return solved_draw(self._model, Key(0, Stream.CALIBRATION, position))

    def _outcome(self, point: Linearization) -> Outcome:
        """A draw's predicted readings less the observed, and its vector unknowns' part of χ²."""
        normals = (vector.normals(point.parameter) for vector in self._vectors)
        misses = point.readings[self._read.whitening.rows] - self._read.values
        return {"misses": misses, "prior": np.array(sum(x @ x for x in normals))}


def _misfits(read: Observations, outcomes: list[Outcome]) -> Floats:
    """The readings' part of each draw's χ²."""
    whitened = read.whitening.whitened(np.array([each["misses"] for each in outcomes]))
    return np.square(whitened).sum(axis=1)
