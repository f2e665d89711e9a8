"""Sums over MPI ranks, and errors that reach them all."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.arrays import Floats

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def or_world(comm: Intracomm | None) -> Intracomm:
    """`comm`, or else COMM_WORLD."""
    from mpi4py import MPI

    return MPI.COMM_WORLD if comm is None else comm


def large(comm: Intracomm) -> Intracomm:
    """The same ranks, for sending Python objects of any size, whose arrays are not copied first.

    Before version 4 of MPI, which many clusters lack, a plain message holds at most 2 GB.
    """
    from mpi4py.util import pkl5

    return pkl5.Intracomm(comm)


@contextmanager
def failing_together(comm: Intracomm) -> Iterator[None]:
    """Raise on every rank what the block raises on any. Collective; the block must not be."""
    failure: Exception | None = None
    try:
        yield
    except Exception as error:
        failure = error
    raise_together(comm, failure)


def raise_together(comm: Intracomm, error: Exception | None) -> None:
    """Raise this rank's error, or else the first that another has, if any. Collective."""
    others = comm.allgather(None if error is None else _portable(error)) if comm.size > 1 else []
    for each in (error, *others):
        if each is not None:
            raise each


def _portable(error: Exception) -> Exception:
    """An error that can be sent. A user's own may not survive pickling, and then becomes text."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"another rank raised {type(error).__name__}: {error}")
    return error


def on_root[T](comm: Intracomm | None, function: Callable[[], T]) -> T | None:
    """What `function` gives on rank 0, and None elsewhere. Collective, as its errors are.

    With no `comm` there is just this process.
    """
    if comm is None:
        return function()
    with failing_together(comm):
        return function() if comm.rank == 0 else None


def summed(comm: Intracomm, partial: Floats) -> Floats:
    """The sum of an array over the ranks. Collective."""
    if comm.size == 1:
        return partial
    total = np.empty(np.shape(partial))
    comm.Allreduce(np.ascontiguousarray(partial), total)
    return total


def dot(comm: Intracomm, left: Floats, right: Floats) -> float:
    """The inner product of two vectors whose entries are shared among the ranks. Collective."""
    return float(summed(comm, left @ right))


def everywhere(comm: Intracomm, holds: bool | np.bool_) -> bool:
    """Whether something holds on every rank. Collective."""
    return bool(holds) if comm.size == 1 else all(comm.allgather(bool(holds)))


def owned_range(comm: Intracomm, count: int) -> tuple[slice, int]:
    """Where this rank's `count` entries lie among all ranks', and their total. Collective."""
    counts = comm.allgather(count)
    start = sum(counts[: comm.rank])
    return slice(start, start + count), sum(counts)
