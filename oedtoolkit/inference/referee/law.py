"""What is known before a design is read."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import NO_VALUE, ConvergenceError
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.randomness import Key
from oedtoolkit.inference.laplace.posterior import LaplacePosterior
from oedtoolkit.inference.posterior import ModelPosterior
from oedtoolkit.inference.sampling.posterior import SampledPosterior
from oedtoolkit.io.records import to_json
from oedtoolkit.parallel.collectives import summed
from oedtoolkit.parallel.sharing import solved_draw

# This share of a goal's draws is widened, along at most so many directions.
WIDENED, MOST_WIDENED = 0.3, 16


class Draw(NamedTuple):
    """A solved draw.

    Attributes:
        log_weight: That of the weight which makes it the law's, up to a constant.
        ratio: The part of that weight which only undoes a widening. Its mean is exactly 1.
    """

    point: Linearization
    log_weight: float = 0.0
    ratio: float = 1.0


class Law:
    """The prior, or in its place the posterior of readings in hand. Collective on the mesh.

    Args:
        model: With a posterior, its own, or one that `only` made of that.

    Attributes:
        gaussian: The law of the draws before they are weighted, if it is Gaussian.
        heaviest: The greatest of a sampler's weights, over the mean. Where its proposal is poor,
            a new draw falls that many times too seldom.
        name: Tells laws apart in a checkpoint.
    """

    def __init__(self, model: Model, posterior: ModelPosterior | None = None) -> None:
        self.model, self.posterior = model, posterior
        self.gaussian: Gaussian | None = None if posterior else model.prior
        if isinstance(posterior, LaplacePosterior):
            self.gaussian = posterior.law
        self.heaviest, self._sampled = 1.0, list[Linearization]()
        if isinstance(posterior, SampledPosterior):
            self._sampled += posterior.draws.solved
            self.heaviest = posterior.heaviest
        self.name = "prior"
        if posterior:
            read, found = posterior.observations, posterior.diagnostics
            made = [found.method, found.sampler, f"{found.effective_size:.3g}"]
            self.name = to_json([read.indices, read.with_gaps, read.sites.noise, made])

    @cached_property
    def known(self) -> list[Linearization]:
        """A sampler's own draws. Only experiments that were not read need to be solved."""
        found = []
        for point in self._sampled:
            with suppress(ConvergenceError):
                found.append(point.seen_by(self.model))
        return found

    def draw(self, key: Key) -> Draw:
        """An independent one. May raise FailedDraw."""
        if isinstance(self.posterior, SampledPosterior):
            return Draw(*self.posterior.fresh_draw(key, self.model))
        return self.weighted(solved_draw(self.model, key, self.gaussian))

    def weighted(self, point: Linearization) -> Draw:
        """A point that was drawn from `gaussian`."""
        laplace = self.posterior if isinstance(self.posterior, LaplacePosterior) else None
        return Draw(point, laplace.log_weight(point) if laplace else 0.0)


class Tails:
    """Draws from a law, some of them moved far out and weighed less. Collective on the mesh.

    One draw in a thousand can make up much of a variance: where sensors saturate, where the tails
    read like the middle, or where a forecast is huge. Plain draws would often miss them all.

    Args:
        forecasts: Those along whose gradients to widen, beside the vector unknowns.

    Attributes:
        widened: The forecasts and the unknowns that draws are moved along.
    """

    def __init__(self, law: Law, forecasts: Sequence[str]) -> None:
        self._law, model, gaussian = law, law.model, law.gaussian
        self._duals = self._directions = np.empty((0, len(model.prior.mean)))
        self.widened, self._of_forecast = set[str](), not set(forecasts).isdisjoint(model.forecasts)
        if gaussian is None:
            return
        vectors = model.prior.vectors.values()
        few = sum(vector.size for vector in vectors) <= MOST_WIDENED
        rows = [self._duals, *(vector.selector() for vector in vectors if few)]
        self.widened.update(model.prior.vectors if few else ())
        if self._of_forecast:
            wanted = [name in forecasts for name in model.forecasts]
            with suppress(*NO_VALUE):
                rows.append(np.nan_to_num(model.at(gaussian.mean).forecast_gradients()[wanted]))
                self.widened.update(model.forecasts)
        if len(duals := np.vstack(rows)):
            gram = gaussian.gram(duals)
            scale = 1 / np.sqrt(gram.diagonal().clip(1e-300))
            sizes, axes = np.linalg.eigh(scale * gram * scale[:, None])
            self._duals = (
                scale[:, None] * axes[:, sizes > 1e-8] / sizes[sizes > 1e-8] ** 0.5
            ).T @ duals
        if len(self._duals):
            self._directions = gaussian.covariance(self._duals)

    def draw(self, key: Key) -> Draw:
        """As `Law.draw`. Only a draw that was not widened counts as failed."""
        law, gaussian, size = self._law, self._law.gaussian, len(self._duals)
        if not (size and gaussian):
            return law.draw(key)
        factor = 1 + 1.5 / math.sqrt(size)
        for attempt in count():
            own = key.part(attempt) if attempt else key
            if own.generator("tails").random() > WIDENED:
                drawn = law.draw(own)
                break
            (offset,) = gaussian.deviations([own])
            offset = offset + (factor - 1) * self._coordinates(offset) @ self._directions
            with suppress(*NO_VALUE), np.errstate(over="ignore"):
                point = law.model.at(gaussian.mean + offset)
                if self._of_forecast:
                    point.forecasts()  # Far out, a logarithmic one may have no value.
                drawn = law.weighted(point)
                break
        along = self._coordinates(drawn.point.parameter - gaussian.mean)
        wide = (1 - factor**-2) * (along @ along) / 2 - size * math.log(factor)
        log_ratio = -float(np.logaddexp(math.log1p(-WIDENED), math.log(WIDENED) + wide))
        return Draw(drawn.point, drawn.log_weight + log_ratio, math.exp(log_ratio))

    def _coordinates(self, offset: Floats) -> Floats:
        return summed(self._law.model.prior.comm, self._duals @ offset)
