"""`oed evaluate`."""

from typing import Annotated, Any

import oedtoolkit as oed
from oedtoolkit.cli import options, outside
from oedtoolkit.cli.options import names
from oedtoolkit.cli.problems import described, open_source
from oedtoolkit.cli.tables import Tables, gis_writer, is_surrogate, is_table
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.errors import InputError


def evaluate(
    problem: options.SourceName,
    sites: options.Layout,
    experiments: options.Experiments = None,
    times: options.Times = None,
    occasion_cost: options.OccasionCosts = None,
    max_cost: Annotated[
        float | None,
        options.option(options.LIMITS, "The most that the layout and its occasions may cost."),
    ] = None,
    installed: options.Installed = "",
    goal: options.GoalNames = None,
    combine: options.Combine = "mean",
    nuisance: options.Nuisance = "",
    criterion: options.CriterionName = "eig",
    sensor_loss: options.SensorLoss = False,
    rivals: options.Rivals = None,
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    correlation_time: options.CorrelationTime = None,
    nugget: options.Nugget = None,
    verify: options.Verify = True,
    verify_samples: options.VerifySamples = None,
    max_solves: options.MaxSolves = None,
    importance: options.Importance = False,
    samples: options.Samples = None,
    at: options.At = None,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    device: options.Device = "auto",
    out: options.Folder = None,
    gis: options.GisPath = None,
    crs: options.Crs = None,
    force: options.Force = False,
    candidates: outside.Candidates = None,
    forecasts: outside.Forecasts = "",
    jacobian: outside.Jacobians = None,
    covariance: outside.Covariance = None,
    control: outside.ControlFile = None,
    id: options.IdColumn = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Say what a layout of your own is worth."""
    with job(), progress() as shown:
        tables = Tables(id, coordinates, decimal, encoding)
        change = options.noise_change(noise, correlation_length, nugget, correlation_time)
        source: Any
        if files := outside.Outside(problem, forecasts, jacobian, covariance, control, settings):
            source, change = files.read(tables, candidates, change, options.goals(goal))
        elif candidates:
            raise InputError("--candidates goes with a PEST case or an ensemble")
        else:
            source = open_source(problem, settings, ranks_per_solve, device)
        table = sites if is_table(sites) else None
        listed = tables.sites(table) if is_surrogate(source) else None
        present = names(installed)
        chosen = listed.ids if listed else tables.layout(sites, source)
        write_gis = gis_writer(gis, crs, force, source, listed)
        plan = oed.plan(
            source,
            layout=[name for name in chosen if not (listed and name in present)],
            installed=present,
            goal=options.goals(goal),
            combine=combine,
            nuisance=names(nuisance),
            criterion=criterion,
            noise=change,
            sensor_loss=sensor_loss,
            rivals=[oed.Study.load(path) for path in rivals or ()],
            seed=seed,
            sites=listed,
            samples=samples,
            at=at,
            verify=verify,
            verify_samples=verify_samples,
            max_solves=max_solves,
            importance=importance,
            out=out,
            force=force,
            inputs=described(problem, settings, table, candidates, control, *rivals or ()),
            progress=shown,
            **options.occasions(experiments, times, occasion_cost),
            max_cost=max_cost,
        )
        write_gis(plan)
    show(plan, out)
