"""Maps and variances of a field rest on all of a study's samples."""

from pathlib import Path

import numpy as np
import pytest
from models import SELF

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.design.study import maps
from oedtoolkit.inference import low_rank
from oedtoolkit.parallel.sharing import solved_draw
from oedtoolkit.report.spread import spread_figures

STORED = Path(__file__).parents[1] / "stored"
SAMPLES, STD, LAYOUT = 16, 0.02, [0, 4, 5]


@pytest.fixture(scope="module")
def problem():
    built = oed.problems.subsurface(SELF, n=24, sites=3)
    return oed.Problem(built.pde, built.prior, oed.PointSensors(built.sites.points), oed.Noise(STD))


def variances(model, points, read):
    """The linearised posterior variance at each point, (points, nodes), by dense algebra."""
    prior = model.prior.covariance(np.eye(len(model.prior.mean)))
    found = []
    for point in points:
        jacobian = point.transpose(np.eye(9)[read])
        total = jacobian @ prior @ jacobian.T + STD**2 * np.eye(len(read))
        gain = np.linalg.solve(total, jacobian @ prior)
        found.append(prior.diagonal() - (jacobian @ prior * gain).sum(axis=0))
    return np.array(found)


@pytest.mark.parametrize("most_dense", [0, 1000])
@pytest.mark.parametrize("given", [None, {7: 0.5}])
def test_a_nonlinear_problem_s_saved_map(problem, most_dense, given, monkeypatch, tmp_path):
    monkeypatch.setattr(low_rank, "MOST_DENSE", most_dense)
    posterior = given and oed.infer(problem, given, method="laplace")
    oed.linearize(problem, SAMPLES, given=posterior, comm=SELF).save(tmp_path / "study.h5")
    study, model = oed.load(tmp_path / "study.h5"), problem.model()
    keys = [Key(0, Stream.LINEARIZE, sample) for sample in range(SAMPLES)]
    points = [posterior.solved_draw(key) if given else solved_draw(model, key) for key in keys]
    plan = oed.plan(study, layout=LAYOUT, goal="m")
    at_vertices, read = model.interpolation("m", model.domain.vertices), list(given or [])
    before, after = (variances(model, points, sites) for sites in (read, read + LAYOUT))
    for drawn, exact in zip(plan.uncertainty.fields["m"], (before, after), strict=True):
        assert drawn**2 == pytest.approx(at_vertices @ exact.mean(axis=0), rel=0.004)
    # A few samples would be far off.
    assert after[:4].mean(axis=0) != pytest.approx(after.mean(axis=0), rel=0.04)
    weights = model.prior.fields["m"].weights
    assert plan.design.goal.after**2 == pytest.approx(after.mean(axis=0) @ weights)


def test_the_vertices_kept_from_a_structured_mesh_leave_no_stripes():
    grid = np.indices((144, 144)).reshape(2, -1).T.astype(float)
    fine, _ = maps.mapped_vertices(grid, 900)
    assert len(fine) == len(grid) / 9
    # Every ninth in the grid's own order would leave bands that are 8 wide.
    counts = np.histogram2d(*grid[fine].T, bins=24)[0]
    assert counts.min() >= 1


def test_a_flat_mesh_in_space_with_a_crack_is_interpolated():
    flat = np.random.default_rng(0).random((40, 2))
    points = 5e6 + np.vstack([flat, flat]) @ [[1, 0, 1], [0, 2, 1]]
    fine, coarse = maps.mapped_vertices(points, 5)
    weights = maps.spline_weights(points[coarse], points[fine])
    assert weights @ (points[coarse] - 5e6) == pytest.approx(points[fine] - 5e6, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "mean"),
    [("study-1-field.h5", 2.9456176706203143), ("study-2.h5", 0.31571699653737084)],
)
def test_stored_studies_keep_their_maps(name, mean, tmp_path):
    oed.load(STORED / name).save(tmp_path / name)
    plan = oed.plan(oed.load(tmp_path / name), 2)
    (spread,) = plan.uncertainty.fields.values()
    assert spread.after.mean() == pytest.approx(mean)
    assert spread_figures(plan.study, plan.design, plan.uncertainty)
    if name == "study-2.h5":
        assert plan.domain.regions.names == ["$a_$ / b", "Überlauf"]
