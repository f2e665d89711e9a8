"""Draws from the prior and their solutions, as a dataset."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oedtoolkit.core.arrays import whole_number
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.reporting import reports
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.recording import Recorder
from oedtoolkit.io.checkpoints import Checkpoint
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.sharing import share_samples
from oedtoolkit.workflows.outputs import Output

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


@reports
def simulate(
    problem: Problem,
    samples: int,
    seed: int = 0,
    *,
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
        samples: How many draws.
        seed: Keys the draws, which are not those that `linearize` makes.
        points: At how many scattered points each function is recorded; they differ between
            samples and between functions. By default 40 in 1-D, 784 in 2-D and 2,000 in 3-D.
        checkpoint: A folder in which finished samples are kept, and from which the call resumes.
        out: A file to save the dataset in. Until then, the checkpoint is by default OUT.checkpoint.
        force: Whether `out` may be replaced.
        comm: By default, COMM_WORLD.
        progress: Told of each sample.
    """
    samples, seed = whole_number(samples, "samples"), whole_number(seed, "the seed", least=0)
    output = Output(out, force, comm)
    output.claim()
    recorder = Recorder(problem, points, seed)
    with output.checkpoint(lambda path: path.with_name(f"{path.name}.checkpoint")) as beside:
        folder = checkpoint or beside
        kept = Checkpoint(folder, recorder.model, recorder.settings()) if folder else None
        solver, task = problem.mesh.comm, "simulations"
        records = share_samples(
            recorder.record, samples, solver, comm, progress, task, kept, recorder.size
        )
        dataset = recorder.dataset(records, samples)
        output.write(dataset.save)
    return dataset
