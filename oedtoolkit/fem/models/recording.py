"""Draws from the prior and their solutions, as a dataset for a surrogate."""

import math
from typing import Any

import numpy as np
from ufl.algorithms import extract_coefficients
from ufl.algorithms.analysis import has_type
from ufl.classes import GeometricQuantity

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.model import When
from oedtoolkit.core.noise import simplest
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.mesh.entities import gather_entities
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.mesh.patches import Patches
from oedtoolkit.fem.models.identity import Identity
from oedtoolkit.fem.models.model import FemModel
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.solution import Solution
from oedtoolkit.fem.priors.supports import Part
from oedtoolkit.fem.priors.unknowns import VECTORS, Unknowns
from oedtoolkit.fem.sensors.point_values import PointValues, as_expression
from oedtoolkit.io.dataset import KNOTS, POINTS_BY_DIMENSION, Dataset, Origin
from oedtoolkit.parallel.memory import require_memory
from oedtoolkit.parallel.sharing import failing_draw, solved_draw

# With many times or components there are fewer points, to keep a state within this many numbers.
MOST_VALUES, FEWEST_POINTS = 16_384, 256
# The times that all experiments share out, and the fewest and most that one gets.
TIMES, TIMES_EACH = 64, (6, 21)
# The points are chosen among this many times as many.
POOL = 8
# No quantity may have these names, so they cannot clash.
STATE, READINGS, FORECASTS, NORMALS = "state", "/readings", "/forecasts", "/normals"


class Recorder:
    """Turns draws into named arrays, and those into a dataset. Collective on the mesh.

    Attributes:
        names: The quantities that stand for the parameters.
        size: The bytes that one sample takes while a dataset is put together.
    """

    def __init__(self, problem: Problem, points: int | None, seed: int) -> None:
        self.model, self._seed = problem.model(), seed
        unknowns, locator = self.model.prior, self.model.discrete.locator
        moments = _moments(self.model)
        if points is None:
            columns = sum(np.asarray(when.time).size * width for when, width in moments)
            default = POINTS_BY_DIMENSION[problem.mesh.topology.dim]
            points = min(default, max(MOST_VALUES // columns, FEWEST_POINTS))
        count = whole_number(points, "points")
        require_memory(POOL * count * 1_000, f"{count:,} points a function", "ask for fewer")
        points_of = self._points = {STATE: _spread_points(self.model.domain, locator, count)}
        everywhere, anywhere = (locator.locate(points_of[STATE][:n]) for n in (count, 1))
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
        functions = [*unknowns.functions.values()]
        for name, expression in quantities.items():
            if name in self._zones:
                continue
            if not _varies_in_space(unknowns, expression):
                self._vectors[name] = PointValues(expression, functions, anywhere)
                continue
            points_of[name], located = points_of[STATE], everywhere
            if facets := _facets_of(unknowns, expression):
                found = gather_entities(problem.mesh, facets.dim, facets.entities)
                patches, few = Patches(problem.mesh, facets.dim, found), min(count, FEWEST_POINTS)
                pool = patches.points(*patches.sample(POOL * few, np.random.default_rng(0)))
                points_of[name] = pool[space_filling(pool, few)]
                located = locator.locate(points_of[name])
            self._fields[name] = PointValues(expression, functions, located)
        self._states = [
            self.model.reading(Sites(points_of[STATE]), None, when) for when, _ in moments
        ]
        numbers = sum(each.sites.reading_count for each in (self.model, *self._states))
        self.size = 16 * (numbers + sum(each.size for each in self._fields.values())) + 1_000

    def settings(self) -> dict[str, Any]:
        """What a checkpoint must have been made with, beside the model."""
        identity = Identity(self.model.discrete)
        recorded = [(name, identity.expression(each)) for name, each in self._quantities.items()]
        recorded += [(name, "a forecast") for name in self.model.forecasts]
        return {
            "seed": self._seed,
            "number of points": len(self._points[STATE]),
            "quantity": recorded,
        }

    def record(self, sample: int) -> dict[str, np.ndarray]:
        key = Key(self._seed, Stream.SIMULATE, sample)
        solution = solved_draw(self.model, key)
        assert isinstance(solution, Solution)
        z, vectors = solution.parameter, self.model.prior.vectors
        record: dict[str, np.ndarray] = {name: x.values(z) for name, x in self._vectors.items()}
        record |= {name: x.transform(x.normals(z)) for name, x in self._zones.items()}
        record |= {
            n: x.values(z).reshape(len(self._points[n]), -1) for n, x in self._fields.items()
        }
        record |= {f"{NORMALS}/{name}": x.normals(z) for name, x in vectors.items()}
        with failing_draw(key):
            states = [solution.seen_by(each).readings for each in self._states]
            record[FORECASTS] = np.array(solution.plain_forecasts)
        record[STATE] = np.hstack([each.reshape(len(self._points[STATE]), -1) for each in states])
        return record | {READINGS: solution.readings}

    def dataset(self, records: list[dict[str, np.ndarray]], samples: int) -> Dataset:
        """From the records of those among `samples` draws that did not fail."""

        def stacked(name: str) -> Any:
            values = np.array([record[name] for record in records])
            return Scattered(self._points[name][None], values) if name in self._points else values

        sites, prior = self.model.sites, self.model.prior
        schedule = Schedule.joined([x.sites.schedule[x.sites.slots[0]] for x in self._states])
        origin = Origin(
            dict(prior.kinds),
            {name: stacked(f"{NORMALS}/{name}") for name in prior.vectors},
            {n: x.transform(np.outer(KNOTS, np.ones(x.size))) for n, x in prior.vectors.items()},
            {name: list(vector.zones) for name, vector in self._zones.items()},
            self.model.sensor_fingerprints(),
        )
        forecasts = {}
        for (name, scale), values in zip(
            self.model.forecasts.items(), stacked(FORECASTS).T, strict=True
        ):
            # One that has no value at some draws has no law to learn, and is left out.
            if np.isfinite(values).all() and not (scale.log and values.min() <= 0):
                forecasts[name] = np.log(values) if scale.log else values
        return Dataset(
            {name: stacked(name) for name in self.names},
            stacked(STATE),
            self.model.domain.outline(),
            sites,
            stacked(READINGS),
            simplest(sites.noise or {}),
            reads_state=set(self.model.point_kinds) == set(sites.kinds),
            failed=samples - len(records),
            seed=self._seed,
            schedule=None if schedule.is_plain else schedule,
            forecasts=forecasts,
            scales={name: self.model.forecasts[name] for name in forecasts},
            origin=origin,
        )


def _moments(model: FemModel) -> list[tuple[When, int]]:
    """When each experiment's state is recorded, and how many components it has."""
    experiments, moments = model.discrete.experiments, []
    most = int(np.clip(TIMES // len(experiments), *TIMES_EACH))
    for name, own in experiments.items():
        times = None
        if own.steps:
            steps = own.steps.times
            times = steps[np.unique(np.linspace(0, len(steps) - 1, most).round().astype(int))]
        moments.append((When(times, name or None), math.prod(own.state.ufl_shape)))
    return moments


def _spread_points(cells: Simplices, locator: Locator, count: int) -> Floats:
    """Points that fill some cells up to their outline, however long or thin they are."""
    corners = cells.outline().vertices
    corners = corners[np.lexsort(corners.T)][:: 1 + len(corners) // (POOL * count)]
    pool = np.vstack([corners, cells.sample(POOL * count, np.random.default_rng(0))])
    # Straight simplices cut the corners of curved cells.
    pool = np.delete(pool, locator.locate_exactly(pool).outside, axis=0)
    return pool[space_filling(pool / np.ptp(pool, axis=0).clip(1e-300), count)]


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
