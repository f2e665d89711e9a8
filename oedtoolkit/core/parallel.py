"""How work is shared among MPI ranks, and how an error on one reaches them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@contextmanager
def failing_together(comm: Intracomm) -> Iterator[None]:
    """Raise on every rank what the block raises on any. Collective; the block must not be."""
    failure: Exception | None = None
    try:
        yield
    except Exception as error:
        failure = error
    if comm.size > 1:
        failures = [error for error in comm.allgather(failure) if error is not None]
        failure = failure or next(iter(failures), None)
    if failure is not None:
        raise failure


def on_root[T](comm: Intracomm, function: Callable[[], T]) -> T | None:
    """What `function` gives on rank 0, and None elsewhere. Collective, as its errors are."""
    with failing_together(comm):
        return function() if comm.rank == 0 else None
