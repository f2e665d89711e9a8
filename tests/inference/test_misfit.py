"""Readings that the model cannot explain are refused, and its own are not."""

import re
from dataclasses import replace

import models
import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh

import oedtoolkit as oed

ROUTES = {
    "infer": lambda problem, readings, **more: oed.infer(problem, readings, max_solves=1, **more),
    "laplace": oed.laplace,
    "linearize": lambda problem, readings, **more: oed.linearize(
        problem, 2, given=readings, inference="laplace", **more
    ),
    "plan": lambda problem, readings, **more: oed.plan(
        problem, 1, samples=2, given=readings, max_solves=1, **more
    ),
}


@pytest.fixture(scope="module")
def problem():
    return models.rod(std=0.5, noise=0.005, sites=13)


@pytest.fixture(scope="module")
def honest(problem):
    return dict(enumerate(oed.draw_truth(problem, range(12), seed=1).readings.values))


@pytest.mark.parametrize("route", ROUTES)
def test_a_typing_error_is_named_on_every_route(route, problem, honest):
    readings = honest | {4: honest[4] + 0.3}
    with pytest.raises(oed.MisfitError, match=r"can without '4'\..*allow_misfit"):
        ROUTES[route](problem, readings)
    assert ROUTES[route](problem, readings, allow_misfit=True) is not None


def test_marks_for_missing_values_are_named(problem, honest):
    with pytest.raises(oed.InputError, match=r"without '(2', '9|9', '2)'\."):
        oed.laplace(problem, honest | {2: -9999.0, 9: -9999.0})


def test_the_wrong_unit_gives_a_factor_that_would_do(problem, honest):
    readings = {site: 100 * value for site, value in honest.items()}
    with pytest.raises(oed.MisfitError, match="times the largest") as refusal:
        oed.laplace(problem, readings)
    factor = float(re.search(r"is ([\d,.]+) times", str(refusal.value))[1].replace(",", ""))
    assert oed.laplace(problem, readings, noise=oed.Noise(0.005 * factor)).misfit < 2
    with pytest.raises(oed.MisfitError):
        oed.laplace(problem, readings, noise=oed.Noise(0.005 * factor / 2))


def test_a_field_that_bends_to_a_wrong_reading_does_not_hide_it():
    problem = models.source(noise=oed.Noise(1e-5))
    readings = dict(enumerate(oed.draw_truth(problem).readings.values))
    readings[5] += 0.05
    assert oed.laplace(problem, readings, allow_misfit=True).misfit < 1
    with pytest.raises(oed.MisfitError, match="'5'"):
        oed.laplace(problem, readings)


def test_readings_that_fit_at_the_noisiest_setting_are_accepted():
    problem = models.source(sites=40, noise=oed.Noise(oed.Between(0.001, 0.1)))
    readings = oed.draw_truth(problem, noise=oed.Noise(0.1)).readings.values
    assert oed.laplace(problem, readings).misfit > 5
    with pytest.raises(oed.MisfitError):
        oed.laplace(problem, readings, noise=oed.Noise(0.01))


def test_a_rough_field_s_own_readings_are_never_refused():
    problem = models.rod(std=3.0, range=0.06, noise=0.002, cells=64, sites=8)
    misfits = [
        oed.laplace(problem, oed.draw_truth(problem, seed=seed).readings).misfit
        for seed in range(40)
    ]
    assert np.max(misfits) < 2


def test_every_truth_of_an_oscillating_model_is_fitted():
    def read(m):
        return [models.ufl.sin(3 * m.x), models.ufl.cos(5 * m.x + m.y), models.ufl.sin(2 * m.y)]

    problem = models.algebraic(read, {"x": oed.Normal(0, 1), "y": oed.Normal(0, 1)}, 0.02)
    for seed in range(20):
        assert oed.laplace(problem, oed.draw_truth(problem, seed=seed).readings).misfit < 3


def test_a_narrow_plume_that_no_gradient_leads_to_is_found():
    plume = models.algebraic(lambda m: [models.exp(-200 * (m - 1.5) ** 2)], oed.Normal(0, 1), 0.02)
    assert abs(oed.laplace(plume, [0.6]).mean - 1.5) == pytest.approx(0.0505, abs=0.001)


def test_one_gross_error_among_many_readings_is_named():
    problem = models.source(n=4, sites=300, noise=oed.Noise(0.01))
    readings = oed.draw_truth(problem).readings.values
    readings[7] += 0.08
    with pytest.raises(oed.MisfitError, match=r"without '7'\."):
        oed.laplace(problem, readings)


def test_every_sensor_that_could_be_the_wrong_one_is_named():
    base = models.algebraic(lambda m: [m], oed.Normal(0, 1), 0.01)
    twins = replace(base, sensors=oed.PointSensors([0.2, 0.7]))
    with pytest.raises(oed.MisfitError, match=r"without '[01]' or '[01]'"):
        oed.laplace(twins, [0.5, -0.5])


def test_a_std_that_the_readings_rule_out_is_raised_within_its_range():
    base = models.algebraic(lambda m: [m], oed.Normal(0, 1), oed.Between(0.005, 0.5))
    problem = replace(base, sensors=oed.PointSensors(np.linspace(0, 1, 6)))
    readings = dict(enumerate([0.5, -0.6, 0.1, 0.7, -0.4]))
    posterior = oed.infer(problem, readings)
    assert posterior.parameter().std == pytest.approx((1 + 5 / 0.5**2) ** -0.5)
    assert "rule out the nominal noise" in str(posterior)
    design = oed.plan(problem, 1, given=readings, samples=2).design
    assert design.eig == pytest.approx(np.log1p(1 / 21 / 0.5**2) / 2)


@pytest.mark.parametrize(
    ("read", "method"),
    [
        (lambda m: [m], "laplace"),
        (lambda m: [m + ufl.conditional(ufl.gt(m, 1.5), 1.0, 0.0)], "auto"),
    ],
    ids=["laplace", "a step"],
)
def test_a_std_that_the_readings_rule_out_is_raised_on_every_route(read, method):
    base = models.algebraic(read, oed.Normal(0, 1), oed.Between(0.005, 0.5))
    problem = replace(base, sensors=oed.PointSensors(np.linspace(0, 1, 6)))
    readings = dict(enumerate([0.5, -0.6, 0.1, 0.7, -0.4]))
    posterior = oed.infer(problem, readings, method=method, ess=200)
    assert posterior.parameter().std == pytest.approx((1 + 5 / 0.5**2) ** -0.5, rel=0.2)
    assert "rule out the nominal noise" in str(posterior)


@pytest.mark.parametrize(("reading", "idle"), [(0.42, 0), (0.55, 0), (0.42, 22)])
def test_a_std_is_raised_across_a_step_even_if_the_unknowns_could_take_up_the_misfit(reading, idle):
    def read(m):
        return [m[0] + ufl.conditional(ufl.lt(m[0], -0.5), -0.2, 0.0), m[1]]

    problem = models.algebraic(read, oed.Normal(np.zeros(2 + idle), 0.1), oed.Between(0.001, 1.0))
    posterior = oed.infer(problem, {0: [reading, -reading]}, ess=200)
    # The evidence is greatest where the prior's and the noise's variances add up to the square.
    assert posterior.fit.std == pytest.approx(np.sqrt(reading**2 - 0.1**2), rel=0.3)
    assert posterior.parameter().mean[:2] == pytest.approx(0, abs=0.07)


def test_a_std_is_raised_across_a_step_even_if_a_field_could_take_up_the_misfit():
    space = fem.functionspace(mesh.create_unit_interval(models.SELF, 4), ("Lagrange", 1))

    def std(height):
        def residual(u, m, p):
            step = ufl.conditional(ufl.lt(m.a, -0.5), height, 0.0) if height else 0
            return (u - m.k - m.a - step) * p * ufl.dx

        problem = oed.Problem(
            oed.PDE(space, residual),
            {"k": oed.MaternPrior(space, std=0.1, range=0.8), "a": oed.Normal(0, 0.1)},
            oed.PointSensors([0.0, 0.5, 1.0]),
            oed.Noise(oed.Between(0.003, 0.5)),
        )
        return oed.infer(problem, {0: 0.35, 1: -0.35, 2: 0.35}, ess=100).fit.std[0]

    assert std(-1.0) == std(0.0) > 0.2
