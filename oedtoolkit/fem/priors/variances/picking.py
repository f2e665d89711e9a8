"""Choices among the entries of a field that do not depend on how ranks share them."""

from collections.abc import Callable

import numpy as np
from mpi4py.MPI import Intracomm

from oedtoolkit.core.arrays import Floats

type Picked = list[int]
"""One entry: its index on the rank that owns it, and nothing on the others."""
type Exact = Callable[[list[Picked]], Floats]
"""Gives the exact variances of some entries on every rank, for a solve each."""


def highest(comm: Intracomm, scores: Floats) -> tuple[int, Picked]:
    """The owner of the entry with the highest score of all, and that entry. Collective."""
    owner = int(np.argmax(comm.allgather(scores.max(initial=-np.inf))))
    return owner, [int(scores.argmax())] if comm.rank == owner else []


def scattered(points: Floats) -> Floats:
    """A number in [0, 1) for each point (n, dim), which looks random but depends only on it."""
    return (0.3 + 997 * points @ np.sqrt([2, 3, 5])[: points.shape[1]]) % 1
