"""What a study is about, and how it was made."""

from dataclasses import dataclass, field

from oedtoolkit.core.errors import InputError, check_choice, counted, listing
from oedtoolkit.core.indices import Index
from oedtoolkit.core.model import ForecastScale, UnknownKind
from oedtoolkit.core.request import CRITERIA, Request


@dataclass(frozen=True)
class ZoneMap:
    """An unknown's zones: their names, and which of them each fine vertex is in, or −1."""

    names: list[str]
    at_vertices: list[int]


@dataclass(frozen=True)
class Contents:
    """What a study's blocks are about.

    Attributes:
        unknowns: Each one's kind, by name.
        forecasts: By name, in the order of their blocks.
        given: The sites that had been read.
        readings: Their values, as `Observations.with_gaps`.
        fine_vertices: Those of the domain at which fields are mapped; see `maps`.
        coarse_vertices: Those at which every sample keeps a field's covariance with the readings.
        linked: The size of each unknown that the prior correlates with another.
        zones: Those of each unknown that has any.
        on_facets: The fields that live on facets.
    """

    unknowns: dict[str, UnknownKind] = field(default_factory=dict)
    forecasts: dict[str, ForecastScale] = field(default_factory=dict)
    given: list[Index] = field(default_factory=list)
    readings: list[float] = field(default_factory=list)
    fine_vertices: list[int] = field(default_factory=list, repr=False)
    coarse_vertices: list[int] = field(default_factory=list, repr=False)
    linked: dict[str, int] = field(default_factory=dict, repr=False)
    zones: dict[str, ZoneMap] = field(default_factory=dict, repr=False)
    on_facets: list[str] = field(default_factory=list, repr=False)

    @property
    def estimable(self) -> list[str]:
        """The unknowns that have a variance: that of white noise depends on the mesh."""
        return [name for name, kind in self.unknowns.items() if kind != "white noise"]

    def check(self, request: Request) -> None:
        """Refuse a criterion, goal or nuisance that such a study cannot serve."""
        criterion, goals, nuisance = request.criterion or "eig", request.goals, request.nuisance
        check_choice(criterion, CRITERIA, "criterion")
        for name in nuisance:
            check_choice(name, self.unknowns, "a nuisance")
        if nuisance and set(nuisance) == set(self.unknowns):
            raise InputError(f"every unknown is a nuisance ({listing(nuisance)}): leave one out")
        wanted = [name for name in self.estimable if name not in nuisance]
        possible = ["eig", *["variance"] * bool(wanted), *wanted, *self.forecasts]
        for goal in goals:
            check_choice(goal, possible, "goal")
        if criterion == "frozen-kl" and (goals or nuisance or self.given):
            raise InputError("the criterion 'frozen-kl' takes no goal, nuisance or given readings")


@dataclass(frozen=True)
class Provenance:
    """How a study was made.

    Attributes:
        at: Where the samples were linearised: "prior", "map" or "posterior"; or "outside", by
            another simulator.
        seed: The seed of the draws.
        failed: The draws that were left out because their PDE had no solution.
        solves: Linear PDE solves, counting each right-hand side.
        mesh: A fingerprint of the mesh, whose cell order keys the draws.
        tolerance: The nats a sensor that low-rank factors may lose.
        versions: Those of the libraries that made it.
        inputs: A fingerprint of each file that it was made from, and the settings.
        overruled: Whether real solves contradicted the design that it was made for.
        exact: Whether the problem is linear, and its one sample stands for every draw.
        notes: What a plan should say of its inputs, such as what was left out of them.
    """

    at: str = "prior"
    seed: int = 0
    failed: int = 0
    solves: int = 0
    mesh: str = ""
    tolerance: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    overruled: bool = False
    exact: bool = False
    notes: list[str] = field(default_factory=list)

    def origin(self, samples: int) -> str:
        """Such as "128 samples at the prior"."""
        if self.at == "outside":
            return f"{counted(samples, 'Jacobian')} of an outside model"
        return f"{counted(samples, 'sample')} at the {self.at}"
