"""`oed evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import DESIGN_FILES, claim, show_design, write_design
from oedtoolkit.cli.sources import is_model, open_source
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
    goal: options.GoalName = "eig",
    nuisance: options.Nuisance = "",
    sensor_loss: options.SensorLoss = False,
    rivals: options.Rivals = None,
    installed: options.Installed = "",
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    nugget: options.Nugget = 0.0,
    id: options.IdColumn = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    device: options.Device = "auto",
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    force: options.Force = False,
) -> None:
    """Say what a layout of your own is worth."""
    with job():
        from oedtoolkit.design.planning import Request
        from oedtoolkit.design.search.robust import evaluated

        request = Request(
            criterion=criterion,
            goal=goal,
            nuisance=options.names(nuisance),
            noise=options.stated_noise(noise, correlation_length, nugget),
            sensor_loss=sensor_loss,
            rivals=[oed.Study.load(path) for path in rivals or ()],
            seed=seed,
        )
        layout, present, listed = options.names(sites), options.names(installed), None
        if Path(sites).suffix.lower() in (".csv", ".tsv", ".txt"):
            table = oed.read_table(sites, decimal=decimal, encoding=encoding)
            if is_model(problem):
                listed = oed.read_sites(table, id, options.names(coordinates))
                layout = [name for name in listed.ids if name not in present]
            else:
                layout = list(table.ids(id or "id"))
        source = open_source(
            problem, settings, ranks_per_solve, listed, device, samples=samples, at=at
        )
        source.sites.find([*layout, *present])
        source.check(request)
        if out is not None:
            claim([out / name for name in DESIGN_FILES], force)

        engine, request = source.engine(request)
        objective = request.objective(engine)
        record = evaluated(objective, layout, present)
        show_design(record, source.sites, objective.criterion.label)
        if out is not None:
            once(lambda: write_design(out, record, source.sites, source.domain))
            say(f"Wrote the results to {out}")
