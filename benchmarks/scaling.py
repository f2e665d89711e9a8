"""How the work grows with the ranks and with the mesh."""

import json
import sys
import time
from functools import partial

from harness import Report, on_ranks, peak_gigabytes, timed
from mpi4py import MPI

import oedtoolkit as oed

MESHES = (32, 64, 128, 256)
MESH_SAMPLES = 8


def measure(job: str) -> None:
    """Print the wall seconds of a warm job, and the most memory on any rank. Collective."""
    comm = MPI.COMM_WORLD
    problem = oed.problems.subsurface(n=64) if job == "linearize" else oed.problems.bvp()
    for samples in (2, 32 if job == "linearize" else 20_000):
        comm.barrier()
        start = time.perf_counter()
        if job == "linearize":
            oed.linearize(problem, samples, at="map")
        else:
            oed.simulate(problem, samples)
        seconds = time.perf_counter() - start
    slowest, largest = (comm.allreduce(figure, MPI.MAX) for figure in (seconds, peak_gigabytes()))
    if comm.rank == 0:
        print(json.dumps([slowest, largest]))


def ranks(report: Report) -> None:
    (one, alone), (two, shared) = (on_ranks(count, __file__, "linearize") for count in (1, 2))
    report.targets("Ranks, by the wall clock")
    report.note("32 MAP points of `subsurface`, one rank", one, " s")
    report.at_least("Speed-up on two ranks", 1.7, one / two, "×")
    report.at_most("Peak memory a rank", 1, max(alone, shared), " GB")
    report.at_most("20,000 `bvp` draws, two ranks", 60, on_ranks(2, __file__, "simulate")[0], " s")


def meshes(report: Report) -> None:
    report.table(
        f"A sample of `subsurface`, mean of {MESH_SAMPLES}",
        *("n", "Unknowns", "Solves, prior draw", "Solves, MAP point", "CPU seconds, MAP point"),
    )
    counts = []
    for n in MESHES:
        problem = oed.problems.subsurface(n=n)
        drawn = oed.linearize(problem, 1).provenance.solves
        seconds, study = timed(partial(oed.linearize, problem, MESH_SAMPLES, at="map"))
        counts.append(study.provenance.solves / MESH_SAMPLES)
        unknowns = f"{len(problem.model().prior.mean):,}"
        report.row(n, unknowns, drawn, f"{counts[-1]:.0f}", f"{seconds / MESH_SAMPLES:.2f}")
    report.targets("Solves do not grow with the mesh")
    report.at_most(f"Solves at n = {MESHES[-1]} over n = {MESHES[0]}", 1.25, counts[-1] / counts[0])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        report = Report(__file__)
        ranks(report)
        meshes(report)
