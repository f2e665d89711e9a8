"""The readings of a transient experiment, arranged by the step at which each can be taken."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.stepping.impulses import impulse_responses
from oedtoolkit.fem.stepping.run import Run
from oedtoolkit.fem.stepping.schemes import Moment, Weights
from oedtoolkit.parallel.collectives import summed

# So many sensors are swept back together.
SWEPT = 32


class Logger(NamedTuple):
    """One kind of sensor. A lone time of NaN is for one that reads just the unknowns."""

    reader: PointValues
    components: int
    times: Floats


class Probe(NamedTuple):
    """One kind of sensor at one time. `rows` are its readings among the experiment's."""

    moment: Moment
    reader: PointValues
    rows: Indices


class Loggers:
    """Readings are ordered by kind, sensor, time and component.

    Args:
        moment: Gives that of any time.
        start: That of sensors which need no time.

    Attributes:
        by_step: The probes that each step's window serves.
        step: For each reading, that step, (readings,).
        series: For each reading, a number that its sensor and component have at all times.
    """

    def __init__(
        self, loggers: Sequence[Logger], moment: Callable[[float], Moment], start: Moment
    ) -> None:
        self.linear = all(each.reader.linear for each in loggers)
        self.size = sum(each.reader.size * len(each.times) for each in loggers)
        self.step, self.series = np.zeros((2, self.size), dtype=np.intp)
        self.by_step: dict[int, list[Probe]] = defaultdict(list)
        self._by_kind: list[list[Probe]] = []
        first = 0
        for reader, components, times in loggers:
            rows = first + np.arange(reader.size * len(times)).reshape(-1, len(times), components)
            moments = (start if np.isnan(time) else moment(time) for time in times)
            probes = [Probe(each, reader, rows[:, n].ravel()) for n, each in enumerate(moments)]
            for probe in probes:
                self.by_step[probe.moment.step].append(probe)
                self.step[probe.rows] = probe.moment.step
                self.series[probe.rows] = first + np.arange(reader.size)
            self._by_kind.append(probes)
            first += rows.size
        self.by_step, self.last = dict(self.by_step), max(self.by_step, default=0)

    def shifted_rows(self, runs: Sequence[Run], rows: Indices) -> list[Floats]:
        """Some rows of J in each run, for linear readers, by `impulse_responses`. Collective."""
        place = np.full(self.size, -1)
        place[rows] = np.arange(len(rows))
        found, size = [np.zeros((len(rows), len(runs[0].z))) for _ in runs], runs[0].stepper.size
        for every in self._by_kind:
            if probes := [probe for probe in every if (place[probe.rows] >= 0).any()]:
                matrix = probes[0].reader.jacobian(runs[0].initial)
                places = np.array([place[probe.rows] for probe in probes])
                _add_direct(found, matrix[:, size:].tocoo(), places)
                for entries, weights in _entries_by_kind(runs[0], [x.moment for x in probes]):
                    terms = [
                        _Term(probe.moment.step - back, weight, targets)
                        for probe, own, targets in zip(probes, weights, places, strict=True)
                        for back, weight in enumerate(own)
                        if weight
                    ]
                    _add_swept(found, runs, matrix[:, :size].multiply(entries).tocsr(), terms)
        return found


class _Term(NamedTuple):
    """One state's weight in a probe, and the row of J that each of its readings has, or −1."""

    step: int
    weight: float
    targets: Indices


def _add_direct(found: list[Floats], slopes: sparse.coo_array, places: Indices) -> None:
    """What sensors read of the unknowns themselves."""
    for targets in places[:, slopes.row] if slopes.nnz else ():
        wanted = targets >= 0
        for own in found:
            np.add.at(own, (targets[wanted], slopes.col[wanted]), slopes.data[wanted])


def _add_swept(
    found: list[Floats], runs: Sequence[Run], slopes: sparse.csr_array, terms: list[_Term]
) -> None:
    """What they read through the state."""
    reached = summed(runs[0].stepper.unknowns.comm, abs(slopes).sum(axis=1)) > 0
    needed = np.flatnonzero(reached & np.any([term.targets >= 0 for term in terms], axis=0))
    for start in range(0, len(needed), SWEPT):
        some = needed[start : start + SWEPT]
        responses = impulse_responses(runs, slopes[some].toarray(), {term.step for term in terms})
        for own, by_step in zip(found, responses, strict=True):
            for step, weight, targets in terms:
                wanted = targets[some] >= 0
                own[targets[some][wanted]] += weight * by_step[step][wanted]


def _entries_by_kind(run: Run, moments: list[Moment]) -> Iterator[tuple[Floats, list[Weights]]]:
    """The state's differential entries as a mask, with their weights; then any algebraic ones."""
    algebraic = run.steps.algebraic
    differential = np.ones(run.stepper.size) if algebraic is None else 1.0 - algebraic
    yield differential, [moment.differential for moment in moments]
    if algebraic is not None:
        yield 1.0 - differential, [moment.algebraic for moment in moments]
