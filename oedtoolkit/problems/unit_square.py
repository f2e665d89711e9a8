"""The mesh and candidate sites that the 2-D problems share."""

import numpy as np
from dolfinx.mesh import Mesh, create_unit_square
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.fem.mesh.entities import check_shareable


def unit_square(comm: MPI.Intracomm, n: int) -> Mesh:
    """n × n squares, each cut along its rising diagonal."""
    n = whole_number(n, "n")
    check_shareable(2 * n**2, comm)
    return create_unit_square(comm, n, n)


def grid_sites(per_side: int) -> Floats:
    """The centres (i + ½)/per_side of a square grid, x fastest."""
    centres = (np.arange(whole_number(per_side, "sites")) + 0.5) / per_side
    return np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)
