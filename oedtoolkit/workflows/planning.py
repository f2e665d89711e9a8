"""The whole job in one call: linearise, search, verify and report."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.model import Model
from oedtoolkit.core.observations import Given, Observations
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.variances import DominatedError
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.robust import criterion_of
from oedtoolkit.design.study.study import Study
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
from oedtoolkit.io.files import FilePath
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.overruling import OVERRULING_DRAWS, SHARE, verified
from oedtoolkit.workflows.plans import FILES, STUDY, Plan
from oedtoolkit.workflows.ready_made import ready_made_plan, with_terms_of
from oedtoolkit.workflows.searching import Searcher
from oedtoolkit.workflows.surrogates import affordable_runs, own_ensemble, require_fit, trained_on
from oedtoolkit.workflows.verifier import Verifier

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Each engine's number of prior draws.
SAMPLES = {"adjoint": 128, "simulation": 8_192, "surrogate": None}
CHECKPOINT = "checkpoint"


@reports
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
    surrogate: Any = None,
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
        inference, allow_misfit: For `given`, the `method` and `allow_misfit` of `infer`.
        max_solves: The most forward solves for simulations and verification together; by
            default, 100,000 for verification. A posterior may take as many solves again.
        sites: A surrogate's candidates; or the source's own, from `read_constraints`.
        engine: For a problem, "adjoint" to linearise it, "simulation" for raw forward solves, or
            "surrogate" to train one on forward solves.
        surrogate: One of this problem, to be the engine. Real solves then verify its design.
        samples: The engine's draws from the prior: by default 128, or 8,192 raw simulations, or as
            many as `simulate` finds that a surrogate needs.
        at: As in `linearize`.
        verify: Whether real solves bound the design's worth. If they contradict the adjoint
            engine or the surrogate, the search runs again on them.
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
    if surrogate is not None:
        if engine == "simulation" or samples is not None or not hasattr(source, "model"):
            raise InputError("--surrogate goes with a problem, and with no --engine or --samples")
        engine = "surrogate"
    problem = source if hasattr(source, "model") else None
    if importance and not (verify and problem):
        raise InputError("--importance needs real solves: a problem, and no --no-verify")
    count = (SAMPLES[engine] or 0) if samples is None else whole_number(samples, "samples")
    seed, linearisations = request.seed, count if engine == "adjoint" else 1
    how = inference_for(linearisations, inference, max_solves, allow_misfit, seed)
    too_few = max_solves is not None and max_solves < FEWEST_SAMPLES
    method = "importance" if importance else "auto"
    effort = Effort(method, verify_samples, None if too_few else max_solves)
    if inference != "auto" and (given is None or problem is None):
        raise InputError("--inference goes with a problem and its readings (--data)")
    if problem is None:
        if samples is not None or at is not None or engine != "adjoint":
            raise InputError(
                "the source is already made, so --engine, --samples and --at cannot change it"
            )
        if max_solves:
            raise InputError("--max-solves goes with a problem: nothing else solves the PDE")
        searcher = Searcher(request, domain, inputs or {}, None, progress)
        return ready_made_plan(source, searcher, sites, given, how, output)

    model = problem.model()
    sites = with_terms_of(sites, model.sites)
    read = None if given is None else readings_in_hand(model, given, at)
    asked = _check(request, model, sites, read, engine, at).facts(request)
    share = SHARE if verify and not too_few else 1.0
    if surrogate is not None:
        require_fit(surrogate, model)
    elif engine == "surrogate":
        most_runs = affordable_runs(samples, max_solves, share)
    made_by = [engine, surrogate.fingerprint] if surrogate else engine
    job = digest([asked, read and [read.rows, read.values], made_by, count, at, inputs])
    output.claim_for(job, CHECKPOINT, [*FILES, *[STUDY] * (engine == "adjoint")])
    with output.checkpoint(lambda folder: folder / CHECKPOINT) as checkpoint:
        posterior = None
        if given is not None and read is not None:
            posterior = posterior_in_hand(model, given, read, how, comm, checkpoint, progress)
        # A given posterior may be that of another copy of the problem, which then does the solving.
        law = Law(posterior.model if posterior else model, posterior)
        journal = output.journal(checkpoint)
        searcher = Searcher(request, model.pictured, inputs or {}, posterior, progress, journal)
        searcher = replace(searcher, notes=model.notes, fingerprints=model.fingerprints())

        kept = Checkpoint(checkpoint / "simulations", model, {}) if checkpoint else None
        jobs = Jobs(law.model, comm, max_solves, kept, progress, forward=True)

        def linearised() -> Study:
            shared: dict[str, Any] = {"comm": comm, "progress": progress, "checkpoint": checkpoint}
            study = linearize(problem, count, seed, at=at or "prior", given=posterior, **shared)
            marked = study.sites.replace(terms=sites.terms)
            made = replace(study.provenance, inputs=inputs or {})
            return replace(study, sites=marked, provenance=made)

        def simulated(reason: str = "") -> Plan:
            draws = max(count, OVERRULING_DRAWS) if reason else count
            found = searcher.plan(draw_ensemble(law, sites, request, draws, jobs, share))
            note = f"The design comes from {jobs.spent:,} real solves, since {reason}."
            return replace(found, notes=[note] * bool(reason) + found.notes)

        def learned() -> Plan:
            trained = surrogate
            if trained is None:
                trained, solves = trained_on(
                    problem, samples, most_runs, seed, checkpoint, comm, progress
                )
                jobs.count(solves)
            # The problem judges the readings, and its posterior is the one that the plan reports.
            old = posterior.observations if posterior else None
            ensemble = own_ensemble(trained, request, sites, old, comm)
            return replace(searcher.plan(ensemble), engine="surrogate")

        def keep(found: Plan) -> None:
            output.write_provisional(job, CHECKPOINT, FILES[0], partial(found.save, report=False))

        if engine == "simulation":
            found = simulated()
        elif engine == "surrogate":
            found = learned()
        elif steps := _steps(model, request):
            found = simulated(describe_steps(steps))
        else:
            study = linearised()
            criterion_of(study, request)  # Real solves cannot mend a goal that is wild a priori.
            try:
                found = searcher.plan(study)
            except DominatedError:
                if not verify:
                    raise
                found = simulated("a few linearisations outweigh all the others")
        if verify and too_few:
            note = f"Verifying takes a max_solves of at least {FEWEST_SAMPLES}."
            found = replace(found, notes=[*found.notes, note])
        elif verify:
            keep(found)
            if max_solves:
                effort = replace(effort, max_solves=max(int(jobs.left), FEWEST_SAMPLES))
            verifier = Verifier(law.model, effort, how, comm, checkpoint, progress, posterior)
            found = verified(found, sites, law, verifier, searcher, keep)
        # Marked like the rest, since removing a large checkpoint can take a while.
        output.write_provisional(job, CHECKPOINT, FILES[0], found.save)
    return found


def _steps(model: Model, request: Request) -> dict[str, list[str]]:
    """Those steps that would mislead the adjoint engine, where real solves can take its place."""
    steps = stepped_unknowns(model) if request.criterion in (None, "eig") else {}
    return {each: names for each, names in steps.items() if each in (READINGS, *request.goals)}


def _check(
    request: Request,
    model: Model,
    sites: Sites,
    read: Observations | None,
    engine: str,
    at: str | None,
) -> Constraints:
    """Refuse now what the search would, once the PDE solves had been spent."""
    if engine != "adjoint" and (request.criterion not in (None, "eig") or at):
        raise InputError("the criterion 'frozen-kl' and `at` need the adjoint engine")
    given = read.indices.tolist() if read else []
    replace(contents_of(model), given=given).check(request)
    noisy = read.noise_beside(request.noise) if read else sites.with_noise(request.noise)
    constraints = Constraints(noisy.replace(terms=sites.terms), request, given=read)
    constraints.check_room()
    for number, rival in enumerate(request.rivals, 1):
        sites.require_same(criterion_of(rival, request).noise.sites, f"rival {number}")
    return constraints
