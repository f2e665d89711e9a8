"""`oed design`."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import PLAN_FILES, claim, show_plan, write_plan
from oedtoolkit.cli.problems import usual_budget
from oedtoolkit.cli.sources import CHECKPOINT, fingerprints, open_source
from oedtoolkit.cli.terminal import job, once, progress, resumable, say
from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.protocols import Progress
    from oedtoolkit.core.results.verification import Verification
    from oedtoolkit.design.planning import Plan


def design(
    problem: options.SourceName,
    budget: Annotated[int | None, Option(help="How many new sensors to place.")] = None,
    out: options.Folder = None,
    samples: options.Samples = None,
    seed: options.Seed = 0,
    at: options.At = None,
    method: Annotated[str, Option(help="exchange, policy or exhaustive.")] = "exchange",
    engine: Annotated[
        str, Option(help="adjoint, or simulation for raw forward solves.")
    ] = "adjoint",
    verify: Annotated[bool, Option(help="Re-rank and bound the design with real solves.")] = True,
    verify_samples: Annotated[
        int, Option(min=128, help="Forward solves to re-rank, and as many to bound.")
    ] = 2048,
    importance: Annotated[
        bool, Option("--importance", help="Also bound by importance sampling, for high gains.")
    ] = False,
    criterion: options.CriterionName = "eig",
    goal: options.GoalName = "eig",
    nuisance: options.Nuisance = "",
    installed: options.Installed = "",
    forbidden: Annotated[str, Option(metavar="IDS", help="Sites that may not be used.")] = "",
    min_spacing: Annotated[float, Option(help="The least distance between sensors.")] = 0.0,
    constraints: Annotated[
        Path | None,
        Option(metavar="CSV", help="Columns cost, installed and forbidden, by site id."),
    ] = None,
    max_cost: Annotated[float | None, Option(help="The most that new sensors may cost.")] = None,
    sensor_loss: options.SensorLoss = False,
    rivals: options.Rivals = None,
    data: Annotated[
        Path | None,
        Option(metavar="CSV", help="Readings in hand, by id, which new sensors add to."),
    ] = None,
    values: options.ValueColumns = None,
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    nugget: options.Nugget = 0.0,
    sites: Annotated[
        Path | None, Option(metavar="CSV", help="For a surrogate: the candidate sites.")
    ] = None,
    id: options.IdColumn = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    device: options.Device = "auto",
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    force: options.Force = False,
) -> None:
    """Choose where to put sensors.

    They have the best expected information gain, or serve another goal best, at the worst noise.
    """
    with job():
        from oedtoolkit.design.planning import Request
        from oedtoolkit.io.tables.readers import read_constraints

        request = Request(
            usual_budget(problem, budget) if max_cost is None else budget,
            method,
            criterion,
            goal,
            options.names(nuisance),
            options.stated_noise(noise, correlation_length, nugget),
            options.names(installed),
            options.names(forbidden),
            min_spacing,
            max_cost=max_cost,
            sensor_loss=sensor_loss,
            rivals=[oed.Study.load(path) for path in rivals or ()],
            seed=seed,
        )
        if values and data is None:
            raise InputError("--values goes with --data")
        table = partial(oed.read_table, decimal=decimal, encoding=encoding)
        listed = oed.read_sites(table(sites), id, options.names(coordinates)) if sites else None
        source = open_source(
            problem, settings, ranks_per_solve, listed, device, engine, samples=samples, at=at
        )
        if importance and not (verify and source.problem):
            raise InputError("--importance needs real solves: a problem, and no --no-verify")
        if data is not None:
            readings = oed.read_readings(table(data), source.sites, id, options.names(values))
            source.take(readings, data)
        if constraints is not None:
            source.sites = read_constraints(table(constraints), source.sites, id)
        allowed = request.constraints(source.sites, source.given)
        source.check(request)
        if out is not None:
            # An interrupted run may have saved its study already.
            saves_study = source.makes_study and not (out / CHECKPOINT).exists()
            claim([out / name for name in (*PLAN_FILES, *["study.h5"] * saves_study)], force)

        with resumable(out / CHECKPOINT) if out and source.problem else nullcontext():
            searched, request = source.engine(request, out)
            with progress() as shown:
                plan = request.solve(searched, allowed, source.domain, shown)
                checked = source.problem if verify else None
                plan, verification = _refereed(checked, plan, verify_samples, importance, shown)
            show_plan(plan, verification)
            if out is not None:
                inputs = fingerprints(problem, sites, constraints, *rivals or ())
                once(lambda: write_plan(out, plan, inputs, verification))
                say(f"Wrote the results to {out}: open {out / 'report.html'}")


def _refereed(
    problem: oed.Problem | None, plan: Plan, samples: int, importance: bool, shown: Progress
) -> tuple[Plan, Verification | None]:
    """The plan after real solves have re-ranked and bounded its design, where they can."""
    if problem is None:
        return plan, None
    from oedtoolkit.workflows.verifying import obstacle

    if reason := obstacle(plan.design):
        say(f"No verification: {reason}.")
        return plan, None
    sampling: dict[str, Any] = {"samples": samples, "seed": plan.seed, "progress": shown}
    own, plan = plan.design, oed.rerank(problem, plan, **sampling)
    if plan.design.indices != own.indices:
        say(
            f"Re-ranking replaced the engine's own choice ({', '.join(own.ids)}), which it put at "
            f"{own.eig:.3f} nats."
        )
    method = "importance" if importance else "nested"
    return plan, oed.verify(problem, plan.design, method=method, **sampling)
