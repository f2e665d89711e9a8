"""The search on raw simulations, against the closed forms of linear problems."""

import models
import numpy as np
import pytest
from known_values import linear

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.monte_carlo import MonteCarloEig


@pytest.fixture(scope="module")
def runs():
    problem = linear(0.1, [0]).problem
    return oed.simulate(problem, 3000, points=1), oed.linearize(problem, 1)


@pytest.mark.parametrize("std", [1.0, 0.1, 1e-3])
@pytest.mark.parametrize("asked", [{}, {"goal": "a"}, {"goal": "variance"}, {"nuisance": ["b"]}])
def test_designs_are_nearly_the_best_at_any_gain(runs, std, asked):
    dataset, exact = runs
    asked = asked | {"noise": oed.Noise(std)}
    design, best = oed.optimize(dataset, 4, **asked), oed.optimize(exact, 4, **asked)
    real = oed.evaluate(exact, design.indices, **asked)
    assert real.value > best.value - 0.03 * abs(best.value)
    assert design.eig == pytest.approx(real.eig, abs=4 * design.std_error + 0.02)
    assert design.value == pytest.approx(real.value, rel=0.15)


def test_a_gain_beyond_the_runs_comes_with_a_wide_range(runs):
    design = oed.optimize(runs[0], 6, noise=oed.Noise(1e-3))
    low, high = design.eig_bounds
    assert (
        low
        < np.log(3000) + 0.1
        < oed.evaluate(runs[1], design.ids, noise=oed.Noise(1e-3)).eig
        < high
    )
    bare = MonteCarloEig.from_readings(runs[0].readings, NoiseModel(runs[0].sites, oed.Noise(1e-3)))
    assert oed.optimize(bare, 6).eig_bounds == design.eig_bounds
    assert f"only to {low:.2f} to {high:.2f} nats" in str(design)


@pytest.mark.parametrize("asked", [{"goal": "a"}, {"nuisance": ["b"]}])
def test_the_simulation_engine_takes_readings_in_hand_and_correlated_noise(asked):
    problem = linear(0.2, [0], length=0.3).problem
    asked = asked | {"given": {2: 0.3, 6: -0.5}, "verify": False, "installed": [9]}
    plan = oed.plan(problem, 2, engine="simulation", samples=2048, **asked)
    best = oed.plan(problem, 2, samples=1, **asked).design
    real = oed.plan(problem, layout=plan.design.ids, samples=1, **asked).design
    assert real.value > best.value - 0.04 * abs(best.value)
    assert plan.design.value == pytest.approx(real.value, rel=0.12)


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"goal": "m"}, "engine='simulation'"),
        ({"goal": "flow"}, "For a forecast"),
        ({"nuisance": ["m"]}, "every unknown"),
    ],
)
def test_what_a_dataset_cannot_serve_names_the_way(asked, cause):
    with pytest.raises(oed.InputError, match=cause):
        oed.optimize(oed.simulate(models.rod(), 40, points=4), 1, **asked)
