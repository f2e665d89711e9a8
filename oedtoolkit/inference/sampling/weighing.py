"""Importance sampling from one fixed proposal: each draw takes a forward solve, and no gradient."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import NO_VALUE
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key, Stream, evenly_spread
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.modes import Mode
from oedtoolkit.inference.sampling.records import (
    Convergence,
    Recorder,
    Sampled,
    require_few_lost,
    varying,
)
from oedtoolkit.inference.sampling.tails import Tail
from oedtoolkit.io.checkpoints import Outcome

ISLANDS, SHORTEST_BATCH = 8, 64


class Trial(NamedTuple):
    """What some draws showed of a proposal.

    Attributes:
        efficiency: The share of them that were effective.
        mean_weight: The logarithm of their mean weight.
    """

    efficiency: float
    mean_weight: float

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> "Trial":
        logs = np.array([outcome["log_weight"] for outcome in outcomes])
        return cls(effective(logs) / len(logs), float(logsumexp(logs) - np.log(len(logs))))


class Weighing[P](ABC):
    """A sampler whose proposals are of type P. Collective on the ranks of `jobs`.

    Args:
        solves_each: What a forward solve costs.

    Attributes:
        abandoned: Under a cap, draws that were given up. They serve if no others can be afforded.
    """

    NAME: str
    # Its efficiency is judged again after at most so many draws.
    LONGEST_BATCH: int

    def __init__(
        self, target: LogPosterior, mode: Mode, jobs: Jobs, seed: int, solves_each: float
    ) -> None:
        self._target, self._jobs, self._seed = target, jobs, seed
        self._recorder, self._solves_each = Recorder(target, mode), solves_each
        self.abandoned: Sampled | None = None
        self._tails: list[Tail] = []  # Those for which the proposal has components.
        self._tails_cut = False

    @abstractmethod
    def _propose(
        self, proposal: P, key: Key, share: float, rng: np.random.Generator
    ) -> tuple[Floats, float, Outcome]:
        """A draw z, the log of its density over the prior's, and what else to keep of it.

        The uniform number `share` picks the proposal's component.
        """

    def _mended(self, proposal: P, batch: Trial) -> P:
        """The proposal for the next batch of draws, given what the last one showed."""
        return proposal

    def _log_weights(self, proposal: P, outcomes: list[Outcome]) -> Floats:
        """Those that these draws would have had, had the latest proposal made them all."""
        return np.array([outcome["log_weight"] for outcome in outcomes])

    def _affords(self, draws: int) -> bool:
        return self._jobs.affordable(draws, self._solves_each) == draws

    def _sampled(self, proposal: P, trial: Trial, wanted: int, least: float) -> Sampled | None:
        """Draws until `wanted` are effective. None if under the share `least` of them prove so."""
        outcomes: list[Outcome] = []
        wish = wanted / trial.efficiency
        while True:
            missing = math.ceil(max(wish - len(outcomes), 0.1 * wish, SHORTEST_BATCH))
            if count := self._jobs.affordable(min(missing, self.LONGEST_BATCH), self._solves_each):
                outcomes += self._draw(
                    "posterior draws", proposal, count, trial.mean_weight, missing - count
                )
            require_few_lost(lost := _lost_share(outcomes))
            if not (kept := [outcome for outcome in outcomes if "snapshot" in outcome]):
                return None
            found = _convergence(kept, self._recorder.inner)
            logs, progress = [outcome["log_weight"] for outcome in kept], found.progress(wanted)
            renewed = partial(self._renewed, proposal, trial.mean_weight)
            heaviest = np.exp(self._log_weights(proposal, kept).max() - logsumexp(logs))
            sampled = Sampled(
                self.NAME,
                kept,
                softmax(logs),
                1,
                found,
                progress >= 1,
                renewed,
                lost,
                heaviest=float(len(kept) * heaviest),
                tails_cut=self._tails_cut,
            )
            if sampled.finished or not count:
                return sampled
            # A few great weights show a region that the proposal had missed. But under a cap, these
            # draws are worth more than a fresh start could give.
            if found.ess < least * len(outcomes) and self._affords(4 * len(outcomes)):
                self.abandoned = sampled if self._jobs.left < math.inf else None
                return None
            wish = len(outcomes) * min(1.05 / max(progress, 1e-3), 3)
            if self._affords(SHORTEST_BATCH):
                proposal = self._mended(proposal, Trial.of(outcomes[-count:]))

    def _draw(
        self, task: str, proposal: P, count: int, mean_weight: float | None = None, later: int = 0
    ) -> list[Outcome]:
        """With `mean_weight`, draws are recorded too."""

        def draw(position: int, number: int) -> Outcome:
            key = Key(self._seed, Stream.SAMPLER, number)
            rng = key.generator("proposal")
            point, outcome = self._weighed(proposal, key, evenly_spread(key), rng)
            log_weight = float(outcome["log_weight"])
            if point is None or mean_weight is None:
                return outcome
            # To save memory, a light draw is kept only by chance, and then weighs more.
            # One far out in a tail adds much to a variance, however light it is.
            reach = max([1.0, *(tail.along(point.parameter) / 2 for tail in self._tails)])
            least = mean_weight - 1 - 2 * math.log(reach)
            if math.log(rng.random()) > log_weight - least:
                return outcome
            outcome["log_weight"] = np.array(max(log_weight, least))
            try:
                return outcome | self._recorder(point)
            except NO_VALUE:
                return outcome | {"lost": np.array(True)}

        size = 0 if mean_weight is None else self._recorder.size
        return self._jobs.run(task, count, draw, later, size)

    def _weighed(
        self, proposal: P, key: Key, share: float, rng: np.random.Generator
    ) -> tuple[Linearization | None, Outcome]:
        z, log_ratio, outcome = self._propose(proposal, key, share, rng)
        point = self._target.solved(z)
        likelihood = np.array(max(self._target.log_likelihood(point), -1e100) if point else -1e100)
        return point, outcome | {"likelihood": likelihood, "log_weight": likelihood - log_ratio}

    def _renewed(
        self, proposal: P, mean_weight: float, old: Linearization, key: Key
    ) -> tuple[Linearization, float]:
        """The first draw that survives a lottery in which those of the mean weight always do."""
        attempt = 0
        while True:
            rng = key.part(attempt).generator("proposal")
            point, outcome = self._weighed(proposal, key.part(attempt), rng.random(), rng)
            excess = float(outcome["log_weight"]) - mean_weight
            if point and excess > -rng.exponential():
                return point, max(excess, 0.0)
            attempt += 1


def effective(log_weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(1 / np.square(softmax(log_weights)).sum())


def _lost_share(outcomes: list[Outcome]) -> float:
    """The share of the weight at which a forecast has no value."""
    chosen = [x for x in outcomes if "snapshot" in x or "lost" in x]
    if not chosen:
        return 0.0
    return float(softmax([x["log_weight"] for x in chosen]) @ ["lost" in x for x in chosen])


def _convergence(records: list[Outcome], inner: int) -> Convergence:
    logs = np.array([record["log_weight"] for record in records])
    weights = softmax(logs)
    values, inner = varying(np.array([record["watched"] for record in records]), inner)
    if len(records) < 2 * ISLANDS:
        return Convergence(1.0, 1.0, np.inf)
    values = values - weights @ values
    values = values / np.sqrt(weights @ values**2).clip(1e-300)
    # The variance of a weighted mean of f is about Σ w² (f − mean)².
    ess = 1 / (weights**2 @ values**2).max(initial=weights @ weights)
    spread_ess = 2 / (weights**2 @ (values[:, inner:] ** 2 - 1) ** 2).max(initial=1e-12)
    islands = [softmax(logs[n::ISLANDS]) @ values[n::ISLANDS] for n in range(ISLANDS)]
    r_hat = np.sqrt(1 + np.var(islands, axis=0, ddof=1).max(initial=0))
    return Convergence(float(ess), float(spread_ess), float(r_hat))
