"""The forward map's contract, for every kind of state, unknown and sensor."""

import models
import numpy as np
import pytest
from models import SELF, WORLD

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.derivative_checks import check_derivatives

pytestmark = pytest.mark.parallel


@pytest.fixture(scope="module", params=models.ALL, ids=lambda build: build.__name__)
def problem(request):
    return request.param(WORLD)


def draws(forward, count):
    return forward.prior.deviations([Key(3, Stream.CHECK, sample) for sample in range(count)])


def test_taylor_tests_and_identities(problem):
    checks = oed.check(problem)
    assert [check for check in checks if not check.passed] == []
    assert "Hessian symmetry" in [check.name for check in checks]


def test_jacobian_against_central_differences(problem):
    forward = problem.model()
    offset, direction = draws(forward, 2)
    z = forward.prior.mean + offset
    up, down = (forward.at(z + step * direction).readings for step in (1e-4, -1e-4))
    tangent = forward.at(z).jacobian(direction)
    assert tangent == pytest.approx((up - down) / 2e-4, abs=1e-6 * abs(tangent).max())


def test_blocks_equal_single_vectors_and_points_stay_valid(problem):
    forward = problem.model()
    block = draws(forward, 3)
    point, other = (forward.at(forward.prior.mean + shift) for shift in block[:2])
    weights = np.random.default_rng(0).normal(size=(3, len(point.readings)))
    expansion = point.expand(weights[0])

    def hessian(directions):
        return expansion.hessian(directions, lambda readings: 2 * readings)

    for act, given in [(point.jacobian, block), (point.transpose, weights), (hessian, block)]:
        together = act(given)
        other.expand(weights[1]).hessian(block[0], np.zeros_like)
        alone = np.array([act(vector) for vector in given])
        assert together == pytest.approx(alone, abs=1e-9 * abs(alone).max(initial=0))


def test_the_checks_catch_a_wrong_derivative(monkeypatch):
    forward = models.advection(WORLD).model()
    monkeypatch.setattr(forward.parts[""].equation, "curvature", lambda *point: lambda block: 0.0)
    failed = [check.name for check in check_derivatives(forward, np.ones(9)) if not check.passed]
    assert failed == ["Hessian, by a Taylor test"]


@pytest.mark.parametrize(
    "options",
    [
        {"ksp_type": "gmres"},
        {"pc_type": "lu", "pc_factor_mat_solver_type": "superlu_dist"},
        {"snes_linesearch_type": "basic", "pc_type": "lu"},
    ],
    ids=["hypre", "superlu_dist", "snes"],
)
def test_other_solvers_give_the_same_study(options):
    expected = oed.linearize(models.advection(SELF), 2, comm=SELF).blocks["gram"]
    found = oed.linearize(models.advection(WORLD, petsc_options=options), 2).blocks["gram"]
    assert found == pytest.approx(expected, abs=1e-7 * expected.max())


def test_large_three_dimensional_problems_use_hypre(monkeypatch):
    expected = oed.linearize(models.elastic(WORLD), 1).blocks["gram"]
    monkeypatch.setattr("oedtoolkit.fem.forms.linear_solver.KRYLOV_ABOVE", 10)
    problem = models.elastic(WORLD)
    found = oed.linearize(problem, 1).blocks["gram"]
    assert problem.model().parts[""].equation.solver.ksp.pc.getType() == "hypre"
    assert found == pytest.approx(expected, abs=1e-7 * expected.max())


def test_a_linear_solve_that_stops_early_gives_no_result():
    problem = models.source(WORLD, petsc_options={"pc_type": "jacobi", "ksp_max_it": 2})
    with pytest.raises(oed.ConvergenceError, match="DIVERGED_MAX_IT"):
        oed.linearize(problem, 2)
