"""Which engine to believe on a problem."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from oedtoolkit.core.arrays import positive_number, whole_number
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.comparison import Comparison
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.robust import criterion_of
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.inference.referee.judge import Effort
from oedtoolkit.inference.studies.linearize import linearize
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath, replacing_files
from oedtoolkit.io.records import write_json
from oedtoolkit.parallel.collectives import large, on_root, or_world
from oedtoolkit.workflows.contest import (
    Contest,
    Engine,
    Entries,
    SeparateReferee,
    SharedReferee,
    judged,
    timed,
)
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.simulating import simulate
from oedtoolkit.workflows.surrogates import require_fit

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from oedtoolkit.surrogate.model import Surrogate

# With fewer draws, the referee's own noise decides the ranks.
FEWEST_REFEREE_SAMPLES = 1_500
# Shared draws resolve gains up to their logarithm, less this many nats.
HEADROOM = 2.0
FILES, SURROGATE = ("comparison.json", "comparison.png", "layouts.png"), "surrogate.safetensors"


@reports
def compare(
    problem: Problem,
    budget: int,
    *,
    surrogate: Surrogate | Callable[[Dataset], Surrogate] | None = None,
    samples: int = 128,
    simulations: int | None = None,
    referee_samples: int = 8_192,
    max_solves: int | None = None,
    random_designs: int = 50,
    effort: float = 1.0,
    device: str = "auto",
    seed: int = 0,
    out: FilePath | None = None,
    force: bool = False,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Let each engine choose a robust design, and judge all of them with real solves.

    Collective on `comm`. The ranks share the PDE solves, and one of them does the rest.

    Args:
        problem: Gives the candidates and the noise box. Installed sites count in every design.
        budget: How many sensors.
        surrogate: One that was trained on `simulate(problem, simulations, seed)`, or a function
            that trains one on that dataset. By default, `train`.
        samples: For the adjoint engine's study.
        simulations: For the surrogate, and for the engine that uses them raw. By default, as many
            as `simulate` finds that the surrogate needs.
        referee_samples: The referee's draws, which all designs share; at least 1,500.
        max_solves: A gain too high for those draws is verified design by design, as by `verify`.
            This caps the solves for each.
        random_designs: How many to measure each engine's bias and rank correlation on; at
            most 8 at such a gain.
        effort, device: For `train`.
        seed: Keys everything.
        out: A folder for the results, their pictures, and a surrogate that is trained.
        force: Whether results that are in `out` may be replaced.
        comm: By default, COMM_WORLD.
        progress: Told of each stage.
    """
    from oedtoolkit.surrogate.devices import choose_device
    from oedtoolkit.surrogate.training import train

    comm, sites = or_world(comm), problem.sites
    constraints, output = Constraints(sites, budget), Output(out, force, comm)
    constraints.check_room()
    choose_device(device)
    positive_number(effort, "effort")
    whole_number(referee_samples, "referee_samples", least=FEWEST_REFEREE_SAMPLES)
    whole_number(random_designs, "random_designs", least=3)
    verifying = Effort(max_solves=max_solves)
    output.claim([*FILES, *[SURROGATE] * (surrogate is None)])
    model = problem.model()
    if surrogate is not None and not callable(surrogate):
        require_fit(surrogate, model)
    study, linearising = timed(
        lambda: linearize(problem, samples, seed, comm=comm, progress=progress)
    )
    dataset, simulating = timed(
        lambda: simulate(problem, simulations, seed, comm=comm, progress=progress)
    )

    def trained() -> Surrogate:
        if surrogate is not None:
            return surrogate(dataset) if callable(surrogate) else surrogate
        made = train(dataset, device=device, effort=effort, seed=seed, progress=progress)
        if output.path:  # Saved at once, since it took long; older results go with the older one.
            with replacing_files(output.path, (*FILES, SURROGATE)) as scratch:
                made.save(scratch / SURROGATE)
        return made

    def contest() -> Contest:
        made, request = trained(), Request(budget, seed=seed)
        require_fit(made, model)
        learned, drawing = timed(lambda: criterion_of(made.ensemble(sites, request), request))
        raw, clustering = timed(lambda: criterion_of(dataset, request))
        runs = len(dataset) + dataset.failed
        engines = {
            "adjoint": Engine(study.criterion(), study.provenance.solves, linearising),
            "surrogate": Engine(learned, runs, simulating + made.report.seconds + drawing),
            "simulation": Engine(raw, runs, simulating + clustering),
        }
        return Contest(engines, constraints, seed, progress)

    def entries() -> Entries:
        return contest().entries(random_designs, math.log(referee_samples) - HEADROOM)

    entered, domain = large(comm).bcast(on_root(comm, entries)), study.domain
    found = judged(
        entered,
        SeparateReferee(model, verifying, seed, comm, progress)
        if entered.high
        else SharedReferee(model, referee_samples, seed, comm, progress),
    )

    def save(folder: Path) -> None:
        from oedtoolkit.report import comparison, style

        with replacing_files(folder, FILES) as scratch:
            write_json(scratch / FILES[0], found)
            style.save(comparison.comparison_figure(found), scratch / FILES[1])
            style.save(comparison.layouts_figure(found, sites, domain), scratch / FILES[2])

    output.write(save)
    return found
