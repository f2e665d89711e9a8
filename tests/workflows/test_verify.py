from dataclasses import replace

import models
import numpy as np
import pytest
from known_values import CASES, linear, problem_of, two_loads
from models import SELF, WORLD
from references import reference
from scipy.special import entr, ndtr
from ufl import dx, max_value, sqrt

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.progress import silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.estimators.bounds import nested_bracket, nested_variance_bracket
from oedtoolkit.design.estimators.brackets import UNKNOWN
from oedtoolkit.inference.referee.estimators import Linear
from oedtoolkit.inference.referee.law import Law, Tails
from oedtoolkit.inference.referee.referee import Referee


@pytest.mark.parametrize(
    ("std", "budget", "nats"), [(0.045, 3, 1), (0.015, 5, 4), (0.003, 8, 14), (2e-4, 10, 40)]
)
def test_linear_problems_are_bracketed_within_five_percent(std, budget, nats):
    problem = models.source(n=6, noise=oed.Noise(oed.Between(std / 2, std), oed.Between(0.05, 0.3)))
    design = oed.optimize(oed.linearize(problem, 1), budget)
    found = oed.verify(problem, design, samples=1024)
    assert design.eig == pytest.approx(nats, rel=0.15)
    assert found.lower <= design.eig <= found.upper <= 1.05 * found.lower
    assert found.resolved
    assert found.method == ("nested" if nats == 1 else "importance")


def test_nested_monte_carlo_alone_saturates_and_says_so():
    problem = models.source(n=6, noise=oed.Noise(1e-4))
    design = oed.evaluate(oed.linearize(problem, 1), range(8))
    found = oed.verify(problem, design, samples=256, method="nested")
    assert found.lower <= np.log(256) < design.eig <= found.upper
    assert not found.resolved


@pytest.mark.parametrize("size", [30, 300])
def test_the_nested_upper_bound_has_no_ceiling(size):
    rng = np.random.default_rng(0)
    # Readings that are far apart, but along no one axis.
    centres, noise = rng.normal(size=(2, 200, size)) * np.array([50, 1])[:, None, None]
    found = nested_bracket(centres, noise).interval()
    assert found.lower <= size / 2 * np.log1p(50**2) <= found.upper < np.inf


def test_the_nested_lower_bound_on_a_variance_has_no_floor():
    values, noise = np.random.default_rng(0).normal(size=(2, 200, 2))
    found = nested_variance_bracket(1e6 * values, noise, np.ones(200), values).interval()
    assert found.lower <= 2e-12 <= found.ends[1] < 3e-12


def holds(found, case):
    doubt = 3 * case["std_error"]
    return found.lower - doubt <= case["eig"] <= found.upper + doubt


@pytest.mark.parametrize("case", reference("exact_bvp")["eig"], ids=lambda case: str(case["eig"]))
@pytest.mark.slow
def test_bvp_against_quadrature(case):
    problem = oed.problems.bvp(n=16)
    sites = [round((x + 1) * 20) for x in case["points"]]
    found = oed.verify(problem, sites, noise=oed.Noise(0.1), samples=4096, method="nested")
    assert holds(found, case)
    assert found.upper - found.lower < 0.4


@pytest.mark.parametrize("case", reference("exact_darcy")["eig"], ids=lambda case: str(case["eig"]))
def test_darcy_against_quadrature_at_sites_that_are_not_candidates(case):
    sites = oed.Sites(case["points"])
    elsewhere = oed.Study(sites, oed.Noise(0.1), {"gram": np.eye(len(sites))[None]})
    design = oed.evaluate(elsewhere, range(len(sites)))
    found = oed.verify(oed.problems.darcy(n=12), design, samples=2048, method="nested")
    assert holds(found, case)
    assert found.upper - found.lower < 0.3


@pytest.mark.parallel
@pytest.mark.skipif(WORLD.size == 1, reason="it compares with one rank")
@pytest.mark.slow
def test_the_range_does_not_depend_on_the_ranks():
    alone, shared = (
        oed.verify(models.source(SELF, n=4), [0, 3], samples=128, method="importance", comm=comm)
        for comm in (SELF, WORLD)
    )
    distributed = oed.verify(models.source(WORLD, n=4), [0, 3], samples=128, method="importance")
    for other in (shared, distributed):
        assert (other.lower, other.upper) == pytest.approx((alone.lower, alone.upper))


@pytest.mark.slow
def test_importance_sampling_holds_a_nonlinear_gain_that_nested_monte_carlo_cannot_reach():
    # Readings at the ends are the boundary values, so with little noise the gain is their entropy.
    x, std = np.linspace(-6, 6, 120_001), 0.005
    left = (ndtr((x + 3) / 0.3) - ndtr((x - 3) / 0.3)) / 6
    right = np.interp(x, [-3.3, -2.6, 2.7, 3.4], [0, 1 / 6, 1 / 6, 0])
    exact = np.trapezoid(entr(left) + entr(right), x) - np.log(2 * np.pi * np.e * std**2)
    found = oed.verify(oed.problems.bvp(n=16), [0, 40], noise=oed.Noise(std), samples=1024)
    assert np.log(1024) < found.lower <= exact <= found.upper < 1.1 * found.lower


@pytest.mark.parametrize("goal", ["volume", "variance"])
@pytest.mark.parametrize(("std", "method"), [(0.04, "nested"), (0.002, "importance")])
def test_a_linear_goal_is_bracketed(goal, std, method):
    base = models.source(n=6)
    problem = oed.Problem(
        base.pde,
        base.prior,
        base.sensors,
        oed.Noise(std),
        forecasts={"volume": lambda u, m: u * dx},
    )
    design = oed.optimize(oed.linearize(problem, 4), 3, goal=goal)
    found = oed.verify(problem, design, samples=1024, method=method).goal
    assert found.lower <= design.goal.after <= found.upper < 1.25 * found.lower


@pytest.mark.parametrize("name", CASES)
def test_ranges_hold_known_values(name):
    case = CASES[name]()
    found = oed.verify(case.problem, case.design, max_solves=8000, seed=1)
    assert found.lower <= case.gain <= found.upper
    assert found.upper - found.lower < 0.25 * max(case.gain, 1)
    assert found.solves <= 8000
    if case.goal:
        assert found.goal.lower <= case.goal <= found.goal.upper < 1.5 * found.goal.lower


def test_a_goal_s_range_allows_for_a_rare_mode_that_the_draws_miss():
    # A thousandth of this posterior makes up a seventh of the variance, and this seed misses it.
    case = CASES["nonlinear, readings, a goal"]()
    found = oed.verify(case.problem, case.design, max_solves=5000, seed=7).goal
    assert found.lower <= case.goal <= found.upper < 1.5 * found.lower


def test_ranges_on_a_goal_cover_over_many_seeds():
    case = two_loads(goal="a")
    found = [oed.verify(case.problem, case.design, seed=seed) for seed in range(30)]
    assert case.goal == pytest.approx(0.68622, abs=1e-5)
    assert all(x.goal.lower <= case.goal <= x.goal.upper < 1.2 * x.goal.lower for x in found)
    assert all(x.lower <= case.gain <= x.upper < x.lower + 0.06 for x in found)
    # The middles scatter as much as the ranges say.
    scatter = np.std([x.goal.middle for x in found], ddof=1)
    assert 0.5 < scatter / np.mean([x.goal.std_error for x in found]) < 1.3


@pytest.mark.parametrize("method", ["nested", "importance"])
def test_each_method_bounds_a_linear_gain_with_readings_and_a_nuisance(method):
    case = linear(0.3, [1, 8], [2, 6], 0.3, nuisance=["b"])
    found = oed.verify(case.problem, case.design, method=method, max_solves=5000)
    assert found.lower <= case.gain <= found.upper < found.lower + 0.35
    assert found.method == method


@pytest.mark.parametrize("goal", ["eig", "m"])
def test_the_worst_loss_of_a_sensor_is_the_headline(goal):
    problem = models.source(n=4, noise=oed.Noise(0.005))
    plan = oed.plan(problem, 2, samples=1, goal=goal, sensor_loss=True, installed=[3])
    whole = {*plan.design.indices, 3}
    left = [oed.evaluate(plan.study, sorted(whole - {lost}), goal=goal) for lost in whole]
    worst = min(left, key=lambda each: each.value)
    exact, found = worst.goal.after if worst.goal else worst.eig, plan.verified
    assert found.headline is found.setback
    assert found.setback.lower <= exact <= found.setback.upper < 1.2 * found.setback.lower
    assert "if any one sensor is lost" in plan.title
    assert goal == "m" or found.lost not in worst.ids


def test_an_uncertain_correlation_is_shared_by_the_readings_in_hand():
    problem = models.source(n=4, noise=oed.Noise(0.02, oed.Between(0.05, 30.0)))
    plan = oed.plan(problem, 2, samples=1, given={0: 0.03, 5: 0.05})
    assert plan.verified.lower <= plan.design.eig <= plan.verified.upper
    assert plan.verified.upper < plan.design.nominal_eig
    assert oed.verify(problem, plan).gain == pytest.approx(plan.verified.gain)


def test_the_next_sensor_elsewhere_and_with_another_noise():
    problem = models.source(n=4)
    posterior = oed.laplace(problem, {0: 0.03, 5: 0.05})
    design = oed.next_sensors(posterior, oed.Noise(0.004), sites=models.scattered(5, 2, seed=9))
    found = oed.verify(problem, design)
    assert found.lower <= design.eig <= found.upper < found.lower + 0.1


def test_chains_give_fresh_draws_that_bound_the_gain(monkeypatch):
    monkeypatch.setattr("oedtoolkit.inference.choosing.MOST_DIRECTIONS", 0)
    monkeypatch.setattr("oedtoolkit.inference.sampling.near_modes.TRIAL_EFFICIENCY", np.inf)
    case = linear(0.3, [1, 8], [2, 6])
    found = oed.verify(
        case.problem, case.design, inference="sampling", samples=400, method="nested"
    )
    assert found.lower <= case.gain <= found.upper < found.lower + 0.6
    assert found.solves > 2 * 400


def test_a_range_that_is_too_wide_is_not_called_verified_and_says_what_it_takes():
    plan = oed.plan(
        oed.problems.subsurface(n=6), 8, samples=8, noise=oed.Noise(0.01), max_solves=400
    )
    assert not plan.verified.resolved and plan.verified.solves <= 400
    assert "Verified" not in str(plan) and "raise max_solves" in str(plan)
    assert oed.plan(models.source(n=4), 2, samples=1, max_solves=50).verified is None


def test_a_laplace_approximation_that_is_far_off_verifies_nothing():
    problem = models.rod(std=2.0, noise=0.002)
    plan = oed.plan(problem, 1, samples=4, given={1: 0.3}, inference="laplace", max_solves=3000)
    assert not plan.verified.resolved
    assert "a sampled posterior" in str(plan)


def failing(rate):
    """Its PDE has no solution for this share of the prior."""
    return problem_of(
        lambda m, x, _: sqrt(m.a - rate) * x, {"a": oed.Uniform(0, 1)}, oed.Noise(0.1)
    )


def test_draws_may_fail_at_up_to_two_percent_whatever_the_seed():
    problem = failing(0.018)
    assert all(oed.verify(problem, [9], samples=256, seed=seed).resolved for seed in range(10))
    with pytest.raises(oed.ConvergenceError, match="PDE failed at"):
        oed.verify(failing(0.1), [9], samples=256)


def test_a_rare_draw_whose_forecast_has_no_logarithm_is_left_out():
    forecasts = {"flow": oed.Forecast(lambda u, m: u * dx, log=True)}
    problem = models.algebraic(lambda m: [m], oed.Normal(2.7, 1), 0.3, forecasts=forecasts)
    design = oed.evaluate(oed.linearize(problem, 4), [0], goal="flow")
    assert 0.1 < oed.verify(problem, design, samples=2048, method="nested").goal.lower < 0.3


def test_a_small_cap_is_shared_by_the_posteriors_at_two_noises():
    problem = linear(0.15, [0]).problem
    noisy = replace(problem, noise=oed.Noise(0.15, oed.Between(0.05, 0.6)))
    plan = oed.plan(noisy, 2, samples=1, given={2: 0.3, 6: 0.1}, goal="a", verify=False)
    found = oed.verify(noisy, plan, max_solves=800)
    assert found.solves <= 800 and found.lower <= plan.design.eig <= found.upper < np.inf


def test_one_mode_of_two_is_never_simply_verified():
    prior = {"a": oed.Normal(0, 1)}
    problem = problem_of(lambda m, x, library: m.a**2 * x + 1e-3 * m.a, prior, oed.Noise(0.05))
    study = oed.linearize(problem, 2, given={9: 1.0}, inference="laplace")
    design = oed.evaluate(study, [5], goal="a")
    for cap in (128, 500):
        found = oed.verify(problem, design, max_solves=cap)
        assert found.goal.lower <= 1.02 <= found.goal.upper  # The modes are near ±1.02.
        assert found.resolved or "raise max_solves" in str(found)
    trusting = oed.verify(problem, design, samples=256, inference="laplace")
    assert "if the posterior has one mode" in trusting.title


def test_a_closed_form_is_withdrawn_when_any_later_draw_is_not_linear():
    problem = models.algebraic(lambda m: [m + 50 * max_value(m - 2.8, 0)], oed.Normal(), 0.3)
    model, site = problem.model(), np.array([0])
    referee = Referee.of_prior(model, site, 16, Key(0, Stream.VERIFY, 0), SELF, silent)
    closed = Linear(referee, Sensing(NoiseModel(model.sites), site))
    closed.narrow(0.1)
    assert closed.interval.lower == pytest.approx(np.log1p(1 / 0.3**2) / 2)
    referee.grow(3000)
    assert closed.interval is UNKNOWN


def test_a_forecast_that_is_no_goal_does_not_thin_the_widened_draws():
    base = problem_of(lambda m, x, library: 0.01 * m.a, {"a": oed.Normal(0, 1)}, oed.Noise(1))
    edge = oed.Forecast(lambda u, m: (m.a + 1.5) * dx, log=True)
    plain, other = (
        Tails(Law(replace(base, forecasts=forecasts).model()), ["a"])
        for forecasts in ({}, {"e": edge})
    )
    for key in (Key(0, Stream.VERIFY, n) for n in range(60)):
        assert other.draw(key).log_weight == plain.draw(key).log_weight
