"""How often `oed.infer`'s 90% intervals hold a synthetic truth. Ranks share the truths."""

from collections import Counter

import numpy as np
from harness import Report
from mpi4py import MPI

import oedtoolkit as oed
from oedtoolkit.core.progress import silent

TRUTHS = 400
# Few effective draws make each interval noisy, which can only lower the coverage.
ESS = 100
# Each problem, the sites that are read, and the point at which fields and the state are judged.
CASES = {
    "source": (lambda: oed.problems.source(), [8, 24, 40], [[0.3, 0.6]]),
    "bvp": (lambda: oed.problems.bvp(n=6), [5, 20, 33], [[0.4]]),
    "subsurface": (lambda: oed.problems.subsurface(n=6), [9, 14, 27, 36, 49, 54], [[0.3, 0.6]]),
}


def held(
    problem: oed.Problem, sites: list[int], point: list[list[float]], seed: int
) -> Counter[str]:
    """For one truth, whether each interval holds it, or else that there was no result."""
    truth = oed.draw_truth(problem, sites, seed=seed)
    try:
        posterior = oed.infer(
            problem, truth.readings, ess=ESS, seed=seed, comm=MPI.COMM_SELF, progress=silent
        )
    except oed.OEDError as error:
        return Counter({f"({type(error).__name__})": 1})
    pairs = {
        n: (posterior.parameter(n, point), truth.parameter(n, point)) for n in posterior.shapes
    }
    pairs["state"] = posterior.state(point), truth.state(point)
    hits = Counter({f"({posterior.diagnostics.sampler or 'Laplace'})": 1})
    for name, (marginal, value) in pairs.items():
        lower, upper = marginal.interval(0.9)
        hits[name] += bool(np.all((lower <= value) & (value <= upper)))
    return hits


def main() -> None:
    world = MPI.COMM_WORLD
    report = Report(__file__) if world.rank == 0 else None
    for name, (build, sites, point) in CASES.items():
        problem, seeds = build(), range(world.rank, TRUTHS, world.size)
        mine = sum((held(problem, sites, point, seed) for seed in seeds), Counter[str]())
        total = sum(world.allgather(mine), Counter[str]())
        if report:
            report.targets(f"`{name}`: {TRUTHS} truths")
            for quantity, count in sorted(total.items()):
                if quantity.startswith("("):
                    report.note(quantity, count)
                else:
                    report.within(f"Coverage of {quantity}", 85, 95, 100 * count / TRUTHS, "%")


if __name__ == "__main__":
    main()
