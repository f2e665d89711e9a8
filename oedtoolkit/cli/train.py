"""`oed train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import claim
from oedtoolkit.cli.terminal import job, once, progress, say
from oedtoolkit.core.errors import InputError


def train(
    dataset: Annotated[Path, Argument(metavar="FILE", help="From simulate or Dataset.save.")],
    out: Annotated[Path, Option(metavar="FILE", help="The safetensors file to write.")],
    code_size: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]N", help="Of the state, or of a field.  [default: chosen]"),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]X", help="The held-out squared relative error to meet."),
    ] = None,
    loss: Annotated[str, Option(help="discrepancy or divergence.")] = "discrepancy",
    effort: Annotated[float, Option(help="Multiplies the number of steps.")] = 1.0,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    force: options.Force = False,
) -> None:
    """Train a surrogate on a dataset.

    If it is interrupted, the same command goes on from OUT.checkpoint.
    """
    with job():
        sizes = _by_name(code_size, int, "--code-size")
        tolerances = _by_name(tolerance, float, "--tolerance")
        checkpoint = out.with_name(f"{out.name}.checkpoint")
        claim([out], force)

        def work() -> None:
            runs = oed.Dataset.load(dataset)
            if checkpoint.exists():
                say(f"Resuming from {checkpoint}")
            with progress() as shown:
                surrogate = oed.train(
                    runs,
                    device=device,
                    code_size=sizes,
                    tolerance=tolerances,
                    loss=loss,
                    effort=effort,
                    checkpoint=checkpoint,
                    seed=seed,
                    progress=shown,
                )
            surrogate.save(out)
            checkpoint.unlink()
            say(f"{surrogate.report}\nWrote the surrogate to {out}")

        once(work)


def _by_name[T](texts: list[str] | None, number: Callable[[str], T], option: str) -> dict[str, T]:
    pairs = (text.rpartition("=") for text in texts or ())
    try:
        return {name or "state": number(value) for name, _, value in pairs}
    except ValueError as error:
        raise InputError(f"{option} takes a number or NAME=NUMBER: {error}") from None
