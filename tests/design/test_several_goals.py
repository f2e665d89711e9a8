from dataclasses import replace
from itertools import combinations

import models
import numpy as np
import pytest
from known_values import PLACES, problem_of
from studies import dense_covariance
from ufl import SpatialCoordinate, dx

import oedtoolkit as oed
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.design.study.contents import Contents

NAMES = ["leak", "head", "flow"]
NOISE = oed.Noise(0.1, 0.3)


def study_with_forecasts(seed, noise=NOISE, sites=9, samples=3):
    """And each sample's Jacobians of the readings and of the forecasts, under a unit prior."""
    rng = np.random.default_rng(seed)
    readings = 0.2 * rng.normal(size=(samples, sites, 6))
    forecasts = rng.normal(size=(samples, 3, 6)) * np.array([1e-4, 1, 300])[:, None]
    blocks = {
        "gram": readings @ readings.mT,
        "forecast_value": np.ones((samples, 3)),
        "forecast_variance": (forecasts**2).sum(axis=2),
        "forecast_covariance": readings @ forecasts.mT,
    }
    contents = Contents({"m": "vector"}, dict.fromkeys(NAMES, ForecastScale("m", False)))
    study = oed.Study(oed.Sites(rng.random((sites, 2))), noise, blocks, contents=contents)
    return study, readings, forecasts


def shares_left(made, sites, noise=NOISE):
    """Of each forecast's variance, from the posterior covariance of the unknowns."""
    (study, readings, forecasts), sites = made, list(sites)
    rows, covariance = (
        readings[:, sites],
        dense_covariance(study.sites, noise)[np.ix_(sites, sites)],
    )
    posterior = np.linalg.inv(np.eye(6) + rows.mT @ np.linalg.solve(covariance, rows))
    after = np.einsum("sfi,sij,sfj->f", forecasts, posterior, forecasts)
    return after / (forecasts**2).sum(axis=(0, 2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("asked", "figure"),
    [
        ({"goal": NAMES}, np.mean),
        ({"goal": {"flow": 1, "leak": 4}}, lambda shares: 0.8 * shares[0] + 0.2 * shares[2]),
        ({"goal": NAMES[::-1], "combine": "worst"}, np.max),
    ],
)
def test_the_design_is_the_enumerated_best(seed, asked, figure):
    made = study_with_forecasts(seed)
    design = oed.optimize(made[0], 3, installed=[0], **asked)
    best = min(figure(shares_left(made, [0, *x])) for x in combinations(range(1, 9), 3))
    assert (design.goal.before, design.goal.after) == pytest.approx((1, best**0.5))
    own = dict(zip(NAMES, shares_left(made, [0, *design.indices]), strict=True))
    assert [part.name for part in design.goal.parts] == list(asked["goal"])
    for part in design.goal.parts:
        assert (part.after / part.before) ** 2 == pytest.approx(own[part.name])


def test_the_worst_goal_is_taken_with_the_worst_noise_and_loss():
    made = study_with_forecasts(4, oed.Noise(0.1, oed.Between(0.02, 3.0)))
    design = oed.evaluate(made[0], [1, 4, 6], goal=NAMES, combine="worst", sensor_loss=True)
    worst = max(
        shares_left(made, left, oed.Noise(0.1, length)).max()
        for left in combinations([1, 4, 6], 2)
        for length in np.geomspace(0.02, 3.0, 60)
    )
    assert design.setback.figure**2 == pytest.approx(worst, rel=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_worst_noise_of_the_worst_goal_is_the_worst_of_each_one_s_own(seed):
    noise = oed.Noise(oed.Between(0.05, 0.15), oed.Between(0.05, 1.0))
    study = study_with_forecasts(seed, noise, sites=20)[0]
    design = oed.optimize(study, 5, goal=NAMES, combine="worst")
    alone = [oed.evaluate(study, design.indices, goal=name).goal for name in NAMES]
    assert design.goal.after == pytest.approx(max(x.after / x.before for x in alone), rel=1e-6)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"goal": []}, "a list of names"),
        ({"goal": {"leak", "head"}}, "a list of names"),
        ({"goal": ["leak", "leak"]}, "more than once"),
        ({"goal": ["leak", "eig"]}, "cannot be one of several"),
        ({"goal": ["leak", "level"]}, "not 'level'"),
        ({"goal": {"leak": 1, "head": 0}}, "positive"),
        ({"goal": {"leak": 1, "head": 2}, "combine": "worst"}, "takes no weights"),
        ({"goal": NAMES, "combine": "sum"}, "combine must be"),
    ],
)
def test_bad_goals_are_refused(asked, message):
    with pytest.raises(oed.InputError, match=message):
        oed.optimize(study_with_forecasts(0)[0], 2, **asked)


@pytest.mark.parallel
def test_a_forecast_and_a_field_are_verified_saved_and_loaded(shared_path):
    base = models.source(n=5, noise=oed.Noise(0.01))
    x = SpatialCoordinate(base.pde.space.mesh)[0]
    forecasts = {"east": oed.Forecast(lambda u, m: 1e3 * x**4 * u * dx, "L")}
    problem = oed.Problem(base.pde, base.prior, base.sensors, base.noise, forecasts=forecasts)
    asked = {"goal": {"east": 3, "m": 1}, "given": {2: 0.05}, "out": shared_path / "plan"}
    plan = oed.plan(problem, 2, samples=1, verify_samples=800, **asked)
    goal, found = plan.design.goal, plan.verified
    assert found.goal.lower <= goal.after <= found.goal.upper
    assert found.resolved
    for part in goal.parts:
        alone = oed.evaluate(plan.study, plan.design.ids, goal=part.name).goal
        assert found.parts[part.name].lower <= alone.after <= found.parts[part.name].upper
    assert "mean share of standard deviation left (east, m)" in plan.title
    assert "whose weight is 75%" in str(plan)
    again = oed.load(shared_path / "plan")
    assert (str(again), again.request.goal) == (str(plan), asked["goal"])
    # A part that real solves contradict is not shown, and the design stands.
    other = replace(
        found, parts={x: y._replace(lower=9e9, upper=9e9) for x, y in found.parts.items()}
    )
    doubted = replace(plan, verified=other)
    assert (doubted.contradicted, doubted.misled, doubted.uncertainty) == ({"parts"}, False, None)
    assert "whose weight" not in str(doubted)


@pytest.mark.parametrize("std", [1, 10])
def test_goals_that_one_sensor_each_must_serve_are_all_served(std):
    sites, goals = 300, [f"goal {n}" for n in range(7)]
    blocks = {
        "gram": np.eye(sites)[None],
        "forecast_value": np.ones((1, 7)),
        "forecast_variance": np.ones((1, 7)),
        "forecast_covariance": np.eye(sites)[None, :, 20::40],
    }
    contents = Contents({"m": "vector"}, dict.fromkeys(goals, ForecastScale("", False)))
    study = oed.Study(
        oed.Sites(np.arange(sites)[:, None]), oed.Noise(std), blocks, contents=contents
    )
    design = oed.optimize(study, 7, goal=goals, combine="worst")
    assert design.indices == list(range(20, sites, 40))


def test_a_field_with_few_samples_and_a_forecast_add_up():
    base = models.advection(n=4)
    problem = replace(base, forecasts={"mass": lambda u, m: u**3 * dx})
    study = oed.linearize(problem, 6, variance_samples=2)
    goal = oed.evaluate(study, [0], goal=["mass", "m"]).goal
    shares = [(part.after / part.before) ** 2 for part in goal.parts]
    assert (goal.before, goal.after**2) == pytest.approx((1, np.mean(shares)))


def test_a_checkpoint_of_another_goal_is_not_replayed(tmp_path):
    prior = {"a": oed.Normal(0, 1), "b": oed.Normal(0, 100)}
    problem = problem_of(lambda m, x, library: m.a * x + m.b / 200, prior, oed.Noise(0.2))
    study = oed.linearize(problem, 1)
    first, second = (oed.evaluate(study, [0, 9], goal=x) for x in ("variance", ["a", "b"]))

    def interrupt(task, done, total):
        if done == 128:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        oed.verify(problem, first, samples=128, out=tmp_path, progress=interrupt)
    found = oed.verify(problem, second, samples=128, out=tmp_path)
    assert found == oed.verify(problem, second, samples=128)


@pytest.mark.parametrize("combine", ["mean", "worst"])
def test_raw_simulations_serve_several_goals(combine):
    def formula(m, x, library):  # Each unknown shows only at its own end.
        return m.a * (1 - x) ** 4 + 1e-3 * m.b * x**4

    prior = {"a": oed.Normal(0, 1), "b": oed.Normal(0, 1e3)}
    problem, asked = problem_of(formula, prior, oed.Noise(0.3)), {"goal": ["a", "b"]}
    exact = oed.optimize(oed.linearize(problem, 1), 2, combine=combine, **asked)
    plan = oed.plan(
        problem, 2, engine="simulation", samples=512, verify=False, combine=combine, **asked
    )
    assert plan.design.indices == exact.indices == [0, len(PLACES) - 1]
    assert plan.design.goal.after == pytest.approx(exact.goal.after, rel=0.12)
