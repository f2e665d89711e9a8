"""The tables that a command's options name, and the one that it writes for GIS."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oedtoolkit as oed
from oedtoolkit.cli.options import names
from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.io.tables.columns import Table

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")


@dataclass(frozen=True)
class Tables:
    """The text of the options that say how to read a table."""

    id: str | None
    coordinates: str | None
    decimal: str | None
    encoding: str | None
    values: str | None = None
    time: str | None = None
    experiment: str | None = None

    def read(self, path: Path | str) -> Table:
        """Any table. A workbook's sheet follows its name and a colon."""
        file, sheet = file_and_sheet(path)
        return oed.read_table(file, decimal=self.decimal, encoding=self.encoding, sheet=sheet)

    def sites(self, path: Path | str | None) -> oed.Sites | None:
        """The sites in a table, if one was named."""
        return oed.read_sites(self.read(path), self.id, names(self.coordinates)) if path else None

    def layout(self, text: str, source: Any) -> list[str]:
        """Ids of a source's sites that are listed with commas, or in a table."""
        if not is_table(text):
            return names(text)
        from oedtoolkit.io.tables.readers import sites_of_rows

        sites = sites_of(source, None)
        return [sites.ids[site] for site in sites_of_rows(self.read(text), sites, self.id)[0]]

    def readings(self, path: Path, source: Any, listed: oed.Sites | None) -> oed.Observations:
        """Readings by id, of a problem's sites or at those that are `listed` for a surrogate."""
        table, values = self.read(path), names(self.values)
        when = {"time": self.time, "experiment": self.experiment}
        if is_surrogate(source):
            axes = names(self.coordinates)
            return source.read_readings(table, listed, self.id, values, axes, **when)
        return oed.read_readings(table, sites_of(source, None), self.id, values, **when)


def is_table(text: str) -> bool:
    """Whether an option names a file, and does not list ids."""
    file = Path(file_and_sheet(text)[0])
    known = file.suffix.lower() in TABLES
    return known or ("," not in text and bool(file.suffix) and file.is_file())


def file_and_sheet(path: Path | str) -> tuple[str, str | None]:
    """The two parts of "wells.xlsx:north". Excel allows no colon in a sheet's name."""
    found = re.fullmatch(r"(.*\.xls[xm]):([^:/]+)", str(path), re.IGNORECASE)
    return (found[1], found[2]) if found else (str(path), None)


def gis_writer(
    path: Path | None, crs: str | None, force: bool, source: Any, listed: oed.Sites | None
) -> Callable[[oed.Plan], None]:
    """What writes a plan for --gis. Anything in its way is refused now. Collective."""
    if path is None:
        if crs:
            raise InputError("--crs goes with --gis FILE")
        return lambda plan: None
    from oedtoolkit.io.gis import map_points
    from oedtoolkit.workflows.outputs import Output

    map_points(path, sites_of(source, listed), crs)
    (output := Output(path, force)).claim()
    return lambda plan: output.write(lambda file: oed.write_gis(file, plan, crs))


def sites_of(source: Any, listed: oed.Sites | None) -> oed.Sites:
    """The candidates of whatever the PROBLEM argument names."""
    sites = source.sensors(listed) if is_surrogate(source) else listed or source.sites
    if sites is None:
        raise InputError("this dataset has no sites")
    return sites


def is_surrogate(source: object) -> bool:
    """Found without loading torch."""
    return hasattr(source, "condition")
