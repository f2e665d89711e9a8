"""A Bayesian inverse problem with candidate sensors."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.sites import Sites
from oedtoolkit.core.terms import SiteTerms
from oedtoolkit.fem.forms.assembly import Matrix, assign
from oedtoolkit.fem.forms.fields import nodal_values
from oedtoolkit.fem.mesh.locating import Located, Locator
from oedtoolkit.fem.mesh.simplices import gather_simplices
from oedtoolkit.fem.models.forecasts import Forecast, Functional, Integral, checked_forecasts
from oedtoolkit.fem.models.garbage import free_dropped
from oedtoolkit.fem.models.steady import Solution, StationaryMap
from oedtoolkit.fem.priors.unknowns import Prior, Unknowns
from oedtoolkit.fem.sensors.instruments import Placement, PointSensors, on_mesh
from oedtoolkit.fem.sensors.point_values import PointValues
from oedtoolkit.fem.sensors.sampling import sampled_values, sampling_matrix
from oedtoolkit.fem.solve.equation import Equation
from oedtoolkit.fem.solve.pde import PDE
from oedtoolkit.fem.solve.state_solver import StateSolver


class Problem:
    """A PDE, what is unknown in it, where sensors could go and how noisy they are.

    Making one checks the sites and the noise, and compiles the residual. It and its methods are
    collective on the mesh.

    Args:
        pde: The model.
        prior: One prior, or a dict of them; `m` then has an attribute for each name.
        sensors: The candidates, or a dict of them by kind. Sites are numbered in that order.
        noise: One noise for all sensors, or a dict with the same kinds.
        quantities: `quantities(m)` returns a dict of UFL expressions, which `simulate` records as
            the parameters. By default it records every unknown but white noise.
        forecasts: By name, each a `Forecast` or just its function. A design may aim at any of them.

    Attributes:
        sites: All the candidates.
    """

    def __init__(
        self,
        pde: PDE,
        prior: Prior | Mapping[str, Prior],
        sensors: PointSensors | Mapping[str, PointSensors],
        noise: NoiseByKind,
        quantities: Callable[[Any], Mapping[str, Any]] | None = None,
        forecasts: dict[str, Forecast | Integral] | None = None,
    ) -> None:
        kinds = dict(sensors) if isinstance(sensors, Mapping) else {"sensor": sensors}
        if not kinds or not all(isinstance(group, PointSensors) for group in kinds.values()):
            raise InputError("sensors must be PointSensors or SegmentSensors, or a dict of them")
        if not isinstance(pde, PDE):
            raise InputError(f"pde must be a PDE, not a {type(pde).__name__}")
        self.pde, self.prior, self.sensors, self.noise = pde, prior, sensors, noise
        self.quantities, self.mesh = quantities, pde.space.mesh
        free_dropped(self.mesh, pde.petsc_options)
        self.unknowns = Unknowns(self.mesh, prior)
        self.locator = Locator(self.mesh)
        self.equation = Equation(pde, self.unknowns, self.locator)
        self._solver = StateSolver(self.equation, pde.petsc_options)
        self.placements = [self.place(group) for group in kinds.values()]
        self._readers: list[PointValues] = []
        self.sites = self._joined_sites(kinds)
        NoiseModel(self.sites, noise)
        self.forecasts = checked_forecasts(
            forecasts or {}, ["eig", "variance", *self.unknowns.priors]
        )
        self._functionals = {n: Functional(n, f, self.equation) for n, f in self.forecasts.items()}

    def place(self, sensors: PointSensors) -> Placement:
        """Sensors on this problem's mesh, reading its state and unknowns."""
        symbols = self.unknowns.packed(self.unknowns.symbols)
        return sensors.place(self.locator, self.equation.state, symbols)

    def reader(self, placement: Placement) -> PointValues:
        """What placed sensors read at a point w = (u, z)."""
        expression, located, sums, by_point = placement
        return PointValues(expression, self.equation.functions, located, sums, by_point)

    def forward_map(self, placements: Sequence[Placement] | None = None) -> StationaryMap:
        """The map from z to the readings of the candidates, or of other placed sensors."""
        guess = np.zeros(self.equation.size)
        if self.pde.initial_guess is not None:
            guess = nodal_values(self.pde.space, self.pde.initial_guess, "the initial guess")
        if placements:
            readers = [self.reader(placement) for placement in placements]
        else:
            readers = self._readers = [
                kept if kept and kept.lasting else self.reader(placement)
                for placement, kept in zip_longest(self.placements, self._readers)
            ]
        return StationaryMap(self.equation, self._solver, guess, readers)

    def read_instead(self, solution: Any, sensors: PointSensors) -> Solution:
        """A solution that one of this problem's forward maps gave, as other sensors see it."""
        return Solution(self.forward_map([self.place(sensors)]), solution.w)

    def forecast_values(self, solution: Any) -> dict[str, float]:
        """Each forecast at a solution from a forward map; of a logarithmic one, its logarithm."""
        return {name: each.value(solution.w) for name, each in self._functionals.items()}

    def forecast_gradients(self, solution: Any) -> Floats:
        """This rank's columns of the derivative of `forecast_values` in z, (forecasts, n)."""
        return np.array([each.gradient(solution.w) for each in self._functionals.values()])

    def solve(self, **values: Any) -> fem.Function:
        """The state where the named unknowns take these values, and the rest their medians.

        A lone unknown is called `m`. A field takes a constant, a Function or a function of x.
        """
        solution = self.forward_map().at(self.unknowns.parameter(values))
        return assign(fem.Function(self.pde.space, name="u"), solution.state)

    def at_vertices(self, function: fem.Function) -> Floats:
        """A Function at the vertices of `domain`, (vertices, entries)."""
        return sampled_values(function, self._vertices)

    def vertex_sampling(self, name: str, step: int) -> sparse.csr_array:
        """This rank's columns of the map from a field's entries to every `step`-th vertex."""
        field = self.unknowns.functions[name]
        return sampling_matrix(field, field, self.locator.locate(self.domain.vertices[::step]))

    def averaging_weights(self, name: str) -> Floats:
        """This rank's weights for a field's mean over the mesh: its mass matrix's diagonal, scaled.

        Unlike the row sums, these are positive at any degree.
        """
        space = self.unknowns.functions[name].function_space
        mass = Matrix(ufl.inner(ufl.TrialFunction(space), ufl.TestFunction(space)) * ufl.dx)
        diagonal = mass.assemble().diagonal()
        return diagonal / self.mesh.comm.allreduce(diagonal.sum())

    @cached_property
    def _vertices(self) -> Located:
        return self.locator.locate(self.domain.vertices)

    @cached_property
    def domain(self) -> Simplices:
        """The whole mesh as straight simplices, on every rank."""
        return gather_simplices(self.mesh)

    @cached_property
    def mesh_fingerprint(self) -> str:
        """A digest of the cells' shapes and order, by which random fields are keyed."""
        corners = self.domain.vertices[self.domain.cells]
        return hashlib.sha256(corners.tobytes()).hexdigest()[:16]

    def _joined_sites(self, kinds: Mapping[str, PointSensors]) -> Sites:
        ids: list[object] = []
        names: list[str] = []
        widths: list[int] = []
        for (kind, group), placement in zip(kinds.items(), self.placements, strict=True):
            count = len(group.sites)
            ids += group.sites.ids if group.has_ids else range(len(ids), len(ids) + count)
            names += [kind] * count
            widths += [math.prod(placement.expression.ufl_shape)] * count
        points = np.vstack([on_mesh(group.sites.points, self.mesh) for group in kinds.values()])
        terms = SiteTerms.joined([group.sites.terms for group in kinds.values()])
        return Sites(points, ids, names, widths, terms)
