"""A source of unknown place and strength, whose posterior often has several modes."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import CellType, create_unit_square
from mpi4py import MPI

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.noise import Noise
from oedtoolkit.fem.mesh.entities import check_shareable
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.vectors import LogNormal, Uniform
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE

WIDTH, DECAY = 0.06, 10.0


def build(comm: MPI.Intracomm = MPI.COMM_SELF, n: int = 20, noise: float = 0.002) -> Problem:
    """−Δu + 10u = q times a Gaussian of width 0.06 at (x, y), on the unit square with no outflow.

    The 49 candidates form a grid. Sensors on one diagonal cannot tell the source from its mirror
    image.

    Args:
        comm: The ranks that share the mesh.
        n: Cells along each side.
        noise: Each sensor's σ.
    """
    n = whole_number(n, "n")
    check_shareable(n * n, comm)
    mesh = create_unit_square(comm, n, n, CellType.quadrilateral)
    place = ufl.SpatialCoordinate(mesh)

    def residual(u: fem.Function, m: Any, p: ufl.Argument) -> ufl.Form:
        offset = place - ufl.as_vector([m.x, m.y])
        source = m.q * ufl.exp(-ufl.dot(offset, offset) / (2 * WIDTH**2)) / (2 * np.pi * WIDTH**2)
        return (ufl.dot(ufl.grad(u), ufl.grad(p)) + (DECAY * u - source) * p) * ufl.dx(degree=4)

    ticks = np.linspace(0.05, 0.95, 7)
    return Problem(
        pde=PDE(fem.functionspace(mesh, ("Lagrange", 1)), residual),
        prior={"x": Uniform(0.1, 0.9), "y": Uniform(0.1, 0.9), "q": LogNormal(1.0, 0.5)},
        sensors=PointSensors([[x, y] for y in ticks for x in ticks]),
        noise=Noise(noise),
    )
