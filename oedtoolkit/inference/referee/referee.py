"""Full PDE solves at independent draws, and the nested Monte Carlo bounds that they give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Linearization, Model
from oedtoolkit.core.progress import Progress
from oedtoolkit.core.randomness import Key
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.estimators.bounds import (
    linear_controls,
    nested_bracket,
    nested_variance_bracket,
    polynomial_controls,
)
from oedtoolkit.design.estimators.brackets import Bracket, Interval, relative_weights
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.gaussian import Conditioned
from oedtoolkit.inference.laplace.spectrum import spectrum_of
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.law import Law, Tails
from oedtoolkit.inference.restricted import Restricted
from oedtoolkit.io.checkpoints import Outcome, stacked
from oedtoolkit.io.records import to_json
from oedtoolkit.parallel.collectives import summed

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

FEWEST_SAMPLES = 128
# The memory guard allows for so many copies of each draw's readings.
COPIES = 4
# So many draws are made whatever the cap.
FEWEST = 4
# The most noisy readings to simulate in a block. Each is compared with every draw there, so time
# grows as the product. While draws are few, each is read several times, since noise costs no solve.
MOST_READ, MOST_REPEATS = 16_384, 16
DRAWS_PER_CONTROL, MOST_CONTROLS = 16, 64
# Readings count as linear if no draw's differ from that by this share of the noise.
LINEAR = 1e-3
# Over the number of draws, the share of a law that all of them may have missed.
UNSEEN = 3.0
# A goal's error where no draw fell is allowed to be this many times its typical one.
UNSEEN_ERROR = 8.0


class Referee:
    """Solves the PDE once per draw, then bounds the value of any design in `judged`.

    Making and growing one is collective, and its bounds are not.

    The readings' linearisation at the law's mean has a known gain. It serves as a control variate,
    and removes all the sampling error of the outer mean in a linear problem.

    Args:
        judged: The readings that designs may use, with those in hand.
        key: The seed, and a stream that no engine has used.
        goal: What else to record at each draw, for bounds on its posterior variance.
        controlled: Whether to record the linearisation too.

    Attributes:
        name: Tells referees apart in a checkpoint.
        draw: Makes one of its draws.
        most: The most draws that it may come to.
        jacobian: This rank's columns of J at the law's mean, for the judged readings.
        tried: How many draws have been made. Those that failed are not in the arrays.
        spent: Their forward solves.
        readings: At the judged sites, with no noise, (draws, rows).
        values: The goal's, (draws, ·).
        weights: The draws' importance weights, the greatest of which is 1.
        watchers: Called whenever there are more draws.
    """

    def __init__(
        self,
        law: Law,
        judged: Indices,
        key: Key,
        jobs: Jobs,
        goal: GoalValues | None = None,
        controlled: bool = True,
    ) -> None:
        self.law, self.key, self.jobs, self.goal = law, key, jobs, goal
        self.rows = np.unique(judged)
        self._controlled = controlled and law.gaussian is not None
        self.name = to_json(
            [key, self.rows, goal and [goal.names, list(goal.parts)], law.name, controlled]
        )
        tails = Tails(law, goal.names) if goal else None
        self.draw = (tails or law).draw
        self._widened = bool(goal and tails and tails.widened.issuperset(goal.names))
        self.jacobian = self._jacobian()
        if law.gaussian and controlled:
            self._gram = law.gaussian.gram(self.jacobian)
        self._batches: list[Outcome] = []
        self.watchers: list[Callable[[], None]] = []
        self.tried, self.spent, self.most = 0, 0, math.inf

    @classmethod
    def of_prior(
        cls,
        model: Model,
        judged: Indices,
        samples: int,
        key: Key,
        comm: Intracomm | None,
        progress: Progress,
    ) -> Self:
        """With so many draws from the prior. Collective on `comm`."""
        referee = cls(
            Law(model.only(judged)), judged, key, Jobs(model, comm, None, None, progress, True)
        )
        referee.grow(samples)
        return referee

    def grow(self, count: int) -> None:
        """Add so many draws. Collective."""
        first, spent = self.tried, self.jobs.spent

        def work(position: int, number: int) -> Outcome:
            point, log_weight, ratio = self.draw(self.key._replace(sample=first + position))
            return {
                "sample": np.array(first + position),
                "log_weight": np.array(log_weight),
                "ratio": np.array(ratio),
                "readings": point.readings[self.rows],
                "values": self.goal(point) if self.goal else np.empty(0),
                "signals": self.signals(self.jacobian, point),
            }

        task = "forward solves to " + self.key.stream.name.lower()
        outcomes = self.jobs.run(task, count, work, size=COPIES * len(self.rows), detail=self.name)
        self.tried, self.spent = first + count, self.spent + self.jobs.spent - spent
        if not outcomes:
            return
        self._batches.append(stacked(outcomes))
        self._samples, logs, self._ratios, self.readings, self.values, self._signals = (
            np.concatenate([batch[name] for batch in self._batches])
            for name in ("sample", "log_weight", "ratio", "readings", "values", "signals")
        )
        self.weights = relative_weights(logs)
        self._exact = (
            np.ptp((logs - np.log(self._ratios.clip(1e-300)))[self._ratios > 1e-3]) < LINEAR
        )
        for watcher in self.watchers:
            watcher()

    def grow_within_cap(self, count: int, share: float = 1.0) -> None:
        """Add up to so many draws, for at most this share of the solves that are left."""
        end, spare = min(self.tried + count, self.most), (1 - share) * min(self.jobs.left, 1e18)
        while self.tried < end:
            # A sampler's draws vary in cost, which the first few show.
            each = self.spent / self.tried if self.tried else 1.0
            room = (self.jobs.left - spare) / each
            if not self.law.gaussian:
                room = room / 2 if self.tried else 0
            if (step := int(min(end - self.tried, max(room, FEWEST - self.tried)))) < 1:
                return
            self.grow(step)

    @property
    def success_rate(self) -> float:
        """The share of the draws at which the PDE was solved."""
        return len(self.readings) / self.tried

    @property
    def has_controls(self) -> bool:
        """Whether linear signals have a known mean. Leaving failed draws out would shift it."""
        return self._controlled and self.success_rate == 1

    def signals(self, functionals: Floats, point: Linearization) -> Floats:
        """Linear functionals (k, n) of a draw's offset from the law's mean. Collective."""
        law = self.law.gaussian or self.law.model.prior
        return summed(law.comm, functionals @ (point.parameter - law.mean))

    def centres(self, sensing: Sensing, table: Floats | None = None) -> Floats:
        """The design's whitened readings, from the draws' or from another table (·, rows)."""
        table = self.readings if table is None else table
        return sensing.centres(table[:, np.searchsorted(self.rows, sensing.rows)])

    def nested(self, sensing: Sensing, size: int | None = None, blocks: int = 1) -> Bracket:
        """Contrastive and nested Monte Carlo bounds on the gain.

        All designs use common random numbers, noise included, so their differences are precise.

        Args:
            size: How many of the draws to use; by default, all.
            blocks: Into how many parts to cut them. A draw is compared only with its own part.
        """
        centres, (parts, read, noises) = self.centres(sensing), self._parts(sensing, size, blocks)
        estimates = [
            np.mean([nested_bracket(centres[part], x, self.weights[part])[:2] for x in own], axis=0)
            for part, own in parts
        ]
        controls = (noises**2).sum(axis=2).mean(axis=0)[:, None] - noises.shape[2]
        if self.has_controls:
            signals = self.centres(sensing, self._signals[read])
            gram = self.centres(sensing, self.centres(sensing, self._gram).T)
            linear = np.mean([linear_controls(signals, gram, x) for x in noises], axis=0)
            most = min(len(read) // DRAWS_PER_CONTROL, MOST_CONTROLS)
            controls = np.hstack([linear, polynomial_controls(signals, gram, most)])
        controls = self._ratios[read, None] * controls
        return Bracket(*np.hstack(estimates)).weighted(self.weights[read]).controlled(controls)

    def nested_variance(self, sensing: Sensing, columns: slice, size: int, blocks: int) -> Bracket:
        """As `nested`, for the expected posterior variance of the values in some columns."""
        if sensing.blind:
            squares = self._squared_offsets(columns, size)
            return Bracket(squares, squares).weighted(self.weights[:size])
        values = self.values[:, columns]
        centres, (parts, read, _) = self.centres(sensing), self._parts(sensing, size, blocks)
        # Many columns make each pass dear, and average the noise out by themselves.
        repeats, estimates = slice(2 if values.shape[1] > 16 else None), []
        for part, own in parts:
            draws = self.weights[part], values[part]
            each = [nested_variance_bracket(centres[part], x, *draws)[:2] for x in own[repeats]]
            estimates.append(np.mean(each, axis=0))
        return Bracket(*np.hstack(estimates)).weighted(self.weights[read])

    def unseen(self, draws: float) -> float:
        """The share of the law that so many draws may all have missed."""
        return min(max(UNSEEN, self.law.heaviest) / draws, 1.0)

    def allowing_for_unseen(self, variance: Interval, columns: slice, draws: float) -> Interval:
        """An interval on a goal's variance, with room for a rare error that so many draws missed.

        Their own scatter cannot show it, since the seeds that miss it are the ones that look exact.
        Widened draws meet such errors, and need no room.
        """
        if self._widened:
            return variance
        squared = min(float(self._squared_offsets(columns).max()), UNSEEN_ERROR**2 * variance.upper)
        return variance._replace(above=variance.above + self.unseen(draws) * squared)

    def is_linear(self, sensing: Sensing) -> bool:
        """Whether every draw's readings, old and new, are those of the linearisation."""
        if not (self.has_controls and self._exact):
            return False
        columns = np.searchsorted(self.rows, sensing.rows)
        rest = sensing.joint.whitened((self.readings - self._signals)[:, columns])
        return bool(np.ptp(rest, axis=0).max(initial=0) < LINEAR)

    def functionals(self, sensing: Sensing, nuisance: Sequence[str] = ()) -> Floats:
        """What linearised, whitened readings owe to the unknowns, (k, n). Collective on the mesh.

        With `nuisance`, it is what they owe to those when the rest is known.
        """
        law = self.law.gaussian
        if not (law and self.has_controls):
            return self.jacobian[:0]
        rows = self.centres(sensing, self.jacobian.T).T
        if not nuisance:
            return rows
        prior = Restricted(self.law.model.prior, nuisance, law.mean)
        if not isinstance(law, Conditioned):
            return prior.mask * rows
        # Readings in hand tie the nuisances to the rest, and only what is left of them counts.
        left = Conditioned(prior, law.mean, spectrum_of(prior.mask * law.spectrum.duals, prior))
        return law.precision(left.covariance(prior.mask * rows))

    def closest(self, sensing: Sensing, data: Floats, count: int) -> list[Linearization]:
        """The draws whose whitened readings are nearest to `data`. Collective on the mesh."""
        known = self.law.known
        centres = self.centres(sensing, self._known_readings if known else None)
        nearest = np.argsort(((centres - data) ** 2).sum(axis=1))[:count]
        if known:
            return [known[row] for row in nearest]
        return [self.draw(self.key._replace(sample=int(n))).point for n in self._samples[nearest]]

    def _squared_offsets(self, columns: slice, size: int | None = None) -> Floats:
        """Each draw's squared distance from the mean of a goal's values."""
        values = self.values[:size, columns]
        return ((values - np.average(values, axis=0, weights=self.weights[:size])) ** 2).sum(axis=1)

    def _jacobian(self) -> Floats:
        model, gaussian = self.law.model, self.law.gaussian
        if gaussian and self._controlled:
            with suppress(ConvergenceError):
                rows = jacobian_rows(model.at(gaussian.mean), gaussian, self.rows)
                return np.where(np.isfinite(rows), rows, 0.0)
        return np.zeros((len(self.rows) * self._controlled, len(model.prior.mean)))

    def _parts(
        self, sensing: Sensing, size: int | None, blocks: int
    ) -> tuple[list[tuple[Indices, Floats]], Indices, Floats]:
        """Each block's draws and noise; all the draws that are read; and all their noise.

        Noise is (repeats, read, k), in opposite pairs where a block is small enough.
        """
        parts = np.array_split(np.arange(len(self.readings))[:size], blocks)
        read = [part[:MOST_READ] for part in parts]
        repeats, ends = (
            min(MOST_READ // len(read[0]), MOST_REPEATS),
            np.cumsum([len(x) for x in read]),
        )
        streams = (self.key.generator(f"noise {row}") for row in sensing.new)
        shape = ends[-1], max(repeats // 2, 1)
        noises = np.stack([rng.standard_normal(shape).T for rng in streams], axis=2)
        noises = np.concatenate([noises, -noises]) if repeats > 1 else noises
        own = np.split(noises, ends[:-1], axis=1)
        return list(zip(parts, own, strict=True)), np.concatenate(read), noises

    @cached_property
    def _known_readings(self) -> Floats:
        return np.array([point.readings[self.rows] for point in self.law.known])
