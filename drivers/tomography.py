"""A campaign of pumping tests: choose two tests and six loggers, read them, then choose a third.

    mpirun -n 2 python drivers/tomography.py --out results/tomography

The readings are synthetic. They go through a table, as those from the field would.
"""

import argparse
from pathlib import Path

from mpi4py import MPI

import oedtoolkit as oed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=24, help="cells along each side")
    parser.add_argument("--samples", type=int, default=32, help="linearisations for each design")
    parser.add_argument("--max-solves", type=int, default=4000, help="real solves for each design")
    parser.add_argument("--out", type=Path, default=Path("results/tomography"))
    parser.add_argument("--force", action="store_true", help="replace earlier results")
    options, world = parser.parse_args(), MPI.COMM_WORLD
    out, force = options.out, options.force
    effort = {"samples": options.samples, "max_solves": options.max_solves, "force": force}

    problem = oed.problems.pumping(n=options.n)
    first = oed.plan(problem, 6, experiments=2, out=out / "first", **effort)
    loggers, tests = first.design.ids, first.design.experiments

    taken = oed.draw_truth(problem, loggers, experiments=tests).readings
    if world.rank == 0:
        oed.write_csv(out / "drawdowns.csv", taken.columns())
    world.barrier()
    readings = oed.read_readings(out / "drawdowns.csv", problem.sites)
    posterior = oed.infer(problem, readings, method="laplace", out=out / "posterior", force=force)

    # The loggers stay where they are, so only the next test is chosen.
    second = oed.plan(
        problem, layout=loggers, experiments=1, given=posterior, out=out / "second", **effort
    )
    if world.rank == 0:
        print(first, posterior, second, sep="\n\n")


if __name__ == "__main__":
    main()
