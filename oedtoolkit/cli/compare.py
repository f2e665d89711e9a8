"""`oed compare`."""

from pathlib import Path
from typing import Annotated

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.options import ENGINE, LIMITS, VERIFICATION, option
from oedtoolkit.cli.problems import build_problem, usual_budget
from oedtoolkit.cli.terminal import job, progress, show


def compare(
    problem: options.ProblemName,
    budget: Annotated[int | None, option(LIMITS, "How many sensors.")] = None,
    samples: Annotated[int, option(ENGINE, "Linearisations for the adjoint engine.", min=1)] = 128,
    simulations: Annotated[
        int | None,
        option(ENGINE, "For the other two engines.", min=100, show_default="as many as help"),
    ] = None,
    surrogate: Annotated[
        Path | None, option(ENGINE, "One trained on those simulations, not a new one.", "MODEL")
    ] = None,
    effort: Annotated[float, option(ENGINE, "Multiplies the training steps.")] = 1.0,
    device: options.Device = "auto",
    seed: options.Seed = 0,
    settings: options.Settings = None,
    ranks_per_solve: options.RanksPerSolve = 1,
    referee_samples: Annotated[int, option(VERIFICATION, "The draws that judge designs.")] = 8_192,
    max_solves: Annotated[
        int | None, option(VERIFICATION, "A cap for each design, at a gain too high for those.")
    ] = None,
    random_designs: Annotated[int, option(VERIFICATION, "For bias and rank correlation.")] = 50,
    out: options.Folder = None,
    force: options.Force = False,
) -> None:
    """Judge the engines against real PDE solves."""
    with job(), progress() as shown:
        count = usual_budget(problem, budget)
        found = oed.compare(
            build_problem(problem, settings, ranks_per_solve),
            count,
            surrogate=None if surrogate is None else oed.Surrogate.load(surrogate, device),
            samples=samples,
            simulations=simulations,
            referee_samples=referee_samples,
            max_solves=max_solves,
            random_designs=random_designs,
            effort=effort,
            device=device,
            seed=seed,
            out=out,
            force=force,
            progress=shown,
        )
    show(found, out)
