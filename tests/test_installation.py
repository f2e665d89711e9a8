"""What a partial install can do and says, the Makefile's set-up, and the batch script."""

import os
import pickle
import shutil
import signal
import subprocess
import time

import pytest
from launching import COMMAND, ENVIRONMENT, FENICSX, ROOT, launch, without
from studies import random_study

import oedtoolkit as oed


def test_a_saved_study_needs_neither_engine(tmp_path):
    random_study(0).save(tmp_path / "study.h5")
    arguments = ["design", "study.h5", "--budget", "2", "--out", "again"]
    without([*FENICSX, "torch", "safetensors", "bayes_opt"], COMMAND, *arguments, cwd=tmp_path)
    assert (tmp_path / "again" / "design.json").exists()


def test_the_surrogate_needs_no_fenicsx():
    without(FENICSX, "import oedtoolkit as oed; oed.train, oed.Surrogate, oed.Dataset, oed.load")


def test_a_problem_without_fenicsx_says_what_to_install():
    [line] = without(FENICSX, COMMAND, "design", "subsurface", status=1).stderr.splitlines()
    assert line.startswith("error: ") and "fenics-dolfinx" in line


def test_training_without_torch_says_what_to_install(tmp_path):
    launch("oed", "simulate", "bvp", "--samples", "4", "--out", "pairs.h5", cwd=tmp_path)
    arguments = ["train", "pairs.h5", "--out", "model"]
    [line] = without(["torch"], COMMAND, *arguments, cwd=tmp_path, status=1).stderr.splitlines()
    assert line.startswith("error: ") and "pip install torch" in line


def fail_to_import(monkeypatch, package):
    def load(name):
        raise ModuleNotFoundError(name=package)

    monkeypatch.setattr(oed, "_load", load)
    with pytest.raises(ImportError) as caught:
        oed.__getattr__("Problem")
    return caught.value


@pytest.mark.parametrize("package", [*FENICSX, "torch", "safetensors", "bayes_opt"])
def test_a_missing_package_is_our_error_on_any_rank(monkeypatch, package):
    error = pickle.loads(pickle.dumps(fail_to_import(monkeypatch, package)))
    assert isinstance(error, oed.OEDError) and str(error).startswith(f"{package} is not installed")


@pytest.mark.parametrize("package", ["dolfinx.graph", "something_else"])
def test_other_import_errors_are_left_alone(monkeypatch, package):
    assert not isinstance(fail_to_import(monkeypatch, package), oed.OEDError)


def test_make_refuses_a_path_with_a_space(tmp_path):
    (tmp_path / "my work").mkdir()
    shutil.copy(ROOT / "Makefile", tmp_path / "my work")
    assert "without spaces" in launch("make", "env", cwd=tmp_path / "my work", status=2).stderr


@pytest.fixture
def batch(tmp_path):
    """Starts the batch script, with stand-ins for Slurm's commands."""
    stand_ins = {
        "srun": 'while [[ $1 == --* ]]; do shift; done; touch started; exec ${INSTEAD:-"$@"}',
        "scontrol": 'echo "$@" > asked',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def start(*arguments, **variables):
        return subprocess.Popen(
            ["bash", ROOT / "drivers" / "design.slurm", *arguments],
            cwd=tmp_path,
            env=ENVIRONMENT | {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}"} | variables,
            start_new_session=True,
        )

    return start


def test_only_a_restarted_job_replaces_results(batch, tmp_path):
    random_study(0).save(tmp_path / "study.h5")
    result = tmp_path / "my results" / "design.json"
    result.parent.mkdir()
    result.write_text("earlier")
    arguments = ["study.h5", "--budget", "2", "--out", "my results"]
    assert batch(*arguments).wait(200) == 1
    assert result.read_text() == "earlier"
    assert batch(*arguments, SLURM_RESTART_COUNT="1").wait(200) == 0
    assert "indices" in result.read_text()


def test_a_job_with_nowhere_to_write_is_refused(batch, tmp_path):
    assert batch("subsurface").wait(200) == 2
    assert not (tmp_path / "started").exists()


def test_a_job_near_its_time_limit_requeues_itself(batch, tmp_path):
    job = batch("subsurface", "--out=results", INSTEAD="sleep 100", SLURM_JOB_ID="42")
    try:
        while not (tmp_path / "started").exists() and job.poll() is None:
            time.sleep(0.02)
        job.send_signal(signal.SIGUSR1)
        job.wait(30)
    finally:
        os.killpg(job.pid, signal.SIGKILL)
    assert (tmp_path / "asked").read_text() == "requeue 42\n"
