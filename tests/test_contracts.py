"""What every Criterion and every Posterior must do. The forward map's contract is in tests/fem."""

from functools import cache

import models
import numpy as np
import pytest
from surrogates import RESTING, linear_surrogate, on_map

import oedtoolkit as oed
from oedtoolkit.design.search.robust import criterion_of

SHARES = models.scattered(6, 2)
DESIGN = np.array([4, 0, 2])


@cache
def study():
    return oed.linearize(models.everything(), 4)


def uncertain(length):
    return oed.Noise(oed.Between(0.2, 0.4), oed.Between(0.1 * length, length))


CRITERIA = {
    "eig": lambda: study().criterion(),
    "frozen-kl": lambda: study().criterion("frozen-kl"),
    "variance": lambda: study().criterion(goal="variance"),
    "nuisance": lambda: study().criterion(nuisance=["W", "wind"]),
    "simulation": lambda: criterion_of(
        oed.simulate(models.source(n=4), 600, points=1),
        oed.Request(2, noise=oed.Noise(oed.Between(0.03, 0.06), oed.Between(0.1, 1))),
    ),
    "surrogate": lambda: linear_surrogate().criterion(
        on_map(SHARES), uncertain(40), search_samples=256
    ),
}


@pytest.mark.parametrize("name", CRITERIA)
def test_criterion(name):
    criterion, rng = CRITERIA[name](), np.random.default_rng(0)
    theta, direction = rng.uniform(0.2, 0.8, (2, len(criterion.noise.nominal)))

    value, gradient = criterion.value_and_gradient(DESIGN, theta)
    assert criterion.values(np.array([DESIGN, DESIGN[::-1]]), theta) == pytest.approx(value)
    up, down = (criterion.values(DESIGN[None], theta + h * direction)[0] for h in (1e-5, -1e-5))
    assert gradient @ direction == pytest.approx((up - down) / 2e-5, rel=1e-5)

    extended = criterion.extensions(DESIGN[:2], theta)
    assert extended[DESIGN[2]] == pytest.approx(value, abs=1e-4)
    assert np.isneginf(extended).nonzero()[0].tolist() == sorted(DESIGN[:2])
    assert criterion.estimate(DESIGN, theta).value == pytest.approx(value, rel=0.15)

    best = oed.optimize(criterion, 2, method="exhaustive")
    assert oed.optimize(criterion, 2).indices == best.indices


def laplace_posterior():
    problem = models.source()
    posterior = oed.laplace(problem, [0.2], sites=[0])
    return posterior, problem.sites.points[:1], np.array([[0.2]]), SHARES, 0.01


def surrogate_posterior():
    read, readings = on_map([[0.5, 0.8]]), RESTING + np.array([[1.0, 0.2]])
    posterior = linear_surrogate().condition(read, readings, oed.Noise(0.1))
    return posterior, read, readings, on_map(SHARES), 0.1


@pytest.mark.parametrize("make", [laplace_posterior, surrogate_posterior])
def test_posterior(make):
    posterior, read, readings, elsewhere, std = make()
    assert isinstance(posterior, oed.Posterior)
    assert len(posterior.sample(5)) == 5

    mean, spread = posterior.state(read)
    assert mean == pytest.approx(readings, abs=2 * std)
    assert (spread < 1.1 * std).all()
    unknown = posterior.parameter(points=elsewhere)
    assert unknown.mean.shape == unknown.std.shape
    assert (unknown.std > 0).all()

    # A second reading where the state is known to σ adds at most ½ log 2 for each component.
    sites, noise = np.vstack([read, elsewhere]), oed.Noise(std)
    again = oed.evaluate(posterior.criterion(sites, noise), [0])
    assert 0 < again.eig < 0.4 * readings.size
    chosen = oed.next_sensors(posterior, noise, sites=sites)
    assert chosen.eig > again.eig
