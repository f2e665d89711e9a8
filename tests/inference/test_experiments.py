"""Readings from some of a problem's experiments, against the closed forms of a linear problem."""

from collections import Counter

import models
import numpy as np
import pytest
import ufl
from dolfinx import fem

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
    # The test of the Laplace approximation looks at every experiment's state.
    assert solved["idle"] == solved["next"] == 65 * (method == "auto") < solved["read"]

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
