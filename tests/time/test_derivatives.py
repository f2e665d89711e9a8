from functools import partial

import numpy as np
import pytest
import transients
from models import SELF, WORLD
from numpy.testing import assert_allclose
from transients import EVEN, UNEVEN

from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.fem.stepping import kept, run
from oedtoolkit.fem.stepping.replay import Replay
from oedtoolkit.inference.derivative_checks import check_derivatives
from oedtoolkit.parallel.collectives import summed

CASES = {
    "linear": transients.heated,
    "linear, from the steady state": partial(transients.heated, initial="steady"),
    "linear, uneven steps": partial(transients.heated, times=UNEVEN),
    "linear, probed": partial(transients.heated, times=np.linspace(0, 0.6, 17)),
    "nonlinear": transients.reacting,
    "nonlinear, from the unknown": partial(transients.reacting, initial=lambda m: m / 2),
    "mixed": transients.stokes,
}


def drawn(model, sample=0):
    return model.prior.deviations([Key(1, Stream.CHECK, sample)])[0]


# Every pair runs on one rank. Two ranks are much slower, and take each case with one scheme.
@pytest.mark.parametrize(
    ("case", "scheme"),
    [
        pytest.param(case, scheme, marks=pytest.mark.parallel if row % 3 == column else ())
        for row, case in enumerate(CASES)
        for column, scheme in enumerate(["euler", "bdf2", "midpoint"])
    ],
)
def test_taylor_remainders_and_rows(case, scheme):
    model = CASES[case](WORLD, scheme=scheme).model()
    count = model.sites.reading_count
    checks = check_derivatives(model, np.ones(count))
    assert all(check.passed for check in checks), checks
    assert "order" in checks[0].finding and "order" in checks[2].finding
    point = model.at(model.prior.mean + drawn(model))
    rows = np.random.default_rng(0).permutation(count)[: count - 3]
    assert_allclose(point.rows(rows), point.transpose(np.eye(count)[rows]), atol=1e-10)


@pytest.mark.parallel
def test_forecasts_have_exact_gradients():
    model = transients.heated(WORLD).model()
    z, direction = model.prior.mean + drawn(model), drawn(model, 1)
    up, down = (model.at(z + step * direction).forecasts() for step in (1e-5, -1e-5))
    slopes = summed(WORLD, model.at(z).forecast_gradients() @ direction)
    assert_allclose(slopes, (up - down) / 2e-5, rtol=1e-6)


@pytest.mark.parallel
@pytest.mark.parametrize("case", ["linear", "nonlinear", "mixed"])
def test_a_shared_mesh_gives_the_same_readings_and_fingerprints(case):
    alone, shared = (CASES[case](comm).model() for comm in (SELF, WORLD))
    here, there = (model.at(model.prior.mean + drawn(model)) for model in (alone, shared))
    assert_allclose(there.readings, here.readings, atol=1e-8)
    assert alone.fingerprints() == shared.fingerprints()
    weights = np.ones(len(here.readings))
    assert_allclose(
        alone.restored(there.snapshot()).transpose(weights), here.transpose(weights), atol=1e-7
    )


@pytest.mark.parallel
@pytest.mark.parametrize("case", ["linear", "nonlinear"])
def test_a_run_with_no_room_gives_the_same_derivatives(case, monkeypatch):
    def derivatives():
        model = CASES[case](WORLD, times=np.linspace(0, 0.6, 41)).model()
        point, count = model.at(model.prior.mean + drawn(model)), model.sites.reading_count
        expansion = point.expand(np.cos(np.arange(count)))
        action = expansion.hessian(drawn(model, 1), lambda change: 2 * change)
        return np.vstack([expansion.gradient, action, point.rows(np.arange(count))])

    roomy = derivatives()
    monkeypatch.setattr(run, "STATE_BYTES", 0)
    monkeypatch.setattr(kept, "MATRIX_BYTES", 0)
    monkeypatch.setattr(kept, "FACTOR_BYTES", 0)
    assert_allclose(derivatives(), roomy, atol=1e-7)


@pytest.mark.parametrize("steps", [11, 12, 13, 100, 4097])
def test_a_replay_is_bounded_in_memory_and_takes_n_log_n_advances(steps):
    class Counted:
        alive = most = made = 0

        def __init__(self, value):
            self.value, Counted.alive, Counted.made = value, Counted.alive + 1, Counted.made + 1
            Counted.most = max(Counted.most, Counted.alive)

        def __del__(self):
            Counted.alive -= 1

    replay = Replay(Counted(0), lambda n, last: Counted(last.value + n), range(steps + 1), 12)
    found = [(number, each.value) for number, each in replay.backward(steps)]
    assert found == [(n, n * (n + 1) // 2) for n in range(steps, -1, -1)]
    levels = 1 + np.log(steps) / np.log(4)
    assert Counted.made <= steps * levels and Counted.most <= 12 + 6 * levels


def test_equal_steps_cost_one_sweep_a_sensor():
    for times, sweeps in [(EVEN, 3 + 2 * 2), (UNEVEN, 3 * 4 + 2 * 2 * 2 + 1)]:
        model = transients.heated(times=times).model()
        point, before = model.at(model.prior.mean), model.solves
        point.rows(np.arange(model.sites.reading_count))
        assert model.solves - before == sweeps
