"""500 runs of a vector-valued simulator in map coordinates, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from launching import ROOT
from safetensors.torch import save_file
from surrogates import RESTING, exact_eig, exact_posterior, linear_dataset, on_map, response

import oedtoolkit as oed
from oedtoolkit.design.monte_carlo import UnresolvedGainError
from oedtoolkit.surrogate import tensor_files
from oedtoolkit.surrogate.training import _coverage

POINTS = on_map([[0.5, 0.1], [0.1, 0.9], [0.9, 0.8], [0.55, 0.15]])
ELSEWHERE = on_map([[0.3, 0.4], [0.8, 0.3]])
NOISES = [oed.Noise(0.3), oed.Noise([[0.4, 0.2]], correlation_length=10.0, nugget=0.1)]
READINGS = RESTING + response(POINTS) @ [0.8, -0.5, 1.0] + 0.05 * np.cos(np.arange(8)).reshape(4, 2)


def test_the_held_out_error_is_small_and_is_that_of_the_readings(linear):
    state = linear.report.fields["state"]
    assert state.rms < 0.02
    errors = linear.coupling.state(POINTS).error(READINGS.ravel())
    assert 0.1 * state.rms < np.median(errors) < 2 * state.rms


def test_the_coverage_is_that_of_90_percent_intervals(linear):
    # The report has only 50 runs, so the figure is measured again on more.
    assert 0.8 <= linear.report.coverage <= 0.98
    state = (runs := linear_dataset(1000, seed=1)).state
    assert 0.85 < _coverage(linear.coupling, runs) < 0.95
    # Of runs that vary twice as much, those within 0.82 of their standard deviation are held.
    wider = replace(state, values=RESTING + 2 * (state.values - RESTING))
    assert _coverage(linear.coupling, replace(runs, state=wider)) == pytest.approx(0.59, abs=0.05)


def test_a_normal_unknown_is_not_clipped_to_the_simulated_range(linear):
    simulated = linear_dataset().parameters["load"]
    beyond = [simulated[:, 0].max() + 1, simulated[:, 1].min() - 1]
    draws = linear.sample(5, given={"load": beyond})
    np.testing.assert_allclose(draws.parameter(), np.tile(beyond, (5, 1)), atol=0.01)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("count", [1, 4])
def test_eig_is_the_gaussian_one(linear, noise, count):
    points = POINTS[:count]
    assert linear.eig(points, noise) == pytest.approx(exact_eig(points, noise), abs=0.15)


@pytest.mark.slow
def test_runs_too_sparse_for_splines_give_the_same_gain():
    sparse = oed.train(linear_dataset(fewest_points=20), effort=0.8, device="cpu")
    assert sparse.eig(POINTS, NOISES[0]) == pytest.approx(exact_eig(POINTS, NOISES[0]), abs=0.15)


def test_a_wrong_reading_is_named_unless_it_is_allowed(linear):
    readings = READINGS + 6.0 * (np.arange(4) == 2)[:, None] * [1, -1]
    with pytest.raises(oed.MisfitError, match=r"surrogate cannot explain .* without '2'"):
        linear.condition(POINTS, readings, NOISES[0])
    fit = linear.condition(POINTS, readings, NOISES[0], allow_misfit=True).fit
    assert np.abs(fit.residuals).max() > 5
    assert linear.condition(POINTS, readings, oed.Noise(oed.Between(0.1, 10.0))).fit.labels


def test_eig_under_uncertain_noise_is_the_worst_case(linear):
    assert linear.eig(POINTS, oed.Noise(oed.Between(0.1, 0.3))) == pytest.approx(
        linear.eig(POINTS, oed.Noise(0.3))
    )


@pytest.mark.parametrize("noise", NOISES)
def test_the_posterior_is_the_gaussian_one(linear, noise):
    mean, covariance = exact_posterior(POINTS, READINGS, noise)
    posterior = linear.condition(POINTS, READINGS, noise)
    load, state, rows = posterior.parameter(), posterior.state(ELSEWHERE), response(ELSEWHERE)
    for found, centre, spread in (
        (load, 10 + 2 * mean[:2], 2 * np.sqrt(np.diag(covariance)[:2])),
        (state, RESTING + rows @ mean, np.sqrt(((rows @ covariance) * rows).sum(axis=-1))),
    ):
        assert (np.abs(found.mean - centre) < 0.3 * spread).all()
        np.testing.assert_allclose(found.std, spread, rtol=0.2)


def test_the_posterior_scores_the_next_sensor(linear):
    noise = NOISES[0]
    criterion = linear.condition(POINTS[:1], READINGS[:1], noise).criterion(POINTS[1:], noise)
    added = exact_eig(POINTS[:2], noise) - exact_eig(POINTS[:1], noise)
    assert oed.evaluate(criterion, [0]).eig == pytest.approx(added, abs=0.15)


def test_draws_are_new_seeded_and_as_many_as_asked(linear):
    posterior = linear.condition(POINTS, READINGS, NOISES[0], chains=512)
    draws = posterior.sample(1500, seed=1)
    assert draws.state(ELSEWHERE).shape == (1500, 2, 2)
    assert len(np.unique(draws.parameter(), axis=0)) > 1400
    assert torch.equal(posterior.sample(1500, seed=1).codes, draws.codes)
    assert not torch.equal(posterior.sample(5, seed=2).codes, posterior.sample(5, seed=1).codes)


def test_given_the_unknown_only_the_unrecorded_normal_varies(linear):
    draws, rows = linear.sample(1000, given={"load": [11.0, 9.0]}), response(ELSEWHERE)
    np.testing.assert_allclose(draws.parameter(), np.tile([11.0, 9.0], (1000, 1)), atol=1e-3)
    states = draws.state(ELSEWHERE)
    np.testing.assert_allclose(states.mean(axis=0), RESTING + rows @ [0.5, -0.5, 0], atol=0.06)
    np.testing.assert_allclose(states.std(axis=0), np.abs(rows[..., 2]), rtol=0.2)


def test_the_robust_search_runs_on_it(linear):
    sites = on_map(np.random.default_rng(0).uniform(0.05, 0.95, (8, 2)))
    noise = oed.Noise(oed.Between(0.2, 0.4), correlation_length=oed.Between(1.0, 10.0))
    design = oed.optimize(linear.criterion(sites, noise, search_samples=512), budget=2)
    worst = oed.Noise(0.4, design.worst_noise.correlation_length)
    best = max(exact_eig(sites[[i, j]], worst) for i in range(8) for j in range(i))
    assert exact_eig(design.points, worst) > 0.95 * best
    assert design.eig == pytest.approx(exact_eig(design.points, worst), abs=0.15)


def test_a_gain_beyond_the_samples_raises_with_both_bounds(linear):
    noise = oed.Noise(0.01)
    with pytest.raises(UnresolvedGainError, match="between") as raised:
        oed.evaluate(linear.criterion(POINTS, noise, limit=4000), [0, 1, 2])
    assert raised.value.bounds.lower < exact_eig(POINTS[:3], noise) < raised.value.bounds.upper


def test_a_saved_model_gives_the_same_answers(linear, tmp_path):
    linear.save(tmp_path / "model")
    stream = torch.get_rng_state()
    loaded = oed.load(tmp_path / "model", device="cpu")
    assert loaded.report == linear.report
    assert loaded.eig(POINTS, NOISES[1]) == pytest.approx(linear.eig(POINTS, NOISES[1]), abs=1e-3)
    assert loaded.coupling.inputs["load"].high.tolist() == [np.inf, np.inf]
    assert torch.equal(torch.get_rng_state(), stream)


def test_a_draw_s_number_means_the_same_draw_whatever_was_asked_before(linear):
    first, second = (replace(linear)._reservoir for _ in range(2))
    first.first(10), first.first(1500)
    assert torch.equal(first.first(3000), second.first(5000)[:3000])


def test_a_stored_file_of_format_2_gives_the_closed_forms():
    stored = oed.load(ROOT / "tests" / "stored" / "surrogate-2.safetensors")
    assert stored.eig(POINTS, NOISES[0]) == pytest.approx(exact_eig(POINTS, NOISES[0]), abs=0.15)
    load = stored.condition(POINTS, READINGS, NOISES[0]).parameter()
    mean = exact_posterior(POINTS, READINGS, NOISES[0])[0]
    assert (np.abs(load.mean - 10 - 2 * mean[:2]) < 0.3 * load.std).all()


def test_a_stored_file_of_format_1_takes_its_error_from_its_report():
    stored = oed.load(ROOT / "tests" / "stored" / "surrogate-1.safetensors")
    errors = stored.coupling.state_error.at(np.array([[-2.0], [3.0]]))
    np.testing.assert_allclose(errors, stored.report.fields["state"].rms)
    state = stored.condition([-1.0], [1.0], oed.Noise(0.3), chains=512).state([-1.0])
    assert np.ravel(state) == pytest.approx([1.0, 0.3], abs=0.1)


def test_damaged_foreign_and_newer_files_are_refused(linear, tmp_path, monkeypatch):
    path = tmp_path / "model.safetensors"
    with monkeypatch.context() as patch:
        patch.setattr(tensor_files, "FORMAT_VERSION", 99)
        linear.save(path)
    with pytest.raises(oed.InputError, match="upgrade"):
        oed.load(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(oed.InputError, match="damaged"):
        oed.load(path)
    save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(oed.InputError, match="another program"):
        oed.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.eig(on_map([[1.2, 0.5]]), NOISES[0]), "outside"),
        (lambda s: s.condition(on_map([[0.5, -0.2]]), [290, 0], NOISES[0]), "outside"),
        (lambda s: s.eig([0.5, 0.5], NOISES[0]), r"shape \(n, 2\)"),
        (lambda s: s.criterion(oed.Sites(POINTS, widths=3), NOISES[0]), "only point values"),
        (lambda s: s.criterion(), "no candidate sites"),
        (lambda s: s.criterion(POINTS), "no noise"),
        (lambda s: s.condition(POINTS, READINGS.T, NOISES[0]), r"readings have shape \(2, 4\)"),
        (lambda s: s.condition(POINTS, READINGS * np.nan, NOISES[0]), "finite"),
        (lambda s: s.condition(POINTS, READINGS - [273, 0], NOISES[0]), "cannot explain"),
        (lambda s: s.condition(POINTS, READINGS * 1e30, NOISES[0]), "cannot explain"),
        (lambda s: s.condition(POINTS, READINGS[::-1], oed.Noise(0.05)), "cannot explain"),
        (lambda s: s.sample(5, given={"load": [100.0, 9.0]}), "outside the range"),
        (lambda s: s.sample(5, given={"load": 1.0}), "2 entries"),
        (lambda s: s.sample(5, given={"weight": 1.0}), "by name: load"),
        (lambda s: s.sample(5).parameter("weight"), "one of 'load'"),
    ],
)
def test_bad_requests_name_their_cause(linear, call, message):
    with pytest.raises(oed.InputError, match=message):
        call(linear)
