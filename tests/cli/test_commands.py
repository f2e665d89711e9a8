import json
import runpy
from xml.etree import ElementTree

import numpy as np
import pytest
from launching import ROOT, launch
from models import SELF
from typer.testing import CliRunner

import oedtoolkit as oed
from oedtoolkit.cli import app

SMALL = ["subsurface", "--set", "n=8", "--samples", "5", "--budget", "4", "--seed", "3"]
SMALL += ["--verify-samples", "128"]
OWN = """
import models, oedtoolkit as oed

def build(comm, x=0.5, broken_rank=None):
    from mpi4py import MPI
    if MPI.COMM_WORLD.rank == broken_rank:
        raise RuntimeError("only here")
    base = models.source(comm)
    points = [[x, 0.5], [0.2, 0.2], [0.7, 0.3]]
    sensors = oed.PointSensors(points, ids=["007", "=1+1", "[b]$x_$"])
    return oed.Problem(base.pde, base.prior, sensors, base.noise)
"""


def run(*arguments, status=0):
    result = CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result.output


def read(folder, name="design.json"):
    return json.loads((folder / name).read_text())


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "models.py").symlink_to(ROOT / "tests" / "models.py")
    return tmp_path / "own.py"


@pytest.fixture(scope="module")
def designed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("design")
    run("design", *SMALL, "--out", folder)
    return folder


@pytest.mark.parametrize(
    ("ranks", "per_solve"), [(2, 1), (3, 1), pytest.param(2, 2, marks=pytest.mark.slow)]
)
def test_any_split_of_ranks_gives_the_same_design(designed, tmp_path, ranks, per_solve):
    result = launch(
        "oed", "design", *SMALL, "--ranks-per-solve", per_solve, "--out", tmp_path, ranks=ranks
    )
    assert result.stdout.count("Wrote the results") == 1
    assert read(tmp_path)["indices"] == read(designed)["indices"]
    assert read(tmp_path)["eig"] == pytest.approx(read(designed)["eig"], rel=1e-8)


@pytest.mark.parametrize(("ranks", "per_solve"), [(3, 3), (4, 2)])
@pytest.mark.slow
def test_a_mesh_on_three_ranks_or_in_two_groups_gives_the_serial_design(
    designed, tmp_path, ranks, per_solve
):
    # With more ranks than cores every message waits for the scheduler, so these solve little.
    split = ["--ranks-per-solve", per_solve, "--no-verify"]
    launch("oed", "design", *SMALL, *split, "--out", tmp_path, ranks=ranks)
    serial = oed.optimize(oed.load(designed / "study.h5"), 4, seed=3)
    assert read(tmp_path)["indices"] == serial.indices
    assert read(tmp_path)["eig"] == pytest.approx(serial.eig, rel=1e-8)


def test_a_saved_study_is_redesigned_without_fenicsx_or_torch(designed, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['dolfinx', 'petsc4py', 'mpi4py', 'torch']));"
        "sys.modules['scipy.stats'] = None;"  # It is slow to load.
        "from oedtoolkit.cli import main; main()"
    )
    launch(
        "python", "-c", script, "design", designed / "study.h5", "--budget", 4, "--out", tmp_path
    )
    assert read(tmp_path)["eig"] == pytest.approx(
        oed.optimize(oed.load(designed / "study.h5"), 4).eig
    )


def test_evaluate_takes_ids_or_a_table(designed, tmp_path):
    ids = ",".join(read(designed)["ids"])
    for name, sites in [("listed", ids), ("table", designed / "design.csv")]:
        run("evaluate", designed / "study.h5", "--sites", sites, "--out", tmp_path / name)
        assert read(tmp_path / name)["eig"] == pytest.approx(read(designed)["eig"])


def test_results_are_not_replaced_unasked(designed):
    before = (designed / "design.json").read_bytes()
    output = run("design", designed / "study.h5", "--budget", 2, "--out", designed, status=1)
    assert "--force" in output
    assert (designed / "design.json").read_bytes() == before


@pytest.mark.parametrize("method", ["nested", "importance"])
def test_the_verified_range_comes_first_and_holds_a_linear_gain(own, tmp_path, method):
    options = ["--budget", 2, "--samples", 1, "--noise", 0.1, "--out", tmp_path]
    output = run("design", own, *options, *["--importance"] * (method == "importance"))
    found = read(tmp_path)["verified"]
    assert found["method"] == method
    assert 0 < found["lower"] <= read(tmp_path)["eig"] <= found["upper"]
    span = f"{found['lower']:.2f} to {found['upper']:.2f} nats"
    assert output.index(span) < output.index("the engine's estimate")
    assert span in (tmp_path / "report.html").read_text()
    assert "± nan" not in output


def test_what_was_not_verified_says_so(designed):
    saved = [designed / "study.h5", "--budget", 2]
    for arguments in (saved, [*SMALL, "--no-verify"]):
        output = run("design", *arguments)
        assert "not verified" in output
        assert "forward solves" not in output
    assert "--importance needs" in run("design", *saved, "--importance", status=1)


def test_readings_in_hand_a_goal_and_a_cap_are_verified_together(own, tmp_path):
    (tmp_path / "data.csv").write_text("id,value\n007,0.11\n")
    options = ["--budget", 1, "--samples", 1, "--data", tmp_path / "data.csv", "--goal", "m"]
    output = run("design", own, *options, "--max-solves", 600, "--out", tmp_path / "plan")
    found = read(tmp_path / "plan")
    assert "Verified standard deviation of m" in output and found["verified"]["solves"] <= 600
    lower, upper, _ = found["verified"]["goal"].values()
    assert lower <= found["goal"]["after"] <= upper
    again = run("verify", own, "--design", tmp_path / "plan", "--max-solves", 600)
    assert f"{lower:.2f} to {upper:.2f}" in again


def test_raw_simulations_give_the_gain_and_leave_a_study_alone(own, tmp_path):
    (tmp_path / "study.h5").write_text("earlier")
    options = ["--budget", 2, "--noise", 0.03, "--no-verify", "--out", tmp_path]
    run("design", own, "--engine", "simulation", "--samples", 512, *options)
    found, study = read(tmp_path), oed.linearize(runpy.run_path(own)["build"](SELF), 1)
    exact = oed.evaluate(study, found["indices"], noise=oed.Noise(0.03)).eig
    assert abs(found["eig"] - exact) < 4 * found["std_error"] < exact / 3
    assert (tmp_path / "study.h5").read_text() == "earlier"


def test_ids_stay_text(own, tmp_path):
    options = ["--budget", 3, "--samples", 1, "--no-verify"]
    output = run("design", own, *options, "--out", tmp_path / "out")
    assert "[b]$x_$" in output
    assert read(tmp_path / "out")["ids"] == ["007", "=1+1", "[b]$x_$"]
    assert "'=1+1" in (tmp_path / "out" / "design.csv").read_text()


def test_infer_writes_the_posterior_of_a_subset(own, tmp_path):
    (tmp_path / "data.csv").write_text("Heads\nID;Value\n=1+1;0,04\n\n007;0,11\n")
    run("infer", own, "--data", tmp_path / "data.csv", "--out", tmp_path, "--samples", 2)
    problem = runpy.run_path(own)["build"](SELF)
    posterior = oed.laplace(problem, [0.11, 0.04], sites=[0, 1])
    assert read(tmp_path, "posterior.json")["cost"] == pytest.approx(posterior.cost)
    (piece,) = (tmp_path / "paraview").glob("*.vtu")
    arrays = {a.get("Name"): a.text for a in ElementTree.parse(piece).iterfind(".//PointData/")}
    assert {"mean", "std", "sample_0", "sample_1"} <= set(arrays)
    std = np.array(arrays["std"].split(), dtype=float)
    assert np.sort(std**2) == pytest.approx(np.sort(posterior.variance().x.array))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--budget", 4], "budget of 4 sensors is more than the 3"),
        (["--budget", 1, "--set", "x=1.25"], "outside the mesh: '007' (by 0.25)"),
        (["--budget", 1, "--set", "y=1"], "Its settings are: x, broken_rank"),
        (["--budget", 1, "--noise", "-0.1"], "must be positive"),
        (["--budget", 1, "--at", "posterior"], "'prior', 'map'"),
        (["--budget", 1, "--ranks-per-solve", 2], "does not divide"),
        (["--budget", 1, "--no-verify", "--importance"], "--importance needs"),
        (["--budget", 1, "--values", "head"], "--values goes with --data"),
        (["--budget", 1, "--engine", "simulation", "--at", "map"], "need the adjoint engine"),
        ([], "--budget"),
    ],
)
def test_bad_requests_give_a_cause_and_no_design(own, tmp_path, arguments, cause):
    assert cause in run("design", own, *arguments, "--out", tmp_path / "out", status=1)
    assert list(tmp_path.glob("out/*")) == []


@pytest.mark.parametrize(
    ("setting", "cause"), [("x=2", "outside"), ("broken_rank=1", "Error: only here")]
)
def test_an_error_on_all_ranks_or_on_one_ends_the_job_and_is_printed_once(own, setting, cause):
    result = launch("oed", "design", own, "--budget", 1, "--set", setting, ranks=2, status=1)
    assert result.stderr.count(cause) == 1


def test_check_fails_on_a_problem_that_cannot_be_solved(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import models\n"
        "def build(comm):\n"
        "    return models.source(comm, petsc_options={'pc_type': 'none', 'ksp_max_it': 1})\n"
    )
    assert "FAILED" in run("check", tmp_path / "stuck.py", status=1)
    assert "FAILED" not in run("check", "bvp")


def test_several_goals_take_weights_or_the_worst(tmp_path):
    study = oed.linearize(oed.problems.bvp(n=8), 4)
    study.save(path := tmp_path / "study.h5")
    for flags, asked in [
        (["--goal", "a=9", "--goal", "b"], {"goal": {"a": 9, "b": 1}}),
        (
            ["--goal", "a", "--goal", "b", "--combine", "worst"],
            {"goal": ["a", "b"], "combine": "worst"},
        ),
    ]:
        printed = " ".join(run("design", path, "--budget", 2, *flags).split())
        assert oed.optimize(study, 2, **asked).goal.sentence() in printed
    assert "more than once" in run("design", path, "--budget=2", "--goal=a", "--goal=a=2", status=1)
