"""The solves of one job: shared among ranks, counted against a cap, and checkpointed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from oedtoolkit.core.model import Model
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.io.checkpoints import Checkpoint, Outcome, entry_of
from oedtoolkit.parallel.collectives import large, or_world
from oedtoolkit.parallel.sharing import group_count, require_memory_on_each, share_samples

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Jobs:
    """Runs batches of tasks. Collective on `comm`.

    Tasks are numbered through all the batches, and a task's result depends only on its number and
    on earlier batches. A checkpoint keeps it under a digest of all that, so a run that is started
    again replays as much as is still the same, even under another cap.

    Args:
        forward: Whether only forward solves count, and not every right-hand side.

    Attributes:
        spent: The solves so far.
        groups: How many tasks run at a time.
        is_root: Whether this is the rank that speaks.
    """

    def __init__(
        self,
        model: Model,
        comm: Intracomm | None,
        max_solves: int | None = None,
        checkpoint: Checkpoint | None = None,
        progress: Progress = silent,
        forward: bool = False,
    ) -> None:
        self._model, self._progress = model, progress
        self._comm = comm = or_world(comm)
        self.is_root = comm.rank == 0
        self._solves = lambda: model.forward_solves if forward else model.solves
        self._cap, self._checkpoint = max_solves or math.inf, checkpoint
        self._stored: dict[int, Outcome] | None = None
        self._first, self._done = 0, dict[str, int]()
        self._history, self._count, self._failed = "", 0, 0
        self.spent, self.groups = 0, group_count(model.prior.comm, comm)

    @property
    def left(self) -> float:
        """The solves that the cap still allows."""
        return max(self._cap - self.spent, 0)

    def agreed[T](self, result: T) -> T:
        """The first rank's result, since decisions must not differ by round-off."""
        return large(self._comm).bcast(result)

    def affordable(self, count: int, solves_each: float) -> int:
        """As many of `count` tasks as the cap allows."""
        return int(min(count, self.left / max(solves_each, 1)))

    def count(self, solves: int) -> None:
        """Add solves that every group made outside a task. Ranks must agree on what is spent."""
        self.spent += self._comm.bcast(solves)

    def require_memory(self, draws: int, size: int) -> None:
        """Refuse at once to keep more draws, of `size` floats each, than there is memory for."""
        require_memory_on_each(
            self._comm, 8 * size * draws, f"the {draws:,} draws that this ess takes"
        )

    def run(
        self,
        task: str,
        count: int,
        work: Callable[[int, int], Outcome],
        later: int = 0,
        size: int = 0,
        detail: object = None,
    ) -> list[Outcome]:
        """`work(position in the batch, task number)` for each of `count` tasks, on every rank.

        Args:
            later: How many more of this `task` are expected after the batch.
            size: The floats that each returns.
            detail: Anything else on which the work depends.
        """
        before, self._count = self._done.get(task, 0), count
        self._history += repr((self._first, task, size, detail))

        def counted(position: int) -> Outcome:
            solves = self._solves()
            outcome = work(position, self._first + position)
            return outcome | {"solves": np.array(self._solves() - solves)}

        def progress(task: str, done: int, total: int) -> None:
            self._progress(task, before + done, before + total + later)

        store, solver = self if self._checkpoint else None, self._model.prior.comm
        outcomes = share_samples(
            counted,
            count,
            solver,
            self._comm,
            progress,
            task,
            store,
            8 * size,
            (self._failed, self._first),
        )
        self._first, self._done[task] = self._first + count, before + count
        self.spent += int(sum(outcome["solves"] for outcome in outcomes))
        failed = count - len(outcomes)
        self._failed, self.spent = self._failed + failed, self.spent + failed
        return outcomes

    # As a `Store`, it shows the present batch its own part of the checkpoint.

    def resume(self) -> dict[int, Outcome]:
        assert self._checkpoint
        if self._stored is None:
            self._stored = self._checkpoint.resume()
        found = {n: self._stored.pop(self._key(n), None) for n in range(self._count)}
        return {position: outcome for position, outcome in found.items() if outcome}

    def add(self, sample: int, outcome: Outcome) -> None:
        assert self._checkpoint
        self._checkpoint.add(self._key(sample), outcome)

    def flush(self) -> None:
        assert self._checkpoint
        self._checkpoint.flush()

    def _key(self, position: int) -> int:
        return entry_of([self._history, position])
