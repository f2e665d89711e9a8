"""Adaptive importance sampling, for readings that inform only a few directions.

A proposal draws those directions from a mixture, and the rest from the prior, so its efficiency
does not depend on the mesh. The mixture is learned while the data are tempered in from the prior,
which finds curved ridges and modes that Newton's method missed. It needs no gradient.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, softmax

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Prior
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.gaussian import Conditioned
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.bending import Bent
from oedtoolkit.inference.sampling.guide import Guide
from oedtoolkit.inference.sampling.mixture import Mixture, fitted_mixture
from oedtoolkit.inference.sampling.modes import Mode, shares
from oedtoolkit.inference.sampling.records import Sampled
from oedtoolkit.inference.sampling.tails import STRETCH, Tail, find_tails, tail_shares
from oedtoolkit.inference.sampling.weighing import Trial, Weighing, effective
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import owned_range, summed

MOST_DIRECTIONS = 12
# A direction with a smaller eigenvalue is left to the prior.
INFORMED = 0.05
# A proposal mixes the prior, a widened fit, the fit and the Laplace approximations. The first two
# guard against what the fit has missed.
WIDENING, LEAST_SHARES = 5.0, (0.04, 0.15, 0.1, 0.03)
GUIDED_SHARES = (0.04, 0.1, 0.8, 0.06)
MOST_ROUNDS, MOST_REFITS = 24, 4
# A refit weighs every draw so far by every proposal so far, and beyond this many gains little.
MOST_REFITTED_DRAWS = 2**14
GOOD_EFFICIENCY = 0.4
# Below these shares of effective draws, chains do better: where the subspace is the whole space,
# and where it is not.
LEAST_EFFICIENCY = 0.02, 0.1
# Likewise. The other directions make the weights noisy, and many components would fit that noise.
MOST_COMPONENTS = 24, 4
# A tail gets a component if the proposal's density there is this many times too low, and if it is
# this many of the posterior's own standard deviations out. Nearer in, draws find it by themselves.
THIN, FAR = 4.0, 4.0


class Subspace:
    """The coordinates that the readings inform at any mode, which are standard normal a priori.

    A few vector unknowns belong to it whole, since what informs them may vary from place to place.

    Attributes:
        whole: Whether these are all the coordinates of z.
    """

    def __init__(self, prior: Prior, modes: list[Mode]) -> None:
        self._prior, vectors = prior, prior.vectors.values()
        few = sum(vector.size for vector in vectors) <= MOST_DIRECTIONS
        duals = np.vstack(
            [
                *(vector.selector() for vector in vectors if few),
                *(
                    m.law.spectrum.duals / np.sqrt(1 + m.law.spectrum.eigenvalues[:, None])
                    for m in modes
                ),
            ]
        )
        sizes, axes = np.linalg.eigh(prior.gram(duals))
        kept = sizes > min(INFORMED, sizes[-1] / 2)
        self._duals = (axes[:, kept] / np.sqrt(sizes[kept])).T @ duals
        self.size = len(self._duals)
        if self.size:
            # Eigenvectors are not unique, so draws that no partition changes fix the basis.
            fixed = prior.deviations([Key(0, Stream.PROBES, n) for n in range(self.size)])
            turn, triangle = np.linalg.qr(self.coordinates(fixed).T)
            self._duals = (turn * np.sign(triangle.diagonal())).T @ self._duals
        self.directions = prior.covariance(self._duals) if self.size else self._duals
        self.whole = self.size == owned_range(prior.comm, len(prior.mean))[1]

    def coordinates(self, offsets: Floats) -> Floats:
        """Those of offsets (..., n) from the prior mean."""
        return summed(self._prior.comm, offsets @ self._duals.T)

    def laplace_mixture(self, modes: list[Mode]) -> Mixture:
        """The modes' Laplace approximations in these coordinates, with light ones favoured."""
        means = self.coordinates(np.array([mode.law.mean - self._prior.mean for mode in modes]))
        covariances = np.array([self._covariance(mode.law) for mode in modes])
        return Mixture(np.sqrt(shares(modes)), means, covariances)

    def tail_component(self, tail: Tail) -> Mixture:
        """One that is not bent, in these coordinates."""
        mean = self.coordinates(tail.centre.parameter - self._prior.mean)
        along = STRETCH * tail.radius * self.coordinates(tail.direction)
        covariance = self._covariance(tail.bent.law) + np.outer(along, along)
        return Mixture(np.ones(1), mean[None], covariance[None])

    def _covariance(self, law: Conditioned) -> Floats:
        slopes = summed(self._prior.comm, law.spectrum.duals @ self.directions.T)
        return np.linalg.inv(np.eye(self.size) + slopes.T @ slopes)


class ImportanceSampler(Weighing[Mixture]):
    """Collective on the ranks of `jobs`.

    Attributes:
        guided: The share of effective draws, if a guide's proposal was used; otherwise 0.
    """

    NAME, LONGEST_BATCH = "importance sampling", 2048

    def __init__(
        self,
        target: LogPosterior,
        modes: list[Mode],
        space: Subspace,
        jobs: Jobs,
        seed: int,
        solves_each: float,
    ) -> None:
        super().__init__(target, modes[0], jobs, seed, solves_each)
        self._space, self._modes = space, modes
        self._prior = Mixture(np.ones(1), np.zeros((1, space.size)), np.eye(space.size)[None])
        self._laplace, self._rng = space.laplace_mixture(modes), np.random.default_rng(seed)
        self._batch, self._least = 48 * (space.size + 2), LEAST_EFFICIENCY[not space.whole]
        self.guided = 0.0
        self._found: list[Tail] = []
        # Each batch's proposal, points and likelihoods, all of which teach the next proposal.
        self._history: list[tuple[Mixture, Floats, Floats]] = []

    def run(self, wanted: int, guide: Guide | None = None) -> Sampled | None:
        """Draws until `wanted` are effective. None if no efficient proposal is found."""
        if (learned := (guide and self._offered(guide)) or self._learn(wanted)) is None:
            return None
        laws = [Bent.straight(self._target.prior, mode.law) for mode in self._modes]
        setting = self._jobs, self._seed, self._solves_each
        lacking = partial(self._lacking, *learned)
        self._found, self._tails_cut = find_tails(
            self._target, self._modes, laws, *setting, lacking
        )
        for _ in range(MOST_REFITS):
            proposal, trial = self._with_tails(*learned)
            least = min(trial.efficiency / 3, 2 * self._least)
            if sampled := self._sampled(proposal, trial, wanted, least):
                return sampled
            if (learned := self._learn(wanted)) is None:
                return None
        return None

    def _mended(self, proposal: Mixture, batch: Trial) -> Mixture:
        drawn = sum(len(points) for _, points, _ in self._history)
        # Other directions make the weights noisy, and a guide has more draws than these.
        if self.guided or not self._space.whole or drawn > MOST_REFITTED_DRAWS:
            return proposal
        # Each draw is weighed by the proposal that made it, so a refit adds no bias.
        return self._with_tails(self._refitted()[0], batch)[0]

    def _log_weights(self, proposal: Mixture, outcomes: list[Outcome]) -> Floats:
        points, likelihoods = _columns(outcomes)
        return likelihoods + _log_normal(points) - proposal.log_density(points)

    def _with_tails(self, proposal: Mixture, trial: Trial) -> tuple[Mixture, Trial]:
        """With a component for each tail that the proposal draws too seldom for its variance."""
        lacking = np.array([self._lacking(proposal, trial, tail) for tail in self._found])
        self._tails = list(compress(self._found, lacking))
        by_tail = tail_shares(lacking[lacking > 0])
        parts, core = map(self._space.tail_component, self._tails), 1 - by_tail.sum()
        blended = Mixture.blended((core, proposal), *zip(by_tail, parts, strict=True))
        return blended, trial._replace(efficiency=core * trial.efficiency)

    def _lacking(self, proposal: Mixture, trial: Trial, tail: Tail) -> float:
        """The share of the draws that a tail's component needs; 0 if the proposal covers it.

        For a variance, the best density is the posterior's times the squared distance from its
        mean, in standard deviations. A learned proposal may well have that already, on a ridge.
        """
        source, points, likelihoods = self._history[-1]
        weights = softmax(likelihoods + _log_normal(points) - source.log_density(points))
        part, middle = self._space.tail_component(tail), weights @ points
        at, line = part.means, part.means[0] - middle
        leverage = (line @ line) ** 2 / (weights @ ((points - middle) @ line) ** 2 + 1e-300)
        posterior = self._target.log_likelihood(tail.centre) + _log_normal(at) - trial.mean_weight
        logs = posterior + math.log(max(leverage, 1)), proposal.log_density(at)
        best, present = np.exp((np.ravel(logs) - part.log_density(at)).clip(max=50))
        return self._jobs.agreed(float(best * (best > THIN * present and leverage > FAR**2)))

    def _offered(self, guide: Guide) -> tuple[Mixture, Trial] | None:
        """As `_learn`, from a guide's draws, if one batch of real solves bears them out."""
        space, mean = self._space, self._target.prior.mean
        if not self._affords(2 * self._batch):
            return None
        batches = np.array_split(np.arange(guide.size), guide.size // 64)
        points = np.vstack([space.coordinates(guide.parameters(rows) - mean) for rows in batches])
        points, weights = self._jobs.agreed(points), np.full(guide.size, 1 / guide.size)
        fitted = fitted_mixture(points, weights, MOST_COMPONENTS[not space.whole], self._rng)
        wide = replace(fitted, covariances=WIDENING * fitted.covariances)
        parts = [self._prior, wide, fitted, self._laplace]
        proposal = Mixture.blended(*zip(GUIDED_SHARES, parts, strict=True))
        trial = Trial.of(self._draw("draws to test the surrogate", proposal, self._batch))
        if trial.efficiency < max(GOOD_EFFICIENCY / 2, self._least):
            return None
        self.guided = trial.efficiency
        return proposal, trial

    def _learn(self, wanted: int) -> tuple[Mixture, Trial] | None:
        """An efficient proposal, with what its last batch showed."""
        if not self._history or self._history[0][0] is not self._prior:
            self._history, self.guided = [], 0.0  # Learning starts from the prior.
        power, efficiencies = 0.0, [0.0]
        for _ in range(MOST_ROUNDS):
            if not self._affords(2 * self._batch):
                return None
            proposal, last_power = self._prior, power
            if self._history:
                proposal, power = self._refitted()
            trial = Trial.of(self._draw("draws to learn a proposal", proposal, self._batch))
            if power == 1:
                efficiencies.append(efficiency := trial.efficiency)
                settled = len(efficiencies) > 3 and efficiency < 1.15 * max(efficiencies[:-1])
                # For few draws, another round would cost more than it could save.
                good = min(GOOD_EFFICIENCY, max(wanted / (2 * self._batch), 2 * self._least))
                if efficiency > good or (settled and efficiency > self._least):
                    return proposal, trial
                if settled and not self._space.whole:
                    return None
            elif 0 < power < 1.2 * last_power and not self._space.whole:
                return None  # The other directions matter too much.
        return None

    def _refitted(self) -> tuple[Mixture, float]:
        """A proposal for the highest power of the likelihood that the draws so far can show."""
        proposals, *columns = zip(*self._history, strict=True)
        points, likelihoods = map(np.concatenate, columns)
        # Each draw counts as one from all the proposals together (the balance heuristic).
        sizes = [len(batch) / len(points) for batch in columns[0]]
        densities = logsumexp(
            [each.log_density(points) for each in proposals], axis=0, b=np.c_[sizes]
        )
        base = _log_normal(points) - densities

        def surplus(log_power: float) -> float:
            return effective(base + math.exp(log_power) * likelihoods) - self._batch / 6

        power = 1.0
        if surplus(0) < 0:
            power = math.exp(brentq(surplus, -300, 0)) if surplus(-300) > 0 else 0.0
        weights = softmax(base + power * likelihoods)
        fitted = fitted_mixture(points, weights, MOST_COMPONENTS[not self._space.whole], self._rng)
        fitted = replace(fitted, shares=fitted.shares**0.7)  # This favours the light modes.
        wide = replace(fitted, covariances=WIDENING * fitted.covariances)
        parts = [self._prior, wide, fitted, self._laplace]
        # The weights' mean square is convex in the parts' shares, and these steps minimise it.
        logs = np.array([Mixture.blended((1, part)).log_density(points) for part in parts])
        heights, mix = softmax(logs, axis=0), np.full(len(parts), 1 / len(parts))
        squares = softmax(2 * (base + power * likelihoods) + densities - logsumexp(logs, axis=0))
        # A fit flatters itself on its own points, so a prior that does well alone keeps more.
        alone = effective(columns[1][0]) / len(columns[1][0])
        least = np.maximum(LEAST_SHARES, [min(4 * alone, 1.0), 0, 0, 0])
        for _ in range(30):
            mix *= np.sqrt(heights @ (squares / (mix @ heights) ** 2))
            mix = np.maximum(mix / mix.sum(), least)
        return Mixture.blended(*zip(mix, parts, strict=True)), power

    def _draw(
        self,
        task: str,
        proposal: Mixture,
        count: int,
        mean_weight: float | None = None,
        later: int = 0,
    ) -> list[Outcome]:
        outcomes = super()._draw(task, proposal, count, mean_weight, later)
        self._history.append((proposal, *_columns(outcomes)))
        return outcomes

    def _propose(
        self, proposal: Mixture, key: Key, share: float, rng: np.random.Generator
    ) -> tuple[Floats, float, Outcome]:
        prior, space = self._target.prior, self._space
        (offset,) = prior.deviations([key])
        normals = space.coordinates(offset)
        at = proposal.draw(normals, share, rng)[None]
        z = prior.mean + offset + (at[0] - normals) @ space.directions
        return z, (proposal.log_density(at) - _log_normal(at))[0], {"coordinates": at[0]}


def _columns(outcomes: list[Outcome]) -> tuple[Floats, Floats]:
    """Some draws' coordinates and log-likelihoods."""
    points, logs = ([each[name] for each in outcomes] for name in ("coordinates", "likelihood"))
    return np.array(points), np.array(logs)


def _log_normal(points: Floats) -> Floats:
    return -((points**2).sum(axis=1) + points.shape[1] * np.log(2 * np.pi)) / 2
