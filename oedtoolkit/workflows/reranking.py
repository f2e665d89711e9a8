"""Real solves choosing among the designs that an engine can hardly tell apart."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices, whole_number
from oedtoolkit.core.errors import InputError, warn
from oedtoolkit.core.model import Specification
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.certificate.certify import figure_of
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.search.assessment import assess
from oedtoolkit.design.search.pool import first_best
from oedtoolkit.design.search.robust import objective_of, record
from oedtoolkit.design.search.shortlist import corrected_values, shortlist
from oedtoolkit.inference.referee.referee import FEWEST_SAMPLES, Referee
from oedtoolkit.parallel.collectives import or_world
from oedtoolkit.workflows.plans import Plan, departures

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# With bounds further apart than this many nats, real solves cannot rank designs.
WIDEST_GAP = 1.0


@reports
def rerank(
    problem: Specification,
    plan: Plan,
    *,
    samples: int = 2048,
    seed: int = 0,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Plan:
    """The plan with the best of a varied shortlist as its design, judged by `samples` real solves.

    Among designs that tie at the worst noise, the best at nominal noise wins. A plan is returned
    as it is if it is a layout, if it maximises anything but the plain information gain, or if that
    gain is too high for so few solves to resolve. Collective on `comm`, by default COMM_WORLD.

    Args:
        problem: The problem that the plan was made for.
        plan: What `plan` returned. The shortlist is of designs that nearly tie with its own.
        samples: The number of draws from the prior, which all the designs share.
        seed: Fixes those draws.
    """
    comm, samples = or_world(comm), whole_number(samples, "samples", FEWEST_SAMPLES)
    seed = whole_number(seed, "the seed", least=0)
    model, design = problem.model(), plan.design
    request, constraints = plan.request, plan.constraints
    model.sites.require_same(design.sites, "the plan", "the problem")
    for said in departures(plan, model):
        warn(f"{said} The shortlist and the figures are still those of the plan's own engine.")
    other_aim = request.needs_study or request.rivals or request.sensor_loss or design.given
    if other_aim or request.layout is not None or design.eig > math.log(samples) + WIDEST_GAP:
        return plan
    if plan.source is None:
        raise InputError("this plan was saved without its engine, so it cannot be re-ranked")
    objective, installed = (
        objective_of(plan.source, request).on(design.occasions),
        constraints.installed,
    )
    criterion, noise = objective.criterion, objective.criterion.noise

    def hardest(layout: Indices, *warm_starts: Floats) -> tuple[float, Floats]:
        if request.robust:
            return worst_case(criterion, layout, warm_starts)
        return criterion.values(layout[None], noise.nominal)[0], noise.nominal

    incumbents = [
        np.array(each.indices)
        for each in (design, plan.nominal)
        if each and each.occasions == design.occasions
    ]
    theta, rng = hardest(np.concatenate([installed, incumbents[0]]))[1], np.random.default_rng(seed)
    # Round-off may differ between machines, so one rank's choices hold for all.
    designs = comm.bcast(shortlist(objective, constraints, incumbents, theta, rng))
    if len(designs) == 1:
        return plan
    layouts = [np.concatenate([installed, each]) for each in designs]
    key = Key(seed, Stream.RERANK, 0)
    referee = Referee.of_prior(
        model, noise.groups.readings_of(np.concatenate(layouts)), samples, key, comm, progress
    )

    def corrected(
        rows: Iterable[int], values: Floats, thetas: Sequence[Floats]
    ) -> tuple[Floats, float]:
        found = [referee.nested(Sensing(noise, layouts[row], theta=thetas[row])) for row in rows]
        if len(found) == 1 or found[0].gap >= WIDEST_GAP:
            return values, 0.0
        return corrected_values(values, np.array([each.middle for each in found]))

    worst, thetas = zip(*(hardest(layout, theta) for layout in layouts), strict=True)
    values, tie = corrected(range(len(layouts)), np.array(worst), thetas)
    tied = np.flatnonzero(values >= values.max() - tie)
    nominal = np.array([criterion.values(layouts[row][None], noise.nominal)[0] for row in tied])
    nominal = corrected(tied, nominal, [noise.nominal] * len(layouts))[0]
    if not (winner := comm.bcast(tied[first_best(nominal)])):
        return plan
    note = (
        f"Re-ranking replaced the engine's own choice ({', '.join(design.ids)}), which it put at "
        f"{design.eig:.3f} nats."
    )
    design = record(objective, constraints, designs[winner], thetas)
    figure = figure_of(design, objective, request)
    return replace(
        plan,
        design=design,
        certificate=plan.certificate and replace(plan.certificate, figure=figure),
        assessment=assess(objective, constraints, designs[winner]),
        verified=None,
        notes=[*plan.notes, note],
    )
