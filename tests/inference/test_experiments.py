"""Readings from some of a problem's experiments, against the closed forms of a linear problem."""

from collections import Counter

import models
import numpy as np
import pytest
import ufl
from dolfinx import fem
from scipy.stats import truncnorm

import oedtoolkit as oed
from oedtoolkit.fem.models.model import FemModel

# Each experiment's state is a·LOADS[0] + b·LOADS[1] everywhere.
LOADS, STD = {"idle": (1.0, 1.0), "read": (1.0, 0.2), "next": (0.3, -1.0)}, 0.5


def campaign():
    space = fem.functionspace(models.meshes.create_unit_interval(models.SELF, 2), ("Lagrange", 1))

    def experiment(loads):
        load = fem.Constant(space.mesh, loads)
        return oed.PDE(space, lambda u, m, p: (u - ufl.dot(load, m)) * p * ufl.dx)

    pdes = {name: experiment(loads) for name, loads in LOADS.items()}
    return oed.Problem(pdes, oed.Normal([0, 0], 1), oed.PointSensors([0.3, 0.6]), oed.Noise(STD))


@pytest.mark.parametrize("method", ["laplace", "auto", "sampling"])
def test_an_experiment_is_solved_only_where_it_is_needed(method, monkeypatch):
    problem, solved, solve = campaign(), Counter(), FemModel.solve
    readings = oed.draw_truth(problem, [0], experiments=["read"]).readings
    monkeypatch.setattr(
        FemModel, "solve", lambda self, name, z: solved.update([name]) or solve(self, name, z)
    )
    posterior = oed.infer(problem, readings, method=method, ess=300)
    # The test of the Laplace approximation looks at every experiment's state. A sampled posterior
    # keeps one solution of each, by which to tell if it has changed.
    needed = {"laplace": 0, "auto": 65, "sampling": 1}[method]
    assert solved["idle"] == solved["next"] == needed < solved["read"]

    read, following = np.array(LOADS["read"]), np.array(LOADS["next"])
    covariance = np.linalg.inv(np.eye(2) + np.outer(read, read) / STD**2)
    mean, variance = (
        covariance @ read * readings.values / STD**2,
        following @ covariance @ following,
    )
    found = posterior.state([0.5], experiment="next")
    assert np.ravel(found) == pytest.approx([following @ mean, variance**0.5], abs=0.15)

    exact, options = np.log1p(variance / STD**2) / 2, {"layout": [1], "experiments": ["next"]}
    further = oed.optimize(posterior.criterion(problem.sites), **options)
    solved.clear()
    # Importance sampling starts from a sampler's own draws, which must then have the new readings.
    effort = {"importance": True, "max_solves": 3000} if method == "sampling" else {}
    plan = oed.plan(problem, given=posterior, **effort, **options)
    assert (further.eig, plan.design.eig) == pytest.approx((exact, exact))
    assert plan.verified.lower <= exact <= plan.verified.upper < exact + 0.4
    assert solved["idle"] < 10 and (plan.verified.method == "importance" or not effort)


def with_a_root(edge, forecast=True):
    """The experiment "next" has no solution where b < −edge."""
    space = campaign().pde["read"].space
    shift = fem.Constant(space.mesh, edge)
    pdes = {
        "read": oed.PDE(space, lambda u, m, p: (u - ufl.exp(m[0] / 2)) * p * ufl.dx),
        "next": oed.PDE(space, lambda u, m, p: (u - ufl.sqrt(shift + m[1])) * p * ufl.dx),
    }
    forecasts = {"f": oed.Forecast(lambda u, m: u * ufl.dx, experiment="next")} if forecast else {}
    sensors, prior = oed.PointSensors([0.3, 0.6]), oed.Normal([0, 0], 1)
    problem = oed.Problem(pdes, prior, sensors, oed.Noise(STD), forecasts=forecasts)
    return problem, oed.draw_truth(problem, [0], experiments=["read"]).readings, shift


@pytest.mark.parametrize("case", ["forecast", "chains", "state"])
def test_a_few_draws_may_fail_in_an_experiment_that_was_not_read(case, monkeypatch):
    if case == "chains":
        monkeypatch.setattr("oedtoolkit.inference.choosing.MOST_DIRECTIONS", 0)
        monkeypatch.setattr("oedtoolkit.inference.sampling.near_modes.TRIAL_EFFICIENCY", np.inf)
    problem, readings, shift = with_a_root(2.5, forecast=case != "state")

    def root():
        posterior = oed.infer(problem, readings, ess=500)
        assert ("no value in 0." in str(posterior.diagnostics)) == (case != "state")
        return (
            posterior.state([0.5], experiment="next") if case == "state" else posterior.forecast()
        )

    exact = np.sqrt(2.5 + truncnorm(-2.5, np.inf).ppf(np.linspace(0, 1, 9999)[1:-1]))
    assert np.ravel(root()) == pytest.approx([exact.mean(), exact.std()], abs=0.04)
    shift.value = 1.0
    with pytest.raises(oed.ConvergenceError, match=r"no value in [12]\d% of the posterior"):
        root()


def test_a_posterior_is_stale_after_a_change_to_an_experiment_that_was_not_read():
    problem, readings, shift = with_a_root(9.0)
    posterior = oed.infer(problem, readings, ess=100)
    shift.value = 12.0
    with pytest.raises(oed.InputError, match="this one has changed"):
        oed.linearize(problem, 2, given=posterior)
