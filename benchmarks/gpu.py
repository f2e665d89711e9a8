"""Check a GPU's surrogate against a CPU's, and time training, posteriors and the search on both.

    python benchmarks/gpu.py [--device cuda:1] [--runs 8000] [--without-graphs]

The runs come from the NumPy simulators in surrogate_exact.py, so neither FEniCSx nor a data file is
needed. Times are wall seconds, and the CPU has one thread. It exits with 1 if a check fails.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from harness import Report
from surrogate_cases import simulated
from surrogate_exact import EXACT_EIG, Floats
from threadpoolctl import threadpool_limits

import oedtoolkit as oed
from oedtoolkit.surrogate.devices import choose_device

STD, READ, TRUTHS = 0.1, 10, 20
NOISE, UNCERTAIN = oed.Noise(STD), oed.Noise(oed.Between(0.05, 0.15))
BUDGETS = {"bvp": 4, "darcy": 8}


def candidates(problem: str) -> Floats:
    """The built-in problem's number of sites, evenly spread."""
    if problem == "bvp":
        return np.linspace(-1, 1, 41)[:, None]
    return (np.indices((8, 8)).reshape(2, -1).T + 0.5) / 8


def wall[T](work: Callable[[], T]) -> tuple[float, T]:
    """Each piece of work ends by reading its answer on the host, so the GPU has finished it."""
    start, result = time.perf_counter(), work()
    return time.perf_counter() - start, result


@dataclass
class Trial:
    """A model that was trained and used on one device.

    Attributes:
        seconds: By task.
        eig_errors: Its gains less those by quadrature, in nats.
        posteriors: The state's mean and standard deviation, (truths, 2, candidates, 1).
    """

    surrogate: oed.Surrogate
    seconds: dict[str, float]
    eig_errors: Floats
    posteriors: Floats


def trial(problem: str, dataset: oed.Dataset, device: str, effort: float) -> Trial:
    training, surrogate = wall(lambda: oed.train(dataset, device=device, effort=effort))
    sites, rng = candidates(problem), np.random.default_rng(1)
    unseen = simulated(problem, TRUTHS, seed=1).state
    read = rng.choice(unseen.points.shape[1], READ, replace=False)
    readings = unseen.values[:, read] + rng.normal(0, STD, (TRUTHS, READ, 1))

    def posterior(truth: int) -> Floats:
        found = surrogate.condition(unseen.points[truth, read], readings[truth], NOISE)
        return np.array([*found.state(sites)])

    times, posteriors = zip(*(wall(partial(posterior, n)) for n in range(TRUTHS)), strict=True)
    many = surrogate.criterion(rng.uniform(sites.min(), sites.max(), (1000, sites.shape[1])), NOISE)
    few = surrogate.criterion(sites, UNCERTAIN)
    seconds = {
        "training": training,
        f"a posterior from {READ} readings, median of {TRUTHS}": float(np.median(times)),
        "the slowest of those": max(times),
        f"EIG of each of {len(many.noise.sites):,} sites, beside 2 others": wall(
            lambda: many.extensions(np.arange(2), many.noise.nominal)
        )[0],
        f"a robust design, {BUDGETS[problem]} of {len(sites)} sites": wall(
            lambda: oed.optimize(few, BUDGETS[problem])
        )[0],
    }
    errors = [surrogate.eig(points, NOISE) - exact for points, exact in EXACT_EIG[problem]]
    return Trial(surrogate, seconds, np.array(errors), np.array(posteriors))


def moved_difference(surrogate: oed.Surrogate, points: Floats) -> float:
    """The relative rms difference of the same draws' states, once the model is on the CPU."""
    with TemporaryDirectory() as folder:
        surrogate.save(path := Path(folder) / "model")
        couplings = surrogate.coupling, oed.Surrogate.load(path, "cpu").coupling
    latent, normals = couplings[1].density.draw(1000), torch.randn(1000, couplings[1].normals)
    own, moved = (
        each.state(points).values(each.codes(latent.to(each.device), normals.to(each.device)))
        for each in couplings
    )
    return float(np.linalg.norm(own - moved) / np.linalg.norm(own))


def compare(problem: str, card: str, given: argparse.Namespace, report: Report) -> bool:
    """Add one problem's tables to the report, and say whether its checks pass."""
    dataset = simulated(problem, given.runs)
    gpu, cpu = (trial(problem, dataset, device, given.effort) for device in (card, "cpu"))
    trials = {"GPU": gpu, "CPU": cpu}
    if given.without_graphs:
        with patch.dict(os.environ, OED_CUDA_GRAPHS="0"):
            trials["GPU without graphs"] = trial(problem, dataset, card, given.effort)
    report.table(f"{problem}, {given.runs:,} runs: seconds", "Task", *trials)
    for task in gpu.seconds:
        report.row(task, *(f"{each.seconds[task]:.3g}" for each in trials.values()))

    gaps = (gpu.posteriors[:, 0] - cpu.posteriors[:, 0]) / cpu.posteriors[:, 1]
    checks = [
        *(
            (f"{name}: the largest EIG error, nats", 0.05, np.abs(each.eig_errors).max())
            for name, each in trials.items()
        ),
        ("rms gap between the models' posterior means, in σ", 0.25, np.sqrt(np.mean(gaps**2))),
        (
            "relative change in states, when the GPU's model is loaded on the CPU",
            1e-4,
            moved_difference(gpu.surrogate, candidates(problem)),
        ),
    ]
    report.targets(f"{problem}: checks")
    report.at_most("training on the GPU", 60, gpu.seconds["training"], " s")
    for check in checks:
        report.at_most(*check)
    return all(measured <= limit for _, limit, measured in checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--problems", nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--runs", type=int, default=8000)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--without-graphs", action="store_true", help="add a trial without them")
    given = parser.parse_args()
    try:
        card = choose_device(given.device)
    except oed.InputError as error:
        sys.exit(f"error: {error}")
    torch.set_num_threads(1)
    os.environ["OED_CUDA_GRAPHS"] = "1"
    report = Report(__file__)
    with threadpool_limits(1):
        # The first use of a card loads its libraries, which is timed apart.
        first = partial(oed.train, simulated("bvp", 100), device=str(card), effort=0.01)
        starting = wall(lambda: first().condition([0.0], [0.0], NOISE))[0]
        report.table("The machine", "Card", "torch", "Seconds for a first, tiny model")
        name = torch.cuda.get_device_name(card) if card.type == "cuda" else "none"
        report.row(name, torch.__version__, f"{starting:.3g}")
        passed = [compare(p, str(card), given, report) for p in given.problems]
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
