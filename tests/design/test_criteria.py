import numpy as np
import pytest
from studies import dense_eig, random_study, spectra

import oedtoolkit as oed
from oedtoolkit.design.study.contents import Provenance

BOX = oed.Between(0.05, 0.15)
CASES = {
    "a length for each axis": {},
    "one length and a nugget": {"noise": oed.Noise(BOX, oed.Between(0.1, 2), nugget=0.2)},
    "independent, σ by site": {"noise": oed.Noise(oed.Between(np.linspace(0.02, 0.1, 10), 0.2))},
    "vector sensors": {"widths": 2, "noise": oed.Noise(oed.Between([[0.05, 0.1]], 0.3), 0.5)},
    "mixed kinds": {
        "widths": [1] * 6 + [3] * 4,
        "kinds": ["head"] * 6 + ["flux"] * 4,
        "noise": {
            "flux": oed.Noise(BOX, [0.3, oed.Between(0.1, 1)]),
            "head": oed.Noise(0.1, oed.Between(0.1, 2)),
        },
    },
}
DESIGN = np.array([7, 0, 3, 9, 4])


@pytest.mark.parametrize("case", CASES)
def test_values_match_the_eigenvalues_of_the_pencil(case):
    study = random_study(1, **CASES[case])
    eig, frozen = study.criterion("eig"), study.criterion("frozen-kl")
    theta = np.random.default_rng(2).random(len(eig.noise.nominal))
    noise = eig.noise.at(theta)
    lam = spectra(study, DESIGN, noise)
    kl = (np.log1p(lam) - lam / (1 + lam)).sum(axis=1) + study.blocks["map_norm"]

    assert eig.values(DESIGN[None], theta)[0] == pytest.approx(dense_eig(study, DESIGN, noise))
    assert frozen.values(DESIGN[None], theta)[0] == pytest.approx(kl.mean() / 2)
    spread = np.log1p(lam).sum(axis=1).std(ddof=1) / 2
    assert eig.estimate(DESIGN, theta).std_error == pytest.approx(spread / np.sqrt(3))


@pytest.mark.parametrize("name", ["eig", "frozen-kl"])
@pytest.mark.parametrize("case", CASES)
def test_gradient_and_extensions(case, name):
    criterion = random_study(3, **CASES[case]).criterion(name)
    theta = np.random.default_rng(4).random(len(criterion.noise.nominal))
    differences = [
        criterion.values(DESIGN[None], theta + step) - criterion.values(DESIGN[None], theta - step)
        for step in 1e-5 * np.eye(len(theta))
    ]
    gradient = criterion.value_and_gradient(DESIGN, theta)[1]
    assert gradient == pytest.approx(np.ravel(differences) / 2e-5, abs=1e-8)
    for base in (DESIGN[:0], DESIGN):
        one_by_one = oed.Criterion.extensions(criterion, base, theta)
        assert criterion.extensions(base, theta) == pytest.approx(one_by_one)


def test_gradient_at_repeated_eigenvalues():
    sites = oed.Sites(np.arange(3.0))
    study = oed.Study(sites, oed.Noise(oed.Between(0.5, 2.0)), {"gram": np.eye(3)[None]})
    criterion = study.criterion()
    _, gradient = criterion.value_and_gradient(np.arange(3), criterion.noise.nominal)
    assert gradient == pytest.approx(-np.log(4) / 2 * np.ones(3))


def test_frozen_kl_of_all_sites_at_prior_draws_is_the_information_gain():
    drawn = random_study(5)
    study = oed.Study(drawn.sites, oed.Noise(0.1, 0.3), {"gram": drawn.blocks["gram"]})
    design = oed.evaluate(study, range(10), criterion="frozen-kl")
    assert design.value == pytest.approx(dense_eig(study, range(10), study.noise))


def factored(study, rank, tolerance):
    values, vectors = np.linalg.eigh(study.blocks["gram"])
    columns = (vectors * np.sqrt(values.clip(0))[:, None])[..., ::-1]
    blocks = {"factor": columns[..., :rank], "remainder": columns[..., rank:]}
    return oed.Study(study.sites, study.noise, blocks, provenance=Provenance(tolerance=tolerance))


@pytest.mark.parametrize("case", CASES)
def test_whole_factors_give_the_dense_design(case):
    study = random_study(6, **CASES[case])
    low_rank = factored(study, study.sites.reading_count, 1e-9)
    found, expected = oed.optimize(low_rank, 3), oed.optimize(study, 3)
    assert (found.indices, found.eig) == (expected.indices, pytest.approx(expected.eig))


def test_factors_that_lose_too_much_give_no_value():
    with pytest.raises(oed.ConvergenceError, match="low-rank factors lose"):
        oed.evaluate(factored(random_study(6), 2, 1e-3), DESIGN)
