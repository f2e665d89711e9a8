"""The batch script, launchers that MPI cannot talk to, and file systems with poor locks."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import h5py
import meshio
import numpy as np
import pytest
import ufl
from dolfinx import fem, jit
from dolfinx import mesh as dmesh
from launching import ENVIRONMENT, ROOT, launch
from models import SELF
from studies import random_study

import oedtoolkit as oed
from oedtoolkit.fem.forms.compiling import compile_expression, compile_form
from oedtoolkit.io.files import replacing
from oedtoolkit.parallel import launcher

STAND_INS = {
    "srun": """
        echo "$@" >> started
        while [[ $1 == --* ]]; do shift; done
        if [[ $1 == oed && $INSTEAD ]]; then eval "$INSTEAD"; else "$@"; fi
    """,
    "scontrol": 'echo "$@" > asked; exit ${DENIED:-0}',
}


@pytest.fixture
def batch(tmp_path):
    """Starts the batch script, with stand-ins for Slurm's commands."""
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    jobs = []

    def start(*arguments, **variables):
        command = ["bash", ROOT / "drivers" / "design.slurm", *arguments]
        variables |= {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}", "SLURM_JOB_ID": "42"}
        environment = ENVIRONMENT | variables
        jobs.append(subprocess.Popen(command, cwd=tmp_path, env=environment, process_group=0))
        return jobs[-1]

    yield start
    for job in jobs:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)


def test_a_restart_leaves_the_results_of_another_job(batch, tmp_path):
    random_study(0).save(tmp_path / "study.h5")
    result = tmp_path / "my results" / "design.json"
    result.parent.mkdir()
    result.write_text("earlier")
    arguments = ["study.h5", "--budget", "2", "--out", "my results"]
    assert batch(*arguments, SLURM_RESTART_COUNT="1").wait(200) == 1
    assert result.read_text() == "earlier"


def test_a_job_that_was_stopped_as_it_finished_ends_well(batch, tmp_path):
    random_study(0).save(tmp_path / "study.h5")
    arguments = ["study.h5", "--budget", "2", "--out", "a"]
    assert batch(*arguments, INSTEAD='"$@"; exit 143').wait(200) == 143
    assert batch(*arguments, INSTEAD="false", SLURM_RESTART_COUNT="1").wait(30) == 0
    assert (tmp_path / "a" / "report.html").exists() and not any(tmp_path.glob("a/.*"))


@pytest.mark.parametrize("arguments", [[], ["--out"], ["--out="], ["--set", "a=b --out c"]])
def test_a_job_with_nowhere_to_write_is_refused(batch, tmp_path, arguments):
    assert batch("subsurface", *arguments).wait(200) == 2
    assert not (tmp_path / "started").exists()


def test_the_environment_s_mpich_is_started_through_pmi2(batch, tmp_path):
    assert batch("subsurface", "--out=a", INSTEAD="true", SLURM_MPI_TYPE="pmix").wait(30) == 0
    assert (tmp_path / "started").read_text().startswith("--mpi=pmi2 ")


def test_each_task_gets_the_cores_that_the_job_asked_for(batch):
    given = "[[ $SRUN_CPUS_PER_TASK == 4 && $OMP_NUM_THREADS == 4 ]]"
    assert batch("subsurface", "--out=a", INSTEAD=given, SLURM_CPUS_PER_TASK="4").wait(30) == 0


def test_each_restart_runs_in_a_step_of_another_number(batch, tmp_path):
    assert batch("subsurface", "--out=a", INSTEAD="true", SLURM_RESTART_COUNT="3").wait(30) == 0
    steps = (tmp_path / "started").read_text().splitlines()
    assert ["oed design" in step for step in steps] == [False, False, False, True]


@pytest.mark.parametrize(
    ("restarts", "written", "denied", "requeued"),
    [
        (0, "identity.h5", 0, True),
        (0, "identity.h5", 1, False),
        (1, "identity.h5", 0, False),
        (1, "part-new.h5", 0, True),
        (7, "search/part-new.h5", 0, True),
        (1, "part-old.h5", 0, False),
        (1, "part-training.safetensors", 0, True),
        (50, "part-new.h5", 0, False),
    ],
)
def test_a_job_near_its_time_limit_requeues_only_while_it_gains(
    batch, tmp_path, restarts, written, denied, requeued
):
    (tmp_path / "my [results]" / "checkpoint" / "search").mkdir(parents=True)
    for name, content in {"part-old.h5": "\n", "part-training.safetensors": ""}.items():
        (tmp_path / "my [results]" / "checkpoint" / name).write_text(content)
    work = f"echo > 'my [results]/checkpoint/{written}'; touch working"
    job = batch(
        "subsurface",
        "--out=my [results]",
        INSTEAD=f"{work}; until [[ -e finish ]]; do sleep 0.02; done; exit 5",
        SLURM_RESTART_COUNT=str(restarts),
        DENIED=str(denied),
    )
    while not (tmp_path / "working").exists() and job.poll() is None:
        time.sleep(0.02)
    job.send_signal(signal.SIGUSR1)
    if requeued:
        assert job.wait(30) == 0 and (tmp_path / "asked").read_text() == "requeue 42\n"
    else:  # It runs on, and ends as the design does.
        time.sleep(0.1)
        (tmp_path / "finish").touch()
        assert job.wait(30) == 5 and (tmp_path / "asked").exists() == bool(denied)


@pytest.mark.parametrize(
    ("variables", "refused"),
    [
        ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0", True),
        ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_PTY_PORT=1", True),
        ("PMI_SIZE=4 PMI_RANK=0", True),
        ("OMPI_COMM_WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1", True),
        ("SLURM_NTASKS=8 SLURM_PROCID=0", False),  # A batch script's own shell.
        ("SLURM_STEP_NUM_TASKS=1", False),
        ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 SLURM_PTY_PORT=1", False),
        ("SLURM_STEP_NUM_TASKS=2 PMI_SIZE=1 PMI_RANK=0", False),
    ],
)
@pytest.mark.parametrize("has_mpi4py", [True, False])
def test_tasks_that_mpi_has_not_joined_are_refused(monkeypatch, variables, refused, has_mpi4py):
    monkeypatch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
    if not has_mpi4py:
        monkeypatch.setattr(launcher, "find_spec", lambda name: None)
    if refused:
        with pytest.raises(SystemExit, match="MPI counts 1" if has_mpi4py else "need mpi4py"):
            launcher.launched_world()
    else:
        world = launcher.launched_world()
        assert world is None or world.size == 1


@pytest.mark.parametrize(
    "command",
    [
        ["oed", "design", "subsurface", "--out", "out"],
        [sys.executable, "-c", "import oedtoolkit as oed; oed.Problem"],
    ],
)
def test_a_lone_task_of_several_stops_before_any_work(tmp_path, monkeypatch, command):
    monkeypatch.setitem(ENVIRONMENT, "SLURM_STEP_NUM_TASKS", "2")
    [line] = launch(*command, cwd=tmp_path, status=1).stderr.splitlines()
    assert "started 2 tasks, but MPI counts 1" in line and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("variables", "network"),
    [
        ("PMI_SIZE=4 MPI_LOCALNRANKS=2", "ofi"),
        ("PMI_SIZE=4 SLURM_STEP_NUM_NODES=2", "ofi"),
        ("PMI_SIZE=4 MPI_LOCALNRANKS=4 SLURM_STEP_NUM_NODES=2", None),
        ("PMI_SIZE=4 SLURM_STEP_NUM_NODES=1", None),
        ("PMI_SIZE=4 MPI_LOCALNRANKS=2 MPIR_CVAR_CH4_NETMOD=ucx", "ucx"),
    ],
)
def test_only_a_job_on_several_machines_has_its_network_chosen(monkeypatch, variables, network):
    monkeypatch.setattr(os, "environ", dict(each.split("=") for each in variables.split()))
    monkeypatch.delitem(sys.modules, "mpi4py.MPI")
    launcher.choose_network()
    assert os.environ.get(launcher.NETWORK) == network


def test_a_network_that_can_no_longer_be_chosen_is_named(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PMI_RANK": "0", "SLURM_STEP_NUM_NODES": "2"})
    with pytest.warns(oed.InputWarning, match="import oedtoolkit first"):
        launcher.choose_network()


def test_a_study_opens_where_hdf5_can_take_no_lock(tmp_path):
    (study := random_study(0)).save(path := tmp_path / "study.h5")
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="lock"):
            h5py.File(path, "r")
        assert np.array_equal(oed.load(path).blocks["gram"], study.blocks["gram"])
    with h5py.File(path, "r"):
        assert np.array_equal(oed.load(path).blocks["gram"], study.blocks["gram"])


@pytest.mark.parametrize("suffix", ["xdmf", "exo", "med", "cgns"])
def test_a_mesh_opens_where_hdf5_can_take_no_lock(tmp_path, suffix):
    corners = np.vstack([np.zeros(3), np.eye(3)])
    meshio.write(path := tmp_path / f"a.{suffix}", meshio.Mesh(corners, {"tetra": [range(4)]}))
    with (path.with_suffix(".h5") if suffix == "xdmf" else path).open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        nodes = oed.read_mesh(path, SELF).mesh.geometry.x
    assert sorted(nodes.tolist()) == sorted(corners.tolist())


def test_a_mesh_opens_while_its_arrays_are_open_too(tmp_path):
    corners = np.vstack([np.zeros(3), np.eye(3)])
    meshio.write(tmp_path / "a.xdmf", meshio.Mesh(corners, {"tetra": [range(4)]}))
    with h5py.File(tmp_path / "a.h5", "r"):
        nodes = oed.read_mesh(tmp_path / "a.xdmf", SELF).mesh.geometry.x
    assert sorted(nodes.tolist()) == sorted(corners.tolist())


def test_a_file_is_synced_through_a_handle_that_may_write(tmp_path, monkeypatch):
    modes = []
    monkeypatch.setattr(os, "fsync", lambda fd: modes.append(fcntl.fcntl(fd, fcntl.F_GETFL)))
    with replacing(tmp_path / "a") as scratch:
        scratch.write_text("kept")
    assert [mode & os.O_ACCMODE for mode in modes] == [os.O_RDWR]
    assert (tmp_path / "a").read_text() == "kept"


@pytest.fixture
def interval(tmp_path, monkeypatch):
    """A mesh of the unit interval, with an empty cache of compiled code."""
    monkeypatch.setattr(jit, "_load_options", lambda: ({"cache_dir": tmp_path}, {}))
    return dmesh.create_unit_interval(SELF, 1)


def test_two_nodes_with_no_common_lock_compile_one_form_at_once(interval, tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    def overtaken(*arguments, compile=jit.ffcx_jit):
        """The other node starts and finishes before this one's code is in place."""
        monkeypatch.setattr(jit, "ffcx_jit", compile)
        code = compile(*arguments)
        forms.append(compile_form(x * x * ufl.dx))
        return code

    x, forms = ufl.SpatialCoordinate(interval)[0], []
    monkeypatch.setattr(fcntl, "flock", no_locks)
    monkeypatch.setattr(jit, "ffcx_jit", overtaken)
    forms.append(compile_form(x * x * ufl.dx))
    assert [fem.assemble_scalar(form) for form in forms] == pytest.approx([1 / 3, 1 / 3])
    [entry] = (tmp_path / "oedtoolkit").iterdir()
    assert [path.name for path in entry.glob("*.c")] == [f"libffcx_forms_{entry.name}.c"]


def test_an_expression_is_compiled_once(interval, tmp_path):
    field = fem.Function(fem.functionspace(interval, ("P", 1)))
    compile_expression(field, np.array([[0.25]]))
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    compile_expression(field, np.array([[0.25]]))
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    [entry] = (tmp_path / "oedtoolkit").iterdir()
    assert [path.name for path in entry.glob("*.c")] == [f"libffcx_expressions_{entry.name}.c"]
