"""What a search on a surrogate's draws needs for a goal, and for nuisances."""

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.arrays import Floats, consecutive
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Subject
from oedtoolkit.design.ensemble.labels import principal_components
from oedtoolkit.design.ensemble.members import (
    GROUP_SIZE,
    Members,
    neighbourhoods,
    unknowns_goal,
)
from oedtoolkit.surrogate.couplings.base import Coupling, Readout
from oedtoolkit.surrogate.devices import tensor

# So many groups of nuisances are made, at draws that are chosen among so many.
GROUPS, ANCHORS = 64, 2048
# Beside readings, nuisances are proposed at these distances from a draw's own, so many at each.
STEPS, PROPOSALS = (1.0, 0.3, 0.1, 0.03, 0.01), 256


def goal_values(
    coupling: Coupling, codes: Tensor, request: Request
) -> tuple[dict[Subject, slice], Floats]:
    """What each goal is about, with its own columns of the quantities (draws, ·) for them all."""
    found, known = {}, [*dict.fromkeys([*coupling.shapes, *coupling.independent])]
    smooth = [name for name, kind in coupling.kinds.items() if kind != "white noise"]
    for goal in request.goals:
        if scale := coupling.forecasts.get(goal):
            subject = Subject(goal, "forecast", scale.unit, scale.log)
            found[subject] = coupling.forecast(goal).rough(codes)
            continue
        names = [x for x in smooth if x not in request.nuisance] if goal == "variance" else [goal]
        for name in names:
            check_choice(name, [*known, *coupling.forecasts], "what the surrogate aims at")
        subject, values = unknowns_goal(goal, {x: coupling.unknown(x).rough(codes) for x in names})
        found[subject] = values
    columns = consecutive([values.shape[1] for values in found.values()])
    return dict(zip(found, columns, strict=True)), np.hstack(
        [np.empty((len(codes), 0)), *found.values()]
    )


def nuisance_groups(
    coupling: Coupling,
    latent: Tensor,
    normals: Tensor,
    readout: Readout,
    given: Observations | None,
    request: Request,
) -> Members | None:
    """Groups of readings within which only the nuisances vary, if there are any."""
    for name in request.nuisance:
        check_choice(name, coupling.kinds, "a nuisance")
    wanted = [name for name in coupling.kinds if name not in request.nuisance]
    if not request.nuisance:
        return None
    if not wanted:
        raise InputError(
            f"every unknown is a nuisance ({listing(request.nuisance)}): leave one out"
        )
    if all(name in coupling.independent for name in request.nuisance):
        entries = np.r_[tuple(coupling.independent[name] for name in request.nuisance)]
        # Groups are spread evenly along the readings' main axis, so that every mode has its share.
        some = readout.values(coupling.codes(latent[:ANCHORS], normals[:ANCHORS]))
        order = principal_components(some, 1)[:, 0].argsort()
        rows = order[ANCHORS // GROUPS // 2 :: ANCHORS // GROUPS].tolist()
        pairs = zip(latent[rows], normals[rows], strict=True)
        readings = np.array([_varied(coupling, *pair, entries, readout, given) for pair in pairs])
        return Members(readings, np.ones(readings.shape[:2]), readings[..., :0])
    if all(
        name in coupling.independent or coupling.shapes.get(name) is not None for name in wanted
    ):
        codes = coupling.codes(latent, normals)
        known = np.hstack([coupling.unknown(name).values(codes) for name in wanted])
        return neighbourhoods(readout.values(codes), known)
    raise InputError(
        f"the surrogate cannot tell {listing(request.nuisance)} from {listing(wanted)}: the "
        "nuisances, or else the other unknowns, must be short vectors. Use the problem itself"
    )


def _varied(
    coupling: Coupling,
    latent: Tensor,
    normals: Tensor,
    entries: np.ndarray,
    readout: Readout,
    given: Observations | None,
) -> Floats:
    """The readings (GROUP_SIZE, ·) of one draw, as some independent entries of it are redrawn."""

    def codes(own: Tensor) -> Tensor:
        moved = latent.repeat(len(own), 1)
        moved[:, entries] = own
        return coupling.codes(moved, normals.expand(len(own), -1))

    device, size = latent.device, len(entries)
    if given is None:
        return readout.values(codes(torch.randn(GROUP_SIZE, size, device=device)))
    # Sampling-importance-resampling. Each proposal is a Crank-Nicolson step, and the longest is
    # the prior itself.
    steps = tensor(STEPS, device)[:, None, None]
    centres = (1 - steps**2).sqrt() * latent[entries]
    own = (centres + steps * torch.randn(len(STEPS), PROPOSALS, size, device=device)).flatten(0, 1)
    densities = -(((own - centres) / steps).square() / 2 + steps.log()).sum(dim=2)
    proposed = codes(own)
    misfits = given.whitening.whitened(readout.select(given.rows).values(proposed) - given.values)
    logs = densities[0] - densities.logsumexp(dim=0) - tensor((misfits**2).sum(axis=1), device) / 2
    return readout.values(
        proposed[torch.multinomial(logs.softmax(dim=0), GROUP_SIZE, replacement=True)]
    )
