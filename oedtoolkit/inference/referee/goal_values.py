"""The quantities whose variance a design's goal measures, evaluated from one PDE solve."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, OEDError
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.model import FieldUnknown, Linearization, Model, Prior, VectorUnknown
from oedtoolkit.core.results.design import Subject
from oedtoolkit.parallel.collectives import dot, owned_range, summed
from oedtoolkit.parallel.sharing import FailedDraw

# A field's average variance is taken over at most this many evenly spread nodes.
NODES = 400

type Part = Callable[[Linearization], Floats]


class GoalValues:
    """Quantities q whose posterior variances sum to a goal's variance. Collective.

    Attributes:
        names: The forecast, or the unknowns.
        subject: What users are told of it.
    """

    def __init__(self, model: Model, goal: str, nuisance: Sequence[str] = ()) -> None:
        prior, self.names = model.prior, [goal]
        if scale := model.forecasts.get(goal):
            column = list(model.forecasts).index(goal)
            self._parts: list[Part] = [lambda at: at.forecasts()[[column]]]
            self._scales, self.subject = [1.0], Subject(goal, "forecast", scale.unit, scale.log)
            return
        if goal == "variance":
            smooth = (name for name, kind in prior.kinds.items() if kind != "white noise")
            self.names = [name for name in smooth if name not in nuisance]
        elif goal not in prior.kinds:
            raise InputError(f"this problem has no forecast or unknown {goal!r}")
        self._parts = [
            _vector(prior.vectors[name]) if name in prior.vectors else _field(prior.fields[name])
            for name in self.names
        ]
        # Unknowns have different units, so together each counts as a share of its prior.
        self._scales = [1.0]
        if (count := len(self.names)) > 1:
            self._scales = [(count * _prior_variance(prior, name)) ** -0.5 for name in self.names]
        self.subject = Subject(goal if count > 1 else self.names[0])

    def __call__(self, solution: Linearization) -> Floats:
        """The forecast, or each unknown's entries times the roots of their averaging weights."""
        pairs = zip(self._scales, self._parts, strict=True)
        try:
            return np.concatenate([scale * part(solution) for scale, part in pairs])
        except OEDError as error:  # Among thousands of draws, a forecast may have no value at one.
            raise FailedDraw(str(error)) from error


def _prior_variance(prior: Prior, name: str) -> float:
    if field := prior.fields.get(name):
        return dot(prior.comm, field.weights, field.prior.variance())
    vector, (normals, weights) = prior.vectors[name], np.polynomial.hermite_e.hermegauss(64)
    values, weights = (
        vector.transform(np.outer(normals, np.ones(vector.size))),
        weights / weights.sum(),
    )
    return float(np.mean(weights @ (values - weights @ values) ** 2))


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
