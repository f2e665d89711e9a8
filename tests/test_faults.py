"""Each test causes a fault that a batch job can meet."""

import json
import os
import resource
import signal
import subprocess
import time

import models
import numpy as np
import pytest
from launching import ENVIRONMENT, ROOT, launch

import oedtoolkit as oed

TESTS = {"PYTHONPATH": str(ROOT / "tests")}
# Each solve is slowed down while a file named "slow" exists, and is counted in a log.
SLOW = """
import os, time, models
from oedtoolkit.fem.models.model import FemModel

def at(self, parameter, solve=FemModel.at):
    with open("solves", "a") as log:
        log.write(".")
    time.sleep(0.2 * os.path.exists("slow"))
    return solve(self, parameter)

def build(comm):
    FemModel.at = at
    return models.advection(comm, n=3)
"""


def start(*command, cwd, **variables):
    arguments, environment = list(map(str, command)), ENVIRONMENT | TESTS | variables
    return subprocess.Popen(arguments, cwd=cwd, env=environment, start_new_session=True)


def kill_when(job, folder, pattern, how):
    while not any(folder.glob(pattern)):
        assert job.poll() is None
        time.sleep(0.01)
    os.killpg(job.pid, how)
    job.wait()


@pytest.mark.parametrize(
    ("command", "how", "ranks"),
    [("design", signal.SIGKILL, 2), ("design", signal.SIGTERM, 1), ("simulate", signal.SIGKILL, 2)],
)
def test_a_killed_job_resumes_on_any_rank_count(tmp_path, monkeypatch, command, how, ranks):
    (tmp_path / "own.py").write_text(SLOW)
    (tmp_path / "slow").touch()
    extra = ["--budget", 2, "--no-verify"] if command == "design" else []
    arguments = ["oed", command, "own.py", "--samples", 60, "--out", "out", *extra]
    kill_when(start(*arguments, cwd=tmp_path), tmp_path, "**/part-*.h5", how)
    (tmp_path / "slow").unlink()

    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", TESTS["PYTHONPATH"])
    assert "different seed" in launch(*arguments, "--seed", 1, cwd=tmp_path, status=1).stderr
    (tmp_path / "solves").unlink()
    launch(*arguments, ranks=ranks, cwd=tmp_path)
    assert len((tmp_path / "solves").read_text()) < 60
    assert not any(tmp_path.glob("**/part-*"))
    if command == "design":
        whole = oed.linearize(models.advection(n=3), 60).blocks["gram"]
        assert oed.load(tmp_path / "out" / "study.h5").blocks["gram"] == pytest.approx(whole)
    else:
        whole = oed.simulate(models.advection(n=3), 60)
        assert oed.load(tmp_path / "out").state.values == pytest.approx(whole.state.values)


@pytest.mark.parametrize("verb", [oed.linearize, oed.simulate])
def test_another_problem_s_checkpoint_is_refused(tmp_path, verb):
    problem = models.source()
    verb(problem, 2, checkpoint=tmp_path)
    wider = oed.MaternPrior(problem.pde.space, std=2.01, range=0.4, mean=lambda x: 1 + x[0])
    with pytest.raises(oed.InputError, match="different prior"):
        verb(
            oed.Problem(problem.pde, wider, problem.sensors, problem.noise), 2, checkpoint=tmp_path
        )


def test_a_refused_checkpoint_names_only_what_was_changed(tmp_path):
    oed.linearize(models.source(), 2, checkpoint=tmp_path)
    with pytest.raises(oed.InputError, match="different seed and kind of point to linearise at:"):
        oed.linearize(models.source(), 2, seed=1, at="map", checkpoint=tmp_path)
    with pytest.raises(oed.InputError, match="different mesh:"):
        oed.linearize(models.source(n=7), 2, checkpoint=tmp_path)
    with pytest.raises(oed.InputError, match="different noise:"):
        oed.linearize(models.source(noise=oed.Noise(0.3)), 2, checkpoint=tmp_path)


@pytest.mark.parametrize(("name", "remedy"), [("part-*", "that file"), ("identity*", "the check")])
def test_a_checkpoint_that_is_cut_short_names_the_remedy(tmp_path, name, remedy):
    oed.linearize(models.source(), 2, checkpoint=tmp_path)
    os.truncate(next(tmp_path.glob(name)), 500)
    with pytest.raises(oed.InputError, match=f"is damaged.*Delete {remedy}"):
        oed.linearize(models.source(), 2, checkpoint=tmp_path)


def test_a_full_disk_leaves_the_earlier_result_whole(tmp_path):
    oed.linearize(models.source(), 1).save(tmp_path / "study.h5")
    before, larger = (tmp_path / "study.h5").read_bytes(), oed.linearize(models.source(), 64)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            larger.save(tmp_path / "study.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["study.h5"]
    assert (tmp_path / "study.h5").read_bytes() == before


def test_an_error_in_one_rank_s_callback_ends_a_script(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(
        "import models, oedtoolkit as oed\n"
        "base = models.source()\n"
        "sensors = oed.PointSensors([[0.5, 0.5]], lambda u, m: 1 / (1 - models.WORLD.rank) * u)\n"
        "oed.linearize(oed.Problem(base.pde, base.prior, sensors, base.noise))\n"
    )
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", TESTS["PYTHONPATH"])
    result = launch("python", "script.py", ranks=2, cwd=tmp_path, status=1)
    assert result.stderr.count("ZeroDivisionError") == 1


@pytest.mark.slow
def test_many_ranks_start_on_a_cache_that_a_kill_left_half_compiled(tmp_path, monkeypatch):
    arguments = ["oed", "design", "subsurface", "--set", "n=4", "--samples", 2, "--no-verify"]
    monkeypatch.setitem(ENVIRONMENT, "XDG_CACHE_HOME", str(tmp_path))
    kill_when(start(*arguments, cwd=tmp_path), tmp_path, "fenics/**/*.c", signal.SIGKILL)
    assert not any(tmp_path.glob("fenics/**/*.cached"))
    launch(*arguments, "--out", "out", ranks=3, cwd=tmp_path)  # More ranks than samples, too.
    assert len(json.loads((tmp_path / "out" / "design.json").read_text())["ids"]) == 8


@pytest.mark.parametrize("verb", [oed.linearize, oed.simulate])
def test_what_cannot_fit_in_memory_is_refused_with_its_size(verb):
    with pytest.raises(oed.InputError, match=r"need about [\d,]+ GiB"):
        verb(models.source(), 10**11)


def test_stored_files_of_the_present_formats_open():
    stored = ROOT / "tests" / "stored"
    expected = json.loads((stored / "expected.json").read_text())
    study, dataset, model = (oed.load(stored / name) for name in expected)
    assert oed.evaluate(study, [0, 1]).eig == pytest.approx(expected["study-1.h5"])
    assert dataset.readings.sum() == pytest.approx(expected["dataset-1.h5"])
    found = model.eig(np.array([[-1.0], [1.0]]), oed.Noise(0.5))
    assert found == pytest.approx(expected["surrogate-1.safetensors"], abs=0.1)
