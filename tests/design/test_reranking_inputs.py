import models
import pytest

import oedtoolkit as oed


def test_a_plan_for_other_sites_is_not_re_ranked():
    problem = models.source(n=4)
    sensors = oed.PointSensors(1 - problem.sites.points)
    moved = oed.Problem(problem.pde, problem.prior, sensors, problem.noise)
    plan = oed.plan(oed.linearize(moved, 1), 2)
    with pytest.raises(oed.InputError, match=r"the plan has other sites.* the problem's"):
        oed.rerank(problem, plan, samples=128)
