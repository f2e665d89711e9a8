"""All the PDE work of a design: one linearisation for each sample."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.adjoint.jacobians import weighted_jacobian
from oedtoolkit.adjoint.low_rank import low_rank_factor
from oedtoolkit.adjoint.map_point import MOST_ITERATIONS, NewtonCG
from oedtoolkit.adjoint.whitening import Whitening
from oedtoolkit.core.arrays import Floats, positive, whole_number
from oedtoolkit.core.errors import ConvergenceError, check_choice
from oedtoolkit.core.forward import Linearization
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.sharing import FailedDraw, share_samples, solved_draw
from oedtoolkit.core.sites import space_filling
from oedtoolkit.design.study import Provenance, Study
from oedtoolkit.fem.problem import Problem

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Above this many readings, a study holds low-rank factors.
MOST_DENSE = 1_000
# MAP points are fitted to at most this many readings, spread over the candidates.
MOST_FITTED = 500


def linearize(
    problem: Problem,
    samples: int = 128,
    seed: int = 0,
    *,
    at: str = "prior",
    comm: Intracomm | None = None,
    tolerance: float = 0.01,
    max_iterations: int = MOST_ITERATIONS,
    progress: Progress = silent,
) -> Study:
    """Linearise the readings of every candidate sensor at points drawn from the prior.

    Collective on `comm`, whose ranks all get the same study. The result does not depend on how
    the samples or the mesh are shared.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the samples.
        samples: How many linearisations to average over.
        seed: Keys the draws.
        at: "prior" for the draws themselves, or "map" for the MAP point of synthetic readings
            from each, taken at all the sites under nominal noise.
        comm: By default, COMM_WORLD.
        tolerance: With over 1,000 readings, the nats a sensor that low-rank factors may lose.
        max_iterations: The limit on Newton iterations for each MAP point.
        progress: Told of each sample.
    """
    check_choice(at, ("prior", "map"), "at")
    samples, seed = whole_number(samples, "samples"), whole_number(seed, "the seed", least=0)
    tolerance = float(positive(tolerance, "the tolerance"))
    sampler = Sampler(problem, tolerance, whole_number(max_iterations, "max_iterations"))
    results = share_samples(
        lambda sample: sampler.blocks(Key(seed, Stream.LINEARIZE, sample), at),
        samples,
        problem.mesh.comm,
        comm,
        progress,
        "MAP points" if at == "map" else "prior draws",
    )
    solves = int(sum(result.pop("solves") for result in results))
    failed = samples - len(results)
    provenance = Provenance(at, seed, failed, solves, problem.mesh_fingerprint, tolerance)
    return Study(problem.sites, problem.noise, _stacked(results), problem.domain, provenance)


class Sampler:
    """Makes one sample's blocks of a study. Collective on the mesh."""

    def __init__(self, problem: Problem, tolerance: float, max_iterations: int) -> None:
        self.forward, self._noise = problem.forward_map(), NoiseModel(problem.sites, problem.noise)
        self._tolerance, self._max_iterations = tolerance, max_iterations

    def blocks(self, key: Key, at: str) -> dict[str, Floats]:
        """The named blocks, and under "solves" what they cost."""
        prior, blocks, solves = self.forward.prior, {}, self.forward.solves
        point: Linearization = solved_draw(self.forward, key)
        if at == "map":
            point, blocks["map_norm"] = self.map_point(point, key)
        readings = len(point.readings)
        if readings <= MOST_DENSE:
            gram = prior.gram(weighted_jacobian(point, prior, np.eye(readings)))
            blocks["gram"] = (gram + gram.T) / 2
        else:
            factors = low_rank_factor(point, prior, self._noise, self._tolerance, key)
            blocks["factor"], blocks["remainder"] = factors
        if not all(np.isfinite(block).all() for block in blocks.values()):
            raise FailedDraw(f"at draw {key.sample}, the readings have no finite derivative")
        return blocks | {"solves": np.array(self.forward.solves - solves, dtype=float)}

    def synthetic_data(self, truth: Linearization, key: Key) -> Floats:
        """Whitened noisy readings of the fitted sites."""
        exact = self.whitening.apply(truth.readings)
        return exact + key.generator("noise").standard_normal(len(exact))

    def map_point(self, truth: Linearization, key: Key) -> tuple[Linearization, Floats]:
        """The MAP point of readings made at `truth`, and its ‖z − mean‖² in C⁻¹."""
        newton = NewtonCG(self.forward.prior, self.whitening, self.synthetic_data(truth, key))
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
    def _at_mean(self) -> Linearization:
        return self.forward.at(self.forward.prior.mean)


def _stacked(results: list[dict[str, Floats]]) -> dict[str, Floats]:
    """One array a name, padded with zeros. Each sample's copy is let go as it is placed."""
    blocks = {}
    for name in list(results[0]):
        shape = np.max([result[name].shape for result in results], axis=0).astype(int)
        blocks[name] = stack = np.zeros((len(results), *shape))
        for sample, result in enumerate(results):
            block = result.pop(name)
            stack[sample, ...][tuple(slice(size) for size in block.shape)] = block
    return blocks
