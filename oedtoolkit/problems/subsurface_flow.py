"""Steady flow through ground of unknown log-permeability m."""

import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI

from oedtoolkit.core.noise import Between, Noise
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE
from oedtoolkit.problems.unit_square import grid_sites, unit_square


def residual(u: fem.Function, m: fem.Function, p: ufl.Argument) -> ufl.Form:
    return ufl.exp(m) * ufl.inner(ufl.grad(u), ufl.grad(p)) * ufl.dx


def build(comm: MPI.Intracomm = MPI.COMM_SELF, n: int = 64, sites: int = 8) -> Problem:
    """−∇·(eᵐ∇u) = 0 on the unit square, with u = y at y = 0 and 1, and no flux elsewhere.

    Args:
        comm: The ranks that share the mesh.
        n: Cells along each side.
        sites: Candidates along each side.
    """
    space = fem.functionspace(unit_square(comm, n), ("Lagrange", 1))
    height = fem.Function(space)
    height.interpolate(lambda x: x[1])
    ends = fem.locate_dofs_geometrical(space, lambda x: np.isclose(abs(x[1] - 0.5), 0.5))
    length = Between(0.02, 4.0)
    return Problem(
        pde=PDE(space, residual, bcs=[fem.dirichletbc(height, ends)]),
        prior=MaternPrior.from_coefficients(space, gamma=0.04, delta=0.2),
        sensors=PointSensors(grid_sites(sites)),
        noise=Noise(std=Between(0.05, 0.15), correlation_length=(length, length)),
    )
