"""What all figures share: colours, text that stays text, and saving."""

import io
import textwrap
from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from oedtoolkit.io.files import FilePath, replacing

CHOSEN, ACCENT, CANDIDATE = "#d1495b", "#00798c", "#8d99ae"
READ = "#e9a020"
GROUND, EDGE = "#f1f3f5", "#495057"

# Users' ids and names may hold dollar signs, which matplotlib would read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False}


def shortened(text: str, most: int) -> str:
    """At most so many characters. The middle goes, since ids tend to differ at their ends."""
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"


class _Shown(Figure):
    """A figure that a notebook shows, whether or not pyplot is in use."""

    def draw(self, renderer: RendererBase) -> None:
        # A user's settings may send all text through LaTeX, which would run their ids as code.
        for text in self.findobj(Text):
            text.set_usetex(False)
        super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return png(self)


def wrapped(text: str, width: int, lines: int = 3) -> str:
    """Text in lines of at most `width` characters, shortened to about so many lines."""
    return textwrap.fill(shortened(text, lines * width - 4), width)


def new_figure(width: float, height: float) -> Figure:
    """A figure of this many inches that needs no screen."""
    return _Shown(figsize=(width, height), dpi=130, layout="constrained")


def png(figure: Figure) -> bytes:
    """The content of a PNG file."""
    buffer = io.BytesIO()
    # `savefig` would lay the figure out and draw it twice.
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def save(figure: Figure, path: FilePath) -> None:
    """Write a whole PNG file, or none."""
    with replacing(path) as scratch:
        scratch.write_bytes(png(figure))
