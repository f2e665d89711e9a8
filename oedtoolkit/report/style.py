"""What all figures share: colours, text that stays text, and saving."""

import io
from typing import Any

from matplotlib.figure import Figure

from oedtoolkit.io.files import FilePath, replacing

CHOSEN, ACCENT, CANDIDATE = "#d1495b", "#00798c", "#8d99ae"
READ = "#e9a020"
GROUND, EDGE = "#f1f3f5", "#495057"

# Users' ids and names may hold dollar signs, which matplotlib would read as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False}


class _Shown(Figure):
    """A figure that a notebook shows, whether or not pyplot is in use."""

    def _repr_png_(self) -> bytes:
        return png(self)


def new_figure(width: float, height: float) -> Figure:
    """A figure of this many inches that needs no screen."""
    return _Shown(figsize=(width, height), dpi=130, layout="constrained")


def png(figure: Figure) -> bytes:
    """The content of a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def save(figure: Figure, path: FilePath) -> None:
    """Write a whole picture or none; the suffix gives the format."""
    with replacing(path) as scratch:
        figure.savefig(scratch)
