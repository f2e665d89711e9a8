"""The real solves of one job: the posteriors that they need, and their verdicts on designs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.model import Model
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.progress import Progress, duration
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.design import Goal
from oedtoolkit.core.results.verification import Range, Verification
from oedtoolkit.inference.choosing import LONG, Inference, logger, posterior_of
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.posterior import Diagnostics, ModelPosterior
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.judge import Claim, Effort, Judge
from oedtoolkit.inference.referee.law import Law
from oedtoolkit.inference.referee.spending import Difference, Figure, Least, MeanVariance
from oedtoolkit.io.checkpoints import Checkpoint, digest
from oedtoolkit.workflows.placing import Placed

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

NO_RANGE = Range(0.0, math.inf, math.nan)


class Verifier:
    """Collective on `comm`. All that it does counts against one cap.

    Args:
        inference: How to find the posterior of a design's readings in hand.
        checkpoint: A folder in which the work is kept, and from which it resumes.
        posterior: One that is known already.
    """

    def __init__(
        self,
        model: Model,
        effort: Effort,
        inference: Inference,
        comm: Intracomm | None,
        checkpoint: Path | None,
        progress: Progress,
        posterior: ModelPosterior | None = None,
    ) -> None:
        self._effort, self._inference, self._checkpoint = effort, inference, checkpoint
        self._comm, self._progress = comm, progress
        self._posteriors = [posterior] if posterior else []
        kept = Checkpoint(checkpoint / "verification", model, {}) if checkpoint else None
        self.jobs = Jobs(model, comm, effort.cap, kept, progress, forward=True)

    def verification(
        self,
        placed: Placed,
        stream: Stream = Stream.VERIFY,
        enough: Callable[[Range], bool] = lambda headline: False,
    ) -> Verification:
        """The headline is narrowed first, and nothing more is spent once it is `enough`."""
        design, model, sensors = placed.design, placed.model, placed.sensors
        goal, nuisance = (design.goal, design.nuisance) if design else (None, [])
        if unknown := set(nuisance) - set(model.prior.kinds):
            raise InputError(f"this problem has no unknown {min(unknown)!r}, which is a nuisance")
        values = (
            GoalValues(model, [x.name for x in goal.parts or [goal]], nuisance) if goal else None
        )
        noise = placed.noise_at(design.worst_noise if design else None)
        key = Key(self._inference.seed, stream, 0)
        judged = noise.groups.readings_of(np.append(sensors, noise.groups.read))
        if design and design.given and not self._posteriors:
            self._law(placed, placed.noise_at(None))  # Readings are judged at their stated noise.
        laws = partial(self._law, placed)
        judge = Judge(laws, judged, values, nuisance, self._effort, key, self.jobs)
        own = placed.noise_at(goal.noise) if goal else noise
        laws(own)  # Now, so that its time is not taken for that of the draws.
        if doubts := self._doubts():
            said = (
                "The cap on solves ended the search for the posterior of the readings in hand, "
                f"without checking {' or '.join(doubts)}. To verify, raise max_solves."
            )
            found = Verification(*NO_RANGE, False, "nested", self.jobs.spent, remarks=[said])
            return replace(found, goal=NO_RANGE, goal_label=goal.label) if goal else found
        claims, started, spent = dict[str, Claim](), time.perf_counter(), self.jobs.spent
        before = judge.precisions(sensors[:0], placed.noise_at(None)) if goal and goal.parts else []

        def worth(sensors: Indices, noise: NoiseModel) -> Figure:
            if goal is None:
                return judge.gain(sensors, noise)
            return _goal_figure(goal, judge.precisions(sensors, noise), before)

        setback, losses = design.setback if design else None, None
        if setback and setback.lost is not None and len(sensors) > 1:
            at = placed.noise_at(setback.noise) if setback.noise else own
            losses = Least([worth(np.delete(sensors, lost), at) for lost in range(len(sensors))])
            claims["setback"] = Claim(losses, bool(goal))
        parts = dict[str, Claim]()
        if goal:
            after = judge.precisions(sensors, own)
            claims["goal"] = Claim(_goal_figure(goal, after, before), of_goal=True)
            parts = {part.name: Claim(after[n], True) for n, part in enumerate(goal.parts)}
        claims["gain"] = Claim(judge.gain(sensors, noise), of_goal=False)

        headline, *others = claims.values()
        seconds_each = (time.perf_counter() - started) / max(self.jobs.spent - spent, 1)
        if not enough(headline.range):
            self._announce(sum(claim.shortfall for claim in claims.values()), seconds_each)
        headline.settle(enough)
        for claim in () if enough(headline.range) else [*others, *parts.values()]:
            claim.settle()
        ranges = {name: claim.range for name, claim in claims.items()}
        resolved = headline.range.is_telling(bool(goal))
        found = Verification(
            *ranges["gain"],
            resolved=resolved,
            method=judge.method,
            solves=self.jobs.spent,
            goal=ranges.get("goal"),
            remarks=self._advice(headline, judge.uneven),
            setback=ranges.get("setback"),
            parts={name: claim.range for name, claim in parts.items()},
            part_labels={part.name: part.label for part in goal.parts} if goal else {},
            proviso="if the posterior has one mode" * any(x.asked for x in self._approximations),
        )
        if losses and design:
            lost = [*design.indices, *design.installed][losses.worst]
            found = replace(found, lost=design.sites.ids[lost])
        return replace(found, goal_label=goal.label) if goal else found

    def _law(self, placed: Placed, noise: NoiseModel) -> Law:
        """The posterior depends on the old readings' noise, whose correlation may be uncertain."""
        if not (placed.design and placed.design.given):
            return Law(placed.model)
        read = Observations(noise.sites, as_indices(placed.read), np.array(placed.design.readings))
        for known in self._posteriors:
            if _same_likelihood(known.observations, read):
                return Law(placed.model, known)
        number = len(self._posteriors)
        options = replace(self._inference, allow_misfit=self._inference.allow_misfit or number > 0)
        folder = (
            self._checkpoint
            and self._checkpoint / f"inference-{digest(np.float32(_signature(read)))[:8]}"
        )
        read = read.with_noise(noise.at(noise.nominal))
        self._posteriors.append(
            posterior_of(placed.model, read, options, self._comm, folder, self._progress)
        )
        return Law(placed.model, self._posteriors[-1])

    @property
    def _approximations(self) -> list[Diagnostics]:
        """Those of the Laplace posteriors, whose draws see no other mode."""
        return [each.diagnostics for each in self._posteriors if each.method == "laplace"]

    def _doubts(self) -> list[str]:
        """What a cap left unchecked of a Laplace approximation that nobody asked for."""
        stopgaps = [each for each in self._approximations if not each.asked]
        return list(dict.fromkeys(doubt for each in stopgaps for doubt in each.unchecked))

    def _announce(self, shortfall: float, seconds_each: float) -> None:
        """Say so if the rest will be long, judging by the first draws."""
        solves = min(shortfall, self.jobs.left)
        if (seconds := seconds_each * solves) > LONG and self.jobs.is_root:
            logger.warning(
                f"Narrowing the verified range may take {solves:,.0f} more solves, or about "
                f"{duration(seconds)}. To cap that, give max_solves= (--max-solves)."
            )

    def _advice(self, headline: Claim, uneven: bool) -> list[str]:
        """What it would take to narrow a range that is wider than wanted."""
        said = []
        if any(each.diagnostics.unchecked for each in self._posteriors):
            said.append("The posterior of the readings in hand was not checked in full.")
        if not (shortfall := headline.shortfall):
            return said
        if uneven:
            way = "a sampled posterior: leave inference at 'auto', and raise any max_solves"
        elif self._effort.method == "nested" and shortfall > 4 * self._effort.cap:
            way = "importance sampling: leave the method at 'auto'"
        else:
            total = self.jobs.spent + shortfall
            about = f"about {float(f'{total:.1g}'):,.0f}" if total < 1e9 else "far more"
            fixed = ", and leave the number of samples out" * bool(self._effort.samples)
            way = f"{about} solves, and not {self.jobs.spent:,}: raise max_solves{fixed}"
        return [*said, f"A narrow range would take {way}."]


def _goal_figure(goal: Goal, after: list[Figure], before: list[Figure]) -> Figure:
    """From the precisions of its parts. Those `before` come from real solves too."""
    if not goal.parts:
        return after[0]
    shares = [Difference(*pair) for pair in zip(after, before, strict=True)]
    weights = [part.weight for part in goal.parts]
    return Least(shares) if goal.kind == "worst" else MeanVariance(shares, weights)


def _signature(read: Observations) -> np.ndarray:
    """Numbers that differ if the rows, the values or the noise do."""
    whitening = read.whitening
    probe = whitening.whitened(2 + np.cos(np.arange(len(whitening.rows))))
    return np.concatenate([whitening.rows, read.values, probe])


def _same_likelihood(one: Observations, other: Observations) -> bool:
    first, second = _signature(one), _signature(other)
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=0)
