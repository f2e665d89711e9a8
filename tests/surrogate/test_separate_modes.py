"""A valve that is open or shut, with a chance that depends on the one recorded unknown.

The scatter leaves no clear gap, so the map must make the two modes.
"""

import numpy as np
import pytest
from scipy.stats import norm

import oedtoolkit as oed

X, NOISE, SCATTER = np.linspace(0, 1, 9), 0.1, 0.2
CHANCES = np.linspace(0.1, 0.9, 801)


def level(chance, is_open):
    return np.where(is_open, 1 + chance, -chance)


def runs(count):
    rng = np.random.default_rng(3)
    chance = rng.uniform(0.1, 0.9, (count, 1))
    height = rng.normal(level(chance, rng.random((count, 1)) < chance), SCATTER)
    return oed.Dataset.from_arrays({"chance": chance}, X, height * X)


def likelihood(readings):
    """Of readings (·, 1) at x = 1, at each of the chances."""
    spread = np.hypot(NOISE, SCATTER)
    opened, shut = (norm.pdf(readings, level(CHANCES, side), spread) for side in (True, False))
    return CHANCES * opened + (1 - CHANCES) * shut


def exact_gain():
    readings, step = np.linspace(-2, 3, 1001, retstep=True)
    evidence = likelihood(readings[:, None]).mean(axis=1)
    return -step * evidence @ np.log(evidence) - norm(0, NOISE).entropy()


@pytest.fixture(scope="module")
def surrogate(tmp_path_factory):
    path = tmp_path_factory.mktemp("valve") / "model.safetensors"
    oed.train(runs(1500), effort=0.3, device="cpu", out=path)
    return oed.load(path, "cpu")


def test_the_default_leaves_little_between_the_modes(surrogate):
    assert "mixtures" in surrogate.report.parts
    draws = surrogate.sample(4000)
    chance, height = draws.parameter("chance").ravel(), draws.state([1.0]).ravel()
    assert np.mean((height > 0.3) & (height < 0.7)) < 0.01
    assert np.mean(height[chance > 0.7] > 0.5) == pytest.approx(0.8, abs=0.06)
    assert np.mean(height[chance < 0.3] > 0.5) == pytest.approx(0.2, abs=0.06)
    assert surrogate.eig([1.0], oed.Noise(NOISE)) == pytest.approx(exact_gain(), abs=0.05)


@pytest.mark.parametrize("reading", [-0.7, 1.3])
def test_a_posterior_in_the_rarer_mode_is_that_of_quadrature(surrogate, reading):
    weights = likelihood(reading) / likelihood(reading).sum()
    mean = weights @ CHANCES
    found = surrogate.condition([1.0], [reading], oed.Noise(NOISE)).parameter("chance")
    assert found.mean == pytest.approx(mean, abs=0.03)
    assert found.std == pytest.approx(np.sqrt(weights @ (CHANCES - mean) ** 2), rel=0.2)


@pytest.mark.slow
def test_the_paper_s_method_gives_the_gain_too():
    surrogate = oed.train(runs(3000), method="paper", code_size=1, device="cpu")
    assert surrogate.report.parts == ["INR codes", "an energy"]
    assert surrogate.eig([1.0], oed.Noise(NOISE)) == pytest.approx(exact_gain(), abs=0.1)
