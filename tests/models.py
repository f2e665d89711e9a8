"""Small problems that between them use every kind of state, unknown and sensor."""

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from mpi4py import MPI
from ufl import div, dot, ds, dx, exp, grad, inner, sym

import oedtoolkit as oed

SELF, WORLD = MPI.COMM_SELF, MPI.COMM_WORLD


def facets(mesh, where=lambda x: np.full(x.shape[1], True)):
    return meshes.locate_entities_boundary(mesh, mesh.topology.dim - 1, where)


def clamp(space, *where):
    dofs = fem.locate_dofs_topological(
        space, space.mesh.topology.dim - 1, facets(space.mesh, *where)
    )
    return fem.dirichletbc(fem.Function(space), dofs)


def at_left(x):
    return np.isclose(x[0], 0)


def scattered(count, dim, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, (count, dim))


def distorted(mesh):
    """Make the cells of a unit square or cube non-affine, keeping its boundary."""
    x = mesh.geometry.x[:, : mesh.geometry.dim]
    x += 0.06 * np.sin(np.pi * x).prod(axis=1, keepdims=True) * np.cos(7 * x[:, ::-1])
    return mesh


def source(comm=SELF, n=8, sites=12, noise=None, **pde):
    """−Δu = m: linear, so that the posterior and the information gain have closed forms."""
    space = fem.functionspace(meshes.create_unit_square(comm, n, n), ("Lagrange", 1))
    return oed.Problem(
        oed.PDE(
            space, lambda u, m, p: (inner(grad(u), grad(p)) - m * p) * dx, [clamp(space)], **pde
        ),
        oed.MaternPrior(space, std=2.0, range=0.4, mean=lambda x: 1 + x[0]),
        oed.PointSensors(scattered(sites, 2)),
        noise or oed.Noise(0.01, 0.2),
    )


def advection(comm=SELF, n=6, points=None, std=0.01, **pde):
    """Nonlinear and not symmetric, with a quadratic state."""
    mesh = meshes.create_unit_square(comm, n, n)
    space, field = (fem.functionspace(mesh, ("Lagrange", degree)) for degree in (2, 1))

    def residual(u, m, p):
        transport = dot(ufl.as_vector([1.0, 0.5]), grad(u))
        return (0.1 * exp(m) * inner(grad(u), grad(p)) + (transport + u**3 - 2) * p) * dx(degree=6)

    return oed.Problem(
        oed.PDE(space, residual, [clamp(space, at_left)], **pde),
        oed.MaternPrior.from_coefficients(field, gamma=0.2, delta=1.0),
        oed.PointSensors(scattered(9, 2) if points is None else points),
        oed.Noise(std),
    )


def everything(comm=SELF):
    """Every kind of unknown, Dirichlet data that depend on them, and three kinds of sensor."""
    mesh = distorted(meshes.create_unit_square(comm, 5, 4, meshes.CellType.quadrilateral))
    space, field = (fem.functionspace(mesh, ("Lagrange", degree)) for degree in (2, 1))
    y = ufl.SpatialCoordinate(mesh)[1]

    def residual(u, m, p):
        bulk = exp(m.k) * (1 + u**2) * inner(grad(u), grad(p)) + dot(m.wind, grad(u)) * p
        return (bulk - (1 + m.W) * p) * dx(degree=4) + m.leak * u * p * ds(degree=4)

    inlet = oed.Dirichlet(space, facets(mesh, at_left), lambda m: m.level * (1 + y) + m.k**2 / 4)
    return oed.Problem(
        oed.PDE(space, residual, [clamp(space, lambda x: np.isclose(x[1], 0)), inlet]),
        {
            "k": oed.MaternPrior(field, std=0.5, range=(0.6, 0.3)),
            "level": oed.Uniform(0.0, 1.0),
            "wind": oed.Normal([1.0, 0.0], 0.3),
            "W": oed.WhiteNoise(mesh, 0.1),
            "leak": oed.LogNormal(0.5, 0.4),
        },
        {
            "flux": oed.PointSensors(scattered(3, 2), lambda u, m: -exp(m.k) * grad(u)),
            "screen": oed.SegmentSensors(scattered(3, 2, 1), scattered(3, 2, 2)),
            "core": oed.PointSensors(scattered(2, 2, 3), lambda u, m: m.k * m.leak),
        },
        {
            "flux": oed.Noise(oed.Between(0.05, 0.1), 0.3),
            "screen": oed.Noise(0.02, oed.Between(0.1, 1.0)),
            "core": oed.Noise(0.1),
        },
    )


def elastic(comm=SELF):
    """A vector state on hexahedra in steel's units, read by strain gauges."""
    mesh = meshes.create_unit_cube(comm, 3, 2, 2, meshes.CellType.hexahedron)
    space = fem.functionspace(mesh, ("Lagrange", 1, (3,)))

    def residual(u, m, p):
        stiffness = 8e10 * exp(m.E) * (2 * inner(sym(grad(u)), sym(grad(p))) + div(u) * div(p))
        return (stiffness - dot(m.weight, p)) * dx(degree=2)

    return oed.Problem(
        oed.PDE(space, residual, [clamp(space, at_left)]),
        {
            "E": oed.MaternPrior(fem.functionspace(mesh, ("Lagrange", 1)), std=0.2, range=0.8),
            "weight": oed.Normal([0, 0, -1e7], 1e6),
        },
        oed.PointSensors(
            scattered(6, 3),
            lambda u, m, d: dot(d, grad(u) * d),
            directions=scattered(6, 3, 1) - 0.5,
        ),
        oed.Noise(1e-6),
    )


def stokes(comm=SELF):
    """A mixed, indefinite system, with an unknown inflow on a subspace."""
    mesh = meshes.create_unit_square(comm, 4, 4)
    velocity = basix.ufl.element("Lagrange", "triangle", 2, shape=(2,))
    pressure = basix.ufl.element("Lagrange", "triangle", 1)
    space = fem.functionspace(mesh, basix.ufl.mixed_element([velocity, pressure]))
    y = ufl.SpatialCoordinate(mesh)[1]

    def residual(w, m, test):
        (u, p), (v, q) = ufl.split(w), ufl.split(test)
        return (exp(m.mu) * inner(grad(u), grad(v)) - p * div(v) - q * div(u)) * dx(degree=4)

    walls = facets(mesh, lambda x: np.isclose(x[1] * (1 - x[1]), 0))
    conditions = [
        oed.Dirichlet(space.sub(0), facets(mesh, at_left), lambda m: [4 * m.peak * y * (1 - y), 0]),
        oed.Dirichlet(space.sub(0), walls, lambda m: [0.0, 0.0]),
    ]
    return oed.Problem(
        oed.PDE(space, residual, conditions),
        {
            "mu": oed.MaternPrior(fem.functionspace(mesh, pressure), std=0.5, range=0.5),
            "peak": oed.LogNormal(1.0, 0.3),
        },
        oed.PointSensors(scattered(5, 2)),
        oed.Noise([[0.02, 0.02, 0.2]]),
    )


def bvp(comm=SELF):
    return oed.problems.bvp(comm)


ALL = [source, advection, everything, elastic, stokes, bvp]


def whole(function, points):
    """A Function's values (points, entries) by dolfinx's own evaluation, on every rank."""
    from dolfinx import geometry

    mesh = function.function_space.mesh
    lifted = np.pad(np.asarray(points, float), ((0, 0), (0, 3 - np.shape(points)[1])))
    near = geometry.compute_collisions_points(geometry.bb_tree(mesh, mesh.topology.dim), lifted)
    hosts = geometry.compute_colliding_cells(mesh, near, lifted)
    found = {
        n: np.ravel(function.eval(lifted[n], hosts.links(n)[:1]))
        for n in range(len(lifted))
        if len(hosts.links(n))
    }
    merged = {n: value for part in mesh.comm.allgather(found) for n, value in part.items()}
    return np.array([merged[n] for n in range(len(lifted))])


def algebraic(read, prior, std, comm=SELF, **more):
    """One sensor of the entries of `read(m)`, on a PDE that costs next to nothing."""
    space = fem.functionspace(meshes.create_unit_interval(comm, 4), ("Lagrange", 1))
    pde = oed.PDE(space, lambda u, m, p: (u - read(m)[0]) * p * dx)
    sensor = oed.PointSensors([0.3], lambda u, m: ufl.as_vector(read(m)))
    return oed.Problem(pde, prior, sensor, oed.Noise(std), **more)


def rod(comm=SELF, std=1.0, range=0.5, noise=0.02, cells=16, sites=3):
    """Heads along a rod of log-normal conductivity, and the flow through it."""
    space = fem.functionspace(meshes.create_unit_interval(comm, cells), ("Lagrange", 1))
    x = ufl.SpatialCoordinate(space.mesh)[0]
    ends = oed.Dirichlet(space, facets(space.mesh), lambda m: x)
    return oed.Problem(
        oed.PDE(space, lambda u, m, p: exp(m) * u.dx(0) * p.dx(0) * dx(degree=2), [ends]),
        oed.MaternPrior(space, std=std, range=range),
        oed.PointSensors((np.arange(sites) + 1) / (sites + 1)),
        oed.Noise(noise),
        forecasts={"flow": oed.Forecast(lambda u, m: exp(m) * u.dx(0) * dx(degree=2), "m/s", True)},
    )
