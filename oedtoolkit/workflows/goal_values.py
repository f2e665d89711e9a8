"""What a design's goal is about, as numbers that one real solve gives."""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.design import Goal
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.sites import space_filling
from oedtoolkit.fem.forward_map import Solution
from oedtoolkit.fem.independent import WhiteNoise
from oedtoolkit.fem.point_values import PointValues
from oedtoolkit.fem.problem import Problem

# A field's average variance is taken over this many evenly spread points.
POINTS = 400


class GoalValues:
    """Numbers q whose summed posterior variance is the square of the goal. Collective."""

    def __init__(self, problem: Problem, goal: Goal) -> None:
        self._relative = goal.name == "variance"
        self._parts: list[Callable[[Solution], Floats]] = []
        priors = problem.unknowns.priors
        if goal.kind == "forecast" and goal.name in problem.forecasts:
            self._parts = [lambda at: np.array([problem.forecast_values(at)[goal.name]])]
            return
        if not self._relative and goal.name not in priors:
            raise InputError(f"this problem has no forecast or unknown {goal.name!r}")
        smooth = [name for name, prior in priors.items() if not isinstance(prior, WhiteNoise)]
        self._parts = [
            _unknown(problem, name) for name in (smooth if self._relative else [goal.name])
        ]

    def __call__(self, solution: Solution) -> list[Floats]:
        """Each unknown's or forecast's entries."""
        return [part(solution) for part in self._parts]

    def scales(self, draws: list[list[Floats]]) -> Floats:
        """What the joined entries are multiplied by, given their values at draws from the prior."""
        scales = []
        for part in map(np.array, zip(*draws, strict=True)):
            total = len(self._parts) * part.var(axis=0).sum() if self._relative else part.shape[1]
            scales.append(np.full(part.shape[1], total**-0.5))
        return np.concatenate(scales)


def _unknown(problem: Problem, name: str) -> Callable[[Solution], Floats]:
    points = problem.domain.sample(16 * POINTS, np.random.default_rng(0))
    points = np.delete(points, problem.locator.locate(points).outside, axis=0)
    count = 1 if name in problem.unknowns.vectors else POINTS
    located = problem.locator.locate(points[: 4 * count][space_filling(points[: 4 * count], count)])
    values = PointValues(problem.unknowns.symbols[name], problem.equation.functions, located)
    return lambda solution: values.values(solution.w)
