from dataclasses import replace

import models
import numpy as np
import pytest
from studies import random_study

import oedtoolkit as oed
from oedtoolkit.design.criteria.worst_case import noisiest
from oedtoolkit.design.search.robust import objective_of
from oedtoolkit.design.search.shortlist import SLACK, corrected_values, shortlist


@pytest.mark.parametrize("seed", range(3))
def test_a_shortlist_is_varied_allowed_and_nearly_as_good(seed):
    plan = oed.plan(random_study(seed, sites=30), 4, installed=[0], forbidden=[1], min_spacing=0.2)
    objective = objective_of(plan.study, plan.request)
    theta, best = noisiest(objective.criterion.noise), np.array(plan.design.indices)
    designs = shortlist(objective, plan.constraints, [best], theta, np.random.default_rng(0))
    values = objective.values(np.insert(designs, 0, 0, axis=1), theta)
    assert len({tuple(design) for design in designs}) == len(designs) > 3
    assert all(plan.constraints.allows(design) for design in designs)
    assert values.min() >= (1 - SLACK) * values[0]


def test_real_solves_are_believed_as_far_as_they_are_precise():
    rng, estimates = np.random.default_rng(0), np.linspace(3.0, 2.9, 12)
    noise = rng.standard_normal((12, 2000))
    exact_engine, _ = corrected_values(estimates, estimates[:, None] + 0.5 + noise)
    assert exact_engine == pytest.approx(estimates, abs=0.015)
    truth = estimates + 0.3 * (np.arange(12) == 7)
    assert corrected_values(estimates, truth[:, None] + noise)[0].argmax() == 7


@pytest.mark.slow
def test_darcy_s_reranked_pair_is_really_better_than_a_pair_that_laplace_scores_alike():
    problem = oed.problems.darcy(n=8)
    study = oed.linearize(problem, 128)
    plan = oed.plan(study, 2)
    pairs = [[9, 14], [9, 49], [9, 54]]
    alike = [oed.evaluate(study, pair) for pair in pairs]
    real = [oed.verify(problem, each, samples=4096, method="nested") for each in alike]
    worst = alike[np.argmin([found.lower for found in real])]
    chosen = oed.rerank(problem, replace(plan, design=worst, nominal=None)).design
    assert worst.eig > 0.97 * plan.design.eig
    found = oed.verify(problem, chosen, samples=4096, method="nested")
    lowers = [each.lower for each in real]
    assert min(lowers) + 2 * found.std_error < max(lowers) < found.lower + found.std_error


def test_an_exact_engine_keeps_its_design():
    problem = models.source(n=6, noise=oed.Noise(0.03))
    plan = oed.plan(oed.linearize(problem, 1), 3)
    assert oed.rerank(problem, plan, samples=512).design.indices == plan.design.indices


def test_another_problem_on_the_same_sites_is_noticed():
    problem = models.source(n=6, noise=oed.Noise(0.03))
    plan = oed.plan(problem, 2, samples=1, verify=False)
    other = replace(problem, prior=oed.MaternPrior(problem.pde.space, std=4.0, range=0.8))
    with pytest.warns(oed.InputWarning, match="designed for, in its prior"):
        oed.rerank(other, plan, samples=128)
