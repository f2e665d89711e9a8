"""The evidence p(y) of one set of readings, by Laplace importance sampling.

The MAP point's Hessian splits z into the few coordinates a that the readings inform, which are
standard normal under the prior, and the rest. A proposal takes the rest from the prior, and a from
Laplace approximations given the rest. Unlike one Gaussian, this can follow a curved posterior.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from oedtoolkit.core.arrays import Floats, in_blocks
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.laplace.gaussian import laplace_at
from oedtoolkit.inference.laplace.map_point import NewtonCG
from oedtoolkit.parallel.collectives import dot, summed

# A direction whose eigenvalue is below this is drawn from the prior.
INFORMED = 1e-2
MOST_TRIALS, MOST_ITERATIONS = 6, 25
# A defensive mixture: components scale the Hessian by TEMPERING, so wider ones cover heavy tails.
# The prior itself has the share that they leave.
TEMPERING = np.array([1.0, 0.25, 0.02])
WEIGHTS = np.array([0.86, 0.08, 0.04])


class Weighted(NamedTuple):
    """The true draw, then each proposal whose solve succeeded, with log p(z) p(y|z)/q(z).

    Likelihoods leave out their constant factor.
    """

    points: list[Linearization]
    log_weights: Floats
    proposals: int

    def log_evidence(self) -> Floats:
        """Without the truth and with it. In expectation, log p(y) lies between the two."""
        others = np.logaddexp.reduce(self.log_weights[1:], initial=-1e100)
        both = np.logaddexp(others, self.log_weights[0])
        return np.array([others, both]) - np.log([self.proposals, self.proposals + 1])


class _Laplace(NamedTuple):
    """A Gaussian for a: its centre, the eigenpairs of the Gauss-Newton Hessian, and its cost."""

    centre: Floats
    eigenvalues: Floats
    axes: Floats
    cost: float

    def draw(self, rng: np.random.Generator) -> Floats:
        spread = (1 + rng.choice(TEMPERING, p=WEIGHTS / WEIGHTS.sum()) * self.eigenvalues) ** -0.5
        return self.centre + self.axes @ (spread * rng.standard_normal(len(spread)))

    def log_ratio_to_prior(self, a: Floats) -> float:
        precisions = 1 + np.outer(TEMPERING, self.eigenvalues)
        by_part = np.log(precisions).sum(axis=1) - precisions @ ((a - self.centre) @ self.axes) ** 2
        return np.logaddexp.reduce(by_part / 2 + np.log(WEIGHTS)) + a @ a / 2

    def holds(self, a: Floats) -> bool:
        """Whether a is so near that it belongs to the same mode."""
        return bool((1 + self.eigenvalues) @ ((a - self.centre) @ self.axes) ** 2 < 4)


class Proposal:
    """A proposal distribution q near the posterior of whitened `data`. Collective on the mesh.

    q depends on the data and on `starts`, never on the truth, so its weights give valid bounds
    however rough it is.

    Args:
        starts: Where to look for modes, the likeliest first. With none, q is the prior.
    """

    def __init__(
        self,
        model: Model,
        prior: Gaussian,
        whitening: Whitening,
        data: Floats,
        starts: Sequence[Linearization],
    ) -> None:
        self._model, self._prior, self._whitening, self._data = model, prior, whitening, data
        self._modes = self._duals = np.empty((0, len(prior.mean)))
        self._fits = [_Laplace(np.empty(0), np.empty(0), np.empty((0, 0)), 0.0)]
        self._rest = prior.mean
        if starts:
            with suppress(ConvergenceError, np.linalg.LinAlgError):
                self._find_modes(starts)

    def weigh(self, truth: Linearization, outer: Key, count: int) -> Weighted:
        """The importance weights of the true draw, whose key is `outer`, and of some proposals."""
        a, rest = self._split(truth.parameter)
        points, ratios = [truth], [_log_ratio_to_prior(self._fits_given(rest), a)]
        for key in map(outer._replace(stream=Stream.PROPOSAL).part, range(count)):
            a, rest = self._split(self._prior.mean + self._prior.deviations([key])[0])
            fits, rng = self._fits_given(rest), key.generator("informed")
            if a.size and rng.random() < WEIGHTS.sum():
                a = fits[rng.choice(len(fits), p=_shares(fits))].draw(rng)
            with suppress(ConvergenceError):  # A draw whose solve fails has zero likelihood.
                points.append(self._model.at(rest + a @ self._modes))
                ratios.append(_log_ratio_to_prior(fits, a))
        misfits = np.array([self._misfit(point) for point in points])
        return Weighted(points, -np.array(ratios) - (misfits**2).sum(axis=1) / 2, count)

    def _find_modes(self, starts: Sequence[Linearization]) -> None:
        best, newton = starts[0], NewtonCG(self._prior, self._whitening, self._data)
        with suppress(ConvergenceError):
            best = newton.solve(best, best, 1e-2, MOST_ITERATIONS).point
        eigenvalues, duals, modes = laplace_at(best, self._prior, self._whitening, "gram").spectrum
        kept = eigenvalues > INFORMED
        roots = np.sqrt(eigenvalues[kept, None])
        self._modes, self._duals = modes[kept] / roots, duals[kept] / roots
        a, self._rest = self._split(best.parameter)
        self._fits = [self._laplace(self._rest, a)]
        for start in starts[1:] if kept.any() else ():
            fit = self._laplace(self._rest, self._split(start.parameter)[0], 2 * MOST_TRIALS)
            if not any(known.holds(fit.centre) for known in self._fits):
                self._fits.append(fit)
        shares = _shares(self._fits)
        self._fits = [fit for fit, share in zip(self._fits, shares, strict=True) if share > 1e-4]

    def _fits_given(self, rest: Floats) -> list[_Laplace]:
        moved = rest - self._rest
        size = dot(self._prior.comm, rest, rest)
        if dot(self._prior.comm, moved, moved) < 1e-16 * (1 + size):  # a is all of z.
            return self._fits
        return [self._laplace(rest, fit.centre) for fit in self._fits]

    def _split(self, z: Floats) -> tuple[Floats, Floats]:
        a = summed(self._prior.comm, self._duals @ (z - self._prior.mean))
        return a, z - a @ self._modes

    def _misfit(self, point: Linearization) -> Floats:
        return (self._whitening.apply(point.readings) - self._data).clip(-1e50, 1e50)

    def _laplace(self, rest: Floats, a: Floats, trials: int = MOST_TRIALS) -> _Laplace:
        """The Laplace approximation of p(a | rest, y), by a few damped Gauss-Newton steps."""
        size = len(a)
        fit, step, least = _Laplace(a, np.zeros(size), np.eye(size), 1e300), np.zeros(size), np.inf
        for _ in range(trials if size else 0):
            cost = np.inf
            with suppress(ConvergenceError):
                point = self._model.at(rest + (a + step) @ self._modes)
                misfit = self._misfit(point)
                if (trial := float(misfit @ misfit + (a + step) @ (a + step))) < least:
                    slopes = self._whitening.apply(in_blocks(point.jacobian, self._modes))
                    cost = trial if np.isfinite(slopes).all() else np.inf
            if not cost < least:
                step = step / 2
                continue
            a, least = a + step, cost
            eigenvalues, axes = np.linalg.eigh(slopes @ slopes.T)
            eigenvalues, axes = eigenvalues.clip(0), axes * np.sign(axes.sum(axis=0) + 1e-9)
            gradient = (slopes @ misfit + a) @ axes
            step = -axes @ (gradient / (1 + eigenvalues))
            decrease = -float((step @ axes) @ gradient)
            fit = _Laplace(a + step, eigenvalues, axes, cost - decrease)
            if decrease < 1:  # Within a standard deviation of the optimum.
                break
        return fit


def start_count(draws: int) -> int:
    """How many starts in search of modes suit so many proposals."""
    return math.isqrt(draws) - 1


def _shares(fits: list[_Laplace]) -> Floats:
    return softmax([-(fit.cost + np.log1p(fit.eigenvalues).sum()) / 2 for fit in fits])


def _log_ratio_to_prior(fits: list[_Laplace], a: Floats) -> float:
    ratios = np.log(_shares(fits) + 1e-300) + [fit.log_ratio_to_prior(a) for fit in fits]
    return np.logaddexp.reduce(ratios, initial=np.log1p(-WEIGHTS.sum()))
