"""MAP points where the noise is so small that the cost is a narrow, curved valley."""

import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_square
from models import SELF, scattered

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.whitening import Whitening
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
