"""Choices among the entries of a field that do not depend on how ranks share them."""

from collections.abc import Callable

import numpy as np
from mpi4py.MPI import Intracomm

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.reporting import Tally
from oedtoolkit.parallel.collectives import owned_range

# So many entries are solved for at a time.
UNITS = 32

type Picked = list[int]
"""One entry: its index on the rank that owns it, and nothing on the others."""
type Exact = Callable[[list[Picked]], Floats]
"""Gives the exact variances of some entries on every rank, for a solve each."""


def highest(comm: Intracomm, scores: Floats) -> tuple[int, Picked]:
    """The owner of the entry with the highest score of all, and that entry. Collective."""
    owner = int(np.argmax(comm.allgather(scores.max(initial=-np.inf))))
    return owner, [int(scores.argmax())] if comm.rank == owner else []


def at_entries(
    comm: Intracomm, entries: Indices, size: int, variances: Callable[[Floats], Floats]
) -> Floats:
    """The exact variances of some of this rank's `size` entries, for a solve each. Collective.

    Args:
        variances: Gives those of a block of unit vectors, on every rank.
    """
    mine, count = owned_range(comm, len(entries))
    turns, tally = np.arange(count)[mine], Tally("exact variances", count)
    found = np.empty(len(entries))
    for first in range(0, count, UNITS):
        here = (first <= turns) & (turns < first + UNITS)
        units = np.zeros((min(UNITS, count - first), size))
        units[turns[here] - first, entries[here]] = 1.0
        found[here] = variances(units)[turns[here] - first]
        tally.add(len(units))
    return found


def scattered(points: Floats) -> Floats:
    """A number in [0, 1) for each point (n, dim), which looks random but depends only on it."""
    return (0.3 + 997 * points @ np.sqrt([2, 3, 5])[: points.shape[1]]) % 1
