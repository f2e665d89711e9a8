"""Integrals over inner facets give one answer however the mesh is shared, or are refused."""

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, distorted, facets, whole
from ufl import avg, dot, dS, dx, grad, inner, jump

import oedtoolkit as oed

pytestmark = pytest.mark.parallel

POINTS = [[0.3, 0.35], [0.7, 0.65]]


class Layers:
    """Flow across two layers, of conductivity 1 and 3: ∂u/∂x is 1.5 m, and then 0.5 m."""

    def __init__(self):
        self.mesh = mesh = meshes.create_unit_square(WORLD, 8, 8)
        self.k = fem.Function(fem.functionspace(mesh, ("DG", 0)))
        self.k.interpolate(lambda x: np.where(x[0] < 0.5, 1.0, 3.0))
        line = np.sort(meshes.locate_entities(mesh, 1, lambda x: np.isclose(x[0], 0.5)))
        self.dS = ufl.Measure("dS", mesh, subdomain_data=meshes.meshtags(mesh, 1, line, 1))
        self.n, self.x = ufl.FacetNormal(mesh), ufl.SpatialCoordinate(mesh)

    def problem(self, forecast):
        space = fem.functionspace(self.mesh, ("Lagrange", 1))
        ends = facets(self.mesh, lambda x: np.isclose(x[0] * (1 - x[0]), 0))
        pde = oed.PDE(
            space,
            lambda u, m, p: self.k * inner(grad(u), grad(p)) * dx,
            [oed.Dirichlet(space, ends, lambda m: m * self.x[0])],
        )
        forecasts = {"q": lambda u, m: forecast(self, u, m)}
        prior, sensors = oed.Normal(1.0, 0.2), oed.PointSensors(POINTS)
        return oed.Problem(pde, prior, sensors, oed.Noise(0.1), forecasts=forecasts)


@pytest.mark.parametrize(
    ("forecast", "slope"),
    [
        (lambda s, u, m: oed.on_side(dot(grad(u), s.n), (-1, 0)) * s.dS(1), 1.5),
        (lambda s, u, m: oed.on_side(grad(u), s.x)[0] * s.dS(1), 0.5),
        (lambda s, u, m: oed.on_side(u.dx(0), s.k) * s.dS(1), 0.5),
        (lambda s, u, m: oed.on_side(u.dx(0), -s.k) * s.dS(1), 1.5),
        # These sum to zero only if the normal points out of the named side.
        (lambda s, u, m: (oed.on_side(dot(grad(u), s.n), s.k) + 0.5 * m + u) * s.dS(1), 0.75),
        (lambda s, u, m: u("+") * s.dS(1), 0.75),
        (lambda s, u, m: u.dx(0)("+") * s.dS(1) + u.dx(0)("-") * s.dS(1), 2.0),
        (lambda s, u, m: (jump(u) + jump(grad(u), s.n)) * s.dS(1), 1.0),
    ],
)
def test_a_forecast_on_a_named_side_or_on_both(forecast, slope):
    study = oed.linearize(Layers().problem(forecast), 1)
    assert oed.evaluate(study, [0], goal="q").goal.before == pytest.approx(0.2 * slope)


@pytest.mark.parametrize(
    "forecast",
    [
        lambda s, u, m: dot(grad(u)("+"), s.n("+")) * s.dS(1),
        lambda s, u, m: dot(avg(grad(u)), s.n("+")) * s.dS(1),
        lambda s, u, m: 1e-20 * s.k("-") * u * s.dS + u * dx,
        lambda s, u, m: u.dx(0)("+") * s.dS(1) + u.dx(0)("-") * s.dS,
        lambda s, u, m: ufl.ln(u - 300) * s.k("+") * s.dS(1),
        lambda s, u, m: ufl.min_value(u, 0) * s.k("+") * s.dS(1),
        # A direction along the line, and a scalar that does not jump, name no side.
        lambda s, u, m: oed.on_side(u.dx(0), (0, 1)) * s.dS(1),
        lambda s, u, m: oed.on_side(u.dx(0), s.x[0]) * s.dS(1),
    ],
)
def test_a_forecast_that_depends_on_the_numbering_is_refused(forecast):
    with pytest.raises(oed.InputError, match=r"forecast 'q'.*oed\.on_side"):
        Layers().problem(forecast)


@pytest.mark.parametrize(
    ("forecast", "cause"),
    [
        (lambda s, u, m: u * s.dS(7), "forecast 'q'.*tags are: 1"),
        (lambda s, u, m: u * ufl.ds(2), "forecast 'q'.*no tags"),
        (lambda s, u, m: oed.on_side(u("+"), (1, 0)) * dS, "chooses the side itself"),
        (lambda s, u, m: oed.on_side(u, (1, 0, 0)) * dS, "direction of 2 entries"),
        (lambda s, u, m: oed.on_side(u, 1.0) * dS, "direction or a UFL scalar"),
    ],
)
def test_mistakes_are_named(forecast, cause):
    with pytest.raises(oed.InputError, match=cause):
        Layers().problem(forecast)


def state(space, residual):
    pde = oed.PDE(space, residual)
    return oed.Problem(pde, oed.Normal(), oed.PointSensors(POINTS), oed.Noise(0.1)).solve()


def discontinuous(comm, upwind):
    """Advection and diffusion by the symmetric interior penalty method, on non-affine cells."""
    mesh = distorted(meshes.create_unit_square(comm, 5, 4, meshes.CellType.quadrilateral))
    n, h, wind = ufl.FacetNormal(mesh), ufl.CellDiameter(mesh), ufl.as_vector([1.0, 0.0])

    def residual(u, m, p):
        bulk = inner(grad(u), grad(p)) - u * dot(wind, grad(p)) + (u - ufl.exp(m)) * p
        faces = 20 / avg(h) * jump(u) * jump(p) + upwind(u, wind, n) * jump(p)
        faces -= dot(avg(grad(u)), jump(p, n)) + dot(avg(grad(p)), jump(u, n))
        return bulk * dx(degree=2) + faces * dS(degree=2)

    return whole(state(fem.functionspace(mesh, ("DG", 1)), residual), POINTS)


def test_upwinding_is_accepted_however_it_is_written():
    def by_outflow(u, wind, n):
        return jump(ufl.max_value(dot(wind, n), 0) * u)

    def by_side(u, wind, n):
        return oed.on_side(u, -wind) * dot(wind, n("+"))

    assert discontinuous(WORLD, by_side) == pytest.approx(discontinuous(SELF, by_outflow))


def test_continuous_values_need_no_side_in_a_residual():
    def gain(side):
        space = fem.functionspace(meshes.create_unit_square(WORLD, 3, 3), ("Lagrange", 1))
        pde = oed.PDE(space, lambda u, m, p: (u - 1) * p * dx + side(m * m * u) * avg(p) * dS)
        problem = oed.Problem(pde, oed.Normal(), oed.PointSensors(POINTS), oed.Noise(0.1))
        return oed.evaluate(oed.linearize(problem, 1), [0]).eig

    assert gain(lambda value: value) == pytest.approx(gain(avg))


def test_a_one_sided_residual_is_refused():
    with pytest.raises(oed.InputError, match=r"the residual.*oed\.on_side"):
        discontinuous(WORLD, lambda u, wind, n: u("+") * dot(wind, n("+")))


def test_a_large_equation_does_not_hide_a_one_sided_small_one():
    mesh = meshes.create_unit_cube(WORLD, 2, 2, 2)
    element = basix.ufl.element("DG", "tetrahedron", 0)
    space = fem.functionspace(mesh, basix.ufl.mixed_element([element, element]))

    def residual(u, m, p):
        return (dot(u, p) - m * p[0]) * dx + (1e11 * jump(u[0]) * jump(p[0]) + p[1]("+")) * dS

    with pytest.raises(oed.InputError, match=r"the residual.*oed\.on_side"):
        state(space, residual)
