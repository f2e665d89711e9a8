"""The model of a problem's experiments; `oedtoolkit.core.model` states what each method does."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cache, cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from dolfinx import fem
from dolfinx.io import VTKFile
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices, Moments, increasing
from oedtoolkit.core.errors import ConvergenceError, InputError, warn
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.snapping import describe_moves
from oedtoolkit.core.model import AT_THE_END, ForecastScale, When
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.forms.checks import switches_on
from oedtoolkit.fem.mesh.locating import Located
from oedtoolkit.fem.models.discretization import Discretization
from oedtoolkit.fem.models.identity import Identity, MeshFreeIdentity
from oedtoolkit.fem.models.layout import Layout, Reader
from oedtoolkit.fem.models.loggers import Logger
from oedtoolkit.fem.models.parts import Part, PartSolution
from oedtoolkit.fem.models.series import TimeSeries
from oedtoolkit.fem.models.snapshots import Order
from oedtoolkit.fem.models.solution import Solution
from oedtoolkit.fem.models.steady import SteadyPart
from oedtoolkit.fem.models.transient import TransientPart
from oedtoolkit.fem.sensors.instruments import PointSensors, Read, on_mesh
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.sensors.sampling import sampling_matrix
from oedtoolkit.fem.solve.facet_fields import check_points


class FemModel:
    """Solves each experiment, and reads its sensors.

    Args:
        halved: Whether each time step is cut in two.

    Attributes:
        parts: Each experiment with its sensors, by name.
        rows: For those that are read, the numbers of their readings.
        hosts: For each forecast, its experiment's name and its functional.
    """

    def __init__(
        self, discrete: Discretization, sites: Sites, layout: Layout, halved: bool = False
    ) -> None:
        self.discrete, self.sites, self.prior = discrete, sites, discrete.unknowns
        self._layout, values = layout, cache(Reader.values)
        self.parts: dict[str, Part] = {}
        self.rows: dict[str, Indices] = {}
        for number, (name, experiment) in enumerate(discrete.experiments.items()):
            loggers = [
                Logger(values(each), each.components, times)
                for each, times in layout.logged[name].values()
            ]
            if steps := experiment.steps:
                self.parts[name] = TransientPart(
                    experiment, loggers, steps.halved() if halved else steps
                )
            else:
                self.parts[name] = SteadyPart(experiment, [each.reader for each in loggers])
            if loggers:
                self.rows[name] = np.flatnonzero(
                    sites.schedule.experiment == (number if name else -1)
                )
        owners = {
            n: (name, x)
            for name, each in discrete.experiments.items()
            for n, x in each.functionals.items()
        }
        self.hosts = {name: owners[name] for name in discrete.forecasts}
        self.forecasts = {
            name: ForecastScale(str(each.unit), bool(each.log))
            for name, each in discrete.forecasts.items()
        }

    @property
    def state_kinds(self) -> list[str]:
        return self.point_kinds if self.sites.schedule.is_plain else []

    @property
    def point_kinds(self) -> list[str]:
        others = {
            kind
            for name, logged in self._layout.logged.items()
            for kind, each in logged.items()
            if each.reader.placement.expression is not self.discrete.experiments[name].state
            or len(each.reader.placement.located.hosts) != len(self.sites.of_kind(kind))
        }
        return [kind for kind in dict.fromkeys(self.sites.kinds) if kind not in others]

    @property
    def domain(self) -> Simplices:
        return self.discrete.domain

    @property
    def pictured(self) -> Simplices:
        return self.discrete.pictured

    @property
    def notes(self) -> list[str]:
        return [*self.discrete.notes, *filter(None, [self.discrete.unresolved])]

    @property
    def solves(self) -> int:
        return self.discrete.solves

    @property
    def forward_solves(self) -> int:
        return self.discrete.forward_solves

    @property
    def switches(self) -> bool:
        for part in self.parts.values():
            own = part.experiment
            sources = [own.form, *own.boundary.expressions, *part.expressions]
            sources += [each.form for each in own.functionals.values()]
            if any(switches_on(source, each) for source in sources for each in own.variables):
                return True
        return False

    @property
    def affine(self) -> bool:
        forecasts = (functional.affine for _, functional in self.hosts.values())
        return not self.switches and all(x.affine for x in self.parts.values()) and all(forecasts)

    def at(self, parameter: Floats) -> Solution:
        self.discrete.forward_solves += 1
        return Solution(self, {name: self.solve(name, parameter) for name in self.rows})

    def solve(self, name: str, parameter: Floats) -> PartSolution:
        """One experiment."""
        try:
            return self.parts[name].at(parameter)
        except ConvergenceError as error:
            if not name:
                raise
            raise ConvergenceError(f"in the experiment {name!r}, {error}") from error

    def restored(self, snapshot: Floats) -> Solution:
        sizes = [self.order.size, *(self.parts[name].snapshot_size for name in self.rows)]
        first, *pieces = np.split(snapshot, list(accumulate(sizes[:-1])))
        z, named = self.order.scattered(first), zip(self.rows, pieces, strict=True)
        return Solution(self, {name: self.parts[name].restored(z, own) for name, own in named})

    def reading(
        self, sites: Sites, read: Read | str | None = None, when: When = AT_THE_END
    ) -> "FemModel":
        experiments, symbols = self.discrete.experiments, self.prior.symbols
        names, times = None if when.experiment is None else [when.experiment], when.time
        if times is not None:
            self._check_times(np.atleast_1d(times), names or list(experiments))
        if isinstance(read, str):
            # Any one experiment can read an unknown, and one that is solved does so for nothing.
            names = None if "" in experiments else [next(iter(self.rows))]
            sensors = PointSensors(sites, lambda u, m: symbols[read], experiments=names)
        else:
            ends = {
                n: x.steps.times[-1]
                for n, x in experiments.items()
                if x.steps and n in (names or experiments)
            }
            at_the_end: Any = ends.get("", ends or None)
            sensors = PointSensors(
                sites, read, times=at_the_end if times is None else times, experiments=names
            )
        layout = self.discrete.lay_out({"sensor": sensors})
        return FemModel(self.discrete, layout.sites, layout)

    def only(self, rows: Indices) -> "FemModel":
        fewer = copy(self)
        fewer.rows = {name: own for name, own in self.rows.items() if np.isin(own, rows).any()}
        return fewer if fewer.rows else self

    def halved(self) -> "FemModel":
        """This model, with time steps of half the length."""
        return FemModel(self.discrete, self.sites, self._layout, halved=True)

    def interpolation(self, field: str, points: Floats) -> sparse.csr_array:
        function = self.prior.functions[field]
        matrix = sampling_matrix(function, function, self.discrete.locator.locate(points))
        # At a node where the field is known, rounding must not bring in its neighbours' variance.
        matrix.data[np.abs(matrix.data) < 1e-8] = 0.0
        return matrix

    def write_fields(self, path: Path, field: str, parameters: Mapping[str, Floats]) -> None:
        self._write(path, {n: self.prior.fields[field].value(z) for n, z in parameters.items()})

    def field_values(self, field: str, sites: Sites, parameters: Iterable[Floats]) -> Floats:
        located = self._located(sites.points, sites.ids)
        check_points(self.prior, self.prior.symbols[field], located, "a reading")
        values = PointValues(self.prior.symbols[field], [*self.prior.functions.values()], located)
        return np.array([values.values(z).reshape(len(sites), -1) for z in parameters])

    def zones_at(self, name: str, points: Floats) -> tuple[Indices, Floats]:
        return self.prior.zones[name].at(self._located(points, [*map(str, range(len(points)))]))

    def write_zones(self, path: Path, name: str, moments: Moments) -> None:
        field = partial(self.prior.zones[name].field, self.discrete.mesh)
        self._write(path, {"mean": field(moments.mean), "std": field(moments.std, known=False)})

    def write_states(self, folder: Path, parameter: Floats) -> None:
        for name, part in self.parts.items():
            series = TimeSeries(part, self.solve(name, parameter))
            series.write(folder / f"state{'-' * bool(name)}{quote(name, safe='')}.pvd")

    def fingerprints(self) -> dict[str, str]:
        return self._fingerprints

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        states = {}
        for name, part in self.parts.items():
            with suppress(ConvergenceError):
                states[name] = part.at(self.prior.mean).point()
        return Identity(self.discrete).parts(self.parts, states)

    def sensor_fingerprints(self) -> list[str]:
        return MeshFreeIdentity(self.discrete).sensors(self._layout)

    def _located(self, points: Floats, ids: Sequence[str]) -> Located:
        located = self.discrete.locator.require(on_mesh(points, self.discrete.mesh), ids)
        warn(describe_moves(ids, located.moved))
        return located

    def _write(self, path: Path, functions: Mapping[str, fem.Function]) -> None:
        for label, function in functions.items():
            function.name = label
        with VTKFile(self.prior.comm, path, "w") as file:
            file.write_function(list(functions.values()))

    def _check_times(self, times: Floats, names: list[str]) -> None:
        times = increasing(times, "the times at which the state is wanted")
        timed = [
            x.steps for name, x in self.discrete.experiments.items() if x.steps and name in names
        ]
        if not timed and set(names) <= set(self.parts):
            raise InputError("a steady state has no time: leave out time=")
        for steps in timed:
            if not steps.covers(times).all():
                first, last = steps.times[[0, -1]]
                raise InputError(
                    f"the state is known from t = {first:.10g} to {last:.10g}, not at {times}"
                )

    @cached_property
    def order(self) -> Order:
        """That of z in a snapshot."""
        return Order(list(self.prior.functions.values()))
