"""The learned joint law, conditioned on readings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.stats import chi2, norm
from torch import Tensor

from oedtoolkit.core.arrays import Floats, Moments, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.devices import Repeated, seeded, tensor
from oedtoolkit.surrogate.encoding.codecs import FieldCodec
from oedtoolkit.surrogate.sampling.samples import Reservoir, Samples
from oedtoolkit.surrogate.sampling.tempering import equilibrate

STEPS_PER_DRAW = 6
# Readings are refused if the model gives ones as strange less often than this.
LEAST_PLAUSIBLE = 1e-7


class SurrogatePosterior(Posterior):
    """What `Surrogate.condition` gives: Langevin chains that have mixed.

    Attributes:
        diagnostics: How well they mixed.
    """

    def __init__(self, coupling: Coupling, read: Observations, chains: int, seed: int) -> None:
        self._coupling, self._misfit, self.observations = coupling, _Misfit(coupling, read), read
        self.shapes = {
            name: None
            if isinstance(codec, FieldCodec)
            else (codec.code_size,) * (codec.code_size > 1)
            for name, codec in coupling.unknowns.items()
        }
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
        self,
        sites: Sites | ArrayLike,
        noise: StatedNoise | None = None,
        limit: int = 2**16,
        **options: int,
    ) -> MonteCarloEig:
        """What readings at `sites` would add. `limit` and the options are `MonteCarloEig`'s."""
        new = NoiseModel(self._coupling.sensors(sites), noise).sites
        joint = self.observations.beside(new, self.observations.candidates.kinds)
        if joint.shares_noise:
            raise InputError(
                "a surrogate cannot allow for noise that is correlated between old and new "
                "readings: state independent noise, or use the adjoint engine"
            )
        options = {"outer_samples": 2048} | options
        criterion = self._reservoir.criterion(joint.candidates, limit, **options)
        criterion.given = joint
        return criterion

    def facts(self) -> dict[str, Any]:
        return {"diagnostics": self.diagnostics}

    def _remarks(self) -> list[str]:
        return [f"{self.diagnostics.chains} chains mixed, with R-hat {self.diagnostics.r_hat:.3f}"]

    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        mesh = self._coupling.domain.mesh()
        fields = [name for name, shape in self.shapes.items() if shape is None]
        maps = {name: self.parameter(name, mesh.vertices) for name in fields}
        return mesh, {"state": self.state(mesh.vertices), **maps}

    def _vector_draws(self, n: int, seed: int) -> dict[str, Floats]:
        draws = self.sample(n, seed)
        return {name: draws.parameter(name) for name, s in self.shapes.items() if s is not None}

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

    def __init__(self, coupling: Coupling, read: Observations) -> None:
        self._coupling, self.count, sensors = coupling, len(read.values), read.sites
        scaling, device = coupling.state.scaling, coupling.device
        units = np.diag(np.tile(scaling.amplitude, len(sensors)))
        scaled = (read.values.reshape(len(sensors), -1) - scaling.offset) / scaling.amplitude
        self._points = scaling.points(sensors.points[None], device)
        self._readings = tensor(scaled.ravel(), device)
        self._whitening = tensor(read.whitening.whitened(units), device)

    def __call__(self, latent: Tensor) -> Tensor:
        coupling = self._coupling
        codes = coupling.transport(latent)[:, coupling.parameter_size :]
        residuals = coupling.state(self._points, codes).flatten(1) - self._readings
        return (residuals @ self._whitening).square().sum(dim=1)


def _walk(chains: Chains) -> Callable[[], Tensor]:
    """A function that moves the chains on, and gives where they are."""
    step = Repeated(chains.step, chains.position.device)

    def advance() -> Tensor:
        for _ in range(STEPS_PER_DRAW):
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
