"""From a study, a request and a design to the design's certificate."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.certificate import Certificate
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.design.certificate.bounding import least_bound
from oedtoolkit.design.certificate.cases import Setting, cases_of
from oedtoolkit.design.certificate.cuts import Limits
from oedtoolkit.design.certificate.enumeration import all_sites, best_of_all, enumeration_work
from oedtoolkit.design.certificate.ladder import ladder
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.search.constraints import SLACK, Constraints
from oedtoolkit.design.study.study import Study

# The work for one certificate, in operations: under a second. A very large study gets a share of
# what it takes to read its numbers and put them in units of the noise.
WORK, WORK_PER_NUMBER = 1.5e10, 200
# Every design is valued if that takes no more than this share of the work for each sample. A study
# of few samples counts as one of this many.
ENUMERATION_SHARE, FEWEST_SAMPLES = 1 / 128, 10
# Up to this many sets of occasions are bounded one by one, if each can have this much work for each
# of the study's numbers.
MOST_OCCASIONS, WORK_PER_SET = 20, 50
# With a gap above this, the value of all the sites together may give a tighter bound.
LOOSE = 0.5
# The allowance for round-off in sums, as a share of the bound.
MARGIN = 1e-9


def certify(
    source: object, objective: Objective, constraints: Constraints, request: Request, design: Design
) -> Certificate | None:
    """How much better than `design` any allowed design could be. Not collective.

    There is none unless the source is a study that real solves have not overruled, and the
    criterion is its information gain or a variance. A layout is set against those of its size.

    Args:
        objective, constraints: Those of the search, before any occasions were chosen.
    """
    if not isinstance(source, Study) or source.provenance.overruled:
        return None
    if design.criterion == "frozen-kl" or not design.indices:
        return None
    bound = upper_bound(source, objective, constraints, request, np.array(design.indices))
    figure, best = figure_of(design, objective, request), objective.criterion.reported(bound)
    # A study that is not quite a covariance can break the bound, and then nothing is proved.
    beaten = (best - figure if design.goal else figure - best) > MARGIN * figure
    if beaten or not math.isfinite(bound):
        return None
    samples = min(case.grams.samples for case in cases_of(source, objective.criterion))
    return Certificate(best, figure, samples)


def figure_of(design: Design, objective: Objective, request: Request) -> float:
    """A design's value as shown to users, at the noise that the request chooses for."""
    criterion, value = objective.criterion, design.value
    if not request.robust:
        whole = np.array([[*design.indices, *design.installed]], dtype=np.intp)
        value = objective.on(design.occasions).values(whole, criterion.noise.nominal)[0]
    return criterion.reported(value)


def upper_bound(
    study: Study, objective: Objective, constraints: Constraints, request: Request, hint: Indices
) -> float:
    """On the objective of every allowed design; infinite if round-off leaves none.

    Args:
        hint: A design's new sites (k,), which tell which noise is bad.
    """
    # A worst case is no worse without the rivals that are not studies.
    kept = [isinstance(rival, Study) for rival in request.rivals]
    studies, rivals = [study, *compress(request.rivals, kept)], compress(objective.rivals, kept)
    objective = Objective(objective.criterion, list(rivals), request.sensor_loss)
    if constraints.layout is not None:
        constraints = constraints.with_unlimited_money()
    choice, numbers = constraints.choice, study.blocks.grams().terms()[0].array.size
    work = max(WORK, WORK_PER_NUMBER * numbers)
    bounded = partial(_bound, studies=studies, request=request, hint=hint)
    if choice.free and choice.count <= min(MOST_OCCASIONS, work / (WORK_PER_SET * numbers)):
        sets = [each for each in choice if constraints.affords(each)]
        bound = max(bounded(objective.on(x), constraints.on(x), work / len(sets)) for x in sets)
    else:
        bound = bounded(objective, constraints, work, any_occasions=choice.free)
    return bound + MARGIN * abs(bound)


def _bound(
    objective: Objective,
    constraints: Constraints,
    work: float,
    *,
    studies: Sequence[Study],
    request: Request,
    hint: Indices,
    any_occasions: bool = False,
) -> float:
    """On the objective's own occasions, or else on any set that the request allows."""
    pairs = zip(studies, (objective.criterion, *objective.rivals), strict=True)
    cases = [case for pair in pairs for case in cases_of(*pair)]
    installed, noise = np.asarray(constraints.installed), objective.criterion.noise
    whole = np.append(hint, installed)
    ladders = [ladder(x.criterion, whole) if request.robust else [noise.nominal] for x in cases]
    # A layout may hold sites that no search could take.
    sites = np.union1d(np.asarray(constraints.open), hint)
    samples = studies[0].samples
    affordable = work * min(ENUMERATION_SHARE * max(samples, FEWEST_SAMPLES), 1) / len(ladders[0])
    if not any_occasions and enumeration_work(objective, constraints, sites, samples) <= affordable:
        with suppress(InputError):  # A design that no search would try may be singular.
            best = best_of_all(objective, constraints, sites, ladders[0])
            return best + max(case.round_off(ladders[0][0]) for case in cases)
    sites, limits = _limits(constraints, request, sites, any_occasions)
    width = (
        _most_readings(noise.sites.schedule, request)
        if any_occasions
        else noise.sites.slots.shape[1]
    )
    settings = [
        [Setting(case, x, installed, sites, limits.count, limits.count * width) for x in thetas]
        for case, thetas in zip(cases, ladders, strict=True)
    ]
    bound = least_bound(settings, limits, work)
    if request.sensor_loss and constraints.budget == 1:  # The one new sensor may be lost.
        bound = min(bound, *(x[0].start + x[0].case.round_off(x[0].theta) for x in settings))
    reached = objective.values(whole[None], ladders[0][0])[0]
    if bound - reached > LOOSE * abs(reached):
        bound = min(bound, *(all_sites(each[0], work) for each in settings))
    return bound


def _limits(
    constraints: Constraints, request: Request, sites: Indices, any_occasions: bool
) -> tuple[Indices, Limits]:
    """Those of some sites that can be afforded, and the limits on them other than spacing."""
    count, prices = constraints.budget, np.zeros(len(sites))
    if constraints.max_cost is not None:
        overhead = 0.0 if any_occasions else constraints.overhead
        money = constraints.max_cost * (1 + SLACK) - overhead
        sites = sites[constraints.costs[sites] <= money]
        prices = constraints.costs[sites] / (money or 1.0)
        cheapest = int((np.sort(prices).cumsum() <= 1 + SLACK).sum())
        count = min(request.budget or cheapest, cheapest)
    # The worst loss leaves no more than the loss of a new sensor does.
    return sites, Limits(max(count - request.sensor_loss, 1), prices)


def _most_readings(schedule: Schedule, request: Request) -> int:
    """The most that one site gives on any set of occasions that a request allows."""
    asked = zip((request.experiments, request.times), schedule.occasions, strict=True)
    experiments, times = (count if isinstance(count, int) else len(every) for count, every in asked)
    experiments += bool((schedule.experiment < 0).any())
    times += bool(np.isnan(schedule.time).any())
    return experiments * times * (int(schedule.component.max()) + 1)
