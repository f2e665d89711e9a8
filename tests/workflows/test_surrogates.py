"""A problem's surrogate as its engine and as a sampler's proposal, against closed forms."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import transients
import ufl
from dolfinx import fem, mesh
from models import SELF, WORLD
from scipy.special import softmax
from surrogates import RESTING, linear_surrogate, on_map

import oedtoolkit as oed
from oedtoolkit.io.checkpoints import Checkpoint
from oedtoolkit.workflows import simulating
from oedtoolkit.workflows.surrogates import require_fit

X, STD = np.linspace(0.125, 1, 8), 0.05


def rod(comm=SELF, scale=1.0, power=2, cells=8):
    """−u″ = a² + bx with u(0) = u′(1) = 0. Gauges read the slope u′, so a's sign is never seen."""
    line = mesh.create_unit_interval(comm, cells)
    V, x = fem.functionspace(line, ("Lagrange", 3)), ufl.SpatialCoordinate(line)[0]
    left = fem.dirichletbc(0.0, fem.locate_dofs_geometrical(V, lambda x: x[0] < 1e-9), V)
    factor = fem.Constant(line, scale)

    def residual(u, m, p):
        return (u.dx(0) * p.dx(0) - factor * (m.a**power + m.b * x) * p) * ufl.dx

    return oed.Problem(
        oed.PDE(V, residual, [left]),
        {"a": oed.Uniform(-1, 1.2), "b": oed.Normal(0, 0.5)},
        {"gauge": oed.PointSensors(X - 0.1, lambda u, m: u.dx(0))},
        oed.Noise(STD),
        forecasts={"mean": lambda u, m: u * ufl.dx},
    )


A, B = (x.ravel() for x in np.meshgrid(np.linspace(-1, 1.2, 441), np.linspace(-2.5, 2.5, 301)))
SLOPES = np.outer(A**2, 1.1 - X) + np.outer(B, 1 - (X - 0.1) ** 2) / 2
READ = {"0": 0.8, "3": 0.45, "6": 0.2}
WEIGHTS = softmax(
    -(((SLOPES[:, [0, 3, 6]] - [*READ.values()]) / STD) ** 2).sum(axis=1) / 2 - 2 * B**2
)


@cache
def trained(scale=1.0):
    return oed.train(oed.simulate(rod(scale=scale), 400), effort=0.25, device="cpu")


def check_posterior(posterior, tolerance):
    for found, values in (
        (posterior.parameter("a"), A),
        (posterior.parameter("b"), B),
        (posterior.forecast("mean"), A**2 / 3 + 5 * B / 24),
    ):
        std = np.sqrt(WEIGHTS @ (values - WEIGHTS @ values) ** 2)
        assert np.ravel(found) == pytest.approx([WEIGHTS @ values, std], abs=tolerance * std)


def test_its_own_posterior_has_both_modes_and_the_forecast():
    posterior = oed.infer(trained(), READ)
    check_posterior(posterior, 0.15)
    assert np.abs(posterior.fit.residuals).max() < 2


@pytest.mark.parametrize(
    ("scale", "comm"), [pytest.param(1.0, WORLD, marks=pytest.mark.parallel), (2.0, SELF)]
)
def test_real_solves_correct_its_proposal_however_wrong(scale, comm):
    posterior = oed.infer(rod(comm), READ, surrogate=trained(scale), ess=500)
    check_posterior(posterior, 0.15)
    assert ("gave the proposal" in " ".join(posterior.remarks())) == (scale == 1)


@pytest.mark.parallel
@pytest.mark.parametrize("options", [{"goal": "mean"}, {"nuisance": ["b"], "forbidden": ["0"]}])
def test_its_plan_is_verified(options, shared_path):
    out = shared_path / "plan"
    plan = oed.plan(rod(), 2, surrogate=trained(), max_solves=1500, out=out, **options)
    assert plan.verified.headline.lower <= plan.claim[0] <= plan.verified.headline.upper
    assert plan.engine == "surrogate"
    assert not {*plan.design.ids} & {*options.get("forbidden", ())}
    assert json.loads((out / "design.json").read_text())["ids"] == plan.design.ids


def test_real_solves_overrule_a_surrogate_of_another_model():
    plan = oed.plan(rod(), 1, surrogate=trained(2.0), max_solves=2500)
    assert "contradicted the surrogate" in plan.notes[0]
    assert plan.verified.lower <= plan.design.eig <= plan.verified.upper


def test_the_gain_about_the_rest_after_readings_is_that_of_quadrature():
    plan = oed.plan(trained(), layout=["1"], given={"6": 0.2}, nuisance=["b"])
    weights = softmax(-(((SLOPES[:, 6] - 0.2) / STD) ** 2) / 2 - 2 * B**2).reshape(301, 441)
    y = np.linspace(-2, 3, 251)
    joint = np.array(
        [
            (weights * np.exp(-(((SLOPES[:, 1] - each) / STD) ** 2) / 2).reshape(301, 441)).sum(
                axis=0
            )
            for each in y
        ]
    )
    joint = joint / joint.sum() + 1e-300
    information = (
        joint * np.log(joint / joint.sum(axis=0) / joint.sum(axis=1, keepdims=True))
    ).sum()
    assert plan.design.eig == pytest.approx(information, abs=0.1)


def test_other_sites_read_the_state_and_are_never_mixed_with_the_gauges():
    surrogate, problem = trained(), rod()
    posterior = surrogate.condition([1.0], [0.3], oed.Noise(0.01))
    assert posterior.state([1.0]).mean.item() == pytest.approx(0.3, abs=0.01)
    for sites in (
        oed.Sites([X[0] - 0.1, 0.5]),
        oed.Sites([X[0] - 0.1], kinds="head"),
        oed.Sites([X[0] - 0.1], ["well"], kinds="gauge"),
        oed.Sites([X[3] - 0.099], ["3"]),
    ):
        with pytest.raises(oed.InputError, match="one sort"):
            surrogate.criterion(sites, oed.Noise(STD))
    for sensors in (oed.PointSensors(X - 0.1), oed.PointSensors(X, lambda u, m: 2 * u)):
        with pytest.raises(oed.InputError, match="other sensors"):
            oed.plan(replace(problem, sensors=sensors), 1, surrogate=surrogate)


def test_a_saved_surrogate_serves_its_own_sensors_on_any_mesh_and_no_namesakes(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("oedtoolkit.surrogate.trainer.STEPS_PER_ROUND", 2)

    def gauges(sensors, cells=8):
        return replace(rod(cells=cells), sensors={"gauge": sensors})

    def averages(half=0.02, direction=1, factor=1, count=8):
        def read(u, m, d):
            return factor * u.dx(0) * d[0]

        x = X[:count] - 0.1
        return oed.SegmentSensors(x - half, x + half, read, [[direction]] + [[1]] * (count - 1))

    oed.simulate(gauges(averages()), 100, points=8, out=tmp_path / "runs.h5", comm=SELF)
    oed.train(oed.load(tmp_path / "runs.h5"), effort=0.01, out=tmp_path / "model")
    surrogate = oed.load(tmp_path / "model")
    require_fit(surrogate, gauges(averages(count=5), cells=5).model())
    for others in (averages(half=0.01), averages(direction=-1), averages(factor=2)):
        with pytest.raises(oed.InputError, match="other sensors"):
            oed.plan(gauges(others), 1, surrogate=surrogate)


def test_a_cap_on_solves_limits_the_runs_and_does_not_set_them():
    problem = rod()
    assert len(oed.simulate(problem, max_solves=30, points=8)) == 30
    before = problem.model().forward_solves
    with pytest.raises(oed.InputError, match="max_solves of at least"):
        oed.plan(problem, 1, engine="surrogate", max_solves=90)
    assert problem.model().forward_solves == before


def test_a_given_unknown_may_be_at_the_end_of_its_prior():
    forecasts = trained().sample(5, given={"a": 1.2, "b": 0.0}).forecast()
    assert forecasts == pytest.approx(1.2**2 / 3, abs=0.02)


def test_a_goal_is_about_the_unknowns_whatever_quantities_are_recorded():
    problem = replace(
        rod(power=1),
        prior={"a": oed.Normal(0, 1), "b": oed.Normal(0, 0.5)},
        quantities=lambda m: {"sum": m.a + m.b},
    )
    plan = oed.plan(
        problem, layout=["0"], goal="variance", engine="surrogate", samples=100, verify=False
    )
    exact = oed.plan(problem, layout=["0"], goal="variance", samples=1, verify=False)
    assert plan.design.goal.after == pytest.approx(exact.design.goal.after, rel=0.03)


def test_loggers_elsewhere_are_read_as_the_problem_s_are():
    problem = oed.problems.pumping(n=4, sites=2, steps=4)
    surrogate = oed.train(oed.simulate(problem, 100, points=16), effort=0.01, density="map")
    moved = surrogate.sensors(problem.sites.points + 0.001)
    assert moved.schedule.same_as(problem.sites.schedule)


@pytest.mark.parallel
def test_a_linear_problem_needs_only_the_first_runs():
    problem = replace(rod(power=1), prior={"a": oed.Normal(0, 1), "b": oed.Normal(0, 1)})
    assert len(oed.simulate(problem, max_solves=5000, points=8)) == 512


@pytest.mark.parallel
def test_doubled_runs_resume_from_a_checkpoint_that_is_read_once(shared_path, monkeypatch):
    monkeypatch.setattr(simulating, "FIRST_RUNS", 8)
    monkeypatch.setattr(simulating, "_sufficiency", lambda *setting: lambda dataset: False)
    problem, options, reads = rod(), {"points": 8, "checkpoint": shared_path}, []
    oed.simulate(problem, 20, **options)
    before, resume = problem.model().forward_solves, Checkpoint.resume
    monkeypatch.setattr(Checkpoint, "resume", lambda self: reads.append(self) or resume(self))
    doubled = oed.simulate(problem, max_solves=50, **options)
    assert WORLD.allreduce(len(reads)) == 1
    assert WORLD.allreduce(problem.model().forward_solves - before) == 30
    for same in (options, {"points": 8}):
        assert np.array_equal(doubled.readings, oed.simulate(problem, 50, **same).readings)


@pytest.mark.slow
def test_runs_are_doubled_while_they_help_and_none_is_solved_twice():
    problem = oed.problems.source(n=10)
    before = problem.model().forward_solves
    dataset = oed.simulate(problem, points=16, comm=SELF)
    assert len(dataset) > 1024
    assert problem.model().forward_solves - before == len(dataset)
    np.testing.assert_allclose(
        dataset.readings[:600], oed.simulate(problem, 600, points=16).readings
    )


@pytest.mark.parametrize("resumed_runs", [100, 110])
def test_a_plan_resumes_its_training_on_the_same_runs(resumed_runs, tmp_path, monkeypatch):
    monkeypatch.setattr("oedtoolkit.surrogate.trainer.STEPS_PER_ROUND", 1)
    fit, steps = "given the unknowns, mean", []

    def interrupt(task, done, total):
        if task == fit and done == 3:
            raise KeyboardInterrupt

    def record(task, done, total):
        steps.extend([done] * (task == fit))

    options = {"layout": ["0"], "engine": "surrogate", "verify": False, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        oed.plan(rod(), samples=100, progress=interrupt, **options)
    oed.plan(rod(), samples=resumed_runs, progress=record, **options)
    assert steps[0] == (3 if resumed_runs == 100 else 0)
    assert not (tmp_path / "checkpoint").exists()


def test_a_surrogate_s_readings_keep_their_std_under_another_noise():
    surrogate, points = linear_surrogate(), on_map([[0.1, 0.1], [0.5, 0.7], [0.9, 0.3]])
    posterior = surrogate.condition(points[:1], [RESTING], oed.Noise(0.1))
    sites = oed.Sites(points, list("abc"))
    plan = oed.plan(surrogate, 1, sites=sites, given=posterior, noise=oed.Noise(0.4))
    assert plan.fit.std == pytest.approx(posterior.fit.std)


@pytest.mark.parametrize("allow_misfit", [False, True])
def test_a_surrogate_raises_a_std_that_the_readings_rule_out(allow_misfit):
    rng = np.random.default_rng(0)
    points = on_map(rng.uniform(0.1, 0.9, (12, 2)))
    readings = RESTING + 0.5 * rng.standard_normal((12, 2))
    noise = oed.Noise(oed.Between(0.005, 0.5))
    posterior = linear_surrogate().condition(points, readings, noise, allow_misfit=allow_misfit)
    assert posterior.fit.std == pytest.approx(0.5)
    assert "rule out the nominal noise" in str(posterior)
    known = linear_surrogate().condition(points, readings, oed.Noise(0.5))
    assert posterior.parameter().std == pytest.approx(known.parameter().std, rel=0.15)


def test_a_surrogate_puts_no_logger_where_its_problem_forbids_it():
    problem = transients.tracer()
    surrogate = oed.train(oed.simulate(problem, 100), effort=0.01, device="cpu")
    bare = oed.Sites(problem.sites.points, problem.sites.ids)

    def chosen():
        posterior = oed.infer(surrogate, {0: np.zeros(5)})
        return oed.next_sensors(posterior, problem.noise, sites=bare).indices[0]

    best = chosen()
    surrogate.sites.terms.forbidden[best] = True
    assert chosen() != best
