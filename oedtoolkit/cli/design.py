"""`oed design`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import oedtoolkit as oed
from oedtoolkit.cli import options, outside
from oedtoolkit.cli.options import ENGINE, FILES, GOAL, LIMITS, names, option
from oedtoolkit.cli.problems import described, open_source, usual_budget
from oedtoolkit.cli.tables import Tables, gis_writer, is_surrogate, sites_of
from oedtoolkit.cli.terminal import is_root, job, progress, show
from oedtoolkit.core.errors import InputError


def design(
    problem: options.SourceName,
    budget: Annotated[int | None, option(LIMITS, "How many new sensors to place.")] = None,
    max_cost: Annotated[float | None, option(LIMITS, "The most that they may cost.")] = None,
    occasion_cost: options.OccasionCosts = None,
    experiments: options.Experiments = None,
    times: options.Times = None,
    installed: options.Installed = "",
    forbidden: Annotated[str, option(LIMITS, "Sites that may not be used.", "IDS")] = "",
    min_spacing: Annotated[float, option(LIMITS, "The least distance between sensors.")] = 0.0,
    constraints: Annotated[
        Path | None, option(LIMITS, "Columns cost, installed and forbidden, by site id.", "CSV")
    ] = None,
    goal: options.GoalNames = None,
    combine: options.Combine = "mean",
    nuisance: options.Nuisance = "",
    criterion: options.CriterionName = "eig",
    sensor_loss: options.SensorLoss = False,
    rivals: options.Rivals = None,
    robust: Annotated[
        bool, option(GOAL, "Choose for the worst noise, or else the nominal.")
    ] = True,
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    correlation_time: options.CorrelationTime = None,
    nugget: options.Nugget = None,
    verify: options.Verify = True,
    verify_samples: options.VerifySamples = None,
    importance: options.Importance = False,
    engine: Annotated[str, option(ENGINE, "adjoint, simulation or surrogate.")] = "adjoint",
    surrogate: Annotated[
        Path | None, option(ENGINE, "One of the problem, to be the engine.", "MODEL")
    ] = None,
    samples: options.Samples = None,
    at: options.At = None,
    method: Annotated[
        str, option(ENGINE, "The search: exchange, policy or exhaustive.")
    ] = "exchange",
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    device: options.Device = "auto",
    out: options.Folder = None,
    gis: options.GisPath = None,
    crs: options.Crs = None,
    force: options.Force = False,
    data: Annotated[
        Path | None, option(FILES, "Readings in hand, by id, which new sensors add to.", "CSV")
    ] = None,
    inference: options.InferenceMethod = "auto",
    max_solves: options.MaxSolves = None,
    allow_misfit: options.AllowMisfit = False,
    sites: Annotated[
        Path | None, option(FILES, "The candidates of a surrogate, PEST case or ensemble.", "CSV")
    ] = None,
    forecasts: outside.Forecasts = "",
    jacobian: outside.Jacobians = None,
    covariance: outside.Covariance = None,
    control: outside.ControlFile = None,
    id: options.IdColumn = None,
    values: options.ValueColumns = None,
    time_column: options.TimeColumn = None,
    experiment_column: options.ExperimentColumn = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Choose where to put sensors.

    They have the best expected information gain, or serve another goal best, at the worst noise.
    """
    with job(), progress() as shown:
        change = options.noise_change(noise, correlation_length, nugget, correlation_time)
        request = oed.Request(
            usual_budget(problem, budget) if max_cost is None else budget,
            goal=options.goals(goal),
            combine=combine,
            nuisance=names(nuisance),
            criterion=criterion,
            noise=change,
            robust=robust,
            sensor_loss=sensor_loss,
            rivals=[oed.Study.load(path) for path in rivals or ()],
            installed=names(installed),
            forbidden=names(forbidden),
            min_spacing=min_spacing,
            max_cost=max_cost,
            method=method,
            seed=seed,
            **options.occasions(experiments, times, occasion_cost),
        )
        columns = {
            "values": values,
            "time-column": time_column,
            "experiment-column": experiment_column,
        }
        if data is None and (idle := [flag for flag, column in columns.items() if column]):
            raise InputError(f"--{idle[0]} goes with --data")
        tables = Tables(id, coordinates, decimal, encoding, values, time_column, experiment_column)
        source: Any
        if files := outside.Outside(problem, forecasts, jacobian, covariance, control, settings):
            source, change = files.read(tables, sites, change, request.goal)
            request, listed = replace(request, noise=change), None
        else:
            source = open_source(problem, settings, ranks_per_solve, device)
            listed = tables.sites(sites)
        if listed and not is_surrogate(source):
            raise InputError(
                f"{problem} has its own candidates: only a surrogate takes --sites. For their "
                "costs, and which are installed or forbidden, use --constraints"
            )
        given = tables.readings(data, source, listed) if data else None
        if constraints:
            listed = oed.read_constraints(tables.read(constraints), sites_of(source, listed), id)
        write_gis = gis_writer(gis, crs, force, source, listed)
        plan = oed.plan(
            source,
            request,
            given=given,
            inference=inference,
            max_solves=max_solves,
            allow_misfit=allow_misfit,
            sites=listed,
            engine=engine,
            surrogate=surrogate and oed.Surrogate.load(surrogate, device),
            samples=samples,
            at=at,
            verify=verify,
            verify_samples=verify_samples,
            importance=importance,
            out=out,
            force=force,
            inputs=described(
                problem, settings, data, sites, constraints, control, surrogate, *rivals or ()
            ),
            progress=shown,
        )
        write_gis(plan)
        # For a batch script, which may be stopped before it sees this command end.
        if (done := os.environ.get("OED_DONE_FILE")) and is_root():
            Path(done).touch()
    show(plan, out and f"{out}: open {out / 'report.html'}")
