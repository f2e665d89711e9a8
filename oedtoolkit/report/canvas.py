"""A domain of one, two or three dimensions on one pair of axes, with a field and marks on it."""

from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.report.labels import Labels
from oedtoolkit.report.style import ACCENT, EDGE, GROUND, PLAIN, wrapped

type Place = tuple[int, int, int]

LIGHT = np.array([0.48, -0.2, 0.85])


def figure_height(width: float, domain: Simplices | None, points: Floats) -> float:
    """A suitable height in inches for a canvas that is `width` inches wide."""
    extent = np.ptp(points if domain is None else domain.vertices, axis=0)
    if len(extent) != 2:
        return 2.3 if len(extent) == 1 else 0.85 * width + 0.3
    return float(width * np.clip(extent[1] / (extent[0] or 1.0), 0.25, 0.85) + 0.6)


class Canvas:
    """Axes in the subplot `place` of a figure.

    Args:
        domain: The mesh or its outline, if it is known.
        points: Other points that must fit, (n, dim).
    """

    def __init__(
        self, figure: FigureBase, place: Place, domain: Simplices | None, points: Floats
    ) -> None:
        self._domain, self.dim = domain, points.shape[1]
        spatial: dict[str, Any] = {"projection": "3d", "computed_zorder": False}
        self.axes: Any = figure.add_subplot(*place, **(spatial if self.dim == 3 else {}))
        everything = points if domain is None else np.vstack([points, domain.vertices])
        low, high = everything.min(axis=0), everything.max(axis=0)
        margin = 0.03 * ((high - low).max() or 1.0)
        extent = high - low + 2 * margin
        for name, start, length in zip("xyz", low - margin, extent, strict=False):
            self.axes.set(**{f"{name}lim": (start, start + length), f"{name}label": name})
            # A short side has room for fewer numbers.
            bins = int(
                np.clip((5 if self.dim == 3 else 7) * length / extent.max(), 1 + (self.dim == 3), 5)
            )
            ticks = MaxNLocator(bins, steps=[1, 2, 5, 10], min_n_ticks=min(bins, 2))
            getattr(self.axes, f"{name}axis").set_major_locator(ticks)
        self.axes.ticklabel_format(useOffset=False, scilimits=(-4, 8))
        self.axes.tick_params(labelsize=8)
        if self.dim == 2:
            self.axes.set_aspect("equal")
        elif self.dim == 3:
            self.axes.set_box_aspect(extent.clip(extent.max() / 4), zoom=0.9)
            self.axes.xaxis.labelpad = self.axes.yaxis.labelpad = 14

    def ground(self) -> None:
        """Draw the domain with no field on it."""
        if self.dim == 1:
            self.axes.set(ylim=(-1, 1), yticks=[])
            self.axes.axhline(0, color=EDGE, linewidth=1)
        elif self._domain is not None and self.dim == 2:
            if self._domain.cells.shape[1] == 3:
                self.axes.tripcolor(
                    *self._domain.vertices.T,
                    self._domain.cells,
                    facecolors=np.zeros(len(self._domain.cells)),
                    cmap=ListedColormap([GROUND]),
                    rasterized=True,
                )
            self._edges()
        elif self._domain is not None and (faces := self._faces()).shape[1] == 3:
            corners = self._domain.vertices[faces]
            normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            # Faces have no orientation, so both of their sides are lit alike.
            lit = np.abs(normals @ LIGHT) / np.linalg.norm(normals, axis=1)
            greys = np.outer(0.5 + 0.4 * lit, np.ones(3))
            surface = Poly3DCollection(corners, facecolors=greys, alpha=0.3, antialiased=False)
            self.axes.add_collection3d(surface).set(edgecolor="none", rasterized=True)

    def field(self, values: Floats, label: str, **colours: Any) -> None:
        """Draw values at the domain's vertices; in 3-D, only those on its surface."""
        assert self._domain is not None
        if self.dim == 1:
            vertices = self._domain.vertices
            order = np.argsort(vertices[:, 0])
            self.axes.plot(vertices[order, 0], values[order], color=colours.get("color", ACCENT))
            self.axes.set_ylabel(wrapped(label, 30), **PLAIN)
            return
        drawn, pad = self.paint(values, **colours), 0.12 if self.dim == 3 else 0.03
        bar = self.axes.figure.colorbar(drawn, ax=self.axes, shrink=0.7, pad=pad)
        bar.set_label(wrapped(label, 30), **PLAIN)

    def paint(self, values: Floats, **colours: Any) -> Any:
        """As `field` in 2-D or 3-D, with no colour bar. Returns the mappable to make one from.

        If some values are NaN, as off a boundary, the rest are drawn as markers.
        """
        assert self._domain is not None
        vertices, cells = self._domain.vertices, self._domain.cells
        if not (given := ~np.isnan(values)).all():
            self.ground()
            size = np.clip(9000 / max(given.sum(), 1), 10, 45)
            return self.marks(vertices[given], c=values[given], s=size, marker="s", **colours)
        if self.dim == 2:
            drawn = self.axes.tripcolor(*vertices.T, cells, values, shading="gouraud", **colours)
            self._edges()
        else:
            faces = self._faces()
            limits = colours.pop("vmin", None), colours.pop("vmax", None)
            drawn = Poly3DCollection(vertices[faces], array=values[faces].mean(axis=1), **colours)
            self.axes.add_collection3d(drawn)
            # Antialiasing would leave pale seams between the faces.
            drawn.set(antialiased=False, linewidth=0, clim=limits)
        drawn.set_rasterized(True)
        return drawn

    def marks(self, points: Floats, **style: Any) -> Any:
        """Draw markers at points, (n, dim)."""
        if self.dim == 1:
            height = np.full(len(points), 0.04 if self.axes.get_ylabel() else 0.5)
            place = self.axes.get_xaxis_transform()
            return self.axes.scatter(points[:, 0], height, transform=place, zorder=3, **style)
        flat = {"depthshade": False} if self.dim == 3 else {}
        return self.axes.scatter(*points.T, zorder=3, **flat, **style)

    def lines(self, ends: Floats, **style: Any) -> None:
        """Draw segments, (n, 2, dim), in 2-D or 3-D."""
        if self.dim == 2:
            self.axes.add_collection(LineCollection(list(ends), **style), autolim=False)
        elif len(ends):
            self.axes.add_collection3d(Line3DCollection(ends, **style), autolim=False)

    def label(
        self, points: Floats, text: str, wanted: bool = True, height: float = 0.0, **style: Any
    ) -> None:
        """Write on the `ground`, at one of the points (n, dim); see `Labels.add`.

        A label that is not `wanted` is only counted as missing. `height` is for 1-D.
        """
        if wanted:
            self._labels.add(self._on_ground(points, height), text, fontsize=8, **style)
        else:
            self._labels.left_out += 1

    def keep_clear(self, points: Floats) -> None:
        """Keep labels off the markers at points, (n, dim)."""
        self._labels.avoid(self._on_ground(points))

    @cached_property
    def _labels(self) -> Labels:
        return Labels(self.axes)

    def _on_ground(self, points: Floats, height: float = 0.0) -> Floats:
        return np.insert(points, 1, height, axis=1) if self.dim == 1 else points

    def _edges(self) -> None:
        assert self._domain is not None
        edges = self._domain.outline() if self._domain.cells.shape[1] == 3 else self._domain
        self.lines(edges.vertices[edges.cells], colors=EDGE, linewidths=0.8, zorder=2.1)

    def _faces(self) -> np.ndarray:
        assert self._domain is not None
        cells = self._domain.cells
        return self._domain.outer_faces() if cells.shape[1] == 4 else cells
