"""`oed simulate`."""

from pathlib import Path
from typing import Annotated

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import ENGINE, FILES, option
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.terminal import job, progress, show


def simulate(
    problem: options.ProblemName,
    out: Annotated[Path, option(FILES, "The HDF5 file to write.", "FILE")],
    force: options.Force = False,
    samples: Annotated[
        int | None, option(ENGINE, "How many draws.", min=1, show_default="as many as help")
    ] = None,
    points: Annotated[int | None, option(ENGINE, "The points at which to record.", min=1)] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
) -> None:
    """Make a dataset of prior draws and their solutions."""
    with job(), progress() as shown:
        built = build_problem(problem, settings, ranks_per_solve)
        runs = oed.simulate(
            built, samples, seed, points=points, out=out, force=force, progress=shown
        )
    show(runs, out)
