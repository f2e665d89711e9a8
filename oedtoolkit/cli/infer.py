"""`oed infer`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import claim, write_json
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.surrogate_inference import infer_by_surrogate
from oedtoolkit.cli.surrogate_source import ModelSource
from oedtoolkit.cli.terminal import job, once, say, show_table
from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.arrays import Floats
    from oedtoolkit.workflows.summary import PosteriorSummary

FILES = ("posterior.json", "posterior.png", "samples.csv", "fields.csv", "paraview")


def infer(
    data: Annotated[Path, Option(metavar="CSV", help="Readings at any of the sites, by id.")],
    problem: Annotated[
        str | None, Argument(metavar="[PROBLEM]", help="As for design; a surrogate needs none.")
    ] = None,
    surrogate: Annotated[
        Path | None, Option(metavar="MODEL", help="Sample this surrogate, in place of solving.")
    ] = None,
    sites: Annotated[
        Path | None,
        Option(metavar="CSV", help="For a surrogate: coordinates, if --data has none."),
    ] = None,
    out: options.Folder = None,
    samples: Annotated[int, Option(min=1, help="Posterior draws to write.")] = 8,
    seed: options.Seed = 0,
    noise: options.NoiseStd = None,
    correlation_length: options.CorrelationLength = None,
    nugget: options.Nugget = 0.0,
    id: options.IdColumn = None,
    values: options.ValueColumns = None,
    coordinates: options.Coordinates = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8-sig",
    device: options.Device = "auto",
    settings: options.Settings = None,
    force: options.Force = False,
) -> None:
    """Find the posterior of the unknowns from readings."""
    with job():
        stated = options.stated_noise(noise, correlation_length, nugget)
        table = oed.read_table(data, decimal=decimal, encoding=encoding)
        if out is not None:
            claim([out / name for name in FILES], force)
        columns = options.names(values) or None
        if surrogate is not None:
            listed = None
            if sites is not None or "x" in table or coordinates:
                places = oed.read_table(sites or data, decimal=decimal, encoding=encoding)
                listed = oed.read_sites(places, id, options.names(coordinates))
            source = ModelSource(surrogate, listed, device)
            read, readings = oed.read_readings(table, source.sites, id, columns)
            infer_by_surrogate(source, read, readings, stated, samples, seed, out)
            return
        if problem is None or sites is not None:
            raise InputError("give a PROBLEM, which has its own sites, or else --surrogate MODEL")
        built = build_problem(problem, settings, ranks_per_solve=None)
        read, readings = oed.read_readings(table, built.sites, id, columns)
        from oedtoolkit.workflows.summary import PosteriorSummary

        posterior = oed.laplace(built, readings, read, noise=stated)
        summary = PosteriorSummary(built, posterior, samples, seed)
        say(f"{len(readings)} readings from {len(read)} of the {len(built.sites)} sites")
        show_table(["unknown", "mean", "standard deviation"], summary.rows())
        say(f"Cost {posterior.cost:.6g}; divergence from the prior {posterior.kl:.6g} nats")
        say(f"The misfit is {posterior.misfit:.3g} times the noise: about 1 or less is a fit")
        if out is not None:
            summary.write_paraview(out / "paraview")
            ids = [built.sites.ids[site] for site in read]
            once(lambda: _write(out, summary, ids, built.sites.points[read]))
            say(f"Wrote the results to {out}")


def _write(folder: Path, summary: PosteriorSummary, ids: list[str], points: Floats) -> None:
    from oedtoolkit.report.posterior import posterior_figure
    from oedtoolkit.report.style import save

    write_json(folder / "posterior.json", {"ids": ids} | summary.to_dict())
    if summary.vector_samples:
        oed.write_csv(folder / "samples.csv", summary.vector_samples)
    figure = posterior_figure(summary.domain, summary.fields, summary.vectors, points)
    save(figure, folder / "posterior.png")
