"""Draws from the prior and their solutions, as a dataset."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.recording import SAMPLE, Recorder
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
    with output.checkpoint(lambda path: path.with_name(f"{path.name}.checkpoint")) as beside:
        folder = checkpoint or beside
        kept = _Records(Checkpoint(folder, recorder.model, recorder.settings()) if folder else None)
        suffices = _sufficiency(seed, comm, progress) if samples is None else lambda dataset: True
        while True:
            records = share_samples(
                recorder.record,
                count,
                problem.mesh.comm,
                comm,
                progress,
                "simulations",
                kept,
                recorder.size,
            )
            dataset = recorder.dataset(records, count)
            full = count == cap or 2 * count > min(MOST_RUNS, MOST_BYTES / recorder.size)
            if full or suffices(dataset):
                break
            kept.earlier = {int(record[SAMPLE]): record for record in records}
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


class _Records:
    """A `Store` of the records of earlier batches, in front of any checkpoint."""

    def __init__(self, checkpoint: Checkpoint | None) -> None:
        self._checkpoint, self.earlier = checkpoint, dict[int, Outcome]()

    def resume(self) -> dict[int, Outcome]:
        return (self._checkpoint.resume() if self._checkpoint else {}) | self.earlier

    def add(self, sample: int, outcome: Outcome) -> None:
        if self._checkpoint:
            self._checkpoint.add(sample, outcome)

    def flush(self) -> None:
        if self._checkpoint:
            self._checkpoint.flush()
