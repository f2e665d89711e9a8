"""The time to read long and wide tables, beside release 0.1.0."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import ROOT, Report, released

import oedtoolkit as oed

SITES = "oed.read_sites(path)"
NUMBERS = "table = oed.read_table(path); table.numbers(table.columns)"


def seconds(package: Path, path: Path, work: str, setup: str = "") -> str:
    """The CPU time in a new process, with the readers' libraries still to be loaded."""
    code = (
        f"import time, oedtoolkit as oed; path = {str(path)!r}; oed.read_sites, oed.read_readings\n"
        f"{setup}\nstart = time.process_time()\n{work}\nprint(time.process_time() - start)"
    )
    return f"{float(subprocess.check_output([sys.executable, '-c', code], cwd=package)):.2f}"


def main() -> None:
    report, rng, rows = Report(__file__), np.random.default_rng(0), 100_000
    report.table("Reading tables, in CPU seconds", "Table", "Now", "Release 0.1.0")
    with tempfile.TemporaryDirectory() as folder, released() as old:
        short, long, commas, wide = (Path(folder, f"{number}.csv") for number in range(4))
        x, y = rng.uniform(0, 1e5, (2, rows)).round(2)
        columns = {"id": [f"W{n}" for n in range(rows)], "x": x, "y": y}
        columns |= {"cost": rng.integers(1, 10_000, rows), "value": rng.normal(size=rows)}
        oed.write_csv(short, {name: column[:100] for name, column in columns.items()})
        oed.write_csv(long, columns)
        commas.write_text(long.read_text().replace(",", ";").replace(".", ","))
        oed.write_csv(wide, {f"h{n}": rng.normal(size=500) for n in range(1000)})
        cases = {
            "100 sites": (short, SITES),
            "100,000 sites": (long, SITES),
            "with decimal commas": (commas, SITES),
            "100,000 readings": (long, "oed.read_readings(path, sites)", f"sites = {SITES}"),
            "500 rows of 1,000 numbers": (wide, NUMBERS),
        }
        for name, case in cases.items():
            report.row(name, seconds(ROOT, *case), seconds(old, *case))


if __name__ == "__main__":
    main()
