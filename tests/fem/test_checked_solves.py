"""Whatever the PETSc options, a solve gives the right state or an error that says why not."""

from functools import cache

import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import WORLD, at_left, clamp, whole
from ufl import dx, exp, grad, inner

import oedtoolkit as oed
from oedtoolkit.fem.solve.equation import Equation

pytestmark = pytest.mark.parallel

POINTS = [[0.33, 0.41], [0.72, 0.63], [0.95, 0.15]]
ONE_SWEEP = {"ksp_type": "preonly", "pc_type": "jacobi"}
NULL_PIVOTS = {"mat_mumps_icntl_24": 1}


def diffusion(u, m, p):
    return (exp(m) * inner(grad(u), grad(p)) - p) * dx


def transport(u, m, p):
    return diffusion(u, m, p) + 3 * u.dx(0) * p * dx


def nonlinear(u, m, p):
    return (exp(m) * (1 + u**2) * inner(grad(u), grad(p)) - 3 * p) * dx


def balanced(u, m, p):
    """Sources that sum to zero, so that with no boundary condition there are many solutions."""
    source = ufl.SpatialCoordinate(u.function_space.mesh)[0] - 0.5
    return (exp(m) * inner(grad(u), grad(p)) - source * p) * dx


def build(residual, options, held=True, read=None):
    space = fem.functionspace(meshes.create_unit_square(WORLD, 10, 10), ("Lagrange", 1))
    pde = oed.PDE(space, residual, [clamp(space, at_left)] * held, petsc_options=options)
    # An unknown field makes the Jacobian come from a block of adjoint solves.
    prior = oed.MaternPrior(space, 0.3, 0.5)
    return oed.Problem(pde, prior, oed.PointSensors(POINTS, read), oed.Noise(0.05))


def state(problem):
    return whole(problem.solve(m=0.2), POINTS)


def gain(problem):
    return oed.evaluate(oed.linearize(problem, 2), [0, 1, 2]).eig


@cache
def by_default(residual):
    problem = build(residual, {})
    return state(problem), gain(problem)


@pytest.mark.parametrize("residual", [diffusion, transport, balanced])
@pytest.mark.parametrize("options", [{"pc_type": "lu"}, {"ksp_type": "preonly"}], ids=str)
def test_a_factorisation_of_a_singular_matrix_is_refused(residual, options):
    with pytest.raises(oed.ConvergenceError, match="matrix is singular"):
        build(residual, options, held=False).solve()


@pytest.mark.parametrize("residual", [diffusion, balanced])
def test_a_krylov_method_does_not_hide_a_singular_matrix(residual):
    with pytest.raises(oed.ConvergenceError, match="singular"):
        build(residual, {"ksp_type": "cg", "pc_type": "jacobi"}, held=False).solve()


@pytest.mark.parametrize("options", [{}, {"pc_type": "lu"}, {"snes_type": "ksponly"}], ids=str)
def test_newton_does_not_return_one_state_of_many(options):
    def residual(u, m, p):
        return balanced(u, m, p) + inner(grad(u), grad(u)) * inner(grad(u), grad(p)) * dx

    with pytest.raises(oed.ConvergenceError, match="matrix is singular"):
        build(residual, options, held=False).solve()


@pytest.mark.parametrize("options", [{}, {"pc_type": "lu"}], ids=str)
def test_a_singular_matrix_does_not_spoil_the_next_solve(options):
    problem = build(lambda u, m, p: (m * inner(grad(u), grad(p)) - p) * dx, options)
    expected = state(problem)
    with pytest.raises(oed.ConvergenceError, match="matrix is singular"):
        problem.solve(m=0.0)
    assert state(problem) == pytest.approx(expected)


def test_null_pivot_detection_solves_only_consistent_systems():
    problem = build(balanced, NULL_PIVOTS, held=False, read=lambda u, m: u.dx(0))
    ends = whole(problem.solve(), [[0, 0.5], [1, 0.5]])
    assert ends[1] - ends[0] == pytest.approx(1 / 12, rel=0.01)
    assert gain(problem) > 0.05
    with pytest.raises(oed.ConvergenceError, match="singular"):
        build(diffusion, NULL_PIVOTS, held=False).solve()
    # The state is consistent here, but the adjoint of its value at a point is not.
    with pytest.raises(oed.ConvergenceError, match="singular"):
        gain(build(balanced, NULL_PIVOTS, held=False))


@pytest.mark.parametrize(
    ("residual", "options"),
    [
        (diffusion, ONE_SWEEP),
        (nonlinear, ONE_SWEEP),
        (nonlinear, ONE_SWEEP | {"snes_type": "newtontr"}),
        (transport, {"pc_type": "jacobi", "ksp_convergence_test": "skip", "ksp_max_it": 2}),
        (diffusion, {"pc_type": "none", "ksp_max_it": 2, "ksp_error_if_not_converged": True}),
    ],
)
def test_a_method_that_does_not_solve_is_named_as_the_cause(residual, options):
    with pytest.raises(oed.ConvergenceError, match="system was not solved"):
        oed.linearize(build(residual, options), 2)


@pytest.mark.parametrize("residual", [diffusion, transport, nonlinear])
@pytest.mark.parametrize(
    "options",
    [
        {"ksp_type": "gmres", "ksp_rtol": 1e-5},
        {"ksp_type": "gmres", "pc_type": "jacobi", "ksp_rtol": 1e-2},
        {"ksp_type": "gmres", "ksp_atol": 1e-3, "ksp_initial_guess_nonzero": True},
        {"ksp_type": "gmres", "pc_type": "lu"},
    ],
    ids=str,
)
def test_loose_tolerances_are_mended_in_states_and_adjoints(residual, options):
    problem, (expected_state, expected_gain) = build(residual, options), by_default(residual)
    assert state(problem) == pytest.approx(expected_state, rel=1e-7)
    assert gain(problem) == pytest.approx(expected_gain, rel=1e-7)


def test_rounding_in_an_ill_conditioned_system_is_not_a_failure():
    def barely_held(u, m, p):
        return diffusion(u, m, p) + 1e-8 * u * p * dx

    assert state(build(barely_held, {"pc_type": "lu"}, held=False)) == pytest.approx(1e8, rel=1e-4)


TYPES = ["newtontr", "newtontrdc", "ksponly", "qn", "ngmres", "anderson", "ncg", "nrichardson"]
SEARCHES = ["basic", "none", "secant", "cp", "nleqerr", "bisection"]


@pytest.mark.parametrize(
    "options",
    [
        *({"snes_type": name} for name in TYPES),
        *({"snes_linesearch_type": name} for name in SEARCHES),
        *({name: 0.9} for name in ("snes_rtol", "snes_atol", "snes_stol")),
        {"snes_convergence_test": "skip", "snes_max_it": 1},
        {"snes_lag_jacobian": -2, "snes_error_if_not_converged": True, "snes_mf": False},
    ],
    ids=str,
)
def test_every_nonlinear_method_gives_the_same_state(options):
    assert state(build(nonlinear, options)) == pytest.approx(by_default(nonlinear)[0], rel=1e-8)


@pytest.mark.parametrize("during", ["residual", "factorise"])
def test_an_interrupted_solve_does_not_spoil_the_next(during, monkeypatch):
    def interrupted(*given):
        raise KeyboardInterrupt

    problem = build(nonlinear, {})
    expected = state(problem)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Equation, during, interrupted)
        problem.solve()
    assert state(problem) == pytest.approx(expected)


def test_the_chosen_method_is_the_one_that_runs(capfd):
    build(nonlinear, {"snes_type": "newtontr", "snes_view": None}).solve()
    assert "type: newtontr" in WORLD.bcast(capfd.readouterr().out)


def test_the_trust_region_method_matches_the_closed_form():
    # u + u³/3 = 3 (x − x²/2), which is 1.5 at the right.
    u = whole(build(nonlinear, {"snes_type": "newtontr"}).solve(), [[1, 0.5]])
    assert u + u**3 / 3 == pytest.approx(1.5, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("snes_type", name) for name in ("fas", "nasm", "vinewtonrsls", "python", "newton")),
        *((name, None) for name in ("snes_mf", "snes_mf_operator", "snes_fd", "snes_fd_color")),
        ("snes_linesearch_type", "shell"),
        ("snes_rtol", "small"),
        ("pc_type", "direct"),
    ],
)
def test_an_option_that_cannot_work_is_named(name, value):
    with pytest.raises(oed.InputError, match=name):
        build(nonlinear, {name: value}).solve()


def test_a_map_point_does_not_depend_on_the_method():
    readings = np.ravel(by_default(nonlinear)[0])
    loose = {"snes_type": "ksponly", "ksp_type": "gmres", "ksp_rtol": 1e-3}
    expected, found = (oed.laplace(build(nonlinear, each), readings).kl for each in ({}, loose))
    assert found == pytest.approx(expected, rel=1e-5)
