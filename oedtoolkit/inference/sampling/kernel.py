"""One transition of Hamiltonian Monte Carlo in function space, about the modes' bent Gaussians.

The motion under a Gaussian is an exact rotation, and only what the posterior adds to it is
integrated in steps (Beskos, Pinski, Sanz-Serna and Stuart, 2011). That remainder stays bounded as
the mesh is refined, and so the step size does too. Where the posterior is stiffer than the step
suits, a rejected trajectory is run again with shorter steps (Modi, Barnett and Carpenter, 2024).
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.bending import Bent
from oedtoolkit.parallel.collectives import dot

# Under an exact Gaussian, a quarter turn gives an independent draw.
DURATION = math.pi / 2
MOST_STEPS = 96
# Each further attempt divides the step by REFINEMENT. One that would be accepted with probability
# α is followed by another with probability (1 − α)^RELUCTANCE, so mild errors cost no more solves.
ATTEMPTS, REFINEMENT, RELUCTANCE = 3, 3, 6
DIVERGED = 100.0


class Phase(NamedTuple):
    """A point, and a velocity of its y."""

    point: Linearization
    velocity: Floats


class Kernel:
    """It may also jump between modes, which have these `shares`. Collective on the mesh."""

    def __init__(self, target: LogPosterior, laws: list[Bent], shares: Floats) -> None:
        self._target, self._laws, self._log_shares = target, laws, np.log(shares)
        # A trajectory starts where another started or ended, so the gradient there is kept.
        self._gradients: WeakKeyDictionary[Linearization, Floats] = WeakKeyDictionary()

    def __call__(self, point: Linearization, key: Key, step: float) -> tuple[Linearization, float]:
        """The next point, and the probability of accepting the first trajectory."""
        rng, label = key.generator("transition"), 0
        if len(self._laws) > 1:
            # The chain also holds a label, drawn as the share of each mode in the mixture there.
            label = int(np.argmax(self.log_ratios(point) + rng.gumbel(size=len(self._laws))))
            point, label = self._jump(point, label, rng)
        duration, bent = DURATION * rng.uniform(0.7, 1.3), self._laws[label]
        steps = min(math.ceil(duration / step), MOST_STEPS)
        start, step = Phase(point, bent.law.deviations([key])[0]), min(step, duration / steps)
        chances: list[float] = []
        for _ in range(ATTEMPTS):
            end, chance = self._attempt(start, bent, step, steps, chances)
            chances.append(chance)
            if (luck := rng.random()) < chance:
                return end, chances[0]
            if 1 - luck > (1 - chance) ** RELUCTANCE:
                break
        return point, chances[0]

    def log_ratios(self, point: Linearization) -> Floats:
        """For each mode, the logarithm of its part of the mixture's density over the prior's."""
        return self._log_shares + [law.log_ratio(point.parameter) for law in self._laws]

    def _log_weight(self, point: Linearization) -> float:
        """That of the posterior's density over the mixture's."""
        return self._target.log_likelihood(point) - np.logaddexp.reduce(self.log_ratios(point))

    def _jump(
        self, point: Linearization, label: int, rng: np.random.Generator
    ) -> tuple[Linearization, int]:
        """To the like place in another mode, or to its mirror image, which symmetric modes need."""
        other = (label + int(rng.integers(1, len(self._laws)))) % len(self._laws)
        here, there, sign = self._laws[label], self._laws[other], rng.choice([-1, 1])
        offset = here.law.widened(here.straightened(point.parameter) - here.law.mean)
        end = self._target.solved(there.bent(there.law.mean + sign * there.law.narrowed(offset)))
        if end is None:
            return point, label
        odds = self._log_weight(end) - self._log_weight(point)
        odds += self._log_shares[other] - self._log_shares[label]
        return (end, other) if odds > -rng.exponential() else (point, label)

    def _attempt(
        self, start: Phase, bent: Bent, step: float, steps: int, earlier: list[float]
    ) -> tuple[Linearization, float]:
        """A proposal and its chance, after attempts that had the `earlier` chances."""
        finer = REFINEMENT ** len(earlier)
        end, log_odds = self._trajectory(start, bent, step / finer, steps * finer)
        # For detailed balance, the way back would have to fail in the same attempts first.
        back: list[float] = []
        for forth in earlier:
            if log_odds == -np.inf:
                break
            back.append(self._attempt(Phase(end.point, -end.velocity), bent, step, steps, back)[1])
            with np.errstate(divide="ignore"):
                log_odds += RELUCTANCE * (np.log1p(-back[-1]) - np.log1p(-forth))
        return end.point, math.exp(min(log_odds, 0))

    def _trajectory(self, start: Phase, bent: Bent, step: float, steps: int) -> tuple[Phase, float]:
        """Where it ends, and the energy that it lost, which is −inf if it diverged."""
        target, law, (point, velocity) = self._target, bent.law, start
        offset = bent.straightened(point.parameter) - law.mean
        cosine, sine, level, gain = math.cos(step), math.sin(step), self._log_weight(point), 0.0
        for done in range(steps + 1):
            if done:
                offset, velocity = (
                    cosine * offset + sine * velocity,
                    cosine * velocity - sine * offset,
                )
                if (moved := target.solved(bent.bent(law.mean + offset), near=point)) is None:
                    return start, -np.inf
                point = moved
            try:
                if point not in self._gradients:
                    self._gradients[point] = target.likelihood_gradient(point)
            except ConvergenceError:
                return start, -np.inf
            force = bent.force(point.parameter, self._gradients[point])
            kick = step / 2 if done in (0, steps) else step
            push = kick * law.covariance(force)
            gain += kick * dot(law.comm, force, velocity + push / 2)
            velocity = velocity + push
            if not abs(lost := self._log_weight(point) - level - gain) < DIVERGED:
                return start, -np.inf
        return Phase(point, velocity), lost
