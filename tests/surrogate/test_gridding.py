"""Runs that each have their own points."""

import numpy as np
import pytest
import torch

import oedtoolkit as oed
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding import gridding
from oedtoolkit.surrogate.trainer import Trainer

NORMALS = np.random.default_rng(1).standard_normal((200, 2))


def field(x):
    return NORMALS[:, :1] * np.sin(4 * x) + NORMALS[:, 1:] * x


def runs_at(x):
    return oed.Dataset.from_arrays(NORMALS, x, field(x))


@pytest.mark.parametrize(("count", "trains", "most"), [(30, False, 0.01), (4, True, 0.2)])
def test_only_sparse_runs_need_an_inr_and_the_stated_error_is_the_real_one(count, trains, most):
    dataset, tasks = runs_at(np.random.default_rng(0).random((200, count))), []
    trainer = Trainer(torch.device("cpu"), 0, 0.2, lambda *task: tasks.append(task))
    domain = Domain(dataset.outline, dataset.margin)
    found = gridding.gridded("state", dataset.state, 160, domain, None, trainer)
    error = np.std(found.values[..., 0] - field(found.points.T))
    assert bool(tasks) == trains and error < most
    assert error / 3 < np.sqrt(np.mean(found.errors**2)) < 3 * error


def test_no_spline_reaches_far_beyond_a_run_s_points_or_misses_a_tolerance():
    x = np.random.default_rng(0).random((200, 30))
    assert gridding._by_splines(runs_at(x).state, 160, 1e-3)
    assert not gridding._by_splines(runs_at(x).state, 160, 1e-9)
    x[7] /= 2
    assert not gridding._by_splines(runs_at(x).state, 160, None)
