"""Draws from the prior and their solutions, as a dataset."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.recording import Recorder
from oedtoolkit.io.checkpoints import Checkpoint, Outcome
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.collectives import on_root, or_world
from oedtoolkit.parallel.sharing import share_samples
from oedtoolkit.workflows.outputs import Output

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Where the number of runs is left open: the first, the most, and the most memory for them.
FIRST_RUNS, MOST_RUNS, MOST_BYTES = 512, 16_384, 2**31


@reports
def simulate(
    problem: Problem,
    samples: int | None = None,
    seed: int = 0,
    *,
    max_solves: int | None = None,
    points: int | None = None,
    checkpoint: FilePath | None = None,
    out: FilePath | None = None,
    force: bool = False,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Solve the PDE at draws from the prior. Collective on `comm`; every rank gets the dataset.

    Args:
        problem: Its mesh's communicator cuts `comm` into groups, which share the samples.
        samples: How many draws. By default they are doubled, from 512, for as long as that makes
            a trial surrogate better on held-out runs.
        seed: Keys the draws, which are not those that `linearize` makes.
        max_solves: A cap on the draws.
        points: At how many evenly spread points each function is recorded. By default 129 in 1-D,
            1,024 in 2-D and 2,048 in 3-D, and fewer for a state with many times or components.
        checkpoint: A folder in which finished samples are kept, and from which the call resumes.
        out: A file to save the dataset in. Until then, the checkpoint is by default OUT.checkpoint.
        force: Whether `out` may be replaced.
        comm: By default, COMM_WORLD.
        progress: Told of each sample.
    """
    cap = math.inf if max_solves is None else whole_number(max_solves, "max_solves")
    count = int(min(FIRST_RUNS if samples is None else whole_number(samples, "samples"), cap))
    seed = whole_number(seed, "the seed", least=0)
    output = Output(out, force, comm)
    output.claim()
    recorder = Recorder(problem, points, seed)
    with output.checkpoint(
        lambda path: path.with_name(f"{path.name}.checkpoint"), used=not checkpoint
    ) as beside:
        folder = checkpoint or beside
        kept = Checkpoint(folder, recorder.model, recorder.settings()) if folder else None
        runs = _Runs(recorder, kept, comm, progress)
        suffices = _sufficiency(seed, comm, progress) if samples is None else lambda dataset: True
        while True:
            dataset = runs.dataset(count)
            full = count == cap or 2 * count > min(MOST_RUNS, MOST_BYTES / recorder.size)
            if full or suffices(dataset):
                break
            count = int(min(2 * count, cap))
        output.write(dataset.save)
    return dataset


def _sufficiency(
    seed: int, comm: Intracomm | None, progress: Progress
) -> Callable[[Dataset], bool]:
    """Says whether a dataset, twice the size of the last, is enough. Collective."""
    from oedtoolkit.surrogate.learning_curve import LearningCurve

    world, curve = or_world(comm), LearningCurve(seed, progress)
    return lambda dataset: world.bcast(on_root(world, lambda: curve.is_flat(dataset)))


class _Runs:
    """A growing set of runs. Collective."""

    def __init__(
        self,
        recorder: Recorder,
        checkpoint: Checkpoint | None,
        comm: Intracomm | None,
        progress: Progress,
    ) -> None:
        self._recorder, self._checkpoint = recorder, checkpoint
        self._comm, self._progress = comm, progress
        self._records: list[Outcome] = []
        self._stored: dict[int, Outcome] | None = None
        self._tried = 0

    def dataset(self, count: int) -> Dataset:
        """That of the first `count` draws. Only those that are new are solved and exchanged."""
        recorder, first, solver = self._recorder, self._tried, self._recorder.model.prior.comm
        self._records += share_samples(
            lambda position: recorder.record(first + position),
            count - first,
            solver,
            self._comm,
            lambda task, done, total: self._progress(task, first + done, count),
            "simulations",
            self if self._checkpoint else None,
            # The memory guard counts the earlier runs too.
            recorder.size * count // (count - first),
            (first - len(self._records), first),
        )
        self._tried = count
        return recorder.dataset(self._records, count)

    # As a `Store`, it numbers the checkpoint's draws from the first new one.

    def resume(self) -> dict[int, Outcome]:
        assert self._checkpoint
        if self._stored is None:
            self._stored = self._checkpoint.resume()
        return {n - self._tried: x for n, x in self._stored.items() if n >= self._tried}

    def add(self, sample: int, outcome: Outcome) -> None:
        assert self._checkpoint
        self._checkpoint.add(self._tried + sample, outcome)

    def flush(self) -> None:
        assert self._checkpoint
        self._checkpoint.flush()
