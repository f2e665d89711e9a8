"""The default coupling, on a linear simulator with a rough field, times and a forecast."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from launching import ROOT
from scipy.special import ndtr

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.surrogate import trainer
from oedtoolkit.surrogate.encoding.stencils import Stencils

X, TIMES, WAVES = np.linspace(0, 1, 41), np.linspace(0.2, 1, 9), np.arange(1, 31)
NOISE, READ, WHEN = oed.Noise(0.05), np.array([0.23, 0.71]), [0.35, 0.9]


def field(x):
    """The rough unknown at x, from 30 standard normals; the 31st is a drift."""
    return np.pad(np.sin(np.pi * np.outer(x, WAVES)) / WAVES**0.5, ((0, 0), (0, 1)))


def state(x, times):
    """The field diffuses, and drifts. Rows are by point and then by time."""
    decay = np.pad(np.exp(-0.25 * np.outer(times, WAVES**2)), ((0, 0), (0, 1)))
    rows = field(x)[:, None] * decay
    rows[..., -1] = 0.4 * np.outer(x, times)
    return rows.reshape(-1, 31)


FORECAST = state([0.5], [2.0])[0]


def runs(count, seed=0):
    z = np.random.default_rng(seed).standard_normal((count, 31))
    values = (z @ state(X, TIMES).T).reshape(count, len(X), len(TIMES))
    unknowns = {"start": (X, z @ field(X).T), "drift": z[:, -1]}
    return oed.Dataset.from_arrays(
        unknowns, X, values, times=TIMES, forecasts={"late": z @ FORECAST}
    )


@pytest.fixture(scope="module")
def surrogate():
    return oed.train(runs(3000), effort=0.1, device="cpu")


def covariance_after(rows, noise_covariance):
    return np.linalg.inv(np.eye(31) + rows.T @ np.linalg.solve(noise_covariance, rows))


def after(points, times=WHEN):
    rows = state(points, times)
    return covariance_after(rows, 0.05**2 * np.eye(len(rows)))


def test_gaussian_runs_get_no_network_that_held_out_runs_do_not_call_for(surrogate):
    assert "an energy" not in surrogate.report.parts
    assert all(stage.is_linear for stage in surrogate.coupling.regressions)


@pytest.mark.parametrize("stored", [False, True])
def test_the_posterior_between_recorded_points_and_times_is_the_gaussian_one(surrogate, stored):
    if stored:
        surrogate = oed.load(ROOT / "tests" / "stored" / "surrogate-2-pod.safetensors")
    truth, rows = np.random.default_rng(5).standard_normal(31), state(READ, WHEN)
    posterior = surrogate.condition(surrogate.sensors(READ, NOISE, times=WHEN), rows @ truth)
    covariance = after(READ)
    mean = covariance @ rows.T @ rows @ truth / 0.05**2
    for found, own in (
        (posterior.parameter("start", X[3::9]), field(X[3::9])),
        (posterior.parameter("drift"), np.eye(31)[-1:]),
        (posterior.state([0.4, 0.93], time=[0.25, 0.66]), state([0.4, 0.93], [0.25, 0.66])),
        (posterior.state([0.4]), state([0.4], [1.0])),
        (posterior.forecast(), FORECAST[None]),
    ):
        std = np.sqrt(((own @ covariance) * own).sum(axis=1))
        assert (np.abs(np.ravel(found.mean) - own @ mean) < 0.25 * std).all()
        np.testing.assert_allclose(np.ravel(found.std), std, rtol=0.12)


def test_a_given_field_and_drift_settle_the_state(surrogate):
    truth = np.random.default_rng(6).standard_normal(31)
    draws = surrogate.sample(50, given={"start": (X, field(X) @ truth), "drift": truth[-1]})
    assert np.abs(draws.state(READ, WHEN).reshape(50, -1) - state(READ, WHEN) @ truth).max() < 0.02


def gain(points, times):
    return -np.linalg.slogdet(after(points, times))[1] / 2


@pytest.fixture(scope="module")
def sensors(surrogate):
    return surrogate.sensors(np.linspace(0.1, 0.9, 5), NOISE, times=WHEN)


def test_a_plan_chooses_sites_and_times_for_a_forecast(surrogate, sensors):
    def left(points, times):
        return np.sqrt(FORECAST @ after(points, times) @ FORECAST)

    design = oed.plan(surrogate, 2, sites=sensors, goal="late", times=1).design
    x, own = sensors.points[:, 0], left(design.points[:, 0], design.times)
    assert own < 1.05 * min(left(x[[i, j]], [t]) for i in range(5) for j in range(i) for t in WHEN)
    assert design.goal.after == pytest.approx(own, rel=0.1)


def test_a_field_as_a_goal_or_as_a_nuisance(surrogate, sensors):
    covariance, rows = after([0.3, 0.9]), field(np.linspace(0, 1, 400))
    plan = oed.plan(surrogate, sites=sensors, layout=["1", "4"], goal="start")
    assert plan.design.goal.after == pytest.approx(
        np.sqrt(np.trace(rows @ covariance @ rows.T) / 400), rel=0.06
    )
    plan = oed.plan(surrogate, sites=sensors, layout=["1", "4"], nuisance=["start"])
    assert plan.design.eig == pytest.approx(-np.log(covariance[-1, -1]) / 2, abs=0.15)


def test_further_sensors_allow_for_noise_shared_with_those_in_hand(surrogate):
    noise = oed.Noise(0.15, correlation_length=5.0)
    sensors = surrogate.sensors([0.3, 0.9], noise, times=[0.9])
    posterior = surrogate.condition(oed.Observations(sensors, ["0"], [0.2]))
    model = NoiseModel(sensors)
    both = covariance_after(state([0.3, 0.9], [0.9]), model.covariance(np.arange(2), model.nominal))
    first = covariance_after(state([0.3], [0.9]), [[0.15**2]])
    added = (np.linalg.slogdet(first)[1] - np.linalg.slogdet(both)[1]) / 2
    alone = covariance_after(state([0.3, 0.9], [0.9]), 0.15**2 * np.eye(2))
    assert abs((np.linalg.slogdet(first)[1] - np.linalg.slogdet(alone)[1]) / 2 - added) > 0.15
    assert oed.next_sensors(posterior, noise, sites=sensors).eig == pytest.approx(added, abs=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.sample(5).state([0.5], time=1.5), "times from 0.2 to 1"),
        (lambda s: s.sample(5).state([0.5], experiment="north"), "experiment"),
        (lambda s: s.sample(5).forecast("early"), "one of 'late'"),
        (lambda s: oed.plan(s, 1, sites=s.sensors(READ, NOISE), goal="early"), "'late'"),
        (lambda s: oed.train(runs(100), method="paper"), "one steady state"),
    ],
)
def test_bad_requests_name_their_cause(surrogate, call, message):
    with pytest.raises(oed.InputError, match=message):
        call(surrogate)


def test_a_field_is_not_extrapolated_beyond_where_it_was_recorded():
    rng, grid = np.random.default_rng(0), np.indices((9, 9)).reshape(2, -1).T / 8
    z, edge = rng.standard_normal((300, 2)), np.column_stack([X, 0 * X])
    inflow = z @ [np.cos(6 * X), np.sin(6 * X)]
    dataset = oed.Dataset.from_arrays({"inflow": (edge, inflow)}, grid, z @ grid.T)
    model = oed.train(dataset, effort=0.01, density="map")
    on, off = model.sample(500).parameter("inflow", [[0.31, 0], [0.5, 0.6]]).std(axis=0)
    assert on == pytest.approx(1, abs=0.12) and np.isnan(off)
    plan = oed.plan(model, sites=oed.Sites([[0.5, 0.5]]), layout=["0"], noise=NOISE, goal="inflow")
    assert plan.design.goal.before == pytest.approx(1, abs=0.12)


def test_no_design_rests_on_times_between_those_of_a_coarse_record():
    speeds, times = np.random.default_rng(0).uniform(0.6, 1, (150, 1, 1)), np.linspace(0.1, 1, 4)
    pulse = np.exp(-(((X[:, None] - speeds * times) / 0.08) ** 2))
    dataset = oed.Dataset.from_arrays({"speed": speeds.ravel()}, X, pulse, times=times)
    model = oed.train(dataset, effort=0.01, density="map")
    assert oed.plan(model, 1, sites=model.sensors([0.3, 0.8], NOISE, times=[0.4])).design.ids == [
        "0"
    ]
    with pytest.raises(oed.InputError, match="more points and times"):
        oed.plan(model, 1, sites=model.sensors([0.4, 0.7], NOISE, times=[0.55]))


def test_a_log_normal_field_and_forecast_stay_positive():
    z = np.random.default_rng(0).standard_normal((600, 31))
    unknowns, forecasts = {"k": (X, np.exp(z @ field(X).T))}, {"dose": np.exp(z[:, 3])}
    dataset = oed.Dataset.from_arrays(unknowns, X, z @ state(X, [1.0]).T, forecasts=forecasts)
    draws = oed.train(dataset, effort=0.01, density="map").sample(2000)
    assert np.log(draws.forecast()).std() == pytest.approx(1, abs=0.12)
    assert np.log(draws.parameter("k", [0.5])).std() == pytest.approx(
        np.linalg.norm(field([0.5])), rel=0.12
    )


def test_forecasts_keep_the_bounds_that_all_runs_do_and_a_flag_keeps_its_chance(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(trainer, "STEPS_PER_ROUND", 2)
    z = np.random.default_rng(0).standard_normal((600, 31))
    forecasts = {"share": ndtr(z[:, 9]), "flag": 1.0 * (z[:, 9] > 1.3), "free": z[:, 9]}
    values = z @ state(X, [1.0]).T
    dataset = oed.Dataset.from_arrays({"drift": z[:, -1]}, X, values, forecasts=forecasts)
    oed.train(dataset, effort=0.01, density="map", out=tmp_path / "model")
    model = oed.load(tmp_path / "model")
    draws, posterior = model.sample(8000), model.condition([0.5], [0.1], NOISE)
    for shares in (draws.forecast("share"), posterior.forecast("share").interval(0.99)):
        assert 0 <= min(shares) < 0.05 and 0.95 < max(shares) <= 1
    assert set(draws.forecast("flag")) == {0, 1}
    assert posterior.forecast("flag").mean == pytest.approx(ndtr(-1.3), abs=0.04)
    assert np.ptp(draws.forecast("free")) > np.ptp(z[:, 9])


def test_a_dataset_and_a_model_are_saved_whole(surrogate, tmp_path):
    (dataset := runs(5)).save(tmp_path / "runs.h5")
    loaded = oed.load(tmp_path / "runs.h5")
    assert loaded.schedule.same_as(dataset.schedule)
    np.testing.assert_equal(vars(loaded[1:3].state)["values"], dataset.state.values[1:3])
    np.testing.assert_equal(loaded.forecasts, dataset.forecasts)
    surrogate.save(tmp_path / "model")
    pair = [each.sample(7) for each in (surrogate, oed.load(tmp_path / "model", device="cpu"))]
    np.testing.assert_equal(
        *([x.state(READ, WHEN), x.parameter("start", READ), x.forecast()] for x in pair)
    )


def test_an_interrupted_run_resumes_to_the_same_model_with_other_singular_vectors(
    tmp_path, monkeypatch
):
    def interrupt(task, done, total):
        if task == "given the code, mean" and done:
            raise KeyboardInterrupt

    def flipped(*arguments, **options):
        left, values, right = svd(*arguments, **options)
        return -left, values, -right

    monkeypatch.setattr(trainer, "STEPS_PER_ROUND", 5)
    dataset, svd, options = runs(150), torch.svd_lowrank, {"effort": 0.01, "device": "cpu"}
    whole = oed.train(dataset, **options)
    with pytest.raises(KeyboardInterrupt):
        oed.train(dataset, checkpoint=tmp_path / "kept", progress=interrupt, **options)
    monkeypatch.setattr(torch, "svd_lowrank", flipped)
    resumed = oed.train(dataset, checkpoint=tmp_path / "kept", **options)
    torch.testing.assert_close(
        resumed.coupling.stored()[0], whole.coupling.stored()[0], equal_nan=True
    )
    in_hours = replace(dataset.schedule, time=24 * TIMES)
    for changes in ({"forecasts": {}}, {"schedule": in_hours}):
        with pytest.raises(oed.InputError, match="other data"):
            oed.train(replace(dataset, **changes), checkpoint=tmp_path / "kept", **options)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_stencils_are_exact_for_quadratics_at_map_coordinates(dim):
    rng = np.random.default_rng(dim)
    points, at, form = rng.random((80, dim)), rng.random((20, dim)), rng.normal(size=(dim, dim))
    values, expected = (((x @ form) * x).sum(axis=1) + x[:, 0] for x in (points, at))
    stretch = np.array([1e4, 1e3, 10])[:dim]
    weights = Stencils(5e6 + stretch * points).weights(5e6 + stretch * at)
    np.testing.assert_allclose(weights @ values, expected, atol=2e-3)


def test_stencils_reach_across_the_rows_of_an_uneven_grid():
    x, y = np.linspace(0, 1, 201), np.linspace(0, 1, 6)
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    found = Stencils(grid).weights(np.array([[0.5, 0.3]])) @ np.sin(2 * grid[:, 1])
    assert found == pytest.approx(np.sin(0.6), abs=2e-3)


def test_a_skewed_state_is_right_beside_a_fixed_boundary_and_just_after_its_start():
    def exact(size, x, times):
        return np.multiply.outer(size, np.outer(np.sin(np.pi * x), 1 - np.exp(-2 * times)))

    logs, (x, times) = np.random.default_rng(0).normal(0, 1.5, 600), np.tile(X[::5], (2, 1))
    runs = oed.Dataset.from_arrays({"log": logs}, x, exact(np.exp(logs), x, times), times=times)
    surrogate = oed.train(runs, effort=0.1, device="cpu")
    assert surrogate.coupling.outputs.state.basis.bend.min() == 1
    draws, at = surrogate.sample(200, given={"log": 3.0}), np.array([0.05, 0.5, 0.96])
    for time in (0.05, 0.75):
        found = draws.state(at, time=time).mean(axis=0).ravel()
        wanted = exact(np.exp(3), at, np.array([time])).ravel()
        assert found == pytest.approx(wanted, rel=0.05, abs=0.05)  # This run's peak is 17.


def test_a_steep_decay_is_right_between_coarse_records():
    logs, x, at = np.random.default_rng(0).normal(0, 1.5, 300), X[::2], np.array([0.025, 0.075])
    runs = oed.Dataset.from_arrays({"log": logs}, x, np.exp(logs[:, None] - 40 * x))
    draws = oed.train(runs, effort=0.1, device="cpu").sample(200, given={"log": 2.25})
    assert draws.state(at).mean(axis=0).ravel() == pytest.approx(np.exp(2.25 - 40 * at), rel=0.05)
