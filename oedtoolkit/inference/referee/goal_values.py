"""The quantities whose variance a design's goal measures, evaluated from one PDE solve."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices, consecutive
from oedtoolkit.core.errors import NO_VALUE, InputError
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.model import FieldUnknown, Linearization, Model, Prior, VectorUnknown
from oedtoolkit.core.results.design import Subject
from oedtoolkit.parallel.collectives import dot, large, owned_range, summed
from oedtoolkit.parallel.sharing import FailedDraw

# A field's average variance is taken over at most this many evenly spread nodes.
NODES = 400


class Quantities(NamedTuple):
    """So many numbers that are read from a solution, and a factor on them."""

    size: int
    of: Callable[[Linearization], Floats]
    scale: float = 1.0


class GoalValues:
    """Quantities q whose posterior variances sum to a goal's variance. Collective.

    Attributes:
        names: The forecasts and the unknowns.
        parts: What users are told of each goal, and which of the quantities are its own.
    """

    def __init__(self, model: Model, goals: Sequence[str], nuisance: Sequence[str] = ()) -> None:
        found = dict(_quantities(model, goal, nuisance) for goal in goals)
        sizes = [sum(each.size for each in own.values()) for own in found.values()]
        self.parts = dict(zip(found, consecutive(sizes), strict=True))
        self.names = [name for own in found.values() for name in own]
        self._quantities = [each for own in found.values() for each in own.values()]

    def __call__(self, solution: Linearization) -> Floats:
        """The forecast, or each unknown's entries times the roots of their averaging weights."""
        try:
            return np.concatenate([each.scale * each.of(solution) for each in self._quantities])
        except NO_VALUE as error:  # Among thousands of draws, a forecast may have no value at one.
            raise FailedDraw(str(error)) from error


def _quantities(
    model: Model, goal: str, nuisance: Sequence[str]
) -> tuple[Subject, dict[str, Quantities]]:
    """What one goal is about, and the quantities of its forecast or of each of its unknowns."""
    prior, names = model.prior, [goal]
    if scale := model.forecasts.get(goal):
        column = list(model.forecasts).index(goal)
        forecast = Quantities(1, lambda at: at.forecasts()[[column]])
        return Subject(goal, "forecast", scale.unit, scale.log), {goal: forecast}
    if goal == "variance":
        smooth = (name for name, kind in prior.kinds.items() if kind != "white noise")
        names = [name for name in smooth if name not in nuisance]
    elif goal not in prior.kinds:
        raise InputError(f"this problem has no forecast or unknown {goal!r}")
    found = {
        name: _vector(prior.vectors[name]) if name in prior.vectors else _field(prior.fields[name])
        for name in names
    }
    if len(names) == 1:
        return Subject(names[0]), found
    # Unknowns have different units, so together each counts as a share of its prior.
    return Subject(goal), {
        name: own._replace(scale=(len(names) * _prior_variance(prior, name)) ** -0.5)
        for name, own in found.items()
    }


def _prior_variance(prior: Prior, name: str) -> float:
    if field := prior.fields.get(name):
        return dot(prior.comm, field.weights, field.prior.variance())
    vector, (normals, weights) = prior.vectors[name], np.polynomial.hermite_e.hermegauss(64)
    values, weights = (
        vector.transform(np.outer(normals, np.ones(vector.size))),
        weights / weights.sum(),
    )
    return float(np.mean(weights @ (values - weights @ values) ** 2))


def _vector(vector: VectorUnknown) -> Quantities:
    root = np.sqrt(vector.size)
    return Quantities(vector.size, lambda at: vector.transform(vector.normals(at.parameter)) / root)


def _field(field: FieldUnknown) -> Quantities:
    """Use nodal values, as a study does. Values between nodes would have a lower variance."""
    comm, points = field.prior.comm, field.nodes
    weights = field.weights.reshape(-1, field.components)
    nodes, shares = _representatives(
        *(np.vstack(large(comm).allgather(x)) for x in (points, weights))
    )
    mine, entries = owned_range(comm, len(weights))[0], field.entries
    here = (mine.start <= nodes) & (nodes < mine.stop)

    def values(solution: Linearization) -> Floats:
        picked = np.zeros(shares.shape)
        picked[here] = solution.parameter[entries].reshape(weights.shape)[nodes[here] - mine.start]
        return (summed(comm, picked) * np.sqrt(shares)).ravel()

    return Quantities(shares.size, values)


def _representatives(points: Floats, weights: Floats) -> tuple[Indices, Floats]:
    """At most `NODES` of the points, each with the weights of all those nearest to it."""
    # Rounding and sorting make the choice independent of the mesh's partition.
    points = np.round((points - points.min(axis=0)) / np.ptp(points, axis=0).max(), 7)
    order = np.lexsort(points.T)
    order = order[weights[order].any(axis=1)]  # Where a field is known, it has no weight.
    nodes = order[space_filling(points[order], min(NODES, len(order)))]
    shares = np.zeros((len(nodes), weights.shape[1]))
    np.add.at(shares, KDTree(points[nodes]).query(points)[1], weights)
    return nodes, shares
