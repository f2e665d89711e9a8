"""Maps of a field's posterior variance, averaged over all of a study's samples.

Readings with covariance K reduce the variance at x by c(x)ᵀK⁻¹c(x), where c(x) is their covariance
with the field. Every sample's c at every vertex would be too much to store, so there are two
levels. The first few samples keep c at the fine vertices, and their mean has the map's detail.
Every sample keeps c at a few coarse vertices, from which its smooth departure from that mean is
interpolated. A linear problem has no departures, so its map is exact.
"""

import math

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.geometry.space_filling import space_filling

FINE_SAMPLES, COARSE_VERTICES = 3, 256
# A fine sample has at most so many vertices, and about so many floats.
FINE_VERTICES, FINE_FLOATS = 2**15, 2**21


def mapped_vertices(vertices: Floats, readings: int) -> tuple[Indices, Indices]:
    """The numbers of the fine and of the coarse vertices, among `vertices` (n, dim)."""
    # Low-rank factors stand in for more than 1,000 readings.
    most = min(FINE_VERTICES, FINE_FLOATS / min(readings, 1_000))
    # A k-d tree lists neighbours together. A stride in the mesh's own order can leave stripes.
    fine = np.sort(KDTree(vertices, leafsize=1).indices[:: math.ceil(len(vertices) / most)])
    # The two sides of a crack have vertices at the same places, which no interpolant can take.
    distinct = fine[np.unique(vertices[fine], axis=0, return_index=True)[1]]
    return fine, distinct[space_filling(vertices[distinct], min(COARSE_VERTICES, len(distinct)))]


def spline_weights(knots: Floats, points: Floats) -> Floats:
    """The matrix (points, knots) of cubic polyharmonic interpolation."""
    centre = knots.mean(axis=0)
    _, sizes, axes = np.linalg.svd(knots - centre, full_matrices=False)
    # The spline's linear part would be singular across a flat mesh that lies in a larger space.
    frame = axes[sizes > 1e-6 * sizes[0]].T / sizes[0]
    spline = RBFInterpolator((knots - centre) @ frame, np.eye(len(knots)), kernel="cubic")
    return spline((points - centre) @ frame)


def explained_variance(fine: Floats, coarse: Floats, weights: Floats, inverse: Floats) -> Floats:
    """The mean of cᵀK⁻¹c over the samples and the field's components, (fine vertices,).

    Args:
        fine: c in the first samples, (few, fine vertices, components, readings).
        coarse: c in all of them, (samples, coarse vertices, components, readings).
        weights: Interpolation, (fine vertices, coarse vertices).
        inverse: K⁻¹, (samples, readings, readings).
    """
    mean = fine.mean(axis=0).swapaxes(0, 1)
    departures = (coarse - coarse[: len(fine)].mean(axis=0)).swapaxes(1, 2)
    # With c = mean + weights @ departures, the samples are summed at the coarse vertices alone.
    solved = departures @ inverse[:, None]
    squares = np.tensordot(solved, departures, ([0, 1, 3], [0, 1, 3])) / len(coarse)
    linear = mean @ inverse.mean(axis=0) + 2 * weights @ solved.mean(axis=0)
    total = (linear * mean).sum(axis=(0, 2)) + ((weights @ squares) * weights).sum(axis=1)
    return total / len(mean)
