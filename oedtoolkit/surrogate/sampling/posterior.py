"""The learned joint law, conditioned on readings."""

from collections.abc import Callable
from functools import partial

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import Floats, Moments, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.misfit import SUSPECT, chi2_limit, discrepancy
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.encoding.codecs import FieldCodec
from oedtoolkit.surrogate.graphs import Repeated
from oedtoolkit.surrogate.sampling.fitting import Residuals, refuse_misfit
from oedtoolkit.surrogate.sampling.samples import Reservoir, Samples
from oedtoolkit.surrogate.sampling.tempering import equilibrate

STEPS_PER_DRAW = 6


class SurrogatePosterior(Posterior):
    """What `Surrogate.condition` gives: Langevin chains that have mixed.

    Attributes:
        diagnostics: How well they mixed.
    """

    def __init__(
        self,
        coupling: Coupling,
        read: Observations,
        chains: int,
        seed: int,
        allow_misfit: bool = False,
    ) -> None:
        self._coupling, self._residuals = coupling, Residuals(coupling, read)
        self.observations, self.method, self.forecasts = read, "surrogate", {}
        self._accepted = allow_misfit
        self.shapes = {
            name: None
            if isinstance(codec, FieldCodec)
            else (codec.code_size,) * (codec.code_size > 1)
            for name, codec in coupling.unknowns.items()
        }
        size, device = coupling.transport.size, coupling.device
        # Not a bound method: the chains would then hold this posterior, and its graph, in a cycle.
        potential = partial(_potential, coupling, self._residuals)
        with seeded(device, "condition", seed):
            self._chains, self.diagnostics = equilibrate(
                potential, size, chains, device, self._screen
            )
        self._draws = Samples(coupling, coupling.codes(self._chains.position), self.diagnostics)
        self._reservoir = Reservoir(coupling, _walk(self._chains.fork()))

    def sample(self, n: int, seed: int = 0) -> Samples:
        """`n` draws. Up to `diagnostics.chains` of them come from different chains."""
        n, device = whole_number(n, "the number of samples"), self._coupling.device
        with seeded(device, "sample", seed):
            rows = torch.randperm(self.diagnostics.chains, device=device)[:n]
            latent = _walk(self._chains.fork(rows))(n)
        return Samples(self._coupling, self._coupling.codes(latent[:n]), self.diagnostics)

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Marginal:
        """A vector unknown, (size,), or a field at `points`, (n, components)."""
        return Marginal.of_draws(self._draws.parameter(name, points))

    def state(self, points: ArrayLike) -> Marginal:
        """The state at `points`, (n, components)."""
        return Marginal.of_draws(self._draws.state(points))

    def forecast(self, name: str | None = None) -> Marginal:
        return Marginal.of_draws(self._draws.forecast(name))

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

    def remarks(self) -> list[str]:
        return [f"{self.diagnostics.chains} chains mixed, with R-hat {self.diagnostics.r_hat:.3f}"]

    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        mesh = self._coupling.domain.mesh()
        fields = [name for name, shape in self.shapes.items() if shape is None]
        maps = {name: Moments(*self.parameter(name, mesh.vertices)) for name in fields}
        return mesh, {"state": Moments(*self.state(mesh.vertices)), **maps}

    def _predicted(self) -> Floats:
        return self.state(self._coupling.domain.places(self.observations.sites)).mean.ravel()

    def _screen(self, chains: Chains) -> None:
        """Have the readings judged, once, if the chains' whole cost is suspect."""
        if self._accepted:
            return
        latent = chains.position[::8]
        residuals = self._residuals(latent) * chains.beta**0.5
        # A draw's cost is above the least by about the number of its entries.
        least = (
            float(residuals.square().sum() + latent.square().sum()) / len(latent) - latent.shape[1]
        )
        typical = residuals.detach().mean(dim=0).double().cpu().numpy()
        if not discrepancy(least, typical) <= chi2_limit(len(self.observations.values), SUSPECT):
            refuse_misfit(self._coupling, self.observations)
            self._accepted = True


def _potential(coupling: Coupling, residuals: Residuals, latent: Tensor) -> Tensor:
    return coupling.energy(latent) + residuals(latent).square().sum(dim=1) / 2


def _walk(chains: Chains) -> Callable[[int], Tensor]:
    """A function that moves the chains on until they have given at least so many draws."""
    step = Repeated(chains.step, chains.position.device)

    def advance() -> Tensor:
        for _ in range(STEPS_PER_DRAW):
            step()
        return chains.position.clone()

    return lambda count: torch.cat([advance() for _ in range(0, count, len(chains.position))])
