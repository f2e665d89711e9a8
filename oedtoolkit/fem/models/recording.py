"""Draws from the prior and their solutions, as a dataset for a surrogate."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from ufl.algorithms import extract_coefficients
from ufl.algorithms.analysis import has_type
from ufl.classes import GeometricQuantity

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.protocols import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.fem.models.identity import checkpoint_for
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.steady import Solution
from oedtoolkit.fem.priors.independent import WhiteNoise
from oedtoolkit.fem.priors.unknowns import VECTORS
from oedtoolkit.fem.sensors.point_values import PointValues, as_expression
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.memory import require_memory
from oedtoolkit.parallel.sharing import share_samples, solved_draw

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

POINTS_BY_DIMENSION = {1: 40, 2: 784, 3: 2_000}
# Each sample takes its points from a pool this many times larger, which is located only once.
POOL = 32
# No quantity may have these names, so they cannot clash.
STATE, READINGS = "state", "/readings"


def simulate(
    problem: Problem,
    samples: int,
    seed: int = 0,
    *,
    points: int | None = None,
    checkpoint: FilePath | None = None,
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
        checkpoint: A folder in which finished samples are kept, and from which the call resumes.
        comm: By default, COMM_WORLD.
        progress: Told of each sample.
    """
    samples, seed = whole_number(samples, "samples"), whole_number(seed, "the seed", least=0)
    default = POINTS_BY_DIMENSION[problem.mesh.topology.dim]
    count = whole_number(default if points is None else points, "points")
    require_memory(POOL * count * 1_000, f"{count:,} points a function", "ask for fewer")
    recorder = _Recorder(problem, count, seed)
    kept = None
    if checkpoint is not None:
        facts = {"task": "simulate", "points": count, "quantities": recorder.names}
        kept = checkpoint_for(problem, checkpoint, seed, facts, recorder.probe)
    records = share_samples(
        recorder.record,
        samples,
        problem.mesh.comm,
        comm,
        progress,
        "simulations",
        kept,
        recorder.size,
    )
    return Dataset(
        {name: recorder.stacked(name, records) for name in recorder.names},
        recorder.scattered(STATE, records),
        problem.domain.outline(),
        problem.sites,
        np.array([record[READINGS] for record in records]),
        problem.noise,
        reads_state=all(_reads_state(problem, placement) for placement in problem.placements),
        failed=samples - len(records),
        seed=seed,
    )


class _Recorder:
    """Turns draws into named arrays, and those into a dataset's columns. Collective on the mesh.

    Attributes:
        names: The quantities that stand for the parameters.
        size: The bytes that one sample takes while a dataset is put together.
    """

    def __init__(self, problem: Problem, count: int, seed: int) -> None:
        self._forward, self._count, self._seed = problem.forward_map(), count, seed
        self._pool = pool = _pool(problem, count, seed)
        everywhere, anywhere = problem.locator.locate(pool), problem.locator.locate(pool[:1])
        quantities = _quantities(problem)
        self.names = list(quantities)
        if not quantities or any(name == STATE or "/" in name for name in quantities):
            raise InputError(f"a dataset needs parameters, none called {STATE!r} or with a '/'")
        self._fields: dict[str, PointValues] = {}
        self._vectors: dict[str, PointValues] = {}
        for name, expression in (quantities | {STATE: problem.equation.state}).items():
            varies = _varies_in_space(problem, expression)
            values = PointValues(
                expression, problem.equation.functions, everywhere if varies else anywhere
            )
            (self._fields if varies else self._vectors)[name] = values
        widths = [1 + pool.shape[1] + 2 * each.size // len(pool) for each in self._fields.values()]
        self.size = 8 * (count * sum(widths) + 2 * problem.sites.reading_count) + 1_000

    def record(self, sample: int) -> dict[str, np.ndarray]:
        key = Key(self._seed, Stream.SIMULATE, sample)
        solution, rng = solved_draw(self._forward, key), key.generator("points")
        record: dict[str, np.ndarray] = {
            name: vector.values(solution.w) for name, vector in self._vectors.items()
        }
        for name in sorted(self._fields, key=lambda name: name != STATE):
            chosen = rng.choice(len(self._pool), self._count, replace=False).astype(np.int32)
            values = self._fields[name].values(solution.w).reshape(len(self._pool), -1)
            record[name], record[f"{name}/points"] = values[chosen], chosen
        return record | {READINGS: solution.readings}

    def probe(self, solution: Solution) -> Floats:
        """A few values of every quantity."""
        quantities = (self._fields | self._vectors).values()
        return np.concatenate([each.values(solution.w)[:16] for each in quantities])

    def stacked(self, name: str, records: list[dict[str, np.ndarray]]) -> Floats | Scattered:
        if name in self._fields:
            return self.scattered(name, records)
        return np.array([record[name] for record in records])

    def scattered(self, name: str, records: list[dict[str, np.ndarray]]) -> Scattered:
        chosen, values = ([record[key] for record in records] for key in (f"{name}/points", name))
        return Scattered(self._pool[np.array(chosen)], np.array(values))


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
