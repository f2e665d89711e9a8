"""Goals, nuisances and given readings, against dense closed forms on a linear problem."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import models
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD
from studies import dense_covariance

import oedtoolkit as oed
from oedtoolkit.design.study import maps
from oedtoolkit.inference import low_rank

NOISE = {"head": oed.Noise(0.02, 0.4), "slope": oed.Noise(0.1, 0.3)}
GOALS = ["m", "sink", "level", "variance", "outflow", "mean"]


def linear(comm=SELF, noise=NOISE):
    """Two fields and a vector, read by sensors of one reading and of two."""
    mesh = meshes.create_unit_square(comm, 5, 5)
    space, x = fem.functionspace(mesh, ("Lagrange", 1)), ufl.SpatialCoordinate(mesh)

    def residual(u, m, p):
        return (ufl.inner(ufl.grad(u), ufl.grad(p)) - (m.m - x[0] * m.sink) * p) * ufl.dx

    left = models.facets(mesh, models.at_left)
    inlet = oed.Dirichlet(space, left, lambda m: m.level[0] + m.level[1] * x[1])
    return oed.Problem(
        oed.PDE(space, residual, [inlet]),
        {
            "m": oed.MaternPrior(space, std=lambda x: 1 + x[0], range=0.5),
            "sink": oed.MaternPrior(space, std=0.7, range=0.8),
            "level": oed.Normal([1.0, 0.0], [0.1, 0.3]),
        },
        {
            "head": oed.PointSensors(models.scattered(5, 2)),
            "slope": oed.PointSensors(models.scattered(3, 2, 1), lambda u, m: ufl.grad(u)),
        },
        noise,
        forecasts={
            "outflow": oed.Forecast(lambda u, m: u.dx(0) * x[1] * ufl.ds + m.sink * ufl.dx, "l/s"),
            "mean": lambda u, m: (u + m.level[1]) * ufl.dx,
        },
    )


class Dense:
    """The problem's matrices, from forward solves at unit vectors alone."""

    def __init__(self):
        self.problem = problem = linear()
        forward, unknowns = problem.model(), problem.model().prior
        units = np.eye(len(unknowns.mean))
        outputs = []
        for z in [0 * unknowns.mean, *units]:
            solution = forward.at(unknowns.mean + z)
            outputs.append([*solution.readings, *solution.forecasts()])
        self.at_mean, slopes = np.array(outputs[0]), (np.array(outputs[1:]) - outputs[0]).T
        self.jacobian, self.prior = slopes[:-2], unknowns.covariance(units)
        self.noise = dense_covariance(problem.sites, NOISE)
        self.entries = {"m": np.arange(36), "sink": np.arange(36, 72), "level": np.arange(72, 74)}
        space = problem.pde.space
        lumps = fem.assemble_vector(fem.form(ufl.TestFunction(space) * ufl.dx)).array
        self.weights = {"outflow": np.outer(slopes[-2], slopes[-2])}
        self.weights["mean"] = np.outer(slopes[-1], slopes[-1])
        for name, own in {"m": lumps, "sink": lumps, "level": [0.1**2 / 2, 0.3**2 / 2]}.items():
            rows = units[self.entries[name]]
            self.weights[name] = rows.T @ np.diag(own) @ rows
        shares = [self.weights[name] / self.variance(name, []) for name in self.entries]
        self.weights["variance"] = np.mean(shares, axis=0)

    def posterior(self, design):
        rows = np.isin(np.repeat(np.arange(8), self.problem.sites.widths), design)
        seen = self.jacobian[rows]
        learned = seen.T @ np.linalg.solve(self.noise[np.ix_(rows, rows)], seen)
        return np.linalg.inv(np.linalg.inv(self.prior) + learned)

    def variance(self, goal, design):
        return np.vdot(self.weights[goal], self.posterior(design))

    def gain(self, design, before=(), about=("m", "sink", "level")):
        block = np.ix_(*[np.concatenate([self.entries[name] for name in about])] * 2)
        sizes = [np.linalg.slogdet(self.posterior(d)[block])[1] for d in (before, design)]
        return (sizes[0] - sizes[1]) / 2


@pytest.fixture(scope="module")
def dense():
    return Dense()


@cache
def made(factored):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(low_rank, "MOST_DENSE", 0 if factored else 1000)
        return oed.linearize(linear(), 3, variance_samples=2, comm=SELF)


@pytest.fixture(params=[False, True], ids=["dense", "low-rank"])
def study(request, tmp_path):
    made(request.param).save(tmp_path / "study.h5")
    return oed.load(tmp_path / "study.h5")


@pytest.mark.parametrize("goal", GOALS)
def test_each_goal_s_best_design_and_figures(dense, study, goal):
    best = min(combinations(range(7), 2), key=lambda design: dense.variance(goal, [*design, 7]))
    found = oed.optimize(study, 2, goal=goal, installed=[7])
    assert found.indices == list(best)
    assert found.goal.before**2 == pytest.approx(dense.variance(goal, []))
    assert found.goal.after**2 == pytest.approx(dense.variance(goal, [*best, 7]))
    assert found.eig == pytest.approx(dense.gain([*best, 7]))


@pytest.mark.parametrize("nuisance", [["m"], ["level"], ["m", "sink"], ["sink", "level"]])
def test_nuisances_are_integrated_out(dense, study, nuisance):
    about = [name for name in dense.entries if name not in nuisance]
    best = max(combinations(range(8), 2), key=lambda design: dense.gain(design, about=about))
    found = oed.optimize(study, 2, nuisance=nuisance)
    assert (found.indices, found.nuisance) == (list(best), nuisance)
    assert found.eig == pytest.approx(dense.gain(best, about=about))
    if len(about) == 1:
        left = oed.evaluate(study, best, goal="variance", nuisance=nuisance).goal.after
        assert left**2 == pytest.approx(dense.variance(about[0], best))


def test_a_goal_outlives_a_sensor(dense):
    def worst(design):
        return max(dense.variance("outflow", left) for left in combinations(design, 2))

    found = oed.optimize(made(False), 3, goal="outflow", sensor_loss=True)
    assert found.setback.figure**2 == pytest.approx(min(map(worst, combinations(range(8), 3))))


def test_pictured_fields_and_readings(dense, study):
    plan = oed.plan(study, 3)
    posterior, nodes = dense.posterior(plan.design.indices), dense.problem.pde.space
    order = [
        np.linalg.norm(nodes.tabulate_dof_coordinates()[:, :2] - vertex, axis=1).argmin()
        for vertex in study.domain.vertices
    ]
    first = dense.jacobian[study.sites.slots[:, 0]]
    for stage, covariance in enumerate([dense.prior, posterior]):
        for name, spread in plan.uncertainty.fields.items():
            assert spread[stage] ** 2 == pytest.approx(
                covariance.diagonal()[dense.entries[name]][order]
            )
        expected = (first @ covariance @ first.T).diagonal()
        assert plan.uncertainty.readings[stage] ** 2 == pytest.approx(expected)
    assert list(plan.uncertainty.fields) == ["m", "sink"]


def test_a_large_mesh_is_pictured_at_some_of_its_vertices(monkeypatch, tmp_path):
    whole = oed.plan(made(False), 2)
    monkeypatch.setattr(maps, "FINE_FLOATS", 150)
    thinned = oed.plan(oed.linearize(linear(), 1), 2)
    kept = thinned.study.contents.fine_vertices
    assert len(kept) == 12
    expected = whole.uncertainty.fields["m"].after[kept]
    assert thinned.uncertainty.fields["m"].after == pytest.approx(expected)
    oed.write_report(thinned, tmp_path / "report.html")


@pytest.mark.parametrize("as_dict", [False, True])
def test_given_readings_with_noise_that_new_sensors_share(dense, as_dict):
    given = (
        {"6": [0.2, -0.1], 1: 1.3} if as_dict else (np.array([6, 1]), np.array([0.2, -0.1, 1.3]))
    )
    study, free = oed.linearize(dense.problem, 2, given=given), [0, 2, 3, 4, 5, 7]
    best = max(combinations(free, 2), key=lambda design: dense.gain([*design, 1, 6]))
    for method in ["exchange", "policy", "exhaustive"]:
        found = oed.optimize(study, 2, method=method)
        assert (found.indices, found.given, found.readings) == (
            list(best),
            [6, 1],
            [0.2, -0.1, 1.3],
        )
        assert found.eig == pytest.approx(dense.gain([*best, 1, 6], before=[1, 6]))
    found = oed.evaluate(study, [0], goal="outflow", nuisance=["m"])
    assert found.goal.before**2 == pytest.approx(dense.variance("outflow", [1, 6]))
    assert found.goal.after**2 == pytest.approx(dense.variance("outflow", [0, 1, 6]))
    assert found.eig == pytest.approx(dense.gain([0, 1, 6], [1, 6], about=["sink", "level"]))
    assert oed.optimize(study, 6).indices == free
    with pytest.raises(oed.InputError, match="read already"):
        oed.evaluate(study, [1])


def test_given_readings_move_the_draws_to_the_posterior(dense):
    study = oed.linearize(dense.problem, 100, given={1: 3.0}, variance_samples=0, allow_misfit=True)
    link = dense.weights["mean"] @ dense.prior @ dense.jacobian[1]
    slope = np.sqrt(dense.jacobian[1] @ dense.prior @ link)
    total = dense.jacobian[1] @ dense.prior @ dense.jacobian[1] + dense.noise[1, 1]
    mean = dense.at_mean[-1] + slope / total * (3.0 - dense.at_mean[1])
    std, drawn = np.sqrt(dense.variance("mean", [1])), study.blocks["forecast_value"][:, 1]
    assert abs(mean - dense.at_mean[-1]) > 3 * std
    assert drawn.mean() == pytest.approx(mean, abs=0.3 * std)
    assert drawn.std() == pytest.approx(std, rel=0.25)


UNCERTAIN = dict.fromkeys(NOISE, oed.Noise(oed.Between(0.02, 0.08), oed.Between(0.1, 1.0)))


def test_the_sites_that_were_read_keep_their_nominal_noise():
    study = oed.linearize(linear(noise=UNCERTAIN), 1, given={1: 1.3})
    assert oed.evaluate(study, [0]).worst_noise["head"].std[1] == pytest.approx(0.04)


@pytest.mark.parametrize("given", [[], [2, 6]])
@pytest.mark.parametrize("request_", [{"goal": "variance"}, {"goal": "mean"}, {"nuisance": ["m"]}])
def test_gradients_and_extensions_agree_with_values(given, request_):
    study = made(False)
    study = replace(
        study,
        contents=replace(
            study.contents, given=given, readings=[0.0] * study.sites.widths[given].sum()
        ),
    )
    criterion, design = study.criterion(noise=UNCERTAIN, **request_), np.array([0, 3, 5])
    theta, step = np.random.default_rng(0).random((2, 10))
    value, gradient = criterion.value_and_gradient(design, theta)
    low, middle, high = (
        criterion.values(design[None], theta + h * step)[0] for h in (-1e-5, 0, 1e-5)
    )
    assert (value, gradient @ step) == pytest.approx((middle, (high - low) / 2e-5), rel=1e-5)
    extended = criterion.extensions(design, theta)
    assert extended[[1, 7]] == pytest.approx(
        criterion.values(np.array([[*design, 1], [*design, 7]]), theta)
    )
    assert np.flatnonzero(extended == -np.inf).tolist() == sorted([*design, *given])


@pytest.mark.parallel
@pytest.mark.parametrize("most_dense", [0, 1000])
def test_a_shared_mesh_gives_the_same_goals(monkeypatch, most_dense):
    serial = made(False)
    monkeypatch.setattr(low_rank, "MOST_DENSE", most_dense)
    shared = oed.linearize(linear(WORLD), 3, variance_samples=2)
    plans = [oed.plan(study, 2, nuisance=["sink"]) for study in (serial, shared)]
    assert plans[1].design.eig == pytest.approx(plans[0].design.eig)
    for one, other in zip(*(plan.uncertainty.figures for plan in plans), strict=True):
        assert (one.mean, one.before, one.after) == pytest.approx(
            (other.mean, other.before, other.after)
        )
    assert plans[1].uncertainty.fields["m"].after == pytest.approx(
        plans[0].uncertainty.fields["m"].after
    )


def forecasting(**forecasts):
    """−u″ = 0 with u = a on the boundary, where a is log-normal: so u = a."""
    mesh = meshes.create_unit_interval(SELF, 4)
    space = fem.functionspace(mesh, ("Lagrange", 1))
    ends = oed.Dirichlet(space, models.facets(mesh), lambda m: m)
    return oed.Problem(
        oed.PDE(space, lambda u, m, p: u.dx(0) * p.dx(0) * ufl.dx, [ends]),
        oed.LogNormal(3.0, 1.5),
        oed.PointSensors([0.2, 0.7], lambda u, m: ufl.ln(u)),
        oed.Noise(0.5),
        forecasts=forecasts,
    )


def test_a_heavy_tail_is_refused_and_its_logarithm_is_exact():
    def flow(u, m):
        return u * ufl.dx

    study = oed.linearize(forecasting(flow=flow, relative=oed.Forecast(flow, log=True)), 32)
    with pytest.raises(oed.InputError, match=r"2 of the 32 samples.*log=True"):
        oed.optimize(study, 1, goal="flow")
    plan = oed.plan(study, 1, goal="relative")
    goal = plan.design.goal
    assert (goal.before, goal.after) == pytest.approx((1.5, (1.5**-2 + 0.5**-2) ** -0.5))
    assert goal.mean == pytest.approx(np.log(3), abs=0.1)
    assert "flow" in plan.uncertainty.refused


@pytest.mark.parametrize(
    ("forecasts", "message"),
    [
        ({"q": lambda u, m: u}, "must return a UFL form"),
        ({"q": 3.0}, "must be a function"),
        ({"m": lambda u, m: u * ufl.dx}, "cannot name a forecast"),
        ({"q": oed.Forecast(lambda u, m: -u * ufl.dx, log=True)}, "must be positive"),
        ({"q": lambda u, m: 1 * ufl.dx(u.function_space.mesh)}, "does not depend on the unknowns"),
    ],
)
def test_bad_forecasts(forecasts, message):
    with pytest.raises(oed.InputError, match=message):
        oed.optimize(oed.linearize(forecasting(**forecasts), 1), 1, goal="q")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": "leak"}, "goal must be one of .*'outflow'"),
        ({"nuisance": ["wind"]}, "nuisance must be one of"),
        ({"nuisance": "m"}, "takes a list"),
        ({"nuisance": ["m", "sink", "level"]}, "every unknown is a nuisance"),
        ({"goal": "m", "criterion": "frozen-kl"}, "takes no goal"),
    ],
)
def test_bad_goals(arguments, message):
    with pytest.raises(oed.InputError, match=message):
        oed.optimize(made(False), 2, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"given": {6: 0.1}}, "gives 2 reading"),
        ({"given": {}}, "at least one site"),
        ({"given": {0: np.nan}}, "finite"),
        ({"given": {0: 1.0}, "at": "map"}, "leave out at='map'"),
    ],
)
def test_bad_readings(dense, arguments, message):
    with pytest.raises(oed.InputError, match=message):
        oed.linearize(dense.problem, 1, **arguments)
