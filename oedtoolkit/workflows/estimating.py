"""The time and memory that a whole plan would take, from a few of its solves."""

import time

from oedtoolkit.core.errors import counted
from oedtoolkit.core.model import Model
from oedtoolkit.core.progress import duration
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import step
from oedtoolkit.core.results.checks import Check
from oedtoolkit.design.study.maps import FINE_SAMPLES
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS
from oedtoolkit.inference.studies.linearize import TOLERANCE, Sampler, needs_one_sample
from oedtoolkit.parallel.memory import allowance, gibibytes, peak
from oedtoolkit.workflows.overruling import OVERRULING_DRAWS

# Verifying the built-in problems takes from so few to so many forward solves.
FEWEST_SOLVES, MOST_SOLVES = 500, 25_000
# The first sample also does work that is done once. So unless it took this long, another is timed.
LONG_SECONDS = 30.0
# A search holds about so many copies of the study.
COPIES = 3


def estimates(
    model: Model, samples: int, stepped: bool, forward: float, setup: float, seed: int
) -> list[Check]:
    """For `plan` with its defaults, on just the ranks of this mesh. Collective on those.

    Args:
        stepped: Whether the readings jump, so that simulations take the place of samples.
        forward: The seconds of one draw and its forward solve.
        setup: Those that building the problem took.
    """
    comm, draw = model.prior.comm, 8 * model.sites.reading_count
    if stepped:
        samples = max(samples, OVERRULING_DRAWS)
        work, once, each, kept = counted(samples, "simulation"), 0.0, forward, samples * draw
    else:
        samples = 1 if needs_one_sample(model) else samples
        work, (once, each, kept) = counted(samples, "sample"), _linearising(model, samples, seed)
    once, each, forward = (max(comm.allgather(x)) for x in (setup + once, each, forward))
    total = once + samples * each
    least, most = (_about(total + solves * forward) for solves in (FEWEST_SOLVES, MOST_SOLVES))
    needed = max(comm.allgather(peak())) + COPIES * kept + MOST_SOLVES * draw
    allowed = min(comm.allgather(allowance()))
    memory, fits = f"about {gibibytes(needed)} a rank, and {allowed}", needed <= allowed.size
    remedy = ": ask for fewer samples or candidates, or put fewer ranks on each machine"
    return [
        Check(
            "plan's time",
            f"about {_about(total)} for {work} of {each:.2g} s; {least} to {most} if verified",
            True,
        ),
        Check("plan's memory", memory + remedy * (not fits), fits),
    ]


def _linearising(model: Model, samples: int, seed: int) -> tuple[float, float, int]:
    """The seconds that are spent once, those of each sample, and the bytes of all the samples."""
    marks = [time.perf_counter()]
    with step("timing a sample"):
        sampler = Sampler(model, TOLERANCE, MOST_ITERATIONS, None, exact=needs_one_sample(model))
        model.prior.variance()  # Some priors leave this until a sample needs it.
        marks.append(time.perf_counter())
        for sample in range(min(samples, 2)):
            blocks = sampler.blocks(Key(seed, Stream.CHECK, sample), "prior")
            marks.append(time.perf_counter())
            if model.prior.comm.bcast(marks[-1] - marks[-2]) > LONG_SECONDS:
                break
    each = marks[-1] - marks[-2]
    kept = sum(
        block.nbytes * (min(samples, FINE_SAMPLES) if name.startswith("field_") else samples)
        for name, block in blocks.items()
    )
    return max(marks[2] - marks[0] - each, 0.0), each, kept


def _about(seconds: float) -> str:
    return duration(max(seconds, 1))
