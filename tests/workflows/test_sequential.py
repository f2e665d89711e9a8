import json
from dataclasses import replace
from itertools import combinations

import models
import numpy as np
import pytest
from launching import launch
from studies import dense_eig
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


def two_kinds(noise):
    base = models.source(n=6)
    sensors = {
        "head": oed.PointSensors(models.scattered(7, 2), ids=range(1, 8)),
        "slope": oed.PointSensors(models.scattered(2, 2, 1), lambda u, m: u.dx(0), ids="ab"),
    }
    return replace(base, sensors=sensors, noise={"head": noise, "slope": oed.Noise(0.2)})


@pytest.mark.parametrize("noise", [oed.Noise(0.01), oed.Noise(0.01, 0.6)])
@pytest.mark.parametrize("form", ["own", "plain", "points"])
def test_after_laplace_the_next_sensors_are_free_and_add_what_they_should(noise, form):
    as_points = form == "points"
    problem, read = two_kinds(noise), [6, 7, 1]
    study, sites = oed.linearize(problem, 1), problem.sites

    def gain(new):
        return dense_eig(study, [*read, *new], study.noise) - dense_eig(study, read, study.noise)

    free = [0, 2, 3, 4, 5] + [8] * (not as_points)
    barred = max(free, key=lambda site: gain([site]))
    sites.terms.forbidden[barred] = True
    posterior = oed.laplace(problem, {"7": 0.1, "a": 0.0, "2": 0.05})
    given = (noise, sites.points[:7]) if as_points else (problem.noise, sites)
    if form == "plain":
        given = (problem.noise, oed.Sites(sites.points, sites.ids))
    free.remove(barred)
    for budget in (2, len(free)):
        design = oed.next_sensors(posterior, given[0], budget, sites=given[1])
        best = max(combinations(free, budget), key=gain)
        assert (design.indices, design.eig) == (list(best), pytest.approx(gain(best)))
    with pytest.raises(oed.InputError, match="more than the"):
        oed.next_sensors(posterior, given[0], len(free) + 1, sites=given[1])


def test_new_places_share_the_old_readings_noise():
    problem = models.source(n=6, noise=oed.Noise(0.01, 0.6))
    study, sites = oed.linearize(problem, 1), problem.sites
    old = replace(problem, sensors=oed.PointSensors(sites.points[:3]))
    criterion = oed.laplace(old, [0.1, 0.1, 0.1]).criterion(sites.points[3:], problem.noise)
    both, before = (dense_eig(study, range(count), study.noise) for count in (5, 3))
    assert oed.evaluate(criterion, [0, 1]).eig == pytest.approx(both - before)


def test_a_gain_over_readings_is_never_verified_as_one_over_the_prior():
    problem, noise = models.source(n=4), oed.Noise(0.01)
    design = oed.next_sensors(oed.laplace(problem, {0: 0.1}), noise, sites=problem.sites)
    found, alone = (oed.verify(problem, each, noise=noise) for each in (design, design.ids))
    assert found.lower <= design.eig <= found.upper < alone.lower


def test_a_surrogate_neither_reads_a_site_twice_nor_takes_correlated_noise_as_new(posterior):
    sites = oed.Sites(np.vstack([READ, READ + 0.01]), ["old", "new"])
    assert oed.next_sensors(posterior, NOISE, sites=sites).ids == ["new"]
    correlated = oed.Noise(0.2, 10.0)
    sharing = linear_surrogate().condition(READ, [RESTING], correlated)
    added = exact_eig(sites.points, correlated) - exact_eig(READ, correlated)
    assert oed.next_sensors(sharing, correlated, sites=sites).eig == pytest.approx(added, abs=0.03)
