"""Designs over experiments and times, against dense formulas and enumeration."""

from dataclasses import replace
from functools import cache, partial
from itertools import combinations, product

import numpy as np
import pytest
import transients
import ufl
from models import WORLD, facets
from numpy.testing import assert_allclose

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.fem.forms.linear_solver import LinearSolver
from oedtoolkit.inference import low_rank

WINDS = {"east": [1, 0.2], "north": [0, 1], "back": [-0.7, -0.7]}
TIMES = [0.1, 0.2, 0.35, 0.5, 0.6]


@cache
def windy():
    problem = transients.tracer(sites=5, winds=WINDS)
    return problem, oed.linearize(problem)


def rows(sites, experiments=WINDS, times=TIMES):
    """By sensor, experiment and time."""
    return [
        15 * s + 5 * list(WINDS).index(e) + TIMES.index(t)
        for s, e, t in product(sites, experiments, times)
    ]


def noise_matrix(std, length=None, time=None, nugget=0.0):
    points = windy()[0].sites.points
    apart, between = (
        np.linalg.norm(points[:, None] - points, axis=2),
        np.abs(np.subtract.outer(TIMES, TIMES)),
    )
    space = (1 - nugget) * np.exp(-apart / (length or 1e-99)) + nugget * np.eye(5)
    return std**2 * np.kron(np.kron(space, np.eye(3)), np.exp(-between / (time or 1e-99)))


def gain(chosen, noise=None):
    noise, part = noise_matrix(0.3) if noise is None else noise, np.ix_(chosen, chosen)
    gram = windy()[1].blocks["gram"][0]
    return (np.linalg.slogdet((gram + noise)[part])[1] - np.linalg.slogdet(noise[part])[1]) / 2


@pytest.mark.parallel
def test_experiments_equal_the_state_stacked_by_hand(monkeypatch):
    factorised, refresh = [], LinearSolver.refresh
    apart, stacked = (transients.load_cases(WORLD, stacked=x) for x in (False, True))
    expected = oed.linearize(stacked, 2)
    monkeypatch.setattr(LinearSolver, "refresh", lambda self: (factorised.append(1), refresh(self)))
    study = oed.linearize(apart, 2)
    assert_allclose(study.blocks["gram"], expected.blocks["gram"], rtol=1e-8, atol=1e-14)
    assert len(factorised) == 2 and study.provenance.solves == 2 * (4 + 6)
    values = oed.draw_truth(stacked).readings.values
    assert oed.laplace(apart, values).cost == pytest.approx(oed.laplace(stacked, values).cost)


def test_transient_experiments_on_one_operator_share_their_sweeps():
    problem = oed.problems.pumping(n=6, sites=2)
    study = oed.linearize(problem, 1)
    assert study.provenance.solves == 6 + 4
    alone = oed.linearize(replace(problem, pde=problem.pde["east"]), 1)
    east = np.flatnonzero(problem.sites.schedule.experiment == 2)
    assert_allclose(
        study.blocks["gram"][0][np.ix_(east, east)], alone.blocks["gram"][0], atol=1e-14
    )


def test_one_operator_with_known_and_with_unknown_boundary_data():
    space = transients.square()

    def pde(value):
        def residual(u, u_t, m, p, t):
            return (u_t * p + ufl.inner(ufl.grad(u), ufl.grad(p))) * ufl.dx

        return oed.TransientPDE(
            space, residual, transients.EVEN, bcs=[oed.Dirichlet(space, facets(space.mesh), value)]
        )

    tests, logger = (
        {"known": pde(lambda m: 1.0), "unknown": pde(lambda m: m)},
        oed.PointSensors([[0.4, 0.5]], times=[0.1, 0.3]),
    )
    point = oed.Problem(tests, oed.Normal(), logger, oed.Noise(1)).model().at(np.ones(1))
    assert point.rows(np.arange(4))[:, 0] == pytest.approx([0, 0, *point.readings[2:]])


def test_only_the_times_that_are_read_are_paid_for():
    base = windy()[0]
    steady = oed.PDE(base.pde["east"].space, lambda u, m, p: (u - m.start) * p * ufl.dx)
    logger = oed.PointSensors(
        base.sites.points,
        times={"east": [0.1], "north": [0.2, 0.3, 0.4], "back": [0.4]},
        experiments=[*WINDS, "rest"],
    )
    core = oed.PointSensors([[0.5, 0.5]], experiments=["rest"])
    problem = replace(
        base,
        pde=base.pde | {"rest": steady},
        sensors={"logger": logger, "core": core},
        noise=oed.Noise(0.3, correlation_time=0.1),
    )
    study, money = oed.linearize(problem), {"costs": 1, "occasion_costs": 10}
    for names, times, cost in [
        (["east"], [0.1], 21),
        (["rest"], [], 11),
        (["north", "back"], [0.2, 0.3, 0.4], 51),
    ]:
        design = oed.optimize(study, max_cost=cost, experiments=names, **money)
        assert (design.times, design.cost) == (times, cost)
    assert oed.optimize(study, max_cost=12, experiments=1, times=2, **money).occasions == (
        ("rest",),
        (),
    )
    assert oed.evaluate(study, [0], max_cost=25, experiments=2, times=2, **money).cost <= 25
    assert oed.infer(problem, {"5": 0.3}).fit.labels == ["5 in rest"]
    for goal in ("eig", "total"):
        plan = oed.plan(
            problem,
            layout=[0, 5],
            experiments=["east"],
            sensor_loss=True,
            goal=goal,
            max_solves=600,
        )
        assert "nothing is read at 5" in str(plan) and not plan.verified.headline.excludes(
            *plan.claim
        )


def test_steady_and_transient_experiments_with_their_own_sensors():
    base = transients.tracer()
    space, start = base.pde.space, base.pde
    steady = oed.PDE(space, lambda u, m, p: (u - m.leak * m.start) * p * ufl.dx)
    sensors = {
        "logger": oed.PointSensors([[0.3, 0.4]], times=[0.2, 0.6]),
        "core": oed.PointSensors([[0.6, 0.6]], experiments=["rest"]),
    }
    forecast = oed.Forecast(lambda u, m: u * ufl.dx, time=0.3, experiment="future")
    problem = replace(
        base,
        pde={"rest": steady, "flow": start, "future": start},
        forecasts={"mass": forecast},
        sensors=sensors
        | {
            "logger": oed.PointSensors([[0.3, 0.4]], times=[0.2, 0.6], experiments=["flow", "rest"])
        },
    )
    assert problem.sites.labels() == [
        "0 in rest",
        "0 in flow at t = 0.2",
        "0 in flow at t = 0.6",
        "1 in rest",
    ]
    assert all(check.passed for check in oed.check(problem) if check.name != "time steps")
    truth = oed.draw_truth(problem, noise=oed.Noise(1e-9))
    assert truth.state([[0.3, 0.4]], [0.2, 0.6], "flow")[0] == pytest.approx(
        truth.readings.values[1:3], abs=1e-7
    )
    design = oed.optimize(oed.linearize(problem, 4), 1, experiments=1, goal="mass")
    assert (design.ids, design.experiments) == (["0"], ["flow"])


@pytest.mark.parametrize("method", ["exchange", "exhaustive"])
def test_a_joint_choice_is_the_enumerated_best(method):
    options = product(combinations(range(5), 2), combinations(WINDS, 2), combinations(TIMES, 2))
    best = max(options, key=lambda each: gain(rows(*each)))
    design = oed.optimize(windy()[1], 2, experiments=2, times=2, method=method)
    assert (design.indices, design.experiments, design.times) == tuple(map(list, best))
    assert design.eig == pytest.approx(gain(rows(*best)))


@pytest.mark.parametrize("seed", range(3))
def test_a_choice_among_many_sets_is_the_enumerated_best(seed):
    rng, times = np.random.default_rng(seed), np.linspace(0.05, 0.6, 12)
    sites = transients.tracer(sites=6, times=times).sites
    factor = rng.standard_normal((72, 6)) * rng.uniform(0.2, 1, (72, 1))
    study = oed.Study(sites, oed.Noise(0.5), {"gram": (factor @ factor.T)[None]})
    chosen = product(combinations(range(6), 2), combinations(range(12), 4))
    blocks = factor[[[12 * s + t for s in some for t in when] for some, when in chosen]] / 0.5
    best = np.linalg.slogdet(np.eye(8) + blocks @ blocks.mT)[1].max() / 2
    assert oed.optimize(study, 2, times=4).eig == pytest.approx(best)


def test_money_goes_to_sites_and_occasions_together():
    costs, prices = np.array([3.0, 1, 2, 2, 1]), {"east": 2.5, "north": 1.0, "back": 0.5}
    sets = [each for size in (1, 2) for each in combinations(WINDS, size)]
    layouts = [each for size in range(1, 5) for each in combinations(range(5), size)]
    allowed = [
        x
        for x in product(layouts, sets)
        if costs[list(x[0])].sum() + sum(map(prices.get, x[1])) <= 5
    ]
    best = max(allowed, key=lambda each: gain(rows(*each, [0.2, 0.6])))
    design = oed.optimize(
        windy()[1], max_cost=5, costs=costs, experiments=2, times=[0.6, 0.2], occasion_costs=prices
    )
    assert (design.indices, design.experiments) == tuple(map(list, best))
    assert design.cost == costs[design.indices].sum() + sum(map(prices.get, design.experiments))


def test_the_worst_case_over_a_correlation_time():
    noise = oed.Noise(0.3, 0.4, nugget=0.2, correlation_time=oed.Between(0.02, 5.0))
    design = oed.evaluate(windy()[1], [0, 3], experiments=["north"], noise=noise)
    values = [
        gain(rows([0, 3], ["north"]), noise_matrix(0.3, 0.4, x, 0.2))
        for x in np.geomspace(0.02, 5, 401)
    ]
    assert (
        design.eig == pytest.approx(min(values), abs=1e-4)
        and design.eig < min(values[0], values[-1]) - 0.01
    )
    assert design.nominal_eig == pytest.approx(values[200])


def test_the_noises_gradient_with_readings_in_hand():
    problem, rng = transients.heated(), np.random.default_rng(0)
    noise = oed.Noise(oed.Between(0.1, 0.3), oed.Between(0.1, 1), 0.1, oed.Between(0.05, 1))
    model = NoiseModel(problem.sites, noise, in_hand=np.array([1, 2, 13, 14]))
    design, theta = np.append([0, 1, 3, 5], model.groups.read), rng.uniform(size=len(model.nominal))
    weights = rng.standard_normal(model.covariance(design, theta).shape)
    slopes = [
        np.vdot(weights, model.covariance(design, theta + x) - model.covariance(design, theta - x))
        / 2e-6
        for x in 1e-6 * np.eye(len(theta))
    ]
    assert_allclose(model.gradient(design, theta, weights), slopes, atol=1e-7)


@pytest.mark.parallel
def test_the_next_experiment_at_sites_that_were_read_with_gaps(shared_path):
    problem = replace(windy()[0], noise=oed.Noise(0.3, 0.4, correlation_time=0.3))
    values = oed.draw_truth(problem, [3, 1], experiments=["east"]).readings.with_gaps.reshape(2, -1)
    values[0, 2] = np.nan
    old, noise = [x for x in rows([3, 1], ["east"]) if x != 47], noise_matrix(0.3, 0.4, 0.3)

    def added(sites, names):
        return gain(sorted({*old, *rows(sites, names)}), noise) - gain(old, noise)

    best = max(
        product(combinations([0, 1, 3, 4], 2), combinations(WINDS, 1)), key=lambda x: added(*x)
    )
    plan = oed.plan(
        problem,
        2,
        experiments=1,
        forbidden=[2],
        given={"3": values[0], "1": values[1]},
        out=shared_path,
    )
    assert (plan.design.indices, plan.design.experiments) == tuple(map(list, best))
    assert plan.design.eig == pytest.approx(added(*best))
    assert plan.verified.resolved and plan.verified.lower <= added(*best) <= plan.verified.upper
    loaded = oed.load(shared_path)
    assert (
        loaded.design.occasions == plan.design.occasions
        and loaded.assessment.arrivals == plan.assessment.arrivals
    )
    assert plan.assessment.arrivals[-1].figure == pytest.approx(plan.design.eig)
    assert "When they are read" in (shared_path / "report.html").read_text()
    again = oed.evaluate(loaded.study, [3], experiments=["east", "back"])
    assert again.eig == pytest.approx(added([3], ["east", "back"]))
    found = oed.verify(problem, again)
    assert found.lower <= again.eig <= found.upper
    posterior = oed.laplace(problem, plan.design.in_hand)
    further = oed.next_sensors(
        posterior, None, 2, sites=problem.sites.select([4, 3, 0]), experiments=["back"]
    )
    assert further.eig == pytest.approx(added(list(map(int, further.ids)), ["back"]))


@pytest.mark.parametrize("asked", [{"goal": "total", "sensor_loss": True}, {"nuisance": ["leak"]}])
def test_real_solves_bear_out_goals_and_nuisances(asked):
    plan = oed.plan(windy()[0], 2, experiments=1, times=2, max_solves=1500, **asked)
    assert not plan.contradicted and not plan.verified.headline.excludes(*plan.claim)


def test_raw_simulations_and_low_rank_factors_choose_as_a_dense_study_does(monkeypatch, tmp_path):
    problem, study = windy()
    asked = {"experiments": 1, "times": 2, "noise": oed.Noise(0.3, correlation_time=0.2)}
    best = oed.optimize(study, 2, **asked)
    oed.simulate(problem, 600, points=4, out=tmp_path / "runs.h5")
    found = oed.optimize(oed.load(tmp_path / "runs.h5"), 2, **asked)
    fixed = {"experiments": found.experiments, "times": found.times}
    assert oed.evaluate(study, found.indices, **asked | fixed).eig > 0.95 * best.eig
    posterior = oed.laplace(problem, oed.draw_truth(problem, [1]).readings)
    further = partial(oed.next_sensors, posterior, None, 2, sites=problem.sites.select([4, 3, 0]))
    added = further().eig
    monkeypatch.setattr(low_rank, "MOST_DENSE_ALONE", 0)
    assert further().eig == pytest.approx(added, abs=2e-3)
    factored = oed.linearize(problem)
    assert "factor" in factored.blocks and oed.optimize(factored, 2, **asked).eig == pytest.approx(
        best.eig, abs=0.02
    )


def test_a_sampled_posterior_in_time_agrees_with_the_closed_form():
    problem = transients.tracer()
    readings = oed.draw_truth(problem, [0, 2], times=[0.2, 0.5]).readings
    exact, sampled = (
        oed.infer(problem, readings),
        oed.infer(problem, readings, method="sampling", ess=300),
    )
    assert (exact.method, sampled.method) == ("laplace", "sampling")
    for marginal in (lambda x: x.forecast(), lambda x: x.state([[0.5, 0.5]], [0, 0.45])):
        (mean, std), found = marginal(exact), marginal(sampled)
        assert_allclose(found.mean, mean, atol=0.25 * np.min(std))
        assert_allclose(found.std, std, rtol=0.2)


def test_a_checkpoint_refuses_the_same_values_at_other_times(tmp_path):
    problem, gaps = transients.tracer(), [np.nan] * 4
    oed.infer(problem, {0: [0.1, *gaps]}, checkpoint=tmp_path)
    with pytest.raises(oed.InputError, match="different reading"):
        oed.infer(problem, {0: [*gaps, 0.1]}, checkpoint=tmp_path)


def test_a_logger_is_not_put_where_the_problem_forbids_it():
    problem = transients.tracer()
    bare = oed.Sites(problem.sites.points, problem.sites.ids)

    def chosen():
        posterior = oed.laplace(problem, {0: np.zeros(5)})
        return oed.next_sensors(posterior, problem.noise, sites=bare).indices[0]

    best = chosen()
    problem.sites.terms.forbidden[best] = True
    assert chosen() != best


def test_further_loggers_do_not_lose_a_noise_of_their_own():
    problem = transients.tracer()
    posterior = oed.laplace(problem, {0: np.zeros(5)})
    among = (problem.sites.select([1, 2]), problem.sites, problem.sites.with_noise(problem.noise))
    first, *others = (oed.evaluate(posterior.criterion(sites), ["1"]).eig for sites in among)
    assert first > 0 and others == pytest.approx([first, first], rel=1e-3)
    with pytest.raises(oed.InputError, match="noise="):
        posterior.criterion(problem.sites.with_noise(oed.Noise(7.0)))


def test_further_loggers_have_the_problem_s_noise_and_not_that_of_the_readings():
    problem = transients.tracer()
    posterior = oed.infer(problem, {0: np.zeros(5)}, method="laplace", noise=oed.Noise(0.003))
    unsaid, said = (posterior.criterion(problem.sites, x) for x in (None, problem.noise))
    assert oed.evaluate(unsaid, ["1"]).eig == pytest.approx(oed.evaluate(said, ["1"]).eig)
