"""The tables that a command's options name, read with its options for tables."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import oedtoolkit as oed
from oedtoolkit.cli.options import names

if TYPE_CHECKING:
    from oedtoolkit.io.tables.columns import Table


@dataclass(frozen=True)
class Tables:
    """The text of the options that say how to read a table."""

    id: str | None
    coordinates: str | None
    decimal: str | None
    encoding: str
    values: str | None = None
    time: str | None = None
    experiment: str | None = None

    def read(self, path: Path | str) -> Table:
        """Any table."""
        return oed.read_table(path, decimal=self.decimal, encoding=self.encoding)

    def sites(self, path: Path | str | None) -> oed.Sites | None:
        """The sites in a table, if one was named."""
        return oed.read_sites(self.read(path), self.id, names(self.coordinates)) if path else None

    def layout(self, text: str) -> list[str]:
        """Ids that are listed with commas, or in a table."""
        return self.read(text).ids(self.id or "id") if is_table(text) else names(text)

    def readings(self, path: Path, source: Any, listed: oed.Sites | None) -> oed.Observations:
        """Readings by id, of a problem's sites or at those that are `listed` for a surrogate."""
        table, values = self.read(path), names(self.values)
        if is_surrogate(source):
            return source.read_readings(table, listed, self.id, values, names(self.coordinates))
        return oed.read_readings(
            table, source.sites, self.id, values, time=self.time, experiment=self.experiment
        )


def is_table(text: str) -> bool:
    """Whether an option names a file, and does not list ids."""
    return Path(text).suffix.lower() in (".csv", ".tsv", ".txt")


def is_surrogate(source: object) -> bool:
    """Found without loading torch."""
    return hasattr(source, "condition")
