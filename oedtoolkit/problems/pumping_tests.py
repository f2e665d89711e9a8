"""Hydraulic tomography: pumping tests in ground of unknown log-transmissivity m."""

from functools import partial
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import locate_entities_boundary
from mpi4py import MPI

from oedtoolkit.core.noise import Noise
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import TransientPDE
from oedtoolkit.problems.unit_square import grid_sites, unit_square

WELLS = {
    "south-west": (0.25, 0.25),
    "south": (0.55, 0.2),
    "east": (0.8, 0.45),
    "north-east": (0.7, 0.75),
    "north-west": (0.25, 0.7),
    "centre": (0.4, 0.55),
}
RATE, RADIUS, DURATION = 100.0, 0.1, 0.2


def residual(u: Any, u_t: Any, m: Any, p: Any, t: Any, well: fem.Constant) -> ufl.Form:
    offset = ufl.SpatialCoordinate(u.function_space.mesh) - well
    pumped = RATE * ufl.exp(-ufl.dot(offset, offset) / RADIUS**2)
    flow = ufl.exp(m) * ufl.inner(ufl.grad(u), ufl.grad(p))
    return (u_t * p + flow - pumped * p) * ufl.dx(degree=4)


def build(
    comm: MPI.Intracomm = MPI.COMM_SELF, n: int = 24, sites: int = 4, steps: int = 20
) -> Problem:
    """uₜ − ∇·(eᵐ∇u) = a source at one of six wells, on the unit square.

    The drawdown u is zero at the start and on the boundary. Each well is one experiment, and
    loggers read u four times up to t = 0.2.

    Args:
        comm: The ranks that share the mesh.
        n: Cells along each side.
        sites: Candidates along each side.
        steps: Time steps in a test.
    """
    mesh = unit_square(comm, n)
    space, times = fem.functionspace(mesh, ("Lagrange", 1)), np.linspace(0, DURATION, steps + 1)
    edge = locate_entities_boundary(mesh, 1, lambda x: np.full(x.shape[1], True))
    held = fem.dirichletbc(0.0, fem.locate_dofs_topological(space, 1, edge), space)
    tests = {
        name: TransientPDE(
            space, partial(residual, well=fem.Constant(mesh, place)), times, bcs=[held]
        )
        for name, place in WELLS.items()
    }
    return Problem(
        pde=tests,
        prior=MaternPrior.from_coefficients(space, gamma=0.2, delta=1.0),
        sensors=PointSensors(grid_sites(sites), times=[0.05, 0.1, 0.15, 0.2]),
        noise=Noise(std=0.01),
    )
