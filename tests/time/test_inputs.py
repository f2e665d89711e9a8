"""Tables of time series, the command line, and mistakes."""

import json
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import transients
import ufl
from dolfinx import fem
from launching import ROOT, launch
from models import facets
from numpy.testing import assert_array_equal
from transients import EVEN

import oedtoolkit as oed


@cache
def sites():
    problem = transients.tracer(sites=2, times=[0.1, 1 / 3], winds={"a": [1, 0], "b": [0, 1]})
    return problem.sites.replace(ids=["W1", "W2"])


def read(tmp_path, text, **columns):
    (tmp_path / "readings.csv").write_text(text)
    return oed.read_readings(tmp_path / "readings.csv", sites(), **columns)


@pytest.mark.parametrize(
    "text",
    [
        "id,experiment,time,value\nW1,b,0.3333,3\nW2,a,0.1,4\nW1,a,0.1,1\nW1,b,0.1,2\nW2,b,0.1,\n",
        "Test;Time (h);Well;Drawdown (m)\n"
        "a;0,1;W1;1\nb;0,1;W1;2\nb;0,333;W1;3\na;0,1;W2;4,0\na;0,333;W2;NaN\n",
        "t,case,W1,W2\n0.1,a,1,4\n0.1,b,2,#N/A\n0.33333,b,3,\n",
        "id,value_3,value_2,value_1,value_4\nW1,2,,1,3\nW2,,,4,\n",
    ],
)
def test_each_layout_of_a_table_gives_the_same_readings(text, tmp_path):
    assert_array_equal(read(tmp_path, text).with_gaps, [1, np.nan, 2, 3, 4, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,case,time,value\nW1,a,6,1\n",
            r"line 2: sensor 'W1' has no reading in a at t = 6\. It is read in a at t = 0.1",
        ),
        (
            "id,case,time,value\nW1,a,0.1,1\nW1,a,0.10,2\n",
            "line 3: W1 in a at t = 0.1 is also on line 2",
        ),
        ("id,case,time,value\nW1,c,0.1,1\n", "no experiment 'c'"),
        ("id,time,value\nW1,0.1,1\n", "needs a column for the experiment of each reading"),
        ("id,case,time,value\nW1,a,,1\n", "has no reading in a"),
        ("id,when,value\nW1,0.1,1\nW1,0.3,1\n", "name it with time="),
        ("id,a,b,c,d\nW1,1,2,3,4\n", "has no column of times"),
        ("time,case,W1,W02\n0.1,a,1,2\n", "'W02' that is no site's id"),
    ],
)
def test_a_table_that_does_not_match_the_loggers_is_refused(text, message, tmp_path):
    with pytest.raises(oed.InputError, match=message):
        read(tmp_path, text)


def test_readings_of_several_kinds_go_through_a_table_and_to_other_loggers(tmp_path):
    problem = transients.heated()
    taken = oed.draw_truth(problem, times=[0.2, 0.3]).readings
    oed.write_csv(tmp_path / "readings.csv", taken.columns())
    back = oed.read_readings(tmp_path / "readings.csv", problem.sites)
    assert_array_equal(back.with_gaps, taken.with_gaps)
    logger = oed.PointSensors(problem.sites.points[:3], times=[0.1, 0.2])
    other = replace(problem, sensors=problem.sensors | {"logger": logger}, noise=oed.Noise(9.0))
    assert oed.laplace(other, taken).cost == pytest.approx(oed.laplace(problem, back).cost)
    with pytest.raises(oed.InputError, match=r"take no reading 0 at t = 0\.03"):
        oed.laplace(other, oed.draw_truth(problem).readings)


def test_a_wrong_reading_is_named_with_its_time():
    problem = transients.tracer(noise=oed.Noise(0.02))
    indices, values = oed.draw_truth(problem).readings
    values[12] = -9999
    with pytest.raises(oed.MisfitError, match=r"'2' \(which is furthest off at t = 0.35\)"):
        oed.laplace(problem, values, indices)


def stated(source=lambda t: t, times=EVEN, read_at=(0.3,), initial=0.0, forecast=None, **sensors):
    space = transients.square()
    pde = oed.TransientPDE(
        space, lambda u, u_t, m, p, t: (u_t - m * source(t)) * p * ufl.dx, times, initial
    )
    logger = oed.PointSensors([[0.5, 0.5]], times=read_at, **sensors)
    return oed.Problem(
        pde,
        oed.Normal(),
        logger,
        oed.Noise(1),
        forecasts=forecast and {"f": oed.Forecast(lambda u, m: u * ufl.dx, **forecast)},
    )


def steady(**changes):
    problem = transients.load_cases()
    return replace(problem, **{"pde": problem.pde["north"]} | changes)


MISTAKES = {
    "t is a UFL symbol": lambda: stated(math.sin),
    "t is a UFL symbol, not": lambda: stated(lambda t: 1 + t.value),
    "0.1 follows 0.2": lambda: stated(times=[0, 0.2, 0.1]),
    "runs from 0 to 0.6": lambda: stated(read_at=[0.5, 0.7]),
    "say when the sensors": lambda: stated(read_at=None),
    "there is one PDE": lambda: stated(experiments=["a"]),
    "takes 2 values, or 1": lambda: stated(lambda t: oed.history(t, [0, 1], [1, 2, 3])),
    "not coordinates": lambda: stated(initial=lambda x: np.sin(x[0])),
    "or else call the argument m": lambda: stated(initial=lambda x: x),
    "m before the time t": lambda: replace(stated(), forecasts={"f": lambda u, t: u * ufl.dx}),
    "cannot depend on the time": lambda: stated(read=lambda u, m, t: t * u),
    "not counts": lambda: oed.draw_truth(stated(), times=1),
    "known from t = 0 to 0.6": lambda: oed.draw_truth(stated()).state([[0.5, 0.5]], 2),
    "must be one of 'steady'": lambda: stated(initial="stationary"),
    "either one time, or a period": lambda: stated(forecast={"time": 0.1, "period": (0, 0.2)}),
    "is wanted at": lambda: stated(forecast={"period": (0, 2)}),
    r"takes \(u, u_t, m, p, t\)": lambda: oed.TransientPDE(
        transients.square(), lambda u, m, p: 0, EVEN
    ),
    "read no TransientPDE": lambda: steady(sensors=oed.PointSensors([[0.5, 0.5]], times=[1])),
    "no sensor is read at any times": lambda: steady(noise=oed.Noise(1, correlation_time=1)),
    "say in which experiment": lambda: replace(
        transients.load_cases(), forecasts={"f": lambda u, m: u * ufl.dx}
    ),
    "on another mesh": lambda: steady(pde={name: steady().pde for name in "ab"}),
    "3 times cannot be chosen": lambda: oed.plan(stated(read_at=[0.1, 0.2]), 1, times=3),
    "no sensor is read at t = 0.25": lambda: oed.plan(stated(), 1, times=[0.25]),
    "takes a count, or a list": lambda: oed.plan(stated(), 1, times=0.3),
    "needs a problem with several": lambda: oed.plan(stated(), 1, experiments=1),
    "and the occasions at least 2": lambda: oed.plan(
        stated(), max_cost=2, costs=1, occasion_costs=2
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(oed.InputError, match=message):
        MISTAKES[message]()


def test_boundary_data_cannot_take_the_time_in_a_steady_pde():
    pde = steady().pde
    moving = oed.Dirichlet(pde.space, facets(pde.space.mesh), lambda m, t: t)
    with pytest.raises(oed.InputError, match="its PDE is steady"):
        oed.Problem(
            replace(pde, bcs=[moving]), oed.Normal(), oed.PointSensors([[0.5, 0.5]]), oed.Noise(1)
        )


def test_a_step_that_blows_up_is_no_result():
    pde = oed.TransientPDE(
        transients.square(), lambda u, u_t, m, p, t: (u_t - m * u**2) * p * ufl.dx, EVEN, 3.0
    )
    problem = oed.Problem(
        {"hot": pde}, oed.Normal(1), oed.PointSensors([[0.5, 0.5]], times=[0.6]), oed.Noise(1)
    )
    with pytest.raises(oed.ConvergenceError, match=r"experiment 'hot', in the step to t = 0\.1"):
        problem.solve()


def test_draws_that_fail_after_the_last_reading_are_counted():
    pde = oed.TransientPDE(
        transients.square(n=1), lambda u, u_t, m, p, t: (u_t - ufl.sqrt(m - t)) * p * ufl.dx, EVEN
    )
    logger, forecasts = oed.PointSensors([[0.5, 0.5]], times=[0.1]), {"f": lambda u, m: u * ufl.dx}
    problem = oed.Problem(pde, oed.Uniform(0.5, 6.9), logger, oed.Noise(1), forecasts=forecasts)
    assert (
        oed.linearize(problem, 64).provenance.failed
        == oed.simulate(problem, 64, points=4).failed
        == 1
    )


def test_a_solution_is_never_mixed_with_later_values_of_a_constant():
    space = transients.square(n=1)
    rate = fem.Constant(space.mesh, 1.0)
    pde = oed.TransientPDE(
        space,
        lambda u, u_t, m, p, t: (u_t - 2 * rate * t * m) * p * ufl.dx,
        EVEN,
        scheme="midpoint",
    )
    forecasts = {"f": lambda u, m, t=0: t * u * ufl.dx}
    problem = oed.Problem(
        pde,
        oed.Normal(1),
        oed.PointSensors([[0.5, 0.5]], times=[0.1]),
        oed.Noise(1),
        forecasts=forecasts,
    )
    truth, runs = oed.draw_truth(problem), []
    for rate.value in range(1, 21):
        runs.append(problem.solve())
    assert [run.at(0.6).x.array[0] for run in runs] == pytest.approx(0.36 * np.arange(1, 21))
    with pytest.raises(oed.InputError, match="have changed since"):
        truth.forecast()
    rate.value = 1.0
    assert truth.forecast() == pytest.approx(0.6 * 0.36 * truth.unknowns)


def test_a_fingerprint_sees_every_change_in_time():
    problems = [
        stated(),
        stated(times=EVEN * 1.5),
        stated(read_at=[0.4]),
        stated(initial=1.0),
        *(stated(lambda t, x=x: oed.history(t, [0, 1], [0, x])) for x in (2, 3)),
        *(stated(forecast={"time": x}) for x in (0.1, 0.2)),
        replace(base := stated(), pde=replace(base.pde, scheme="euler")),
    ]
    prints = [each.model().fingerprints() for each in problems]
    assert len({str(each | {"solution": ""}) for each in prints}) == len(problems)
    problems[4].solve()
    assert problems[4].model().fingerprints() == prints[4]


def test_the_command_line_chooses_occasions_from_a_table_of_readings(tmp_path):
    problem = oed.problems.pumping(n=6, sites=2)
    columns = oed.draw_truth(
        problem, [0], experiments=["east"], times=[0.1, 0.2]
    ).readings.columns()
    columns["hour"] = columns.pop("time")
    oed.write_csv(tmp_path / "data.csv", columns)
    (tmp_path / "costs.csv").write_text("id,cost\n0,1\n1,1\n2,1\n3,1\n")
    options = """--set n=6 --set sites=2 --samples 2 --data data.csv --time-column hour
        --inference laplace --experiments east,centre --times 2 --correlation-time 0.01:0.1
        --no-verify --out plan --constraints costs.csv --max-cost 7 --budget 2
        --occasion-cost east=2 --occasion-cost t=0.2=9"""
    printed = launch("oed", "design", "pumping", *options.split(), cwd=tmp_path).stdout
    design = json.loads((tmp_path / "plan" / "design.json").read_text())
    assert "in 2 of the 6 experiments: east, centre" in printed
    assert len(design["times"]) == 2 and 0.2 not in design["times"] and design["cost"] == 4
    assert oed.load(tmp_path / "plan").request.occasion_costs == {"east": 2, 0.2: 9}


def test_stored_files_keep_their_schedules():
    study, dataset = (
        oed.load(ROOT / "tests" / "stored" / f"{x}-2-occasions.h5") for x in ("study", "dataset")
    )
    assert study.sites.labels()[-1] == dataset.sites.labels()[-1] == "1 in b at t = 0.6"
    assert study.noise.correlation_time == dataset.noise.correlation_time == 0.2
    assert np.isnan(study.given.with_gaps).tolist() == [False, False, True, True]
    assert oed.optimize(study, 1, experiments=1).eig == pytest.approx(1.23978648)


@pytest.mark.parallel
def test_a_storage_that_was_zero_is_seen_once_it_is_not():
    space = stated().pde.space
    storage = fem.Constant(space.mesh, 0.0)

    def residual(u, u_t, m, p, t):
        return (storage * u_t + u - m) * p * ufl.dx

    pde = oed.TransientPDE(space, residual, [0.0, 1.0, 2.0], scheme="midpoint")
    problem = oed.Problem(
        pde, oed.Normal(1), oed.PointSensors([[0.5, 0.5]], times=[2]), oed.Noise(1)
    )
    # With no storage u = 1 at once. With some, each step of the midpoint rule leaves 1/3 of 1 − u.
    runs = []
    for storage.value in (0.0, 1.0, 0.0):
        runs.append(problem.solve())
    found = np.array([[run.at(time).x.array[0] for time in (0, 2)] for run in runs])
    assert found == pytest.approx(np.array([[1, 1], [0, 8 / 9], [1, 1]]))
