import json

import models
import numpy as np
import pytest
from launching import launch
from surrogates import RESTING, exact_eig, linear_surrogate, on_map

import oedtoolkit as oed

NOISE, READ = oed.Noise(0.2), on_map([[0.1, 0.1]])
GRID = on_map(np.indices((21, 21)).reshape(2, -1).T / 20)


def added(points):
    """The exact gain of more sensors, which in a linear problem does not depend on the readings."""
    return exact_eig(np.vstack([READ, points]), NOISE) - exact_eig(READ, NOISE)


@pytest.fixture(scope="module")
def posterior():
    return linear_surrogate().condition(READ, [RESTING], NOISE)


@pytest.mark.parametrize("method", ["gradient", "bayesian"])
def test_the_next_sensor_anywhere_is_as_good_as_the_best_on_a_fine_grid(posterior, method):
    design = oed.next_sensors(posterior, NOISE, method=method)
    assert added(design.points) > 0.97 * max(added(point[None]) for point in GRID)
    assert design.eig == pytest.approx(added(design.points), abs=0.15)


def test_a_batch_s_second_sensor_is_the_best_beside_its_first(posterior):
    first, second = oed.next_sensors(posterior, NOISE, budget=2).points
    assert added([first, second]) > 0.97 * max(added([first, point]) for point in GRID)


def test_a_laplace_posterior_needs_candidates():
    with pytest.raises(oed.InputError, match="give candidate sites"):
        oed.next_sensors(oed.laplace(models.source(), [0.1], sites=[0]), NOISE)


def test_the_command_adds_to_readings_with_a_model(tmp_path):
    points = np.vstack([READ, on_map(models.scattered(6, 2))])
    linear_surrogate().save(tmp_path / "model.safetensors")
    oed.write_csv(
        tmp_path / "sites.csv", {"id": list("abcdefg"), "x": points[:, 0], "y": points[:, 1]}
    )
    (tmp_path / "data.csv").write_text("id,value_1,value_2\na,290,0\n")
    request = ["--sites", "sites.csv", "--data", "data.csv", "--noise", 0.2, "--budget", 1]
    launch("oed", "design", "model.safetensors", *request, "--out", "next", cwd=tmp_path)
    design = json.loads((tmp_path / "next" / "design.json").read_text())
    assert design["given"] == [0]
    assert added(design["points"]) > 0.97 * max(added(point[None]) for point in points[1:])
    assert design["eig"] == pytest.approx(added(design["points"]), abs=0.15)
