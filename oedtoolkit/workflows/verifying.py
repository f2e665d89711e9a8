"""What a design is really worth."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import Indices, whole_number
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.noise import Noise, NoiseByKind
from oedtoolkit.core.protocols import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.design import Design, plain
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.core.sites import Selection, Sites
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.steady import StationaryMap
from oedtoolkit.fem.sensors.instruments import PointSensors
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.referee import FEWEST_SAMPLES, Referee

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

METHODS = ("auto", "nested", "importance")


def verify(
    problem: Problem,
    design: Design | Selection,
    *,
    noise: NoiseByKind | None = None,
    samples: int = 4096,
    seed: int = 0,
    method: str = "auto",
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Verification:
    """Bound a design's expected information gain with real solves, on draws no engine has seen.

    If the design has another goal, that is bounded too. Collective on `comm`.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the draws.
        design: A Design, or sites by index or id. A Design on other sites than the problem's, as
            a surrogate's may be, is taken to read the state at its points.
        noise: By default a Design's worst noise, or else the problem's. Uncertain settings take
            their nominal values.
        samples: Forward solves for nested Monte Carlo, whose lower bound cannot exceed their
            logarithm. Importance sampling spends about three times as many.
        seed: Keys the draws.
        method: "nested", "importance", or "auto" for importance sampling only where it is needed.
        comm: By default, COMM_WORLD.
        progress: Told of each draw.
    """
    check_choice(method, METHODS, "method")
    samples = whole_number(samples, "samples", least=FEWEST_SAMPLES)
    key = Key(whole_number(seed, "the seed", least=0), Stream.VERIFY, 0)
    forward, sites, chosen, stated = _sensors(problem, design, noise)
    goal = design.goal if isinstance(design, Design) else None
    values = GoalValues(problem, goal) if goal else None
    referee = Referee(forward, sites, chosen, samples, key, comm, progress, values)
    nested = referee.nested(chosen, stated)
    gain, resolved, used = nested.range(), nested.resolved, "nested"
    goal_noise = noise or goal.noise if goal else stated
    variance = referee.nested_variance(chosen, goal_noise).range() if goal else None
    if method == "importance" or (method == "auto" and not resolved):
        inner = max(16, math.isqrt(samples) // 4)
        outer = max(128, samples // inner)
        terms, variance_terms = referee.importance(chosen, stated, outer, inner)
        gain, resolved, used = gain.within(terms.range()), resolved or terms.resolved, "importance"
        if variance is not None:
            if plain(goal_noise) != plain(stated):
                variance_terms = referee.importance(chosen, goal_noise, outer, inner)[1]
            variance = variance.within(variance_terms.range())
    return Verification(*gain, resolved, used, referee.solves, variance and variance.root())


def obstacle(design: Design) -> str | None:
    """Why `verify` cannot bound a design's gain, if it cannot."""
    if design.given:
        return "real solves bound only the gain over the prior, not over readings in hand"
    if design.nuisance:
        return "real solves bound only the gain about all unknowns, with no nuisances"
    return None


def _sensors(
    problem: Problem, design: Design | Selection, noise: NoiseByKind | None
) -> tuple[StationaryMap, Sites, Indices, NoiseByKind]:
    """A forward map, the sites that it reads, those of them in the design, and their noise."""
    sites = problem.sites
    if not isinstance(design, Design):
        if not (chosen := sites.find(design)).size:
            raise InputError("a design needs at least one site")
        return problem.forward_map(), sites, chosen, noise or problem.noise
    if reason := obstacle(design):
        raise InputError(f"this design cannot be verified: {reason}")
    chosen, worst = np.array([*design.indices, *design.installed]), design.worst_noise
    if _same_candidates(design, sites):
        return problem.forward_map(), sites, chosen, noise or worst
    if design.installed or not isinstance(worst, Noise):
        raise InputError("this design was made for other candidate sites than the problem's")
    placement = problem.place(PointSensors(design.points))
    own = Sites(design.points, design.ids, widths=math.prod(placement.expression.ufl_shape))
    stated = noise or replace(worst, std=np.asarray(worst.std)[design.indices])
    return problem.forward_map([placement]), own, np.arange(len(own)), stated


def _same_candidates(design: Design, sites: Sites) -> bool:
    worst = design.worst_noise
    kinds = [worst] if isinstance(worst, Noise) else worst.values()
    if sum(len(np.asarray(noise.std)) for noise in kinds) != len(sites):
        return False
    points = sites.points[design.indices]
    return points.shape == design.points.shape and np.allclose(points, design.points, 1e-12, 0)
