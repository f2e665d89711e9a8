"""The design with the best worst case, and the worst case of any design."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.indices import Index, Selection
from oedtoolkit.core.progress import Meter, Progress, silent
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Design, Setback
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.objective import Objective, Tick
from oedtoolkit.design.criteria.worst_case import THOROUGH_STEPS, has_to_search, noisiest
from oedtoolkit.design.ensemble.criteria import ensemble_criterion
from oedtoolkit.design.ensemble.held_out import held_out_criterion
from oedtoolkit.design.ensemble.members import Ensemble, Members
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.joint import joint_search
from oedtoolkit.design.search.occasions import OccasionChoice
from oedtoolkit.design.search.rounds import best_sites
from oedtoolkit.design.study.study import Study
from oedtoolkit.io.checkpoints import Journal
from oedtoolkit.io.dataset import Dataset

type Source = Study | Dataset | Ensemble | Criterion


def optimize(
    source: Source,
    budget: int | Request | None = None,
    *,
    progress: Progress = silent,
    **options: Any,
) -> Design:
    """Choose the sensors whose worst-case value is best. Solves no PDE; not collective.

    Args:
        source: A study, an ensemble, a dataset, or a criterion such as a surrogate's.
        budget: How many new sensors to place, or a whole `Request`.
        progress: Told how far the search has come.
        options: The fields of a `Request`.
    """
    request = Request.of(budget, **options)
    objective = objective_of(source, request)
    return search(objective, constraints_of(objective, request), request, progress)


def evaluate(source: Source, sites: Selection, **options: Any) -> Design:
    """Value a layout of your own, as `optimize` values its design. Not collective.

    Args:
        source: As for `optimize`.
        sites: The sites that get a new sensor, by id or by position.
        options: The fields of a `Request`, such as `goal` and `noise`.
    """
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
        if ensemble.held_out.any():
            limits = Constraints(ensemble.sites.replace(noise=None), request)
            installed = np.asarray(limits.installed)
            return held_out_criterion(ensemble, request, installed, limits.budget)
        return ensemble_criterion(ensemble, request, _sensor_count(ensemble.sites, request))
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
                Ensemble(sites, Members.single(source.readings)), request, sensors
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
    meter = Meter(progress, "search" if request.robust else "search at nominal noise")
    meter.expect(record=THOROUGH_STEPS * has_to_search(noise))
    sites = partial(best_sites, request=request, theta=theta, meter=meter, journal=journal)
    if constraints.choice.free:
        occasions, chosen, thetas = joint_search(
            objective, constraints, request, theta, sites, meter
        )
        objective = objective.on(occasions)
    else:
        chosen, thetas = sites(objective, constraints)
    design = record(objective, constraints, chosen, thetas, partial(meter.advance, "record"))
    meter.finish()
    return design


def record(
    objective: Objective,
    constraints: Constraints,
    chosen: Indices,
    warm_starts: Sequence[Floats] = (),
    tick: Tick = lambda: None,
) -> Design:
    """Build the result for a design. `warm_starts` are noise settings that may be its worst."""
    installed, sites = constraints.installed, constraints.sites
    whole, criterion = np.sort(np.concatenate([installed, chosen])), objective.criterion
    information, noise = criterion.information(), criterion.noise
    if not noise.groups.readings_of(whole).size:
        raise InputError(
            "these sensors take no new reading in these experiments and at these times"
        )
    alone = objective if objective.simple else Objective(criterion)
    for_gain = alone if criterion is information else Objective(information)
    theta = for_gain.worst(whole, warm_starts, tick).theta
    gain = information.estimate(whole, theta)
    value, goal, setback = gain.value, None, None
    if criterion is not information:
        its_theta = alone.worst(whole, warm_starts, tick).theta
        value, goal = criterion.estimate(whole, its_theta).value, criterion.goal(whole, its_theta)
    if not objective.simple:
        _, its_theta, lost, rival = objective.worst(whole, warm_starts, tick)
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
