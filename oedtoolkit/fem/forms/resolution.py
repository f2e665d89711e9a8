"""How finely a mesh resolves a length scale."""

from bisect import bisect_left

import basix
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from mpi4py.MPI import Intracomm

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
    return _weighted_median(mesh.comm, 1 / longest, volumes)


def cell_volumes(mesh: Mesh) -> Floats:
    """Those of this rank's own cells. Collective."""
    space = fem.functionspace(mesh, ("DG", 0))
    volumes = Vector(ufl.TestFunction(space) * ufl.dx).assemble()
    return volumes[space.dofmap.list[: len(volumes), 0]]


def _weighted_median(comm: Intracomm, values: Floats, weights: Floats) -> float:
    """That of all ranks' positive values."""
    order = np.argsort(values)
    # Positive floats are in the same order as their bits, so bisecting those ends on a value.
    bits, totals = values[order].view(np.int64), np.append(0.0, np.cumsum(weights[order]))
    # At an even split, the margin keeps rounding from choosing between the two halves.
    half = (0.5 + 1e-9) * comm.allreduce(totals[-1])
    median = bisect_left(
        range(np.float64(np.inf).view(np.int64)),
        half,
        key=lambda limit: comm.allreduce(totals[bits.searchsorted(limit, "right")]),
    )
    return float(np.int64(median).view(np.float64))
