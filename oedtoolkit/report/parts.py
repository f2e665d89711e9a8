"""The named regions and surfaces of a domain, on a canvas."""

from itertools import cycle

import numpy as np
from matplotlib.collections import PolyCollection
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.geometry.simplices import Parts, Simplices
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.report.canvas import Canvas
from oedtoolkit.report.labels import GAPS
from oedtoolkit.report.style import CANDIDATE, EDGE

# Pale for regions and dark for surfaces, and none like the colour of a sensor.
TINTS = ("#dcebd5", "#e6def0", "#f6ecd0", "#d8e8f5", "#ebe0d8", "#d9eeea", "#f5e1ea")
INKS = ("#1f5fa8", "#8a5a22", "#3b7d3b", "#7048a8", "#6b6b1f", "#a03f86")
# Of more names than this, only those of the largest parts are written.
MOST_NAMES = 24
# A name may go at any of so many places on its part.
PLACES = 5
# In 1-D the parts are a band below the sensors, with this centre and half height.
BAND, HALF = -0.75, 0.13


def draw_parts(canvas: Canvas, domain: Simplices) -> None:
    """Tint each region, mark each surface, and name them. Labels added earlier have first pick."""
    # A surface's name always has a line to it, and a region's lies on it if it can.
    kinds = [(domain.surfaces, INKS, True, GAPS[1:5]), (domain.regions, TINTS, False, (0, 14, 24))]
    for parts, colours, solid, gaps in kinds:
        for rank, ((name, part), colour) in enumerate(zip(_largest_first(parts), cycle(colours))):
            _draw(canvas, part, colour, solid)
            style = {"color": colour if solid else EDGE, "style": "italic", "gaps": gaps}
            canvas.label(_inner_points(part), name, rank < MOST_NAMES, BAND, **style)


def _largest_first(parts: Parts | None) -> list[tuple[str, Simplices]]:
    """So small parts lie on top. Equal ones are shuffled, or one corner would get all the names."""
    named = parts.items() if parts else []
    named = [named[index] for index in np.random.default_rng(0).permutation(len(named))]
    return sorted(named, key=lambda each: -float(f"{each[1].sizes().sum():.3g}"))


def _draw(canvas: Canvas, part: Simplices, colour: str, solid: bool) -> None:
    axes = canvas.axes
    cells = part.outer_faces() if part.cells.shape[1] == 4 else part.cells
    corners = part.vertices[cells]
    if canvas.dim == 1 and solid:
        axes.vlines(corners.ravel(), BAND - HALF, 0, color=colour, linewidth=2)
    elif canvas.dim == 1:
        spans = np.column_stack([corners.min(axis=(1, 2)), np.ptp(corners, axis=(1, 2))])
        axes.broken_barh(
            spans, (BAND - HALF, 2 * HALF), color=colour, linewidth=0, antialiased=False
        )
    elif cells.shape[1] == 1:
        canvas.marks(corners[:, 0], s=20, marker="+", color=colour)
    elif cells.shape[1] == 2:
        style = {"colors": colour, "linewidths": 2.5, "capstyle": "round", "zorder": 2.2}
        canvas.lines(corners, **style)
    elif canvas.dim == 2:
        fill = PolyCollection(list(corners), facecolors=colour, linewidths=0, antialiaseds=False)
        axes.add_collection(fill, autolim=False).set_rasterized(True)
        canvas.lines(part.vertices[part.outer_faces()], colors=CANDIDATE, linewidths=0.5)
    else:
        faces = Poly3DCollection(corners, facecolors=colour, alpha=0.2, antialiased=False)
        axes.add_collection3d(faces, autolim=False).set(edgecolor="none", rasterized=True)
        if solid:
            canvas.lines(part.vertices[part.outer_faces()], colors=colour, linewidths=0.6)


def _inner_points(part: Simplices) -> Floats:
    """Centres of cells far from the part's edge, (n, dim). Its centroid may lie outside it."""
    centres = part.vertices[part.cells].mean(axis=1)
    depth = -0.1 * np.linalg.norm(centres - centres.mean(axis=0), axis=1)
    if part.cells.shape[1] > 1 and len(edge := part.outer_faces()):
        depth += KDTree(part.vertices[edge].mean(axis=1)).query(centres)[0]
    deepest = centres[np.argsort(-depth)[: 1 + len(centres) // 3]]
    return deepest[space_filling(deepest, min(PLACES, len(deepest)))]
