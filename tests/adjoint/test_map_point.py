"""MAP points where the noise is so small that the cost is a narrow, curved valley."""

import numpy as np
import pytest

import oedtoolkit as oed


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
