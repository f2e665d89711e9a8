"""`oed infer`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import ENGINE, FILES, option
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.tables import Tables
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.errors import InputError


def infer(
    data: Annotated[Path, option(FILES, "Readings at any of the sites, by id.", "CSV")],
    problem: Annotated[
        str | None, Argument(metavar="PROBLEM", help="As for verify; --surrogate needs none.")
    ] = None,
    sites: Annotated[
        Path | None, option(FILES, "For a surrogate: coordinates, if --data has none.", "CSV")
    ] = None,
    out: options.Folder = None,
    samples: Annotated[int, option(FILES, "Posterior draws to write.", min=1)] = 8,
    force: options.Force = False,
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    correlation_time: options.CorrelationTime = None,
    nugget: options.Nugget = None,
    method: Annotated[str, option(ENGINE, "auto, laplace or sampling.")] = "auto",
    ess: Annotated[int, option(ENGINE, "The effective draws at which sampling stops.")] = 2000,
    max_solves: options.MaxSolves = None,
    allow_misfit: options.AllowMisfit = False,
    surrogate: Annotated[
        Path | None,
        option(ENGINE, "Sample this surrogate. With a PROBLEM, real solves correct it.", "MODEL"),
    ] = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    device: options.Device = "auto",
    id: options.IdColumn = None,
    values: options.ValueColumns = None,
    time_column: options.TimeColumn = None,
    experiment_column: options.ExperimentColumn = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Find the posterior of the unknowns and forecasts from readings.

    The Laplace approximation is kept where real solves bear it out, and otherwise it is sampled.
    """
    with job(), progress() as shown:
        if (problem is None and surrogate is None) or (problem and sites):
            raise InputError("give a PROBLEM, which has its own sites, or else --surrogate MODEL")
        if settings and not problem:
            raise InputError("--set goes with a PROBLEM")
        model = surrogate and oed.Surrogate.load(surrogate, device)
        source: Any = build_problem(problem, settings, ranks_per_solve) if problem else model
        tables = Tables(id, coordinates, decimal, encoding, values, time_column, experiment_column)
        posterior = oed.infer(
            source,
            tables.readings(data, source, tables.sites(sites)),
            noise=options.noise_change(noise, correlation_length, nugget, correlation_time),
            surrogate=model if problem else None,
            method=method,
            ess=ess,
            max_solves=max_solves,
            allow_misfit=allow_misfit,
            seed=seed,
            out=out,
            draws=samples,
            force=force,
            progress=shown,
        )
    show(posterior, out)
