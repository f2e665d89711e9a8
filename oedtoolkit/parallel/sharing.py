"""Independent samples, shared among groups of ranks that each solve one PDE at a time."""

from __future__ import annotations

import sys
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, Self

from scipy.special import bdtrc
from threadpoolctl import ThreadpoolController

from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.model import Gaussian, Linearization, Model
from oedtoolkit.core.progress import Progress
from oedtoolkit.core.randomness import Key
from oedtoolkit.parallel.collectives import (
    failing_together,
    large,
    on_root,
    or_world,
    raise_together,
)
from oedtoolkit.parallel.memory import require_memory

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Leaving draws out changes the prior, so only this share of them may fail.
MOST_FAILED = 0.02
# A count of failures is refused if that share would reach it by less than this chance.
SIGNIFICANCE = 1e-3


class FailedDraw(ConvergenceError):
    """A draw from the prior at which the PDE has no solution that could be found."""


class Store(Protocol):
    """Where finished samples are kept, such as a checkpoint."""

    def resume(self) -> dict[int, Any]: ...

    def add(self, sample: int, outcome: Any) -> None: ...

    def flush(self) -> None: ...


def solved_draw(model: Model, key: Key, law: Gaussian | None = None) -> Linearization:
    """The model solved at one draw from its prior, or from another law. Collective on the mesh."""
    law = law or model.prior
    with failing_draw(key):
        return model.at(law.mean + law.deviations([key])[0])


@contextmanager
def failing_draw(key: Key) -> Iterator[None]:
    """Where a draw's PDE is solved. A run may go on later, and fail, when a forecast needs it."""
    try:
        yield
    except FailedDraw:
        raise
    except ConvergenceError as error:
        raise FailedDraw(f"at draw {key.sample}, {error}") from error


def share_samples[T](
    work: Callable[[int], T],
    samples: int,
    solver: Intracomm,
    comm: Intracomm | None,
    progress: Progress,
    task: str,
    checkpoint: Store | None = None,
    bytes_each: int = 0,
    before: tuple[int, int] = (0, 0),
) -> list[T]:
    """`work(sample)` for each sample that did not fail, in order, on every rank. Collective.

    Args:
        work: Collective on `solver`, with the same result on all its ranks. It may raise
            FailedDraw. Any other error stops every group after its current sample.
        samples: How many there are.
        solver: The ranks that share this rank's mesh.
        comm: All the ranks; None means COMM_WORLD.
        progress: Told how far this rank's group has come, scaled to the whole.
        task: The name that `progress` is given.
        checkpoint: Where results, which must then be dicts of arrays, are kept and resumed from.
            Failed draws are not kept, and so are tried again.
        bytes_each: The memory that a rank needs for each sample.
        before: How many draws failed, and how many were tried, in the job's earlier batches.
    """
    with _Groups(solver, comm) as groups:
        require_memory_on_each(groups.comm, samples * (bytes_each + 100), f"{samples:,} {task}")
        earlier = _resumed(groups.comm, checkpoint, samples) if checkpoint else {}
        left = [n for n in range(samples) if n not in earlier] if earlier else range(samples)
        mine = left[groups.number :: len(groups.leaders)]
        keeper = checkpoint if solver.rank == 0 else None
        outcomes: dict[int, Any] = {}
        failed, error, allowed = 0, None, _failures_allowed(before[1] + samples) - before[0]
        with failing_together(groups.comm):
            progress(task, len(earlier), samples)
        # Ranks that share a machine would each start a thread for every core.
        shared = groups.comm.size > 1
        with _thread_pools(len(sys.modules)).limit(limits=1) if shared else nullcontext():
            for done, sample in enumerate(mine, 1):
                try:
                    outcomes[sample] = _attempt(work, sample)
                    failed += isinstance(outcomes[sample], str)
                    if keeper and not isinstance(outcomes[sample], str):
                        keeper.add(sample, outcomes[sample])
                    if keeper and done == len(mine):
                        keeper.flush()
                    progress(task, len(earlier) + done * len(left) // len(mine), samples)
                except Exception as raised:
                    error = raised
                if groups.stop(wanted=error is not None or failed > allowed):
                    break
        outcomes = groups.collect(outcomes, error) | earlier
    return _successes([outcomes[sample] for sample in sorted(outcomes)], allowed, before)


def group_count(solver: Intracomm, comm: Intracomm) -> int:
    """How many PDEs `comm` solves at a time, where `solver` shares this rank's mesh. Collective."""
    with _Groups(solver, comm) as groups:
        return len(groups.leaders)


def require_memory_on_each(comm: Intracomm, each_rank: int, what: str) -> None:
    """Refuse results of so many bytes that the ranks of one machine could not all hold them."""
    from mpi4py import MPI

    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    ranks = machine.size
    machine.Free()
    with failing_together(comm):
        remedy = "ask for fewer, or run fewer ranks on each machine, as each holds them all"
        require_memory(each_rank, what, remedy, ranks)


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """Finding them takes 10 ms, so it is repeated only when an import may have brought another."""
    return ThreadpoolController()


def _resumed(comm: Intracomm, checkpoint: Store, samples: int) -> dict[int, Any]:
    """The outcomes of the first `samples`, as far as they are kept."""
    stored = on_root(comm, checkpoint.resume) or {}
    return large(comm).bcast({sample: x for sample, x in stored.items() if sample < samples})


def _attempt[T](work: Callable[[int], T], sample: int) -> T | str:
    try:
        return work(sample)
    except FailedDraw as failure:
        return str(failure)


def _failures_allowed(samples: int) -> int:
    """As many as could be chance, short of all."""
    counts = range(samples - 1)
    return bisect(counts, -SIGNIFICANCE, key=lambda count: -bdtrc(count, samples, MOST_FAILED))


def _successes[T](outcomes: list[T | str], allowed: int, before: tuple[int, int]) -> list[T]:
    failures = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if len(failures) > allowed:
        raise ConvergenceError(
            f"the PDE failed at {before[0] + len(failures)} of the {before[1] + len(outcomes)} "
            f"draws tried, and more than {MOST_FAILED:.0%} of them cannot be left out without "
            f"changing the prior. One failure: {failures[0]}\nIf only some draws fail, narrow the "
            "prior, or give a better initial_guess"
        )
    return [outcome for outcome in outcomes if not isinstance(outcome, str)]


class _Groups:
    """The groups into which the mesh's communicator cuts `comm`."""

    def __init__(self, solver: Intracomm, comm: Intracomm | None) -> None:
        from mpi4py import MPI

        comm = or_world(comm)
        members = solver.group.Translate_ranks(range(solver.size), comm.group)
        if any(comm.allgather(MPI.UNDEFINED in members)):
            raise InputError("comm must hold every rank that the mesh is distributed over")
        # A private copy keeps the stop messages apart from the user's own.
        self.comm, self._solver = comm.Dup(), solver
        self.leaders = sorted(set(comm.allgather(members[0])))
        self.number = self.leaders.index(members[0])
        self._sent: list[MPI.Request] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.comm.Free()

    def stop(self, wanted: bool) -> bool:
        """Whether this group should stop, because it wants to or another has."""
        if self._solver.rank == 0:
            if wanted:
                self._sent = [self.comm.isend(None, leader) for leader in self.leaders]
            wanted = wanted or self.comm.iprobe()
        return self._solver.bcast(wanted) if self._solver.size > 1 else wanted

    def collect[T](self, outcomes: dict[int, T], error: Exception | None) -> dict[int, T]:
        """Every group's outcomes, or the first error."""
        for rank, sent in enumerate(self.comm.allgather(bool(self._sent))):
            if sent and self._solver.rank == 0:
                self.comm.recv(source=rank)
        for request in self._sent:
            request.wait()
        raise_together(self.comm, error)
        if len(self.leaders) > 1:
            mine = dict(outcomes)
            for leader in self.leaders:
                outcomes.update(large(self.comm).bcast(mine, root=leader))
        return outcomes
