"""The quantities whose variance a design's goal measures, evaluated from one PDE solve."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.model import FieldUnknown, Linearization, Model, VectorUnknown
from oedtoolkit.core.results.design import Goal
from oedtoolkit.parallel.collectives import owned_range, summed

# A field's average variance is taken over at most this many evenly spread nodes.
NODES = 400

type Part = Callable[[Linearization], Floats]


class GoalValues:
    """Quantities q whose posterior variances sum to the goal's variance. Collective."""

    def __init__(self, model: Model, goal: Goal) -> None:
        self._relative, prior = goal.name == "variance", model.prior
        if goal.kind == "forecast" and goal.name in model.forecasts:
            column = list(model.forecasts).index(goal.name)
            self._parts: list[Part] = [lambda at: at.forecasts()[[column]]]
            return
        if not self._relative and goal.name not in prior.kinds:
            raise InputError(f"this problem has no forecast or unknown {goal.name!r}")
        smooth = [name for name, kind in prior.kinds.items() if kind != "white noise"]
        self._parts = [
            _vector(prior.vectors[name]) if name in prior.vectors else _field(prior.fields[name])
            for name in (smooth if self._relative else [goal.name])
        ]

    def __call__(self, solution: Linearization) -> list[Floats]:
        """Each forecast, or each unknown's entries times the roots of their averaging weights."""
        return [part(solution) for part in self._parts]

    def scales(self, draws: list[list[Floats]]) -> Floats:
        """Factors that normalise the concatenated entries, given their values at prior draws."""
        scales = []
        for part in map(np.array, zip(*draws, strict=True)):
            total = len(self._parts) * part.var(axis=0).sum() if self._relative else 1.0
            scales.append(np.full(part.shape[1], total**-0.5))
        return np.concatenate(scales)


def _vector(vector: VectorUnknown) -> Part:
    return lambda at: vector.transform(vector.normals(at.parameter)) / np.sqrt(vector.size)


def _field(field: FieldUnknown) -> Part:
    """Use nodal values, as a study does. Values between nodes would have a lower variance."""
    comm, points = field.prior.comm, field.nodes
    weights = field.weights.reshape(-1, field.components)
    nodes, shares = _representatives(*(np.vstack(comm.allgather(x)) for x in (points, weights)))
    mine, entries = owned_range(comm, len(weights))[0], field.entries
    here = (mine.start <= nodes) & (nodes < mine.stop)

    def values(solution: Linearization) -> Floats:
        picked = np.zeros(shares.shape)
        picked[here] = solution.parameter[entries].reshape(weights.shape)[nodes[here] - mine.start]
        return (summed(comm, picked) * np.sqrt(shares)).ravel()

    return values


def _representatives(points: Floats, weights: Floats) -> tuple[Indices, Floats]:
    """At most `NODES` of the points, each with the weights of all those nearest to it."""
    # Rounding and sorting make the choice independent of the mesh's partition.
    points = np.round((points - points.min(axis=0)) / np.ptp(points, axis=0).max(), 7)
    order = np.lexsort(points.T)
    nodes = order[space_filling(points[order], min(NODES, len(points)))]
    shares = np.zeros((len(nodes), weights.shape[1]))
    np.add.at(shares, KDTree(points[nodes]).query(points)[1], weights)
    return nodes, shares
