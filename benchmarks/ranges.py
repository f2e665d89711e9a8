"""How often `oed.verify`'s ranges miss a known value. Ranks share the seeds.

Arguments, if there are any, pick the cases whose names contain them.
"""

import sys

import numpy as np
from harness import Report
from known_values import CASES, Known
from mpi4py import MPI

import oedtoolkit as oed

SEEDS = 200
# Errors are hardest to judge from few draws, so this cap makes the test no easier.
MOST_SOLVES = 5_000


def outcome(case: Known, seed: int) -> list[float]:
    """Whether the gain and the goal were missed, the ranges' widths, and the solves."""
    found = oed.verify(
        case.problem, case.design, seed=seed, max_solves=MOST_SOLVES, comm=MPI.COMM_SELF
    )
    pairs = [(found.gain, case.gain), (found.goal or found.gain, case.goal or case.gain)]
    misses = [not each.lower <= truth <= each.upper for each, truth in pairs]
    return [*misses, *((each.upper - each.lower) / truth for each, truth in pairs), found.solves]


def main() -> None:
    world = MPI.COMM_WORLD
    if report := Report(__file__) if world.rank == 0 else None:
        report.table(
            f"{SEEDS} seeds each",
            "Case",
            "Truth",
            "Missed, of at most 2%",
            "Median width",
            "Median solves",
        )
    for name, build in CASES.items():
        if not all(word in name for word in sys.argv[1:]):
            continue
        case = build()
        mine = [outcome(case, seed) for seed in range(world.rank, SEEDS, world.size)]
        table = np.vstack(world.allgather(mine))
        misses, (*widths, solves) = table[:, :2].mean(axis=0), np.median(table[:, 2:], axis=0)
        truths = [f"{case.gain:.2f} nats", *([f"std {case.goal:.3g}"] if case.goal else [])]
        for truth, missed, width in zip(truths, misses, widths, strict=False):
            if report:
                report.row(name, truth, f"{missed:.1%}", f"{width:.1%}", f"{solves:,.0f}")


if __name__ == "__main__":
    main()
