"""A nonlinear two-point boundary value problem with random boundary values."""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import create_interval, locate_entities_boundary
from mpi4py import MPI

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.noise import Between, Noise
from oedtoolkit.fem.mesh.entities import check_shareable
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.vectors import Normal, Uniform
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE, Dirichlet


def build(comm: MPI.Intracomm = MPI.COMM_SELF, n: int = 48, sites: int = 41) -> Problem:
    """u″ − u²u′ = f on [−1, 1], where f is such that sin πx is a solution.

    u(−1) = a + a_error and u(1) = b + b_error, with a_error normal and b_error uniform.

    Args:
        comm: The ranks that share the mesh.
        n: Cells; the state is quartic.
        sites: Evenly spaced candidates, the ends included.
    """
    n = whole_number(n, "n")
    check_shareable(n, comm)
    mesh = create_interval(comm, n, [-1.0, 1.0])
    space = fem.functionspace(mesh, ("Lagrange", 4))
    forcing = fem.Function(space)
    forcing.interpolate(_forcing)

    def residual(u: fem.Function, m: Any, p: ufl.Argument) -> ufl.Form:
        return (u.dx(0) * p.dx(0) + (u**2 * u.dx(0) + forcing) * p) * ufl.dx(degree=11)

    left = locate_entities_boundary(mesh, 0, lambda x: x[0] < 0)
    right = locate_entities_boundary(mesh, 0, lambda x: x[0] > 0)
    ends = [
        Dirichlet(space, left, lambda m: m.a + m.a_error),
        Dirichlet(space, right, lambda m: m.b + m.b_error),
    ]
    return Problem(
        pde=PDE(space, residual, bcs=ends),
        prior={
            "a": Uniform(-3, 3),
            "b": Uniform(-3, 3),
            "a_error": Normal(0, 0.3),
            "b_error": Uniform(-0.3, 0.4),
        },
        sensors=PointSensors(np.linspace(-1, 1, whole_number(sites, "sites"))),
        noise=Noise(std=Between(0.05, 0.15)),
        quantities=lambda m: {"a": m.a, "b": m.b},
    )


def _forcing(x: np.ndarray) -> np.ndarray:
    sine, cosine = np.sin(np.pi * x[0]), np.cos(np.pi * x[0])
    return -(np.pi**2) * sine - np.pi * cosine * sine**2
