"""Candidates in the order of their worth."""

from dataclasses import dataclass
from typing import Any

from oedtoolkit.core.results.printing import Printable, Sections, TextTable, number


@dataclass(frozen=True, repr=False)
class Ranking(Printable):
    """What `rank` returns.

    Attributes:
        label: The name and unit of the figures: a gain, or a goal's standard deviation.
        start: The figure with the installed sensors alone.
        figures: The figure with each site added to those, by id, the best first.
    """

    label: str
    start: float
    figures: dict[str, float]

    def columns(self) -> dict[str, list[Any]]:
        """For `write_csv`."""
        return {"id": list(self.figures), self.label: list(self.figures.values())}

    def sections(self) -> Sections:
        rows = [[name, number(figure, 4)] for name, figure in self.figures.items()]
        start = f"With no new sensor, the {self.label} is {number(self.start, 4)}."
        return [start, TextTable(["id", "with it"], rows)]
