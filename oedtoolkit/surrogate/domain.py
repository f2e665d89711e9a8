"""The region in which a surrogate may be evaluated."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import Delaunay
from scipy.stats import qmc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing, warn
from oedtoolkit.core.geometry.region import encloses
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.skin import Skin
from oedtoolkit.core.geometry.snapping import describe_moves, snapped
from oedtoolkit.core.sites import Sites


@dataclass(frozen=True, eq=False)
class Domain:
    """The training region: inside `outline`, or within `margin` (a fraction of its extent)."""

    outline: Simplices
    margin: float

    def admit(self, given: Sites | ArrayLike) -> Sites:
        """`given` as sites, each with the distance to its place. A move is reported."""
        return self._reported(given)[0]

    def read_at(self, given: Sites | ArrayLike) -> Floats:
        """The `places` of points at which the user wants a field. A move is reported."""
        return self._reported(given)[1]

    def placed(self, admitted: Sites) -> Floats:
        """The `places` of sites that `admit` gave."""
        return self.places(admitted) if admitted.moved.any() else admitted.points

    def places(self, sites: Sites) -> Floats:
        """Where sites are read, (n, dim): one just off a mesh moves onto it. Others are refused."""
        dim = self.outline.vertices.shape[1]
        if sites.points.shape[1] != dim:
            raise InputError(
                f"the surrogate is in {dim}-D, so points must have shape (n, {dim}), not "
                f"{sites.points.shape}"
            )
        outside = np.flatnonzero(~encloses(self.outline, sites.points, self.margin))
        places = sites.points.copy()
        if outside.size and not self.margin:  # The outline is a mesh's, so the mesh's rule holds.
            holds = partial(encloses, self.outline)
            places[outside], excused = snapped([Skin(self.outline)], places[outside], holds)
            outside = outside[~excused]
        if outside.size:
            named = (f"{sites.ids[site]!r} at {sites.points[site].tolist()}" for site in outside)
            raise InputError(
                f"these sites are outside the domain on which the surrogate was trained: "
                f"{listing(named, 4)}"
            )
        return places

    def _reported(self, given: Sites | ArrayLike) -> tuple[Sites, Floats]:
        sites = given if isinstance(given, Sites) else Sites(given)
        moved = np.linalg.norm((places := self.places(sites)) - sites.points, axis=1)
        # Sites that come from a problem, or that were admitted before, have been reported.
        warn(describe_moves(sites.ids, np.where(sites.moved > 0, 0, moved)))
        return sites.replace(moved=moved) if moved.any() else sites, places

    def spread(self, count: int) -> Floats:
        """Up to so many points, (·, dim), each of which stands for an equal part of the domain."""
        corners = self.outline.vertices
        shares = qmc.Halton(corners.shape[1], rng=0).random(32 * count)
        points = corners.min(axis=0) + np.ptp(corners, axis=0) * shares
        inside = points[encloses(self.outline, points)][:count]
        return inside if len(inside) else corners[:count]

    def mesh(self) -> Simplices:
        """Cells on which to show a field: they fill the domain, or in 3-D its surface."""
        corners = self.outline.vertices
        dim, low, extent = corners.shape[1], corners.min(axis=0), np.ptp(corners, axis=0)
        if dim == 1:
            line = np.linspace(low, low + extent, 201)
            line = line[encloses(self.outline, line)]
            return Simplices(line, np.arange(len(line) - 1)[:, None] + np.arange(2))
        if dim == 3:
            return self.outline
        grid = low + extent * (np.indices((48, 48)).reshape(2, -1).T + 0.5) / 48
        points = np.vstack([corners, grid[encloses(self.outline, grid)]])
        cells = Delaunay((points - low) / extent).simplices.astype(np.intp)
        return Simplices(points, cells[encloses(self.outline, points[cells].mean(axis=1))])
