"""The evidence p(y) of one set of readings, by Laplace importance sampling.

The MAP point's Hessian splits z into the few coordinates a that the readings inform, which are
standard normal under the prior, and the rest. A proposal takes the rest from the prior, and a from
a Laplace approximation given the rest. Unlike one Gaussian, this can follow a curved posterior.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization, Model
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.laplace.gaussian import laplace_at
from oedtoolkit.inference.laplace.map_point import NewtonCG
from oedtoolkit.parallel.collectives import summed

# A direction whose eigenvalue is below this is drawn from the prior.
INFORMED = 1e-2
MOST_TRIALS = 6
# A defensive mixture: components scale the Hessian by TEMPERING, so wider ones cover heavy tails.
TEMPERING = np.array([1.0, 0.25, 0.02])
WEIGHTS = np.array([0.85, 0.1, 0.05])


class Weighted(NamedTuple):
    """The true draw, then each proposal whose solve succeeded, with log p(z) p(y|z)/q(z).

    Likelihoods leave out their constant factor.
    """

    points: list[Linearization]
    log_weights: Floats


class _Laplace(NamedTuple):
    """A proposal for a: its centre, and the eigenpairs of the Gauss-Newton Hessian there."""

    centre: Floats
    eigenvalues: Floats
    axes: Floats

    def draw(self, rng: np.random.Generator) -> Floats:
        spread = (1 + rng.choice(TEMPERING, p=WEIGHTS) * self.eigenvalues) ** -0.5
        return self.centre + self.axes @ (spread * rng.standard_normal(len(spread)))

    def log_ratio_to_prior(self, a: Floats) -> float:
        precisions = 1 + np.outer(TEMPERING, self.eigenvalues)
        by_part = np.log(precisions).sum(axis=1) - precisions @ ((a - self.centre) @ self.axes) ** 2
        return logsumexp(by_part / 2, b=WEIGHTS) + a @ a / 2


class Proposal:
    """A proposal distribution q near the posterior of whitened `data`. Collective on the mesh.

    q depends on the data alone, never on the truth, so its weights give valid bounds however
    rough it is. Where no MAP point is found, q is the prior, and the bounds are merely looser.
    """

    def __init__(self, model: Model, whitening: Whitening, data: Floats) -> None:
        self._model, self._prior = model, model.prior
        self._whitening, self._data = whitening, data
        self._modes = self._duals = np.empty((0, len(self._prior.mean)))
        self._start = np.empty(0)
        with suppress(ConvergenceError):
            found = NewtonCG(self._prior, whitening, data).solve(model.at(self._prior.mean))
            eigenvalues, duals, modes = laplace_at(
                found.point, self._prior, whitening, "gram"
            ).spectrum
            kept = eigenvalues > INFORMED
            roots = np.sqrt(eigenvalues[kept, None])
            self._modes, self._duals = modes[kept] / roots, duals[kept] / roots
            self._start = self._split(found.point.parameter)[0]

    def weigh(self, truth: Linearization, keys: Sequence[Key]) -> Weighted:
        """The importance weights of the true draw, and of one proposal per key."""
        a, rest = self._split(truth.parameter)
        points, ratios = [truth], [self._laplace(rest).log_ratio_to_prior(a)]
        for key, deviation in zip(keys, self._prior.deviations(keys), strict=True):
            _, rest = self._split(self._prior.mean + deviation)
            fit = self._laplace(rest)
            a = fit.draw(key.generator("informed"))
            with suppress(ConvergenceError):  # A draw whose solve fails has zero likelihood.
                points.append(self._model.at(rest + a @ self._modes))
                ratios.append(fit.log_ratio_to_prior(a))
        misfits = np.array([self._misfit(point) for point in points])
        return Weighted(points, -np.array(ratios) - (misfits**2).sum(axis=1) / 2)

    def _split(self, z: Floats) -> tuple[Floats, Floats]:
        a = summed(self._prior.comm, self._duals @ (z - self._prior.mean))
        return a, z - a @ self._modes

    def _misfit(self, point: Linearization) -> Floats:
        return self._whitening.apply(point.readings) - self._data

    def _laplace(self, rest: Floats) -> _Laplace:
        """The Laplace approximation of p(a | rest, y), by a few damped Gauss-Newton steps."""
        a, size = self._start, len(self._start)
        fit, step, least = _Laplace(a, np.zeros(size), np.eye(size)), np.zeros(size), np.inf
        for _ in range(MOST_TRIALS if size else 0):
            try:
                point = self._model.at(rest + (a + step) @ self._modes)
                misfit = self._misfit(point)
                cost = float(misfit @ misfit + (a + step) @ (a + step))
                slopes = self._whitening.apply(point.jacobian(self._modes))
            except ConvergenceError:
                cost = np.inf
            if not cost < least:
                step = step / 2
                continue
            a, least = a + step, cost
            eigenvalues, axes = np.linalg.eigh(slopes @ slopes.T)
            gradient = (slopes @ misfit + a) @ axes
            step = -axes @ (gradient / (1 + eigenvalues.clip(0)))
            fit = _Laplace(a + step, eigenvalues.clip(0), axes * np.sign(axes.sum(axis=0) + 1e-9))
            if -(step @ axes) @ gradient < 1:  # Within a standard deviation of the optimum.
                break
        return fit
