"""Full PDE solves at independent prior draws, and the bounds on information that they give."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization, Model
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.design.estimators.bounds import (
    Bracket,
    defensive_mixture,
    linear_controls,
    nested_bracket,
    nested_variance_bracket,
    variance_bracket,
    variance_columns,
)
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.importance import Proposal
from oedtoolkit.parallel.collectives import summed
from oedtoolkit.parallel.sharing import share_samples, solved_draw

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# The most outer samples. Each is compared with every draw, so the time grows as the product.
MOST_OUTER = 8_192
PRIOR_WEIGHT = 0.02
FEWEST_SAMPLES = 128


class Referee:
    """Solves the PDE once per draw, then bounds the value of any design in `judged`. Collective.

    The readings' linearisation at the prior mean has a known information gain. It serves as a
    control variate, and removes all the sampling error of the outer mean in a linear problem.

    Args:
        model: The forward model, with all candidate sites.
        judged: The sites that designs may use.
        samples: How many draws.
        key: The seed, and a stream that no engine has used.
        comm: The ranks that share the draws; by default, COMM_WORLD.
        progress: Called at each draw.
        goal: What else to record at each draw, for bounds on its posterior variance.

    Attributes:
        solves: The forward solves so far, without those that fit proposals.
    """

    def __init__(
        self,
        model: Model,
        judged: Indices,
        samples: int,
        key: Key,
        comm: Intracomm | None = None,
        progress: Progress = silent,
        goal: GoalValues | None = None,
    ) -> None:
        sites = model.sites
        self._model, self._key = model, key
        self._comm, self._progress, self.solves = comm, progress, samples
        self._goal = goal or (lambda solution: [np.empty(0)])
        self._rows = sites.readings_of(np.unique(judged))
        prior = model.prior
        self._jacobian = np.zeros((len(self._rows), len(prior.mean)))
        with suppress(ConvergenceError):
            self._jacobian = jacobian_rows(model.at(prior.mean), prior, self._rows)
        self._gram = prior.gram(self._jacobian)

        def work(sample: int) -> tuple[Floats, Floats, list[Floats]]:
            solution = solved_draw(model, key._replace(sample=sample))
            return solution.readings[self._rows], self._linear(solution), self._goal(solution)

        task = "forward solves to " + key.stream.name.lower()
        results = share_samples(work, samples, prior.comm, comm, progress, task)
        readings, signals, values = zip(*results, strict=True)
        self._readings, self._signals = np.array(readings), np.array(signals)
        self._scales = goal.scales(list(values)) if goal else np.empty(0)
        self._values = np.array([np.concatenate(parts) for parts in values]) * self._scales
        self._success_rate = len(results) / samples

    def nested(self, design: Indices, noise: NoiseByKind) -> Bracket:
        """Contrastive and nested Monte Carlo bounds, at nominal `noise`. Not collective.

        All designs use common random numbers, noise included, so their differences are precise.
        """
        whitening, columns = self._whitening(design, noise)
        standard = self._standard_noise(whitening)
        centres = whitening.whitened(self._readings[:, columns])
        signals = whitening.whitened(self._signals[: len(standard), columns])
        gram = self._whitened_gram(whitening, columns)
        # Antithetic variates: each draw is used twice, with opposite noise.
        estimates = np.mean([nested_bracket(centres, sign * standard) for sign in (1, -1)], axis=0)
        controls = sum(linear_controls(signals, gram, sign * standard) for sign in (1, -1))
        return Bracket(*estimates).controlled(np.asarray(controls))

    def nested_variance(self, design: Indices, noise: NoiseByKind) -> Bracket:
        """As `nested`, for the goal's expected posterior variance."""
        whitening, columns = self._whitening(design, noise)
        centres = whitening.whitened(self._readings[:, columns])
        return nested_variance_bracket(centres, self._standard_noise(whitening), self._values)

    def importance(
        self, design: Indices, noise: NoiseByKind, outer: int, inner: int
    ) -> tuple[Bracket, Bracket]:
        """Bounds on the gain and on the goal's variance, from `outer` new draws. Collective.

        Each draw has its own MAP point, and `inner` proposals.
        """
        whitening, columns = self._whitening(design, noise)
        model, seed = self._model, self._key.seed

        def work(sample: int) -> tuple[Floats, ...]:
            key = Key(seed, Stream.IMPORTANCE, sample)
            truth = solved_draw(model, key)
            standard = key.generator("noise").standard_normal(len(columns))
            data = whitening.apply(truth.readings) + standard
            keys = [Key(seed, Stream.PROPOSAL, sample * inner + n) for n in range(inner)]
            weighted = Proposal(model, whitening, data).weigh(truth, keys)
            # Divide by the true draw's likelihood, and renormalise the prior for failed solves.
            relative = weighted.log_weights + standard @ standard / 2 - np.log(self._success_rate)
            evidences = [
                logsumexp(relative) - np.log(inner + 1),
                logsumexp(relative[1:]) - np.log(inner),
            ]
            values = np.array([np.concatenate(self._goal(at)) for at in weighted.points])
            sums = variance_columns((values - values[0]) * self._scales)
            others = np.exp((relative[1:] - relative[0]).clip(-300, 300)) @ sums[1:]
            linear = self._linear(truth)[columns]
            return np.array(evidences), data, standard, linear, sums[0], others

        comm, task = model.prior.comm, "importance sampling"
        results = share_samples(work, outer, comm, self._comm, self._progress, task)
        self.solves += outer * (inner + 1)
        evidences, data, standard, signals, own, others = map(np.array, zip(*results, strict=True))
        centres = whitening.whitened(self._readings[:, columns])
        # Mix in an estimate from prior draws, in case the proposals missed a posterior mode.
        by_prior = [
            logsumexp(-((centres - y) ** 2).sum(axis=1) / 2, b=1 / len(centres)) for y in data
        ]
        both = [evidences[:, 1], by_prior + (standard**2).sum(axis=1) / 2]
        evidence = logsumexp(np.transpose(both), axis=1, b=[1 - PRIOR_WEIGHT, PRIOR_WEIGHT])
        estimates = Bracket(-evidences[:, 0], -defensive_mixture(evidence, centres, data, standard))
        gram = self._whitened_gram(whitening, columns)
        controls = linear_controls(whitening.whitened(signals), gram, standard)
        return estimates.controlled(controls), variance_bracket(own, others)

    def _standard_noise(self, whitening: Whitening) -> Floats:
        streams = (self._key.generator(f"noise {row}") for row in whitening.rows)
        outer = min(len(self._readings), MOST_OUTER)
        return np.column_stack([rng.standard_normal(outer) for rng in streams])

    def _linear(self, solution: Linearization) -> Floats:
        prior = self._model.prior
        return summed(prior.comm, self._jacobian @ (solution.parameter - prior.mean))

    def _whitening(self, design: Indices, noise: NoiseByKind) -> tuple[Whitening, Indices]:
        whitening = Whitening(NoiseModel(self._model.sites, noise), np.sort(design))
        return whitening, np.searchsorted(self._rows, whitening.rows)

    def _whitened_gram(self, whitening: Whitening, columns: Indices) -> Floats:
        return whitening.whitened(whitening.whitened(self._gram[np.ix_(columns, columns)]).T)
