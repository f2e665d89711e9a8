"""`oed train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import ENGINE, FILES, option
from oedtoolkit.cli.terminal import is_root, job, progress, show
from oedtoolkit.core.errors import InputError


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
            code_size=_by_name(code_size, int, "--code-size"),
            tolerance=_by_name(tolerance, float, "--tolerance"),
            loss=loss,
            effort=effort,
            out=out,
            force=force,
            seed=seed,
            progress=shown,
        )
    show(surrogate.report, out)


def _by_name[T](texts: list[str] | None, number: Callable[[str], T], flag: str) -> dict[str, T]:
    pairs = (text.rpartition("=") for text in texts or ())
    try:
        return {name or "state": number(value) for name, _, value in pairs}
    except ValueError as error:
        raise InputError(f"{flag} takes a number or NAME=NUMBER: {error}") from None
