import models
import numpy as np
import pytest
from models import SELF, WORLD, whole

import oedtoolkit as oed

pytestmark = pytest.mark.parallel


def test_records_are_the_solutions_at_their_own_points():
    mesh_of = oed.problems.bvp(WORLD)
    everything = oed.Problem(mesh_of.pde, mesh_of.prior, mesh_of.sensors, mesh_of.noise)
    dataset = oed.simulate(everything, 4, seed=2)
    assert dataset.reads_state
    assert dataset.state.is_shared
    assert np.diff(np.unique([-1, 1, *dataset.state.points[0, :, 0]])).max() < 0.035
    assert dataset.parameters["a_error"] == pytest.approx(0.3 * dataset.origin.normals["a_error"])
    for sample in range(4):
        u = everything.solve(**{name: x[sample, 0] for name, x in dataset.parameters.items()})
        assert dataset.state.values[sample] == pytest.approx(whole(u, dataset.state.points[sample]))
        assert dataset.readings[sample] == pytest.approx(whole(u, dataset.sites.points)[:, 0])


def test_darcy_records_its_coefficient_as_a_function():
    dataset = oed.simulate(oed.problems.darcy(WORLD, n=4), 3, points=50)
    assert list(dataset.parameters) == ["log_kappa"]
    field = dataset.parameters["log_kappa"]
    for points, values in zip(field.points, field.values, strict=True):
        x, y = np.cos(np.pi * points.T)
        fit, misfit, *_ = np.linalg.lstsq(np.c_[x, y, x * y], values[:, 0] + 2.25)
        assert misfit < 1e-20
        assert fit[2] == pytest.approx(-fit[0] * fit[1] / 2.25)


def test_a_dataset_does_not_depend_on_the_ranks(shared_path):
    alone = oed.simulate(models.everything(SELF), 3, points=20, comm=SELF)
    assert not alone.reads_state
    for comm in (SELF, WORLD):
        oed.simulate(models.everything(comm), 3, points=20).save(shared_path / f"{WORLD.rank}.h5")
        shared = oed.load(shared_path / f"{WORLD.rank}.h5")
        assert shared.readings == pytest.approx(alone.readings)
        assert shared.parameters["k"].values == pytest.approx(alone.parameters["k"].values)
        assert shared.parameters["wind"] == pytest.approx(alone.parameters["wind"])
