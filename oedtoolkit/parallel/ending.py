"""Ending a whole MPI job when any of its ranks fails, so that the others never wait for ever."""

from __future__ import annotations

import sys
import time
import traceback
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# How long a failed rank waits for the others to fail too, before it ends the job alone.
GRACE_SECONDS = 3.0


def report_failure(world: Intracomm | None, message: str) -> None:
    """Print why this rank is about to exit, once for the job. Aborts unless all ranks call it."""
    together = world is None or _all_arrive(world)
    if world is None or world.rank == 0 or not together:
        print(message, file=sys.stderr, flush=True)
    if world is not None and not together:
        time.sleep(0.2)  # Let mpiexec forward the message; an abort discards pending output.
        world.Abort(1)


def end_job_on_uncaught_errors(world: Intracomm) -> None:
    """On several ranks, send uncaught errors to `report_failure`, unless a custom hook is set."""

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        report_failure(world, "".join(traceback.format_exception(error)))

    if world.size > 1 and sys.excepthook is sys.__excepthook__:
        sys.excepthook = hook


def _all_arrive(world: Intracomm) -> bool:
    # Lower ranks time out first, so only one of several failed ranks prints its error.
    deadline = time.monotonic() + GRACE_SECONDS + min(0.5 * world.rank, 5.0)
    arrival = world.Ibarrier()
    while not arrival.test()[0]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
