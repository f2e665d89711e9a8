"""Certificates against the best design, which is found here by trying them all."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from linear_requests import Linear
from scipy.optimize import linprog
from studies import dense_covariance, dense_eig, random_study

import oedtoolkit as oed
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.design.certificate import (
    bounding,
    certify,
    floored,
    joint,
    matrices,
    noise_floor,
    relaxations,
)
from oedtoolkit.design.certificate.cases import Setting, cases_of
from oedtoolkit.design.certificate.cuts import Cut, Limits
from oedtoolkit.design.search.robust import constraints_of, objective_of
from oedtoolkit.design.study.contents import Contents

# Each makes a small study take the path of a larger one.
PATHS = {
    "enumerated": {},
    "relaxed": {(certify, "ENUMERATION_SHARE"): 0},
    "in batches": {(certify, "ENUMERATION_SHARE"): 0, (bounding, "BATCH_SAMPLES"): 2},
    "one cut": {
        (certify, "WORK"): 1,
        (certify, "WORK_PER_NUMBER"): 0,
        (relaxations, "LEAST_RANK"): 2,
        (certify, "MOST_OCCASIONS"): 0,
        (bounding, "BATCH_SAMPLES"): 2,
        (noise_floor, "MOST_FACTORISED"): 0,
    },
}


def take(path, patch):
    for (module, name), value in PATHS[path].items():
        patch.setattr(module, name, value)


def bound_of(problem):
    """As a value of the criterion. Its hint is no better a design than any other."""
    objective = objective_of(problem.study, problem.request)
    constraints, hint = constraints_of(objective, problem.request), next(problem.designs())[0]
    return certify.upper_bound(
        problem.study, objective, constraints, problem.request, np.array(hint)
    )


def check_every_path(problem):
    best = problem.best()
    for path in PATHS:
        with pytest.MonkeyPatch.context() as patch:
            take(path, patch)
            assert best <= bound_of(problem) < np.inf, path


@pytest.mark.parametrize("seed", range(8, 28))
def test_no_allowed_design_is_better_than_the_bound(seed):
    check_every_path(Linear(seed))


@pytest.mark.slow
def test_the_same_on_a_thousand_more_requests():
    for seed in range(1_000, 2_000):
        check_every_path(Linear(seed))


@pytest.mark.parametrize("signal", [1e-4, 1e6])
@pytest.mark.parametrize("seed", [2, 33, 35])
def test_round_off_does_not_break_the_bound(seed, signal):
    check_every_path(Linear(seed, signal))


@pytest.mark.parametrize("seed", range(100, 140))
def test_every_cut_of_every_relaxation_is_above_every_design(seed, monkeypatch):
    """At any weights, so that a bound holds whether or not its search converged."""
    monkeypatch.setattr(relaxations, "LEAST_RANK", 2)
    problem, rng = Linear(seed), np.random.default_rng(seed)
    problem.request = request = replace(problem.request, combine="mean", times=None)
    objective = objective_of(problem.study, request)
    (case,) = cases_of(problem.study, objective.criterion)
    installed, sites = np.array([1]), np.array([0, 2, 3, 4, 5, 6])
    readings = 3 * problem.sites.widths.max()
    setting = Setting(case, objective.criterion.noise.nominal, installed, sites, 3, readings)
    designs = [x for size in (1, 2, 3) for x in combinations(range(len(sites)), size)]
    taken = np.array([np.isin(problem.owner, [1, *sites[[*x]]]) for x in designs])
    values = problem.values(taken, problem.covariance(0.5, 0.5, 0.5), problem.models[0])[:, 0]
    ways = [*floored.builders(setting, 0), *floored.builders(setting, np.inf)]
    for build in [*ways, *joint.builders(setting, rng.random(len(sites)))]:
        relaxation = build(slice(None))
        for weights in [rng.random(6), rng.random(6) ** 6, np.isin(range(6), designs[-1]) * 1.0]:
            constant, slopes = relaxation.cut(weights).raised(setting.start)
            heights = np.array([constant + slopes[[*x]].sum() for x in designs])
            assert (heights >= values - 1e-9 * abs(values)).all(), build


@pytest.mark.parametrize("length", [0.05, 1.0, (0.02, 0.1), (0.5, 0.5), (0.1, 0.1, 0.2)])
@pytest.mark.parametrize("factorised", [0, 100])
def test_the_noise_floor_is_below_the_noise(length, factorised, monkeypatch):
    monkeypatch.setattr(noise_floor, "MOST_FACTORISED", factorised)
    points = np.random.default_rng(0).random((40, 3 if np.size(length) == 3 else 2))
    sites, noise = oed.Sites(points), oed.Noise(1.0, length)
    model = NoiseModel(sites, noise)
    shares = noise_floor.independent_shares(model, model.nominal, np.arange(40))
    assert shares.min() > 0
    assert np.linalg.eigvalsh(dense_covariance(sites, noise) - np.diag(shares))[0] >= 0


def test_whitened_noise_is_never_below_one_where_old_and_new_readings_share_it():
    problems = [each for each in map(Linear, range(40)) if each.given and each.memory]
    assert problems
    for problem in problems:
        noise = problem.study.noise_model()
        groups = np.append(noise.groups.read, range(len(noise.sites)))
        slots, floor = (
            noise.groups.slots[groups],
            noise_floor.NoiseFloor(noise, noise.nominal, groups),
        )
        root = (
            np.linalg.cholesky(problem.covariance(0.5, 0.5, 0.5))[slots] * (slots >= 0)[..., None]
        )
        assert np.linalg.svdvals(floor.whitened(root)[slots >= 0]).min() > 1 - 1e-9


@pytest.mark.parametrize("weight", [0.0, 0.01, 0.1])
def test_a_cut_in_few_directions_allows_for_the_others(weight):
    sizes = np.linspace(3, 2, 100)
    factors = np.diag(sizes)[None, :, None]
    gain = relaxations.Gain(factors, Cut(0.0, np.zeros(100)), count=1, readings=1, work=0)
    constant, slopes = gain.cut(np.full(100, weight))
    assert (constant + slopes >= np.log1p(sizes**2) / 2).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_most_of_some_cuts_is_that_of_their_linear_programme(seed):
    rng = np.random.default_rng(seed)
    constants, slopes, prices = rng.random(4), rng.normal(1, 1, (4, 12)), rng.random(12) * seed / 4
    rows = np.block([[np.ones((4, 1)), -slopes], [0, np.ones(12)], [0, prices]])
    bounds = [(None, None)] + [(0, 1)] * 12
    most = -linprog([-1] + [0] * 12, rows, [*constants, 5, 1], bounds=bounds).fun
    found = Limits(5, prices).most_of_all(list(map(Cut, constants, slopes)))
    assert found == pytest.approx(most, rel=1e-7)


@pytest.mark.parametrize("std", [0.01, 10.0])
def test_the_bound_is_reached_where_sites_tell_of_separate_things(std):
    variances = np.linspace(1, 2, 60)
    study = oed.Study(oed.Sites(variances), oed.Noise(std), {"gram": np.diag(variances)[None]})
    best = np.log1p(variances[-8:] / std**2).sum() / 2
    assert best <= oed.plan(study, 8).certificate.bound <= 1.002 * best


@pytest.mark.parametrize(
    ("options", "widest"),
    [
        ({}, 0.06),
        ({"noise": oed.Noise(0.02)}, 0.045),
        ({"costs": np.arange(40) % 4 + 1, "max_cost": 9, "installed": [0]}, 0.045),
    ],
)
def test_the_gap_is_narrow_and_the_same_every_time(options, widest):
    study = random_study(0, 40, samples=20, noise=oed.Noise(0.2))
    plan = oed.plan(study, 6, **options)
    assert plan.certificate.figure == plan.design.eig
    assert 0 < plan.certificate.gap < widest
    assert oed.plan(study, 6, **options).certificate == plan.certificate


@pytest.mark.parametrize("seed", range(3))
def test_a_gram_matrix_in_single_precision_keeps_the_bound(seed):
    rng = np.random.default_rng(seed)
    jacobian, gradient = rng.normal(size=(1, 100, 6)), rng.normal(size=(6, 1))
    blocks = {
        "gram": np.float32(jacobian @ jacobian.mT),
        "forecast_value": np.ones((1, 1)),
        "forecast_variance": 1.01 * gradient.T @ gradient,
        "forecast_covariance": jacobian @ gradient,
    }
    contents = Contents({"m": "vector"}, {"q": ForecastScale("", False)})
    study = oed.Study(oed.Sites(rng.random((100, 2))), oed.Noise(0.01), blocks, contents=contents)
    factor = matrices.factor(study.blocks.grams(), study.sites.slots, 0)[:, 0]
    assert abs(factor @ factor.T - study.blocks["gram"][0]).max() < 3e-6
    found = oed.plan(study, 60, goal="q").certificate
    assert found.bound <= found.figure * (1 + 1e-9)


def test_a_bound_that_the_design_itself_beats_is_withheld(study, monkeypatch):
    monkeypatch.setattr(certify, "upper_bound", lambda *arguments: 1e-3)
    assert oed.plan(study, 2).certificate is None


def test_a_record_that_is_longer_than_the_rank_beside_single_readings(monkeypatch):
    take("relaxed", monkeypatch)
    study = random_study(2, 6, widths=[30, 1, 1, 20, 1, 1], noise=oed.Noise(0.05))
    best = max(dense_eig(study, x, study.noise) for x in combinations(range(6), 3))
    assert best <= oed.plan(study, 3).certificate.bound < 1.05 * best


@pytest.fixture(scope="module")
def study():
    return random_study(1, 8, noise=oed.Noise(oed.Between(0.05, 0.2)))


def best_of(study, size, std):
    return max(dense_eig(study, x, oed.Noise(std)) for x in combinations(range(8), size))


def test_a_small_search_is_proved_best_at_the_noise_that_it_chose_for(study):
    for robust, std in [(True, 0.2), (False, 0.1)]:
        plan = oed.plan(study, 3, robust=robust)
        assert plan.certificate.bound == pytest.approx(best_of(study, 3, std))
        assert "The best possible in this study: over its 3 samples" in str(plan)
        assert ("is better at nominal noise" in str(plan)) != robust


def test_a_layout_is_set_against_the_best_of_its_size(study):
    plan, best = oed.plan(study, layout=[0, 1]), best_of(study, 2, 0.2)
    assert plan.certificate.gap == pytest.approx(
        best / dense_eig(study, [0, 1], oed.Noise(0.2)) - 1
    )
    assert "no allowed layout of this size has an EIG above" in str(plan)


def test_for_a_goal_the_bound_is_a_least_standard_deviation():
    problem = Linear(0)
    problem.models, problem.request = problem.models[:1], oed.Request(2, goal="q")
    plan = oed.plan(problem.study, layout=[3, 4], goal="q")
    assert plan.certificate.figure == pytest.approx(plan.design.goal.after)
    assert plan.certificate.bound == pytest.approx((-problem.best()) ** 0.5)
    assert plan.certificate.gap == pytest.approx(
        plan.design.goal.after / (-problem.best()) ** 0.5 - 1
    )


def test_printed_figures_are_rounded_so_that_they_stay_true(study):
    plan = oed.plan(study, 2)
    said = replace(plan, certificate=oed.Certificate(3.3411, 3.24, 3)).guarantee()
    assert said.startswith("Within 4% of") and "above 3.35 nats" in said
    assert "Within" not in replace(plan, certificate=oed.Certificate(5.0, 3.24, 3)).guarantee()
    plan = oed.plan(Linear(0).study, 2, goal="q")
    said = replace(plan, certificate=oed.Certificate(0.8759, 1.0, 3)).guarantee()
    assert said.startswith("Within 15% of") and "below 0.875 " in said
    assert not replace(plan, certificate=oed.Certificate(0.0, 1.0, 3)).guarantee()


def test_there_is_none_without_a_study_to_believe(study):
    overruled = replace(study, provenance=replace(study.provenance, overruled=True))
    assert oed.plan(overruled, 2).certificate is None
    assert oed.plan(study.criterion(), 2).certificate is None
    assert oed.plan(study, 2, criterion="frozen-kl").certificate is None


def test_it_is_not_shown_where_real_solves_contradict_the_study(study):
    plan = oed.plan(study, 2)
    for scale, shown in [(1, True), (9, False)]:
        eig = scale * plan.design.eig
        verified = Verification(0.99 * eig, 1.01 * eig, 0.0, True, "nested", 1)
        assert ("best possible" in str(replace(plan, verified=verified))) == shown


def test_it_is_saved_with_the_plan(study, tmp_path):
    plan = oed.plan(study, layout=[0, 1])
    plan.save(tmp_path, report=False)
    assert oed.load(tmp_path).certificate == plan.certificate
    assert plan.guarantee() in str(oed.load(tmp_path))
