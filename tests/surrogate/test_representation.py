"""What the codes leave out: the prior's bounds, and the state's own error."""

import numpy as np
import pytest
import torch
from launching import ROOT
from surrogates import RESTING, linear_dataset, on_map, response

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Observations
from oedtoolkit.surrogate.encoding.codecs import VectorCodec
from oedtoolkit.surrogate.encoding.error_profile import ErrorProfile
from oedtoolkit.surrogate.encoding.functions import Scaling
from oedtoolkit.surrogate.encoding.meta_learning import reconstruction
from oedtoolkit.surrogate.sampling.likelihood import Likelihood


@pytest.mark.parametrize("runs", [300, 10_000])
def test_vectors_are_clipped_only_where_their_prior_ends(runs):
    rng = np.random.default_rng(0)
    columns = [rng.uniform(2, 3, runs), rng.normal(0, 1, runs), rng.exponential(1, runs)]
    codec = VectorCodec.of(np.column_stack([*columns, np.full(runs, 7.0)]))
    low, high = codec.decode(torch.tensor([[-20.0], [20.0]]).expand(-1, 4))
    assert [low[0], high[0], low[2], low[3], high[3]] == pytest.approx([2, 3, 0, 7, 7], abs=0.02)
    assert [low[1], high[1]] == pytest.approx([-20, 20], rel=0.15)
    assert high[2] > 2 * columns[2].max()


def test_the_error_is_measured_by_component_and_by_value():
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.lognormal(0, 1.5, 50_000), rng.normal(0, 1e-6, 50_000)])
    spread = np.column_stack([0.01 * np.hypot(1, values[:, 0]), np.full(50_000, 1e-8)])
    scaling = Scaling(np.zeros(1), np.ones(1), np.zeros(2), np.array([1, 1e-6]))
    profile = ErrorProfile.of(values, rng.normal(0, spread), scaling)
    expected = [[0.0102, 1e-8], [0.0316, 1e-8], [0.5, 1e-8]]
    found = profile.at(np.array([[0.2, -1e-6], [3, 0], [50, 1e-6]]))
    np.testing.assert_allclose(found, expected, rtol=0.2)


@pytest.fixture(scope="module")
def rough():
    """As if its runs had an error of 0.05 at every point, which no code can hold."""
    stored = oed.load(ROOT / "tests" / "stored" / "surrogate-2.safetensors", device="cpu")
    coupling, state = stored.coupling, linear_dataset(100, seed=1).state
    state.values[:] += np.random.default_rng(1).normal(0, 0.05, state.values.shape)
    coupling.state_error = reconstruction(coupling.state_codec, state)[1]
    return stored


def test_intervals_hold_the_truth_when_the_noise_is_below_the_surrogate_s_error(rough):
    rng, scores = np.random.default_rng(2), []
    for z in rng.standard_normal((10, 3)):
        points = on_map(rng.uniform(0.05, 0.95, (4, 2)))
        readings = RESTING + response(points) @ z + rng.normal(0, 0.05, (4, 2))
        load = rough.condition(points, readings, oed.Noise(0.002), chains=512).parameter()
        scores.extend((load.mean - 10 - 2 * z[:2]) / load.std)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5


def test_the_error_adds_to_the_covariance_of_correlated_noise(rough):
    points, coupling = on_map([[0.2, 0.3], [0.3, 0.3], [0.8, 0.6]]), rough.coupling
    sites = rough.sensors(points, oed.Noise([[0.08, 0.02]], correlation_length=10.0))
    readings, latent = RESTING + response(points) @ [0.8, -0.5, 1.0], torch.randn(4, 5)
    noise, errors = NoiseModel(sites), coupling.state_error.at(readings).ravel()
    # Codes that are fitted to noisy values add some error of their own.
    assert ((errors > 0.045) & (errors < 0.1)).all()
    covariance = noise.covariance(np.arange(3), noise.nominal) + np.diag(errors**2)
    misfits = coupling.state(points).values(coupling.codes(latent)) - readings.ravel()
    found = Likelihood.of(coupling, Observations(sites, sites.ids, readings)).residuals(latent)
    expected = (misfits * np.linalg.solve(covariance, misfits.T).T).sum(axis=1)
    np.testing.assert_allclose(found.square().sum(dim=1), expected, rtol=1e-4)
