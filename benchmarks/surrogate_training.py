"""What training with the defaults costs on a CPU, beside release 0.1.0, and how accurate it is.

    python benchmarks/surrogate_training.py [PROBLEM ...] [--runs 2000]

Each version simulates its own runs. Gains are compared with quadrature, or for `subsurface` with
nested Monte Carlo on 32,768 fresh solves.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from harness import ROOT, Report, released, timed
from surrogate_exact import EXACT_EIG

import oedtoolkit as oed

SETTINGS: dict[str, dict[str, int]] = {"bvp": {}, "darcy": {}, "subsurface": {"n": 32}}
DESIGNS, STD = 12, 0.15


def references(name: str) -> tuple[list[Any], list[float]]:
    """Some designs' points, and their true gains."""
    if name in EXACT_EIG:
        return [np.array(x).tolist() for x, _ in EXACT_EIG[name]], [x for _, x in EXACT_EIG[name]]
    runs, rng = (
        oed.simulate(oed.problems.subsurface(n=32), 2**15, 1, points=1),
        np.random.default_rng(0),
    )
    # The release has these elsewhere.
    from oedtoolkit.core.noise_model import NoiseModel
    from oedtoolkit.design.monte_carlo import MonteCarloEig

    criterion = MonteCarloEig.from_readings(runs.readings, NoiseModel(runs.sites, oed.Noise(STD)))
    designs = [rng.choice(len(runs.sites), 8, replace=False) for _ in range(DESIGNS)]
    gains = [oed.evaluate(criterion, design).eig for design in designs]
    return [runs.sites.points[design].tolist() for design in designs], gains


def trial(name: str, runs: int, designs: list[Any]) -> tuple[float, list[float]]:
    """The CPU seconds of training, and the gains. It calls only released names."""
    dataset = oed.simulate(getattr(oed.problems, name)(**SETTINGS[name]), runs)
    seconds, surrogate = timed(lambda: oed.train(dataset, device="cpu"))
    noise = oed.Noise(0.1 if name in EXACT_EIG else STD)
    return seconds, [surrogate.eig(points, noise) for points in designs]


def trial_in(package: Path, *arguments: Any) -> tuple[float, list[float]]:
    command = [sys.executable, __file__, "--call", json.dumps(arguments)]
    environment = dict(os.environ, PYTHONPATH=str(package), OMP_NUM_THREADS="1")
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(SETTINGS))
    parser.add_argument("--runs", type=int, default=2000)
    given, report = parser.parse_args(), Report(__file__)
    with released() as release:
        for name in given.problems:
            designs, exact = references(name)
            (before, old), (now, new) = (
                trial_in(x, name, given.runs, designs) for x in (release, ROOT)
            )
            report.targets(f"{name}, {given.runs:,} runs")
            report.note("training, release", before, " CPU s")
            report.note("training", now, " CPU s")
            report.at_least("faster", 4, before / now, "×")
            if name in EXACT_EIG:
                report.note(
                    "largest error in a gain, release",
                    np.abs(np.subtract(old, exact)).max(),
                    " nats",
                )
                report.at_most(
                    "largest error in a gain", 0.05, np.abs(np.subtract(new, exact)).max(), " nats"
                )
            else:
                report.note(
                    "mean error in a gain, release",
                    100 * np.abs(np.divide(old, exact) - 1).mean(),
                    "%",
                )
                report.at_most(
                    "mean error in a gain", 2, 100 * np.abs(np.divide(new, exact) - 1).mean(), "%"
                )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        print(json.dumps(trial(*json.loads(sys.argv[2]))))
    else:
        main()
