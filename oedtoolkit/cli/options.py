"""The arguments that several commands share, and how their text is read."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.noise import Between, Noise

_PROBLEM = "subsurface, bvp, darcy, or a Python file with build(comm, **settings)"

ProblemName = Annotated[str, Argument(metavar="PROBLEM", help=f"One of {_PROBLEM}.")]
SourceName = Annotated[
    str, Argument(metavar="PROBLEM", help=f"A saved study or surrogate, or {_PROBLEM}.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting for build().")
]
RanksPerSolve = Annotated[
    int, Option(min=1, help="How many ranks share one mesh. The groups share the samples.")
]
Seed = Annotated[int, Option(min=0, help="Keys every random draw.")]
Samples = Annotated[
    int | None, Option(min=1, help="Draws from the prior.  [default: 128; 8,192 raw simulations]")
]
At = Annotated[
    str | None, Option(help="Linearise at prior draws or at map points.  [default: prior]")
]
CriterionName = Annotated[str, Option("--criterion", help="eig or frozen-kl.")]
Installed = Annotated[str, Option(metavar="IDS", help="Sensors already there, outside the budget.")]
GoalName = Annotated[
    str, Option("--goal", help="eig, variance, or the name of a forecast or an unknown.")
]
Nuisance = Annotated[str, Option(metavar="NAMES", help="Unknowns that are of no interest.")]
SensorLoss = Annotated[
    bool, Option("--sensor-loss", help="Take the worst case over the loss of any one sensor.")
]
Rivals = Annotated[
    list[Path] | None,
    Option("--rival", metavar="STUDY", help="Take the worst case over this saved study too."),
]
Folder = Annotated[Path | None, Option("--out", metavar="DIR", help="Where to write the results.")]
Force = Annotated[bool, Option("--force", help="Replace earlier results.")]
Device = Annotated[str, Option(help="Where a surrogate runs: auto, cpu or cuda.")]

NoiseStd = Annotated[
    str | None,
    Option("--noise", metavar="STD", help="Replace the noise: σ, such as 0.1 or 0.05:0.15."),
]
CorrelationLength = Annotated[
    str | None,
    Option(
        metavar="LENGTH", help="With --noise: such as 0.3 or 0.1:2, or one an axis with commas."
    ),
]
Nugget = Annotated[float, Option(help="With --noise: the share of it that is independent.")]

IdColumn = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="The table's column of ids.")
]
Coordinates = Annotated[
    str | None, Option(metavar="COLUMNS", help="The table's coordinates, for a surrogate.")
]
ValueColumns = Annotated[
    str | None, Option("--values", metavar="COLUMNS", help="The table's columns of readings.")
]
Decimal = Annotated[str | None, Option(help="The table's decimal mark, if it is in doubt.")]
Encoding = Annotated[str, Option(help="The table's encoding.")]


def names(text: str | None) -> list[str]:
    """The items of a list that is separated by commas."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def stated_noise(std: str | None, correlation_length: str | None, nugget: float) -> Noise | None:
    """The noise given by --noise, --correlation-length and --nugget, if any."""
    from oedtoolkit.core.noise import Noise

    if std is None:
        if correlation_length or nugget:
            raise InputError("--correlation-length and --nugget go with --noise")
        return None
    lengths = [_setting(length, "--correlation-length") for length in names(correlation_length)]
    return Noise(_setting(std, "--noise"), lengths or None, nugget)


def _setting(text: str, option: str) -> float | Between:
    from oedtoolkit.core.noise import Between

    try:
        low, *high = map(float, text.split(":", 1))
    except ValueError:
        raise InputError(f"{option} takes a number or LOW:HIGH, not {text!r}") from None
    return Between(low, *high) if high else low
