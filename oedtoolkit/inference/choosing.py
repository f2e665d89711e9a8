"""The choice between the Laplace approximation and sampling, made by real solves."""

from __future__ import annotations

import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.errors import ConvergenceError, InputError, check_choice, counted
from oedtoolkit.core.model import Linearization, Model
from oedtoolkit.core.noisier import noise_notes
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.progress import Progress, duration, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.fitting import SCREENED_IN_DOUBT, best_fit
from oedtoolkit.inference.laplace.noisier import under_likeliest_noise
from oedtoolkit.inference.laplace.posterior import UNCHECKED, LaplacePosterior
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.posterior import Diagnostics, ModelPosterior
from oedtoolkit.inference.sampling.adequacy import PRIOR_DRAWS, Survey, survey, verdict_on
from oedtoolkit.inference.sampling.bending import BENDING_SOLVES, Bending
from oedtoolkit.inference.sampling.guide import Guide
from oedtoolkit.inference.sampling.importance import MOST_DIRECTIONS, ImportanceSampler, Subspace
from oedtoolkit.inference.sampling.modes import Mode, find_modes, mode_at
from oedtoolkit.inference.sampling.near_modes import NearModesSampler
from oedtoolkit.inference.sampling.posterior import SampledPosterior
from oedtoolkit.inference.sampling.records import Sampled
from oedtoolkit.inference.sampling.screening import Screening
from oedtoolkit.inference.steps import READINGS, describe_steps, stepped_unknowns
from oedtoolkit.io.checkpoints import Checkpoint
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.records import to_json
from oedtoolkit.parallel.collectives import large, or_world

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

METHODS = ("auto", "laplace", "sampling")
# Standard deviations then have a standard error of 1.6%.
EFFECTIVE_DRAWS, FEWEST_EFFECTIVE_DRAWS = 2_000, 100
# Typical costs in forward solves: of the checks, of a warm-up, and of one effective draw.
CHECKS_COST, WARM_UP_COST, DRAW_COST = 1_000, 6_000, 20
# A job that may take longer than this many seconds says so before it starts.
LONG = 300.0
# A first fit that is rarer than this may have missed a narrow mode, which many draws can show.
DOUBT = 0.005

logger = logging.getLogger("oedtoolkit")


@dataclass(frozen=True)
class Inference:
    """How to find a posterior. The attributes are arguments of `infer`."""

    method: str = "auto"
    ess: int = EFFECTIVE_DRAWS
    max_solves: int | None = None
    allow_misfit: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice(self.method, METHODS, "the method of inference")
        whole_number(self.ess, "ess", least=FEWEST_EFFECTIVE_DRAWS)
        whole_number(self.seed, "the seed", least=0)
        if self.max_solves is not None:
            whole_number(self.max_solves, "max_solves")


def posterior_of(
    model: Model,
    read: Observations,
    options: Inference,
    comm: Intracomm | None = None,
    checkpoint: FilePath | None = None,
    progress: Progress = silent,
    guide: Guide | None = None,
) -> ModelPosterior:
    """Collective on `comm`, by default COMM_WORLD; for the method "laplace", only on the mesh."""
    if options.method == "laplace":
        return LaplacePosterior.fitted(
            model, read, allow_misfit=options.allow_misfit, may_raise_noise=True
        )
    comm = or_world(comm)
    readings = [read.indices.tolist(), read.with_gaps, read.sites.noise]
    stated = {"reading": readings, "setting": options}
    if len(set(comm.allgather(to_json(stated)))) > 1:
        raise InputError(
            "the ranks share one inference, but were given different readings or settings: for "
            "each to run its own, give comm=MPI.COMM_SELF"
        )
    # Another cap or `ess` can still use the work so far.
    stated["setting"] = [options.seed, options.allow_misfit, *([guide.identity] if guide else [])]
    kept = None if checkpoint is None else Checkpoint(checkpoint, model, stated)
    jobs = Jobs(model, comm, options.max_solves, kept, progress)
    posterior = _Choice(model, read, options, jobs, comm, guide).posterior()
    if posterior.diagnostics.unchecked and comm.rank == 0:
        logger.warning(" ".join(posterior.remarks()))
    return posterior


class _Choice:
    """The steps from a first fit to a posterior, each of which a cap on solves may cut short."""

    def __init__(
        self,
        model: Model,
        read: Observations,
        options: Inference,
        jobs: Jobs,
        comm: Intracomm,
        guide: Guide | None,
    ) -> None:
        self._model, self._target, self._guide = model, LogPosterior(model, read), guide
        self._options, self._jobs, self._comm = options, jobs, comm
        self._unchecked: list[str] = []
        self._notes: list[str] = []

    def posterior(self) -> ModelPosterior:
        self._announce()
        if names := stepped_unknowns(self._target.model).get(READINGS):
            return self._across_steps(describe_steps({READINGS: names}))
        modes = [self._first_mode()]
        target, options, jobs = self._target, self._options, self._jobs
        if jobs.affordable(PRIOR_DRAWS, 2) < PRIOR_DRAWS:
            self._unchecked += UNCHECKED
            return self._laplace(modes, "the cap on solves allows nothing more")
        seen = survey(target, modes[0], jobs, options.seed)
        if not seen.linear:
            modes, starts, enough = find_modes(target, modes[0], jobs, options.seed, self._guide)
            if not enough:
                self._unchecked.append(f"other modes, beyond {counted(starts, 'further start')}")
        if options.method == "sampling":
            reason = "sampling was asked for"
        elif len(modes) > 1:
            reason = f"the posterior has {len(modes)} separate modes"
        elif (verdict := verdict_on(target, modes[0], seen, jobs, options.seed)) is None:
            self._unchecked.append(UNCHECKED[1])
            return self._laplace(modes, "the cap on solves allows nothing more")
        elif verdict.adequate:
            alone = "the readings are linear" if seen.linear else "no other mode was found"
            return self._laplace(modes, f"{alone}, and {verdict.reason}")
        else:
            reason = f"the Laplace approximation is not adequate: {verdict.reason}"
        if (sampled := self._sample(modes, seen)) is None:
            self._unchecked.append("how far it is from the true posterior")
            return self._laplace(modes, f"the cap on solves allows no sampling, although {reason}")
        return self._sampled(sampled, reason, len(modes))

    def _across_steps(self, reason: str) -> SampledPosterior:
        stated, options = self._target, self._options
        screening = Screening(stated, self._jobs, options.allow_misfit)
        posterior = self._from_draw(screening.likeliest_draw(stated.observations), reason)
        screening.add(posterior.draws.solved)
        best = max(posterior.draws.solved, key=stated.log_likelihood)
        if (read := screening.likeliest_noise(best)) is not stated.observations:
            self._unchecked, self._notes = [], noise_notes(stated.observations, read)
            self._target = LogPosterior(stated.model, read)
            posterior = self._from_draw(screening.likeliest_draw(read), reason)
            screening.add(posterior.draws.solved)
        if not options.allow_misfit:
            screening.refuse_misfit()
        return posterior

    def _from_draw(self, point: Linearization, reason: str) -> SampledPosterior:
        target, seed = self._target, self._options.seed
        start = mode_at(target, point)
        if (sampled := self._sample([start], survey(target, start, self._jobs, seed))) is None:
            cause = f"the cap on solves allows no sampling, although {reason}"
            if self._notes:
                cause += f". {' '.join(self._notes)} Stating that σ, as noise=, saves solves"
            raise ConvergenceError(cause)
        return self._sampled(sampled, reason, 1)

    def _sampled(self, sampled: Sampled, reason: str, modes: int) -> SampledPosterior:
        target, jobs, options = self._target, self._jobs, self._options
        if not sampled.finished:
            self._unchecked.append(
                f"convergence, since the cap ended sampling short of its aim, ess={options.ess:,}"
            )
        if sampled.tails_cut:
            self._unchecked.append("long tails, since the cap ended the search for them")
        if sampled.lost:
            self._notes.append(
                f"A forecast has no value in {100 * sampled.lost:.1g}% of the posterior, which is "
                "left out of every figure."
            )
        found = sampled.convergence
        diagnostics = Diagnostics(
            "sampling",
            reason,
            sampler=sampled.sampler,
            modes=modes,
            effective_size=found.ess,
            r_hat=found.r_hat,
            solves=jobs.spent,
            unchecked=self._unchecked,
            notes=self._notes,
            asked=options.method == "sampling",
        )
        return SampledPosterior(self._model, target.observations, sampled, diagnostics)

    def _announce(self) -> None:
        """Time one solve, and say what the rest may take if that is long."""
        target, options = self._target, self._options
        # The first solve pays for the analysis of the matrix, and the mean's may be remembered.
        mean = target.model.at(target.prior.mean).parameter
        near = mean + 0.1 * target.prior.deviations([Key(0, Stream.SURVEY, 0)])[0]
        started = time.perf_counter()
        target.solved(near)
        each, cap = time.perf_counter() - started, options.max_solves or float("inf")
        checks, sampling = (
            min(solves, cap) * each / self._jobs.groups
            for solves in (CHECKS_COST, WARM_UP_COST + DRAW_COST * options.ess)
        )
        if sampling > LONG and self._comm.rank == 0:
            logger.warning(
                f"One PDE solve takes {each:.2g} s. Checking the Laplace approximation will take "
                f"about {duration(checks)}, and sampling, if it is needed, about "
                f"{duration(sampling)}. To cap that, give max_solves= (--max-solves), or ask for "
                "the method 'laplace'."
            )

    def _first_mode(self) -> Mode:
        stated, model = self._target.observations, self._target.model
        before, doubt = (
            model.solves,
            DOUBT * (self._jobs.affordable(SCREENED_IN_DOUBT, 2) == SCREENED_IN_DOUBT),
        )
        found = best_fit(model, stated, self._options.allow_misfit, doubt=doubt)
        read, found = under_likeliest_noise(model, stated, found)
        self._target = target = LogPosterior(model, read)
        self._notes += noise_notes(stated, read)
        # Every group goes on from the very same point, whatever its rounding errors were.
        mode = mode_at(target, model.restored(large(self._comm).bcast(found.point.snapshot())))
        self._jobs.count(model.solves - before)
        return mode

    def _laplace(self, modes: list[Mode], reason: str) -> LaplacePosterior:
        spent, best = self._jobs.spent, modes[0]
        diagnostics = Diagnostics(
            "laplace",
            reason,
            modes=len(modes),
            solves=spent,
            unchecked=self._unchecked,
            notes=self._notes,
        )
        read = self._target.observations
        return LaplacePosterior(self._model, read, best.point, best.law, diagnostics)

    def _sample(self, modes: list[Mode], seen: Survey) -> Sampled | None:
        target, jobs, ess, seed = self._target, self._jobs, self._options.ess, self._options.seed
        jobs.require_memory(jobs.affordable(2 * ess, 2), len(modes[0].point.snapshot()))
        space = Subspace(target.prior, modes)
        sampled, abandoned, share = None, None, 0.0
        if 0 < space.size <= MOST_DIRECTIONS:
            sampler = ImportanceSampler(target, modes, space, jobs, seed, seen.solves_each)
            sampled, share = sampler.run(ess, self._guide), sampler.guided
            abandoned = sampler.abandoned
        if self._guide:
            self._notes.append(
                f"The surrogate gave the proposal, and {share:.0%} of its draws were effective."
                if sampled and share
                else "The surrogate gave no efficient proposal, and only helped to find modes."
            )
        return sampled or self._from_bent_gaussians(modes, seen) or abandoned

    def _from_bent_gaussians(self, modes: list[Mode], seen: Survey) -> Sampled | None:
        """Their own draws, weighted, if they are close enough; or else chains that they steer."""
        target, jobs, ess, seed = self._target, self._jobs, self._options.ess, self._options.seed
        if jobs.affordable(len(modes), BENDING_SOLVES) < len(modes):
            return None
        bendings = [Bending(target, mode, seed) for mode in modes]
        jobs.count(sum(each.solves for each in bendings))
        laws = [each.first_fit(jobs) for each in bendings]
        setting = target, modes, jobs, seed, seen.solves_each
        if sampled := (weighing := NearModesSampler(*setting)).run(laws, ess):
            return sampled
        from oedtoolkit.inference.sampling.hamiltonian import HamiltonianSampler

        return HamiltonianSampler(*setting).run(bendings, laws, ess) or weighing.abandoned
