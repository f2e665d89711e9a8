"""A transient experiment as a `Part` of a model."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices, unit_vectors
from oedtoolkit.core.model import Negligible
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.models.loggers import SWEPT, Logger, Loggers, Probe
from oedtoolkit.fem.solve.equation import Multipliers
from oedtoolkit.fem.stepping.impulses import is_shiftable, sweeps_for
from oedtoolkit.fem.stepping.recent import Recent
from oedtoolkit.fem.stepping.run import Adjoint, Run, Tangents, new_owner
from oedtoolkit.fem.stepping.schemes import Moment, Steps, Window
from oedtoolkit.fem.stepping.starts import SteadyStart
from oedtoolkit.fem.stepping.stepper import Stepper
from oedtoolkit.parallel.collectives import summed

# Where each sweep must assemble its matrices again, so many readings share one.
SWEPT_WHEN_DEAR = 256

type Sources = Mapping[int, Sequence[tuple[Moment, Callable[[Floats], Floats]]]]
"""By step, some moments, each with what gives a functional's derivative in the point w there."""


class TransientPart:
    """Steps through time, and reads each logger on the way."""

    def __init__(self, experiment: Experiment, loggers: list[Logger], steps: Steps) -> None:
        assert isinstance(experiment.solver, Stepper)
        self.experiment, self.stepper = experiment, experiment.solver
        self.start, self.steps = self.stepper.start(), self.stepper.adapted(steps)
        self._consistent = isinstance(self.start, SteadyStart)
        self.loggers = Loggers(loggers, self.moment, self.steps.start)
        self.snapshot_size = self.loggers.size
        self.expressions = [*self.start.expressions, *(each.reader.expression for each in loggers)]
        readers = [(id(each.reader), each.times.tobytes()) for each in loggers]
        stepping = (
            steps.scheme,
            steps.times.tobytes(),
            self.steps.irregular.tobytes(),
            self._consistent,
        )
        self.key = self.stepper.adjoint_key, stepping, *readers

    @property
    def affine(self) -> bool:
        return self.stepper.affine and self.start.affine and self.loggers.linear

    def moment(self, time: float) -> Moment:
        return self.steps.moment(time, self._consistent)

    def at(self, z: Floats) -> "TransientSolution":
        return TransientSolution(self, self._recent(z.copy()))

    def restored(self, z: Floats, snapshot: Floats) -> "TransientSolution":
        return TransientSolution(self, self._recent(z), snapshot.copy())

    def _recent(self, z: Floats) -> Recent:
        return Recent(self.stepper, self.start, self.steps, z, self.experiment.recent)


class TransientSolution:
    """The readings of one run. Its derivatives are those of the discrete scheme."""

    rough = False

    def __init__(self, part: TransientPart, recent: Recent, readings: Floats | None = None) -> None:
        self.part, self.recent, self.z = part, recent, recent.z
        self._loggers, self._comm = part.loggers, part.stepper.unknowns.comm
        self.readings: Floats = self._read() if readings is None else readings

    @property
    def adjoint_key(self) -> Hashable:
        return self.part.key if self._shifts() else id(self)

    def moved(self, z: Floats, negligible: Negligible | None) -> "TransientSolution":
        return self.part.at(z)

    def jacobian(self, block: Floats) -> Floats:
        return self.tangent(self.recent.run(), block)[0]

    def transpose(self, block: Floats) -> Floats:
        return sweep_back(self.recent.run(), self.sources(block), block.shape[:-1])

    def rows(self, rows: Indices, peers: Sequence["TransientSolution"]) -> list[Floats]:
        if self._shifts():
            return self._loggers.shifted_rows([peer.recent.run() for peer in peers], rows)
        # A sweep starts at its latest reading, so those of like times go together.
        order, run = np.argsort(self._loggers.step[rows], kind="stable"), self.recent.run()
        size = SWEPT if run.stepper.holds(run.steps.count) else min(SWEPT_WHEN_DEAR, run.room(8))
        found = np.empty((len(rows), len(self.z)))
        for some in np.split(order, range(size, len(rows), size)):
            found[some] = self.transpose(unit_vectors(rows[some], len(self.readings)))
        return [found]

    def solves_for(self, rows: Indices) -> float:
        if self._shifts():
            each = sweeps_for(self.recent.run(), np.unique(self._loggers.step[rows]).tolist())
            return each * len(np.unique(self._loggers.series[rows]))
        return self._loggers.step[rows].sum() / max(self._loggers.last, 1)

    def expand(self, weights: Floats) -> "WeightedSum":
        return WeightedSum(self, weights)

    def forecast(self, name: str) -> float:
        functional = self.part.experiment.functionals[name]
        run, terms = self.recent.run(), self._terms(name)
        return sum(
            weight * functional.value(run.point(moment, window), moment.time)
            for number, window in run.states.forward(max(terms))
            for moment, weight in terms.get(number, ())
        )

    def forecast_gradient(self, name: str) -> Floats:
        def slope(time: float, weight: float, w: Floats) -> Floats:
            return weight * self.part.experiment.functionals[name].slope(w, time)

        sources = {
            number: [(moment, partial(slope, moment.time, weight)) for moment, weight in terms]
            for number, terms in self._terms(name).items()
        }
        return sweep_back(self.recent.run(), sources, ())

    def seen_by(self, part: Any) -> "TransientSolution":
        return TransientSolution(part, self.recent)

    def point(self, time: float | None = None) -> Floats:
        moment = self.part.moment(self.part.steps.times[-1] if time is None else time)
        return self.recent.run(reading=moment.step).point(moment)

    def keep(self) -> None:
        self.recent.keep()

    def snapshot(self) -> Floats:
        return self.readings

    def sources(self, weights: Floats) -> Sources:
        """Those of weights·readings, for one vector of weights or a block."""

        def slope(probe: Probe, w: Floats) -> Floats:
            return weights[..., probe.rows] @ probe.reader.jacobian(w)

        used = np.atleast_2d(weights).any(axis=0)
        sources = defaultdict(list)
        for number, probes in self._loggers.by_step.items():
            for probe in probes:
                if used[probe.rows].any():
                    sources[number].append((probe.moment, partial(slope, probe)))
        return sources

    def tangent(self, run: Run, block: Floats) -> tuple[Floats, Tangents]:
        """J applied to directions, and the `Run.tangents` that gave it."""
        loggers, changes = self._loggers, np.zeros((*block.shape[:-1], len(self.readings)))
        tangents = run.tangents(block, loggers.last)
        for number, (window, change) in tangents.forward(loggers.last):
            for moment, reader, rows in loggers.by_step.get(number, ()):
                slopes = reader.jacobian(run.point(moment, window))
                changes[..., rows] = (slopes @ run.point(moment, change, block).T).T
        return summed(self._comm, changes), tangents

    def _read(self) -> Floats:
        run, readings = self.recent.run(), np.empty(self._loggers.size)
        for number, window in run.states.forward(self._loggers.last):
            for moment, reader, rows in self._loggers.by_step.get(number, ()):
                readings[rows] = reader.values(run.point(moment, window))
        return readings

    def _terms(self, name: str) -> dict[int, list[tuple[Moment, float]]]:
        """A forecast's moments and their weights, by step."""
        terms = defaultdict(list)
        for time, weight in zip(
            *self.part.experiment.functionals[name].rule(self.part.steps), strict=True
        ):
            moment = self.part.moment(time)
            terms[moment.step].append((moment, weight))
        return terms

    def _shifts(self) -> bool:
        return self._loggers.linear and is_shiftable(self.recent.run())


def sweep_back(
    run: Run, sources: Sources, batch: tuple[int, ...], kept: dict[int, Multipliers] | None = None
) -> Floats:
    """A functional's derivative in z. Each step's multipliers go into `kept`. Collective."""
    adjoint = Adjoint(run, batch)
    for number, window in run.states.backward(max(sources, default=0)):
        multipliers = _pass_over(run, adjoint, sources, number, window)
        if kept is not None:
            kept[number] = multipliers
    return adjoint.gradient


def _pass_over(
    run: Run, adjoint: Adjoint, sources: Sources, number: int, window: Window
) -> Multipliers:
    for moment, slope in sources.get(number, ()):
        adjoint.add_at(moment, slope(run.point(moment, window)))
    return adjoint.pass_over(run.step(number, window))


class WeightedSum:
    """The expansion of weights·readings: one sweep back, then one each way a Hessian action."""

    def __init__(self, solution: TransientSolution, weights: Floats) -> None:
        self._solution, self._weights, self._owner = solution, weights, new_owner()
        self._run, self._sources = solution.recent.run(), solution.sources(weights)
        self._multipliers: dict[int, Multipliers] = {}
        kept = self._multipliers if self._run.states.whole else None
        self.gradient = sweep_back(self._run, self._sources, (), kept)

    def hessian(self, block: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        changes, tangents = self._solution.tangent(self._run, block)
        return changes, partial(self._second_sweep, block, tangents)

    def _second_sweep(self, block: Floats, tangents: Tangents, weighted: Floats) -> Floats:
        run, loggers = self._run, self._solution.part.loggers
        weighed = self._solution.sources(weighted)
        first, second = Adjoint(run, ()), Adjoint(run, block.shape[:-1])
        curved = max(self._sources, default=-1)
        for number, (window, change) in tangents.backward(max(curved, *weighed, 0)):
            if number <= curved:
                multipliers = self._multipliers.get(number) or _pass_over(
                    run, first, self._sources, number, window
                )
                for moment, reader, rows in (
                    () if loggers.linear else loggers.by_step.get(number, ())
                ):
                    bend = reader.curvature(run.point(moment, window), self._weights[rows])
                    along = run.point(moment, change, block)
                    second.add_at(moment, bend(along) + np.zeros(along.shape))
                second.add_curvature(
                    run.step(number, window)._replace(owner=self._owner), multipliers, change, block
                )
            _pass_over(run, second, weighed, number, window)
        return second.gradient
