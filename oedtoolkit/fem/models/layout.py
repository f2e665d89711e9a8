"""Sensors on a problem's experiments: which kinds are read in each, and at what times."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ufl.algorithms import extract_coefficients

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, check_choice, listing, warn
from oedtoolkit.core.geometry.snapping import describe_moves
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites, repeated
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.sensors.instruments import Placement, PointSensors, on_mesh
from oedtoolkit.fem.sensors.point_values import PointValues

ONCE = np.array([np.nan])


class Reader:
    """Placed sensors, for the experiments whose state has one symbol. Collective."""

    def __init__(self, placement: Placement, experiment: Experiment) -> None:
        self.placement, self._functions = placement, experiment.functions
        self.components = math.prod(placement.expression.ufl_shape)
        self.reads_state = experiment.state in extract_coefficients(placement.expression)
        self._values: PointValues | None = None

    def values(self) -> PointValues:
        """What they read. It is kept, unless it holds a user's data, which may change."""
        if not (self._values and self._values.lasting):
            self._values = PointValues(self.placement[0], self._functions, *self.placement[1:])
        return self._values


class Logged(NamedTuple):
    """One kind of sensor in one experiment. A lone time of NaN means that it is read once."""

    reader: Reader
    times: Floats


class Layout:
    """Collective on the mesh.

    Attributes:
        sites: Each kind's in turn, with their schedule.
        logged: By experiment, and then by kind.
        spans: Those of the sensors, by kind.
    """

    def __init__(
        self,
        sensors: Mapping[str, PointSensors],
        experiments: Mapping[str, Experiment],
        locator: Locator,
        m: Any,
    ) -> None:
        self.logged: dict[str, dict[str, Logged]] = {name: {} for name in experiments}
        for kind, group in sensors.items():
            readers: dict[int, Reader] = {}
            for name in (names := _experiments_of(kind, group, experiments)):
                experiment = experiments[name]
                if (key := id(experiment.state)) not in readers:
                    readers[key] = Reader(group.place(locator, experiment.state, m), experiment)
                times = _times_of(kind, group, name, experiment, readers[key].reads_state)
                self.logged[name][kind] = Logged(readers[key], times)
            if group.times is not None and not any(experiments[name].steps for name in names):
                raise InputError(f"the sensors {kind!r} have times, but read no TransientPDE")
        self._merge_times()
        self.spans = {kind: group.spans for kind, group in sensors.items()}
        groups = zip(sensors.items(), _ids(list(sensors.values())), strict=True)
        self.sites = Sites.joined([self._sites(*named, ids, locator) for named, ids in groups])
        warn(describe_moves(self.sites.ids, self.sites.moved))

    def _merge_times(self) -> None:
        """Make those that differ only by rounding one occasion."""
        everything = [each for kinds in self.logged.values() for each in kinds.values()]
        times = np.unique(np.concatenate([each.times for each in everything]))
        times = times[~np.isnan(times)]
        first = times[
            np.diff(times, prepend=-np.inf) > 64 * np.spacing(np.abs(times).max(initial=0))
        ]
        for kinds in self.logged.values():
            for kind, (reader, own) in kinds.items():
                if not np.isnan(own[0]):
                    kinds[kind] = Logged(reader, first[np.searchsorted(first, own, "right") - 1])

    def _sites(self, kind: str, group: PointSensors, ids: Sequence[str], locator: Locator) -> Sites:
        names, count, parts = tuple(filter(None, self.logged)), len(group.sites), []
        for number, kinds in enumerate(self.logged.values()):
            if kind in kinds:
                reader, times = kinds[kind]
                time, component = np.meshgrid(times, np.arange(reader.components), indexing="ij")
                experiment = np.full(time.size, number if names else -1)
                parts.append(Schedule(names, experiment, time.ravel(), component.ravel()))
        one = Schedule.joined(parts)
        points, schedule = (
            on_mesh(group.sites.points, locator.mesh),
            one[np.tile(np.arange(len(one)), count)],
        )
        moved = group.moved(locator, reader.placement)
        return Sites(points, ids, kind, len(one), group.sites.terms, schedule=schedule, moved=moved)


def _experiments_of(
    kind: str, group: PointSensors, experiments: Mapping[str, Experiment]
) -> list[str]:
    timed = list(group.times) if isinstance(group.times, dict) else []
    if "" in experiments and (timed or group.experiments is not None):
        raise InputError(
            f"the sensors {kind!r} name experiments, but there is one PDE: give a dict of them"
        )
    for name in [*timed, *(group.experiments or ())]:
        check_choice(name, experiments, f"an experiment of the sensors {kind!r}")
    if group.experiments == []:
        raise InputError(f"the sensors {kind!r} belong to no experiment")
    return [name for name in experiments if name in (group.experiments or experiments)]


def _times_of(
    kind: str, group: PointSensors, name: str, experiment: Experiment, needed: bool
) -> Floats:
    times = group.times.get(name) if isinstance(group.times, dict) else group.times
    steps, where = experiment.steps, f"the experiment {name!r}" if name else "the PDE"
    if steps is None or (times is None and not needed):
        return ONCE
    if times is None:
        raise InputError(f"{where} is transient, so say when the sensors {kind!r} are read: times=")
    if (outside := times[~steps.covers(times)]).size:
        raise InputError(
            f"the sensors {kind!r} are read at t = {listing(f'{t:.10g}' for t in outside)}, but "
            f"{where} runs from {steps.times[0]:.10g} to {steps.times[-1]:.10g}"
        )
    return times


def _ids(groups: Sequence[PointSensors]) -> list[Sequence[str]]:
    """Bare points are numbered by their place in the problem, as are unnamed `Sites` that clash."""
    for renumbered in (False, True):
        ids: list[Sequence[str]] = []
        for group in groups:
            start, keeps = sum(map(len, ids)), group.sites.named if renumbered else group.has_ids
            numbers = [str(start + site) for site in range(len(group.sites))]
            ids.append(group.sites.ids if keeps else numbers)
        if not repeated(name for names in ids for name in names):
            break
    return ids
