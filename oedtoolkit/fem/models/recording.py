"""Draws from the prior and their solutions, as a dataset for a surrogate."""

from typing import Any

import numpy as np
from ufl.algorithms import extract_coefficients
from ufl.algorithms.analysis import has_type
from ufl.classes import GeometricQuantity

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.noise import simplest
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.fem.mesh.entities import gather_entities
from oedtoolkit.fem.mesh.patches import Patches
from oedtoolkit.fem.models.identity import Identity
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.solution import Solution
from oedtoolkit.fem.priors.supports import Part
from oedtoolkit.fem.priors.unknowns import VECTORS, Unknowns
from oedtoolkit.fem.sensors.point_values import PointValues, as_expression
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.parallel.memory import require_memory
from oedtoolkit.parallel.sharing import failing_draw, solved_draw

POINTS_BY_DIMENSION = {1: 40, 2: 784, 3: 2_000}
# Each sample takes its points from a pool this many times larger, which is located only once.
POOL = 32
# No quantity may have these names, so they cannot clash.
STATE, READINGS = "state", "/readings"


class Recorder:
    """Turns draws into named arrays, and those into a dataset. Collective on the mesh.

    Attributes:
        names: The quantities that stand for the parameters.
        size: The bytes that one sample takes while a dataset is put together.
    """

    def __init__(self, problem: Problem, points: int | None, seed: int) -> None:
        default = POINTS_BY_DIMENSION[problem.mesh.topology.dim]
        count = whole_number(default if points is None else points, "points")
        require_memory(POOL * count * 1_000, f"{count:,} points a function", "ask for fewer")
        self.model, self._count, self._seed = problem.model(), count, seed
        unknowns, locator = self.model.prior, self.model.discrete.locator
        rng = Key(seed, Stream.SIMULATE, 0).generator("pool")
        pool = self.model.domain.sample(max(POOL * count, 4_096), rng)
        # Straight simplices cut the corners of curved cells.
        pool = np.delete(pool, locator.locate_exactly(pool).outside, axis=0)
        everywhere, anywhere = locator.locate(pool), locator.locate(pool[:1])
        self._quantities = quantities = _quantities(problem, unknowns)
        self.names = list(quantities)
        if not quantities or any(name == STATE or "/" in name for name in quantities):
            raise InputError(f"a dataset needs parameters, none called {STATE!r} or with a '/'")
        self._fields: dict[str, PointValues] = {}
        self._vectors: dict[str, PointValues] = {}
        self._zones = {
            name: unknowns.vectors[own]
            for name, expression in quantities.items()
            for own in unknowns.zones
            if expression is unknowns.symbols[own]
        }
        self._pools, functions = {STATE: pool}, [*unknowns.functions.values()]
        for name, expression in quantities.items():
            if name in self._zones:
                continue
            if not _varies_in_space(unknowns, expression):
                self._vectors[name] = PointValues(expression, functions, anywhere)
                continue
            self._pools[name], located = pool, everywhere
            if facets := _facets_of(unknowns, expression):
                found = gather_entities(problem.mesh, facets.dim, facets.entities)
                patches = Patches(problem.mesh, facets.dim, found)
                self._pools[name] = patches.points(*patches.sample(len(pool), rng))
                located = locator.locate(self._pools[name])
            self._fields[name] = PointValues(expression, functions, located)
        self._states = {
            name: PointValues(own.state, own.functions, everywhere)
            for name, own in self.model.discrete.experiments.items()
        }
        fields = [*self._fields.values(), *self._states.values()]
        widths = [1 + pool.shape[1] + 2 * each.size // len(pool) for each in fields]
        self.size = 8 * (count * sum(widths) + 2 * problem.sites.reading_count) + 1_000

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must have been made with, beside the model."""
        identity = Identity(self.model.discrete)
        recorded = [(name, identity.expression(each)) for name, each in self._quantities.items()]
        return {"seed": self._seed, "number of points": self._count, "quantity": recorded}

    def record(self, sample: int) -> dict[str, np.ndarray]:
        key = Key(self._seed, Stream.SIMULATE, sample)
        solution, rng = solved_draw(self.model, key), key.generator("points")
        assert isinstance(solution, Solution)
        z, size = solution.parameter, len(self._pools[STATE])
        record: dict[str, np.ndarray] = {name: x.values(z) for name, x in self._vectors.items()}
        record |= {name: x.transform(x.normals(z)) for name, x in self._zones.items()}
        # The state is that at the end, with each experiment's components in turn.
        with failing_draw(key):
            ends = {name: solution.part(name).point() for name in self._states}
        states = [x.values(ends[name]).reshape(size, -1) for name, x in self._states.items()]
        fields = {name: x.values(z).reshape(size, -1) for name, x in self._fields.items()}
        for name, values in ({STATE: np.hstack(states)} | fields).items():
            chosen = rng.choice(size, self._count, replace=False).astype(np.int32)
            record[name], record[f"{name}/points"] = values[chosen], chosen
        return record | {READINGS: solution.readings}

    def dataset(self, records: list[dict[str, np.ndarray]], samples: int) -> Dataset:
        """From the records of those among `samples` draws that did not fail."""
        sites = self.model.sites
        return Dataset(
            {name: self._stacked(name, records) for name in self.names},
            self._scattered(STATE, records),
            self.model.domain.outline(),
            sites,
            np.array([record[READINGS] for record in records]),
            simplest(sites.noise or {}),
            reads_state=set(self.model.state_kinds) == set(sites.kinds),
            failed=samples - len(records),
            seed=self._seed,
        )

    def _stacked(self, name: str, records: list[dict[str, np.ndarray]]) -> Floats | Scattered:
        if name in self._fields:
            return self._scattered(name, records)
        return np.array([record[name] for record in records])

    def _scattered(self, name: str, records: list[dict[str, np.ndarray]]) -> Scattered:
        chosen, values = ([record[key] for record in records] for key in (f"{name}/points", name))
        return Scattered(self._pools[name][np.array(chosen)], np.array(values))


def _quantities(problem: Problem, unknowns: Unknowns) -> dict[str, Any]:
    if problem.quantities is not None:
        stated = problem.quantities(unknowns.packed(unknowns.symbols))
        return {
            name: as_expression(value, f"the quantity {name}") for name, value in stated.items()
        }
    smooth = [name for name, kind in unknowns.kinds.items() if kind != "white noise"]
    return {name: unknowns.symbols[name] for name in smooth or unknowns.kinds}


def _facets_of(unknowns: Unknowns, expression: Any) -> Part | None:
    """Where an expression has a meaning, if it uses a field that lives on facets."""
    used = extract_coefficients(expression)
    supports = (x.support for n, x in unknowns.fields.items() if unknowns.functions[n] in used)
    return next((each for each in supports if isinstance(each, Part) and each.of_facets), None)


def _varies_in_space(unknowns: Unknowns, expression: Any) -> bool:
    uniform = {unknowns.functions.get(VECTORS)}
    return has_type(expression, GeometricQuantity) or bool(
        {*extract_coefficients(expression)} - uniform
    )
