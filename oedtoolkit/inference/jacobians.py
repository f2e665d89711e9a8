"""Dense Jacobians, by whichever of adjoint and tangent solves are fewer."""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.parallel.collectives import owned_range

# Blocks of this many vectors solve about as fast as wider ones, and stay in cache.
BLOCK = 16


def in_blocks(act: Callable[[Floats], Floats], vectors: Floats) -> Floats:
    """Apply `act` to many vectors (k, ·), a few at a time."""
    first = act(vectors[:BLOCK])
    if len(vectors) <= BLOCK:
        return first
    results = np.empty((len(vectors), first.shape[1]))
    results[:BLOCK] = first
    for start in range(BLOCK, len(vectors), BLOCK):
        results[start : start + BLOCK] = act(vectors[start : start + BLOCK])
    return results


def weighted_jacobian(point: Linearization, prior: Gaussian, weights: Floats) -> Floats:
    """This rank's columns of W J, (k, n), for weights W (k, readings). Collective."""
    mine, size = owned_range(prior.comm, len(prior.mean))
    if size < len(weights):
        return weights @ in_blocks(point.jacobian, np.eye(size)[:, mine])[mine].T
    return in_blocks(point.transpose, weights)


def jacobian_rows(point: Linearization, prior: Gaussian, rows: Indices) -> Floats:
    """This rank's columns of some rows of J. Collective."""
    picks = rows[:, None] == np.arange(len(point.readings))
    return weighted_jacobian(point, prior, picks.astype(np.float64))


def whitened_jacobian(point: Linearization, prior: Gaussian, whitening: Whitening) -> Floats:
    """This rank's columns of L⁻¹J, for the sites that were read. Collective."""
    return weighted_jacobian(point, prior, whitening.transpose(np.eye(len(whitening.rows))))
