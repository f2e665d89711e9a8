"""Chains of the Hamiltonian `Kernel`: their warm-up, and when they have run long enough."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from arviz_stats.base import array_stats

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import NO_VALUE, ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.bending import Bending, Bent
from oedtoolkit.inference.sampling.kernel import DURATION, Kernel
from oedtoolkit.inference.sampling.modes import Mode, shares
from oedtoolkit.inference.sampling.records import (
    Convergence,
    Recorder,
    Sampled,
    require_few_lost,
    varying,
)
from oedtoolkit.io.checkpoints import Outcome, stacked

CHAINS, ACCEPTANCE = 8, 0.88
WARM_UP, ROUND, SHORTEST = (12, 24, 16), 25, 4
# A mode's Gaussian is fitted again to its draws from the warm-up, if it has this many.
FEWEST_FITTED = 40
# Chains are given up if, after TRIAL transitions, an effective draw takes more than SLOWEST.
TRIAL, SLOWEST = 4_000, 100


class HamiltonianSampler:
    """Collective on the ranks of `jobs`. `solves_each` is what a forward solve costs."""

    def __init__(
        self, target: LogPosterior, modes: list[Mode], jobs: Jobs, seed: int, solves_each: float
    ) -> None:
        self._target, self._modes, self._jobs, self._seed = target, modes, jobs, seed
        self._kernel: Kernel
        self._recorder = Recorder(target, modes[0])
        # Every mode has a chain while there are enough, so that R̂ shows a failure to jump.
        self._points = [modes[chain % len(modes)].point for chain in range(CHAINS)]
        self._lost: list[float] = []  # In each round of each chain, the share with no forecast.
        self._step_size, self._solves_each = 0.3, 8 * (solves_each + 1)

    def run(self, bendings: list[Bending], laws: list[Bent], wanted: int) -> Sampled | None:
        """Draws until `wanted` are effective. None if the cap leaves no room for any.

        Args:
            bendings, laws: For each mode, what fits its Gaussian, and a first fit.
        """
        chains = len(self._points)
        if not self._warm_up(bendings, list(laws)):
            return None
        draws: list[list[Outcome]] = [[] for _ in range(chains)]
        stride, transitions, found, wish = 1, 0, None, float(wanted)
        while True:
            later = max(0, round((wish - transitions) / ROUND) - chains)
            if (new := self._advance("rounds of the chains", ROUND, later, stride=stride)) is None:
                break
            draws = [old + more for old, more in zip(draws, new, strict=True)]
            transitions += chains * len(new[0]) * stride
            require_few_lost(float(np.mean(self._lost)))
            watched = np.array([[each["watched"] for each in chain] for chain in draws])
            found = _convergence(watched, self._recorder.inner)
            if (progress := found.progress(wanted)) >= 1:
                break
            wish = transitions / max(progress, 1e-3) / stride
            # A spread that converges slowly, as where tails are heavy, is no failure to mix.
            mixed = replace(found, spread_ess=math.inf).progress(wanted)
            if transitions > max(TRIAL, SLOWEST * wanted * mixed):
                raise ConvergenceError(
                    f"the chains did not mix: after {transitions:,} transitions, R-hat is "
                    f"{found.r_hat:.2f} and {found.ess:.0f} draws are effective. The posterior is "
                    "very narrow and curved, or has modes that they cannot pass between. Check "
                    "that the noise is not understated, or ask for the Laplace approximation"
                )
            if len(draws[0]) * chains > 4 * wanted:  # Slow chains are thinned, to save memory.
                draws, stride = [chain[::2] for chain in draws], 2 * stride
        if found is None:
            return None
        records = [record for chain in draws for record in chain]
        weights, finished = np.full(len(records), 1 / len(records)), found.progress(wanted) >= 1
        # After one autocorrelation time, a chain keeps a correlation of at most 14% with its start.
        length = min(math.ceil(transitions / found.ess), 2 * SLOWEST)
        renewed = partial(_renewed, self._kernel, self._step_size, max(length, 2))
        name, lost = "Hamiltonian Monte Carlo", float(np.mean(self._lost))
        return Sampled(name, records, weights, chains, found, finished, renewed, lost)

    def _warm_up(self, bendings: list[Bending], laws: list[Bent]) -> bool:
        """Fit the Gaussians and the step size. False if the cap does not allow that."""
        target, modes = self._target, self._modes
        points: list[list[Linearization]] = [[] for _ in modes]
        for stage, length in enumerate(WARM_UP):
            for label, drawn in enumerate(points):
                if len(drawn) >= FEWEST_FITTED:
                    laws[label] = bendings[label].fit_to(drawn)
            self._kernel = Kernel(target, list(laws), shares(modes))
            if (draws := self._advance("rounds of warm-up", length, 0, adapting=True)) is None:
                return stage > 0
            for draw in (draw for chain in draws for draw in chain[0 if stage else SHORTEST :]):
                point = target.model.restored(draw["snapshot"])
                points[self._kernel.log_ratios(point).argmax()].append(point)
        return True

    def _advance(
        self, task: str, length: int, later: int, adapting: bool = False, stride: int = 1
    ) -> list[list[Outcome]] | None:
        """Each chain's next `length` draws, or None if the cap does not allow them."""
        chains = len(self._points)
        # Under a cap, a stage of the warm-up takes at most a quarter of what is left.
        cost = chains * stride * self._solves_each * (4 if adapting else 1)
        if (length := self._jobs.affordable(length, cost)) < SHORTEST:
            return None
        transitions = length * stride

        def advance(chain: int, number: int) -> Outcome:
            # A copy, so that the solves do not depend on what this rank had factorised.
            point, records = self._target.model.restored(self._points[chain].snapshot()), []
            step_sizes, recorded, lost = [self._step_size], point, 0
            for done in range(transitions):
                key = Key(self._seed, Stream.SAMPLER, (number << 24) + done)
                point, acceptance = self._kernel(point, key, step_sizes[-1])
                if adapting:
                    change = math.exp((acceptance - ACCEPTANCE) * 3 / (1 + done) ** 0.6)
                    step_sizes.append(min(step_sizes[-1] * change, DURATION))
                if (done + 1) % stride == 0:
                    try:
                        records.append(self._recorder(point))
                    except NO_VALUE:  # The moves since the last record are rejected.
                        point, lost = recorded, lost + 1
                        records.append(self._recorder(point))
                    recorded = point
            step_size = np.exp(np.log(step_sizes[len(step_sizes) // 2 :]).mean())
            return stacked(records) | {"step_size": step_size, "lost": np.array(lost / length)}

        outcomes = self._jobs.run(
            task, chains, advance, later, length * self._recorder.size, stride
        )
        self._points = [self._target.model.restored(each["snapshot"][-1]) for each in outcomes]
        self._solves_each = float(np.mean([each["solves"] for each in outcomes])) / transitions
        self._lost += [float(each["lost"]) for each in outcomes]
        if adapting:
            self._step_size = float(f"{np.median([each['step_size'] for each in outcomes]):.2g}")
        names = ("snapshot", "forecasts", "watched")
        # Copies, so that thinning the chains frees memory.
        return [
            [
                dict(zip(names, map(np.copy, row), strict=True))
                for row in zip(*map(each.get, names), strict=True)
            ]
            for each in outcomes
        ]


def _renewed(
    kernel: Kernel, step_size: float, length: int, point: Linearization, key: Key
) -> tuple[Linearization, float]:
    for done in range(length):
        point = kernel(point, key.part(done), step_size)[0]
    return point, 0.0


def _convergence(watched: Floats, inner: int) -> Convergence:
    """Of quantities (chains, draws, count), by ArviZ's rank-normalised figures."""
    watched, inner = varying(watched, inner)
    if not len(values := np.moveaxis(watched, -1, 0)):
        return Convergence(1.0, 1.0, np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = [array_stats.mcse(x, method="sd") / x.std() for x in values[inner:]]
        r_hat = np.nan_to_num(array_stats.rhat(values), nan=np.inf).max()
    spread_ess = 0.5 / max([1e-6, *errors]) ** 2
    return Convergence(float(array_stats.ess(values).min()), float(spread_ess), float(r_hat))
