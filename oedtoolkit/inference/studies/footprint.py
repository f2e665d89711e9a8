"""The memory that a study takes, judged by one sample. `check` and `linearize` share this rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from oedtoolkit.design.study.maps import FINE_SAMPLES
from oedtoolkit.inference.studies.goal_blocks import ZONE_FLOATS, Named
from oedtoolkit.parallel.collectives import failing_together
from oedtoolkit.parallel.memory import in_use, require_memory

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# Searching a study, or saving it, holds about so many copies.
COPIES = 3
REMEDY = "ask for fewer samples or candidates, or put fewer ranks on each machine"


def footprint(blocks: Named, samples: int, variance_samples: int | None = None) -> int:
    """The bytes for a study of so many samples, one of which has these blocks."""
    with_variances = samples if variance_samples is None else min(samples, variance_samples)

    def holders(name: str) -> float:
        if name.startswith("field_"):
            return min(with_variances, FINE_SAMPLES)
        if name.startswith("zone_"):
            return min(samples, max(ZONE_FLOATS / blocks[name].size, FINE_SAMPLES))
        return with_variances if name.startswith(("cross_gram", "coarse_")) else samples

    return COPIES * int(sum(block.nbytes * holders(name) for name, block in blocks.items()))


def within_memory(
    work: Callable[[int], Named], solver: Intracomm, samples: int, variance_samples: int | None
) -> Callable[[int], Named]:
    """`work`, which after its first sample refuses a study that will not fit. Collective."""
    # Taken now, since the samples that a checkpoint restores are part of the study.
    held, judged = in_use(), False

    def guarded(sample: int) -> Named:
        nonlocal judged
        if judged:
            return work(sample)
        before, blocks, judged = in_use(), work(sample), True
        needed = footprint(blocks, samples, variance_samples)
        with failing_together(solver):
            what = f"a study of {samples:,} samples"
            require_memory(needed, what, REMEDY, held=held + in_use() - before)
        return blocks

    return guarded
