"""Results as short tables and sentences, in a terminal and in a notebook."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

MOST_ROWS = 30


class TextTable(NamedTuple):
    """Cells that are ready to be shown. The first column is aligned left, and the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def __str__(self) -> str:
        rows = [self.header, *self._shortened()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
        return "\n".join("  ".join(line).rstrip() for line in lines)

    def html(self) -> str:
        """The same for a notebook."""
        rows = ["".join(f"<th>{escape(cell)}</th>" for cell in self.header)]
        rows += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in self._shortened()]
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"

    def _shortened(self) -> Sequence[Sequence[str]]:
        if len(self.rows) <= MOST_ROWS:
            return self.rows
        rest = [f"and {len(self.rows) - MOST_ROWS + 1} more", *[""] * (len(self.header) - 1)]
        return [*self.rows[: MOST_ROWS - 1], rest]


type Sections = list[str | TextTable]


class Printable:
    """A result that prints as its `sections`."""

    def sections(self) -> Sections:
        """Sentences and tables, the most important first. Not collective."""
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = (part if isinstance(part, str) else f"\n{part}\n" for part in self.sections())
        return "\n".join(parts).replace("\n\n\n", "\n\n").strip("\n")

    def _repr_html_(self) -> str:
        parts = (
            f"<p>{escape(part)}</p>" if isinstance(part, str) else part.html()
            for part in self.sections()
        )
        # These classes keep notebooks from reading dollar signs in ids as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def number(value: float, digits: int = 3) -> str:
    """With at least `digits` significant digits, and no exponent at everyday sizes."""
    if math.isnan(value):
        return "–"
    whole = 10**digits - 0.5 <= abs(value) < 1e12
    return f"{value:,.0f}" if whole else f"{value:#.{digits}g}".rstrip(".")


def money(value: float) -> str:
    """Whole, or to the cent."""
    return "–" if math.isnan(value) else f"{value:,.2f}".removesuffix(".00")
