"""The search for a MAP point that fits the readings, and their refusal if there is none."""

import math
from contextlib import suppress

import numpy as np

from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.misfit import (
    IMPLAUSIBLE,
    SUSPECT,
    Fitted,
    calibrated_limit,
    chi2_limit,
    discrepancy,
    explanation,
    noisiest_settings,
)
from oedtoolkit.core.model import Linearization, Model
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.inference.jacobians import whitened_jacobian
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS, Iterate, NewtonCG, TooCostly
from oedtoolkit.parallel.collectives import owned_range
from oedtoolkit.parallel.sharing import solved_draw

FIRST_STARTS, MOST_STARTS = 12, 64
# A search ends once it has reached its lowest minimum this often.
ENOUGH_REPEATS = 8
SYNTHETIC_FITS = 64
# A sensor may respond to a small part of the prior only, where no gradient leads. So before a
# refusal, descents also start from those of many draws that are nearest to the readings. A fit
# that is only in doubt gets fewer.
SCREENED, SCREENED_IN_DOUBT, NEAREST = 1024, 256, 1 / 80
# Readings further than this many times the range of the synthetic ones are not searched for long.
ABSURD = 10.0


def best_fit(
    model: Model,
    read: Observations,
    allow_misfit: bool = False,
    tolerance: float = 1e-6,
    max_iterations: int = MOST_ITERATIONS,
    doubt: float = 0.0,
) -> Iterate:
    """The first local minimum whose cost is plausible, or else the lowest found. Collective.

    Args:
        doubt: A fit that is plausible, but rarer than this, is first compared with many draws.

    Raises:
        MisfitError: If the model cannot explain the readings at any allowed noise.
        ConvergenceError: If no minimum was found.
    """
    search = _Search(model, read, tolerance, max_iterations)
    if allow_misfit:
        search.limit = np.inf
    if search.run(FIRST_STARTS) or allow_misfit:
        if search.chi2 > chi2_limit(len(read.values), doubt):
            search.screen(SCREENED_IN_DOUBT, doubt)
        return search.result()
    # The readings are refused only if they do not fit at the noisiest setting either.
    noisier = [
        search if each is read else _Search(model, each, tolerance, max_iterations)
        for each in noisiest_settings(read)
    ]
    if not any(each.run(FIRST_STARTS) for each in noisier):
        closest = min(noisier, key=lambda each: each.chi2)
        closest.run_calibrated()
    closest = min(noisier, key=lambda each: each.chi2)
    if closest is not search:
        search.limit = np.inf
        search.descend(closest.result().point)
    return search.result()


class _Search:
    """Newton's method from one start after another.

    Attributes:
        limit: The χ² above which a descent is given up, and the readings do not fit.
    """

    def __init__(
        self, model: Model, read: Observations, tolerance: float, max_iterations: int
    ) -> None:
        self._model, self._read, self._count = model, read, len(read.values)
        self._tolerance, self._max_iterations = tolerance, max_iterations
        self._at_mean = model.at(model.prior.mean)
        self._best: Iterate | None = None
        self._failure: ConvergenceError | None = None
        self._starts, self._repeats, self._too_costly = 0, 0, False
        # The truth itself has a degree of freedom for each reading and each unknown, and the best
        # fit can only be better.
        size = owned_range(model.prior.comm, len(model.prior.mean))[1]
        self.limit = 2 * chi2_limit(self._count + size, IMPLAUSIBLE)

    @property
    def chi2(self) -> float:
        """The `discrepancy` of the lowest minimum so far."""
        return discrepancy(2 * self._best.cost, self._best.residual) if self._best else np.inf

    def result(self) -> Iterate:
        """That minimum, or the first reason why there is none."""
        if self._best is None:
            raise self._failure or ConvergenceError("no MAP point was found")
        return self._best

    def run(self, starts: int) -> bool:
        """Whether the fit is plausible, after at most this many starts in all."""
        plausible = chi2_limit(self._count, SUSPECT)
        while self._starts < starts and self.chi2 > plausible and self._repeats < ENOUGH_REPEATS:
            number, self._starts = self._starts, self._starts + 1
            with suppress(ConvergenceError):
                start = (
                    solved_draw(self._model, Key(0, Stream.PROBES, number)) if number > 1 else None
                )
                # Bringing the data in gently keeps the first steps out of far valleys, but it also
                # leads most starts to one minimum. So every other start does without.
                self.descend(start, gently=number % 2 == 1)
        return self.chi2 <= plausible

    def run_calibrated(self) -> None:
        """Search on, and refuse a fit far worse than those of readings made by the model itself."""
        span = self.screen(SCREENED, SUSPECT)
        if self.chi2 <= chi2_limit(self._count, SUSPECT):
            return
        costs = self._synthetic_fits()
        self.limit = calibrated_limit(costs, self._count)
        distance = np.abs(self._read.values - self._at_mean.readings[self._read.whitening.rows])
        if self.chi2 > costs.max() and (distance <= ABSURD * span).all():
            self.run(MOST_STARTS)
        if self.chi2 > self.limit and (self._best or self._too_costly):
            raise explanation(self._read, self._fitted, self.limit)

    def descend(self, start: Linearization | None, gently: bool = False) -> None:
        """Keep the minimum below `start`, or below the prior mean, if it is the lowest so far."""
        newton = NewtonCG(self._model.prior, self._read.whitening, self._read.whitened)
        least = self._best.cost if self._best else np.inf
        ceiling = min(self.limit / 2, 1.01 * least)
        try:
            found = newton.solve(
                self._at_mean, start, self._tolerance, self._max_iterations, gently, ceiling
            )
        except ConvergenceError as error:
            self._too_costly |= isinstance(error, TooCostly)
            self._failure = self._failure or error
            return
        if found.cost < least * (1 - 1e-6):
            self._best, self._repeats = found, 1
        elif found.cost < least * (1 + 1e-6) and not gently:
            self._repeats += 1

    def screen(self, count: int, doubt: float) -> np.ndarray:
        """Descend from the draws that fit best, while in doubt. Returns each reading's range."""
        read, rows = self._read, self._read.whitening.rows
        keys, drawn = [Key(0, Stream.CALIBRATION, n) for n in range(count)], {}
        for key in keys:
            with suppress(ConvergenceError):
                drawn[key] = solved_draw(self._model, key).readings[rows]
        misfits = {
            k: math.hypot(*read.whitening.whitened(x - read.values)) for k, x in drawn.items()
        }
        for key in sorted(misfits, key=misfits.__getitem__)[: int(NEAREST * count)]:
            if self.chi2 > chi2_limit(self._count, doubt):
                self.descend(solved_draw(self._model, key))
        spread = np.ptp([self._at_mean.readings[rows], *drawn.values()], axis=0)
        return spread + Fit.of(read, read.values).std

    def _synthetic_fits(self) -> np.ndarray:
        """The least χ² for the noisy readings of some truths from the prior."""
        model, whitening, costs = self._model, self._read.whitening, [float(self._count)]
        for sample in range(SYNTHETIC_FITS):
            key = Key(0, Stream.CALIBRATION, sample)
            with suppress(ConvergenceError):
                truth = solved_draw(model, key)
                noise = key.generator("noise").standard_normal(self._count)
                newton = NewtonCG(model.prior, whitening, whitening.apply(truth.readings) + noise)
                costs.append(2 * newton.solve(self._at_mean, truth, tolerance=1e-3).cost)
        return np.array(costs)

    def _fitted(self, read: Observations, factor: float) -> Fitted:
        prior, whitening, point = self._model.prior, read.whitening, self._at_mean
        chi2, residual = np.inf, whitening.apply(point.readings) - read.whitened
        if np.isfinite(factor):
            newton = NewtonCG(prior, whitening, read.whitened, weight=factor**-2)
            with suppress(ConvergenceError):
                found = newton.solve(point, gently=True, ceiling=self.limit / 2)
                point, residual = found.point, found.residual
                chi2 = discrepancy(2 * found.tempered_cost(factor**-2), residual / factor)

        def gram() -> np.ndarray:
            return prior.gram(whitened_jacobian(point, prior, whitening)) / factor**2

        return Fitted(chi2, residual, gram)
