"""The learned joint law, conditioned on readings."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular
from scipy.stats import chi2, norm
from torch import Tensor

from oedtoolkit.core.arrays import Floats, finite, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Moments
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.devices import Repeated, seeded, tensor
from oedtoolkit.surrogate.sampling.samples import Reservoir, Samples
from oedtoolkit.surrogate.sampling.tempering import equilibrate

STEPS_A_DRAW = 6
# Readings are refused if the model gives ones as strange less often than this.
LEAST_PLAUSIBLE = 1e-7


class SurrogatePosterior:
    """What `Surrogate.condition` gives: Langevin chains that have mixed. A `Posterior`.

    Attributes:
        diagnostics: How well they mixed.
    """

    def __init__(
        self,
        coupling: Coupling,
        sensors: Sites,
        readings: ArrayLike,
        noise: NoiseByKind,
        chains: int,
        seed: int,
    ) -> None:
        self._coupling, self._misfit = coupling, _Misfit(coupling, sensors, readings, noise)
        size, device = coupling.transport.size, coupling.device
        with seeded(device, "condition", seed):
            self._chains, self.diagnostics = equilibrate(
                self._potential, size, chains, device, self._refuse_the_inexplicable
            )
        self._draws = Samples(coupling, coupling.codes(self._chains.position), self.diagnostics)
        self._reservoir = Reservoir(coupling, _walk(self._chains.fork()))

    def sample(self, n: int, seed: int = 0) -> Samples:
        """`n` draws. Up to `diagnostics.chains` of them come from different chains."""
        n, device = whole_number(n, "the number of samples"), self._coupling.device
        with seeded(device, "sample", seed):
            rows = torch.randperm(self.diagnostics.chains, device=device)[:n]
            advance = _walk(self._chains.fork(rows))
            latent = torch.cat([advance() for _ in range(0, n, len(rows))])
        return Samples(self._coupling, self._coupling.codes(latent[:n]), self.diagnostics)

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Moments:
        """A vector unknown, (size,), or a field at `points`, (n, components)."""
        return _moments(self._draws.parameter(name, points))

    def state(self, points: ArrayLike) -> Moments:
        """The state at `points`, (n, components)."""
        return _moments(self._draws.state(points))

    def criterion(
        self, sites: Sites | ArrayLike, noise: NoiseByKind, limit: int = 2**16, **options: int
    ) -> MonteCarloEig:
        """What readings at `sites` would add, if their noise is independent of the earlier ones'.

        `limit` and the options are those of `MonteCarloEig`.
        """
        return self._reservoir.criterion(sites, noise, limit, **{"outer_samples": 2048} | options)

    def _potential(self, latent: Tensor) -> Tensor:
        return self._coupling.energy(latent) + self._misfit(latent) / 2

    def _refuse_the_inexplicable(self, chains: Chains) -> None:
        """Under the model, a posterior draw is a prior draw, and its residual is pure noise."""
        count, size = self._misfit.count, chains.position.shape[1]
        length = float(chains.position.square().sum(dim=1).median())
        farthest = float(chains.position.abs().amax(dim=1).median())
        if length > chi2.isf(LEAST_PLAUSIBLE, size) or farthest > norm.isf(LEAST_PLAUSIBLE / size):
            raise _inexplicable("only a state far outside the simulated ones comes near them")
        if chains.beta == 1:
            misfit = float(self._misfit(chains.position[::8]).median())
            if not misfit <= chi2.isf(LEAST_PLAUSIBLE, count):
                raise _inexplicable(f"its best fits leave χ² = {misfit:.3g} on {count} readings")


class _Misfit:
    """χ² of the readings, as a function of latent vectors (n, size)."""

    def __init__(
        self, coupling: Coupling, sensors: Sites, readings: ArrayLike, noise: NoiseByKind
    ) -> None:
        self._coupling, self.count = coupling, sensors.reading_count
        given, shape = finite(readings, "readings"), (len(sensors), coupling.state.components)
        if np.atleast_1d(given).shape not in (shape, (self.count,)):
            raise InputError(
                f"{shape[0]} sites give readings of shape {shape} or ({self.count},), not "
                f"{given.shape}"
            )
        model, scaling, device = NoiseModel(sensors, noise), coupling.state.scaling, coupling.device
        factor = model.cholesky(np.arange(len(sensors)), model.nominal)
        units = np.diag(np.tile(scaling.amplitude, len(sensors)))
        scaled = (given.reshape(shape) - scaling.offset) / scaling.amplitude
        self._points = scaling.points(sensors.points[None], device)
        self._readings = tensor(scaled.ravel(), device)
        self._whitening = tensor(solve_triangular(factor, units, lower=True).T, device)

    def __call__(self, latent: Tensor) -> Tensor:
        coupling = self._coupling
        codes = coupling.transport(latent)[:, coupling.parameter_size :]
        residuals = coupling.state(self._points, codes).flatten(1) - self._readings
        return (residuals @ self._whitening).square().sum(dim=1)


def _walk(chains: Chains) -> Callable[[], Tensor]:
    """A function that moves the chains on, and gives where they are."""
    step = Repeated(chains.step, chains.position.device)

    def advance() -> Tensor:
        for _ in range(STEPS_A_DRAW):
            step()
        return chains.position.clone()

    return advance


def _moments(draws: Floats) -> Moments:
    return Moments(draws.mean(axis=0), draws.std(axis=0, ddof=1))


def _inexplicable(reason: str) -> InputError:
    return InputError(
        f"the surrogate cannot explain these readings: {reason}. Check their units and order, "
        "the noise level, and that the simulations cover this case"
    )
