"""MAP points: in narrow, curved valleys, and where the PDE is solved roughly on the way."""

import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_square
from models import SELF, WORLD, at_left, clamp, scattered

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.fem.models.solution import Solution
from oedtoolkit.inference.laplace import map_point
from oedtoolkit.inference.laplace.map_point import NewtonCG
from oedtoolkit.parallel.sharing import solved_draw


@pytest.mark.parametrize(
    "build",
    [oed.problems.bvp, lambda: oed.problems.subsurface(n=12), lambda: oed.problems.darcy(n=12)],
    ids=["bvp", "subsurface", "darcy"],
)
def test_tiny_noise_is_fitted_from_the_draw_and_from_the_mean(build):
    base = build()
    problem = oed.Problem(base.pde, base.prior, base.sensors, oed.Noise(1e-4))
    assert oed.linearize(problem, 8, seed=1, at="map").samples == 8
    exact = oed.simulate(problem, 4, points=1).readings
    for readings in exact + 1e-4 * np.random.default_rng(0).standard_normal(exact.shape):
        assert oed.laplace(problem, readings).misfit < 1.5


def test_an_implausible_local_minimum_is_left():
    def residual(u, m, p):
        diffusion = 0.3 * ufl.exp(m) * ufl.inner(ufl.grad(u), ufl.grad(p))
        return (diffusion + (u.dx(0) + ufl.sinh(u) - m) * p) * ufl.dx(degree=4)

    mesh = create_unit_square(SELF, 13, 13)
    space, field = (fem.functionspace(mesh, ("Lagrange", degree)) for degree in (2, 1))
    height = fem.Function(space)
    height.interpolate(lambda x: x[1])
    ends = fem.locate_dofs_geometrical(space, lambda x: np.isclose(abs(x[1] - 0.5), 0.5))
    problem = oed.Problem(
        oed.PDE(space, residual, [fem.dirichletbc(height, ends)]),
        oed.MaternPrior.from_coefficients(field, gamma=0.15, delta=0.9),
        oed.PointSensors(scattered(40, 2)),
        oed.Noise(0.002),
    )
    forward = problem.model()
    truth = solved_draw(forward, Key(18, Stream.SIMULATE, 0))
    readings = truth.readings + 0.002 * np.random.default_rng(18).standard_normal(40)
    whitening = Whitening(NoiseModel(problem.sites, problem.noise), np.arange(40))
    newton = NewtonCG(forward.prior, whitening, whitening.whitened(readings))
    from_truth = newton.solve(forward.at(forward.prior.mean), truth).cost
    assert oed.laplace(problem, readings).cost == pytest.approx(from_truth, rel=1e-6)


def heated_plates():
    """Two experiments with an unknown source, and readings that they could give."""
    space = fem.functionspace(create_unit_square(WORLD, 10, 10), ("Lagrange", 1))
    low, high = (fem.Constant(space.mesh, x) for x in (1.0, 3.0))

    def heated(load):
        def residual(u, m, p):
            flux = (1 + u**2) * ufl.grad(u)
            return (ufl.inner(flux, ufl.grad(p)) - (load + m) * p) * ufl.dx

        return oed.PDE(space, residual, [clamp(space, at_left)])

    problem = oed.Problem(
        {"low": heated(low), "high": heated(high)},
        oed.MaternPrior(space, 1.0, 0.8),
        oed.PointSensors(scattered(5, 2)),
        oed.Noise(0.05),
    )
    return problem, oed.draw_truth(problem).readings


@pytest.mark.parallel
def test_a_rough_solve_is_as_accurate_as_it_was_asked_to_be():
    model = heated_plates()[0].model()
    start, z = model.at(model.prior.mean), model.prior.mean + 0.5
    rough = start.moved(z, lambda errors: np.abs(errors).max() < 1e-4)
    assert rough.rough and not start.moved(z).rough
    assert 1e-9 < np.abs(rough.readings - model.at(z).readings).max() < 1e-4


@pytest.mark.parallel
def test_a_rough_solve_is_never_the_map_point(monkeypatch):
    problem, readings = heated_plates()
    model = problem.model()
    monkeypatch.setattr(map_point, "LONGEST_LAST_STEP", np.inf)  # So that one long step would do.
    newton = NewtonCG(model.prior, readings.whitening, readings.whitened)
    point = newton.solve(model.at(model.prior.mean), tolerance=0.5).point
    assert point.readings == pytest.approx(model.at(point.parameter).readings, rel=1e-9)


def test_a_search_that_rough_solves_mislead_starts_again(monkeypatch):
    problem, _ = heated_plates()
    expected, moved = oed.linearize(problem, 2, at="map").blocks["map_norm"], Solution.moved

    def from_full_solves_only(point, z, negligible=None):
        if point.rough:
            raise oed.ConvergenceError("as beyond a fold")
        return moved(point, z, negligible)

    monkeypatch.setattr(Solution, "moved", from_full_solves_only)
    assert oed.linearize(problem, 2, at="map").blocks["map_norm"] == pytest.approx(
        expected, rel=1e-3
    )


def test_no_trial_strays_far_into_the_priors_tails(monkeypatch):
    """The readings are so nonlinear in m that whole Gauss-Newton steps are of 100 prior stds."""
    space = fem.functionspace(create_unit_square(SELF, 10, 10), ("Lagrange", 1))

    def thinning(u, m, p):
        viscosity = ufl.exp(m) * (1 + ufl.inner(ufl.grad(u), ufl.grad(u))) ** -0.2
        return (viscosity * ufl.inner(ufl.grad(u), ufl.grad(p)) - 3 * p) * ufl.dx(degree=2)

    problem = oed.Problem(
        oed.PDE(space, thinning, [clamp(space, at_left)]),
        oed.MaternPrior(space, 1.5, 0.8),
        oed.PointSensors(scattered(20, 2)),
        oed.Noise(0.01),
    )
    prior, moved, distances = problem.model().prior, Solution.moved, []

    def measured(point, z, negligible=None):
        distances.append(np.sqrt(z @ prior.precision(z)))
        return moved(point, z, negligible)

    monkeypatch.setattr(Solution, "moved", measured)
    for seed in range(4):
        assert oed.laplace(problem, oed.draw_truth(problem, seed=seed).readings).misfit < 1.5
    assert max(distances) < 20


@pytest.mark.parallel
def test_a_linear_model_needs_its_jacobian_once():
    space = fem.functionspace(create_unit_square(WORLD, 10, 10), ("Lagrange", 1))

    def heated(u, m, p):
        return (ufl.inner(ufl.grad(u), ufl.grad(p)) - m * p) * ufl.dx

    problem = oed.Problem(
        oed.PDE(space, heated, [clamp(space, at_left)]),
        oed.MaternPrior(space, 1.0, 0.5),
        oed.PointSensors(scattered(60, 2)),
        oed.Noise(1e-5),
    )
    posterior = oed.laplace(problem, oed.draw_truth(problem).readings)
    # One Jacobian is for the search, through all its stages, and one for the spectrum.
    assert posterior.misfit < 1.5 and posterior.diagnostics.solves < 3 * 60
