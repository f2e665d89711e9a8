"""`oed infer`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import ENGINE, FILES, option
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.tables import Tables
from oedtoolkit.cli.terminal import job, show
from oedtoolkit.core.errors import InputError


def infer(
    data: Annotated[Path, option(FILES, "Readings at any of the sites, by id.", "CSV")],
    problem: Annotated[
        str | None, Argument(metavar="PROBLEM", help="As for design; a surrogate needs none.")
    ] = None,
    sites: Annotated[
        Path | None, option(FILES, "For a surrogate: coordinates, if --data has none.", "CSV")
    ] = None,
    out: options.Folder = None,
    samples: Annotated[int, option(FILES, "Posterior draws to write.", min=1)] = 8,
    force: options.Force = False,
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    nugget: options.Nugget = None,
    surrogate: Annotated[
        Path | None, option(ENGINE, "Sample this surrogate, in place of solving.", "MODEL")
    ] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    device: options.Device = "auto",
    id: options.IdColumn = None,
    values: options.ValueColumns = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
) -> None:
    """Find the posterior of the unknowns from readings."""
    with job():
        source: oed.Surrogate | oed.Problem
        if surrogate is not None:
            if problem:
                show(f"The posterior is that of {surrogate}: {problem} is not used.")
            source = oed.Surrogate.load(surrogate, device)
        elif problem is None or sites is not None:
            raise InputError("give a PROBLEM, which has its own sites, or else --surrogate MODEL")
        else:
            source = build_problem(problem, settings, ranks_per_solve=None)
        tables = Tables(id, coordinates, decimal, encoding, values)
        posterior = oed.infer(
            source,
            tables.readings(data, source, tables.sites(sites)),
            noise=options.noise_change(noise, correlation_length, nugget),
            seed=seed,
            out=out,
            draws=samples,
            force=force,
        )
    show(posterior, out)
