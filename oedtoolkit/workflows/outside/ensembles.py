"""An ensemble from a table that has a row for each run, such as one of PESTPP-IES."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from oedtoolkit.core.errors import InputError, counted, listing
from oedtoolkit.core.sites import Sites, repeated
from oedtoolkit.core.stated_sites import NO_VALUE, NoiseOrStd
from oedtoolkit.design.ensemble.members import Ensemble
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.pest.control import Observation, read_control
from oedtoolkit.io.tables import names
from oedtoolkit.io.tables.columns import Table, has_number
from oedtoolkit.io.tables.parsing import read_table
from oedtoolkit.io.tables.readers import listed
from oedtoolkit.workflows.outside.candidates import Listing, as_spelt, observation_sites

_MEMBER = r"(real|reali[sz]ation|member|run|sample|draw)( (name|id|no|number))?|name|id|index|seed"
# Rows that are no random draws: PESTPP-IES's base run, and a spreadsheet's summaries.
_NOT_DRAWN = re.compile(
    r"base|mean|average|median|min(imum)?|max(imum)?|sd|st\w*[ .]?dev\w*|std|variance|sum|total"
)
# What simulators and PESTPP-SWP write for a dry cell or a failed run, besides `NO_VALUE`.
MARKERS = (-888, -999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -1e10)


def read_ensemble(
    path: FilePath | Table,
    noise: NoiseOrStd = None,
    *,
    forecasts: Sequence[str] = (),
    control: FilePath | None = None,
    sites: FilePath | Table | Sites | None = None,
    id: str | None = None,
    coordinates: Sequence[str] | None = None,
) -> Ensemble:
    """The runs in a table, with a row for each and a column for each output. Not collective.

    Every column is a candidate, but for the forecasts and any that names the runs. A run with a
    gap is left out, and so is the one that PESTPP-IES calls "base", which is no random draw.

    Args:
        path: The file, or what `read_table` made of it. Its readings have no noise added.
        noise: The candidates' σ or `Noise`.
        forecasts: The columns that are forecasts.
        control: A PEST control file, whose forecasts, weights and groups count as in `read_pest`.
        sites, id, coordinates: A list of the candidates, as in `read_pest`.
    """
    table = read_table(path)
    if "obs+noise" in Path(table.source).name:
        raise InputError(f"{table.source} holds measurements plus noise: give CASE.0.obs.csv")
    labels = _member_columns(table)
    outputs = [name for name in table.columns if name not in labels]
    if names.named(names.UNNAMED, outputs) or any("[column " in name for name in outputs):
        raise table.column_error("needs a header row with a different name for each column")
    notes = [
        f"The column {name!r} is taken to name the members."
        for name in labels
        if not names.named(f"{_MEMBER}|{names.UNNAMED}", [name])
    ]
    observations = dict.fromkeys(outputs, Observation(False, "sensor", math.nan))
    wanted, assimilated = listed(forecasts), []
    if control is not None:
        case, outputs = read_control(control), [name.lower() for name in outputs]
        present, wanted = set(outputs), [*case.forecasts, *map(str.lower, wanted)]
        observations = {n: x for n, x in case.observations.items() if x.weighted or n in present}
        notes += case.notes(wanted)
        # PESTPP-IES numbers its ensembles by iteration. After the prior's, they fit the data.
        if re.search(r"\.0*[1-9]\d*\.obs", Path(table.source).name):
            assimilated = [name for name, each in observations.items() if each.weighted]
            notes.append("This ensemble fits the weighted observations, so they are left out.")
        elif any(each.weighted for each in observations.values()):
            notes.append("This ensemble is taken as the prior's, so the weights are yet to count.")
    wanted = list(dict.fromkeys(as_spelt(wanted, observations, "forecasts")))
    stated = Listing(sites, id, coordinates)
    own = observation_sites(observations, {*wanted, *assimilated}, stated, noise)
    headings = dict(zip(outputs, (x for x in table.columns if x not in labels), strict=True))
    if absent := [name for name in (*own.ids, *wanted) if name not in headings]:
        raise table.column_error(f"has no column for {listing(absent)}, which {control} has")
    values = table.numbers([headings[name] for name in (*own.ids, *wanted)], np.nan)
    members = table.text(labels[0]) if labels else [""] * len(table)
    drawn = np.array([not _NOT_DRAWN.fullmatch(name.lower()) for name in members])
    if not drawn.all():
        notes.append(f"Left out, as no random draws: {listing(np.array(members)[~drawn])}.")
    kept, lost = _complete(table, values[drawn], [*own.ids, *wanted])
    by_name = dict(zip(wanted, kept[:, len(own) :].T, strict=True))
    return replace(
        Ensemble.from_arrays(kept[:, : len(own)], own, forecasts=by_name), notes=notes + lost
    )


def _member_columns(table: Table) -> list[str]:
    """Those that name the runs. A first column does if it is text, or if it counts."""
    first = table.text(name := table.columns[0])
    numbers = list(map(int, first)) if all(map(str.isdecimal, first)) else []
    # Parallel runs finish out of order, and some fail.
    distinct = bool(numbers) and not repeated(first)
    counts = distinct and (numbers == sorted(numbers) or np.ptp(numbers) < 2 * len(numbers))
    unnamed = names.named(names.UNNAMED, table.columns) == [name]
    is_label = counts or unnamed or not has_number(*first)
    return list(dict.fromkeys([*names.named(_MEMBER, table.columns), *[name] * bool(is_label)]))


def _complete(table: Table, values: np.ndarray, columns: list[str]) -> tuple[np.ndarray, list[str]]:
    """The runs that have no gap, and a note of the others. Many would bias what is left."""
    gaps = ~(np.abs(values) < NO_VALUE) | np.isin(values, MARKERS)
    if (failed := gaps.any(axis=1)).any():
        partial = gaps[~gaps.all(axis=1)]
        if partial.any(axis=1).sum() > len(values) / 10:
            worst = np.argsort(-partial.sum(axis=0), kind="stable")[: partial.any(axis=0).sum()]
            raise InputError(
                f"{table.source}: {failed.sum()} of the {len(values)} runs have gaps or numbers "
                f"such as 1e30 or -999, in {listing(columns[n] for n in worst)}. Leave those "
                "columns out"
            )
    lost = [f"{counted(int(failed.sum()), 'member')} had gaps, and did not count."]
    return values[~failed], lost * bool(failed.any())
