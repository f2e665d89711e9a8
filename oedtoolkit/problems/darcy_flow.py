"""Steady diffusion with a two-parameter coefficient and random forcing."""

from typing import Any

import ufl
from dolfinx import fem
from dolfinx.mesh import exterior_facet_indices
from mpi4py import MPI

from oedtoolkit.core.noise import Between, Noise
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.independent import WhiteNoise
from oedtoolkit.fem.priors.vectors import Uniform
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE
from oedtoolkit.problems.unit_square import grid_sites, unit_square


def build(comm: MPI.Intracomm = MPI.COMM_SELF, n: int = 24, sites: int = 8) -> Problem:
    """−∇·(κ∇u) = 0.5 + 0.01 W on the unit square, with u = 0 on its boundary.

    log κ = (1.5 + a cos πx)(−1.5 + b cos πy), and W is white noise.

    Args:
        comm: The ranks that share the mesh.
        n: Cells along each side; the state is quadratic.
        sites: Candidates along each side.
    """
    mesh = unit_square(comm, n)
    space = fem.functionspace(mesh, ("Lagrange", 2))
    x, y = ufl.SpatialCoordinate(mesh)

    def log_kappa(m: Any) -> ufl.core.expr.Expr:
        return (1.5 + m.a * ufl.cos(ufl.pi * x)) * (-1.5 + m.b * ufl.cos(ufl.pi * y))

    def residual(u: fem.Function, m: Any, p: ufl.Argument) -> ufl.Form:
        diffusion = ufl.exp(log_kappa(m)) * ufl.inner(ufl.grad(u), ufl.grad(p))
        return (diffusion - (0.5 + 0.01 * m.W) * p) * ufl.dx(degree=4)

    mesh.topology.create_connectivity(1, 2)
    edge = fem.locate_dofs_topological(space, 1, exterior_facet_indices(mesh.topology))
    return Problem(
        pde=PDE(space, residual, bcs=[fem.dirichletbc(0.0, edge, space)]),
        prior={"a": Uniform(-1.5, 1.5), "b": Uniform(-1.5, 1.5), "W": WhiteNoise(mesh)},
        sensors=PointSensors(grid_sites(sites)),
        noise=Noise(std=Between(0.05, 0.15)),
        quantities=lambda m: {"log_kappa": log_kappa(m)},
    )
