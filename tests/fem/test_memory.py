"""Limits on memory: reading them, keeping within them, and saying when they are reached."""

import re
import resource
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import psutil
import pytest
from dolfinx import fem
from dolfinx import mesh as meshes
from launching import launch
from models import SELF, WORLD, at_left, clamp, source
from ufl import dx, exp, grad, inner

import oedtoolkit as oed
from oedtoolkit.fem.forms import fields, linear_solver
from oedtoolkit.fem.mesh import domain
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.studies import footprint
from oedtoolkit.parallel import memory
from oedtoolkit.workflows import estimating

GIB = 2**30


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Makes the files of a process that is in the control group `group`."""
    monkeypatch.setattr(memory, "PROCESS", tmp_path)
    for name in memory.LOCAL_RANKS:
        monkeypatch.delenv(name, raising=False)

    def make(kind, group, limits, root="/"):
        controllers = "4:cpu,memory" if kind == "cgroup" else "0:"
        (tmp_path / "cgroup").write_text(f"5:pids:/other\n{controllers}:{group}\n")
        mount = f"40 36 0:36 {root} {tmp_path}/tree rw shared:9 - {kind} cgroup rw\n"
        (tmp_path / "mountinfo").write_text(f"20 1 8:1 / / rw - ext4 /dev/sda rw\n{mount}")
        for folder, limit in limits.items():
            (tmp_path / "tree" / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / "tree" / folder / memory.LIMIT_FILES[kind]).write_text(f"{limit}\n")

    return make


@pytest.mark.parametrize(("kind", "none"), [("cgroup2", "max"), ("cgroup", 2**63 - 4096)])
def test_the_least_limit_above_a_process_is_its_job_s(job, kind, none):
    job(kind, "/slurm/job/task", {"slurm": 2 * GIB, "slurm/job": GIB, "slurm/job/task": none})
    assert memory.allowance().size == GIB
    with pytest.raises(oed.InputError, match=r"about 1\.5 GiB of memory, and this job has 1 GiB"):
        memory.require_memory(1.5 * GIB, "it", "ask for less")
    job(kind, "/free", {"free": none})
    assert "this machine has" in str(memory.allowance())


def test_a_container_s_limit_is_shared_among_its_ranks(job, monkeypatch):
    job("cgroup", "/docker/abc", {".": GIB}, root="/docker/abc")
    assert memory.allowance(ranks=2).size == GIB / 2
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "4(x12),3")
    assert memory.allowance().size == GIB / 4


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_limit_on_addresses_leaves_what_is_not_reserved_yet():
    before, limit = resource.getrlimit(resource.RLIMIT_AS), psutil.Process().memory_info().vms + GIB
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        allowed = memory.allowance()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert allowed.size - memory.in_use() == pytest.approx(GIB, rel=0.02)
    assert "ulimit -v" in str(allowed)


EXHAUSTED = """
import resource
import numpy as np, psutil
from oedtoolkit.cli.terminal import job
from oedtoolkit.io.hdf5 import writing_hdf5

block, room = np.zeros((40, 1000, 1000)), 100 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + room, -1))
with job(), writing_hdf5("study.h5", "study", 1) as file:
    file.create_dataset("block", data=block, fletcher32=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_command_that_runs_out_of_memory_says_so(tmp_path):
    said = launch(sys.executable, "-c", EXHAUSTED, cwd=tmp_path, status=1).stderr
    assert said.startswith("error: memory ran out") and "ulimit -v" in said
    assert "Traceback" not in said and not any(tmp_path.iterdir())


@pytest.mark.parallel
@pytest.mark.parametrize(("copies", "fits"), [(2, False), (4, True)])
def test_check_and_plan_agree_on_what_fits(monkeypatch, copies, fits):
    problem = source(WORLD, n=4, sites=200)
    size = sum(each.nbytes for each in oed.linearize(problem, 16).blocks.values())
    allowed = memory.Allowance(size * (1 + copies), "this job has")
    for module in (memory, estimating):
        monkeypatch.setattr(module, "allowance", lambda ranks=1: allowed)
    for module in (footprint, estimating):
        monkeypatch.setattr(module, "in_use", lambda: size)
    assert {x.name: x.passed for x in oed.check(problem, samples=16)}["plan's memory"] == fits
    with nullcontext() if fits else pytest.raises(oed.InputError, match="16 samples would need"):
        oed.plan(problem, 1, samples=16, verify=False)


def block(comm, options=None, n=13):
    space = fem.functionspace(meshes.create_unit_cube(comm, n, n, n), ("Lagrange", 1))
    pde = oed.PDE(
        space,
        lambda u, m, p: (exp(m) * inner(grad(u), grad(p)) - p) * dx,
        [clamp(space, at_left)],
        petsc_options=options or {},
    )
    sensors = oed.PointSensors([[0.3, 0.4, 0.5], [0.9, 0.8, 0.1]])
    return oed.Problem(pde, oed.Normal(0.0, 0.3), sensors, oed.Noise(0.05))


@pytest.mark.parallel
def test_factors_that_do_not_fit_give_way_to_krylov_or_are_named(monkeypatch):
    expected = oed.linearize(block(WORLD), 2).blocks["gram"]
    monkeypatch.setattr(linear_solver, "in_use", lambda: memory.allowance().size - 2e6)
    with pytest.warns(oed.InputWarning, match="do not fit in memory"):
        study = oed.linearize(block(WORLD), 2)
    assert study.blocks["gram"] == pytest.approx(expected, rel=1e-7)
    assert study.provenance.failed == 0
    with pytest.raises(oed.InputError, match="ran out of memory for a matrix of 2,744 rows"):
        oed.linearize(block(WORLD, {"pc_type": "lu"}), 2)


@pytest.mark.parallel
def test_newton_names_the_lack_of_memory_if_krylov_fails_too(monkeypatch):
    linear = block(WORLD)

    def residual(u, m, p):
        return linear.pde.residual(u, m, p) + u**3 * p * dx

    problem = replace(linear, pde=replace(linear.pde, residual=residual))
    monkeypatch.setattr(linear_solver, "in_use", lambda: memory.allowance().size - 1e6)
    monkeypatch.setitem(linear_solver.KRYLOV, "ksp_max_it", 1)
    with pytest.warns(oed.InputWarning, match="do not fit in memory"):
        for _ in range(2):
            with pytest.raises(oed.InputError, match="ran out of memory"):
                problem.solve()


def test_a_forecast_that_runs_out_of_memory_is_not_a_failed_draw(monkeypatch):
    small = block(SELF, n=3)
    model = replace(small, forecasts={"total": lambda u, m: u * dx}).model()
    values, solution = GoalValues(model, ["total"], ()), model.at(model.prior.mean)

    def starved():
        raise linear_solver.OutOfMemory("as in an experiment that only a forecast needs")

    monkeypatch.setattr(solution, "forecasts", starved)
    with pytest.raises(linear_solver.OutOfMemory):
        values(solution)


STARVED = """
import resource, sys
import psutil
sys.path[:0] = sys.argv[1:]
from test_memory import SELF, block

block(SELF, n=3).solve(m=0.0)
problem = block(SELF, n=34)
room = psutil.Process().memory_info().vms + 70 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
print(problem.solve(m=0.0).x.array.max())
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_failed_allocation_is_not_called_singular(request):
    folders = request.path.parent, request.path.parents[1]
    result = launch(sys.executable, "-c", STARVED, *folders)
    assert "do not fit in memory" in result.stderr
    assert float(result.stdout.split()[-1]) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parallel
def test_random_numbers_do_not_depend_on_how_many_are_held(monkeypatch):
    mesh = meshes.create_unit_square(WORLD, 7, 5)
    expected = fields.cell_noise(mesh, np.random.default_rng(0), 3)
    monkeypatch.setattr(fields, "CELLS_AT_A_TIME", 16)
    assert np.array_equal(fields.cell_noise(mesh, np.random.default_rng(0), 3), expected)


@pytest.mark.parallel
def test_a_large_solid_is_planned_without_gathering_it(monkeypatch, shared_path):
    def planned(comm, **options):
        small = block(comm, n=5)
        prior = oed.MaternPrior(small.pde.space, 0.5, 0.8)
        problem = oed.Problem(small.pde, prior, small.sensors, small.noise)
        return oed.plan(problem, 1, samples=2, verify=False, comm=comm, **options)

    whole = planned(SELF)
    monkeypatch.setattr(domain, "MOST_CELLS", 100)
    monkeypatch.setattr(domain, "SCATTERED", 50)
    monkeypatch.delattr("oedtoolkit.fem.models.discretization.gather_domain")
    alone, shared = planned(SELF), planned(WORLD, out=shared_path)
    assert shared.design.eig == pytest.approx(whole.design.eig)
    assert shared.domain.sizes().sum() / 2 == pytest.approx(6)
    assert np.array_equal(shared.domain.vertices, alone.domain.vertices)
    assert np.array_equal(oed.load(shared_path).domain.cells, alone.domain.cells)


def test_check_scales_what_it_timed_to_the_plan(monkeypatch):
    def estimated(**options):
        return {each.name: each for each in oed.check(block(SELF, n=3), **options)}

    timing = estimated(setup_seconds=7200)["plan's time"].finding
    assert re.fullmatch(r"about 2 h for 128 samples .*; about 2 h if verified", timing)
    ticks = iter(range(0, 1000, 5))
    monkeypatch.setattr(estimating, "time", type("Clock", (), {"perf_counter": ticks.__next__}))
    assert "about 50 min for 600 samples of 5 s" in estimated(samples=600)["plan's time"].finding
    assert estimated()["plan's memory"].passed
    assert not estimated(samples=10**12)["plan's memory"].passed
