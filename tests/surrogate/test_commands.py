"""The manual's examples, from a black box to a design, where FEniCSx cannot be imported."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from launching import FENICSX, ROOT, launch, without
from surrogates import RESTING, exact_posterior, on_map, response
from typer.testing import CliRunner

import oedtoolkit as oed
from oedtoolkit.cli import app
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.surrogate.domain import Domain


def example(language, number=0):
    page = (ROOT / "docs" / "surrogate.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[number]


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


# Each `oed` line runs in this one process, since importing torch takes longer than most commands.
SHELL = """
import shlex, subprocess
from oedtoolkit.cli import app

for line in sys.argv[1].splitlines():
    program, *arguments = shlex.split(line)
    if program == "oed":
        assert not app(arguments, standalone_mode=False), line
    else:
        subprocess.run(line, shell=True, check=True)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    without(FENICSX, example("python") + SHELL, example("sh"), cwd=folder)
    return folder


def test_the_manual_s_design_and_posterior_are_the_simulator_s(folder):
    rng = np.random.default_rng(1)
    decay = rng.uniform(0.5, 3.0, 200_000)
    readings = rng.normal(2.0, 0.3, (len(decay), 1)) * np.exp(-decay[:, None] * [0.0, 0.6])
    noise = NoiseModel(oed.Sites([0.0, 0.6]), oed.Noise(0.05))
    design, evaluation, posterior = (
        json.loads((folder / name).read_text())
        for name in ("design/design.json", "evaluation/design.json", "posterior/posterior.json")
    )
    assert design["ids"] == evaluation["ids"] == ["source", "field"]
    exact = oed.evaluate(MonteCarloEig.from_readings(readings, noise), [0, 1]).eig
    assert [design["eig"], evaluation["eig"]] == pytest.approx([exact, exact], abs=0.15)
    weights = np.exp(-(((readings - [2.1, 0.85]) / 0.05) ** 2).sum(axis=1) / 2)
    expected = {
        "mean": np.average(decay, weights=weights),
        "std": np.cov(decay, aweights=weights) ** 0.5,
    }
    ends = np.quantile(decay, [0.05, 0.95], weights=weights, method="inverted_cdf")
    found = posterior["unknowns"]["decay"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.025)
    assert [found["lower"], found["upper"]] == pytest.approx(ends, abs=0.05)
    assert not list(folder.glob("*.checkpoint"))


def test_the_manual_s_surrogate_of_a_problem_agrees_with_real_solves():
    pytest.importorskip("dolfinx")
    exec(example("python", 1), names := {"oed": oed})
    quick, exact = (names[each].parameter("a") for each in ("quick", "exact"))
    assert np.ravel(quick) == pytest.approx(np.ravel(exact), abs=0.3 * exact.std.item())
    assert names["plan"].verified.goal and not names["plan"].contradicted


def test_vector_readings_at_map_coordinates(linear, tmp_path):
    points = on_map([[0.5, 0.1], [0.1, 0.9], [0.9, 0.8]])
    first, second = (RESTING + response(points) @ [0.8, -0.5, 1.0]).T
    sites, data, model = (tmp_path / name for name in ("sites.csv", "data.csv", "model"))
    oed.write_csv(sites, {"id": list("abc"), "easting": points[:, 0], "northing": points[:, 1]})
    oed.write_csv(data, {"id": list("cba"), "value_1": first[::-1], "value_2": second[::-1]})
    linear.save(model)
    run(
        "infer",
        "--surrogate",
        model,
        "--data",
        data,
        "--sites",
        sites,
        "--noise",
        0.05,
        "--out",
        tmp_path,
    )
    unknowns = json.loads((tmp_path / "posterior.json").read_text())["unknowns"]
    assert [unknowns[f"load[{n}]"]["mean"] for n in (0, 1)] == pytest.approx([11.6, 9.0], abs=0.15)
    fields = oed.read_table(tmp_path / "fields.csv").numbers(["x", "y", "state[0] mean"])
    truth = RESTING[0] + response(fields[:, :2])[:, 0] @ [0.8, -0.5, 1.0]
    np.testing.assert_allclose(fields[:, 2], truth, atol=0.1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("design model.safetensors --budget 2 --noise 0.1", "--sites"),
        ("design model.safetensors --budget 2 --sites sites.csv", "--noise"),
        ("design model.safetensors --budget 1 --sites far.csv --noise 0.1", "'far' at [2.5]"),
        ("design model.safetensors --budget 2 --sites sites.csv --at map", "--at cannot"),
        ("design bvp --sites sites.csv", "only a surrogate"),
        ("infer --data readings.csv", "--surrogate"),
        ("train runs.h5 --out model.safetensors", "--force"),
        ("train runs.h5 --out other --code-size many", "needs a whole number"),
        ("train sites.csv --out other", "not written by oedtoolkit"),
    ],
)
def test_bad_commands_name_their_cause(folder, monkeypatch, command, message):
    monkeypatch.chdir(folder)
    (folder / "far.csv").write_text("id,x\nnear,1\nfar,2.5\n")
    assert message in run(*command.split(), status=1)


@pytest.mark.slow
def test_the_driver_designs_for_a_built_in_problem(tmp_path):
    pytest.importorskip("dolfinx")
    options = ["--samples", 200, "--effort", 0.03, "--out", tmp_path]
    shown = launch("python", ROOT / "drivers" / "train_surrogate.py", "bvp", *options).stdout
    assert "estimate of EIG" in shown
    assert len(oed.load(tmp_path / "bvp-200.safetensors").sites) == 41


@pytest.fixture
def surveyed(linear, monkeypatch):
    """A surrogate with its own three sites, of which the first is by far the most precise."""
    # These tests do not read the maps, which take most of the command's time.
    triangle = Simplices(on_map([[0.2, 0.2], [0.8, 0.2], [0.5, 0.8]]), np.array([[0, 1, 2]]))
    monkeypatch.setattr(Domain, "mesh", lambda domain: triangle)
    sites = oed.Sites(on_map([[0.5, 0.1], [0.1, 0.9], [0.9, 0.8]]), list("abc"), widths=2)
    return replace(linear, sites=sites, noise=oed.Noise([0.03, 3.0, 1.0]))


def load_of(points, readings, std):
    mean, covariance = exact_posterior(points, readings, oed.Noise(std))
    return pytest.approx(
        np.ravel([10 + 2 * mean[:2], 2 * covariance.diagonal()[:2] ** 0.5]), abs=0.2
    )


def inferred(folder, model, columns, *options):
    model.save(folder / "model")
    oed.write_csv(folder / "data.csv", columns)
    run(
        "infer",
        "--surrogate",
        folder / "model",
        "--data",
        folder / "data.csv",
        *options,
        "--out",
        folder,
    )
    unknowns = json.loads((folder / "posterior.json").read_text())["unknowns"]
    return [unknowns[f"load[{n}]"][moment] for moment in ("mean", "std") for n in (0, 1)]


@pytest.mark.parametrize("rows", [[2, 1, 0], [1, 0]])
def test_each_reading_keeps_its_own_site_s_noise_in_any_order(surveyed, tmp_path, rows):
    points = surveyed.sites.points[rows]
    readings = RESTING + response(points) @ [0.8, -0.5, 1.0]
    expected = load_of(points, readings, np.array([0.03, 3.0, 1.0])[rows])
    columns = {"id": ["abc"[row] for row in rows], "u_x": readings[:, 0], "u_y": readings[:, 1]}
    assert inferred(tmp_path, surveyed, columns) == expected
    assert np.ravel(surveyed.condition(points, readings).parameter("load")) == expected
    with pytest.raises(oed.InputError, match="no noise"):
        surveyed.condition(points + 1.0, readings)


@pytest.mark.parametrize("axes", [("x_utm", "y_utm"), ("Easting (m)", "Northing (m)")])
def test_readings_are_taken_at_their_own_coordinates(surveyed, tmp_path, axes):
    points = on_map([[0.9, 0.1], [0.4, 0.9]])
    readings = RESTING + response(points) @ [0.8, -0.5, 1.0]
    columns = {"id": list("ab"), **dict(zip(axes, points.T, strict=True))}
    columns |= {"head": readings[:, 0], "flow": readings[:, 1]}
    assert inferred(tmp_path, surveyed, columns, "--noise", 0.05) == load_of(points, readings, 0.05)
