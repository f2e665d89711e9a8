"""`oed compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.outputs import claim, write_json
from oedtoolkit.cli.problems import build_problem, usual_budget
from oedtoolkit.cli.terminal import job, once, progress, say, show_table

FILES = ("comparison.json", "comparison.png", "layouts.png")


def compare(
    problem: options.ProblemName,
    budget: Annotated[int | None, Option(help="How many sensors.")] = None,
    out: options.Folder = None,
    surrogate: Annotated[
        Path | None,
        Option(metavar="MODEL", help="One trained on the same simulations, instead of a new one."),
    ] = None,
    samples: Annotated[int, Option(min=1, help="Linearisations for the adjoint engine.")] = 128,
    simulations: Annotated[int, Option(min=100, help="For the other two engines.")] = 20_000,
    referee_samples: Annotated[int, Option(help="The draws that judge all designs.")] = 8_192,
    random_designs: Annotated[int, Option(help="For bias and rank correlation.")] = 50,
    effort: Annotated[float, Option(help="Multiplies the training steps.")] = 1.0,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    force: options.Force = False,
) -> None:
    """Judge the engines against real PDE solves."""
    with job():
        from oedtoolkit.core.arrays import positive
        from oedtoolkit.report.comparison import (
            comparison_figure,
            comparison_tables,
            layouts_figure,
        )
        from oedtoolkit.report.style import save
        from oedtoolkit.surrogate.devices import choose_device

        count = usual_budget(problem, budget)
        choose_device(device)
        positive(effort, "--effort")
        model = None if surrogate is None else oed.Surrogate.load(surrogate, device)
        if out is not None:
            kept = ["surrogate.safetensors"] * (model is None)
            claim([out / name for name in (*FILES, *kept)], force)
        built = build_problem(problem, settings, ranks_per_solve)
        with progress() as shown:

            def train(dataset: oed.Dataset) -> oed.Surrogate:
                trained = oed.train(
                    dataset, device=device, effort=effort, seed=seed, progress=shown
                )
                if out is not None:
                    trained.save(out / "surrogate.safetensors")
                return trained

            found = oed.compare(
                built,
                count,
                surrogate=model or train,
                samples=samples,
                simulations=simulations,
                referee_samples=referee_samples,
                random_designs=random_designs,
                seed=seed,
                progress=shown,
            )
        for table in comparison_tables(found):
            show_table(*table)
        if out is not None:
            domain = built.domain
            once(lambda: write_json(out / FILES[0], found.to_dict()))
            once(lambda: save(comparison_figure(found), out / FILES[1]))
            once(lambda: save(layouts_figure(found, built.sites, domain), out / FILES[2]))
            say(f"Wrote the results to {out}")
