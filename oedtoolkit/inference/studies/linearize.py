"""All the PDE work of a design: one linearisation for each sample."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import Floats, positive_number, whole_number
from oedtoolkit.core.errors import ConvergenceError, check_choice
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.model import Gaussian, Linearization, Model, Specification
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import Given, observed
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.design.study.blocks import stacked_blocks
from oedtoolkit.design.study.contents import Contents, Provenance
from oedtoolkit.design.study.study import Study
from oedtoolkit.inference.jacobians import jacobian_rows, whitened_jacobian
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS, NewtonCG
from oedtoolkit.inference.low_rank import held_in_full, low_rank_factor
from oedtoolkit.inference.posterior import ModelPosterior
from oedtoolkit.inference.steps import describe_steps, stepped_unknowns
from oedtoolkit.inference.studies.footprint import within_memory
from oedtoolkit.inference.studies.goal_blocks import GoalBlocks, contents_of, level_variances
from oedtoolkit.inference.studies.in_hand import inference_for, posterior_in_hand, readings_in_hand
from oedtoolkit.io.checkpoints import Checkpoint
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.fingerprints import versions
from oedtoolkit.parallel.sharing import FailedDraw, share_samples, solved_draw

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# MAP points are fitted to at most this many readings, spread over the candidates.
MOST_FITTED = 500
TOLERANCE = 0.01


@reports
def linearize(
    problem: Specification,
    samples: int = 128,
    seed: int = 0,
    *,
    at: str = "prior",
    given: Given | ModelPosterior | None = None,
    inference: str = "auto",
    max_solves: int | None = None,
    allow_misfit: bool = False,
    variance_samples: int | None = None,
    checkpoint: FilePath | None = None,
    comm: Intracomm | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MOST_ITERATIONS,
    progress: Progress = silent,
) -> Study:
    """Linearise the readings of every candidate sensor at points drawn from the prior.

    Collective on `comm`, whose ranks all get the same study. The result does not depend on how
    the samples or the mesh are shared.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the samples.
        samples: How many linearisations to average over. A problem with experiments or times that
            is linear in its unknowns needs just one, and gets that.
        seed: Fixes the random draws.
        at: "prior" for the draws themselves, or "map" for the MAP point of synthetic readings
            from each, taken at all the sites under nominal noise.
        given: Readings in hand, as `infer` takes them, or this problem's posterior from `infer`.
            The draws then come from the posterior, and designs are worth what they add to it.
        inference: The `method` of `infer` for those readings.
        max_solves, allow_misfit: As in `infer`.
        variance_samples: How many of the samples also get the variance of fields, which is dearer.
            By default all. Goals and maps of a field rest on these samples alone.
        checkpoint: A folder in which finished samples are kept, and from which the call resumes.
        comm: By default, COMM_WORLD.
        tolerance: With over 1,000 readings, the nats a sensor that low-rank factors may lose.
        max_iterations: The limit on Newton iterations for each MAP point.
        progress: Told of each sample.
    """
    check_choice(at, ("prior", "map"), "at")
    samples, seed = whole_number(samples, "samples"), whole_number(seed, "the seed", least=0)
    tolerance = positive_number(tolerance, "the tolerance")
    max_iterations = whole_number(max_iterations, "max_iterations")
    if variance_samples is not None:
        variance_samples = whole_number(variance_samples, "variance_samples", least=0)
    model = problem.model()
    contents, sites, posterior = contents_of(model), model.sites, None
    options = inference_for(samples, inference, max_solves, allow_misfit, seed)
    if given is not None:
        read = readings_in_hand(model, given, at)
        posterior = posterior_in_hand(model, given, read, options, comm, checkpoint, progress)
        read = observed(model.sites, posterior.observations)  # Their σ may have been raised.
        model, sites, at = posterior.model, read.candidates, "posterior"
        contents = replace(contents, given=read.indices.tolist(), readings=read.with_gaps.tolist())
    if steps := stepped_unknowns(model):
        remedy = (
            "Smooth it, as with ufl.tanh, or give the problem to `plan`, which uses real solves"
        )
        warnings.warn(f"{describe_steps(steps)}, so this study misleads. {remedy}.", stacklevel=2)
    exact = at != "map" and needs_one_sample(model)
    samples = 1 if exact else samples
    sampler = Sampler(
        model, tolerance, max_iterations, variance_samples, posterior, exact, contents
    )
    settings = {
        "seed": seed,
        "at": at,
        "tolerance": tolerance,
        "goal or reading": [contents, sites.noise],
    }
    settings["variance_samples"] = variance_samples
    if posterior:
        settings["posterior"] = [posterior.method, f"{posterior.diagnostics.effective_size:.3g}"]
    kept = None if checkpoint is None else Checkpoint(checkpoint, model, settings)

    def work(sample: int) -> dict[str, Floats]:
        return sampler.blocks(Key(seed, Stream.LINEARIZE, sample), at)

    results = share_samples(
        within_memory(work, model.prior.comm, samples, variance_samples),
        samples,
        model.prior.comm,
        comm,
        progress,
        "MAP points" if at == "map" else f"{at} draws",
        kept,
    )
    solves = int(sum(result.pop("solves") for result in results))
    failed = samples - len(results)
    mesh = model.pictured.fingerprint()
    provenance = Provenance(
        at, seed, failed, solves, mesh, tolerance, versions(), exact=exact, notes=model.notes
    )
    blocks = stacked_blocks(results)
    level_variances(blocks, contents)
    return Study(sites, sites.noise or {}, blocks, model.pictured, provenance, contents)


def needs_one_sample(model: Model) -> bool:
    """Whether it has experiments or times, and is linear in its unknowns."""
    return not model.sites.schedule.is_plain and model.affine


class Sampler:
    """Makes one sample's blocks of a study. Collective on the mesh.

    The points are drawn from `posterior`, if there is one. G is the prior's all the same: the
    criteria condition it on the readings. If the model is linear, so that one sample is `exact`,
    its point is the mean, where the forecasts have their mean values.

    Attributes:
        dense: Whether G is stored in full.
    """

    def __init__(
        self,
        model: Model,
        tolerance: float,
        max_iterations: int,
        variance_samples: int | None = 0,
        posterior: ModelPosterior | None = None,
        exact: bool = False,
        contents: Contents | None = None,
    ) -> None:
        self.model, self._noise = model, NoiseModel(model.sites)
        self._tolerance, self._max_iterations = tolerance, max_iterations
        self._goals = GoalBlocks(model, variance_samples, contents)
        self._draw = posterior.solved_draw if posterior else partial(solved_draw, model)
        self.dense = held_in_full(model.sites.reading_count, alone=exact)
        if exact:
            mean = posterior.nodal_mean if posterior else model.prior.mean
            self._draw = lambda key: model.at(mean)

    def blocks(self, key: Key, at: str) -> dict[str, Floats]:
        """The named blocks, and under "solves" what they cost."""
        prior, blocks, solves = self.model.prior, {}, self.model.solves
        point = self._draw(key)
        if at == "map":
            point, blocks["map_norm"] = self.map_point(point, key)
        readings = len(point.readings)
        if self.dense:
            jacobian = jacobian_rows(point, prior, np.arange(readings))
            blocks |= self._goals.dense(point, key, jacobian)
        else:

            def factors(law: Gaussian) -> tuple[Floats, Floats]:
                return low_rank_factor(point, law, self._noise, self._tolerance, key)

            blocks["factor"], blocks["remainder"] = factors(prior)
            blocks |= self._goals.factored(point, key, blocks["factor"], lambda x: factors(x)[0])
        if not all(np.isfinite(block).all() for block in blocks.values()):
            raise FailedDraw(
                f"at draw {key.sample}, the readings have no finite derivative, "
                "which engine='simulation' does not need"
            )
        return blocks | {"solves": np.array(self.model.solves - solves, dtype=float)}

    def synthetic_data(self, truth: Linearization, key: Key) -> Floats:
        """Whitened noisy readings of the fitted sites."""
        exact = self.whitening.apply(truth.readings)
        return exact + key.generator("noise").standard_normal(len(exact))

    def map_point(self, truth: Linearization, key: Key) -> tuple[Linearization, Floats]:
        """The MAP point of readings made at `truth`, and its ‖z − mean‖² in C⁻¹."""
        data = self.synthetic_data(truth, key)
        newton = NewtonCG(self.model.prior, self.whitening, data, gram_at_mean=self.gram_at_mean)
        try:
            found = newton.solve(self._at_mean, truth, max_iterations=self._max_iterations)
        except ConvergenceError as error:
            raise ConvergenceError(f"at sample {key.sample}, {error}") from error
        return found.point, np.array(found.prior_norm)

    @cached_property
    def whitening(self) -> Whitening:
        """The sites that MAP points are fitted to."""
        sites = self._noise.sites
        count = max(1, MOST_FITTED * len(sites) // sites.reading_count)
        fitted = (
            np.arange(len(sites)) if count >= len(sites) else space_filling(sites.points, count)
        )
        return Whitening(self._noise, fitted)

    @cached_property
    def gram_at_mean(self) -> Floats:
        """The whitened J C Jᵀ of those sites, at the prior mean."""
        prior = self.model.prior
        return prior.gram(whitened_jacobian(self._at_mean, prior, self.whitening))

    @cached_property
    def _at_mean(self) -> Linearization:
        return self.model.at(self.model.prior.mean)
