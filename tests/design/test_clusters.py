"""The short cuts of a search on raw simulations, against plain values of whole designs."""

from functools import cache

import numpy as np
import pytest

import oedtoolkit as oed
from oedtoolkit.core.observations import observed
from oedtoolkit.core.results.design import Subject
from oedtoolkit.design.ensemble import bordering, criteria
from oedtoolkit.design.ensemble.clusters import standard_noise
from oedtoolkit.design.ensemble.criteria import ensemble_criterion
from oedtoolkit.design.ensemble.members import Ensemble, Members

STD = oed.Between(0.05, 0.2)
NOISES = {"independent": oed.Noise(STD), "correlated": oed.Noise(STD, oed.Between(0.1, 1))}
CASES = [(aim, noise) for aim in ("gain", "goal", "nuisance") for noise in NOISES]


def bumps(unknowns, places):
    """The readings of a bump of unknown place and height, which are far from Gaussian."""
    return (1 + unknowns[..., 1:]) * np.exp(-20 * (unknowns[..., :1] - places) ** 2)


@cache
def criterion(aim, noise):
    """With one reading in hand, and sites of one or two readings."""
    rng, widths = np.random.default_rng(0), [1, 2, 1, 2, 1, 2]
    sites = oed.Sites(np.linspace(0, 1, 6), widths=widths).with_noise(NOISES[noise])
    unknowns, places = rng.random((800, 2)), np.linspace(0, 1, sum(widths))
    members = Members.single(bumps(unknowns, places), 1 + rng.random(800), unknowns)
    more = {"goals": {Subject("both"): slice(None)}} if aim == "goal" else {}
    if aim == "nuisance":
        groups = rng.random((4, 100, 2))
        groups[..., 1] = groups[:, :1, 1]
        more["blocks"] = Members(bumps(groups, places), np.ones((4, 100)), groups[..., :0])
    made = ensemble_criterion(
        Ensemble(sites, members, given=observed(sites, {2: 0.4}), **more),
        oed.Request(2, goal="both" if aim == "goal" else "eig"),
        2,
    )
    assert all(clusters.shares.shape[1] > 1 for _, clusters in made._terms)
    for _, clusters in made._terms:  # Give the last site the draws that an added sensor gets.
        clusters.noise[-2:] = standard_noise(clusters.noise[-2:].shape, seed=1)
    return made


@pytest.mark.parametrize(("aim", "noise"), CASES)
def test_gradients_match_differences(aim, noise):
    made, design = criterion(aim, noise), np.array([3, 0, 4])
    theta, direction = np.random.default_rng(1).uniform(0.2, 0.8, (2, len(made.noise.nominal)))
    value, gradient = made.value_and_gradient(design, theta)
    up, down = (made.values(design[None], theta + h * direction)[0] for h in (1e-5, -1e-5))
    assert value == pytest.approx((up + down) / 2)
    assert gradient @ direction == pytest.approx((up - down) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("base", [[], [3, 0]])
@pytest.mark.parametrize(("aim", "noise"), CASES)
def test_bordering_gives_the_value_of_the_larger_design(aim, noise, base, monkeypatch):
    made, base = criterion(aim, noise), np.array(base, dtype=np.intp)
    theta = made.noise.nominal
    plain, extender = made.extensions(base, theta), made.extender(theta)
    # The other sites get other noise draws than in `plain`.
    error = {"rtol": 0.05} if aim == "goal" else {"atol": 0.04}
    np.testing.assert_allclose(extender(np.append(base, 1), (1,)), plain, **error)
    monkeypatch.setattr(bordering, "UNLIKELY", 0.0)
    assert extender(base, ())[-1] == pytest.approx(plain[-1], rel=1e-5)


def test_a_race_among_many_sites_finds_the_same_leaders(monkeypatch):
    places, unknowns = np.linspace(0, 1, 300), np.random.default_rng(0).random((1000, 2))
    ensemble = Ensemble(oed.Sites(places), Members.single(bumps(unknowns, places)))
    made, design = (
        ensemble_criterion(ensemble, oed.Request(3, noise=oed.Noise(0.1)), 3),
        np.array([40, 41, 170]),
    )
    extender = made.extender(made.noise.nominal)
    raced = extender(design, (41,))
    monkeypatch.setattr(criteria, "LEADERS", 300)
    full = extender(design, (41,))
    exact = [*np.argsort(-full)[:5], 41]
    np.testing.assert_allclose(raced[exact], full[exact], rtol=1e-5)
    assert raced.argmax() == full.argmax()
    assert 1e-4 < np.abs(np.delete(raced, [40, 170]) - np.delete(full, [40, 170])).max() < 0.15
