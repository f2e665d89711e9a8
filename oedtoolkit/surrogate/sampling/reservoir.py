"""Many draws from the prior or a posterior, on which designs are valued."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Request
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.ensemble.criteria import EnsembleGain
from oedtoolkit.design.ensemble.members import Ensemble, Members
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.surrogate.couplings.base import Coupling, Readout
from oedtoolkit.surrogate.devices import backend, seeded
from oedtoolkit.surrogate.sampling.goals import goal_values, nuisance_groups
from oedtoolkit.surrogate.sampling.likelihood import Likelihood

FIRST_BATCH = 1024
# An ensemble has about so many readings in all, within these limits on its draws.
ENSEMBLE_READINGS, ENSEMBLE_DRAWS = 2**22, (4096, 2**15)
# Clusters are chosen for designs of so many sensors, where no request says.
USUAL_SENSORS = 4
# A reading is a guess if its error is above both its noise and this share of its spread.
GUESSED = 0.25


class Reservoir:
    """A fixed sequence of draws, made when first needed and then kept.

    Args:
        coupling: Decodes the draws.
        more: Gives at least so many further latent vectors.
        likelihood: That of any readings, whose posterior those are from.
    """

    def __init__(
        self,
        coupling: Coupling,
        more: Callable[[int], Tensor],
        likelihood: Likelihood | None = None,
    ) -> None:
        self._coupling, self._more, self._likelihood = coupling, more, likelihood
        self._latent = torch.empty(0, coupling.density.size, device=coupling.device)
        self._observed = torch.empty(0, coupling.observed, device=coupling.device)

    def first(self, count: int) -> Tensor:
        """The first `count` draws' codes, as far as readings depend on them."""
        coupling = self._coupling
        while (made := len(self._observed)) < count:
            batch = self._latents(max(2 * made, FIRST_BATCH))[made:]
            with seeded(coupling.device, "remainders", made):
                codes = [
                    coupling.codes(x, self._normals(x))[:, : coupling.observed]
                    for x in batch.split(2**14)
                ]
                self._observed = torch.cat([self._observed, *codes])
        return self._observed[:count]

    def criterion(
        self, sensors: Sites, given: Observations | None, limit: int, **options: int
    ) -> Criterion:
        """The expected information gain of these sensors, beside readings at some of them."""
        if not sensors.schedule.is_plain or (given and given.shares_noise):
            noise = given.noise_model() if given else NoiseModel(sensors)
            return EnsembleGain(
                self.ensemble(sensors, given, Request(1)), noise, min(USUAL_SENSORS, len(sensors))
            )
        readout = self._readout(sensors)

        def draw(design: Indices, count: int) -> Floats:
            return readout.select(sensors.readings_of(design)).values(self.first(count))

        sums = backend(self._coupling.device)
        criterion = MonteCarloEig(draw, NoiseModel(sensors), limit, backend=sums, **options)
        criterion.given = given
        return criterion

    def ensemble(self, sensors: Sites, given: Observations | None, request: Request) -> Ensemble:
        """Draws that stand in for real solves, in a search for any goal and nuisances."""
        coupling, readout = self._coupling, self._readout(sensors)
        count = int(np.clip(ENSEMBLE_READINGS // sensors.reading_count, *ENSEMBLE_DRAWS))
        latent = self._latents(count if given is None else min(count, 2**13))
        with seeded(coupling.device, "ensemble", request.seed):
            normals = self._normals(latent)
            codes = coupling.codes(latent, normals)
            readings, (goals, values) = readout.values(codes), goal_values(coupling, codes, request)
            groups = nuisance_groups(coupling, latent, normals, readout, given, request)
        members = Members.single(readings, None, values)
        return Ensemble(sensors, members, goals, tuple(request.nuisance), groups, given)

    def _readout(self, sensors: Sites) -> Readout:
        """A search would exploit readings that the surrogate only guesses, so they are refused."""
        coupling, readout = self._coupling, self._coupling.readings(sensors)
        if coupling.normals and sensors.noise:
            with seeded(coupling.device, "errors"):
                values = readout.values(coupling.codes(coupling.density.draw(128)))
            errors = np.median(readout.error(values), axis=0)
            limits = np.maximum(sensors.reading_std_bounds()[1], GUESSED * values.std(axis=0))
            if (guessed := np.flatnonzero(errors > limits)).size:
                raise InputError(
                    f"the surrogate's error, up to {errors[guessed].max():.2g}, is above the noise "
                    f"of the readings {listing(np.array(sensors.labels())[guessed], 4)}: leave "
                    "them out, or record the runs at more points and times"
                )
        return readout

    def _latents(self, count: int) -> Tensor:
        # Batches double, whatever is asked for, so that a sample number always means the same draw.
        while (made := len(self._latent)) < count:
            size = max(made, FIRST_BATCH)
            with seeded(self._coupling.device, "reservoir", made):
                self._latent = torch.cat([self._latent, self._more(size)[:size]])
        return self._latent[:count]

    def _normals(self, latent: Tensor) -> Tensor:
        if self._likelihood:
            return self._likelihood.normals(latent)
        return torch.randn(len(latent), self._coupling.normals, device=latent.device)
