from itertools import combinations

import numpy as np
import pytest
from scipy.stats import chisquare

import oedtoolkit as oed
from oedtoolkit.design.search.bernoulli import ConditionalBernoulli


def enumerated(p, size):
    designs = np.array(list(combinations(range(len(p)), size)))
    chosen = np.array([np.isin(range(len(p)), design) for design in designs])
    weights = np.where(chosen, p, 1 - p).prod(axis=1)
    return designs, chosen, weights / weights.sum()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("fixed", [[], [0.0], [1.0], [0.0, 1.0, 1.0, 0.0]])
def test_law_matches_enumeration(seed, fixed):
    rng = np.random.default_rng(seed)
    p = rng.permutation([*fixed, *rng.uniform(0.15, 0.85, 8 - len(fixed))])
    size = rng.integers(3, 6)
    designs, chosen, exact = enumerated(p, size)
    law = ConditionalBernoulli(p, size)

    assert np.exp(law.log_probability(designs)) == pytest.approx(exact, abs=1e-13)
    assert law.inclusion == pytest.approx(exact @ chosen, abs=1e-13)
    draws = law.sample(40_000, rng)
    counts = np.array([(draws == design).all(axis=1).sum() for design in designs])
    assert counts[exact > 0].sum() == len(draws)
    assert chisquare(counts[exact > 0], exact[exact > 0] * len(draws)).pvalue > 1e-4


def test_score_is_the_gradient_of_the_log_probability():
    p = np.array([0.3, 1.0, 0.6, 0.0, 0.1, 0.8])
    design = np.array([[0, 1, 5]])
    score = ConditionalBernoulli(p, 3).score(design)[0]
    assert score[[1, 3]].tolist() == [0, 0]
    for site in (0, 2, 4, 5):
        step = 1e-6 * np.eye(6)[site]
        up, down = (ConditionalBernoulli(p + s, 3).log_probability(design) for s in (step, -step))
        assert score[site] == pytest.approx((up - down)[0] / 2e-6, rel=1e-6)


def test_nothing_left_to_chance():
    law = ConditionalBernoulli([1, 0, 1, 0.5], 2)
    assert law.inclusion.tolist() == [1, 0, 1, 0]
    assert law.sample(2, np.random.default_rng(0)).tolist() == [[0, 2], [0, 2]]


@pytest.mark.parametrize("size", [50, 1000])
def test_stable_at_two_thousand_sites(size):
    rng = np.random.default_rng(0)
    p = rng.choice([1e-12, 1e-3, 0.5, 1 - 1e-12], 2000)
    law = ConditionalBernoulli(p, size)
    draws = law.sample(400, rng)
    assert law.inclusion.sum() == pytest.approx(size, rel=1e-9)
    assert (np.diff(draws) > 0).all()
    assert np.isfinite(law.log_probability(draws)).all()
    frequency = np.bincount(draws.ravel(), minlength=2000) / len(draws)
    assert np.abs(frequency - law.inclusion).max() < 0.12


@pytest.mark.parametrize("p", [[1, 1, 1, 0.5], [0, 0, 0, 0.5]])
def test_impossible_size_is_refused(p):
    with pytest.raises(oed.InputError, match="no design of 2"):
        ConditionalBernoulli(p, 2)
