"""`oed simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import claim
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.sources import report_failures
from oedtoolkit.cli.terminal import job, once, progress, resumable, say


def simulate(
    problem: options.ProblemName,
    out: Annotated[Path, Option(metavar="FILE", help="The HDF5 file to write.")],
    samples: Annotated[int, Option(min=1, help="How many draws.")] = 20_000,
    points: Annotated[int | None, Option(min=1, help="Scattered points a function.")] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    force: options.Force = False,
) -> None:
    """Make a dataset of prior draws and their solutions."""
    with job():
        claim([out], force)
        built = build_problem(problem, settings, ranks_per_solve)
        with resumable(out.with_name(f"{out.name}.checkpoint")) as checkpoint:
            with progress() as shown:
                dataset = oed.simulate(
                    built, samples, seed, points=points, checkpoint=checkpoint, progress=shown
                )
            once(lambda: dataset.save(out))
        report_failures(dataset.failed, len(dataset))
        say(f"Wrote {len(dataset)} samples to {out}")
