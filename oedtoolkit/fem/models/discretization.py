"""The compiled forms, solvers and located sensors that all of a problem's models share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from oedtoolkit.core.errors import InputError, check_choice, listing, noting, warn
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.fem.forms.reuse import Shared
from oedtoolkit.fem.mesh.domain import gather_domain, gather_shell, is_large_solid
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.models.experiment import Experiment
from oedtoolkit.fem.models.forecasts import Forecast, Functional, checked_forecasts
from oedtoolkit.fem.models.garbage import free_dropped
from oedtoolkit.fem.models.layout import Layout
from oedtoolkit.fem.models.mesh_effects import describe_unresolved
from oedtoolkit.fem.priors.unknowns import Prior, Unknowns
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.facet_fields import check_integrals, check_points
from oedtoolkit.fem.solve.pde import PDE, TransientPDE
from oedtoolkit.fem.stepping.stepper import Stepper


class Discretization:
    """Its arguments are those of `Problem`, with "" as the name of a lone PDE. Collective.

    Attributes:
        experiments: By name.
        layout: The candidates on those.
        sites: Those candidates, with their noise.
        notes: The warnings that its forms gave, as of a point source that was moved.
        unresolved: What is read too near a point source, in words, if anything is.
        forward_solves: How many its models have been asked for.
    """

    def __init__(
        self,
        pdes: Mapping[str, PDE | TransientPDE],
        prior: Prior | Mapping[str, Prior],
        sensors: Mapping[str, PointSensors],
        noise: NoiseByKind,
        forecasts: Any,
    ) -> None:
        self.mesh = next(iter(pdes.values())).space.mesh
        free_dropped(self.mesh, [pde.petsc_options for pde in pdes.values()])
        self.unknowns, self.locator = Unknowns(self.mesh, prior), Locator(self.mesh)
        shared, self.experiments = Shared(self.mesh.comm), dict[str, Experiment]()
        self.notes: list[str] = []
        for name, pde in pdes.items():
            try:
                with noting(self.notes):
                    self.experiments[name] = Experiment(pde, self.unknowns, shared)
            except InputError as error:
                if not name:
                    raise
                raise InputError(f"in the experiment {name!r}, {error}") from error
        self.layout = self.lay_out(sensors)
        self.sites = NoiseModel(self.layout.sites, noise).sites
        self.forecasts = checked_forecasts(forecasts, ["eig", "variance", *self.unknowns.kinds])
        for name, forecast in self.forecasts.items():
            with noting(self.notes):
                self._add(name, forecast)
        for experiment in self.experiments.values():
            for form in [experiment.form, *(x.form for x in experiment.functionals.values())]:
                check_integrals(self.unknowns, form)
        self.unresolved = describe_unresolved(self.experiments, self.layout)
        warn(self.unresolved)
        self.forward_solves = 0

    @cached_property
    def domain(self) -> Simplices:
        """The whole mesh as straight simplices, with its tags, on every rank."""
        return gather_domain(self.mesh)

    @cached_property
    def pictured(self) -> Simplices:
        """As `Model.pictured`."""
        return gather_shell(self.mesh) if is_large_solid(self.mesh) else self.domain

    @property
    def solves(self) -> int:
        """As `Model.solves`."""
        solvers = [experiment.solver for experiment in self.experiments.values()]
        sweeps = sum(each.sweeps for each in solvers if isinstance(each, Stepper))
        steady = {each.equation.solver for each in solvers if not isinstance(each, Stepper)}
        return sweeps + sum(each.count for each in steady)

    def lay_out(self, sensors: Mapping[str, PointSensors]) -> Layout:
        """Sensors on this mesh, reading the state and the unknowns."""
        m = self.unknowns.packed(self.unknowns.symbols)
        layout = Layout(sensors, self.experiments, self.locator, m)
        for kinds in layout.logged.values():
            for reader, _ in kinds.values():
                placed = reader.placement
                check_points(self.unknowns, placed.expression, placed.located, "a reading")
        return layout

    def _add(self, name: str, forecast: Forecast) -> None:
        """Give a forecast to its experiment. One of the unknowns alone needs none."""
        if forecast.experiment is not None:
            if "" in self.experiments:
                raise InputError(f"the forecast {name!r} names an experiment, but there is one PDE")
            check_choice(forecast.experiment, self.experiments, f"the experiment of {name!r}")
        own = self.experiments[forecast.experiment or next(iter(self.experiments))]
        functional = Functional(name, forecast, own.state, self.unknowns, own.clock, own.steps)
        if forecast.experiment is None and len(self.experiments) > 1 and functional.reads_state:
            raise InputError(
                f"the forecast {name!r} depends on the state, so say in which experiment "
                f"({listing(self.experiments)}): Forecast(..., experiment=)"
            )
        own.functionals[name] = functional
