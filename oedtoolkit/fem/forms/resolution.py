"""How finely a mesh resolves a length scale."""

import basix
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.assembly import Vector


def cells_per_length(mesh: Mesh, squared_length: Floats) -> float:
    """The median, weighted by volume, of a length over each cell's longest edge. Collective.

    The length may depend on the direction: `squared_length` is a (d, d) matrix L, and an edge e
    spans √(eᵀL⁻¹e) lengths.
    """
    volumes = cell_volumes(mesh)
    cells, points = mesh.geometry.dofmaps[0][: len(volumes)], mesh.geometry.x
    inverse, longest = np.linalg.inv(squared_length), np.zeros(len(cells))
    for start, end in basix.topology(mesh.basix_cell())[1]:
        edges = (points[cells[:, end]] - points[cells[:, start]])[:, : mesh.geometry.dim]
        longest = np.maximum(longest, np.sqrt((edges @ inverse * edges).sum(axis=1)))
    parts = mesh.comm.gather((1 / longest, volumes))
    return mesh.comm.bcast(_weighted_median(*np.hstack(parts)) if parts else None)


def cell_volumes(mesh: Mesh) -> Floats:
    """Those of this rank's own cells. Collective."""
    space = fem.functionspace(mesh, ("DG", 0))
    volumes = Vector(ufl.TestFunction(space) * ufl.dx).assemble()
    return volumes[space.dofmap.list[: len(volumes), 0]]


def _weighted_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    # At an even split, the margin keeps rounding from choosing between the two halves.
    return float(values[order][np.searchsorted(shares, 0.5 + 1e-9)])
