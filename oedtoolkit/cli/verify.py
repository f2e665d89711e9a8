"""`oed verify`."""

from pathlib import Path
from typing import Annotated

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import LIMITS, VERIFICATION, option
from oedtoolkit.cli.problems import build_problem, described
from oedtoolkit.cli.tables import Tables
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.errors import InputError


def verify(
    problem: options.ProblemName,
    design: Annotated[Path | None, option(LIMITS, "A folder that design wrote.", "DIR")] = None,
    sites: options.Layout = "",
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    correlation_time: options.CorrelationTime = None,
    nugget: options.Nugget = None,
    max_solves: options.MaxSolves = None,
    samples: options.VerifySamples = None,
    method: Annotated[str, option(VERIFICATION, "auto, nested or importance.")] = "auto",
    inference: options.InferenceMethod = "auto",
    allow_misfit: options.AllowMisfit = False,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    out: options.Folder = None,
    force: options.Force = False,
    id: options.IdColumn = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
) -> None:
    """Bound the worth of a saved design, or of a layout, with real PDE solves."""
    with job(), progress() as shown:
        if bool(design) == bool(sites):
            raise InputError("give either --design DIR or --sites IDS")
        saved = oed.Plan.load(design) if design else None
        built = build_problem(problem, settings, ranks_per_solve)
        found = oed.verify(
            built,
            saved or Tables(id, None, decimal, encoding).layout(sites, built),
            noise=options.noise_change(noise, correlation_length, nugget, correlation_time),
            max_solves=max_solves,
            samples=samples,
            seed=seed,
            method=method,
            inference=inference,
            allow_misfit=allow_misfit,
            out=out,
            force=force,
            inputs=described(problem, settings),
            progress=shown,
        )
    show(found, out)
