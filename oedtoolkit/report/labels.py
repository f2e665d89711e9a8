"""Labels that keep clear of each other, of markers and of the axes' own text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from matplotlib.transforms import IdentityTransform
from mpl_toolkits.mplot3d.proj3d import proj_transform

from oedtoolkit.core.arrays import Floats
from oedtoolkit.report.style import EDGE, PLAIN, wrapped

# The gaps that are tried between a label and its point, in points. After the first, a line joins
# the two. A label that fits at none is left out.
GAPS = (4.6, 14, 24, 36, 52, 72, 100, 135, 175)
QUADRANTS = [(1, 1), (-1, 1), (1, -1), (-1, -1)]
# The ways to go from the point, on the edge of a square: its corners are preferred.
WAYS = np.array(
    [(x * a, y * b) for x, y in [(1, 1), (0, 1), (1, 0), (0.4, 1), (1, 0.4)] for a, b in QUADRANTS]
)
# The room that a marker takes on each side of its point, and that a label keeps clear, in points.
MARKER, MARGIN = 4.5, 1.5
LINE_LENGTH = 20
BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.6, "pad": 0.5}


class Labels(Artist):
    """Places text on a pair of axes, greedily, in the order that it was added.

    It does so each time that they are drawn, since only then are their size and view known.
    Points are (n, 3) on 3-D axes, and otherwise (n, 2).

    Attributes:
        left_out: How many labels the caller has not added, for the note that counts missing ones.
    """

    zorder = 2.5

    def __init__(self, axes: Any) -> None:
        super().__init__()
        self._labels: list[tuple[Text, Floats, Sequence[float]]] = []
        self._markers: list[Floats] = []
        self.left_out = 0
        self._axes, self._lines = axes, LineCollection([], colors=EDGE, linewidths=0.5, zorder=2.8)
        self._note = Text(1, 1, ha="right", va="top", size=7, color=EDGE, transform=axes.transAxes)
        self._note.set(zorder=4, bbox=BACKING, position=(0.995, 0.995))
        self._lines.set_transform(IdentityTransform())
        # 3-D axes would try to project the lines, so this draws them itself.
        self._lines.set_figure(axes.figure)
        for artist in (self, self._note):
            axes.add_artist(artist).set_in_layout(False)

    def add(self, points: Floats, text: str, gaps: Sequence[float] = GAPS, **style: Any) -> None:
        """A label at one of `gaps` from one of `points`, the earlier the better. 0 centres it."""
        lines = wrapped(text, LINE_LENGTH)
        label = Text(text=lines, ha="center", va="center", zorder=4, bbox=BACKING, **PLAIN, **style)
        label.set(transform=IdentityTransform(), in_layout=False)
        self._labels.append((self._axes.add_artist(label), points, gaps))

    def avoid(self, points: Floats) -> None:
        """Keep labels off the markers at these points."""
        self._markers.extend(points)

    def draw(self, renderer: RendererBase) -> None:
        count = len(self._labels) + self.left_out
        note = f"no room for {{}} of {count} labels"
        self._note.set_text(note.format(count))
        lines, missing = self._arrange(renderer, [self._note] if self.left_out else [])
        if missing and not self.left_out:
            lines, missing = self._arrange(renderer, [self._note])
        missing += self.left_out
        self._note.set_text(note.format(missing) if missing else "")
        self._lines.set_segments(lines)
        self._lines.draw(renderer)

    def _arrange(self, renderer: Any, fixed: list[Text]) -> tuple[list[Floats], int]:
        """Place the labels. Returns the joining lines, and how many labels found no room."""
        unit, frame = renderer.points_to_pixels(1.0), self._axes.bbox.get_points()
        texts = [text for text in [*fixed, *self._axis_texts()] if text.get_text()]
        # Boxes are (lower corner, upper corner), in pixels.
        taken = [text.get_window_extent(renderer).get_points() for text in texts]
        taken += [self._pixels(at) + unit * MARKER * np.array([[-1], [1]]) for at in self._markers]
        lines, missing, along = [], 0, np.linspace(0, 1, 12)[:, None, None]
        for label, points, tried in self._labels:
            label.set_visible(True)
            half = np.divide(label.get_window_extent(renderer).size, 2) + unit * MARGIN
            rank, ring, way = np.indices((len(points), len(tried), len(WAYS))).reshape(3, -1)
            starts, gaps = self._pixels(points)[rank], np.array(tried)[ring]
            # The line ends at a corner of the label, or at the middle of a side.
            steps = unit * gaps[:, None] * WAYS[way]
            ends = starts + steps
            centres = ends + half * np.sign(steps)
            boxes = np.reshape(taken, (-1, 2, 2))
            inside = ((centres - half >= frame[0]) & (centres + half <= frame[1])).all(axis=1)
            free = np.flatnonzero(inside & ~_meet(centres, half, boxes).any(axis=-1))
            if not free.size:
                label.set_visible(False)
                missing += 1
                continue
            # Among the free places, prefer near ones whose line runs through nothing.
            met = _meet(starts[free] + along * steps[free], 0.0, boxes)
            crossed = (met.any(axis=0) & ~met[0]).sum(axis=-1)
            best = free[np.argmin(gaps[free] + 2 * rank[free] + 30 * crossed)]
            label.set_position(centres[best])
            taken.append(np.array([centres[best] - half, centres[best] + half]))
            if gaps[best] > GAPS[0]:
                lines.append(np.array([starts[best], ends[best]]))
                taken += [np.array([on, on]) for on in starts[best] + along[4:, 0] * steps[best]]
        return lines, missing

    def _pixels(self, points: Floats) -> Floats:
        if points.shape[-1] == 3:
            points = np.transpose(proj_transform(*points.T, self._axes.M)[:2])
        return self._axes.transData.transform(points)

    def _axis_texts(self) -> list[Text]:
        """3-D axes have their ticks and names inside their own frame."""
        axes = self._axes
        each = [axes.xaxis, axes.yaxis, axes.zaxis] if axes.name == "3d" else []
        return [
            text for axis in each for text in (axis.label, *(t.label1 for t in axis.majorTicks))
        ]


def _meet(centres: Floats, half: Floats | float, boxes: Floats) -> np.ndarray:
    """Whether each box about `centres` (..., 2) overlaps each of `boxes`, (..., boxes)."""
    low, high = (centres - half)[..., None, :], (centres + half)[..., None, :]
    apart = (low >= boxes[:, 1]) | (high <= boxes[:, 0])
    return ~(apart[..., 0] | apart[..., 1])
