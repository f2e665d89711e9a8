"""The evidence p(y) of one set of readings, by Laplace importance sampling.

The MAP point's Hessian splits z into the few coordinates a that the readings inform, which are
standard normal under the prior, and the rest. A proposal takes the rest from the prior, and a from
a Laplace approximation given the rest. So it follows a curved ridge that one Gaussian would leave.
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
from oedtoolkit.inference.laplace.map_point import NewtonCG
from oedtoolkit.inference.laplace.spectrum import gram_spectrum
from oedtoolkit.parallel.collectives import summed

# A direction with a smaller eigenvalue is left to the prior.
INFORMED = 1e-2
MOST_TRIALS = 6
# Proposals trust the readings this much, in these shares. The wider ones cover heavy tails.
TRUST = np.array([1.0, 0.25, 0.02])
SHARES = np.array([0.85, 0.1, 0.05])


class Weighted(NamedTuple):
    """The truth, then each proposal that could be solved, with log p(z) p(y|z)/q(z) for each.

    Likelihoods leave out their constant factor.
    """

    points: list[Linearization]
    log_weights: Floats


class _Laplace(NamedTuple):
    """A law for a: its centre, and the eigenpairs of the Gauss-Newton Hessian there."""

    centre: Floats
    strengths: Floats
    axes: Floats

    def draw(self, rng: np.random.Generator) -> Floats:
        spread = (1 + rng.choice(TRUST, p=SHARES) * self.strengths) ** -0.5
        return self.centre + self.axes @ (spread * rng.standard_normal(len(spread)))

    def log_ratio_to_prior(self, a: Floats) -> float:
        precisions = 1 + np.outer(TRUST, self.strengths)
        by_part = np.log(precisions).sum(axis=1) - precisions @ ((a - self.centre) @ self.axes) ** 2
        return logsumexp(by_part / 2, b=SHARES) + a @ a / 2


class Proposal:
    """A law q near the posterior of whitened `data`. Collective on the mesh.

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
            eigenvalues, duals, modes = gram_spectrum(found.point, self._prior, whitening)
            kept = eigenvalues > INFORMED
            roots = np.sqrt(eigenvalues[kept, None])
            self._modes, self._duals = modes[kept] / roots, duals[kept] / roots
            self._start = self._split(found.point.parameter)[0]

    def weigh(self, truth: Linearization, keys: Sequence[Key]) -> Weighted:
        """The weights of the truth, and of one proposal a key."""
        a, rest = self._split(truth.parameter)
        points, ratios = [truth], [self._laplace(rest).log_ratio_to_prior(a)]
        for key, deviation in zip(keys, self._prior.deviations(keys), strict=True):
            _, rest = self._split(self._prior.mean + deviation)
            law = self._laplace(rest)
            a = law.draw(key.generator("informed"))
            with suppress(ConvergenceError):  # A state that does not exist explains no readings.
                points.append(self._model.at(rest + a @ self._modes))
                ratios.append(law.log_ratio_to_prior(a))
        misfits = np.array([self._misfit(point) for point in points])
        return Weighted(points, -np.array(ratios) - (misfits**2).sum(axis=1) / 2)

    def _split(self, z: Floats) -> tuple[Floats, Floats]:
        a = summed(self._prior.comm, self._duals @ (z - self._prior.mean))
        return a, z - a @ self._modes

    def _misfit(self, point: Linearization) -> Floats:
        return self._whitening.apply(point.readings) - self._data

    def _laplace(self, rest: Floats) -> _Laplace:
        """By a few damped Gauss-Newton steps from the MAP point's a."""
        a, size = self._start, len(self._start)
        law, step, least = _Laplace(a, np.zeros(size), np.eye(size)), np.zeros(size), np.inf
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
            strengths, axes = np.linalg.eigh(slopes @ slopes.T)
            pull = (slopes @ misfit + a) @ axes
            step = -axes @ (pull / (1 + strengths.clip(0)))
            law = _Laplace(a + step, strengths.clip(0), axes * np.sign(axes.sum(axis=0) + 1e-9))
            if -(step @ axes) @ pull < 1:  # Within a standard deviation of the optimum.
                break
        return law
