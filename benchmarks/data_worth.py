"""Ranks the 700 candidates of a PEST case for two forecasts, here and in pyEMU, on one thread.

The one argument is pyEMU's environment, if it is not the one that `make env-pyemu` builds.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, Report, timed

import oedtoolkit as oed


def main(environment: Path = ROOT / ".conda" / "pyemu") -> None:
    threads = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
    command = [environment / "bin" / "python", ROOT / "benchmarks" / "pyemu_side.py"]
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output(command, cwd=folder, env=os.environ | threads, text=True)
        theirs = json.loads(printed.splitlines()[-1])
        reading, study = timed(lambda: oed.read_pest(Path(folder, "case.pst"), theirs["noise"]), 3)
    expected = theirs["variances"]
    ranking, found = timed(lambda: {goal: oed.rank(study, goal=goal) for goal in expected}, 3)
    difference = max(
        abs(found[goal].figures[name] ** 2 / variance - 1)
        for goal, variances in expected.items()
        for name, variance in variances.items()
    )
    report = Report(__file__)
    report.targets("The worth of 700 candidates, with 625 parameters and 40 observations")
    report.note("pyEMU's get_added_obs_importance", theirs["ranking"], " s")
    report.note("read_pest", reading, " s")
    report.note("rank, for both forecasts", ranking, " s")
    report.at_least("Speed-up", 100, theirs["ranking"] / ranking, "×")
    whole = (theirs["reading"] + theirs["ranking"]) / (reading + ranking)
    report.at_least("Speed-up, with reading the files", 100, whole, "×")
    report.at_most("Largest relative difference in a variance", 1e-6, difference)


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
