"""`oed train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import ENGINE, FILES, option
from oedtoolkit.cli.terminal import is_root, job, progress, show


def train(
    dataset: Annotated[Path, Argument(metavar="FILE", help="From simulate or Dataset.save.")],
    out: Annotated[Path, option(FILES, "The safetensors file to write.", "FILE")],
    method: Annotated[str | None, option(ENGINE, "pod, inr or paper.", show_default="pod")] = None,
    density: Annotated[
        str | None, option(ENGINE, "map, energy or both.", show_default="what helps")
    ] = None,
    code_size: Annotated[
        list[str] | None,
        option(ENGINE, "An INR's: the state's or a field's.", "[NAME=]N", show_default="chosen"),
    ] = None,
    tolerance: Annotated[
        list[str] | None, option(ENGINE, "The held-out squared relative error to meet.", "[NAME=]X")
    ] = None,
    loss: Annotated[str, option(ENGINE, "discrepancy or divergence.")] = "discrepancy",
    effort: Annotated[float, option(ENGINE, "Multiplies the number of steps.")] = 1.0,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Train a surrogate on a dataset.

    If it is interrupted, the same command goes on from OUT.checkpoint.
    """
    with job(), progress() as shown:
        if not is_root():
            return
        surrogate = oed.train(
            oed.Dataset.load(dataset),
            method=method,
            density=density,
            device=device,
            code_size=options.by_name(code_size, "--code-size", "state", int),
            tolerance=options.by_name(tolerance, "--tolerance", "state"),
            loss=loss,
            effort=effort,
            out=out,
            force=force,
            seed=seed,
            progress=shown,
        )
    show(surrogate.report, out)
