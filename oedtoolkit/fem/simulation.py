"""Draws from the prior and their solutions, as a dataset for a surrogate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from ufl.algorithms import extract_coefficients
from ufl.algorithms.analysis import has_type
from ufl.classes import GeometricQuantity

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.dataset import Dataset
from oedtoolkit.core.protocols import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.scattered import Scattered
from oedtoolkit.core.sharing import share_samples, solved_draw
from oedtoolkit.fem.independent import WhiteNoise
from oedtoolkit.fem.point_values import PointValues, as_expression
from oedtoolkit.fem.problem import Problem
from oedtoolkit.fem.unknowns import VECTORS

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

POINTS_BY_DIMENSION = {1: 40, 2: 784, 3: 2_000}
# Each sample takes its points from a pool this many times larger, which is located only once.
POOL = 32


def simulate(
    problem: Problem,
    samples: int,
    seed: int = 0,
    *,
    points: int | None = None,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Solve the PDE at draws from the prior. Collective on `comm`; every rank gets the dataset.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the samples.
        samples: How many draws.
        seed: Keys the draws, which are not those that `linearize` makes.
        points: At how many scattered points each function is recorded; they differ between
            samples and between functions. By default 40 in 1-D, 784 in 2-D and 2,000 in 3-D.
        comm: By default, COMM_WORLD.
        progress: Told of each sample.
    """
    samples, seed = whole_number(samples, "samples"), whole_number(seed, "the seed", least=0)
    default = POINTS_BY_DIMENSION[problem.mesh.topology.dim]
    count = whole_number(default if points is None else points, "points")
    forward, pool = problem.forward_map(), _pool(problem, count, seed)
    located, functions = problem.locator.locate(pool), problem.equation.functions
    vectors, fields = {}, {}
    for name, expression in _quantities(problem).items():
        if _varies_in_space(problem, expression):
            fields[name] = PointValues(expression, functions, located)
        else:
            vectors[name] = PointValues(expression, functions, problem.locator.locate(pool[:1]))
    state = PointValues(problem.equation.state, functions, located)

    def work(sample: int) -> tuple[Floats, list[Floats], list[tuple[np.ndarray, Floats]]]:
        key = Key(seed, Stream.SIMULATE, sample)
        solution, rng, scattered = solved_draw(forward, key), key.generator("points"), []
        for field in (state, *fields.values()):
            chosen = rng.choice(len(pool), count, replace=False).astype(np.int32)
            scattered.append((chosen, field.values(solution.w).reshape(len(pool), -1)[chosen]))
        return solution.readings, [each.values(solution.w) for each in vectors.values()], scattered

    results = share_samples(work, samples, problem.mesh.comm, comm, progress, "simulations")
    readings, by_vector, by_field = zip(*results, strict=True)
    states, *recorded = (
        Scattered(pool[np.array(chosen)], np.array(values))
        for chosen, values in (zip(*field, strict=True) for field in zip(*by_field, strict=True))
    )
    parameters: dict[str, Floats | Scattered] = dict(zip(fields, recorded, strict=True))
    parameters |= zip(vectors, map(np.array, zip(*by_vector, strict=True)), strict=True)
    return Dataset(
        parameters,
        states,
        problem.domain.outline(),
        problem.sites,
        np.array(readings),
        problem.noise,
        reads_state=all(_reads_state(problem, placement) for placement in problem.placements),
        failed=samples - len(results),
        seed=seed,
    )


def _pool(problem: Problem, count: int, seed: int) -> Floats:
    rng = Key(seed, Stream.SIMULATE, 0).generator("pool")
    points = problem.domain.sample(max(POOL * count, 4_096), rng)
    # Straight simplices cut the corners of curved cells.
    return np.delete(points, problem.locator.locate(points).outside, axis=0)


def _quantities(problem: Problem) -> dict[str, Any]:
    unknowns = problem.unknowns
    if problem.quantities is not None:
        stated = problem.quantities(unknowns.packed(unknowns.symbols))
        return {
            name: as_expression(value, f"the quantity {name}") for name, value in stated.items()
        }
    smooth = [name for name, prior in unknowns.priors.items() if not isinstance(prior, WhiteNoise)]
    return {name: unknowns.symbols[name] for name in smooth or unknowns.priors}


def _varies_in_space(problem: Problem, expression: Any) -> bool:
    uniform = {problem.unknowns.functions.get(VECTORS)}
    return has_type(expression, GeometricQuantity) or bool(
        {*extract_coefficients(expression)} - uniform
    )


def _reads_state(problem: Problem, placement: Any) -> bool:
    sites, points = placement.sums.shape
    return placement.expression is problem.equation.state and sites == points
