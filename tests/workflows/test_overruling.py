"""Problems on which linearising misleads, against quadrature."""

import json
from functools import partial

import models
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_interval
from known_values import PLACES, problem_of
from models import SELF, WORLD
from scipy.special import ndtr
from ufl import conditional, dx

import oedtoolkit as oed
from oedtoolkit.design.search.exchange import local_search
from oedtoolkit.design.search.rounds import _rounds


def wave(comm=SELF):
    """sin(m x): a far sensor is steep, but cannot tell one period from the next."""
    space = fem.functionspace(create_unit_interval(comm, len(PLACES)), ("DG", 0))
    x = ufl.SpatialCoordinate(space.mesh)[0]
    pde = oed.PDE(space, lambda u, m, p: (u - ufl.sin(m * x)) * p * dx(degree=1))
    return oed.Problem(pde, oed.Normal(20, 4), oed.PointSensors(PLACES), oed.Noise(0.05))


def left_of_the_wavenumber(sites):
    """The root of the expected posterior variance, by the trapezoid rule in m and two readings."""
    m, y = np.linspace(0, 40, 1601), np.linspace(-1.3, 1.3, 131)
    first, second = (np.exp(-200 * (y[:, None] - np.sin(m * PLACES[s])) ** 2) for s in sites)
    prior = np.exp(-((m - 20) ** 2) / 32)
    mass, moment = ((first * prior * (m - 20) ** n) @ second.T for n in (0, 1))
    return np.sqrt(16 - (moment**2 / mass.clip(1e-300)).sum() / mass.sum())


@pytest.fixture(scope="module")
def overruled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wave")
    return oed.plan(wave(), 2, goal="m", forbidden=[0], min_spacing=0.15, out=folder), folder


def test_the_search_runs_again_on_real_solves_for_the_same_goal_and_limits(overruled):
    plan, folder = overruled
    allowed = [(i, j) for i in range(1, 10) for j in range(i + 2, 10)]
    exact = {pair: left_of_the_wavenumber(pair) for pair in allowed}
    engine = oed.optimize(plan.study, plan.request)
    own, found = exact[tuple(plan.design.indices)], plan.verified.goal
    assert exact[tuple(engine.indices)] > 3 * own
    assert plan.overruled and own < 1.1 * min(exact.values())
    assert found.lower <= own <= found.upper < 1.2 * found.lower
    assert not plan.contradicted and plan.engine == "simulation"
    assert "have contradicted this study" in str(oed.plan(oed.load(folder).study, 1))


def test_one_headline_is_in_the_terminal_the_picture_and_the_report(overruled):
    plan, folder = overruled
    subject, figure = plan.title.split(": ")
    assert str(plan).startswith(plan.title) and subject.startswith("Verified standard deviation")
    assert plan.plot().axes[0].get_title().replace("\n", " ") == plan.title
    assert f"{subject}<strong>{figure}</strong>" in (folder / "report.html").read_text()
    assert str(oed.load(folder)) == str(plan)
    assert "worth (std of m)" in str(plan)


def test_a_contradicted_figure_is_not_shown(tmp_path):
    plan = oed.plan(oed.linearize(wave()), 2, goal="m")
    hopeful = f"{plan.design.goal.after:#.3g}"
    assert hopeful in str(plan)
    oed.verify(wave(), plan, samples=256, method="nested", out=tmp_path)
    checked = oed.load(tmp_path)
    assert checked.misled and "contradict" in str(checked)
    for text in (str(checked), (tmp_path / "report.html").read_text().split("base64")[0]):
        assert hopeful not in text and "worth" not in text
    assert "Uncertainty before" not in (tmp_path / "report.html").read_text()


def test_a_layout_keeps_its_sites_and_gets_real_figures():
    plan = oed.plan(wave(), layout=[8, 9], goal="m", samples=32, max_solves=3000)
    assert plan.overruled and plan.design.indices == [8, 9]
    assert plan.design.goal.after == pytest.approx(left_of_the_wavenumber([8, 9]), rel=0.1)


def test_an_engine_that_agrees_keeps_its_design():
    plan = oed.plan(oed.problems.subsurface(n=6), 3, samples=32)
    assert not plan.overruled and plan.design.indices == oed.optimize(plan.study, 3).indices
    assert plan.verified.upper - plan.verified.lower < 0.06 * plan.verified.lower


@pytest.mark.parallel
@pytest.mark.skipif(WORLD.size == 1, reason="it compares with one rank")
def test_ranks_overrule_alike():
    def planned(mesh, comm):
        return oed.plan(wave(mesh), 2, goal="m", samples=16, max_solves=1700, comm=comm)

    alone = planned(SELF, SELF)
    assert alone.overruled
    for other in (planned(SELF, WORLD), planned(WORLD, WORLD)):
        assert other.design.ids == alone.design.ids
        assert other.verified.gain == pytest.approx(alone.verified.gain, rel=1e-4)


class Stop(Exception):
    pass


@pytest.mark.parametrize(
    "task",
    [
        "forward solves to verify",
        pytest.param("forward solves to reverify", marks=pytest.mark.parallel),
    ],
)
def test_the_design_is_written_first_and_the_rest_resumes(shared_path, task, monkeypatch):
    monkeypatch.setattr("oedtoolkit.io.checkpoints.SHORTEST_WAIT", 0.0)
    monkeypatch.setattr("oedtoolkit.io.checkpoints.SHARE_AT_RISK", 0.02)
    problem, options = wave(), {"goal": "m", "samples": 16, "max_solves": 1700}

    def stop(name, done, total):
        if name == task and done > 150:
            raise Stop

    whole, solves = oed.plan(problem, 2, **options), problem.model().forward_solves
    with pytest.raises(Stop):
        oed.plan(problem, 2, out=shared_path, progress=stop, **options)
    assert oed.load(shared_path).overruled == ("reverify" in task)
    assert json.loads((shared_path / "design.json").read_text())["verified"] is None
    with pytest.raises(oed.InputError, match="exists"):
        oed.plan(problem, 3, out=shared_path, **options)

    monkeypatch.setattr(
        "oedtoolkit.design.search.rounds._rounds", None if "reverify" in task else _rounds
    )
    resumed = oed.plan(problem, 2, out=shared_path, **options)
    assert str(resumed) == str(whole)
    assert problem.model().forward_solves < 2 * solves + 100
    assert not (shared_path / "checkpoint").exists()


def test_a_plan_that_replaced_the_provisional_one_is_not_lost(tmp_path):
    def stop(name, done, total):
        if name == "forward solves to verify":
            raise Stop

    with pytest.raises(Stop):
        oed.plan(wave(), 1, samples=4, out=tmp_path, progress=stop)
    oed.plan(oed.load(tmp_path).study, 3, out=tmp_path, force=True)
    with pytest.raises(oed.InputError, match="exists"):
        oed.plan(wave(), 1, samples=4, out=tmp_path)


def test_a_search_resumes_from_its_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("oedtoolkit.io.checkpoints.SHORTEST_WAIT", 0.0)
    monkeypatch.setattr("oedtoolkit.io.checkpoints.SHARE_AT_RISK", 0.0)
    study, calls = oed.linearize(oed.problems.subsurface(n=6), 4), []

    def counted(*arguments, limit=np.inf):
        if len(calls) >= limit:
            raise Stop
        calls.append(arguments)
        return local_search(*arguments)

    monkeypatch.setattr(
        "oedtoolkit.design.search.exchange.local_search", partial(counted, limit=20)
    )
    with pytest.raises(Stop):
        oed.plan(study, 6, out=tmp_path / "stopped")
    monkeypatch.setattr("oedtoolkit.design.search.exchange.local_search", counted)
    resumed, steps = oed.plan(study, 6, out=tmp_path / "stopped"), len(calls)
    assert str(resumed) == str(oed.plan(study, 6, out=tmp_path / "whole"))
    assert len(calls) == 2 * steps > 40


def edge(formula=lambda m, x, _: m.f * conditional(x < m.edge, 1.0, 0.0)):
    return problem_of(
        formula, {"edge": oed.Uniform(0.2, 0.9), "f": oed.Normal(1, 0.02)}, oed.Noise(0.05)
    )


def test_a_step_fails_the_check_warns_by_name_and_is_planned_on_real_solves():
    problem = edge()
    (failed,) = [check for check in oed.check(problem) if not check.passed]
    assert failed.finding.startswith("edge acts on the readings through a step")
    with pytest.warns(UserWarning, match="^edge acts"):
        oed.linearize(problem, 2)
    with pytest.raises(oed.InputError, match="edge acts"):
        oed.laplace(problem, {5: 1.0})
    plan = oed.plan(problem, 1)
    # The best sensor learns on which side it is, and on one side a little of f.
    exact = np.log(2) + np.log1p(0.4**2) / 4
    assert plan.design.indices == [5]
    assert plan.verified.lower <= exact <= plan.verified.upper < plan.verified.lower + 0.06


def test_readings_across_a_step_are_sampled_or_refused():
    posterior = oed.infer(edge(), {3: 1.0, 6: 0.0}, ess=400)
    mean, std = posterior.parameter("edge")
    assert (mean[0], std[0]) == pytest.approx((0.5, 0.3 / 12**0.5), abs=0.012)
    for readings, cause in [({3: 1.0, 6: -9999}, "'6'"), ({3: 0.0, 6: 1.0}, "cannot explain")]:
        with pytest.raises(oed.MisfitError, match=cause):
            oed.infer(edge(), readings, ess=100)


def test_a_kink_is_not_a_step():
    kinked = edge(lambda m, x, _: m.f * conditional(x < m.edge, m.edge - x, 0.0))
    assert "steps" not in [check.name for check in oed.check(kinked)]


def test_a_forecast_that_is_a_step_is_aimed_at_by_real_solves():
    forecasts = {"above": lambda u, m: conditional(u > 0, 1.0, 0.0) * dx}
    problem = models.algebraic(lambda m: [m], oed.Normal(0, 1), 0.5, forecasts=forecasts)
    y = np.linspace(-7, 7, 1001)
    chance, density = ndtr(y * 0.8 / 0.2**0.5), np.exp(-(y**2) / 2.5)
    found = oed.plan(problem, 1, goal="above").verified.goal
    assert found.lower <= np.average(chance * (1 - chance), weights=density) ** 0.5 <= found.upper
