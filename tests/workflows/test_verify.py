import models
import numpy as np
import pytest
from models import SELF, WORLD
from references import reference
from scipy.special import entr, ndtr
from ufl import dx

import oedtoolkit as oed


@pytest.mark.parametrize(
    ("std", "budget", "nats"), [(0.045, 3, 1), (0.015, 5, 4), (0.003, 8, 14), (2e-4, 10, 40)]
)
def test_linear_problems_are_bracketed_within_five_percent(std, budget, nats):
    problem = models.source(n=6, noise=oed.Noise(oed.Between(std / 2, std), oed.Between(0.05, 0.3)))
    design = oed.optimize(oed.linearize(problem, 1), budget)
    found = oed.verify(problem, design, samples=1024)
    assert design.eig == pytest.approx(nats, rel=0.15)
    assert found.lower <= design.eig <= found.upper <= 1.05 * found.lower
    assert found.resolved
    assert found.method == ("nested" if nats == 1 else "importance")


def test_nested_monte_carlo_alone_saturates_and_says_so():
    problem = models.source(n=6, noise=oed.Noise(1e-4))
    design = oed.evaluate(oed.linearize(problem, 1), range(8))
    found = oed.verify(problem, design, samples=256, method="nested")
    assert found.lower <= np.log(256) < design.eig <= found.upper
    assert not found.resolved


def holds(found, case):
    doubt = 3 * case["std_error"]
    return found.lower - doubt <= case["eig"] <= found.upper + doubt


@pytest.mark.parametrize("case", reference("exact_bvp")["eig"], ids=lambda case: str(case["eig"]))
def test_bvp_against_quadrature(case):
    problem = oed.problems.bvp(n=16)
    sites = [round((x + 1) * 20) for x in case["points"]]
    found = oed.verify(problem, sites, noise=oed.Noise(0.1), samples=4096, method="nested")
    assert holds(found, case)
    assert found.upper - found.lower < 0.4


@pytest.mark.parametrize("case", reference("exact_darcy")["eig"], ids=lambda case: str(case["eig"]))
def test_darcy_against_quadrature_at_sites_that_are_not_candidates(case):
    sites = oed.Sites(case["points"])
    elsewhere = oed.Study(sites, oed.Noise(0.1), {"gram": np.eye(len(sites))[None]})
    design = oed.evaluate(elsewhere, range(len(sites)))
    found = oed.verify(oed.problems.darcy(n=12), design, samples=2048, method="nested")
    assert holds(found, case)
    assert found.upper - found.lower < 0.3


@pytest.mark.parallel
def test_the_range_does_not_depend_on_the_ranks():
    alone, shared = (
        oed.verify(models.source(SELF, n=4), [0, 3], samples=256, method="importance", comm=comm)
        for comm in (SELF, WORLD)
    )
    distributed = oed.verify(models.source(WORLD, n=4), [0, 3], samples=256, method="importance")
    for other in (shared, distributed):
        assert (other.lower, other.upper) == pytest.approx((alone.lower, alone.upper))


def test_importance_sampling_holds_a_nonlinear_gain_that_nested_monte_carlo_cannot_reach():
    # Readings at the ends are the boundary values, so with little noise the gain is their entropy.
    x, std = np.linspace(-6, 6, 120_001), 0.005
    left = (ndtr((x + 3) / 0.3) - ndtr((x - 3) / 0.3)) / 6
    right = np.interp(x, [-3.3, -2.6, 2.7, 3.4], [0, 1 / 6, 1 / 6, 0])
    exact = np.trapezoid(entr(left) + entr(right), x) - np.log(2 * np.pi * np.e * std**2)
    found = oed.verify(oed.problems.bvp(n=16), [0, 40], noise=oed.Noise(std), samples=1024)
    assert np.log(1024) < found.lower <= exact <= found.upper < 1.1 * found.lower


@pytest.mark.parametrize("goal", ["volume", "variance"])
@pytest.mark.parametrize(("std", "method"), [(0.04, "nested"), (0.002, "importance")])
def test_a_linear_goal_is_bracketed(goal, std, method):
    base = models.source(n=6)
    problem = oed.Problem(
        base.pde,
        base.prior,
        base.sensors,
        oed.Noise(std),
        forecasts={"volume": lambda u, m: u * dx},
    )
    design = oed.optimize(oed.linearize(problem, 4), 3, goal=goal)
    found = oed.verify(problem, design, samples=1024, method=method).goal
    assert found.lower <= design.goal.after <= found.upper < 1.25 * found.lower


def test_a_gain_that_real_solves_cannot_bound_is_refused():
    problem = models.source(n=4)
    design = oed.optimize(oed.linearize(problem, 1, given={0: 0.1}), 2)
    with pytest.raises(oed.InputError, match="readings in hand"):
        oed.verify(problem, design)
