"""Small problems in time, and with several experiments."""

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, at_left, clamp, facets, scattered
from ufl import div, dot, ds, dx, exp, grad, inner, sin

import oedtoolkit as oed

EVEN, UNEVEN = np.linspace(0, 0.6, 7), np.array([0, 0.02, 0.05, 0.2, 0.3, 0.35, 0.6])
READ = [0.03, 0.2, 0.47, 0.6]


def square(comm=SELF, n=4, degree=1):
    return fem.functionspace(meshes.create_unit_square(comm, n, n), ("Lagrange", degree))


def heated(comm=SELF, times=EVEN, scheme="bdf2", initial=None):
    """Linear in the state, with an unknown coefficient, source history, boundary and start."""
    space = square(comm)
    x = ufl.SpatialCoordinate(space.mesh)

    def residual(u, u_t, m, p, t):
        flow = exp(m.k) * inner(grad(u), grad(p)) + u.dx(0) * p
        return (m.c * u_t * p + flow - oed.history(t, [0, 0.3, 0.6], m.q) * p) * dx(degree=2)

    inlet = oed.Dirichlet(space, facets(space.mesh, at_left), lambda m, t: m.c**2 * sin(1 + 3 * t))
    start = initial or (lambda m: m.k**2 + m.c * x[1])
    return oed.Problem(
        oed.TransientPDE(space, residual, times, start, [inlet], scheme),
        {
            "k": oed.MaternPrior(space, std=0.5, range=1.5),
            "c": oed.LogNormal(1.0, 0.3),
            "q": oed.Normal([1.0, 2.0, 0.0], 1.0),
        },
        {
            "logger": oed.PointSensors(scattered(3, 2), times=READ),
            "slope": oed.SegmentSensors(
                scattered(2, 2, 1),
                scattered(2, 2, 2),
                lambda u, m: grad(u) + ufl.as_vector([m.k, 0]),
                times=[0, 0.3],
            ),
            "core": oed.PointSensors(scattered(1, 2, 3), lambda u, m: m.k),
        },
        oed.Noise(0.05),
        forecasts={
            "heat": oed.Forecast(lambda u, m: m.c * u * dx, time=0.25),
            "dose": oed.Forecast(lambda u, m, t: t * u**2 * ds, period=(0.15, 0.5), log=True),
        },
    )


def reacting(comm=SELF, times=UNEVEN, scheme="bdf2", initial="steady"):
    """Nonlinear in the state, its rate and its readings, with an operator that changes in time."""
    space = square(comm)

    def residual(u, u_t, m, p, t):
        flow = exp(m) * (1 + t + u**2) * inner(grad(u), grad(p))
        return ((1 + u**2) * u_t * p + flow - (2 + 5 * sin(4 * t)) * p) * dx(degree=2)

    return oed.Problem(
        oed.TransientPDE(space, residual, times, initial, [clamp(space, at_left)], scheme),
        oed.MaternPrior(space, std=0.5, range=1.5),
        oed.PointSensors(scattered(3, 2), lambda u, m: exp(m) * u**2, times=READ),
        oed.Noise(0.05),
    )


def stokes(comm=SELF, times=EVEN, scheme="bdf2"):
    """A velocity with an unknown start, and a pressure that is algebraic."""
    mesh = meshes.create_unit_square(comm, 3, 3)
    fields = [basix.ufl.element("P", "triangle", k, shape=s) for k, s in [(2, (2,)), (1, ())]]
    space = fem.functionspace(mesh, basix.ufl.mixed_element(fields))
    x = ufl.SpatialCoordinate(mesh)

    def residual(state, rate, m, test, t):
        (v, q), (w, r), v_t = ufl.split(state), ufl.split(test), ufl.split(rate)[0]
        push = ufl.as_vector([sin(3 * t) * x[1], 1 + t])
        viscous = 0.1 * exp(m.k) * inner(grad(v), grad(w))
        return (dot(v_t - push, w) + viscous - q * div(w) - div(v) * r) * dx(degree=4)

    wall = oed.Dirichlet(space.sub(0), facets(mesh, at_left), lambda m: [0, 0])
    return oed.Problem(
        oed.TransientPDE(
            space, residual, times, lambda m: [0, m.swirl * x[0] ** 2, 0], [wall], scheme
        ),
        {
            "k": oed.MaternPrior(fem.functionspace(mesh, ("P", 1)), std=0.5, range=2.0),
            "swirl": oed.Normal(1, 0.5),
        },
        oed.PointSensors(scattered(2, 2), times=READ),
        oed.Noise(0.05),
    )


def tracer(comm=SELF, noise=None, sites=6, times=(0.1, 0.2, 0.35, 0.5, 0.6), winds=None):
    """Linear in its unknowns: the start, and a source. Each of any `winds` is an experiment."""
    space = square(comm, 5)

    def pde(wind):
        wind = fem.Constant(space.mesh, np.array(wind, dtype=float))

        def residual(u, u_t, m, p, t):
            return ((u_t + dot(wind, grad(u)) - m.leak) * p + 0.05 * inner(grad(u), grad(p))) * dx

        return oed.TransientPDE(space, residual, EVEN, lambda m: m.start)

    return oed.Problem(
        {name: pde(wind) for name, wind in winds.items()} if winds else pde([1, 0.3]),
        {"start": oed.MaternPrior(space, std=1.0, range=1.2), "leak": oed.Normal(0, 1)},
        oed.PointSensors(scattered(sites, 2), times=times),
        noise or oed.Noise(0.3),
        forecasts={
            "total": oed.Forecast(lambda u, m: u * ds, experiment=winds and next(iter(winds)))
        },
    )


LOADS = {"north": (0.3, 0.8), "south": (0.6, 0.2), "east": (0.85, 0.5), "centre": (0.5, 0.5)}


def load_cases(comm=SELF, sites=6, noise=None, stacked=False):
    """Steady experiments on one operator; or the same, stacked by hand into a vector state."""
    field = square(comm, 5)
    mesh, x = field.mesh, ufl.SpatialCoordinate(field.mesh)

    def equation(u, m, p, place):
        offset = x - fem.Constant(mesh, place)
        return (exp(m) * inner(grad(u), grad(p)) - 20 * exp(-20 * dot(offset, offset)) * p) * dx(
            degree=3
        )

    pde = {
        name: oed.PDE(field, lambda u, m, p, place=place: equation(u, m, p, place), [clamp(field)])
        for name, place in LOADS.items()
    }
    if stacked:
        space = fem.functionspace(mesh, ("P", 1, (len(LOADS),)))
        places = list(enumerate(LOADS.values()))
        pde = oed.PDE(
            space,
            lambda u, m, p: sum(equation(u[n], m, p[n], at) for n, at in places),
            [clamp(space)],
        )
    prior, sensors = (
        oed.MaternPrior(field, std=0.3, range=1.2),
        oed.PointSensors(scattered(sites, 2)),
    )
    return oed.Problem(pde, prior, sensors, noise or oed.Noise(0.03))
