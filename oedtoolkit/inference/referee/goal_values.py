"""What a design's goal is about, as numbers that one real solve gives."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.results.design import Goal
from oedtoolkit.core.sites import space_filling
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.steady import Solution
from oedtoolkit.fem.priors.independent import WhiteNoise
from oedtoolkit.parallel.collectives import owned_range, summed

# A field's average variance is taken over at most this many evenly spread nodes.
NODES = 400

type Part = Callable[[Solution], Floats]


class GoalValues:
    """Numbers q whose summed posterior variance is the square of the goal. Collective."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._relative = goal.name == "variance"
        self._parts: list[Part] = []
        priors = problem.unknowns.priors
        if goal.kind == "forecast" and goal.name in problem.forecasts:
            self._parts = [lambda at: np.array([problem.forecast_values(at)[goal.name]])]
            return
        if not self._relative and goal.name not in priors:
            raise InputError(f"this problem has no forecast or unknown {goal.name!r}")
        smooth = [name for name, prior in priors.items() if not isinstance(prior, WhiteNoise)]
        self._parts = [
            (_vector if name in problem.unknowns.vectors else _field)(problem, name)
            for name in (smooth if self._relative else [goal.name])
        ]

    def __call__(self, solution: Solution) -> list[Floats]:
        """Each forecast, or each unknown's entries times the roots of their averaging weights."""
        return [part(solution) for part in self._parts]

    def scales(self, draws: list[list[Floats]]) -> Floats:
        """What the joined entries are multiplied by, given their values at draws from the prior."""
        scales = []
        for part in map(np.array, zip(*draws, strict=True)):
            total = len(self._parts) * part.var(axis=0).sum() if self._relative else 1.0
            scales.append(np.full(part.shape[1], total**-0.5))
        return np.concatenate(scales)


def _vector(problem: Problem, name: str) -> Part:
    unknowns, prior = problem.unknowns, problem.unknowns.vectors[name]
    return lambda at: prior.value(unknowns.normals(name, at.parameter)) / np.sqrt(prior.size)


def _field(problem: Problem, name: str) -> Part:
    """Nodal values, as a study averages: between the nodes, a field varies less."""
    comm, space = problem.mesh.comm, problem.unknowns.functions[name].function_space
    weights = problem.averaging_weights(name).reshape(-1, space.dofmap.index_map_bs)
    points = space.tabulate_dof_coordinates()[: len(weights)]
    nodes, shares = _representatives(*(np.vstack(comm.allgather(x)) for x in (points, weights)))
    mine, entries = owned_range(comm, len(weights))[0], problem.unknowns.slices[name]
    here = (mine.start <= nodes) & (nodes < mine.stop)

    def values(solution: Solution) -> Floats:
        picked = np.zeros(shares.shape)
        picked[here] = solution.parameter[entries].reshape(weights.shape)[nodes[here] - mine.start]
        return (summed(comm, picked) * np.sqrt(shares)).ravel()

    return values


def _representatives(points: Floats, weights: Floats) -> tuple[Indices, Floats]:
    """At most `NODES` of the points, each with the weights of all those nearest to it."""
    # Rounding and sorting make the choice the same however the mesh is shared among ranks.
    points = np.round((points - points.min(axis=0)) / np.ptp(points, axis=0).max(), 7)
    order = np.lexsort(points.T)
    nodes = order[space_filling(points[order], min(NODES, len(points)))]
    shares = np.zeros((len(nodes), weights.shape[1]))
    np.add.at(shares, KDTree(points[nodes]).query(points)[1], weights)
    return nodes, shares
