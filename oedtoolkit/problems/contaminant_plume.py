"""A contaminant that the wind carries round two buildings, from an unknown initial state m."""

from itertools import pairwise
from typing import Any

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh, create_mesh, locate_entities_boundary
from mpi4py import MPI

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.noise import Noise
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.priors.matern import MaternPrior
from oedtoolkit.fem.priors.vectors import LogNormal
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.fem.solve.pde import PDE, TransientPDE

# Each building's lower corner and its upper corner.
BUILDINGS = np.array([[[0.25, 0.15], [0.5, 0.4]], [[0.6, 0.6], [0.75, 0.85]]])
REYNOLDS, DIFFUSIVITY, MEAN = 100.0, 0.001, 0.25


def build(
    comm: MPI.Intracomm = MPI.COMM_SELF, n: int = 46, sites: int = 80, steps: int = 40
) -> Problem:
    """uₜ − κΔu + v·∇u = 0 up to t = 4, with no flux at the walls, and u = m at the start.

    Loggers read u every 0.2 from t = 1. Their σ is 1% of what they read at the prior mean.

    Args:
        comm: The ranks that share the mesh.
        n: About how many cells lie along each side.
        sites: How many candidates there are.
        steps: Time steps.
    """
    mesh = town(comm, n)
    space, velocity, h = (
        fem.functionspace(mesh, ("Lagrange", 1)),
        wind(mesh),
        ufl.CellDiameter(mesh),
    )

    def residual(u: Any, u_t: Any, m: Any, p: Any, t: Any) -> ufl.Form:
        # Streamline upwinding (SUPG), since the cells are too large for so little diffusion.
        delay = (4 * ufl.dot(velocity, velocity) / h**2 + (12 * DIFFUSIVITY / h**2) ** 2) ** -0.5
        upwind = p + delay * ufl.dot(velocity, ufl.grad(p))
        carried = (u_t + ufl.dot(velocity, ufl.grad(u))) * upwind
        return (carried + DIFFUSIVITY * ufl.inner(ufl.grad(u), ufl.grad(p))) * ufl.dx(degree=4)

    lattice = np.mgrid[10:91, 10:91].reshape(2, -1).T / 100
    lattice = lattice[~_indoors(lattice, margin=0.025)]
    chosen = np.sort(space_filling(lattice, whole_number(sites, "sites")))
    return Problem(
        pde=TransientPDE(space, residual, np.linspace(0, 4, steps + 1), initial=lambda m: m),
        prior=MaternPrior.from_coefficients(space, gamma=1.0, delta=8.0, mean=MEAN),
        sensors=PointSensors(lattice[chosen], times=np.arange(5, 21) / 5),
        noise=Noise(std=0.01 * MEAN),
    )


def town(comm: MPI.Intracomm, n: int) -> Mesh:
    """The unit square less the buildings, on a grid whose lines follow their walls."""
    lines = []
    for walls in BUILDINGS.reshape(-1, 2).T:
        spans = pairwise([0, *sorted(walls), 1])
        cuts = [np.linspace(a, b, max(round(n * (b - a)), 1) + 1)[1:] for a, b in spans]
        lines.append(np.concatenate([[0], *cuts]))
    points = np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, 2)
    grid = np.arange(len(points)).reshape(len(lines[0]), -1)
    corners = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=-1)
    # Diagonals point at the square's corners, so that no cell has two sides on its walls.
    middles = points[corners].mean(axis=2) - 0.5
    corners = np.where((middles.prod(axis=-1) < 0)[..., None], np.roll(corners, 1, -1), corners)
    cells = corners[..., [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
    used, cells = np.unique(cells[~_indoors(points[cells].mean(axis=1))], return_inverse=True)
    element = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
    own = slice(None if comm.rank == 0 else 0)
    return create_mesh(comm, cells.reshape(-1, 3)[own], element, points[used][own])


def wind(mesh: Mesh) -> fem.Function:
    """Steady Navier-Stokes flow, which the left wall drives up and the right wall down."""
    fields = [
        basix.ufl.element("Lagrange", "triangle", k, shape=s) for k, s in [(2, (2,)), (1, ())]
    ]
    space = fem.functionspace(mesh, basix.ufl.mixed_element(fields))
    (velocities, _), (pressures, _) = space.sub(0).collapse(), space.sub(1).collapse()

    def residual(state: Any, viscosity: Any, test: Any) -> ufl.Form:
        (v, q), (w, r) = ufl.split(state), ufl.split(test)
        stress = 2 * viscosity * ufl.sym(ufl.grad(v)) - q * ufl.Identity(2)
        return (
            ufl.inner(stress, ufl.grad(w)) + ufl.dot(ufl.grad(v) * v, w) - ufl.div(v) * r
        ) * ufl.dx

    speed = fem.Function(velocities)
    speed.interpolate(
        lambda x: np.array([0 * x[0], 1.0 * np.isclose(x[0], 0) - np.isclose(x[0], 1)])
    )
    edge = locate_entities_boundary(mesh, 1, lambda x: np.full(x.shape[1], True))
    walls = fem.locate_dofs_topological((space.sub(0), velocities), 1, edge)
    origin = fem.locate_dofs_geometrical((space.sub(1), pressures), lambda x: x[0] + x[1] < 1e-9)
    bcs = [
        fem.dirichletbc(speed, walls, space.sub(0)),
        fem.dirichletbc(fem.Function(pressures), origin, space.sub(1)),
    ]
    # A Problem has a prior and a sensor, though here it is only solved, at the prior's median.
    flow = Problem(
        PDE(space, residual, bcs), LogNormal(1 / REYNOLDS, 1), PointSensors([[0, 0]]), Noise(1)
    )
    return flow.solve().sub(0).collapse()


def _indoors(points: Floats, margin: float = 0.0) -> np.ndarray:
    low, high = BUILDINGS[:, :1] - margin, BUILDINGS[:, 1:] + margin
    return ((low < points) & (points < high)).all(axis=2).any(axis=0)
