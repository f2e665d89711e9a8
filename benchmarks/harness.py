"""What the benchmarks share: one thread, clocks, runs on several ranks, and tables."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "results"
RELEASE = "edcb171"


def timed[T](work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The least CPU seconds that `work` takes on one thread, and what it gives."""
    seconds = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.process_time()
            result = work()
            seconds.append(time.process_time() - start)
    return min(seconds), result


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def on_ranks(ranks: int, script: str, *arguments: str) -> Any:
    """The JSON on the last line that a script prints under mpirun."""
    mpirun = Path(sys.executable).with_name("mpirun")
    command = [str(mpirun), "-n", str(ranks), sys.executable, script, *arguments]
    environment = dict(os.environ, OMP_NUM_THREADS="1", MPIEXEC_TIMEOUT="3600")
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])


@contextmanager
def released() -> Iterator[Path]:
    """A temporary folder that holds the package of release 0.1.0."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "oedtoolkit"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


class Report:
    """Markdown that is printed as it grows, and kept in results/ under the script's name."""

    def __init__(self, script: str) -> None:
        RESULTS.mkdir(exist_ok=True)
        self._path = RESULTS / f"{Path(script).stem}.md"
        self._path.write_text("")

    def table(self, title: str, *columns: str) -> None:
        """Start a table."""
        self._write(f"\n### {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells: object) -> None:
        self._write(f"| {' | '.join(map(str, cells))} |")

    def targets(self, title: str) -> None:
        """Start a table for `at_least` and `at_most`."""
        self.table(title, "Quantity", "Target", "Measured", "Met")

    def at_least(self, name: str, target: float, measured: float, unit: str = "") -> None:
        self._verdict(name, f"≥ {_figure(target)}{unit}", measured, unit, measured >= target)

    def at_most(self, name: str, target: float, measured: float, unit: str = "") -> None:
        self._verdict(name, f"≤ {_figure(target)}{unit}", measured, unit, measured <= target)

    def within(self, name: str, low: float, high: float, measured: float, unit: str = "") -> None:
        target = f"{_figure(low)} to {_figure(high)}{unit}"
        self._verdict(name, target, measured, unit, low <= measured <= high)

    def note(self, name: str, measured: float, unit: str = "") -> None:
        """A figure that has no target."""
        self.row(name, "", _figure(measured) + unit, "")

    def _verdict(self, name: str, target: str, measured: float, unit: str, met: bool) -> None:
        self.row(name, target, _figure(measured) + unit, "yes" if met else "**no**")

    def _write(self, line: str) -> None:
        print(line, flush=True)
        with self._path.open("a", encoding="utf-8") as file:
            print(line, file=file)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
