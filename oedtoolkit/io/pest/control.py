"""A PEST control file, in the classic form or in that of PEST++ with keywords and other files."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.sites import repeated
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.pest.text import beside, items, lines_of, number, text_of

# Each section's fields in the order of a classic line, with the other names of external columns.
_FIELDS = {
    "parameter data": {
        "parnme": "name",
        "partrans": "transform",
        "parchglim": None,
        "parval1": None,
        "parlbnd": "lower_bound",
        "parubnd": "upper_bound",
        "pargp": "group",
    },
    "observation data": {"obsnme": "name", "obsval": None, "weight": "weight", "obgnme": "group"},
}
_OPTION = re.compile(r"(\w+)\s*\(([^)]*)\)")
# PEST++ has several names for some options.
_OPTION_NAMES = {
    "predictions": "forecasts",
    "parameter_covariance": "parcov",
    "parcov_filename": "parcov",
    "observation_covariance": "obscov",
    "obscov_filename": "obscov",
    "base_jacobian_filename": "base_jacobian",
}
_INEQUALITY_GROUPS = ("l_", "less", "g_", "greater")
_MISSING = ("", "nan", "na", "n/a")
REGULARISED = (
    "Prior information and regularisation groups are left out: the prior takes their place."
)

type _Sections = dict[str, dict[str, str]]
"""The lines of each section, by where they are."""


class Parameter(NamedTuple):
    """Its `std` is the one that is stated, after any transform; NaN if there is none."""

    transform: str
    lower: float
    upper: float
    group: str
    std: float


class Observation(NamedTuple):
    """Its `std` is the one that is stated, or else 1/weight; NaN if there is neither."""

    weighted: bool
    group: str
    std: float


@dataclass(frozen=True)
class Control:
    """All names are in lower case.

    Attributes:
        observations: Without those of regularisation groups, which are not measurements.
        options: The values of each of PEST++'s keywords, under its usual name.
        regularised: Whether there were such groups, or equations of prior information.
    """

    path: Path
    parameters: dict[str, Parameter]
    observations: dict[str, Observation]
    options: dict[str, list[str]]
    regularised: bool

    @property
    def adjustable(self) -> dict[str, Parameter]:
        """The parameters that are neither fixed nor tied."""
        return {name: x for name, x in self.parameters.items() if x.transform in ("none", "log")}

    @property
    def forecasts(self) -> list[str]:
        """The observations that are named as such."""
        return list(dict.fromkeys(map(str.lower, self.options.get("forecasts", ()))))

    def notes(self, forecasts: Sequence[str]) -> list[str]:
        """What a plan should say of weights that do not count as PEST counts them."""
        weighted = {name: x for name, x in self.observations.items() if x.weighted}
        groups = {x.group for name, x in weighted.items() if name not in forecasts}
        notes = [REGULARISED] if self.regularised else []
        if named := [name for name in forecasts if name in weighted]:
            notes.append(f"Forecasts are not measured, so no weight counts for {listing(named)}.")
        if named := sorted(group for group in groups if group.startswith(_INEQUALITY_GROUPS)):
            notes.append(
                f"The observations in {listing(named)} count as measurements. If they are "
                "inequalities, as PEST++ takes them to be, give them no weight."
            )
        return notes

    def file(self, option: str) -> Path | None:
        """The one that an option names."""
        return beside(self.path, named[0]) if (named := self.options.get(option)) else None

    def variances(self) -> list[float]:
        """The adjustable parameters' prior variances, in log10 for those that are transformed.

        PEST's derivatives are in its own parameters, so their scale and offset play no part.
        """
        span = number((self.options.get("par_sigma_range") or ["4"])[0], self.path)
        if not span > 0:
            raise InputError(f"{self.path}: par_sigma_range must be positive, not {span:g}")
        variances = []
        for name, (transform, lower, upper, _, std) in self.adjustable.items():
            if not std > 0:  # PEST++ takes zero or less to mean none.
                if not (0 if transform == "log" else -math.inf) < lower < upper < math.inf:
                    raise InputError(
                        f"{self.path}: the bounds {lower:g} and {upper:g} give {name!r} no prior. "
                        "They must increase, and be positive for a log transform"
                    )
                std = (math.log10(upper / lower) if transform == "log" else upper - lower) / span
            variances.append(std**2)
        return variances


def read_control(path: FilePath) -> Control:
    """The parts of a control file that bear on the worth of data."""
    path = Path(path)
    sections, options = _sections(path)
    parameters = [_parameter(*row) for row in _rows(path, sections, "parameter data")]
    observations = [_observation(*row) for row in _rows(path, sections, "observation data")]
    names = {"parameters": [x for x, _ in parameters], "observations": [x for x, _ in observations]}
    _check_names(path, names, sections)
    measured = {name: x for name, x in observations if not x.group.startswith("regul")}
    _refuse_noise_matrices(
        path, sections, options, {x.group for x in measured.values() if x.weighted}
    )
    equations = sections["prior information"] or sections["prior information external"]
    regularised = bool(equations) or len(measured) < len(observations)
    return Control(path, dict(parameters), measured, options, regularised)


def _sections(path: Path) -> tuple[_Sections, dict[str, list[str]]]:
    """And the options, from ++ lines anywhere or from the section of keywords."""
    lines, section = lines_of(path), ""
    if not next(iter(lines.values()), "").lower().startswith("pcf"):
        raise InputError(f"{path} is not a PEST control file: it does not start with pcf")
    sections: _Sections = defaultdict(dict)
    stated: list[tuple[str, list[str]]] = []
    for where, line in lines.items():
        if line.startswith("*"):
            section = " ".join(line[1:].lower().split())
        elif line.startswith("++"):
            stated += [(key, items(values)) for key, values in _OPTION.findall(line)]
            if line.count("(") > line.count(")"):
                raise InputError(f"{where}: an option must end with its bracket, on the same line")
        elif section == "control data keyword":
            stated.append((items(line)[0], items(line)[1:]))
        else:
            sections[section][where] = line
    options: dict[str, list[str]] = {}
    for key, values in stated:
        options.setdefault(_OPTION_NAMES.get(key.lower(), key.lower()), []).extend(values)
    return sections, options


def _rows(path: Path, sections: _Sections, section: str) -> Iterator[tuple[dict[str, str], str]]:
    """Each parameter's or observation's fields by name, and where they are."""
    fields = _FIELDS[section]
    for where, line in sections[section].items():
        cells = items(line.lower())
        if len(cells) >= len(fields):
            yield dict(zip(fields, cells, strict=False)), where
        elif section != "parameter data" or len(cells) != 2:  # A pair names a tied one's parent.
            raise InputError(f"{where}: expected {' '.join(fields).upper()}, not {line[:80]!r}")
    for line in sections[f"{section} external"].values():
        yield from _external_rows(path, line, fields)


def _external_rows(
    path: Path, line: str, fields: dict[str, str | None]
) -> Iterator[tuple[dict[str, str], str]]:
    name = items(line)[0]
    rest = line.partition(name)[2].lstrip("'\"").lower().replace("=", " ").split()
    file, settings = beside(path, name), dict(zip(rest[::2], rest[1::2], strict=False))
    lines, separator = text_of(file).lower().splitlines() or [""], settings.get("sep", ",")
    header, *rows = (
        map(str.split, lines) if separator == "w" else csv.reader(lines, delimiter=separator[0])
    )
    formal = {alias: field for field, alias in fields.items() if field not in header}
    header = [formal.get(name.strip(), name.strip()) for name in header]
    if absent := [field for field, alias in fields.items() if alias and field not in header]:
        raise InputError(f"{file} has no column {listing(absent)}; it has {listing(header, 20)}")
    missing = (*_MISSING, settings.get("missing_values"))
    for place, cells in enumerate(rows, 2):
        if any(cells := [cell.strip() for cell in cells]):
            if len(cells) != len(header):
                raise InputError(f"{file}, line {place}: expected {len(header)} cells")
            row = dict(zip(header, cells, strict=True))
            if row.get("standard_deviation") in missing:
                row.pop("standard_deviation", None)
            yield row, f"{file}, line {place}"


def _parameter(row: dict[str, str], where: str) -> tuple[str, Parameter]:
    check_choice(row["partrans"], ("none", "log", "fixed", "tied"), f"{where}: the transform")
    bounds = (number(row[name] or "nan", where) for name in ("parlbnd", "parubnd"))
    std = number(row.get("standard_deviation", "nan"), where)
    return row["parnme"], Parameter(row["partrans"], next(bounds), next(bounds), row["pargp"], std)


def _observation(row: dict[str, str], where: str) -> tuple[str, Observation]:
    weight, std = (number(row.get(x, "nan"), where) for x in ("weight", "standard_deviation"))
    if not 0 <= weight < math.inf:
        raise InputError(f"{where}: a weight must be zero or positive, not {weight:g}")
    if not std > 0:
        std = 1 / weight if weight else math.nan
    return row["obsnme"], Observation(weight > 0, row["obgnme"], std)


def _check_names(path: Path, names: dict[str, list[str]], sections: _Sections) -> None:
    """Against each other, and against the counts on the second line of the control data."""
    counts = [x for line in list(sections["control data"].values())[1:2] for x in items(line)]
    for place, (what, listed) in enumerate(names.items()):
        if twice := repeated(listed):
            raise InputError(f"{path} lists these {what} more than once: {listing(twice)}")
        if not listed or (counts[place:] and number(counts[place], path) != len(listed)):
            stated = f", where its control data say {counts[place]}" if counts[place:] else ""
            raise InputError(f"{path} lists {len(listed)} {what}{stated}: is it cut short?")


def _refuse_noise_matrices(
    path: Path, sections: _Sections, options: dict[str, list[str]], weighted: set[str]
) -> None:
    """PEST would use these in place of the weights."""
    groups = (items(line) for line in sections["observation groups"].values())
    files = [
        last
        for group, *rest in groups
        for last in rest[-1:]
        if group.lower() in weighted and not re.fullmatch(r"[-+\d.eEdD]+", last)
    ]
    if files := files + options.get("obscov", []):
        raise InputError(
            f"{path} takes the observations' noise from {listing(files)}, which is not read. In a "
            "copy, leave that out and give each a weight of 1/σ"
        )
