"""Taylor tests and identities that a forward map's derivatives must pass."""

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Model
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import Tally
from oedtoolkit.core.results.checks import Check
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.parallel.collectives import dot, summed

STEPS = 0.03 * 0.5 ** np.arange(8)
LEAST_ORDER = 1.8
LARGEST_MISMATCH = 1e-6
# Taylor remainders below this fraction of the values are round-off, as they are for a linear map.
ROUND_OFF = 1e-9


def check_derivatives(model: Model, std: Floats, seed: int = 0) -> list[Check]:
    """Test J, Jᵀ and the Hessian in random directions, near the prior mean. Collective.

    Args:
        std: A scale for each reading, (readings,), so that none dominates the norms.
        seed: Seeds the point and the directions.
    """
    prior, comm = model.prior, model.prior.comm
    keys = [Key(seed, Stream.CHECK, sample) for sample in range(3)]
    offset, direction, other = prior.deviations(keys)
    weights = keys[0].generator("weights").standard_normal(len(std)) / std
    point = model.at(prior.mean + 0.3 * offset)
    expansion, tangent = point.expand(weights), point.jacobian(direction)
    hessian_action, other_action = expansion.hessian(np.stack([direction, other]), np.zeros_like)

    def norm(gradient: Floats) -> float:
        return np.sqrt(dot(comm, gradient, prior.covariance(gradient)))

    first, second, tally = [], [], Tally("Taylor tests", len(STEPS))
    for step in STEPS:
        moved = model.at(point.parameter + step * direction)
        first.append(np.linalg.norm((moved.readings - point.readings - step * tangent) / std))
        second.append(norm(moved.transpose(weights) - expansion.gradient - step * hessian_action))
        tally.add(1)
    sizes = np.linalg.norm(tangent / std), norm(expansion.gradient)
    # Studies take J by rows, which has short cuts of its own.
    rows, (names, times) = model.sites.readings_of(np.array([0])), model.sites.schedule.occasions
    rows = rows[model.sites.schedule.on(Occasions(names, times[:: 1 + len(times) // 8]))[rows]]
    by_rows = (summed(comm, point.rows(rows) @ direction) - tangent[rows]) / std[rows]
    return [
        _taylor(
            "Jacobian, by a Taylor test", first, np.linalg.norm(point.readings / std) + sizes[0]
        ),
        _identity(
            "adjoint identity",
            abs(float(weights @ tangent) - dot(comm, expansion.gradient, direction))
            + float(np.linalg.norm(by_rows)),
            sum(sizes),
        ),
        _taylor("Hessian, by a Taylor test", second, sizes[1]),
        _identity(
            "Hessian symmetry",
            dot(comm, hessian_action, other) - dot(comm, other_action, direction),
            norm(hessian_action) + sizes[1],
        ),
    ]


def _taylor(name: str, remainders: list[float], size: float) -> Check:
    significant = np.array([remainder for remainder in remainders if remainder > ROUND_OFF * size])
    if not np.isfinite(remainders).all():
        return Check(name, "not finite", False)
    if len(significant) < 2:
        return Check(name, "exact to round-off", True)
    order = np.median(np.log2(significant[:-1] / significant[1:])[-3:])
    return Check(name, f"order {order:.2f}, where 2 is right", bool(order >= LEAST_ORDER))


def _identity(name: str, difference: float, size: float) -> Check:
    mismatch = abs(difference) / (size or 1.0)
    return Check(name, f"relative mismatch {mismatch:.0e}", bool(mismatch <= LARGEST_MISMATCH))
