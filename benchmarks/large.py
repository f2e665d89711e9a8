"""A design for a 3-D field of a million unknowns on two ranks, and the cost of its parts.

Also the time to the first sample at 40³ beside release 0.1.0's, and the error and the cost of the
prior's variance on a distorted mesh. --first-sample and --variance run those alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
from dolfinx import fem, mesh
from harness import ROOT, Report, on_ranks, peak_gigabytes, released
from mpi4py import MPI
from ufl import dx, exp, grad, inner

import oedtoolkit as oed

RANKS, SAMPLES, GRID, BUDGET, PROBES = 2, 2, (4, 4, 2), 8, 48
WORLD = MPI.COMM_WORLD


class Clock:
    """The slowest rank's wall and CPU seconds between marks."""

    def __init__(self) -> None:
        self.parts: dict[str, list[float]] = {}
        self._last = self._now()

    def mark(self, part: str) -> None:
        """End a part. Collective."""
        before, self._last = self._last, self._now()
        self.parts[part] = np.max(WORLD.allgather(self._last - before), axis=0).tolist()
        if WORLD.rank == 0:
            print(
                f"{part}: {self.parts[part][0]:.1f} s, {peak_gigabytes():.1f} GB", file=sys.stderr
            )

    @staticmethod
    def _now() -> np.ndarray:
        WORLD.barrier()
        return np.array([time.perf_counter(), time.process_time()])


def cube(cells: int, distorted: bool = False) -> fem.FunctionSpace:
    """Linear elements. A `distorted` mesh is graded, and its inner nodes are moved about."""
    domain = mesh.create_unit_cube(WORLD, *[cells] * 3)
    if distorted:
        x = domain.geometry.x
        x += 0.2 / cells * np.sin(900 * x[:, [1, 2, 0]] ** 2 + 700 * x) * (x * (1 - x) > 1e-9)
        x **= 1.5
    return fem.functionspace(domain, ("Lagrange", 1))


def leaky_block(cells: int, clock: Clock, distorted: bool = False) -> oed.Problem:
    """Flow through a block that leaks everywhere. Release 0.1.0 can build it too."""
    space = cube(cells, distorted)
    clock.mark("The mesh")
    prior = oed.MaternPrior(space, std=1.0, range=max(0.5, 3 / cells))
    clock.mark("The prior and its variance")
    top = fem.locate_dofs_geometrical(space, lambda x: np.isclose(x[2], 1))
    problem = oed.Problem(
        oed.PDE(
            space,
            lambda u, m, p: (exp(m) * inner(grad(u), grad(p)) + 3 * u * p) * dx(degree=2),
            bcs=[fem.dirichletbc(1.0, top, space)],
        ),
        prior,
        oed.PointSensors((np.indices(GRID).reshape(3, -1).T + 0.5) / GRID),
        oed.Noise(oed.Between(0.02, 0.06), oed.Between(0.02, 1.0)),
    )
    clock.mark("Forms and sensors")
    return problem


def worst_error(prior: oed.MaternPrior) -> float:
    """The largest error in percent of a unit standard deviation, by solves at random nodes."""
    rng, units = np.random.default_rng(WORLD.rank), np.zeros((PROBES, len(prior.mean)))
    for row in range(WORLD.rank, PROBES, WORLD.size):
        units[row, rng.integers(units.shape[1])] = 1.0
    return 100 * float(np.abs(np.sqrt(prior.gram(units).diagonal()) - 1).max())


def plan(cells: int, clock: Clock) -> dict[str, float]:
    problem = leaky_block(cells, clock)

    def progress(task: str, done: int, total: int) -> None:
        if task == "prior draws":
            clock.mark(f"Sample {done}" if done else "The checkpoint's identity, and the maps")

    with tempfile.TemporaryDirectory() as folder:
        out = WORLD.bcast(folder)
        made = oed.plan(problem, BUDGET, samples=SAMPLES, verify=False, out=out, progress=progress)
        clock.mark("The search, the files and the report")
    memory = WORLD.allreduce(peak_gigabytes(), MPI.MAX)
    return {"memory": memory, "eig": made.design.eig, "error": worst_error(problem.prior)}


def first_sample(cells: int, clock: Clock, distorted: bool = False) -> dict[str, float]:
    oed.linearize(leaky_block(cells, clock, distorted), 1)
    clock.mark("The first sample")
    return {}


def first_distorted(cells: int, clock: Clock) -> dict[str, float]:
    return first_sample(cells, clock, distorted=True)


def variance(cells: int, clock: Clock) -> dict[str, float]:
    prior = oed.MaternPrior(cube(cells, distorted=True), std=1.0, range=max(0.3, 3 / cells))
    clock.mark("The prior")
    return {"memory": WORLD.allreduce(peak_gigabytes(), MPI.MAX), "error": worst_error(prior)}


JOBS = {job.__name__: job for job in (plan, first_sample, first_distorted, variance)}


def measure(job: str, cells: int) -> None:
    """Print a job's figures as JSON. Collective."""
    JOBS[job](4, Clock())  # Compiles the forms.
    figures = JOBS[job](cells, clock := Clock())
    wall, cpu = np.sum(list(clock.parts.values()), axis=0)
    if WORLD.rank == 0:
        print(json.dumps(figures | {"parts": clock.parts, "wall": wall, "cpu": cpu}))


def measured(job: str, cells: int) -> Any:
    return on_ranks(RANKS, __file__, f"--cells={cells}", f"--measure={job}")


def report_plan(report: Report, cells: int) -> None:
    found = measured("plan", cells)
    report.targets(f"{BUDGET} of {np.prod(GRID)} sensors in a cube that {RANKS} ranks share")
    report.at_least("Unknown parameters", 1_000_000, (cells + 1) ** 3)
    report.at_most("Wall time", 1_200, found["wall"], " s")
    report.note("CPU time a rank", found["cpu"], " s")
    report.at_most("Peak memory a rank", 10, found["memory"], " GB")
    report.at_most(f"Error of the prior's std at {PROBES} nodes", 2, found["error"], "%")
    report.note("The design's estimated EIG", found["eig"], " nats")
    report.table("The job's parts", "Part", "Wall seconds", "CPU seconds a rank")
    for part, seconds in found["parts"].items():
        report.row(part, *(f"{each:.3g}" for each in seconds))


def before_and_now(job: str) -> list[float]:
    """A job's CPU seconds at 40³ on one rank, in release 0.1.0 and in this checkout."""
    command, seconds = [sys.executable, __file__, "--cells=40", f"--measure={job}"], []
    with released() as release:
        for package in (release, ROOT):
            environment = dict(os.environ, PYTHONPATH=str(package), OMP_NUM_THREADS="1")
            printed = subprocess.check_output(command, env=environment, text=True)
            seconds.append(json.loads(printed.splitlines()[-1])["cpu"])
    return seconds


def report_first_sample(report: Report) -> None:
    report.targets("From the mesh to the first sample at 40³, on one rank")
    before, now = before_and_now("first_sample")
    report.note("Release 0.1.0", before, " CPU s")
    report.note("Now", now, " CPU s")
    report.at_least("Times as soon", 3, before / now)
    before, now = before_and_now("first_distorted")
    report.note("Release 0.1.0, on a distorted mesh", before, " CPU s")
    report.note("Now, on a distorted mesh", now, " CPU s")


def report_variance(report: Report, sizes: list[int]) -> None:
    columns = "Nodes", "Wall seconds", "CPU seconds a rank", "GB a rank", "Largest error, %"
    report.table(f"A prior on a graded, distorted cube that {RANKS} ranks share", *columns)
    for cells in sizes:
        found = measured("variance", cells)
        figures = (f"{found[name]:.3g}" for name in ("wall", "cpu", "memory", "error"))
        report.row(f"{(cells + 1) ** 3:,}", *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=99, help="along each edge")
    parser.add_argument("--first-sample", action="store_true", help="only that comparison")
    parser.add_argument("--variance", type=int, nargs="+", metavar="CELLS", help="only that table")
    parser.add_argument("--measure", choices=JOBS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        measure(given.measure, given.cells)
    elif given.variance:
        report_variance(Report(__file__), given.variance)
    else:
        report_first_sample(report := Report(__file__))
        if not given.first_sample:
            report_plan(report, given.cells)
            report_variance(report, [given.cells // 2])
