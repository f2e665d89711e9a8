"""The log-posterior and its gradient, for this package's samplers and for any other."""

from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.model import Linearization, Model, Specification
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Given, Observations, observed
from oedtoolkit.parallel.collectives import dot


def log_posterior(
    problem: Specification, readings: Given, *, noise: StatedNoise | None = None
) -> "LogPosterior":
    """The log-density of the unknowns given readings. The arguments are those of `infer`."""
    model = problem.model()
    return LogPosterior(model, observed(model.sites, readings).with_noise(noise))


class LogPosterior:
    """log p(z | readings), less a constant. Collective on the mesh.

    z is the Gaussian vector behind the unknowns: each field's nodal values, and then a standard
    normal for each entry of a vector. It has no bounds, and needs no Jacobian of a transform.
    Where a field is known, its entry has no effect, and is a unit normal about that value.

    Attributes:
        model: It solves only the experiments that were read.
        prior: The law of z, with its `mean`, and `covariance(v)` for preconditioning.
    """

    def __init__(self, model: Model, observations: Observations) -> None:
        self.model, self.prior = model.only(observations.rows), model.prior
        self.observations = observations
        self.whitening, self.data = observations.whitening, observations.whitened

    def __call__(self, z: Floats) -> float:
        """The value at z (n,), by one forward solve. It is −inf where the PDE has no solution."""
        point = self.solved(z)
        return -np.inf if point is None else self.log_likelihood(point) + self.log_prior(z)[0]

    def value_and_gradient(self, z: Floats) -> tuple[float, Floats]:
        """The value, and its gradient (n,) by one adjoint solve more."""
        if (point := self.solved(z)) is None:
            return -np.inf, np.zeros_like(self.prior.mean)
        value, gradient = self.log_prior(z)
        gradient += ~self.prior.known * self.likelihood_gradient(point)
        return value + self.log_likelihood(point), gradient

    def unknowns(self, z: Floats) -> Any:
        """The unknowns at z in the user's units: alone, or as attributes."""
        return self.prior.values(self._checked(z))

    def solved(self, z: Floats, near: Linearization | None = None) -> Linearization | None:
        """The model at z, or None if it cannot be solved there, which explains no readings."""
        z = self._checked(z)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return near.moved(z) if near else self.model.at(z)
        except ConvergenceError:
            return None

    def residual(self, point: Linearization) -> Floats:
        """The predicted readings less the observed, whitened."""
        return self.whitening.apply(point.readings) - self.data

    def log_likelihood(self, point: Linearization) -> float:
        """−½ χ²."""
        with np.errstate(over="ignore"):
            return -float(np.square(self.residual(point)).sum()) / 2

    def likelihood_gradient(self, point: Linearization) -> Floats:
        """The gradient of `log_likelihood` in z."""
        return -point.transpose(self.whitening.transpose(self.residual(point)))

    def log_prior(self, z: Floats) -> tuple[float, Floats]:
        """The prior's part of `value_and_gradient`, which takes no solve."""
        offset = z - self.prior.mean
        gradient = -self.prior.precision(offset) - self.prior.known * offset
        return dot(self.prior.comm, offset, gradient) / 2, gradient

    def _checked(self, z: Floats) -> Floats:
        if np.shape(z) != self.prior.mean.shape:
            raise InputError(f"z must have shape {self.prior.mean.shape}, not {np.shape(z)}")
        return np.where(self.prior.known, self.prior.mean, z)
