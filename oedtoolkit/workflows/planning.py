"""The whole job in one call: linearise, search, verify and report."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import Model
from oedtoolkit.core.observations import Given, Observations, observed
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.variances import DominatedError
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.robust import criterion_of
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.choosing import Inference
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.referee.judge import Effort
from oedtoolkit.inference.referee.law import Law
from oedtoolkit.inference.referee.referee import FEWEST_SAMPLES
from oedtoolkit.inference.referee.simulations import draw_ensemble
from oedtoolkit.inference.steps import READINGS, describe_steps, stepped_unknowns
from oedtoolkit.inference.studies.goal_blocks import contents_of
from oedtoolkit.inference.studies.in_hand import inference_for, posterior_in_hand, readings_in_hand
from oedtoolkit.inference.studies.linearize import linearize
from oedtoolkit.io.checkpoints import Checkpoint, digest
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath, claim
from oedtoolkit.io.records import to_json
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.overruling import OVERRULING_DRAWS, SHARE, verified
from oedtoolkit.workflows.plans import FILES, STUDY, Plan
from oedtoolkit.workflows.searching import Searcher
from oedtoolkit.workflows.verifier import Verifier

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Each engine's number of prior draws.
SAMPLES = {"adjoint": 128, "simulation": 8_192}
CHECKPOINT = "checkpoint"


def plan(
    source: Any,
    budget: int | Request | None = None,
    *,
    given: Given | Posterior | None = None,
    inference: str = "auto",
    max_solves: int | None = None,
    allow_misfit: bool = False,
    sites: Sites | None = None,
    engine: str = "adjoint",
    samples: int | None = None,
    at: str | None = None,
    verify: bool = True,
    verify_samples: int | None = None,
    importance: bool = False,
    out: FilePath | None = None,
    force: bool = False,
    inputs: dict[str, str] | None = None,
    domain: Simplices | None = None,
    comm: Intracomm | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Plan:
    """Choose where to put sensors, and check the choice with real solves. This is `oed design`.

    A bad request is refused before any PDE is solved. With a problem or `out`, the call is
    collective on `comm`, and every rank gets the plan.

    Args:
        source: A problem; or a study, dataset, surrogate or criterion, which cannot be verified.
        budget: How many new sensors to place, or a whole `Request`.
        given: Readings in hand, which the new sensors add to. Needs a problem or a surrogate.
            The posterior that `infer` made of them saves finding it again.
        inference, allow_misfit: The `method` and option of `infer`, for `given`.
        max_solves: The most forward solves for raw simulations and verification together; by
            default, 100,000 for verification. A posterior may take as many solves again.
        sites: A surrogate's candidates; or the source's own, from `read_constraints`.
        engine: For a problem, "adjoint" to linearise it, or "simulation" for raw forward solves.
        samples: The engine's draws from the prior: by default 128, or 8,192 raw simulations.
        at: As in `linearize`.
        verify: Whether real solves bound the design's worth. If they contradict the adjoint
            engine, the search runs again on them.
        verify_samples: The `samples` of `verify`, in place of as many as a narrow range takes.
        importance: Whether to use importance sampling even where it is not the cheapest way.
        out: A folder to save the plan in. The design is written before it is verified, and a
            checkpoint is kept there to resume from.
        force: Whether results that are in `out` may be replaced.
        inputs: Settings and fingerprints of files, by name, for the report to list.
        domain: For the pictures of a bare criterion.
        comm: By default, COMM_WORLD.
        progress: Told of each stage.
        options: Those of a `Request`, such as `goal`, `forbidden` and `seed`.
    """
    request, output = Request.of(budget, **options), Output(out, force, comm)
    check_choice(engine, SAMPLES, "engine")
    problem = source if hasattr(source, "model") else None
    if importance and not (verify and problem):
        raise InputError("--importance needs real solves: a problem, and no --no-verify")
    count = whole_number(SAMPLES[engine] if samples is None else samples, "samples")
    how = inference_for(
        count if engine == "adjoint" else 1, inference, max_solves, allow_misfit, request.seed
    )
    too_few = max_solves is not None and max_solves < FEWEST_SAMPLES
    effort = Effort(
        "importance" if importance else "auto", verify_samples, None if too_few else max_solves
    )
    if inference != "auto" and (given is None or problem is None):
        raise InputError("--inference goes with a problem and its readings (--data)")
    if problem is None:
        if samples is not None or at is not None or engine != "adjoint" or max_solves:
            raise InputError(
                "the source is already made, so --engine, --samples, --at and --max-solves cannot "
                "change it"
            )
        output.write(lambda folder: claim(_files(source, folder), force))
        if isinstance(given, Posterior):
            given = given.observations
        searched, request, own_domain, inferred = _ready_made(source, request, sites, given, how)
        with output.checkpoint(lambda folder: folder / "search.checkpoint") as checkpoint:
            journal = output.journal(checkpoint)
            searcher = Searcher(
                request, domain or own_domain, inputs or {}, inferred, progress, journal
            )
            found = searcher.plan(searched)
            if isinstance(
                source, Study
            ):  # The terms of `sites` belong to this plan, not to the study.
                found = replace(found, source=source)
            output.write(found.save)
        return found

    model = problem.model()
    sites = _with_terms_of(sites, model.sites)
    read = None if given is None else readings_in_hand(model, given, at)
    asked = _check(request, model, sites, read, engine, at).facts(request)
    job = digest([asked, read and [read.indices, read.values], engine, count, at, inputs])
    output.claim_for(job, CHECKPOINT, [*FILES, *[STUDY] * (engine == "adjoint")])
    with output.checkpoint(lambda folder: folder / CHECKPOINT) as checkpoint:
        posterior = None
        if given is not None and read is not None:
            posterior = posterior_in_hand(model, given, read, how, comm, checkpoint, progress)
        law, journal = Law(model, posterior), output.journal(checkpoint)
        searcher = Searcher(request, model.domain, inputs or {}, posterior, progress, journal)

        kept = Checkpoint(checkpoint / "simulations", model, {}) if checkpoint else None
        jobs = Jobs(model, comm, max_solves, kept, progress, forward=True)

        def simulated(draws: int, reason: str = "") -> Plan:
            share = SHARE if verify and not too_few else 1.0
            found = searcher.plan(draw_ensemble(law, sites, request, draws, jobs, share))
            note = f"The design comes from {jobs.spent:,} real solves, since {reason}."
            return replace(found, notes=[note] * bool(reason) + found.notes)

        def keep(found: Plan) -> None:
            output.write_provisional(job, CHECKPOINT, FILES[0], partial(found.save, report=False))

        if engine == "simulation":
            found = simulated(count)
        elif steps := _steps(model, request):
            found = simulated(max(count, OVERRULING_DRAWS), describe_steps(steps))
        else:
            shared: dict[str, Any] = {"comm": comm, "progress": progress, "checkpoint": checkpoint}
            study = linearize(
                problem, count, request.seed, at=at or "prior", given=posterior, **shared
            )
            provenance = replace(study.provenance, inputs=inputs or {})
            study = replace(
                study, sites=study.sites.replace(terms=sites.terms), provenance=provenance
            )
            criterion_of(study, request)  # Real solves cannot mend a goal that is wild a priori.
            try:
                found = searcher.plan(study)
            except DominatedError:
                if not verify:
                    raise
                found = simulated(
                    max(count, OVERRULING_DRAWS), "a few linearisations outweigh all the others"
                )
        if verify and too_few:
            note = f"Verifying takes a max_solves of at least {FEWEST_SAMPLES}."
            found = replace(found, notes=[*found.notes, note])
        elif verify:
            keep(found)
            if max_solves:
                effort = replace(effort, max_solves=max(int(jobs.left), FEWEST_SAMPLES))
            verifier = Verifier(model, effort, how, comm, checkpoint, progress, posterior)
            found = verified(found, law, verifier, searcher, keep)
        output.write(found.save)
    return found


def _steps(model: Model, request: Request) -> dict[str, list[str]]:
    """Those steps that would mislead the adjoint engine, where real solves can take its place."""
    steps = stepped_unknowns(model) if request.criterion in (None, "eig") else {}
    return {output: names for output, names in steps.items() if output in (READINGS, request.goal)}


def _check(
    request: Request,
    model: Model,
    sites: Sites,
    read: Observations | None,
    engine: str,
    at: str | None,
) -> Constraints:
    """Refuse now what the search would, once the PDE solves had been spent."""
    if engine == "simulation" and (request.criterion not in (None, "eig") or at):
        raise InputError("the criterion 'frozen-kl' and `at` need the adjoint engine")
    given = read.indices.tolist() if read else []
    replace(contents_of(model), given=given).check(request)
    noisy = read.noise_beside(request.noise) if read else sites.with_noise(request.noise)
    constraints = Constraints(noisy, request, given=given)
    constraints.check_room()
    for number, rival in enumerate(request.rivals, 1):
        sites.require_same(criterion_of(rival, request).noise.sites, f"rival {number}")
    return constraints


def _ready_made(
    source: Any, request: Request, sites: Sites | None, given: Given | None, how: Inference
) -> tuple[Study | Dataset | Criterion, Request, Simplices | None, Posterior | None]:
    """What to search, what to ask of it, its domain and any posterior, with no PDE at hand."""
    if hasattr(source, "condition"):
        if request.needs_study or request.rivals:
            raise InputError("a criterion, goal, nuisance and rivals need the adjoint engine")
        sensors = source.sensors(sites, request.noise)
        law = source
        if given is not None:
            # A surrogate's readings need not be at its candidates.
            read = sensors
            if isinstance(given, Observations) and (sensors.match(given.sites) < 0).any():
                read = source.sensors(given.sites, request.noise)
                named_too = np.isin(sensors.ids, read.ids) & given.candidates.named
                sensors = sensors.marked(forbidden=sensors.terms.forbidden | named_too)
            law = source.condition(
                observed(read, given).with_noise(request.noise if read is sensors else None),
                seed=request.seed,
                allow_misfit=how.allow_misfit,
            )
        criterion = law.criterion(sensors, None, seed=request.seed)
        outline, posterior = source.coupling.domain.outline, None if given is None else law
        return criterion, replace(request, noise=None), outline, posterior
    if given is not None:
        raise InputError("readings in hand need the problem or a surrogate: they take new solves")
    if isinstance(source, Study | Dataset) and source.sites:
        source = replace(source, sites=_with_terms_of(sites, source.sites))
    elif sites is not None:
        raise InputError("a criterion has its own sites: leave out sites=")
    domain = getattr(source, "domain", None) or getattr(source, "outline", None)
    return source, request, domain, None


def _with_terms_of(sites: Sites | None, own: Sites) -> Sites:
    if sites is None:
        return own
    places = sites.own(own)
    if places is None or len(sites) != len(own):
        raise InputError(f"sites= has other sites, {sites}, than the source's, {own}")
    sites = sites.select(places)
    if sites.noise and to_json(sites.noise) != to_json(own.select(own.ids).noise):
        raise InputError("sites= gives the source's own sites their terms: for noise, use noise=")
    return own.replace(terms=sites.terms)


def _files(source: Any, folder: Path) -> list[Path]:
    """Those that a plan would write anew. A study may be designed on in its own folder."""
    changes_study = isinstance(source, Study)
    if changes_study and (folder / STUDY).is_file():
        pair = (source, Study.load(folder / STUDY))
        records = {to_json([each.sites, each.noise, each.contents]) for each in pair}
        same = (
            np.array_equal(x, source.blocks.get(name, ())) for name, x in pair[1].blocks.items()
        )
        changes_study = len(records) > 1 or not all(same)
    return [folder / name for name in (*FILES, *[STUDY] * changes_study)]
