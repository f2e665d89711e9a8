"""Real solves choosing among the designs that an engine can hardly tell apart."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.protocols import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.design.criteria.objective import check_same_sites
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.planning import Plan
from oedtoolkit.design.search.pool import first_best
from oedtoolkit.design.search.robust import record
from oedtoolkit.design.search.shortlist import second_opinion, shortlist
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.inference.referee.referee import FEWEST_SAMPLES, Referee

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# With bounds further apart than this many nats, real solves cannot rank designs.
WIDEST_GAP = 1.0


def rerank(
    problem: Problem,
    plan: Plan,
    *,
    samples: int = 2048,
    seed: int = 0,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Plan:
    """The plan with the best of a varied shortlist as its design, judged by `samples` real solves.

    Among designs that tie at the worst noise, the best at nominal noise wins. A plan is returned
    as it is if it maximises anything but the plain information gain, or if that gain is too high
    for so few solves to resolve. Collective on `comm`, by default COMM_WORLD.
    """
    from mpi4py import MPI

    comm, samples = comm or MPI.COMM_WORLD, whole_number(samples, "samples", FEWEST_SAMPLES)
    seed = whole_number(seed, "the seed", least=0)
    check_same_sites(problem.sites, plan.objective.sites, "the plan", "the problem")
    design, criterion, installed = plan.design, plan.objective.criterion, plan.constraints.installed
    plain = design.criterion == "eig" and plan.objective.simple
    if not plain or design.given or design.nuisance or design.eig > math.log(samples) + WIDEST_GAP:
        return plan
    noise, favourites = criterion.noise, [np.array(d.indices) for d in (design, plan.nominal) if d]
    theta = worst_case(criterion, np.concatenate([installed, favourites[0]]))[1]
    rng = np.random.default_rng(seed)
    # Round-off may differ between machines, so one rank's choices hold for all.
    rivals = comm.bcast(shortlist(plan.objective, plan.constraints, favourites, theta, rng))
    if len(rivals) == 1:
        return plan
    wholes = [np.concatenate([installed, rival]) for rival in rivals]
    key, forward = Key(seed, Stream.RERANK, 0), problem.forward_map()
    referee = Referee(forward, problem.sites, np.concatenate(wholes), samples, key, comm, progress)

    worst, thetas = zip(*(worst_case(criterion, whole, [theta]) for whole in wholes), strict=True)
    terms = [referee.nested(whole, noise.at(at)) for whole, at in zip(wholes, thetas, strict=True)]
    values, tie = np.array(worst), 0.0
    if terms[0].gap < WIDEST_GAP:
        values, tie = second_opinion(values, np.array([each.middle for each in terms]))
    tied = np.flatnonzero(values >= values.max() - tie)
    nominal = np.array([criterion.values(wholes[n][None], noise.nominal)[0] for n in tied])
    if len(tied) > 1:
        terms = [referee.nested(wholes[n], noise.at(noise.nominal)) for n in tied]
        if terms[0].gap < WIDEST_GAP:
            nominal = second_opinion(nominal, np.array([each.middle for each in terms]))[0]
    if not (winner := comm.bcast(tied[first_best(nominal)])):
        return plan
    chosen = record(plan.objective, rivals[winner], installed, plan.constraints.costs, thetas)
    return replace(plan, design=chosen)
