"""Designing again from a study: the whole command, and a search among very many candidates."""

import tempfile
from pathlib import Path

import numpy as np
from commands import command_seconds
from harness import Report, timed

import oedtoolkit as oed

SAMPLES, BUDGET = 8, 50
SIDES = (50, 70, 100)
KNOWN = oed.Noise(0.1, 0.1)


def whole_command(report: Report) -> None:
    report.targets("`oed design study.h5 --out DIR` on `subsurface`, with its report")
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "study.h5")
        oed.linearize(oed.problems.subsurface()).save(saved)
        for name, request in {
            "8 sensors": [],
            "8 sensors, with constraints": ["--installed", "3,60", "--min-spacing", 0.2],
            "8 sensors, for the least variance": ["--goal", "variance"],
        }.items():
            wall, cpu = command_seconds(
                "design", saved, "--budget", 8, *request, "--out", folder, "--force", repeats=3
            )
            report.at_most(name, 3, wall, " s")
            report.note("its CPU time", cpu, " s")


def search_seconds(side: int) -> float:
    """Among side² candidates."""
    study = oed.linearize(oed.problems.subsurface(sites=side), SAMPLES, variance_samples=0)
    return timed(lambda: oed.optimize(study, BUDGET, noise=KNOWN))[0]


def many_candidates(report: Report) -> None:
    report.targets(
        f"{BUDGET} sensors at known, correlated noise, from {SAMPLES} samples (CPU time)"
    )
    counts, seconds = np.square(SIDES), [search_seconds(side) for side in SIDES]
    for count, taken in zip(counts[:-1], seconds, strict=False):
        report.note(f"{count:,} candidates", taken, " s")
    report.at_most(f"{counts[-1]:,} candidates", 60, seconds[-1], " s")
    exponent = np.polyfit(np.log(counts), np.log(seconds), 1)[0]
    report.at_most("Power of the candidates that time grows as", 1.3, exponent)


if __name__ == "__main__":
    results = Report(__file__)
    whole_command(results)
    many_candidates(results)
