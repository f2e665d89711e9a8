"""From readings to a posterior, with either engine, and the files that show it."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.observations import Given, Observations, observed
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.inference.laplace.posterior import LaplacePosterior
from oedtoolkit.io.files import FilePath, refuse_to_replace, replacing_files
from oedtoolkit.io.records import write_json
from oedtoolkit.io.tables.csv_files import write_csv
from oedtoolkit.workflows.outputs import Output

FILES = ("posterior.json", "posterior.png", "samples.csv", "fields.csv")
PARAVIEW = "paraview"


def infer(
    source: Any,
    readings: Given,
    *,
    noise: StatedNoise | None = None,
    seed: int = 0,
    out: FilePath | None = None,
    draws: int = 8,
    force: bool = False,
) -> Posterior:
    """The posterior of the unknowns given readings. This is `oed infer`.

    Collective on a problem's mesh, and with `out` on all ranks.

    Args:
        source: A problem, for its Laplace posterior, or a surrogate.
        readings: What `read_readings` returns, or a dict from id to a sensor's value or values.
        noise: By default, the sensors' own. Uncertain settings take their nominal values.
        seed: Keys the draws.
        out: A folder for the summary, a picture, and the fields.
        draws: How many to write there.
        force: Whether results that are in `out` may be replaced.
    """
    output, draws = Output(out, force), whole_number(draws, "draws")
    output.claim(FILES)
    output.write(lambda folder: refuse_to_replace(folder / PARAVIEW, force))
    if hasattr(source, "condition"):
        own = readings.candidates if isinstance(readings, Observations) else None
        posterior = source.condition(
            observed(source.sensors(own), readings), noise=noise, seed=seed
        )
    else:
        model = source.model()
        posterior = LaplacePosterior(model, observed(model.sites, readings).with_noise(noise))
    _ = posterior.summary  # Made on all ranks now, so that one can print it.
    if output.path:
        _save(posterior, output, draws, seed)
    return posterior


def _save(posterior: Posterior, output: Output, draws: int, seed: int) -> None:
    from oedtoolkit.report.posterior import posterior_figure
    from oedtoolkit.report.style import save

    assert output.path
    summary, drawn = posterior.summary, posterior.entry_draws(draws, seed)
    # Every rank of a mesh writes its own piece for ParaView, so those files are made first.
    pieces = output.path / f".{PARAVIEW}"
    output.write(lambda folder: shutil.rmtree(pieces, ignore_errors=True))
    if (
        isinstance(posterior, LaplacePosterior)
        and summary.fields
        and output.is_with(posterior.law.comm)
    ):
        posterior.write_paraview(pieces, draws, seed)

    def write(folder: Path) -> None:
        with replacing_files(folder, (*FILES, PARAVIEW)) as scratch:
            known = {"ids": posterior.observations.sites.ids, "unknowns": summary.entries}
            write_json(scratch / "posterior.json", known | posterior.facts())
            save(posterior_figure(posterior), scratch / "posterior.png")
            if drawn:
                write_csv(scratch / "samples.csv", drawn)
            if summary.fields:
                write_csv(scratch / "fields.csv", summary.columns())
            if pieces.exists():
                pieces.rename(scratch / PARAVIEW)

    output.write(write)
