"""`oed evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import DESIGN_FILES, claim, show_design, write_design
from oedtoolkit.cli.sources import Source
from oedtoolkit.cli.terminal import job, once, say


def evaluate(
    problem: options.SourceName,
    sites: Annotated[
        str, Option(metavar="IDS", help="The layout: ids with commas, or a CSV file that has them.")
    ],
    out: options.Folder = None,
    samples: options.Samples = None,
    seed: options.Seed = 0,
    at: options.At = None,
    criterion: options.CriterionName = "eig",
    installed: options.Installed = "",
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    nugget: options.Nugget = 0.0,
    id: options.IdColumn = None,
    encoding: options.Encoding = "utf-8-sig",
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    force: options.Force = False,
) -> None:
    """Say what a layout of your own is worth."""
    with job():
        stated = options.stated_noise(noise, correlation_length, nugget)
        source = Source(problem, settings, ranks_per_solve, samples=samples, at=at)
        layout = options.names(sites)
        if Path(sites).suffix.lower() in (".csv", ".tsv", ".txt"):
            layout = list(oed.read_table(sites, encoding=encoding).ids(id or "id"))
        present = options.names(installed)
        source.sites.find([*layout, *present])
        if out is not None:
            claim([out / name for name in DESIGN_FILES], force)

        study = source.study(seed)
        record = oed.evaluate(study, layout, criterion=criterion, noise=stated, installed=present)
        show_design(record, study.sites, {})
        if out is not None:
            once(lambda: write_design(out, record, study.sites, study.domain))
            say(f"Wrote the results to {out}")
