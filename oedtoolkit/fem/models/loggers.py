"""The readings of a transient experiment, arranged by the step at which each can be taken."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.stepping.impulses import impulse_responses
from oedtoolkit.fem.stepping.run import Run
from oedtoolkit.fem.stepping.schemes import Moment, Steps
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
        algebraic: Whether the state has such entries.

    Attributes:
        by_step: The probes that each step's window serves.
        step: For each reading, that step, (readings,).
        series: For each reading, a number that its sensor and component have at all times.
    """

    def __init__(self, loggers: Sequence[Logger], steps: Steps, algebraic: bool) -> None:
        self.linear = all(each.reader.linear for each in loggers)
        self.size = sum(each.reader.size * len(each.times) for each in loggers)
        self.step, self.series = np.zeros((2, self.size), dtype=np.intp)
        self.by_step: dict[int, list[Probe]] = defaultdict(list)
        self._by_kind: list[list[Probe]] = []
        first = 0
        for reader, components, times in loggers:
            rows = first + np.arange(reader.size * len(times)).reshape(-1, len(times), components)
            moments = (steps.moment(t, algebraic) for t in np.nan_to_num(times, nan=steps.times[0]))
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
        lead, place = runs[0], np.full(self.size, -1)
        place[rows], size = np.arange(len(rows)), lead.stepper.size
        found = [np.zeros((len(rows), len(lead.z))) for _ in runs]
        for every in self._by_kind:
            if not (probes := [probe for probe in every if (place[probe.rows] >= 0).any()]):
                continue
            matrix = probes[0].reader.jacobian(lead.initial)
            places = np.array([place[probe.rows] for probe in probes])
            direct = matrix[:, size:].tocoo()
            for targets in places[:, direct.row] if direct.nnz else ():
                wanted = targets >= 0
                for own in found:
                    np.add.at(own, (targets[wanted], direct.col[wanted]), direct.data[wanted])
            for entries, kind in _entries_by_kind(lead):
                on_state = matrix[:, :size].multiply(entries).tocsr()
                reached = summed(lead.stepper.unknowns.comm, abs(on_state).sum(axis=1)) > 0
                needed = np.flatnonzero(reached & (places >= 0).any(axis=0))
                terms = [
                    (probe.moment.step - back, weight, targets)
                    for probe, targets in zip(probes, places, strict=True)
                    for back, weight in enumerate(getattr(probe.moment, kind))
                    if weight
                ]
                for start in range(0, len(needed), SWEPT):
                    some = needed[start : start + SWEPT]
                    steps = {step for step, _, _ in terms}
                    responses = impulse_responses(runs, on_state[some].toarray(), steps)
                    for own, by_step in zip(found, responses, strict=True):
                        for step, weight, targets in terms:
                            wanted = targets[some] >= 0
                            own[targets[some][wanted]] += weight * by_step[step][wanted]
        return found


def _entries_by_kind(run: Run) -> Iterator[tuple[Floats, str]]:
    """The state's entries as masks, each with the name of its weights in a `Moment`."""
    algebraic = run.stepper.algebraic
    if algebraic is None:
        yield np.ones(run.stepper.size), "differential"
    else:
        yield from [(1.0 * ~algebraic, "differential"), (1.0 * algebraic, "algebraic")]
