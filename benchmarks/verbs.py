"""Every public verb on a small input and on one ten times the size, in Python and as a command.

    python benchmarks/verbs.py [SECTION ...]

With no argument it runs all the sections, which are named in `SECTIONS`.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np
import verb_cases
from commands import command_seconds
from dolfinx import fem
from harness import Report, timed
from mpi4py import MPI
from verb_cases import fin, river, survey, write_pest, write_site

import oedtoolkit as oed
from oedtoolkit.core.progress import silent

SAMPLES, BUDGET, SOLVES, RUNS, EFFORT = 8, 4, 128, 100, 0.01


class Verb:
    """A call, and the arguments of the command that does the same, if there is one.

    A command also writes its files, in the folder of its section.
    """

    def __init__(self, name: str, call: Callable[[], Any], *command: object) -> None:
        self.name, self.call, self.command = name, call, command
        self.result: Any = None


type Verbs = Iterator[Verb]


def named(case: str, **settings: int) -> tuple[str, ...]:
    """The arguments that name a problem."""
    flags = (f"--set={name}={value}" for name, value in {"case": case, **settings}.items())
    return verb_cases.__file__, *flags


def on_a_problem(build: Callable[[], oed.Problem], source: tuple[str, ...]) -> Verbs:
    yield (built := Verb("Problem", build))
    problem, few = built.result, ("--samples", SAMPLES)
    yield Verb("Problem.solve", problem.solve)
    yield Verb("check", lambda: oed.check(problem), "check", *source)
    yield Verb("linearize", lambda: oed.linearize(problem, SAMPLES))
    yield Verb('linearize(at="map")', lambda: oed.linearize(problem, 2, at="map"))
    yield (
        planned := Verb(
            "plan(verify=False)",
            lambda: oed.plan(problem, BUDGET, samples=SAMPLES, verify=False),
            *("design", *source, *few, "--budget", BUDGET, "--no-verify", "--out", "plan"),
        )
    )
    plan, ids = planned.result, planned.result.design.ids
    yield Verb(
        "verify",
        lambda: oed.verify(problem, plan, max_solves=SOLVES, method="nested"),
        *("verify", *source, "--design", "plan", "--max-solves", SOLVES, "--method", "nested"),
    )
    yield Verb("rerank", lambda: oed.rerank(problem, plan, samples=SOLVES))
    yield Verb("write_report", lambda: oed.write_report(plan, "report.html"))
    yield (truth := Verb("draw_truth", lambda: oed.draw_truth(problem, ids)))
    oed.write_csv("readings.csv", (read := truth.result.readings).columns())
    density = oed.log_posterior(problem, read)
    yield Verb("log_posterior", lambda: density.value_and_gradient(truth.result.z))
    yield Verb("laplace", lambda: oed.laplace(problem, read).summary)
    yield (
        inferred := Verb(
            "infer",
            lambda: oed.infer(problem, read, ess=100, progress=silent),
            *("infer", *source, "--data", "readings.csv", "--ess", 100, "--out", "posterior"),
        )
    )
    posterior, points = inferred.result, problem.sites.points
    yield Verb("plot", lambda: oed.plot(posterior).savefig("posterior.png"))
    yield Verb("to_arviz", lambda: oed.to_arviz(posterior, points, draws=RUNS))
    yield Verb(
        "next_sensors", lambda: oed.next_sensors(posterior, problem.noise, sites=problem.sites)
    )
    yield Verb(
        "simulate",
        lambda: oed.simulate(problem, RUNS),
        *("simulate", *source, "--samples", RUNS, "--out", "runs.h5"),
    )


def steady(n: int) -> Verbs:
    return on_a_problem(lambda: fin(MPI.COMM_SELF, n), named("fin", n=n))


def transient(steps: int) -> Verbs:
    return on_a_problem(lambda: river(MPI.COMM_SELF, steps), named("river", steps=steps))


def on_a_source(source: Any, goal: str, *file: object) -> Verbs:
    """The searches that need no PDE. `file` has the arguments that name the source."""
    layout = list(source.sites.ids[:BUDGET])
    yield Verb("optimize", lambda: oed.optimize(source, BUDGET))
    yield Verb("optimize(goal=)", lambda: oed.optimize(source, BUDGET, goal=goal))
    yield Verb("evaluate", lambda: oed.evaluate(source, layout, goal=goal))
    yield Verb("rank", lambda: oed.rank(source, goal=goal))
    yield (
        planned := Verb(
            "plan(goal=)",
            lambda: oed.plan(source, BUDGET, goal=goal),
            *("design", *file, "--goal", goal, "--budget", BUDGET, "--out", "plan"),
        )
    )
    yield Verb(
        "plan(layout=)",
        lambda: oed.plan(source, layout=layout, goal=goal),
        *("evaluate", *file, "--goal", goal, "--sites", ",".join(layout)),
    )
    yield Verb("Plan.save", lambda: planned.result.save("saved"))
    yield Verb("load, a plan", lambda: oed.load("saved"))


def study(sites: int) -> Verbs:
    problem = fin(MPI.COMM_SELF, sites=sites)
    yield (made := Verb("linearize", lambda: oed.linearize(problem, SAMPLES)))
    yield Verb("Study.save", lambda: made.result.save("study.h5"))
    yield from on_a_source(made.result, "heat", "study.h5")


def pest(stations: int) -> Verbs:
    write_pest(Path("case.pst"), case := survey(stations, 2_000))
    yield Verb(
        "Study.from_jacobians",
        lambda: oed.Study.from_jacobians(
            case.jacobian, 1.0, case.points, 0.1, forecasts={"mass": case.mass}
        ),
    )
    yield (read := Verb("read_pest", lambda: oed.read_pest("case.pst", 0.1)))
    yield from on_a_source(read.result, "mass", "case.pst", "--noise", 0.1)


def ensemble(members: int) -> Verbs:
    case = survey(100, 500)
    density = np.exp(0.3 * np.random.default_rng(0).standard_normal((members, 500)))
    readings, mass = density @ case.jacobian.T, {"mass": density @ case.mass}
    oed.write_csv("runs.csv", dict(zip(case.ids, readings.T, strict=True)) | mass)
    yield Verb(
        "Ensemble.from_arrays",
        lambda: oed.Ensemble.from_arrays(readings, case.ids, 0.1, forecasts=mass),
    )
    yield (
        read := Verb(
            "read_ensemble", lambda: oed.read_ensemble("runs.csv", 0.1, forecasts=["mass"])
        )
    )
    yield from on_a_source(read.result, "mass", "runs.csv", "--noise", 0.1)


def surrogate(runs: int) -> Verbs:
    problem = fin(MPI.COMM_SELF, sites=12)
    yield (simulated := Verb("simulate", lambda: oed.simulate(problem, runs)))
    simulated.result.save("runs.h5")
    yield Verb("load, a dataset", lambda: oed.load("runs.h5"))
    yield (
        trained := Verb(
            "train",
            lambda: oed.train(simulated.result, effort=EFFORT, device="cpu"),
            *("train", "runs.h5", "--effort", EFFORT, "--device", "cpu", "--out", "model"),
        )
    )
    model, read = trained.result, oed.draw_truth(problem, range(BUDGET)).readings
    oed.write_csv("readings.csv", read.columns())
    yield Verb("Surrogate.sample", lambda: model.sample(1000).state(problem.sites.points))
    yield Verb("Surrogate.eig", lambda: model.eig(problem.sites.points[:BUDGET], oed.Noise(0.03)))
    yield (
        inferred := Verb(
            "infer",
            lambda: oed.infer(model, read),
            *("infer", "--surrogate", "model", "--data", "readings.csv", "--out", "posterior"),
        )
    )
    yield Verb("next_sensors", lambda: oed.next_sensors(inferred.result, oed.Noise(0.03)))
    yield Verb("plan", lambda: oed.plan(model, 2), "design", "model", "--budget", 2)
    small = {"samples": SAMPLES, "simulations": runs, "referee_samples": 1500, "random_designs": 3}
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in small.items())
    yield Verb(
        "compare",
        lambda: oed.compare(problem, 2, surrogate=model, **small),
        *("compare", *named("fin", sites=12), "--budget", 2, "--surrogate", "model", *flags),
    )


def meshes(n: int) -> Verbs:
    write_site(Path(), n)
    yield (read := Verb("read_mesh", lambda: oed.read_mesh("site.msh")))
    site, space = read.result, fem.functionspace(read.result.mesh, ("Lagrange", 1))
    yield Verb("read_raster", lambda: oed.read_raster("rain.asc", space))
    yield Verb("candidates", lambda: oed.candidates(site, 10 * n))
    yield Verb("MaternPrior", lambda: oed.MaternPrior(space, 1.0, 0.3).variance())
    yield Verb("Zones", lambda: oed.Zones(site, dict.fromkeys([1, 2, 3, 4], oed.Normal(0, 1))))


def tables(rows: int) -> Verbs:
    x, y, cost, value = 1000 * np.random.default_rng(0).random((4, rows))
    ids = [f"W{number}" for number in range(rows)]
    columns = {"id": ids, "x": x + 5e5, "y": y + 4e6, "cost": cost}
    oed.write_csv("readings.csv", {"id": ids, "value": value})
    yield Verb("write_csv", lambda: oed.write_csv("sites.csv", columns))
    yield Verb("write_json", lambda: oed.write_json("sites.json", columns))
    yield Verb("read_table", lambda: oed.read_table("sites.csv"))
    yield (read := Verb("read_sites", lambda: oed.read_sites("sites.csv")))
    sites = read.result
    yield Verb("read_constraints", lambda: oed.read_constraints("sites.csv", sites))
    yield Verb("read_readings", lambda: oed.read_readings("readings.csv", sites))
    yield Verb("Constraints", lambda: oed.Constraints(sites, 9, min_spacing=5).allows(ids[:9]))
    yield Verb("write_gis", lambda: oed.write_gis("sites.gpkg", sites, "EPSG:32615"))


# Each one's two sizes, and its title.
SECTIONS = {
    steady: (8, 27, "A steady PDE on 153 nodes, then 1,540"),
    transient: (30, 300, "A transient PDE with 30 steps, then 300, read at every third"),
    study: (100, 1_000, "A study with 100 candidates, then 1,000"),
    pest: (200, 2_000, "A PEST case with 200 candidates, then 2,000"),
    ensemble: (300, 3_000, "An ensemble of 300 members, then 3,000"),
    surrogate: (200, 2_000, "A surrogate of 200 runs, then 2,000"),
    meshes: (70, 222, "A mesh of 10,000 cells, then 100,000"),
    tables: (10_000, 100_000, "A table of 10,000 rows, then 100,000"),
}


def measured(verbs: Verbs, commands: bool = True) -> Iterator[tuple[Verb, float, float | None]]:
    """Each verb's CPU seconds, then its command's. They run in a folder of their own."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for verb in verbs:
            seconds, verb.result = timed(verb.call)
            if verb.command and commands:
                yield verb, seconds, command_seconds(*verb.command)[1]
            else:
                yield verb, seconds, None


def _cells(small: float, large: float) -> list[str]:
    return [f"{small:.2g}", f"{large:.2g}", f"{large / small:.1f}×"]


def main(names: list[str]) -> None:
    by_name = {section.__name__: section for section in SECTIONS}
    if unknown := set(names) - set(by_name):
        sys.exit(f"no section {', '.join(unknown)}: choose among {', '.join(by_name)}")
    os.environ["OMP_NUM_THREADS"] = "1"  # For the commands.
    report, columns = Report(__file__), ("Small", "Large", "Growth")
    report.targets("Start-up")
    report.at_most("`oed --help`", 0.3, command_seconds("--help", repeats=5)[0], " s")
    for section in map(by_name.__getitem__, names or by_name):
        small, large, title = SECTIONS[section]
        report.table(f"{title} (CPU seconds)", "Verb", *columns, "Command", *columns)
        list(measured(section(small), commands=False))  # This one compiles and imports.
        pairs = zip(list(measured(section(small))), measured(section(large)), strict=True)
        for (verb, call, whole), (_, larger_call, larger_whole) in pairs:
            command = [verb.command[0], *_cells(whole, larger_whole)] if whole else [""] * 4
            report.row(verb.name, *_cells(call, larger_call), *command)


if __name__ == "__main__":
    main(sys.argv[1:])
