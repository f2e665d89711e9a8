"""Whether points lie within an outline, and the outline of a cloud of points."""

from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import Delaunay, KDTree

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.space_filling import space_filling

# The direction for ray casting. It is arbitrary, so that rays do not hit a mesh's edges exactly.
RAY = np.array([0.7390851332, 0.5671432904, 0.3678794412])
# The relative error of coordinates that were stored as text or in single precision.
ROUND_OFF = 1e-6


def encloses(outline: Simplices, points: Floats, margin: float = 0.0) -> NDArray[np.bool_]:
    """Which points (n, dim) are inside a closed outline, on it, or within `margin` of it.

    `margin` is a fraction of the outline's extent along each axis.
    """
    low, extent = outline.vertices.min(axis=0), np.ptp(outline.vertices, axis=0)
    faces = ((outline.vertices - low) / extent)[outline.cells]
    scaled = (points - low) / extent
    inside = np.empty(len(points), dtype=bool)
    for rows in np.array_split(np.arange(len(points)), 1 + len(points) * len(faces) // 2**20):
        inside[rows] = _crossings(faces, scaled[rows]) % 2 == 1
        outside = rows[~inside[rows]]
        inside[outside] = _distance(faces, scaled[outside]) <= margin + ROUND_OFF
    return inside


def outline_of_cloud(points: Floats) -> tuple[Simplices, float]:
    """The outline of the region that points (n, dim) fill, notches and holes included.

    Returns:
        The outline, and the `margin` for `encloses` to which the points resolve it.
    """
    dim = points.shape[1]
    if np.linalg.matrix_rank(points - points.mean(axis=0)) < dim:
        raise InputError(f"the points do not fill a region in {dim}-D: drop a coordinate")
    points = np.unique(points, axis=0)
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    # If the points are a grid's cell centres, the domain extends half a cell diagonal beyond them.
    reach = 0.51 * dim**0.5
    if dim == 1:
        ends = Simplices(points[[0, -1]], np.array([[0], [1]]))
        return ends, max(reach * float(np.diff(scaled[:, 0]).max()), 1e-3)
    kept = space_filling(scaled, min(len(scaled), 2000))
    points, scaled = points[kept], scaled[kept]
    gaps = KDTree(scaled).query(scaled, k=min(2 * dim + 1, len(scaled)))[0]
    cells = Delaunay(scaled, qhull_options="QJ").simplices
    # As in an alpha shape, drop cells whose centre is farther from any point than the spacing.
    void = KDTree(scaled).query(scaled[cells].mean(axis=1))[0] > gaps[cells, -1].max(axis=1)
    outline = Simplices(points, cells[~void].astype(np.intp)).outline()
    return outline, reach * float(np.median(gaps[:, -1]))


def _crossings(faces: Floats, points: Floats) -> NDArray[np.intp]:
    """How many faces (F, dim, dim) the ray from each point passes through."""
    count, dim, _ = faces.shape
    ray = np.broadcast_to(-RAY[:dim], (count, 1, dim))
    frames = np.concatenate([ray, faces[:, 1:] - faces[:, :1]], axis=1)
    transversal = np.abs(np.linalg.det(frames)) > 1e-14
    local = (points - faces[transversal, :1]) @ np.linalg.inv(frames[transversal])
    return ((local > 0).all(axis=2) & (local[..., 1:].sum(axis=2) < 1)).sum(axis=0)


def _distance(faces: Floats, points: Floats) -> Floats:
    """The distance from each point to the nearest face, edge or vertex."""
    nearest = np.full(len(points), np.inf)
    corners = faces.shape[1]
    for size in range(1, corners + 1):
        for part in combinations(range(corners), size):
            origin = faces[:, part[:1]]
            edges, offsets = faces[:, list(part[1:])] - origin, points - origin
            local = offsets @ np.linalg.pinv(edges)
            within = (local >= 0).all(axis=2) & (local.sum(axis=2) <= 1)
            gaps = np.linalg.norm(offsets - local @ edges, axis=2)
            nearest = np.minimum(nearest, np.where(within, gaps, np.inf).min(axis=0))
    return nearest
