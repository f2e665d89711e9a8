"""What a design is really worth."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import Indices, whole_number
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.model import Model, Specification
from oedtoolkit.core.noise import NoiseByKind, StatedNoise
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.inference.referee.goal_values import GoalValues
from oedtoolkit.inference.referee.referee import FEWEST_SAMPLES, Referee
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.records import to_json, write_json
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.plans import FILES, STUDY, VERIFICATION, Plan

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

METHODS = ("auto", "nested", "importance")


def verify(
    problem: Specification,
    design: Plan | Design | Selection,
    *,
    noise: StatedNoise | None = None,
    samples: int = 4096,
    seed: int = 0,
    method: str = "auto",
    out: FilePath | None = None,
    force: bool = False,
    inputs: dict[str, str] | None = None,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Verification:
    """Bound a design's expected information gain with real solves, on draws no engine has seen.

    If the design has another goal, that is bounded too. Collective on `comm`.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the draws.
        design: A plan, a design, or sites of your own, beside any that are installed. A design on
            other sites than the problem's, as a surrogate's may be, reads the state at its points.
        noise: By default a design's worst noise, or else the problem's. Uncertain settings take
            their nominal values.
        samples: Forward solves for nested Monte Carlo, whose lower bound cannot exceed their
            logarithm. Importance sampling spends about three times as many.
        seed: Keys the draws.
        method: "nested", "importance", or "auto" for importance sampling only where it is needed.
        out: A folder for verification.json; for a plan at its own noise, for the verified plan.
        force: Whether results that are in `out` may be replaced.
        inputs: As in `plan`. A plan that was made from other inputs says so.
        comm: By default, COMM_WORLD.
        progress: Told of each draw.
    """
    check_choice(method, METHODS, "method")
    samples = whole_number(samples, "samples", least=FEWEST_SAMPLES)
    key = Key(whole_number(seed, "the seed", least=0), Stream.VERIFY, 0)
    model, output = problem.model(), Output(out, force, comm)
    plan = design if isinstance(design, Plan) else None
    design = design.design if isinstance(design, Plan) else design
    model, chosen, at = _sensors(model, design, noise, elsewhere=not (plan and plan.study))
    made_from = plan and ((plan.study and plan.study.provenance.inputs) or plan.inputs)
    plan = plan if noise is None else None
    output.claim([*FILES, *[STUDY] * bool(plan.study)] if plan else [VERIFICATION])
    goal = design.goal if isinstance(design, Design) else None
    stated = at(design.worst_noise if isinstance(design, Design) else None)
    values = GoalValues(model, goal) if goal else None
    referee = Referee(model, chosen, samples, key, comm, progress, values)
    nested = referee.nested(chosen, stated)
    gain, resolved, used = nested.range(), nested.resolved, "nested"
    goal_noise = at(goal.noise) if goal else stated
    variance = referee.nested_variance(chosen, goal_noise).range() if goal else None
    if method == "importance" or (method == "auto" and not resolved):
        inner = max(16, math.isqrt(samples) // 4)
        outer = max(128, samples // inner)
        gains, variances = referee.importance(chosen, stated, outer, inner)
        gain, resolved, used = gain.within(gains.range()), resolved or gains.resolved, "importance"
        if variance is not None:
            if to_json(goal_noise) != to_json(stated):
                variances = referee.importance(chosen, goal_noise, outer, inner)[1]
            variance = variance.within(variances.range())
    found = Verification(*gain, resolved, used, referee.solves, variance and variance.root())
    found = replace(found, goal_label=goal.label) if goal else found
    if noise is not None or not isinstance(design, Design):
        found = replace(found, noise_label="nominal noise" if noise is None else "the given noise")
    if not isinstance(design, Design) and model.sites.terms.installed.any():
        found = replace(
            found, remarks=["The gain includes that of the sensors that are installed."]
        )
    if (
        made_from
        and inputs
        and (changed := [x for x in inputs.items() if x not in made_from.items()])
    ):
        described = "; ".join(f"{name}: {text}" for name, text in changed)
        remark = f"It was verified on other inputs than it was designed from ({described})."
        found = replace(found, remarks=[remark])
    if plan:
        output.write(replace(plan, verified=found).save)
    else:
        output.write(lambda folder: write_json(folder / VERIFICATION, found))
    return found


def obstacle(design: Design) -> str | None:
    """Why `verify` cannot bound a design's gain, if it cannot."""
    if design.given:
        return "real solves bound only the gain over the prior, not over readings in hand"
    if design.nuisance:
        return "real solves bound only the gain about all unknowns, with no nuisances"
    return None


def _sensors(
    model: Model, design: Design | Selection, noise: StatedNoise | None, elsewhere: bool
) -> tuple[Model, Indices, Callable[[NoiseByKind | None], NoiseByKind]]:
    """A model that reads the design's sensors, and their places among its sites.

    The last result takes a noise on the design's own candidates, applies `noise`, and gives that
    on the model's sites. With `elsewhere`, a design may be at other sites than the model's.
    """
    if not isinstance(design, Design):
        allowed = Constraints(model.sites.with_noise(noise), layout=design)
        chosen = np.append(allowed.installed, allowed.layout if allowed.layout is not None else [])
        return model, chosen, lambda own: allowed.sites.noise or {}
    if reason := obstacle(design):
        raise InputError(f"this design cannot be verified: {reason}")
    members = [*design.indices, *design.installed]
    sensors = design.sites.select(members)
    places = model.sites.own(sensors)
    # Away from the candidates, only point values of the state have a known meaning.
    if places is None and elsewhere and set(model.sites.kinds) == set(model.state_kinds):
        model, places = model.reading(sensors), as_indices(range(len(sensors)))
    fits = places is not None and len(set(sensors.kinds)) <= len(set(model.sites.kinds))
    if places is None or not fits or (model.sites.widths[places] != sensors.widths).any():
        raise InputError("this design was made for other sites or sensors than the problem's")

    def at(own: NoiseByKind | None) -> NoiseByKind:
        stated = design.sites.with_noise(own).with_noise(noise).select(members)
        return model.sites.with_noise_of(stated, places).noise or {}

    return model, np.asarray(places), at
