"""The design with the best worst case, and the worst case of any design."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.indices import Index, Selection
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Design, Setback
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.criteria.several import goal_criterion
from oedtoolkit.design.criteria.worst_case import noisiest, worst_case
from oedtoolkit.design.ensemble.criteria import ensemble_criterion
from oedtoolkit.design.ensemble.members import Ensemble, Members
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.exchange import exchange
from oedtoolkit.design.search.exhaustive import exhaustive
from oedtoolkit.design.search.joint import joint_search
from oedtoolkit.design.search.occasions import OccasionChoice
from oedtoolkit.design.search.policy import policy
from oedtoolkit.design.search.pool import Pool, beats
from oedtoolkit.design.study.study import Study
from oedtoolkit.io.checkpoints import Journal, Outcome
from oedtoolkit.io.dataset import Dataset

type Source = Study | Dataset | Ensemble | Criterion

SEARCHES = {"exchange": exchange, "policy": policy, "exhaustive": exhaustive}
MOST_ROUNDS = 200
# When many designs nearly tie, ruling each out takes a round. So the heuristic searches stop once
# PATIENCE rounds have improved the value by less than the fraction NEGLIGIBLE.
PATIENCE, NEGLIGIBLE = 10, 1e-3


def optimize(
    source: Source,
    budget: int | Request | None = None,
    *,
    progress: Progress = silent,
    **options: Any,
) -> Design:
    """Choose the sensors whose worst-case value is best. Solves no PDE; not collective.

    Args:
        source: A study, a dataset of raw simulations, or a criterion such as a surrogate's.
        budget: How many new sensors to place, or a whole `Request`.
        progress: Called at each round.
        options: The fields of a `Request`.
    """
    request = Request.of(budget, **options)
    objective = objective_of(source, request)
    return search(objective, constraints_of(objective, request), request, progress)


def evaluate(source: Source, sites: Selection, **options: Any) -> Design:
    """The record that `optimize` gives, for sites of your own. Not collective."""
    return optimize(source, layout=sites, **options)


def objective_of(source: Source, request: Request) -> Objective:
    cases = [criterion_of(case, request) for case in (source, *request.rivals)]
    objective = Objective(cases[0], cases[1:], request.sensor_loss)
    return objective.on(OccasionChoice(objective.sites.schedule, request).options)


def constraints_of(objective: Objective, request: Request) -> Constraints:
    noises = [case.noise for case in (objective.criterion, *objective.rivals)]
    return Constraints(objective.sites, request, given=objective.criterion.given, noises=noises)


def criterion_of(source: Source, request: Request) -> Criterion:
    """The value of a design under one study, dataset or criterion."""
    if isinstance(source, Study):
        name = request.criterion or "eig"
        return source.criterion(
            name, request.noise, request.goal, request.nuisance, request.combine
        )
    if isinstance(source, Dataset | Ensemble):
        if request.criterion not in (None, "eig"):
            raise InputError(f"the criterion {request.criterion!r} needs the adjoint engine")
        ensemble = source if isinstance(source, Ensemble) else Ensemble.of(source, request)
        sensors = _sensor_count(ensemble.sites, request)
        if not request.goals:
            return ensemble_criterion(ensemble, request.noise, sensors)
        return goal_criterion(
            request, lambda goals: ensemble_criterion(ensemble.about(goals), request.noise, sensors)
        )
    if not isinstance(source, Criterion):
        raise InputError(
            f"designs come from a Study, a Dataset or a Criterion, not a {type(source).__name__}: "
            "call linearize(problem), or surrogate.criterion(sites, noise), first"
        )
    other = request.criterion not in (None, source.name)
    if other or request.noise is not None or request.goal != "eig" or request.nuisance:
        raise InputError(
            "criterion=, goal=, nuisance= and noise= are for a Study; a Criterion has its own"
        )
    if isinstance(source, MonteCarloEig) and source.readings is not None:
        sites = source.noise.sites
        if source.saturates(sensors := _sensor_count(sites, request)):
            return ensemble_criterion(
                Ensemble(sites, Members.single(source.readings)), None, sensors
            )
    return source


def _sensor_count(sites: Sites, request: Request) -> int:
    limits = Constraints(sites.replace(noise=None), request)
    return limits.budget + len(limits.installed)


def search(
    objective: Objective,
    constraints: Constraints,
    request: Request,
    progress: Progress = silent,
    journal: Journal | None = None,
) -> Design:
    """The allowed design whose worst case is best. A `journal` keeps the steps, to resume from."""
    sensors = constraints.budget + len(constraints.installed)
    if objective.sensor_loss and sensors < 2 and constraints.layout is None:
        raise InputError("a single sensor cannot outlive the loss of one: allow at least two")
    noise = objective.criterion.noise
    theta = noisiest(noise) if request.robust else noise.nominal
    sites = partial(_best_sites, request=request, theta=theta, progress=progress, journal=journal)
    if not constraints.choice.free:
        return record(objective, constraints, *sites(objective, constraints))
    occasions, chosen, thetas = joint_search(
        objective, constraints, request, theta, sites, progress
    )
    return record(objective.on(occasions), constraints, chosen, thetas)


def _best_sites(
    objective: Objective,
    constraints: Constraints,
    request: Request,
    theta: Floats,
    progress: Progress,
    journal: Journal | None,
) -> tuple[Indices, list[Floats]]:
    """For fixed occasions, the best sites and the noise settings that were worst on the way.

    This is a cutting-plane method for max-min problems. It finds the best design for a finite pool
    of noise settings, adds that design's worst setting to the pool, and repeats until no design's
    value on the pool beats the best true worst case so far.
    """
    if constraints.layout is not None:
        return constraints.layout, []
    installed = constraints.installed
    pool = Pool(objective, installed, theta)
    if journal:
        # The values of single sites tell one engine from another.
        probe = np.float32(pool.extensions(installed[:0]))
        pool.journal = journal.about(probe, constraints.facts(request), objective.occasions)
    found = pool.journal(["all"], lambda: _rounds(pool, constraints, request, progress))
    pool.journal.flush()
    return found["best"].astype(np.intp), list(found["thetas"])


def _rounds(pool: Pool, constraints: Constraints, request: Request, progress: Progress) -> Outcome:
    proposals = SEARCHES[request.method](pool, constraints, np.random.default_rng(request.seed))
    best, best_value = next(proposals), -np.inf
    if not request.robust:
        return {"best": best, "thetas": np.empty(0)}
    proposal, history = best, []
    for done in range(MOST_ROUNDS):
        progress("search rounds", done, done + 1)
        value, theta = pool.worst(proposal)
        if beats(value, best_value):
            best, best_value = proposal, value
        history.append(best_value)
        stalled = request.method != "exhaustive" and _has_stalled(history)
        if not stalled and beats(pool.value(proposal), best_value):
            pool.thetas.append(theta)
            proposal = next(proposals)
        if stalled or not beats(pool.value(proposal), best_value):
            progress("search rounds", done + 1, done + 1)
            return {"best": best, "thetas": np.array(pool.thetas)}
    raise ConvergenceError(f"the robust search did not converge in {MOST_ROUNDS} rounds")


def _has_stalled(bests: list[float]) -> bool:
    return len(bests) > PATIENCE and bests[-1] - bests[-1 - PATIENCE] < NEGLIGIBLE * abs(bests[-1])


def record(
    objective: Objective,
    constraints: Constraints,
    chosen: Indices,
    warm_starts: Sequence[Floats] = (),
) -> Design:
    """Build the result for a design. `warm_starts` are noise settings that may be its worst."""
    installed, sites = constraints.installed, constraints.sites
    whole, criterion = np.sort(np.concatenate([installed, chosen])), objective.criterion
    information, noise = criterion.information(), criterion.noise
    if not noise.groups.readings_of(whole).size:
        raise InputError(
            "these sensors take no new reading in these experiments and at these times"
        )
    _, theta = worst_case(information, whole, warm_starts)
    gain = information.estimate(whole, theta)
    value, goal, setback = gain.value, None, None
    if criterion is not information:
        value, its_theta = worst_case(criterion, whole, warm_starts)
        goal = criterion.goal(whole, its_theta)
    if not objective.simple:
        _, its_theta, lost, rival = objective.worst(whole, warm_starts)
        case = criterion if rival is None else objective.rivals[rival]
        left = whole[whole != lost]
        value = (
            case.estimate(left, its_theta).value if left.size else case.values(left[None], theta)[0]
        )
        sensor, at = None if lost is None else Index(lost), noise.at(its_theta)
        setback = Setback(criterion.reported(value), sensor, rival, at if rival is None else None)
    schedule = sites.schedule[sites.readings_of(whole)]
    occasions = schedule[schedule.on(objective.occasions)].occasions
    cost = float(constraints.costs[chosen].sum()) + constraints.choice.cost(occasions)
    return Design(
        sites=sites,
        indices=chosen.tolist(),
        ids=[sites.ids[site] for site in chosen],
        points=sites.points[chosen],
        installed=installed.tolist(),
        eig=gain.value,
        std_error=gain.std_error,
        nominal_eig=information.estimate(whole, noise.nominal).value,
        worst_noise=noise.at(theta),
        criterion=criterion.name,
        value=value,
        cost=None if np.isnan(cost) else cost,
        goal=goal,
        setback=setback,
        nuisance=list(information.nuisance),
        given=criterion.read.tolist(),
        readings=criterion.given.with_gaps.tolist() if criterion.given else [],
        eig_bounds=information.wide_range(whole, theta),
        experiments=list(occasions.experiments),
        times=list(occasions.times),
    )
