"""A Bayesian inverse problem with candidate sensors, as the user states it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dolfinx import fem
from dolfinx.mesh import Mesh

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.noise import NoiseByKind, simplest
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.forms.assembly import assign
from oedtoolkit.fem.models.discretization import Discretization
from oedtoolkit.fem.models.forecasts import Forecast, Integral
from oedtoolkit.fem.models.steady import SteadyModel
from oedtoolkit.fem.priors.unknowns import Prior
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A PDE, what is unknown in it, where sensors could go and how noisy they are.

    Making one checks all of that, so that a mistake is found on the line that holds it. It and its
    methods are collective on the mesh. `dataclasses.replace` gives a variant.

    Attributes:
        pde: The equation.
        prior: One prior, or a dict of them; `m` then has an attribute for each name.
        sensors: The candidates, or a dict of them by kind. Sites are numbered in that order.
        noise: One noise for all sensors, or a dict with the same kinds.
        quantities: `quantities(m)` returns a dict of UFL expressions, which `simulate` records as
            the parameters. By default it records every unknown but white noise.
        forecasts: By name, each a `Forecast` or just its function. A design may aim at any of them.
    """

    pde: PDE
    prior: Prior | Mapping[str, Prior]
    sensors: PointSensors | Mapping[str, PointSensors]
    noise: NoiseByKind
    quantities: Callable[[Any], Mapping[str, Any]] | None = None
    forecasts: dict[str, Forecast | Integral] | None = None
    _discrete: Discretization = field(init=False)

    def __post_init__(self) -> None:
        kinds = self.sensors if isinstance(self.sensors, Mapping) else {"sensor": self.sensors}
        if not kinds or not all(isinstance(group, PointSensors) for group in kinds.values()):
            raise InputError("sensors must be PointSensors or SegmentSensors, or a dict of them")
        if not isinstance(self.pde, PDE):
            raise InputError(f"pde must be a PDE, not a {type(self.pde).__name__}")
        discrete = Discretization(self.pde, self.prior, kinds, self.noise, self.forecasts or {})
        object.__setattr__(self, "_discrete", discrete)
        # The sites' copy knows which σ is whose, so it can be given to a selection of them.
        if (own := discrete.sites.noise) and isinstance(self.noise, Mapping):
            object.__setattr__(self, "noise", own)
        elif own and len(own) == 1:
            object.__setattr__(self, "noise", simplest(own))

    def __repr__(self) -> str:
        unknowns = listing(self._discrete.unknowns.kinds)
        return f"Problem(unknowns {unknowns}; {self.sites})"

    @property
    def sites(self) -> Sites:
        """All the candidates, with their noise."""
        return self._discrete.sites

    @property
    def mesh(self) -> Mesh:
        """The PDE's."""
        return self.pde.space.mesh

    def model(self) -> SteadyModel:
        """What the engines work on. It sees the values that Functions and Constants have now."""
        return SteadyModel(self._discrete, self.sites, self._discrete.placements)

    def solve(self, **values: Any) -> fem.Function:
        """The state where the named unknowns take these values, and the rest their medians.

        A lone unknown is called `m`. A field takes a constant, a Function or a function of x.
        """
        model = self.model()
        solution = model.at(model.prior.parameter(values))
        return assign(fem.Function(self.pde.space, name="u"), solution.state)
