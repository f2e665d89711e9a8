"""Every public verb on a small input and on one ten times the size, in Python and as a command."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import transport
from commands import command_seconds
from dolfinx import fem, mesh
from harness import Report, timed
from mpi4py import MPI
from scipy.stats import qmc

import oedtoolkit as oed

CELLS, SITES, RUNS = (15, 50), (60, 600), (100, 1_000)
SAMPLES, BUDGET, SOLVES, EFFORT = 8, 6, 128, 0.01


class Verb(NamedTuple):
    """A call, and the arguments of the command that does the same, if there is one."""

    name: str
    call: Callable[[], object]
    command: tuple[object, ...] = ()


def build(comm: MPI.Intracomm, n: int = CELLS[0], sites: int = SITES[0]) -> oed.Problem:
    """A solute whose rate of decay is an unknown field. The commands load it from this file."""
    space = fem.functionspace(mesh.create_unit_square(comm, n, n), ("Lagrange", 1))
    inlet = fem.locate_dofs_geometrical(space, lambda x: np.isclose(x[1], 1))
    return oed.Problem(
        oed.PDE(space, transport, bcs=[fem.dirichletbc(1.0, inlet, space)]),
        oed.MaternPrior(space, std=0.7, range=0.5),
        oed.PointSensors(qmc.Halton(2, seed=0).random(sites)),
        oed.Noise(oed.Between(0.03, 0.08), oed.Between(0.02, 0.5)),
    )


def by_mesh(n: int, folder: Path) -> Iterator[Verb]:
    problem, named = build(MPI.COMM_SELF, n), (__file__, "--set", f"n={n}")
    design = oed.optimize(oed.linearize(problem, 2), BUDGET)
    forward = problem.model()
    readings, table = 0.9 * forward.at(forward.prior.mean).readings, folder / "readings.csv"
    oed.write_csv(table, {"id": list(problem.sites.ids), "value": readings.tolist()})
    designing = ("design", *named, "--samples", SAMPLES, "--budget", BUDGET)

    yield Verb("Problem", lambda: build(MPI.COMM_SELF, n))
    yield Verb("check", lambda: oed.check(problem), ("check", *named))
    yield Verb("linearize", lambda: oed.linearize(problem, SAMPLES), (*designing, "--no-verify"))
    yield Verb("linearize at MAP points", lambda: oed.linearize(problem, SAMPLES, at="map"))
    yield Verb(
        "verify",
        lambda: oed.verify(problem, design, samples=SOLVES, method="nested"),
        (*designing, "--verify-samples", SOLVES),
    )
    yield Verb(
        "laplace",
        lambda: oed.laplace(problem, readings).variance(),
        ("infer", *named, "--data", table),
    )
    yield Verb(
        "simulate",
        lambda: oed.simulate(problem, RUNS[0]),
        ("simulate", *named, "--samples", RUNS[0], "--out", folder / "runs.h5", "--force"),
    )


def by_candidates(sites: int, folder: Path) -> Iterator[Verb]:
    problem, saved = build(MPI.COMM_SELF, sites=sites), folder / "study.h5"
    study, layout = oed.linearize(problem, SAMPLES), list(range(BUDGET))
    study.save(saved)
    yield Verb("linearize", lambda: oed.linearize(problem, SAMPLES))
    yield Verb("load", lambda: oed.load(saved))
    yield Verb(
        "optimize", lambda: oed.optimize(study, BUDGET), ("design", saved, "--budget", BUDGET)
    )
    yield Verb(
        "evaluate",
        lambda: oed.evaluate(study, layout),
        ("evaluate", saved, "--sites", ",".join(map(str, layout))),
    )


def by_runs(runs: int, folder: Path) -> Iterator[Verb]:
    # With one unknown rate, only the state needs a network, which keeps the training short.
    field, saved = build(MPI.COMM_SELF), folder / "runs.h5"
    problem = oed.Problem(field.pde, oed.Normal(0.0, 0.7), field.sensors, field.noise)
    dataset = oed.simulate(problem, runs, points=64)
    dataset.save(saved)
    options = ("--code-size", 2, "--effort", EFFORT, "--device", "cpu")
    yield Verb("simulate", lambda: oed.simulate(problem, runs, points=64))
    yield Verb("load", lambda: oed.load(saved))
    yield Verb(
        "train",
        lambda: oed.train(dataset, code_size=2, effort=EFFORT, device="cpu"),
        ("train", saved, *options, "--out", folder / "model.safetensors", "--force"),
    )


def growth(
    report: Report, title: str, verbs: Callable[[int, Path], Iterator[Verb]], sizes: tuple[int, int]
) -> None:
    """One table. A call is timed twice on the small input, as the first may compile or import."""
    columns = ("Small", "Large", "Growth")
    report.table(f"{title} (CPU seconds)", "Verb", *columns, "Command", *columns)
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        pairs = zip(verbs(sizes[0], Path(one)), verbs(sizes[1], Path(other)), strict=True)
        for small, large in pairs:
            calls = _cells(timed(small.call, repeats=2)[0], timed(large.call)[0])
            commands = ["", "", "", ""]
            if small.command:
                seconds = (command_seconds(*verb.command)[1] for verb in (small, large))
                flags = [flag for flag in small.command if flag == "--no-verify"]
                commands = [" ".join(map(str, [small.command[0], *flags])), *_cells(*seconds)]
            report.row(small.name, *calls, *commands)


def _cells(small: float, large: float) -> list[str]:
    return [f"{small:.3g}", f"{large:.3g}", f"{large / small:.1f}×"]


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"  # For the commands.
    results = Report(__file__)
    results.targets("Start-up")
    results.at_most("`oed --help`", 0.3, command_seconds("--help", repeats=5)[0], " s")
    few, many = ((n + 1) ** 2 for n in CELLS)
    growth(results, f"A mesh of {few:,} nodes, then {many:,}", by_mesh, CELLS)
    growth(results, f"{SITES[0]} candidates, then {SITES[1]}", by_candidates, SITES)
    growth(results, f"{RUNS[0]} runs, then {RUNS[1]:,}", by_runs, RUNS)
