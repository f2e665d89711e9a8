"""Point sources, point loads and forecasts at points."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, at_left, clamp, distorted, scattered
from scipy.special import exp1
from ufl import dx, exp, grad, inner

import oedtoolkit as oed
from oedtoolkit.fem.forms.clock import Clock
from oedtoolkit.fem.forms.compiling import compile_form


def value(form):
    return form.ufl_domain().ufl_cargo().comm.allreduce(fem.assemble_scalar(compile_form(form)))


def readings(problem, **values):
    model = problem.model()
    return model.at(model.prior.parameter(values)).readings


def poisson(space, sources, prior, sensors, **options):
    def residual(u, m, p):
        return inner(grad(u), grad(p)) * dx - sources(u, m, p)

    pde = oed.PDE(space, residual, [clamp(space)])
    return oed.Problem(pde, prior, oed.PointSensors(sensors), oed.Noise(0.01), **options)


def square(comm, n, degree=1):
    return fem.functionspace(meshes.create_unit_square(comm, n, n), ("Lagrange", degree))


@pytest.mark.parallel
def test_wells_of_known_and_unknown_rate_give_the_greens_function():
    # The first three are at a vertex, on an edge, and in the same cell as the next.
    wells = np.array([[0.5, 0.5], [0.25, 0.26], [0.703, 0.301], [0.704, 0.302]])
    rates, sensors = np.array([1.0, -2.0, 0.5, 3.0]), np.array([[0.2, 0.8], [0.85, 0.7]])
    n = np.pi * np.arange(1, 400)[:, None, None]
    (x, y), (a, b) = sensors.T[:, :, None], wells.T
    low, high = np.minimum(y, b), np.maximum(y, b)
    across = np.exp(n * (low - high)) * np.expm1(-2 * n * low) * np.expm1(-2 * n * (1 - high))
    green = (np.sin(n * x) * np.sin(n * a) * across / -np.expm1(-2 * n) / n).sum(axis=0)
    problem = poisson(
        square(WORLD, 32, 2),
        lambda u, m, p: oed.at_points(p, wells, rates) + oed.at_points(p, wells, m),
        oed.Normal(np.zeros(4), 1.0),
        sensors,
    )
    assert readings(problem) == pytest.approx(green @ rates, rel=1e-4)
    model = problem.model()
    slopes = model.at(model.prior.mean).jacobian(model.prior.vectors["m"].selector())
    assert pytest.approx(green, rel=1e-4) == slopes.T


@pytest.mark.parallel
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_every_vertex_counts_once_and_any_expression_is_exact(cell):
    mesh = distorted(meshes.create_unit_square(WORLD, 4, 4, meshes.CellType[cell]))
    space = fem.functionspace(mesh, ("Lagrange", 2))
    f = fem.Function(space)
    f.interpolate(lambda x: 1 + x[0] - 2 * x[1])
    vertices = np.unique(np.vstack(WORLD.allgather(mesh.geometry.x[:, :2])), axis=0)
    points = np.vstack([vertices, scattered(20, 2)])
    weights, exact = np.random.default_rng(1).normal(size=len(points)), 1 + points @ [1, -2]
    assert value(oed.at_points(f * f, points, weights)) == pytest.approx(weights @ exact**2)
    rough = ufl.max_value(f, 0.5) * exp(3 * f) * f.dx(1)
    expected = np.maximum(exact, 0.5) * np.exp(3 * exact) * -2
    found = value(oed.at_points(rough, points[-3:], weights[-3:]))
    assert found == pytest.approx(weights[-3:] @ expected[-3:], rel=1e-10)


def test_point_terms_leave_the_users_own_tags_alone():
    space = square(SELF, 4)
    f, left = fem.Function(space), meshes.locate_entities(space.mesh, 2, lambda x: x[0] < 0.26)
    f.x.array[:] = 1.0
    tagged = ufl.Measure("dx", space.mesh, subdomain_data=meshes.meshtags(space.mesh, 2, left, 1))
    form = oed.at_points(f, (0.9, 0.9), 10) + f * tagged(1) + 100 * f * tagged()
    assert value(form + oed.at_points(f, (0.1, 0.1), 1000)) == pytest.approx(1110.25)


def test_two_sets_of_tags_are_not_taken_for_one():
    space = square(SELF, 2)
    one, other = (
        dx(1, subdomain_data=meshes.meshtags(space.mesh, 2, np.int32([n]), 1)) for n in (0, 1)
    )

    def sources(u, m, p):
        return oed.at_points(p, (0.5, 0.5), m) + p * one + p * other

    with pytest.raises(oed.InputError, match="different subdomain_data"):
        poisson(space, sources, oed.Normal(), [[0.1, 0.1]])


def test_an_element_of_several_pieces_is_read_on_the_right_one():
    f = fem.Function(fem.functionspace(square(SELF, 1).mesh, ("iso", 1)))
    f.interpolate(lambda x: np.abs(x[0] - 0.5))
    assert value(oed.at_points(f, (0.4, 0.1))) == pytest.approx(0.1)


@pytest.mark.filterwarnings("ignore:.*point source")
@pytest.mark.slow
def test_a_load_on_a_solid_does_reciprocal_work():
    space = fem.functionspace(meshes.create_unit_cube(SELF, 3, 2, 2), ("Lagrange", 1, (3,)))
    places = [[1.0, 0.3, 0.2], [0.6, 1.0, 0.9]]

    def residual(u, m, p):
        strain = inner(ufl.sym(grad(u)), ufl.sym(grad(p))) + ufl.div(u) * ufl.div(p)
        return strain * dx - oed.at_points(p, places, [m.first, m.second])

    loads = oed.Normal(np.zeros(3), 1.0)
    pde = oed.PDE(space, residual, [clamp(space, at_left)])
    problem = oed.Problem(
        pde, {"first": loads, "second": loads}, oed.PointSensors(places), oed.Noise(1.0)
    )
    model = problem.model()
    compliance = model.at(model.prior.mean).jacobian(np.eye(6))
    assert compliance == pytest.approx(compliance.T)
    assert np.linalg.eigvalsh(compliance)[0] > 0.1


@pytest.mark.parallel
@pytest.mark.slow
def test_pumping_and_recovery_follow_theis_in_each_experiment():
    mesh = meshes.create_rectangle(WORLD, [[-1, -1], [1, 1]], [24, 24])
    mesh.geometry.x[:] = 12 * np.sinh(3.5 * mesh.geometry.x) / np.sinh(3.5)
    space, times = fem.functionspace(mesh, ("Lagrange", 2)), np.array([1.0, 2.0, 3.0])
    wells, sensors = np.array([[0.02, 0.01], [-0.1, 0.05]]), np.array([[1.0, 0.3], [-0.4, 1.2]])

    def residual(u, u_t, m, p, t, rates):
        pumped = oed.at_points(m.q * p, wells, oed.history(t, [0, 1.5], [rates]))
        return (u_t * p + m.T * inner(grad(u), grad(p))) * dx - pumped

    rates = {"one": [1.0, 0.0], "both": [0.5, 2.0]}
    steps = np.linspace(0, 3, 61)
    problem = oed.Problem(
        {n: oed.TransientPDE(space, partial(residual, rates=x), steps) for n, x in rates.items()},
        {"q": oed.Normal(3.0, 0.5), "T": oed.LogNormal(0.8, 0.3)},
        oed.PointSensors(sensors, times=times),
        oed.Noise(0.01),
        forecasts={
            "drawdown": oed.Forecast(
                lambda u, m: oed.at_points(u, sensors[0]), time=2.0, experiment="both"
            )
        },
    )
    squares = ((sensors[:, None] - wells) ** 2).sum(axis=2)[..., None] / (4 * 0.8)
    unit = exp1(squares / times) - exp1(squares / (times - 1.5).clip(1e-9))
    theis = 3.0 / (4 * np.pi * 0.8) * np.einsum("ew,swt->set", [*rates.values()], unit)
    model = problem.model()
    point = model.at(model.prior.mean)
    assert point.readings == pytest.approx(theis.ravel(), rel=0.01)
    assert point.forecasts() == pytest.approx(point.readings[[4]], rel=1e-10)
    assert point.forecast_gradients() == pytest.approx(point.rows(np.array([4])), rel=1e-8)


def drains(comm, well=(0.5, 0.5), rate=2.0, drain=(0.31, 0.62)):
    space = square(comm, 6)

    def sources(u, m, p):
        leak = oed.at_points(exp(m.c) * u**3 * p, [drain])
        return oed.at_points(p, [well, (0.8, 0.2)], [m.q, rate]) - leak

    prior = {"c": oed.MaternPrior(space, 0.5, 0.6, mean=3.0), "q": oed.LogNormal(3.0, 0.3)}
    forecasts = {"head": lambda u, m: oed.at_points(u, (0.4, 0.4))}
    return poisson(space, sources, prior, [[0.2, 0.2], [0.7, 0.8], [0.3, 0.9]], forecasts=forecasts)


@pytest.mark.parallel
def test_a_nonlinear_sink_has_exact_derivatives_and_a_fingerprint():
    problem = drains(WORLD)
    assert all(check.passed for check in oed.check(problem))
    usual = problem.model().fingerprints()
    assert drains(SELF).model().fingerprints() == usual
    for change in ({"well": (0.5, 0.501)}, {"rate": 2.001}, {"drain": (0.31, 0.621)}):
        assert drains(SELF, **change).model().fingerprints()["PDE"] != usual["PDE"]
    moved = replace(problem, forecasts={"head": lambda u, m: oed.at_points(u, (0.4, 0.401))})
    assert moved.model().fingerprints()["forecast"] != usual["forecast"]


@pytest.mark.parallel
def test_what_is_read_at_a_source_is_named():
    with pytest.warns(UserWarning, match="source, by the forecast 'level', the site '1'\\."):
        problem = poisson(
            square(WORLD, 8),
            lambda u, m, p: oed.at_points(p, (0.5, 0.5), m),
            oed.Normal(),
            [[0.5, 0.7], [0.49, 0.52]],
            forecasts={"level": lambda u, m: oed.at_points(u, (0.5, 0.5))},
        )
    assert [check.name for check in oed.check(problem) if not check.passed] == ["point sources"]


def test_a_source_on_a_line_gives_the_tent():
    space = fem.functionspace(meshes.create_unit_interval(SELF, 10), ("Lagrange", 1))
    problem = poisson(
        space, lambda u, m, p: oed.at_points(p, 0.33, m), oed.Normal(2, 1), [0.2, 0.7]
    )
    assert readings(problem) == pytest.approx([2 * 0.2 * 0.67, 2 * 0.33 * 0.3])


MISTAKES = {
    "outside the mesh: '1' \\(by 0.5": lambda p: oed.at_points(p, [[0.5, 0.5], [1.5, 0.5]]),
    "weights of shape \\(\\) or \\(1,\\)": lambda p: oed.at_points(p, (0.5, 0.5), [1, 2]),
    "must be finite": lambda p: oed.at_points(p, (0.5, 0.5), np.nan),
    "unknown place": lambda p: oed.at_points(p, (p, 0.5)),
    "with no measure": lambda p: oed.at_points(p * dx, (0.5, 0.5)),
    "3 coordinates": lambda p: oed.at_points(p, (0.5, 0.5, 0.5)),
    "normal or side": lambda p: oed.at_points(p("+"), (0.5, 0.5)),
}


@pytest.mark.parallel
@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(oed.InputError, match=message):
        MISTAKES[message](ufl.TestFunction(square(WORLD, 2)))


def test_a_table_of_rates_may_mix_unknowns_and_numbers():
    mesh = meshes.create_unit_interval(SELF, 2)
    rate, t = fem.Constant(mesh, 3.0), Clock(mesh)
    f = fem.Function(fem.functionspace(mesh, ("Lagrange", 1)))
    f.interpolate(lambda x: x[0])
    pumped = oed.at_points(f, [0.25, 1.0], oed.history(t, [0, 1, 2], [[0, 1], [rate, 2]]))
    t.set(1.5)
    assert value(pumped) == pytest.approx(2.75)
