"""`oed design`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import DESIGN_FILES, claim, show_design, write_design
from oedtoolkit.cli.sources import BUILT_IN, open_source
from oedtoolkit.cli.terminal import job, once, progress, say
from oedtoolkit.core.errors import InputError, check_choice


def design(
    problem: options.SourceName,
    budget: Annotated[int | None, Option(help="How many new sensors to place.")] = None,
    out: options.Folder = None,
    samples: options.Samples = None,
    seed: options.Seed = 0,
    at: options.At = None,
    method: Annotated[str, Option(help="exchange, policy or exhaustive.")] = "exchange",
    criterion: options.CriterionName = "eig",
    installed: options.Installed = "",
    forbidden: Annotated[str, Option(metavar="IDS", help="Sites that may not be used.")] = "",
    min_spacing: Annotated[float, Option(help="The least distance between sensors.")] = 0.0,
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

    They have the best expected information gain at the worst noise.
    """
    with job():
        from oedtoolkit.design.constraints import Constraints
        from oedtoolkit.design.robust import SEARCHES
        from oedtoolkit.design.study import CRITERIA

        if (budget := BUILT_IN.get(problem) if budget is None else budget) is None:
            raise InputError("say how many sensors to place with --budget")
        check_choice(method, SEARCHES, "--method")
        check_choice(criterion, CRITERIA, "--criterion")
        stated = options.stated_noise(noise, correlation_length, nugget)
        listed = None
        if sites is not None:
            table = oed.read_table(sites, decimal=decimal, encoding=encoding)
            listed = oed.read_sites(table, id, options.names(coordinates))
        source = open_source(
            problem, settings, ranks_per_solve, listed, device, samples=samples, at=at
        )
        rules: dict[str, Any] = {
            "installed": options.names(installed),
            "forbidden": options.names(forbidden),
            "min_spacing": min_spacing,
        }
        Constraints(source.sites, budget, **rules)
        if out is not None:
            names = [*DESIGN_FILES, *["study.h5"] * (source.problem is not None)]
            claim([out / name for name in names], force)

        objective = source.criterion(criterion, stated, seed, out)
        with progress() as shown:
            best = oed.optimize(
                objective, budget, method=method, seed=seed, progress=shown, **rules
            )
        rivals, extra = {}, {}
        if objective.noise.uncertain.any():
            nominal = oed.optimize(
                objective, budget, method=method, seed=seed, robust=False, **rules
            )
            rivals["best for nominal noise"], extra["nominal_design"] = nominal, nominal.to_dict()

        show_design(best, source.sites, rivals)
        if out is not None:
            once(lambda: write_design(out, best, source.sites, source.domain, **extra))
            say(f"Wrote the results to {out}")
