"""`oed.infer` beside hIPPYlib's gpCN, on the problem of hIPPYlib's Poisson tutorial."""

from functools import partial

import numpy as np
from arviz_stats.base import array_stats
from harness import Report, timed
from peer import TUNED, Sample, build, run_hippylib

import oedtoolkit as oed
from oedtoolkit.core.observations import Observations

TARGETS = np.random.default_rng(1).uniform([0.1, 0.1], [0.9, 0.5], (50, 2))
STEPS, CHAIN_LENGTH = (0.4, 0.6, 0.8), 8_000
# Meshes are compared in short runs, which the warm-up weighs on.
RUNS = [(32, 2_000), (32, 100), (64, 100)]


def readings() -> tuple[dict[str, float], oed.Noise]:
    """Those of a draw from the prior, with a σ of 1% of the largest."""
    problem = build("poisson 32", TARGETS, oed.Noise(1.0))
    noise = oed.Noise(0.01 * np.abs(oed.draw_truth(problem, seed=1).state(TARGETS)).max())
    read: Observations = oed.draw_truth(problem, noise=noise, seed=1).readings
    return dict(zip(read.sites.ids, read.values, strict=True)), noise


def gpcn_rates(problem: oed.Problem, given: dict[str, float]) -> list[tuple[float, float]]:
    """At each step, the effective draws a CPU second, and the solves that each takes."""
    laplace = oed.laplace(problem, given)
    task = Sample(laplace.observations.whitened, problem.model().prior.mean, laplace.law.mean)
    each = {"length": CHAIN_LENGTH, "directions": laplace.law.spectrum.duals[:10]}
    run = run_hippylib(
        "poisson 32", problem, [task], TUNED, warm_up=False, chains={"steps": STEPS, "each": each}
    )
    sizes = [array_stats.ess(trace.T[:, None]).min() for trace in run["traces"][0]]
    pairs = zip(sizes, run["chain_seconds"][0], strict=True)
    return [(size / seconds, CHAIN_LENGTH / size) for size, seconds in pairs]


def main() -> None:
    report, (given, noise) = Report(__file__), readings()
    report.table("Sampling", "Method", "Effective draws a CPU second", "Solves an effective draw")
    theirs = gpcn_rates(build("poisson 32", TARGETS, noise), given)
    for step, (rate, cost) in zip(STEPS, theirs, strict=True):
        report.row(f"gpCN, n = 32, step {step}", f"{rate:.3g}", f"{cost:,.0f}")
    rates, costs = [], []
    for cells, ess in RUNS:
        problem = build(f"poisson {cells}", TARGETS, noise)
        seconds, posterior = timed(partial(oed.infer, problem, given, ess=ess))
        found = posterior.diagnostics
        rates.append(found.effective_size / seconds)
        costs.append(found.solves / found.effective_size)
        report.row(f"`oed.infer`, n = {cells}, ess={ess}", f"{rates[-1]:.3g}", f"{costs[-1]:.3g}")
    report.targets("With the search for modes, the checks and the warm-up")
    report.at_most("Solves an effective draw", 50, costs[0])
    report.at_least(
        "Effective draws a second, over gpCN's best", 10, rates[0] / max(theirs)[0], "×"
    )
    report.at_most("Solves an effective draw, n = 64 over n = 32", 1.5, costs[2] / costs[1], "×")


if __name__ == "__main__":
    main()
