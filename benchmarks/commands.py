"""The time that `oed` takes as a whole command."""

import resource
import subprocess
import sys
import time
from pathlib import Path


def command_seconds(
    *arguments: object, repeats: int = 1, cwd: str | Path | None = None
) -> tuple[float, float]:
    """The wall-clock and CPU seconds of the quickest run of `oed`, start-up included.

    A copy of the package in the folder `cwd` takes the place of the installed one.
    """

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command, runs = [sys.executable, "-m", "oedtoolkit.cli", *map(str, arguments)], []
    for _ in range(repeats):
        start, before = time.perf_counter(), used()
        if (run := subprocess.run(command, capture_output=True, text=True, cwd=cwd)).returncode:
            raise RuntimeError(f"{' '.join(command)} failed: {run.stderr}")
        runs.append((time.perf_counter() - start, used() - before))
    return min(runs)
