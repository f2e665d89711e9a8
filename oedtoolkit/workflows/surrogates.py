"""A surrogate as an engine: what a search runs on, and a guide for sampling by real solves."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.model import Model, VectorUnknown
from oedtoolkit.core.observations import Given, Observations, observed
from oedtoolkit.core.progress import Progress
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.ensemble.members import Ensemble
from oedtoolkit.inference.sampling.guide import Guide
from oedtoolkit.io.dataset import KNOTS
from oedtoolkit.parallel.collectives import large, on_root, or_world

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from oedtoolkit.surrogate.model import Surrogate

GUIDING_DRAWS = 2048


def drawn_ensemble(
    surrogate: Surrogate,
    request: Request,
    sites: Sites | None,
    given: Given | None,
    allow_misfit: bool,
) -> tuple[Ensemble, Posterior | None]:
    """Draws at its sensors on which to search, and any posterior that they are from.

    The request's noise is in the ensemble's sites.
    """
    if request.criterion not in (None, "eig") or request.rivals:
        raise InputError("a surrogate serves no other criterion, and no rival")
    sensors = surrogate.sensors(sites, request.noise)
    if given is None:
        return surrogate.ensemble(sensors, request), None
    # A surrogate's readings need not be at its candidates.
    read = sensors
    if isinstance(given, Observations) and (sensors.match(given.sites) < 0).any():
        read = surrogate.sensors(given.sites, request.noise)
        named_too = np.isin(sensors.ids, read.ids) & given.candidates.named
        sensors = sensors.marked(forbidden=sensors.terms.forbidden | named_too)
    posterior = surrogate.condition(
        observed(read, given), seed=request.seed, allow_misfit=allow_misfit
    )
    return posterior.ensemble(sensors, request), posterior


def own_ensemble(
    surrogate: Surrogate | None,
    request: Request,
    sites: Sites,
    read: Observations | None,
    comm: Intracomm | None,
) -> Ensemble:
    """As `drawn_ensemble`, at a problem's sites. Collective; the first rank's surrogate draws."""

    def drawn() -> Ensemble:
        assert surrogate
        if read is None:
            return surrogate.ensemble(sites, request)
        posterior = surrogate.condition(read, seed=request.seed, allow_misfit=True)
        return posterior.ensemble(None, request)

    world = or_world(comm)
    ensemble = large(world).bcast(on_root(world, drawn))
    return replace(ensemble, sites=sites, given=read and read.among(sites))


def affordable_runs(samples: int | None, max_solves: int | None, share: float) -> int | None:
    """That share of any cap on solves. Too few runs to train on are refused."""
    from oedtoolkit.surrogate.training import FEWEST_RUNS

    if samples is not None and samples < FEWEST_RUNS:
        raise InputError(f"a surrogate needs at least {FEWEST_RUNS} samples, not {samples}")
    if max_solves is not None and share * max_solves < FEWEST_RUNS:
        least = round(FEWEST_RUNS / share)
        raise InputError(f"a surrogate needs a max_solves of at least {least}, not {max_solves}")
    return max_solves and int(share * max_solves)


def trained_on(
    problem: Any,
    samples: int | None,
    max_solves: int | None,
    seed: int,
    checkpoint: Path | None,
    comm: Intracomm | None,
    progress: Progress,
) -> tuple[Surrogate | None, int]:
    """A surrogate of new runs, on the first rank; and how many there were. Collective."""
    from oedtoolkit.surrogate.training import train
    from oedtoolkit.workflows.simulating import simulate

    folder = checkpoint and checkpoint / "runs"
    dataset = simulate(
        problem,
        samples,
        seed,
        max_solves=max_solves,
        checkpoint=folder,
        comm=comm,
        progress=progress,
    )
    # A job that is resumed with more runs, or fewer, trains afresh.
    kept = checkpoint and checkpoint / f"part-training-{len(dataset)}.safetensors"
    surrogate = on_root(
        or_world(comm), lambda: train(dataset, checkpoint=kept, seed=seed, progress=progress)
    )
    return surrogate, len(dataset) + dataset.failed


def require_fit(surrogate: Surrogate, model: Model) -> None:
    """Refuse a surrogate that plainly is not one of this model. Not collective."""
    if not hasattr(surrogate, "condition"):
        raise InputError(f"surrogate= takes a Surrogate, not a {type(surrogate).__name__}")
    if not _serves(surrogate, model):
        raise InputError(
            "the surrogate's runs had other sensors than this problem's, and elsewhere it serves "
            "only point values of the state: train one on this problem"
        )


def _serves(surrogate: Surrogate, model: Model) -> bool:
    """Sensors of the state can be anywhere, but others must be those that were simulated."""
    sites, reads_state = model.sites, set(model.point_kinds) == set(model.sites.kinds)
    places = surrogate.sites.own(sites) if surrogate.sites else None
    if places is None:
        return reads_state and surrogate.sensors(sites).schedule.same_as(sites.schedule)
    if reads_state != surrogate.reads_state:
        return False
    sensors, known = surrogate.sensors(sites), surrogate.sensor_fingerprints
    if known and not reads_state and [known[x] for x in places] != model.sensor_fingerprints():
        return False
    return sensors.kinds == sites.kinds and sensors.schedule.same_as(sites.schedule)


def guide_for(surrogate: Surrogate, model: Model, read: Observations, seed: int) -> Guide | None:
    """The surrogate's posterior, as draws of z. None if it has none to offer."""
    require_fit(surrogate, model)
    try:
        # Real solves judge the readings.
        draws = surrogate.condition(read, seed=seed, allow_misfit=True).sample(GUIDING_DRAWS, seed)
    except ConvergenceError:
        return None
    prior, coupling = model.prior, surrogate.coupling
    recorded_fields = [name for name in prior.fields if coupling.shapes.get(name, ()) is None]
    normals = {
        name: _normals(vector, values)
        for name, vector in prior.vectors.items()
        if name in coupling.independent or coupling.shapes.get(name) is not None
        if (values := coupling.unknown(name).values(draws.codes)).shape[1] == vector.size
    }
    if not normals and not recorded_fields:
        return None
    dim = model.pictured.vertices.shape[1]
    fields = {
        name: coupling.unknown(name, nodes[:, :dim])
        for name in recorded_fields
        if len(nodes := prior.fields[name].nodes)
    }

    def parameters(rows: Indices) -> Floats:
        # What the surrogate did not record is drawn from the prior.
        block = prior.mean + prior.deviations([Key(seed, Stream.GUIDE, row) for row in rows])
        for name, own in normals.items():
            entries = prior.vectors[name].entries
            block[:, entries] = prior.vectors[name].directions(own[rows])[:, entries]
        for name, numbers in fields.items():
            values, own = numbers.values(draws.codes[rows]), block[:, prior.fields[name].entries]
            if values.shape == own.shape:
                own[:] = np.where(np.isnan(values), own, values)
        return block

    return Guide(surrogate.fingerprint, len(draws), parameters)


def _normals(vector: VectorUnknown, values: Floats) -> Floats:
    """The standard normals behind a vector's values, (n, size)."""
    curves = vector.transform(np.outer(KNOTS, np.ones(vector.size)))
    pairs = zip(values.T, curves.T, strict=True)
    return np.column_stack([np.interp(own, curve, KNOTS) for own, curve in pairs])
