"""The compiled forms, solvers and located sensors that all of a problem's models share."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.sites import Sites, repeated
from oedtoolkit.fem.mesh.domain import gather_domain
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.models.forecasts import Functional, checked_forecasts
from oedtoolkit.fem.models.garbage import free_dropped
from oedtoolkit.fem.priors.unknowns import Prior, Unknowns
from oedtoolkit.fem.sensors.instruments import Placement, PointSensors, on_mesh
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.fem.solve.pde import PDE
from oedtoolkit.fem.solve.state_solver import StateSolver


class Discretization:
    """Its arguments are those of `Problem`. Collective on the mesh.

    Attributes:
        placements: Each kind of sensor, located on the mesh.
        sites: All of them, with their noise.
        forward_solves: How many its models have been asked for.
    """

    def __init__(
        self,
        pde: PDE,
        prior: Prior | Mapping[str, Prior],
        sensors: Mapping[str, PointSensors],
        noise: NoiseByKind,
        forecasts: Any,
    ) -> None:
        self.pde, self.mesh = pde, pde.space.mesh
        free_dropped(self.mesh, pde.petsc_options)
        self.unknowns, self.locator = Unknowns(self.mesh, prior), Locator(self.mesh)
        self.equation = Equation(pde, self.unknowns, self.locator)
        self.solver = StateSolver(self.equation, pde.petsc_options)
        self.placements = {kind: self.place(group) for kind, group in sensors.items()}
        self.sites = NoiseModel(self.sites_of(sensors, self.placements), noise).sites
        self.forecasts = checked_forecasts(forecasts, ["eig", "variance", *self.unknowns.kinds])
        self.functionals = [Functional(*named, self.equation) for named in self.forecasts.items()]
        self.forward_solves = 0
        self._readers: dict[str, PointValues] = {}

    @cached_property
    def domain(self) -> Simplices:
        """The whole mesh as straight simplices, with its tags, on every rank."""
        return gather_domain(self.mesh)

    def place(self, sensors: PointSensors) -> Placement:
        """Sensors on this mesh, reading the state and the unknowns."""
        symbols = self.unknowns.packed(self.unknowns.symbols)
        return sensors.place(self.locator, self.equation.state, symbols)

    def reader(self, kind: str, placement: Placement) -> PointValues:
        """What placed sensors read. The candidates' are kept, unless they hold a user's data."""
        own, kept = placement is self.placements.get(kind), self._readers.get(kind)
        if own and kept and kept.lasting:
            return kept
        reader = PointValues(placement.expression, self.equation.functions, *placement[1:])
        if own:
            self._readers[kind] = reader
        return reader

    def sites_of(
        self, sensors: Mapping[str, PointSensors], placements: Mapping[str, Placement]
    ) -> Sites:
        """Each kind's sites in turn."""
        groups = zip(sensors.items(), _ids(list(sensors.values())), strict=True)
        return Sites.joined(
            [
                Sites(
                    on_mesh(group.sites.points, self.mesh),
                    ids,
                    kind,
                    math.prod(placements[kind].expression.ufl_shape),
                    group.sites.terms,
                )
                for (kind, group), ids in groups
            ]
        )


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
