"""Wells, zones and partial fields together, in time and on harder meshes."""

from functools import partial

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, at_left, clamp, facets
from ufl import div, ds, dx, exp, grad, inner

import oedtoolkit as oed

pytestmark = pytest.mark.slow  # Each compiles many forms.
SENSORS = [[0.2, 0.2], [0.8, 0.3], [0.3, 0.85], [0.9, 0.9]]


def passes(problem):
    return [check for check in oed.check(problem) if not check.passed] == []


def pumping_tests(comm):
    """Two tests from a steady state, with a leaky well, a rate history and a corner of its own."""
    mesh = meshes.create_unit_square(comm, 8, 8)
    space = fem.functionspace(mesh, ("Lagrange", 1))
    units = fem.Function(fem.functionspace(mesh, ("DG", 0)))
    units.interpolate(lambda x: np.floor(3 * x[1]))
    corner = meshes.locate_entities(mesh, 2, lambda x: (x[0] > 0.74) & (x[1] > 0.74))

    def residual(u, u_t, m, p, t, well):
        flow = (exp(m.storage) * u_t * p + m.T * inner(grad(u), grad(p))) * dx
        leak = oed.at_points(m.T * u * p, (0.6, 0.1))
        return flow + leak - oed.at_points(p, well, 0.2 + oed.history(t, [0, 0.2, 0.4], m.rates))

    river = oed.Dirichlet(space, facets(mesh, at_left), lambda m: m.stage)
    wells, steps = {"north": (0.6, 0.7), "centre": (0.5, 0.5)}, np.linspace(0, 0.5, 21)
    return oed.Problem(
        {
            name: oed.TransientPDE(space, partial(residual, well=well), steps, "steady", [river])
            for name, well in wells.items()
        },
        {
            "T": oed.Zones(units, {0: oed.LogNormal(1, 0.2), 1: 0.7, 2: oed.LogNormal(2, 0.2)}),
            "storage": oed.MaternPrior(space, 0.3, 0.5, cells=corner, elsewhere=-0.5),
            "stage": oed.MaternPrior(space, 0.05, 0.6, facets=facets(mesh, at_left)),
            "rates": oed.Normal([1.0, 2.0], 0.1),
        },
        oed.PointSensors(SENSORS, times=[0.1, 0.3, 0.5]),
        oed.Noise(0.05),
        forecasts={
            "head": oed.Forecast(
                lambda u, m: oed.at_points(u, (0.4, 0.3)), period=(0.1, 0.5), experiment="north"
            )
        },
    )


@pytest.mark.parallel
def test_everything_in_time_has_exact_derivatives_on_any_ranks():
    problem = pumping_tests(WORLD)
    assert passes(problem)
    model = problem.model()
    assert model.fingerprints() == pumping_tests(SELF).model().fingerprints()
    z, step = model.prior.mean, 1e-4 * (oed.draw_truth(problem).z - model.prior.mean)
    change = (model.at(z + step).forecasts() - model.at(z - step).forecasts()) / 2
    slope = WORLD.allreduce(model.at(z).forecast_gradients() @ step)
    assert slope == pytest.approx(change, rel=1e-6)


@pytest.mark.parallel
def test_a_field_on_an_inner_surface_of_a_solid():
    def build(comm):
        mesh = meshes.create_unit_cube(comm, 4, 3, 3)
        space = fem.functionspace(mesh, ("Lagrange", 1))
        fault = meshes.locate_entities(mesh, 2, lambda x: np.isclose(x[0], 0.5))
        dS = ufl.dS(mesh, subdomain_data=meshes.meshtags(mesh, 2, np.sort(fault), 1))

        def residual(u, m, p):
            return inner(grad(u), grad(p)) * dx - ufl.avg(exp(m) * p) * dS(1)

        prior = oed.MaternPrior(space, 0.5, 0.9, facets=fault)
        sensors = oed.PointSensors([[0.7, 0.2, 0.3], [0.3, 0.6, 0.8]])
        pde = oed.PDE(space, residual, [clamp(space, at_left)])
        return oed.Problem(pde, prior, sensors, oed.Noise(0.01))

    problem = build(WORLD)
    model = problem.model()
    assert model.at(model.prior.mean).readings == pytest.approx([0.5, 0.3])
    assert passes(problem)
    assert model.fingerprints() == build(SELF).model().fingerprints()


@pytest.mark.parallel
def test_a_well_in_a_mixed_formulation_conserves_its_water():
    mesh = meshes.create_unit_square(WORLD, 6, 6)
    elements = [basix.ufl.element(*x) for x in [("RT", "triangle", 1), ("DG", "triangle", 0)]]
    space = fem.functionspace(mesh, basix.ufl.mixed_element(elements))

    def residual(u, m, p):
        (flux, head), (v, q) = ufl.split(u), ufl.split(p)
        darcy = exp(-m) * inner(flux, v) - head * div(v) + div(flux) * q
        return darcy * dx - oed.at_points(q, [[0.5, 0.5], [0.31, 0.72]], [2.0, 0.5])

    outflow = {"out": lambda u, m: inner(ufl.split(u)[0], ufl.FacetNormal(mesh)) * ds}
    problem = oed.Problem(
        oed.PDE(space, residual),
        oed.MaternPrior.from_coefficients(fem.functionspace(mesh, ("DG", 0)), 0.2, 2.0),
        oed.PointSensors(SENSORS[:2], lambda u, m: u[2]),
        oed.Noise(0.01),
        forecasts=outflow,
    )
    assert oed.draw_truth(problem).forecast() == pytest.approx(2.5)
    assert passes(problem)


@pytest.mark.parametrize("seed", range(3))
def test_a_verified_range_holds_the_exact_gain_with_readings_and_a_nuisance(seed):
    mesh = meshes.create_unit_square(SELF, 8, 8)
    space = fem.functionspace(mesh, ("Lagrange", 1))
    units = fem.Function(fem.functionspace(mesh, ("DG", 0)))
    units.interpolate(lambda x: np.floor(3 * x[1]))

    def residual(u, m, p):
        return (inner(grad(u), grad(p)) - m.rain * p) * dx - oed.at_points(p, (0.6, 0.6), m.well)

    inlet = facets(mesh, at_left)
    problem = oed.Problem(
        oed.PDE(space, residual, [oed.Dirichlet(space, inlet, lambda m: m.stage)]),
        {
            "stage": oed.MaternPrior(space, 0.2, 0.6, facets=inlet),
            "rain": oed.Zones(units, {0: oed.Normal(), 1: 0.5, 2: oed.Normal()}),
            "well": oed.Normal(0.0, 0.3),
        },
        oed.PointSensors(SENSORS),
        oed.Noise(0.03),
    )
    given = oed.draw_truth(problem, [0], seed=seed).readings
    plan = oed.plan(problem, 2, given=given, nuisance=["stage"], seed=seed, comm=SELF)
    model = problem.model()
    point, covariance = model.at(model.prior.mean), model.prior.covariance(np.eye(84))
    forward = np.transpose(
        [model.at(point.parameter + z).readings - point.readings for z in np.eye(84)]
    )

    def gain(rows):
        whole, stage = forward[rows], forward[rows] * (np.arange(84) < 81)
        sizes = [
            np.linalg.det(x @ covariance @ x.T + 0.03**2 * np.eye(len(x))) for x in (whole, stage)
        ]
        return np.log(sizes[0] / sizes[1]) / 2

    assert plan.verified.lower <= gain([0, *plan.design.indices]) - gain([0]) <= plan.verified.upper
