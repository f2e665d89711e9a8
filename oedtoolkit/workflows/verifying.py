"""What a design is really worth."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from oedtoolkit.core.indices import Selection
from oedtoolkit.core.model import Model, Specification
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.core.site_noise import same_noise
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.referee.judge import Effort
from oedtoolkit.inference.studies.in_hand import inference_for
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.records import write_json
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.placing import Placed
from oedtoolkit.workflows.plans import FILES, STUDY, VERIFICATION, Plan, departures
from oedtoolkit.workflows.verifier import Verifier

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@reports
def verify(
    problem: Specification,
    design: Plan | Design | Selection,
    *,
    noise: StatedNoise | None = None,
    max_solves: int | None = None,
    samples: int | None = None,
    seed: int = 0,
    method: str = "auto",
    inference: str = "auto",
    allow_misfit: bool = False,
    out: FilePath | None = None,
    force: bool = False,
    inputs: dict[str, str] | None = None,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Verification:
    """Bound a design's gain and its goal with real solves, on draws that no engine has seen.

    Its readings in hand, nuisances and loss of a sensor all count. Solves are spent in batches,
    until a gain's range is about 5% or 0.05 nats wide, and a goal's 15%. Collective on `comm`.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the draws.
        design: A plan, a design, or sites of your own, beside any that are installed. A design on
            other sites than the problem's, as a surrogate's may be, reads the state at its points.
        noise: By default a design's worst noise, or else the problem's. Uncertain settings take
            their nominal values.
        max_solves: The most forward solves; by default 100,000. It also caps a posterior's solves.
        samples: A fixed number of draws for nested Monte Carlo. What they leave open then gets up
            to 12 times as many solves.
        seed: Fixes the random draws.
        method: "nested", "importance", or "auto" for importance sampling where it is cheaper.
        inference, allow_misfit: For readings in hand, `method` and `allow_misfit` of `infer`.
        out: A folder for verification.json; for a plan at its own noise, for the verified plan.
            Until then it holds a checkpoint, to resume from.
        force: Whether results that are in `out` may be replaced.
        inputs: As in `plan`. The result says if they, or the problem, differ from the plan's.
        comm: By default, COMM_WORLD.
        progress: Told of each draw.
    """
    effort = Effort(method, samples, max_solves)
    how = inference_for(1, inference, max_solves, allow_misfit, seed)
    model, output = problem.model(), Output(out, force, comm)
    plan = design if isinstance(design, Plan) else None
    design = design.design if isinstance(design, Plan) else design
    placed = Placed(model, design, noise, elsewhere=not (plan and plan.study))
    remarks = _differences(plan, model, inputs or {}) if plan else []
    if noise is None and plan and plan.study and _other_noise(plan.study, model.sites):
        remarks.append("The noise is the plan's, not this problem's: noise= (--noise) changes it.")
    plan = plan if noise is None else None
    output.claim([*FILES, *[STUDY] * bool(plan.study)] if plan else [VERIFICATION])
    with output.checkpoint(lambda folder: folder / "verification.checkpoint") as checkpoint:
        found = Verifier(placed.model, effort, how, comm, checkpoint, progress).verification(placed)
        if noise is not None or not placed.design:
            label = "nominal noise" if noise is None else "the given noise"
            found = replace(found, noise_label=label)
        if not placed.design and model.sites.terms.installed.any():
            remarks.append("The gain includes that of the sensors that are installed.")
        found = replace(found, remarks=found.remarks + remarks)
        if plan:
            output.write(replace(plan, verified=found).save)
        else:
            output.write(lambda folder: write_json(folder / VERIFICATION, found))
    return found


def _differences(plan: Plan, model: Model, inputs: dict[str, str]) -> list[str]:
    """Sentences on what is not as it was when the plan was made. Collective on the mesh."""
    said, made_from = [], (plan.study and plan.study.provenance.inputs) or plan.inputs
    if made_from and (changed := [x for x in inputs.items() if x not in made_from.items()]):
        described = "; ".join(f"{name}: {text}" for name, text in changed)
        said.append(f"It was verified on other inputs than it was designed from ({described}).")
    return said + departures(plan, model)


def _other_noise(study: Study, sites: Sites) -> bool:
    """Whether the problem states another noise for the same sites. Read ones may have their own."""
    return study.sites.same_as(sites) and not study.given and not same_noise(study.sites, sites)
