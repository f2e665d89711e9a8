"""The learned joint law, conditioned on readings."""

from dataclasses import replace
from functools import partial

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import Floats, Moments, whole_number
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.misfit import SUSPECT, chi2_limit, discrepancy
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.noisier import noise_notes
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.ensemble.members import Ensemble
from oedtoolkit.surrogate.couplings.base import Coupling
from oedtoolkit.surrogate.couplings.instruments import PROBE
from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.density.tempering import equilibrate, walk
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.sampling.fitting import judged
from oedtoolkit.surrogate.sampling.likelihood import Likelihood
from oedtoolkit.surrogate.sampling.reservoir import Reservoir
from oedtoolkit.surrogate.sampling.samples import Samples


class _NoiseRaised(Exception):
    """Stops chains that were started at a σ which the readings rule out."""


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
        self._coupling, self.observations, self.method = coupling, read, "surrogate"
        self._allow_misfit, self._judged = allow_misfit, False
        self.shapes, self.zones, self.forecasts = (
            coupling.shapes,
            coupling.zones,
            coupling.forecasts,
        )
        with seeded(coupling.device, "condition", seed):
            try:
                self._equilibrate(chains)
            except _NoiseRaised:
                self._equilibrate(chains)
            latent = torch.cat([self._chains.position, walk(self._chains.fork())(1)])
            self._draws = replace(self._completed(latent), rough=True)
        self._reservoir = Reservoir(coupling, walk(self._chains.fork()), self._likelihood)
        self._notes = noise_notes(read, self.observations)

    def sample(self, n: int, seed: int = 0) -> Samples:
        """`n` draws. Up to `diagnostics.chains` of them come from different chains."""
        n, device = whole_number(n, "the number of samples"), self._coupling.device
        with seeded(device, "sample", seed):
            rows = torch.randperm(self.diagnostics.chains, device=device)[:n]
            return self._completed(walk(self._chains.fork(rows))(n)[:n])

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Marginal:
        """A vector unknown, (size,), or a field at `points`, (n, components)."""
        return Marginal.of_draws(self._draws.parameter(name, points))

    def state(
        self, points: ArrayLike, time: ArrayLike | None = None, experiment: str | None = None
    ) -> Marginal:
        """The state at `points`, (n, entries), as `Samples.state` orders them."""
        return Marginal.of_draws(self._draws.state(points, time, experiment))

    def forecast(self, name: str | None = None) -> Marginal:
        return Marginal.of_draws(self._draws.forecast(name))

    def criterion(
        self,
        sites: Sites | ArrayLike,
        noise: StatedNoise | None = None,
        limit: int = 2**16,
        **options: int,
    ) -> Criterion:
        """What readings at `sites` would add. `limit` and the options are `MonteCarloEig`'s."""
        joint, options = self._beside(sites, noise), {"outer_samples": 2048} | options
        return self._reservoir.criterion(joint.candidates, joint, limit, **options)

    def ensemble(self, sites: Sites | None, request: Request) -> Ensemble:
        """Draws at `sites`, or at the readings' own candidates, with all that a search needs."""
        joint = self._beside(sites, None) if sites else self.observations
        return self._reservoir.ensemble(joint.candidates, joint, request)

    def remarks(self) -> list[str]:
        found = self.diagnostics
        return [f"{found.chains} chains mixed, with R-hat {found.r_hat:.3f}", *self._notes]

    def _equilibrate(self, chains: int) -> None:
        coupling = self._coupling
        self._likelihood = Likelihood.of(coupling, self.observations)
        # Not a bound method: the chains would then hold this posterior, and its graph, in a cycle.
        potential = partial(_potential, coupling, self._likelihood)
        self._chains, self.diagnostics = equilibrate(
            potential, coupling.density.size, chains, coupling.device, self._screen
        )

    def _maps(self) -> tuple[Simplices, dict[str, Moments]]:
        mesh = self._coupling.domain.mesh()
        fields = [name for name, shape in self.shapes.items() if shape is None]
        maps = {name: Moments(*self.parameter(name, mesh.vertices)) for name in fields}
        return mesh, {"state": Moments(*self.state(mesh.vertices)), **maps}

    def _predicted(self) -> Floats:
        readout = self._coupling.readings(self.observations.sites)
        return readout.values(self._draws.codes).mean(axis=0)

    def _completed(self, latent: Tensor) -> Samples:
        codes = self._coupling.codes(latent, self._likelihood.normals(latent))
        return Samples(self._coupling, codes, self.diagnostics)

    def _beside(self, sites: Sites | ArrayLike, noise: StatedNoise | None) -> Observations:
        """The readings in hand, among these sites and any others that were read."""
        read, new = self.observations, self._coupling.sensors(sites)
        own = read.candidates
        if not new.schedule.is_plain and new.same_as(own) and new.schedule.same_as(own.schedule):
            # A logger that was read may still be chosen, for its other occasions.
            listed = read.noise_beside(noise or new.noise).replace(terms=new.terms)
            forbidden = new.terms.forbidden | own.terms.forbidden
            return Observations(listed.marked(forbidden=forbidden), *read)
        return read.beside(
            NoiseModel(new, noise).sites,
            [kind for kind in own.kinds if (kind == PROBE) == (PROBE in new.kinds)],
        )

    def _screen(self, chains: Chains) -> None:
        """Have the readings judged, once, if the chains' whole cost is suspect."""
        if self._judged:
            return
        latent = chains.position[::8]
        residuals = self._likelihood.residuals(latent) * chains.beta**0.5
        # A draw's cost is above the least by about the number of its entries.
        least = (
            float(residuals.square().sum() + latent.square().sum()) / len(latent) - latent.shape[1]
        )
        typical = residuals.detach().mean(dim=0).double().cpu().numpy()
        if not discrepancy(least, typical) <= chi2_limit(len(self.observations.values), SUSPECT):
            stated, self._judged = self.observations, True
            self.observations = judged(self._coupling, stated, self._allow_misfit)
            if self.observations is not stated:
                raise _NoiseRaised


def _potential(coupling: Coupling, likelihood: Likelihood, latent: Tensor) -> Tensor:
    return coupling.density.potential(latent) + likelihood.potential(latent)
