"""Transient solutions against closed forms, and against hIPPYlib."""

from dataclasses import replace

import basix.ufl
import numpy as np
import pytest
import transient
import transients
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, clamp, facets, whole
from numpy.testing import assert_allclose
from references import reference
from scipy.special import exp1
from timed_cases import TIMED_CASES
from ufl import cos, dx, exp, grad, inner, sin

import oedtoolkit as oed
from oedtoolkit.inference.derivative_checks import check_derivatives


@pytest.mark.parallel
def test_against_hippylibs_pumping_test():
    case = reference("hippylib_pumping")
    settings = TIMED_CASES["pumping"]._replace(cells=24, steps=case["steps"], readings=5)
    posterior = oed.laplace(transient.build(settings, case["points"], WORLD), case["readings"])
    assert posterior.cost == pytest.approx(case["cost"], rel=1e-4)
    assert posterior.kl == pytest.approx(case["kl"], rel=1e-4)
    assert posterior.eigenvalues[:20] == pytest.approx(case["eigenvalues"][:20], rel=1e-4)
    probes = case["probes"]
    assert whole(posterior.mean, probes)[:, 0] == pytest.approx(case["map_at_probes"], abs=1e-4)
    assert whole(posterior.variance(), probes)[:, 0] == pytest.approx(
        case["variance_at_probes"], rel=1e-4
    )


def at_median(pde, points, times, **more):
    problem = oed.Problem(
        pde, oed.Normal(1.0, 0.1), oed.PointSensors(points, times=times), oed.Noise(1.0), **more
    )
    return problem.model().at(np.zeros(1))


def uneven(count):
    return np.expm1(np.linspace(0, 1, count + 1)) / np.expm1(1)


@pytest.mark.parametrize(("scheme", "order"), [("euler", 1), ("bdf2", 2), ("midpoint", 2)])
def test_rates_of_convergence_on_uneven_steps(scheme, order):
    """u = (1 + x) sin(1 + 3t) is exact in space, with boundary data and a source that vary."""
    space = fem.functionspace(meshes.create_unit_interval(SELF, 4), ("P", 1))
    x = ufl.SpatialCoordinate(space.mesh)[0]

    def exact(m, t):
        return m * (1 + x) * sin(1 + 3 * t)

    def residual(u, u_t, m, p, t):
        source = 3 * (1 + x) * cos(1 + 3 * t) + exact(1, t) ** 2
        return ((u_t + u**2 - source) * p + 0.1 * inner(grad(u), grad(p))) * dx

    ends, times, errors = (
        oed.Dirichlet(space, facets(space.mesh), exact),
        np.linspace(0.31, 1, 30),
        [],
    )
    forecasts = {"total": oed.Forecast(lambda u, m: u * dx, period=(0.2, 0.9))}
    total = 1.5 * (np.cos(1.6) - np.cos(3.7)) / 3
    for count in (20, 80):
        pde = oed.TransientPDE(
            space, residual, uneven(count), lambda m: exact(m, 0), [ends], scheme
        )
        found = at_median(pde, [0.5], times, forecasts=forecasts)
        errors.append(
            [np.std(found.readings - 1.5 * np.sin(1 + 3 * times)), found.forecasts()[0] - total]
        )
    assert np.log(np.divide(*errors)) / np.log(4) == pytest.approx([order, order], abs=0.2)


def pair(count):
    element = basix.ufl.element("P", "interval", 1)
    return fem.functionspace(
        meshes.create_unit_interval(SELF, count), basix.ufl.mixed_element([element] * 2)
    )


@pytest.mark.parametrize("scheme", ["bdf2", "midpoint"])
def test_an_algebraic_field_needs_no_consistent_start(scheme):
    """a' = −b and b = 2a, from a = 1 and b = 0."""

    def residual(u, u_t, m, p, t):
        return ((u_t[0] + u[1]) * p[0] + (u[1] - 2 * m * u[0]) * p[1]) * dx

    times = np.array([0, 0.001, 0.2, 0.205, 0.21, 1.0])
    pde = oed.TransientPDE(pair(2), residual, np.linspace(0, 1, 101), [1, 0], scheme=scheme)
    assert_allclose(
        at_median(pde, [0.3], times).readings.reshape(-1, 2),
        np.exp(-2 * times)[:, None] * [1, 2],
        rtol=1e-3,
    )


def test_an_algebraic_fields_start_does_not_reach_its_boundary_data():
    space = pair(4)

    def residual(u, u_t, m, p, t):
        return ((u_t[0] - u[1]) * p[0] + inner(grad(u[1]), grad(p[1]))) * dx

    ends = oed.Dirichlet(space.sub(1), facets(space.mesh), lambda m, t: m**2 * (1 + 2 * t))
    pde = oed.TransientPDE(
        space, residual, uneven(5), lambda m: [0, 1000 * m**3], [ends], "midpoint"
    )
    found = at_median(pde, [0.5], [0, 1])
    assert found.readings == pytest.approx([0, 1, 2, 3])
    assert all(check.passed for check in check_derivatives(found.model, np.ones(4)))


@pytest.mark.parametrize(
    "source",
    [
        lambda t: oed.history(t, [0, 0.25], [1.0]),
        lambda t: oed.history(t, [0.013, 0.263], [1.0]),
        lambda t: ufl.conditional(ufl.le(t, 0.2501), 1.0, 0.0),
    ],
)
def test_the_default_scheme_loses_nothing_at_a_switch(source):
    space = fem.functionspace(meshes.create_unit_interval(SELF, 2), ("P", 1))
    pde = oed.TransientPDE(
        space, lambda u, u_t, m, p, t: (u_t - m * source(t)) * p * dx, np.linspace(0, 1, 21)
    )
    found = at_median(pde, [0.5], [0.1, 0.3, 0.62, 1.0])
    assert found.readings[1:] == pytest.approx(0.25)
    assert found.rows(np.arange(4))[:, 0] == pytest.approx(0.1 * found.readings)


def test_the_midpoint_rule_keeps_a_waves_energy_and_the_default_damps_it():
    space = pair(16)
    x = ufl.SpatialCoordinate(space.mesh)[0]

    def residual(u, u_t, m, p, t):
        return ((u_t[0] - u[1]) * p[0] + u_t[1] * p[1] + m * inner(grad(u[0]), grad(p[1]))) * dx

    def energy(u, m):
        return (u[1] ** 2 + m * inner(grad(u[0]), grad(u[0]))) * dx

    forecasts = {str(time): oed.Forecast(energy, time=time) for time in (0.0, 5.0)}
    pde = oed.TransientPDE(
        space, residual, 5 * uneven(60), ufl.as_vector([exp(-50 * (x - 0.4) ** 2), 0])
    )
    kept, damped = (
        np.divide(*at_median(each, [0.3], [1.0], forecasts=forecasts).forecasts()[::-1])
        for each in (replace(pde, scheme="midpoint"), pde)
    )
    assert kept == pytest.approx(1, abs=1e-10) and damped < 0.5


def test_the_theis_drawdown_and_its_recovery():
    transmissivity, storage, rate, stop = 200.0, 1e-3, 500.0, 1.0
    mesh = meshes.create_interval(SELF, 300, [np.log(0.05), np.log(2e4)])
    mesh.geometry.x[:, 0] = np.exp(mesh.geometry.x[:, 0])
    space, r = fem.functionspace(mesh, ("P", 2)), ufl.SpatialCoordinate(mesh)[0]

    def residual(u, u_t, m, p, t):
        aquifer = 2 * np.pi * r * (storage * u_t * p + transmissivity * m * inner(grad(u), grad(p)))
        return aquifer * dx - oed.history(t, [0, stop], [rate]) * p * ufl.ds

    growing = np.append(0, np.geomspace(1e-5, 1, 300))
    steps, times = np.append(growing, stop + growing[1:]), np.array([0.01, 0.1, 1.0, 1.05, 2.0])
    pde = oed.TransientPDE(space, residual, steps, bcs=[clamp(space, lambda x: x[0] > 1e4)])
    radii = np.array([[10.0], [100.0]])

    def theis(elapsed):
        return (
            rate
            / (4 * np.pi * transmissivity)
            * exp1(radii**2 * storage / (4 * transmissivity * elapsed.clip(1e-99)))
        )

    expected = theis(times) - theis(times - stop)
    assert_allclose(at_median(pde, radii, times).readings, expected.ravel(), rtol=2e-3, atol=1e-4)


def test_a_steady_start_stays_until_the_source_changes():
    series = transients.reacting(times=np.linspace(0, 0.6, 4)).solve(m=0.3)
    space = series.at(0).function_space

    def steady(u, m, p):
        return (exp(m) * (1 + u**2) * inner(grad(u), grad(p)) - 2 * p) * dx(degree=2)

    pde = oed.PDE(space, steady, [clamp(space, lambda x: np.isclose(x[0], 0))])
    expected = oed.Problem(
        pde, oed.Normal(0.3), oed.PointSensors([[0.5, 0.5]]), oed.Noise(1)
    ).solve()
    assert_allclose(series.at(0).x.array, expected.x.array, atol=1e-8)
    assert [time for time, _ in series] == pytest.approx([0, 0.2, 0.4, 0.6])
    assert_allclose(series.at(0.3).x.array, (series.at(0.2).x.array + series.at(0.4).x.array) / 2)


def test_the_plumes_gain_against_a_dense_closed_form():
    problem = oed.problems.plume(n=12, sites=12)
    space, count = problem.pde.space, len(problem.model().prior.mean)
    trial, test, zero = ufl.TrialFunction(space), ufl.TestFunction(space), fem.Function(space)

    def dense(form):
        return fem.assemble_matrix(fem.form(form)).to_dense()

    state, rate = fem.Function(space), fem.Function(space)
    form = problem.pde.residual(state, rate, zero, test, 0.0)
    stiffness, mass = (dense(ufl.derivative(form, each)) for each in (state, rate))
    maps = [np.eye(count), np.linalg.solve(mass + 0.1 * stiffness, mass)]
    for _ in range(39):
        maps.append(
            np.linalg.solve(1.5 * mass + 0.1 * stiffness, mass @ (2 * maps[-1] - maps[-2] / 2))
        )
    plain = dense(trial * test * dx)
    root = dense(
        (inner(grad(trial), grad(test)) + 8 * trial * test) * dx
        + 8**0.5 / 1.42 * trial * test * ufl.ds
    )
    covariance = np.linalg.solve(root, np.linalg.solve(root, plain).T)

    study = oed.linearize(problem)
    design = oed.optimize(study, 3, times=4)
    reading = np.empty((3, count))
    for node in range(count):
        state.x.array[:] = np.arange(count) == node
        reading[:, node] = whole(state, design.points)[:, 0]
    rows = np.vstack([reading @ maps[round(10 * time)] for time in design.times]) / 0.0025
    assert design.eig == pytest.approx(
        np.linalg.slogdet(np.eye(12) + rows @ covariance @ rows.T)[1] / 2, rel=1e-7
    )
    assert study.provenance.solves == 1 + 12 and design.std_error == 0


def test_check_fails_steps_that_are_too_long():
    def verdict(count):
        problem = transients.heated(times=np.linspace(0, 0.6, count + 1))
        return next(each for each in oed.check(problem) if each.name == "time steps")

    assert not verdict(3).passed and "at t = " in verdict(3).finding
    assert verdict(150).passed
