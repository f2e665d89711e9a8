"""A search for a posterior's long tails, such as the plateau where a sensor saturates.

A tail with a thousandth of the mass can hold most of a variance. Draws from a Gaussian all miss it,
and then their weights look even. So the density is maximised on spheres about each mode, ever
further out, and a proposal gets a component wherever that density is still high.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.bending import Bent
from oedtoolkit.inference.sampling.modes import Mode, shares
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import dot

# The spheres' radii, in the Gaussian's standard deviations.
RADII = (6.0, 12.0, 24.0, 48.0, 96.0)
# Along its tail, a component's standard deviation is this share of the radius.
STRETCH = 0.4
# A part of a tail counts if it may add this share to a variance.
NEGLIGIBLE = 3e-3
# A tail is followed until its log density is this far below the mode's. A Gaussian's is 18 below.
DEEPEST = 14.0
# Starts come in batches, until one finds nothing new.
BATCH, MOST_STEPS, MOST_TAILS = 12, 8, 24
# Within so many standard deviations of another mode, that mode's Gaussian serves.
COVERED = 3.0
# A component takes at most this share of a proposal, and all of them at most the second.
SHARE, ALL_SHARES = 0.1, 0.45


class Tail(NamedTuple):
    """A bent Gaussian that is moved out and stretched along one line. Collective on the mesh.

    Attributes:
        direction: That of the line in y, one standard deviation long.
        dual: The Gaussian's precision times that.
        radius: How far it is moved.
        centre: The model there.
    """

    bent: Bent
    direction: Floats
    dual: Floats
    radius: float
    centre: Linearization

    def drawn(self, deviation: Floats) -> Floats:
        """A draw z, from a deviation of the prior."""
        offset = self.bent.law.narrowed(deviation)
        along = dot(self.bent.law.comm, self.dual, offset)
        offset = offset + (self.radius * (1 + STRETCH * along) - along) * self.direction
        return self.bent.bent(self.bent.law.mean + offset)

    def log_ratio(self, z: Floats) -> float:
        """The logarithm of this density over the prior's."""
        along, spread = self.along(z), STRETCH * self.radius
        change = (along**2 - ((along - self.radius) / spread) ** 2) / 2 - math.log(spread)
        return self.bent.log_ratio(z) + change

    def along(self, z: Floats) -> float:
        """How far out z is along the line, in the Gaussian's standard deviations."""
        return dot(self.bent.law.comm, self.dual, self.bent.straightened(z) - self.bent.law.mean)

    def repeats(self, other: "Tail") -> bool:
        """Whether the two cover the same place."""
        if self.bent is not other.bent or self.radius != other.radius:
            return False
        return self.radius**2 * (1 - dot(self.bent.law.comm, self.dual, other.direction)) < 3


def tail_shares(wished: Floats) -> Floats:
    """The components' shares of a proposal, as near to those `wished` as there is room for."""
    shares = np.minimum(wished, SHARE)
    return shares * ALL_SHARES / max(shares.sum(), ALL_SHARES)


def find_tails(
    target: LogPosterior,
    modes: list[Mode],
    laws: list[Bent],
    jobs: Jobs,
    seed: int,
    cost: float,
    matters: Callable[[Tail], object] = lambda tail: True,
) -> tuple[list[Tail], bool]:
    """Those that the `laws`, one a mode, miss; and whether the cap cut the search short.

    Over `MOST_TAILS` end it too. Collective on the ranks of `jobs`. `cost` is a forward solve's.
    """
    tails: list[Tail] = []
    for mode, share, bent in zip(modes, shares(modes), laws, strict=True):
        others = [each for each in laws if each is not bent]
        search = _Search(target, bent, others, _height(target, mode.point) - math.log(share), seed)
        known = -1
        while known < (known := len(tails)):
            # Under a cap, a batch takes at most about a quarter of what is left.
            if known > MOST_TAILS or jobs.affordable(BATCH, 4 * MOST_STEPS * (cost + 1)) < BATCH:
                return tails, known <= MOST_TAILS
            for tail in search.batch(jobs):
                if not jobs.agreed(any(map(tail.repeats, tails))) and matters(tail):
                    tails.append(tail)
    return tails, False


class _Search:
    """About one mode. Depths are measured down from the log density `top`."""

    def __init__(
        self, target: LogPosterior, bent: Bent, others: list[Bent], top: float, seed: int
    ) -> None:
        self._target, self._bent, self._others = target, bent, others
        self._top, self._seed = top, seed

    def batch(self, jobs: Jobs) -> list[Tail]:
        """What some new starts lead to."""
        bent, tails = self._bent, []
        for outcome in jobs.run("starts in search of tails", BATCH, self._follow):
            for radius, snapshot in zip(outcome["radii"], outcome["snapshots"], strict=True):
                centre = self._target.model.restored(snapshot)
                direction = (bent.straightened(centre.parameter) - bent.law.mean) / radius
                tails.append(
                    Tail(bent, direction, bent.law.precision(direction), float(radius), centre)
                )
        return tails

    def _follow(self, position: int, number: int) -> Outcome:
        """The highest point on each sphere that counts. Starts come in opposite pairs."""
        (deviation,) = self._bent.law.deviations(
            [Key(self._seed, Stream.SAMPLER, number - position % 2)]
        )
        found: dict[float, Floats] = {}
        with suppress(ConvergenceError):
            direction = (-1) ** position * self._uphill(self._at(deviation))
            for radius in RADII:
                point, direction, depth = self._highest(direction, radius)
                if depth > DEEPEST or self._is_covered(point.parameter):
                    break
                # A flat tail of that depth, as far as that radius, has this share of a variance.
                if 0.15 * radius**3 * math.exp(-max(depth, 0)) > NEGLIGIBLE:
                    found[radius] = point.snapshot()
        return {"radii": np.array([*found]), "snapshots": np.array([*found.values()])}

    def _highest(self, direction: Floats, radius: float) -> tuple[Linearization, Floats, float]:
        """A point on the sphere, its direction and its depth, by a damped power iteration."""
        point = self._at(radius * direction)
        height, aim, step = _height(self._target, point), self._uphill(point), 1.0
        for _ in range(MOST_STEPS):
            gain, turned = -np.inf, self._unit(direction + step * (aim - direction))
            if trial := self._target.solved(self._bent.bent(self._bent.law.mean + radius * turned)):
                gain = _height(self._target, trial) - height
            if trial and gain > 0:
                point, direction, height, aim = trial, turned, height + gain, self._uphill(trial)
            else:
                step /= 3
            if abs(gain) < 0.05:
                break
        return point, direction, self._top - height

    def _uphill(self, point: Linearization) -> Floats:
        """The direction in which the posterior gains most on the Gaussian."""
        force = self._bent.force(point.parameter, self._target.likelihood_gradient(point))
        return self._unit(self._bent.law.covariance(force))

    def _unit(self, offset: Floats) -> Floats:
        law = self._bent.law
        if not 0 < (length := float(law.distance(law.mean + offset))) < np.inf:
            raise ConvergenceError("there is no direction to go in")
        return offset / length

    def _at(self, offset: Floats) -> Linearization:
        if point := self._target.solved(self._bent.bent(self._bent.law.mean + offset)):
            return point
        raise ConvergenceError("the PDE has no solution there")

    def _is_covered(self, z: Floats) -> bool:
        return any(each.law.distance(each.straightened(z)) < COVERED for each in self._others)


def _height(target: LogPosterior, point: Linearization) -> float:
    return target.log_likelihood(point) + target.log_prior(point.parameter)[0]
