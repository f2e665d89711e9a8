"""A nonlinear state is solved in every field, whatever their units."""

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_square
from models import WORLD
from scipy.optimize import brentq
from ufl import grad, inner

import oedtoolkit as oed

pytestmark = pytest.mark.parallel

UNITS = [(300.0, 1e-6), (1e7, 1e-3), (1e7, 1e-9)]


def reactor(units, mixed, transient=False, idle=0.0):
    """In their units, u₀ = 1 and u₁ + u₁³ = 10 eᵐ u₀. A third field is zero, but for rounding."""
    mesh, element = create_unit_square(WORLD, 4, 4), basix.ufl.element("P", "triangle", 1)
    joined = basix.ufl.mixed_element([element] * 3) if mixed else ("P", 1, (3,))
    space, (large, small) = fem.functionspace(mesh, joined), (fem.Constant(mesh, x) for x in units)
    coupling = fem.Constant(mesh, idle)

    def residual(u, m, p):
        a, c = u[0] / large, u[1] / small
        sinks = [
            a - 1,
            c + c**3 - 10 * ufl.exp(m) * a,
            u[2] + coupling * (c + c**3 - 10 * ufl.exp(m)),
        ]
        flux = grad(ufl.as_vector([a, c, u[2]]))
        return (inner(flux, grad(p)) + inner(ufl.as_vector(sinks), p)) * ufl.dx(degree=2)

    def in_time(u, u_t, m, p, t):
        return residual(u, m, p) + u_t[1] / small * p[1] * ufl.dx(degree=2)

    pde = oed.PDE(space, residual, initial_guess=[0.0, 0.0, 0.3])
    if transient:
        pde = oed.TransientPDE(space, in_time, [0.0, 1.0, 2.0], scheme="euler")
    sensors = oed.PointSensors(
        [[0.3, 0.6]], lambda u, m: u[1] / small, times=[2] if transient else None
    )
    return oed.Problem(pde, oed.Normal(0.0, 1.0), sensors, oed.Noise(0.01)).model()


@pytest.mark.parametrize("idle", [0.0, 1.0])
@pytest.mark.parametrize("mixed", [True, False])
@pytest.mark.parametrize("units", UNITS)
def test_a_small_field_is_solved_beside_a_large_one(units, mixed, idle):
    model = reactor(units, mixed, idle=idle)
    z, exact = model.prior.mean + 0.7, brentq(lambda c: c + c**3 - 10 * np.exp(0.7), 0, 9)
    assert model.at(z).readings == pytest.approx(exact, rel=1e-8)
    assert model.at(z - 0.1).moved(z).readings == pytest.approx(exact, rel=1e-8)


@pytest.mark.parametrize("units", UNITS)
def test_so_it_is_in_time_steps(units):
    model, exact = reactor(units, mixed=True, transient=True), 0.0
    for _ in range(2):
        exact = brentq(lambda c, last: 2 * c - last + c**3 - 10 * np.exp(0.7), 0, 9, args=(exact,))
    assert model.at(model.prior.mean + 0.7).readings == pytest.approx(exact, rel=1e-8)


def enclosed_flow(gravity, options):
    """Gravity adds only a pressure. Without options, the pressure is held at one node."""
    mesh, element = create_unit_square(WORLD, 5, 5), basix.ufl.element
    fields = [element("P", "triangle", 2, shape=(2,)), element("P", "triangle", 1)]
    space = fem.functionspace(mesh, basix.ufl.mixed_element(fields))
    force = ufl.as_vector([ufl.SpatialCoordinate(mesh)[1], fem.Constant(mesh, -gravity)])

    def residual(w, m, q):
        (u, p), (v, r) = ufl.split(w), ufl.split(q)
        stress = 0.1 * ufl.exp(m) * inner(grad(u), grad(v)) - p * ufl.div(v)
        return (stress + inner(grad(u) * u - force, v) - r * ufl.div(u)) * ufl.dx(degree=4)

    def held(number, where):
        own = space.sub(number).collapse()[0]
        dofs = fem.locate_dofs_geometrical((space.sub(number), own), where)
        return fem.dirichletbc(fem.Function(own), dofs, space.sub(number))

    bcs = [held(0, lambda x: np.isclose(abs(x[:2] - 0.5), 0.5).any(axis=0))]
    bcs += [] if options else [held(1, lambda x: np.isclose(x[0] + x[1], 0))]
    pde = oed.PDE(space, residual, bcs, petsc_options=options)
    sensors = oed.PointSensors([[0.3, 0.3]], lambda u, m: u[0])
    return oed.Problem(pde, oed.Normal(0.0, 1.0), sensors, oed.Noise(0.01)).model()


@pytest.mark.parametrize("options", [{}, {"mat_mumps_icntl_24": 1}])
@pytest.mark.parametrize("gravity", [0.0, 1e6])
def test_a_flow_is_the_same_under_any_hydrostatic_pressure(gravity, options):
    plain, model = enclosed_flow(0.0, {}), enclosed_flow(gravity, options)
    z = plain.prior.mean + 0.5
    expected = pytest.approx(plain.at(z).readings, rel=1e-6)
    assert model.at(z).readings == expected
    assert model.at(z - 0.2).moved(z).readings == expected
