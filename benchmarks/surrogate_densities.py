"""The transport map alone, the paper's energy alone, and both, each trained for itself.

    python benchmarks/surrogate_densities.py [PROBLEM ...] [--runs 4000] [--device cuda]

The three share one set of INR codes, so their held-out log-likelihoods can be compared. The default
surrogate is shown beside them. It needs no FEniCSx.
"""

import argparse
import math
import time
from dataclasses import replace

import numpy as np
import torch
from harness import Report, timed
from surrogate_cases import NOISE, POINTS, exact_gains, simulated
from torch import Tensor

import oedtoolkit as oed
from oedtoolkit.core.progress import silent
from oedtoolkit.surrogate.couplings.inr import InrCoupling
from oedtoolkit.surrogate.couplings.inr_learning import blurred
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.trainer import Trainer

# The paper's, for its own two problems.
CODE_SIZES = {"bvp": {"state": 11}, "darcy": {"state": 16, "log_kappa": 2}, "modes": {"state": 3}}
PARTICLES, STAGES = 4096, 120


def codes_of(coupling: InrCoupling, dataset: oed.Dataset, density: str) -> Tensor:
    """Blurred as in the training of that density."""
    pairs = [*zip(coupling.unknowns.values(), dataset.parameters.values(), strict=True)]
    pairs.append((coupling.state_codec, dataset.state))
    with seeded(coupling.device, "blur", len(dataset)):
        codes = [blurred(x.encode(runs, coupling.device), x, density) for x, runs in pairs]
    return torch.cat(codes, dim=1)


def log_normaliser(density: Density) -> float:
    """The log of the mean of exp(−energy) under the standard normal, by sequential Monte Carlo."""
    chains = Chains(
        density.potential, torch.randn(PARTICLES, density.size, device=density.origin.device)
    )
    chains.adapting.fill_(1)
    total, last = 0.0, 0.0
    for beta in np.geomspace(1e-3, 1, STAGES):
        logs = (last - beta) * chains.value
        total += float(logs.logsumexp(dim=0)) - math.log(PARTICLES)
        chains.select(torch.multinomial(logs.softmax(dim=0), PARTICLES, replacement=True))
        chains.beta.fill_(last := beta)
        chains.precondition()
        for _ in range(2):
            chains.step()
    return total


def log_likelihood(density: Density, codes: Tensor) -> float:
    """The codes' mean, less that under a standard normal."""
    assert density.transport
    logs = density.transport.log_density(codes) - density.potential(density.inverse(codes))
    return float((logs + codes.square().sum(dim=1) / 2).mean()) - (
        log_normaliser(density) if density.energy else 0
    )


def worst_error(surrogate: oed.Surrogate, gains: list[tuple[np.ndarray, float]]) -> str:
    try:
        return (
            f"{max((surrogate.eig(points, NOISE) - gain for points, gain in gains), key=abs):+.3f}"
        )
    except oed.ConvergenceError:
        return "did not converge"


def compare(problem: str, given: argparse.Namespace, report: Report) -> None:
    dataset, gains = simulated(problem, given.runs), exact_gains(problem)
    surrogate = oed.train(
        dataset, code_size=CODE_SIZES[problem], density="map", device=given.device
    )
    coupling = surrogate.coupling
    assert isinstance(coupling, InrCoupling)
    unseen = codes_of(coupling, simulated(problem, 1000, 1), "map")
    title = f"{problem}, {given.runs:,} runs, on {coupling.device.type}"
    report.table(title, "Density", "Weights", "Seconds", "Log-likelihood", "Worst error in a gain")
    for parts in ("map", "energy", "both"):
        codes = codes_of(coupling, dataset, parts)
        density, started = Density(coupling.density.sizes).to(coupling.device), time.process_time()
        trainer = Trainer(coupling.device, 0, 1.0, silent)
        density.learn(codes, surrogate.report.trained, parts, "discrepancy", trainer)
        seconds, coupling.density = time.process_time() - started, density
        used = density.energy if density.alone else density
        weights = sum(weight.numel() for weight in used.parameters())
        with seeded(coupling.device, "normaliser"):
            score = log_likelihood(density, unseen)
        report.row(
            parts,
            f"{weights:,}",
            f"{seconds:.1f}",
            f"{score:.2f}",
            worst_error(replace(surrogate), gains),
        )
    seconds, default = timed(lambda: oed.train(dataset, device=given.device))
    weights = sum(weight.numel() for weight in default.coupling.parameters())
    name = f"default: {', '.join(default.report.parts)}"
    report.row(name, f"{weights:,}", f"{seconds:.1f}", "", worst_error(default, gains))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(POINTS))
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--device", default="auto")
    given, report = parser.parse_args(), Report(__file__)
    for problem in given.problems:
        compare(problem, given, report)


if __name__ == "__main__":
    main()
