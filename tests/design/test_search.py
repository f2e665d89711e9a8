from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import differential_evolution
from scipy.spatial.distance import pdist
from studies import dense_eig, random_study

import oedtoolkit as oed

METHODS = ["exchange", "policy", "exhaustive"]


@pytest.mark.parametrize("seed", range(3))
def test_worst_case_matches_a_global_optimiser(seed):
    study, sites = random_study(seed, sites=5), [0, 2, 3]

    def value(x):
        std = np.full(5, 0.15)
        std[sites] = x[:3]
        return dense_eig(study, sites, oed.Noise(std, tuple(np.exp(x[3:]))))

    box = [(0.05, 0.15)] * 3 + [np.log([0.02, 4]), np.log([0.1, 1])]
    least = differential_evolution(value, box, rng=0, popsize=8, tol=1e-4).fun
    design = oed.evaluate(study, sites)
    assert design.eig == pytest.approx(least, abs=1e-5)
    assert design.eig == pytest.approx(dense_eig(study, sites, design.worst_noise))
    nominal = oed.Noise(np.sqrt(0.05 * 0.15), (np.sqrt(0.08), np.sqrt(0.1)))
    assert design.nominal_eig == pytest.approx(dense_eig(study, sites, nominal))


def test_exhaustive_is_the_best_of_every_design_s_own_worst_case():
    study = random_study(7, sites=7)
    best = max((oed.evaluate(study, d) for d in combinations(range(7), 3)), key=lambda d: d.eig)
    found = oed.optimize(study, 3, method="exhaustive")
    assert (found.indices, found.eig) == (best.indices, best.eig)


@pytest.mark.slow
def test_searches_find_the_enumerated_optimum_of_twenty_problems():
    hits = dict.fromkeys(["exchange", "policy"], 0)
    for seed in range(20):
        study, budget = random_study(100 + seed, sites=12 + seed % 5), 3 + seed % 3
        best = oed.optimize(study, budget, method="exhaustive").eig
        for method in hits:
            found = oed.optimize(study, budget, method=method).eig
            assert found < best + 1e-7
            hits[method] += found > best - 1e-7
    assert hits["exchange"] == 20
    assert hits["policy"] >= 18


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(4))
def test_constraints_against_enumeration(method, seed):
    study = random_study(seed, sites=14, noise=oed.Noise(0.1, 0.4))
    points = study.sites.points
    allowed = [
        design
        for design in combinations(range(2, 13), 3)
        if pdist(points[[*design, 13]]).min() >= 0.25
    ]
    best = max(allowed, key=lambda design: dense_eig(study, [*design, 13], study.noise))
    found = oed.optimize(
        study, 3, method=method, installed=["13"], forbidden=[0, 1], min_spacing=0.25
    )
    assert (found.indices, found.installed) == (list(best), [13])
    assert found.eig == pytest.approx(dense_eig(study, [*best, 13], study.noise))


@pytest.mark.parametrize("method", METHODS)
def test_the_only_packing_is_found_and_one_more_is_refused(method):
    sites = oed.Sites(np.arange(15) / 10)
    study = oed.Study(sites, oed.Noise(1.0), {"gram": np.diag(1.0 + np.arange(15) % 2)[None]})
    assert oed.optimize(study, 8, method=method, min_spacing=0.2).indices == list(range(0, 15, 2))
    with pytest.raises(oed.InputError, match=r"no way .* min_spacing"):
        oed.optimize(study, 9, method=method, min_spacing=0.2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("budget", [1, 6])
def test_extreme_budgets(method, budget):
    study = random_study(0, sites=6)
    best = max(oed.evaluate(study, design).eig for design in combinations(range(6), budget))
    assert oed.optimize(study, budget, method=method).eig == pytest.approx(best)


def test_frozen_kl_is_never_shown_as_an_information_gain():
    study = random_study(0)
    design = oed.optimize(study, 3, criterion="frozen-kl")
    assert design.eig == oed.evaluate(study, design.indices).eig != design.value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 41}, "budget of 41 sensors is more than the 40"),
        ({"budget": 0}, "budget must be a whole number"),
        ({"budget": 2.5}, "budget must be a whole number"),
        ({"budget": 39, "forbidden": [1, 2]}, "2 of 40 are installed, forbidden"),
        ({"budget": 2, "method": "annealing"}, "method must be one of"),
        ({"budget": 2, "criterion": "a"}, "criterion must be one of"),
        ({"budget": 2, "installed": ["well"]}, "no site has the id 'well'"),
        ({"budget": 20, "method": "exhaustive"}, "too many designs"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(oed.InputError, match=message):
        oed.optimize(random_study(0, sites=40), **arguments)


@pytest.mark.parametrize(
    ("sites", "message"),
    [([], "at least one"), ([1, "1"], "more than once"), ([-1], "out of range"), ([0.5], "index")],
)
def test_bad_layouts(sites, message):
    with pytest.raises(oed.InputError, match=message):
        oed.evaluate(random_study(0), sites)
