"""A small `bvp` surrogate must already meet what is required of the full one."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import oedtoolkit as oed
from oedtoolkit.core.geometry.scattered import Scattered

NOISE, GRID = oed.Noise(0.1), np.linspace(-1, 1, 101)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def surrogate(exact):
    rng = np.random.default_rng(0)
    ab, series = exact.draw_bvp(4000, rng)
    x = rng.uniform(-1, 1, (4000, 40))
    dataset = oed.Dataset.from_arrays(
        {"a": ab[:, 0], "b": ab[:, 1]}, x, exact.bvp_values(series, x)
    )
    return oed.train(dataset, code_size=11, effort=0.8, device="cpu")


def test_the_referee_solves_the_equation(exact):
    found = exact.bvp_values(exact.solve_bvp(np.array([[4.0, -3.3]])), np.array([-0.5, 0.5, 0.9]))
    np.testing.assert_allclose(found[0], [3.7332109, 3.8044535, -0.805917], atol=1e-5)


def test_functions_are_recovered_at_unseen_points(surrogate, exact):
    rng, codec = np.random.default_rng(1), surrogate.coupling.state_codec
    series, x = exact.draw_bvp(300, rng)[1], rng.uniform(-1, 1, (300, 30))
    given = Scattered.from_arrays(x, exact.bvp_values(series, x))
    found = codec.decode(codec.encode(given, surrogate.coupling.device), GRID[:, None])[..., 0]
    truth = exact.bvp_values(series, GRID)
    errors = ((found - truth) ** 2).sum(axis=1) / (truth**2).sum(axis=1)
    assert np.median(errors) < 1e-6
    assert errors.mean() < 2e-5


def test_eig_matches_quadrature(surrogate, exact):
    for points, eig in exact.EXACT_EIG["bvp"]:
        assert surrogate.eig(points, NOISE) == pytest.approx(eig, abs=0.15)


def test_posterior_means_match_quadrature(surrogate, exact):
    rng, bayes, gaps = np.random.default_rng(2), exact.ExactBvp(spacing=0.06), []
    for series in exact.draw_bvp(12, rng)[1]:
        x = rng.uniform(-1, 1, 10)
        readings = exact.bvp_values(series[None], x)[0] + rng.normal(0, 0.1, 10)
        posterior = surrogate.condition(x, readings, NOISE, chains=512)
        ab, mean_series = bayes.posterior_mean(x, readings, 0.1)
        truths = [*ab, exact.bvp_values(mean_series[None], GRID).T]
        found = [posterior.parameter("a"), posterior.parameter("b"), posterior.state(GRID)]
        gaps.append(
            [np.mean(((f.mean - t) / f.std) ** 2) for f, t in zip(found, truths, strict=True)]
        )
    # In posterior variances: the squared error is then at most 6% above Bayes's.
    assert (np.mean(gaps, axis=0) < 0.06).all()


def test_given_a_and_b_the_end_values_have_their_law(surrogate):
    ends = surrogate.sample(2000, given={"a": 1.0, "b": -1.0}).state([-1.0, 1.0])[..., 0]
    np.testing.assert_allclose(ends.mean(axis=0), [1.0, -0.95], atol=0.05)
    np.testing.assert_allclose(ends.std(axis=0), [0.3, 0.7 / np.sqrt(12)], rtol=0.12)


def test_the_joint_law_is_the_simulator_s(surrogate, exact):
    draws, (ab, series) = surrogate.sample(1500), exact.draw_bvp(1500, np.random.default_rng(3))
    x = np.array([-1.0, 0.0, 0.9])
    generated = np.hstack([draws.parameter("a"), draws.parameter("b"), draws.state(x)[..., 0]])
    assert ks_2samp(generated, np.hstack([ab, exact.bvp_values(series, x)])).statistic.max() < 0.07


def test_a_uniform_prior_keeps_its_edges_before_the_decoder_clips(surrogate):
    coupling = surrogate.coupling
    codes = coupling.codes(coupling.density.draw(20_000)).cpu().numpy()
    for column, codec in enumerate(coupling.unknowns.values()):
        sizes = np.abs(codec.mean + codec.std * codes[:, column])
        assert np.mean(sizes > 3) < 0.01  # A normal law of the same spread has 8% there.
        assert np.mean(sizes > 2.7) == pytest.approx(0.1, abs=0.02)
        assert [*codec.low, *codec.high] == pytest.approx([-3, 3], abs=0.02)
