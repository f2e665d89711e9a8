"""The answer: which sensors, and what they are worth."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import counted, listing
from oedtoolkit.core.indices import Index, as_indices
from oedtoolkit.core.noise import NoiseByKind, simplest
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.results.printing import Printable, Sections, TextTable, money, number
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.core.sites import Sites

LABELS = {
    "eig": "expected information gain (nats)",
    "frozen-kl": "frozen-kl utility, which is not an EIG",
}


class Subject(NamedTuple):
    """What a goal is about, as in the first attributes of `Goal`."""

    name: str
    kind: str = "unknowns"
    unit: str = ""
    logarithmic: bool = False


@dataclass(frozen=True, eq=False)
class Goal:
    """A standard deviation before and after the readings: the root of a mean variance.

    Attributes:
        name: A forecast, an unknown, "variance" for all the unknowns, or those of the `parts`.
        kind: "forecast" or "unknowns"; with `parts`, how they combine: "mean" or "worst".
        unit: That of the forecast itself.
        logarithmic: Whether the figures are those of the forecast's natural logarithm.
        mean: A forecast's mean over the samples, in the same scale.
        before: With no sensor, or with just the readings that were given.
        after: With the installed and the new sensors, at `noise`.
        std_error: The Monte Carlo standard error of `after`.
        nominal_after: As `after`, at nominal noise.
        noise: The known noise at which `after` holds; for a design's goal, the worst.
        parts: If it is made of several goals, each in its own units. Its own figures are then
            shares of the standard deviations before.
        weight: A part's, among weights that sum to 1.
    """

    name: str
    kind: str
    unit: str
    logarithmic: bool
    mean: float | None
    before: float
    after: float
    std_error: float
    nominal_after: float
    noise: NoiseByKind = field(repr=False)
    parts: "list[Goal]" = field(default_factory=list)
    weight: float = 1.0

    @property
    def label(self) -> str:
        """What the figures are, with their unit."""
        if self.parts:
            return shares_label(self.name, self.kind)
        return deviation_label(self.name, self.unit, self.logarithmic)

    def sentence(self) -> str:
        """What the design does for this goal."""
        error = f" ± {number(self.std_error, 2)}" if self.std_error > 1e-9 * self.after else ""
        return (
            f"By the engine's estimate, the {self.label} falls from "
            f"{number(self.before)} to {number(self.after)}{error} at "
            f"the worst noise, and to {number(self.nominal_after)} at nominal noise."
        )

    def breakdown(self) -> list[str]:
        """What it does for each part."""
        unequal = len({part.weight for part in self.parts}) > 1
        said = []
        if self.parts and not math.isclose(self.after, self.nominal_after):
            said.append("At the noise that is worst for them together:")
        for part in self.parts:
            weight = f", whose weight is {part.weight:.0%}," if unequal else ""
            change = f"from {number(part.before)} to {number(part.after)}"
            said.append(f"The {part.label}{weight} falls {change}.")
        return said


def deviation_label(name: str, unit: str, logarithmic: bool) -> str:
    """What a goal's standard deviation is of, with its unit."""
    if name == "variance":
        return "standard deviation of the unknowns, as a share of the prior's"
    if logarithmic:
        return f"standard deviation of ln({name})"
    return f"standard deviation of {name}" + (f" ({unit})" if unit else "")


def shares_label(names: str, combine: str) -> str:
    """What the figure of several goals is."""
    which = "largest" if combine == "worst" else "mean"
    return f"{which} share of standard deviation left ({names})"


@dataclass(frozen=True)
class Setback:
    """The worst that the loss of a sensor, a rival study and the noise can do together.

    Attributes:
        figure: What is left: nats, or the goal's standard deviation.
        lost: The index of the sensor whose loss hurts most, if loss was considered.
        rival: The position of the worst among the rivals; None if it is the study itself.
        noise: The known noise at which that is left, if it is the study itself.
    """

    figure: float
    lost: Index | None
    rival: int | None
    noise: NoiseByKind | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, eq=False, repr=False)
class Design(Printable):
    """A set of sensors, with an engine's estimate of its expected information gain in nats.

    Attributes:
        sites: All the candidates, with the noise and the terms that the request gave them.
        indices: The chosen sites. A search lists them in ascending order.
        ids: Their ids, in the same order.
        points: Their coordinates, (k, dim); dim is 0 if the sites have none.
        installed: The sites that were there already. They count in the gain, and are not in
            `indices`.
        eig: The gain at the worst noise, with every sensor working.
        std_error: The Monte Carlo standard error of `eig`; NaN from a single sample.
        nominal_eig: The gain at nominal noise.
        worst_noise: The known noise at which the gain is `eig`, with a σ for every candidate.
        criterion: The name of the criterion that was asked for.
        value: That criterion's own worst case, which is `eig` for the default, and minus the
            variance for a goal. It allows for the `setback`.
        cost: The price of the chosen sites and occasions, if the sites all have one.
        goal: The variance that was minimised, if one was.
        setback: The worst case over lost sensors and rival studies, if those were asked for.
        nuisance: The unknowns that the gain is not about.
        given: The sites that were read beforehand. The gain is what the others add to them.
        readings: Their values, as `Observations.with_gaps`.
        eig_bounds: If simulations could only put `eig` in a wide range, the ends of that.
        experiments: The experiments in which the sensors are read; none for a single PDE.
        times: The times at which they are read; none for a steady problem.
    """

    sites: Sites
    indices: list[Index]
    ids: list[str]
    points: Floats
    installed: list[Index]
    eig: float
    std_error: float
    nominal_eig: float
    worst_noise: NoiseByKind
    criterion: str
    value: float
    cost: float | None = None
    goal: Goal | None = None
    setback: Setback | None = None
    nuisance: list[str] = field(default_factory=list)
    given: list[Index] = field(default_factory=list)
    readings: list[float] = field(default_factory=list)
    eig_bounds: tuple[float, float] | None = None
    experiments: list[str] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in ("indices", "installed", "given"):
            object.__setattr__(self, name, as_indices(getattr(self, name), self.sites).tolist())
        worst = self.sites.replace(noise=self.worst_noise).noise
        object.__setattr__(self, "worst_noise", simplest(worst or {}))

    @property
    def occasions(self) -> Occasions:
        """Its experiments and times together."""
        return Occasions(tuple(self.experiments), tuple(self.times))

    @property
    def in_hand(self) -> Observations | None:
        """The readings that were given."""
        return Observations(self.sites, self.given, self.readings) if self.given else None

    def same_as(self, other: "Design") -> bool:
        """Whether it reads the same sites on the same occasions."""
        return (self.indices, self.occasions) == (other.indices, other.occasions)

    def schedule(self) -> list[str]:
        """On which of the possible occasions the sensors are read, in words."""
        possible, said = self.sites.schedule.occasions, []
        for noun, chosen, count in [
            ("in {} experiment", self.experiments, len(possible.experiments)),
            ("at {} time", [f"{time:.10g}" for time in self.times], len(possible.times)),
        ]:
            if chosen:
                share = f"{len(chosen)} of the {count}" if len(chosen) < count else f"all {count}"
                names = listing(chosen, 40 if len(chosen) < count else 8)
                which = noun.format(share) + "s" if count > 1 else noun.format("the")
                said.append(f"The sensors are read {which}: {names}.")
        taken = self.sites.site_of_reading[self.sites.schedule.on(self.occasions)]
        if idle := [self.sites.ids[site] for site in np.setdiff1d(self.indices, taken).astype(int)]:
            said.append(f"On these occasions nothing is read at {listing(idle)}.")
        return said

    def columns(self) -> dict[str, list[Any]]:
        """The new sensors' ids, kinds, coordinates and costs, with every digit."""
        columns: dict[str, list[Any]] = {"id": self.ids, "index": self.indices}
        if len(set(self.sites.kinds)) > 1:
            columns["kind"] = [self.sites.kinds[site] for site in self.indices]
        columns |= dict(zip("xyz", self.points.T.tolist(), strict=False))
        if self.cost is not None and self.indices:
            columns["cost"] = self.sites.terms.cost[self.indices].tolist()
        return columns

    def occasion_columns(self) -> dict[str, list[Any]]:
        """The chosen experiments and times, for a crew that takes just a table into the field."""
        possible = self.sites.schedule.occasions
        return {
            name: ["; ".join(map(str, chosen))] * len(self.ids)
            for name, chosen, every in zip(possible._fields, self.occasions, possible, strict=True)
            if 0 < len(chosen) < len(every)
        }

    def table(self, columns: dict[str, list[Any]]) -> TextTable:
        """Some `columns` about the new sensors, rounded for reading, less any that say nothing."""
        points = self.sites.points
        # Four digits of the domain's size tell sites apart, wherever its origin is.
        extent = (
            np.ptp(points, axis=0).max(initial=0) or min(abs(points).max(initial=0), 1e3) or 1.0
        )
        decimals = max(0, 3 - math.floor(math.log10(extent)))
        styles: dict[str, Any] = {"cost": money, "worth": number}
        styles |= dict.fromkeys("xyz", lambda x: f"{round(x, decimals) or 0.0:.{decimals}f}")
        cells = {name: list(map(styles.get(name, str), x)) for name, x in columns.items()}
        if self.sites.numbered:
            cells.pop("index", None)
        unit = cells.pop("worth_unit", [""])[:1]
        cells = {name: column for name, column in cells.items() if any(column) or name == "id"}
        header = [f"worth ({unit[0]})" if name == "worth" else name for name in cells]
        return TextTable(header, list(zip(*cells.values(), strict=True)))

    def estimates(self, **others: "Design") -> TextTable:
        """The engine's figures for this design, and for others by name."""
        rows = []
        for name, design in {"this design": self, **others}.items():
            error = "" if math.isnan(design.std_error) else f" ± {design.std_error:.3f}"
            rows.append([name, f"{design.eig:.3f}{error}", f"{design.nominal_eig:.3f}"])
        header = ["the engine's estimate of EIG (nats)", "worst noise", "nominal noise"]
        return TextTable(header, rows)

    def remarks(self, contradicted: Collection[str] = ()) -> list[str]:
        """What else there is to say of it, less any of "gain", "goal", "parts" and "setback"."""
        said = self.schedule()
        if self.goal and "goal" not in contradicted:
            said += [self.goal.sentence(), *self.goal.breakdown() * ("parts" not in contradicted)]
        if self.eig_bounds and "gain" not in contradicted:
            low, high = self.eig_bounds
            said.append(
                f"The engine's simulations bound its EIG only to {low:.2f} to {high:.2f} nats."
            )
        if (setback := self.setback) and "setback" not in contradicted:
            causes = []
            if setback.lost is not None:
                causes.append(f"sensor {self.sites.ids[setback.lost]} is lost")
            if setback.rival is not None:
                causes.append(f"rival {setback.rival + 1} is the right study")
            cause = " and ".join(causes) or "the study itself is right, and no rival"
            label = self.goal.label if self.goal else LABELS.get(self.criterion, self.criterion)
            figure = number(setback.figure)
            said.append(f"At worst, if {cause}, the engine puts the {label} at {figure}.")
        elif self.criterion == "frozen-kl":
            said.append(f"Its worst-case frozen-kl is {self.value:.3f}, which is not an EIG.")
        if self.nuisance:
            said.append(f"The gain leaves out what is learned of {', '.join(self.nuisance)}.")
        if self.given:
            said.append(
                f"The gain is what is added to {counted(len(self.given), 'sensor')} already read."
            )
        if self.installed:
            said.append("The gain includes that of the sensors that are installed.")
        if self.cost is not None and self.indices:
            more = bool(self.cost > (1 + 1e-9) * self.sites.terms.cost[self.indices].sum())
            said.append(f"The new sensors{' and the occasions' * more} cost {money(self.cost)}.")
        return said

    def sections(self) -> Sections:
        return [self.table(self.columns()), self.estimates(), *self.remarks()]
