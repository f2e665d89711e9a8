"""The arguments that several commands share, and how their text is read."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.noise import Between, NoiseChange

# The groups of `--help`.
LIMITS, GOAL, NOISE, VERIFICATION = "Sensors and limits", "Goal", "Noise", "Verification"
ENGINE, FILES, COLUMNS = "Engine", "Files", "Reading tables"

_ALIKE = (
    "id values coordinates decimal encoding crs method engine at samples times experiments goal "
    "nuisance criterion noise sites installed forbidden min_spacing max_cost max_solves "
    "jacobian covariance forecasts"
)
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in _ALIKE.split()}
_FLAGS |= {"time": "--time-column", "experiment": "--experiment-column", "sheet": "FILE.xlsx:SHEET"}
_ARGUMENT = re.compile(
    r"""(?<!\w)(['"]).*?\1(?!\w)|(?<!\S)(?P<name>\w+)=(?:(?P<value>'.*?')|(?=[ ,.;:]|$))"""
)


def option(group: str, text: str, metavar: str | None = None, flag: str = "", **more: Any) -> Any:
    """An option in one of the groups. Without a `flag`, it is named after its parameter."""
    return Option(*[flag] * bool(flag), help=text, metavar=metavar, rich_help_panel=group, **more)


_PROBLEM = (
    "subsurface, bvp, darcy, source, plume, pumping, or a Python file with build(comm, **settings)"
)
_MADE = "A saved study, dataset or surrogate, a PEST case (.pst), an ensemble's table"
ProblemName = Annotated[str, Argument(metavar="PROBLEM", help=f"One of {_PROBLEM}.")]
SourceName = Annotated[str, Argument(metavar="PROBLEM", help=f"{_MADE}, or {_PROBLEM}.")]

Layout = Annotated[str, option(LIMITS, "A layout: ids with commas, or a table of them.", "IDS")]
Installed = Annotated[str, option(LIMITS, "Sensors that are there already.", "IDS")]
Experiments = Annotated[
    str | None, option(LIMITS, "How many to choose, or their names.", "N|NAMES")
]
Times = Annotated[
    str | None, option(LIMITS, "How many to choose, or a list such as 0.5,2 or 2.0.", "N|TIMES")
]
OccasionCosts = Annotated[
    list[str] | None, option(LIMITS, "Of each; or NAME=COST, or t=TIME=COST.", "COST")
]

_GOAL = "eig, variance, a forecast or an unknown. Repeat it for several, as NAME or NAME=WEIGHT."
GoalNames = Annotated[list[str] | None, option(GOAL, _GOAL, "NAME")]
Combine = Annotated[str, option(GOAL, "For several goals: their mean, or the worst.", "mean|worst")]
Nuisance = Annotated[str, option(GOAL, "Unknowns that are of no interest.", "NAMES")]
CriterionName = Annotated[str, option(GOAL, "eig or frozen-kl.", "NAME")]
SensorLoss = Annotated[
    bool, option(GOAL, "Allow for the loss of any one sensor.", flag="--sensor-loss")
]
Rivals = Annotated[
    list[Path] | None, option(GOAL, "Take the worst case over this study too.", "STUDY", "--rival")
]

NoiseStd = Annotated[str | None, option(NOISE, "Change σ: such as 0.1, or 0.05:0.15.", "STD")]
CorrelationLength = Annotated[
    str | None, option(NOISE, "Change it: 0.3, 0.1:2, one an axis with commas, or none.", "LENGTH")
]
CorrelationTime = Annotated[str | None, option(NOISE, "Change it: 0.3, 0.1:2, or none.", "TIME")]
Nugget = Annotated[float | None, option(NOISE, "Change the share of it that is independent.")]

Verify = Annotated[bool, option(VERIFICATION, "Check the design with real solves.")]
VerifySamples = Annotated[
    int | None, option(VERIFICATION, "A fixed number of draws for it.", min=128)
]
Importance = Annotated[
    bool, option(VERIFICATION, "Use importance sampling in any case.", flag="--importance")
]

Samples = Annotated[
    int | None, option(ENGINE, "Prior draws.", min=1, show_default="128; 8,192 raw simulations")
]
At = Annotated[
    str | None, option(ENGINE, "Linearise at prior or map points.", show_default="prior")
]
MaxSolves = Annotated[
    int | None, option(ENGINE, "A cap on real solves, and on a posterior's.", min=1)
]
InferenceMethod = Annotated[str, option(ENGINE, "For readings: auto, laplace or sampling.")]
Seed = Annotated[int, option(ENGINE, "Keys every random draw.", min=0)]
Settings = Annotated[
    list[str] | None, option(ENGINE, "A setting for build.", "NAME=VALUE", "--set")
]
RanksPerSolve = Annotated[int, option(ENGINE, "How many ranks share one mesh.", min=1)]
Device = Annotated[str, option(ENGINE, "Where a surrogate runs: auto, cpu, cuda or cuda:N.")]

Folder = Annotated[Path | None, option(FILES, "Where to write the results.", "DIR")]
Force = Annotated[bool, option(FILES, "Replace earlier results.", flag="--force")]
AllowMisfit = Annotated[
    bool, option(FILES, "Go on with readings that do not fit.", flag="--allow-misfit")
]

GisPath = Annotated[Path | None, option(FILES, "A .gpkg or .geojson file of the sites.", "FILE")]
Crs = Annotated[
    str | None, option(FILES, "The coordinate system of x and y, such as EPSG:32615.", "CODE")
]

IdColumn = Annotated[str | None, option(COLUMNS, "The column of ids.", "COLUMN", "--id")]
ValueColumns = Annotated[str | None, option(COLUMNS, "The columns of readings.", "COLUMNS")]
TimeColumn = Annotated[str | None, option(COLUMNS, "The column of times.", "COLUMN")]
ExperimentColumn = Annotated[str | None, option(COLUMNS, "The column of experiments.", "COLUMN")]
Coordinates = Annotated[str | None, option(COLUMNS, "Those of a table of sites.", "COLUMNS")]
Decimal = Annotated[str | None, option(COLUMNS, "The decimal mark, if it is in doubt.")]
Encoding = Annotated[str | None, option(COLUMNS, "If not UTF-8, UTF-16 or Windows-1252.")]


def with_flags(message: str) -> str:
    """An error's advice, with flags in place of Python's arguments. Quoted text is left alone."""

    def flag(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"] or ""
        if name not in _FLAGS or _FLAGS[name] in message:
            return found[0]
        return f"{_FLAGS[name]} {value}".strip()

    return _ARGUMENT.sub(flag, message)


def names(text: str | None) -> list[str]:
    """The items of a list that is separated by commas."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def occasions(
    experiments: str | None, times: str | None, costs: list[str] | None = None
) -> dict[str, Any]:
    """The options of a `Request` that --experiments, --times and --occasion-cost stand for."""
    options: dict[str, Any] = {}
    if experiments is not None:
        options["experiments"] = int(experiments) if experiments.isdecimal() else names(experiments)
    if times is not None:
        listed = [_number(each, "--times") for each in names(times)]
        options["times"] = int(times) if times.isdecimal() else listed
    if costs and len(costs) == 1 and "=" not in costs[0]:
        options["occasion_costs"] = _number(costs[0], "--occasion-cost")
    elif costs:
        options["occasion_costs"] = {
            _number(name[2:], "--occasion-cost") if name.startswith("t=") else name: cost
            for name, cost in by_name(costs, "--occasion-cost").items()
        }
    return options


def goals(texts: list[str] | None) -> str | dict[str, float]:
    """A request's `goal`. A single one has no weight, so its name may hold any character."""
    if len(texts := texts or ["eig"]) == 1:
        return texts[0]
    return by_name([text if "=" in text else f"{text}=1" for text in texts], "--goal")


def by_name(
    texts: list[str] | None, flag: str, default: str = "", kind: type = float
) -> dict[str, Any]:
    """The numbers of a repeated option, NAME=NUMBER. A bare number has the `default` name."""
    pairs = [text.rpartition("=") for text in texts or ()]
    numbers = {name or default: _number(number, flag, kind) for name, _, number in pairs}
    if "" in numbers:
        raise InputError(f"{flag} needs NAME=NUMBER each time, in {', '.join(texts or ())}")
    if len(numbers) < len(pairs):
        raise InputError(f"{flag} has a name more than once, in {', '.join(texts or ())}")
    return numbers


def _number(text: str, flag: str, kind: type = float) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"{flag} needs a {'whole ' * (kind is int)}number, not {text!r}") from None


def noise_change(
    std: str | None, lengths: str | None, nugget: float | None, time: str | None = None
) -> NoiseChange | None:
    """What the options for noise change. Each changes only what it names."""
    from oedtoolkit.core.noise import NoiseChange

    changes: dict[str, Any] = {} if nugget is None else {"nugget": nugget}
    if std is not None:
        changes["std"] = _setting(std, "--noise")
    if lengths is not None:
        listed = [] if lengths.casefold() == "none" else names(lengths)
        changes["correlation_length"] = [
            _setting(x, "--correlation-length") for x in listed
        ] or None
    if time is not None:
        changes["correlation_time"] = (
            None if time.casefold() == "none" else _setting(time, "--correlation-time")
        )
    return NoiseChange(**changes) if changes else None


def _setting(text: str, flag: str) -> float | Between:
    from oedtoolkit.core.noise import Between

    try:
        low, *high = map(float, text.split(":", 1))
    except ValueError:
        raise InputError(f"{flag} takes a number or LOW:HIGH, not {text!r}") from None
    return Between(low, *high) if high else low
