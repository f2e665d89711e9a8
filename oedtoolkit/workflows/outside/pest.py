"""A study from a PEST case: its control file, its Jacobian and its prior."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.sites import Sites
from oedtoolkit.core.stated_sites import NoiseOrStd
from oedtoolkit.design.study.covariances import dense
from oedtoolkit.design.study.study import Study
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.fingerprints import fingerprints
from oedtoolkit.io.pest.control import Control, read_control
from oedtoolkit.io.pest.matrices import read_matrix
from oedtoolkit.io.pest.priors import read_covariance
from oedtoolkit.io.pest.text import beside
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.readers import listed
from oedtoolkit.workflows.outside.candidates import Listing, as_spelt, observation_sites


def read_pest(
    path: FilePath,
    noise: NoiseOrStd = None,
    *,
    jacobian: FilePath | Sequence[FilePath] | None = None,
    covariance: Any = None,
    forecasts: Sequence[str] = (),
    parameters: Mapping[str, Sequence[str]] | None = None,
    sites: FilePath | Table | Sites | None = None,
    id: str | None = None,
    coordinates: Sequence[str] | None = None,
) -> Study:
    """The study of a PEST or PEST++ case. All its names are in lower case. Not collective.

    Observations with a weight are installed, with a σ of 1/weight. Those of zero weight are the
    candidates. Forecasts are neither. The unknowns are the groups of adjustable parameters, in
    log10 where they are transformed.

    Args:
        path: The control file.
        noise: The candidates' σ or `Noise`, or a dict of them by observation group.
        jacobian: Its file, or several to average over. By default, the .jcb or .jco file beside
            the control file.
        covariance: The prior: a matrix or .unc file, or what `Study.from_jacobians` takes, in the
            order of the adjustable parameters. By default, the file of ++parcov; or else each σ
            is a quarter of the range between the bounds.
        forecasts: Observations that are forecasts, besides those of ++forecasts.
        parameters: The names of the parameters in each unknown, in place of their groups.
        sites: A table that lists the candidates by name, with any of their coordinates and the
            columns cost, installed, forbidden and noise.
        id, coordinates: Its columns, as in `read_sites`.
    """
    control = read_control(path)
    wanted = as_spelt([*control.forecasts, *listed(forecasts)], control.observations, "forecasts")
    wanted = list(dict.fromkeys(wanted))
    own = observation_sites(control.observations, wanted, Listing(sites, id, coordinates), noise)
    files = _jacobian_files(control, jacobian)
    matrices = [_jacobian(file, control, [*own.ids, *wanted]) for file in files]
    prior = control.file("parcov") if covariance is None else covariance
    if isinstance(prior, str | PathLike):
        files.append(Path(prior))
        prior = read_covariance(Path(prior), control)
    study = Study.from_jacobians(
        [matrix[: len(own)] for matrix in matrices],
        control.variances() if prior is None else prior,
        own,
        forecasts={
            name: [dense(matrix[[row]])[0] for matrix in matrices]
            for row, name in enumerate(wanted, len(own))
        },
        parameters=_unknowns(control, parameters, wanted),
    )
    notes = control.notes(wanted)
    if sites is None:
        free = Counter(
            x.group for name in own.ids if not (x := control.observations[name]).weighted
        )
        notes.append(
            "Any observation of zero weight that is not a forecast is taken as measurable: "
            f"{listing(f'{count:,} in {group}' for group, count in free.items()) or 'none'}."
        )
    made = replace(study.provenance, inputs=fingerprints(path, *files), notes=notes)
    return replace(study, provenance=made)


def _jacobian_files(control: Control, stated: FilePath | Sequence[FilePath] | None) -> list[Path]:
    if stated:
        return [Path(stated)] if isinstance(stated, str | PathLike) else list(map(Path, stated))
    usual = [beside(control.path, control.path.stem + suffix) for suffix in (".jcb", ".jco")]
    found = [file for file in usual if file.is_file()]
    if len(set(fingerprints(*found).values())) > 1:
        raise InputError(f"{found[0]} and {found[1]} differ: choose one with jacobian=")
    if not (file := found[0] if found else control.file("base_jacobian")):
        raise InputError(
            f"there is no {usual[0].name} or {usual[1].name} beside {control.path}: run PEST with "
            "NOPTMAX at -2, or name the file with jacobian="
        )
    return [file]


def _jacobian(file: Path, control: Control, rows: Sequence[str]) -> Any:
    """A parameter that was fixed afterwards is dropped, but one that was tied cannot be."""
    matrix, remedy = read_matrix(file), f"compute the Jacobian again for {control.path.name}"
    entries, known = matrix.of(rows, list(control.adjustable), remedy), control.parameters
    if spare := [x for x in matrix.columns if x not in known or known[x].transform == "tied"]:
        raise InputError(
            f"{file} has columns for {listing(spare)}, which the control file ties or lacks. Fix "
            f"them there, or {remedy}"
        )
    return entries


def _unknowns(
    control: Control, stated: Mapping[str, Sequence[str]] | None, forecasts: Sequence[str]
) -> dict[str, list[int]]:
    """The columns of each."""
    adjustable, groups = control.adjustable, defaultdict(list)
    if stated is not None:
        columns = {name: column for column, name in enumerate(adjustable)}
        named = {unknown: [x.lower() for x in listed(each)] for unknown, each in stated.items()}
        if strangers := [x for each in named.values() for x in each if x not in columns]:
            raise InputError(f"{control.path} has no adjustable parameter {listing(strangers)}")
        return {unknown: [columns[x] for x in each] for unknown, each in named.items()}
    for column, parameter in enumerate(adjustable.values()):
        name = parameter.group.replace("/", "_")
        is_taken = name in ("eig", "variance", *forecasts)
        groups[f"{name} (parameters)" if is_taken else name].append(column)
    return groups
