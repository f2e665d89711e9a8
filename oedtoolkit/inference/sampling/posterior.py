"""A posterior that is known by its draws."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Moments
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization, Model, When
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.randomness import Key, Stream, evenly_spread
from oedtoolkit.core.results.marginal import Marginal
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.draws import ListedDraws, ModelDraws, Read, reader_of
from oedtoolkit.inference.laplace.further import further_criterion
from oedtoolkit.inference.posterior import Diagnostics, ModelPosterior
from oedtoolkit.inference.sampling.records import Sampled, require_few_lost
from oedtoolkit.parallel.sharing import failing_draw

# The worth of further sensors is averaged over the model's tangents at this many draws.
LINEARISED = 32
# So many draws are tried, for one at which the experiments that were not read can be solved.
TRIED = 8


class SampledPosterior(ModelPosterior):
    """Each draw keeps its solution of the PDE, so the state and the forecasts need no more solves.

    Attributes:
        draws: All that the sampler made.
        weights: Theirs, which sum to 1. `sample` gives draws of equal weight.
        heaviest: The greatest weight that `fresh_draw` would give any of them, over their mean.
    """

    def __init__(
        self, model: Model, observations: Observations, sampled: Sampled, diagnostics: Diagnostics
    ) -> None:
        # Each snapshot is let go as it is restored, or the draws would be in memory twice.
        restored = model.only(observations.rows).restored
        points = [restored(record.pop("snapshot")) for record in sampled.records]
        super().__init__(model, observations, _solved_in_full(points, model), diagnostics)
        forecasts = np.array([record["forecasts"] for record in sampled.records])
        self.draws = ModelDraws(model, [point.parameter for point in points], points)
        self.draws.forecasts = forecasts
        self.weights, self._chains = sampled.weights, sampled.chains
        self._renewed, self.heaviest = sampled.renewed, sampled.heaviest
        self._cumulative = np.cumsum(self.weights)[:-1]

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Marginal:
        return Marginal.of_draws(self.draws.parameter(name, points), self.weights)

    def predict(
        self,
        points: Sites | ArrayLike,
        read: Read,
        time: ArrayLike | None = None,
        experiment: str | None = None,
    ) -> Marginal:
        at, values = reader_of(self.model, points, read, When(time, experiment)), {}
        for row, point in enumerate(self.draws.solved):
            with suppress(ConvergenceError):  # An experiment that was not read is solved only now.
                values[row] = at(point)
        weights = self.weights[list(values)]
        require_few_lost(1 - weights.sum(), "what was asked for")
        return Marginal.of_draws(np.array(list(values.values())), weights / weights.sum())

    def forecast(self, name: str | None = None) -> Marginal:
        return Marginal.of_draws(self.draws.forecast(name), self.weights)

    def solved_draw(self, key: Key) -> Linearization:
        with failing_draw(key):
            return self.draws.solved[self._row(key)].seen_by(self.model)

    def fresh_draw(self, key: Key, model: Model) -> tuple[Linearization, float]:
        """A new, independent draw as `model` reads it, and its log weight. May raise FailedDraw."""
        row = int(np.searchsorted(self._cumulative, key.generator("start").random()))
        point, log_weight = self._renewed(self.draws.solved[row], key)
        with failing_draw(key):
            return point.seen_by(model), log_weight

    def chains(self, n: int, seed: int = 0) -> tuple[ModelDraws, int]:
        if self._chains > 1:
            return self.draws, self._chains
        # More would look independent, and claim a precision that they lack.
        return self.sample(min(n, math.ceil(self.diagnostics.effective_size)), seed), 1

    def criterion(self, sites: Sites | ArrayLike, noise: StatedNoise | None = None) -> Criterion:
        """What further sensors would add, averaged over the model's tangents at some draws."""
        points = [self.solved_draw(Key(0, Stream.LINEARIZE, n)) for n in range(LINEARISED)]
        return further_criterion(self.model, points, None, self.observations, sites, noise)

    def _row(self, key: Key) -> int:
        return int(np.searchsorted(self._cumulative, evenly_spread(key)))

    def _draws(self, keys: Sequence[Key]) -> ListedDraws:
        rows = [self._row(key) for key in keys]
        points = [self.draws.solved[row] for row in rows]
        chosen = ListedDraws(self.model, [point.parameter for point in points], points)
        chosen.forecasts = self.draws.forecasts[rows]
        return chosen

    @cached_property
    def nodal(self) -> Moments:
        pairs = list(zip(self.weights, self.draws.parameters, strict=True))
        mean = sum(weight * z for weight, z in pairs)
        return Moments(mean, np.sqrt(sum(weight * (z - mean) ** 2 for weight, z in pairs)))

    def _predicted(self) -> Floats:
        rows = self.observations.whitening.rows
        return self.weights @ np.array([point.readings[rows] for point in self.draws.solved])


def _solved_in_full(points: list[Linearization], model: Model) -> Linearization:
    """One that keeps its solution of every experiment, so that a later change to any shows."""
    for point in points[:TRIED]:
        with suppress(ConvergenceError):
            return point.seen_by(model)
    return points[0]
