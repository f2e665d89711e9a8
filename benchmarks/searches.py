"""Searches on studies beside those of release 0.1.0, and the largest designs of loggers."""

import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, Report, on_ranks, peak_gigabytes, released, timed
from search_cases import CASES, KNOWN, save_loggers, study_in

import oedtoolkit as oed

# A search of the release is ended after this long, once it has taken TARGET times as long as ours.
# One that is quicker than SLOW has no target.
MOST_SECONDS, TARGET, SLOW = 150, 10, 10
BUDGETS = (25, 50, 100, 112, 150, 250, 500)
UNCERTAIN = oed.Noise(oed.Between(0.002, 0.005), oed.Between(0.02, 0.5))


def measured(package: Path, folder: Path, case: str, most: int) -> dict[str, float] | None:
    """In a process of its own, with the package in a folder. None if it ran out of time."""
    script = Path(__file__).with_name("search_cases.py")
    run = subprocess.run(
        [sys.executable, script, folder, case, str(most)],
        env=dict(os.environ, PYTHONPATH=str(package)),
        stdout=subprocess.PIPE,
        check=False,
    )
    if run.returncode < 0:
        return None
    run.check_returncode()
    return json.loads(run.stdout.splitlines()[-1])


def side_by_side(report: Report, folder: Path) -> None:
    save_loggers(folder)
    columns = ("Release", "Now", "Times as fast", "Design better by", "GB now", "Met")
    report.table("CPU seconds: 10 times as fast, and at most 0.2% worse", "Search", *columns)
    with released() as release:
        for case, (_, _, asked) in CASES.items():
            if (now := measured(ROOT, folder, case, MOST_SECONDS)) is None:
                raise TimeoutError(f"{case} took over {MOST_SECONDS} s")
            most = max(MOST_SECONDS, math.ceil(TARGET * now["seconds"]))
            before = measured(release, folder, case, most)
            seconds = before["seconds"] if before else most
            ratio, over = seconds / now["seconds"], "" if before else "over "
            # A goal's figure is a standard deviation, so less is better.
            sign = -1 if "goal" in asked else 1
            gain = sign * (now["figure"] / before["figure"] - 1) if before else None
            met = ratio >= (TARGET if seconds > SLOW else 1) and (gain is None or gain >= -0.002)
            report.row(
                case,
                f"{over}{seconds:.1f}",
                f"{now['seconds']:.1f}",
                f"{over}{ratio:.0f}",
                "" if gain is None else f"{gain:.2%}",
                f"{now['gigabytes']:.1f}",
                "yes" if met else "**no**",
            )


def by_budget(report: Report, study: oed.Study) -> None:
    report.table("900 sites at known noise", "Sensors", "CPU seconds")
    for budget in BUDGETS:
        report.row(budget, f"{timed(partial(oed.optimize, study, budget, noise=KNOWN))[0]:.1f}")


def many_loggers() -> list[float]:
    """The CPU seconds of the study and of the search, and the process's peak memory."""
    plume = oed.problems.plume(sites=2000, steps=50)
    sensors = oed.PointSensors(plume.sites.points, times=np.linspace(0, 4, 51)[1:])
    problem = replace(plume, sensors=sensors)
    linearizing, study = timed(partial(oed.linearize, problem, variance_samples=0))
    return [linearizing, timed(partial(oed.optimize, study, 10))[0], peak_gigabytes()]


def loggers(report: Report) -> None:
    report.targets("10 loggers for `plume`, in CPU seconds")
    study = oed.linearize(oed.problems.plume())
    for name, noise in {
        "σ and correlation length": UNCERTAIN,
        "correlation time too": replace(UNCERTAIN, correlation_time=oed.Between(0.1, 1)),
    }.items():
        seconds, _ = timed(partial(oed.plan, study, 10, noise=noise))
        report.at_most(f"A plan among 80 sites, uncertain {name}", 10, seconds)
    linearizing, searching, memory = on_ranks(1, __file__, "many loggers")
    report.note("2,000 sites × 50 times: the study", linearizing)
    report.note("Its search", searching)
    report.at_most("Both", 120, linearizing + searching)
    report.at_most("Their peak memory", 4, memory, " GB")


def main() -> None:
    report = Report(__file__)
    with tempfile.TemporaryDirectory() as folder:
        side_by_side(report, Path(folder))
        by_budget(report, study_in(Path(folder), "900 sites"))
    loggers(report)


if __name__ == "__main__":
    print(many_loggers()) if sys.argv[1:] else main()
