"""Runs with a switch or a threshold in them."""

import numpy as np
import pytest
import torch

import oedtoolkit as oed
from oedtoolkit.core.progress import silent
from oedtoolkit.surrogate import trainer
from oedtoolkit.surrogate.density.gate import Gate
from oedtoolkit.surrogate.density.targets import Targets
from oedtoolkit.surrogate.encoding.basis import Basis
from oedtoolkit.surrogate.encoding.regimes import find_regimes
from oedtoolkit.surrogate.trainer import Trainer

X, NOISE = np.linspace(0, 1, 21), 0.05
SLOPE, STEP, BURST = 0.3 * (1 - X), np.exp(-50 * (X - 0.7) ** 2), 2 * np.exp(-50 * (X - 0.3) ** 2)


def background(rng, count=1500):
    """Skewed and curved, in twelve directions."""
    normals = rng.standard_normal((count, 12))
    return np.exp(normals / 2) @ rng.standard_normal((12, 60)) + np.sin(
        normals[:, :1] * np.arange(60) / 30
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shares", [[1], [0.5, 0.5], [0.79, 0.21], [0.975, 0.025], [0.6, 0.3, 0.1]])
def test_switches_are_found_beside_larger_variation_and_none_is_made_up(shares, seed):
    rng = np.random.default_rng(seed)
    table = background(rng)
    states = rng.choice(len(shares), len(table), p=shares)
    table += 0.4 * rng.standard_normal((len(shares), 60))[states]
    found = find_regimes(table, table[:, :0])
    assert found.max() + 1 == len(shares)
    # A run far out in the background's tail can be placed on either side.
    assert np.mean(found == states) > 0.998 or np.mean(found == 1 - states) > 0.998


@pytest.mark.parametrize("seed", range(2))
def test_a_large_event_is_found_though_its_shape_varies(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 60)
    size, place = rng.normal([[20], [0.3]], [[2], [0.03]], (2, 1000))[..., None]
    happens = rng.random((1000, 1)) < 0.1
    table = background(rng, 1000) / 2 + happens * size * np.exp(-50 * (x - place) ** 2)
    assert (find_regimes(table, table[:, :0]) == happens[:, 0]).all()


@pytest.mark.parametrize("rule", [lambda x: x[:, 0] + x[:, 1] > 3, lambda x: x[:, 0].abs() > 2.4])
def test_a_rare_threshold_is_sharp_though_no_held_out_run_passes_it(rule):
    runs, fresh = torch.randn(2000, 3), torch.randn(50_000, 3)
    runs = runs[rule(runs).argsort(descending=True, stable=True)]
    cuts, own = torch.full((3,), torch.nan), Trainer(runs.device, 0, 1, silent)
    gate = Gate.learned(runs, cuts, rule(runs).long(), 1800, own)
    drawn = gate(fresh, torch.randn(len(fresh), 1))
    assert (drawn != rule(fresh)).sum() < 0.2 * rule(fresh).sum()


def test_each_regime_has_its_own_slope_and_scatter():
    a, noise = torch.randn(2, 1000, 1)
    flag = (torch.arange(1000) < 40).float()[:, None]  # No held-out run has it.
    values, inputs = flag * (3 - a + 0.1 * noise), torch.cat([a, flag], dim=1)
    targets = Targets(values, torch.ones(1, 1), torch.tensor([0]), 900, slice(1, 2))
    found = targets.fitted("loss", inputs, None, Trainer(a.device, 0, 1, silent))[0]
    at = torch.tensor([[1.0, 0.0], [1.0, 1.0]])
    means, spreads = (found.features(at) @ found.head)[:, 0], found.spread(at)[:, 0]
    assert [means[0], spreads[0]] == pytest.approx([0, 0], abs=1e-4)
    assert [means[1], spreads[1]] == pytest.approx([2, 0.1], abs=0.04)


def test_the_gaps_between_settings_on_a_grid_are_no_regimes():
    rng = np.random.default_rng(0)
    settings, hidden = rng.integers(3, size=(900, 2)).astype(float), rng.random(900) < 0.3
    table = settings @ [SLOPE, STEP]
    assert not find_regimes(table, settings).any()
    assert (find_regimes(table + np.outer(hidden, BURST), settings) == hidden).all()


def test_a_stray_draw_of_warped_values_stays_near_the_runs():
    runs = np.exp(1.5 * np.random.default_rng(0).standard_normal((500, 1)))
    basis = Basis.of(runs, 450, np.arange(450), np.zeros(1), 1, torch.device("cpu"), True)
    assert basis.bend == 1
    assert basis.unwarped(np.array([[200.0]])) == pytest.approx(np.e * runs.max(), rel=0.05)


def simulated(count, seed):
    """A step where the unknown a passes 0.3, and an unrecorded burst in 4% of the runs."""
    rng = np.random.default_rng(seed)
    a, burst = rng.standard_normal(count), rng.random(count) < 0.04
    return a, np.column_stack([a, a > 0.3, burst]) @ [SLOPE, STEP, BURST]


@pytest.fixture(scope="module")
def surrogate(tmp_path_factory):
    (a, states), path = simulated(2000, 0), tmp_path_factory.mktemp("regimes") / "model"
    oed.train(oed.Dataset.from_arrays({"a": a}, X, states), effort=0.1, device="cpu", out=path)
    return oed.load(path, "cpu")


def test_draws_keep_the_step_and_the_burst_s_share(surrogate):
    assert "4 regimes" in surrogate.report.parts
    assert np.mean(surrogate.sample(8000).state([0.3]) > 1) == pytest.approx(0.04, abs=0.012)
    for a in (0.2, 0.4):
        drawn = surrogate.sample(500, given={"a": a}).state([0.7])
        assert np.mean(np.abs(drawn - (a * SLOPE[14] + (a > 0.3))) < 0.01) > 0.95


def test_posteriors_in_every_regime_are_those_of_brute_force(surrogate):
    (a, states), rng, read = simulated(200_000, 1), np.random.default_rng(2), [0, 6, 14]
    regimes = (states[:, 6] > 1) + 2 * (a > 0.3)
    for regime in [0, 1, 2, 3] * 2:
        readings = rng.normal(rng.choice(states[regimes == regime])[read], NOISE)
        weights = np.exp(-(((states[:, read] - readings) / NOISE) ** 2).sum(axis=1) / 2)
        mean = np.average(a, weights=weights)
        std = np.average((a - mean) ** 2, weights=weights) ** 0.5
        found = surrogate.condition(X[read], readings, oed.Noise(NOISE)).parameter("a")
        assert found.mean == pytest.approx(mean, abs=0.3 * std)
        assert found.std == pytest.approx(std, rel=0.2)


def test_what_varies_in_one_regime_only_varies_there(tmp_path):
    rng = np.random.default_rng(0)
    a, drift, size = rng.normal([0, 0, 1], [1, 0.2, 0.12], (1500, 3)).T
    leak = size * (rng.random(1500) < 0.2)
    states = np.column_stack([a, drift, leak]) @ [SLOPE, STEP, BURST]
    dataset = oed.Dataset.from_arrays({"a": a}, X, states, forecasts={"leak": leak})
    oed.train(dataset, effort=0.1, device="cpu", out=tmp_path / "model")
    draws = oed.load(tmp_path / "model", "cpu").sample(4000, given={"a": 0.0})
    sizes = draws.state([0.3]).ravel() / 2
    assert sizes[sizes > 0.5].std() == pytest.approx(0.12, rel=0.2)
    assert sizes[sizes < 0.5].std() < 0.01
    assert np.std(draws.forecast() - sizes) < 0.005


def test_a_recorded_switch_keeps_its_chance_through_an_interruption(tmp_path, monkeypatch):
    def interrupt(task, done, total):
        if task == "transport within regimes" and done:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "STEPS_PER_ROUND", 2)
    rng, options = np.random.default_rng(0), {"effort": 0.01, "device": "cpu"}
    (a, drift), is_open = rng.standard_normal((2, 1000)), np.arange(1000) < 200
    states = np.column_stack([a, 0.2 * drift, is_open]) @ [SLOPE, STEP, BURST]
    dataset = oed.Dataset.from_arrays(np.column_stack([a, 5 + 2 * is_open]), X, states)
    with pytest.raises(KeyboardInterrupt):
        oed.train(dataset, out=tmp_path / "model", progress=interrupt, **options)
    oed.train(dataset, out=tmp_path / "model", **options)
    resumed, whole = oed.load(tmp_path / "model", "cpu"), oed.train(dataset, **options)
    draws = resumed.sample(8000)
    torch.testing.assert_close(draws.codes, whole.sample(8000).codes)
    a, setting = draws.parameter().T
    assert set(setting) == {5, 7} and np.mean(setting == 7) == pytest.approx(0.2, abs=0.025)
    expected = a * SLOPE[6] + (setting == 7) * BURST[6]
    np.testing.assert_allclose(draws.state([0.3]).ravel(), expected, atol=0.01)
    assert resumed.sample(9, given={"m": [0, 7]}).state([0.3]) == pytest.approx(2, abs=0.01)
    with pytest.raises(oed.InputError, match="only two values"):
        resumed.sample(9, given={"m": [0, 6]})
