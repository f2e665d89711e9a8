"""A Bayesian inverse problem with candidate sensors, as the user states it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dolfinx.mesh import Mesh

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.noise import NoiseByKind, simplest
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.models.discretization import Discretization
from oedtoolkit.fem.models.forecasts import Forecast, Integral
from oedtoolkit.fem.models.model import FemModel
from oedtoolkit.fem.models.series import TimeSeries
from oedtoolkit.fem.priors.unknowns import Prior
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE, TransientPDE


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """A PDE, what is unknown in it, where sensors could go and how noisy they are.

    Making one checks all of that, so that a mistake is found on the line that holds it. It and its
    methods are collective on the mesh. `dataclasses.replace` gives a variant.

    Attributes:
        pde: The equation, steady or transient; or a dict of them by name, for experiments that
            share the unknowns and the mesh.
        prior: One prior, or a dict of them; `m` then has an attribute for each name.
        sensors: The candidates, or a dict of them by kind. Sites are numbered in that order.
        noise: One noise for all sensors, or a dict with the same kinds.
        quantities: `quantities(m)` returns a dict of UFL expressions, which `simulate` records as
            the parameters. By default it records every unknown but white noise.
        forecasts: By name, each a `Forecast` or just its function. A design may aim at any of them.
    """

    pde: PDE | TransientPDE | Mapping[str, PDE | TransientPDE]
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
        pdes = _by_name(self.pde)
        discrete = Discretization(pdes, self.prior, kinds, self.noise, self.forecasts or {})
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
        """The mesh on which the PDE is solved."""
        return self._discrete.mesh

    def model(self) -> FemModel:
        """What the engines work on. It sees the values that Functions and Constants have now."""
        return FemModel(self._discrete, self.sites, self._discrete.layout)

    def solve(self, **values: Any) -> Any:
        """The state where the named unknowns take these values, and the rest their medians.

        A lone unknown is called `m`. A field takes a constant, a Function or a function of x.
        Zones take an array, or a dict by name.

        Returns:
            A Function, or a `TimeSeries` if the PDE is transient; for experiments, a dict of those.
        """
        model = self.model()
        z, states = model.prior.parameter(values), {}
        for name, part in model.parts.items():
            series = TimeSeries(part, model.solve(name, z))
            last = series.at(series.times[-1])  # So that a run which fails does so now.
            states[name] = series if part.experiment.steps else last
        return states.get("", states)


def _by_name(stated: Any) -> dict[str, PDE | TransientPDE]:
    if isinstance(stated, PDE | TransientPDE):
        return {"": stated}
    if not isinstance(stated, Mapping) or not stated:
        raise InputError(
            f"pde must be a PDE, a TransientPDE or a dict of them, not a {type(stated).__name__}"
        )
    for name, pde in stated.items():
        if not isinstance(name, str) or not name or name != name.strip():
            raise InputError(
                f"{name!r} cannot name an experiment: use text with no space around it"
            )
        if not isinstance(pde, PDE | TransientPDE):
            raise InputError(f"the experiment {name!r} is a {type(pde).__name__}, not a PDE")
        if pde.space.mesh is not next(iter(stated.values())).space.mesh:
            raise InputError(f"the experiment {name!r} is on another mesh than the first")
    return dict(stated)
