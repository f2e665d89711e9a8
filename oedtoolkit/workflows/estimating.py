"""The time and memory that a whole plan would take, from a few of its solves."""

import time

from oedtoolkit.core.errors import counted
from oedtoolkit.core.model import Model
from oedtoolkit.core.progress import duration
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import step
from oedtoolkit.core.results.checks import Check
from oedtoolkit.inference.laplace.map_point import MOST_ITERATIONS
from oedtoolkit.inference.referee.referee import COPIES
from oedtoolkit.inference.studies.footprint import REMEDY, footprint
from oedtoolkit.inference.studies.linearize import TOLERANCE, Sampler, needs_one_sample
from oedtoolkit.parallel.collectives import everywhere
from oedtoolkit.parallel.memory import allowance, gibibytes, in_use, peak
from oedtoolkit.workflows.overruling import OVERRULING_DRAWS

# Verifying the built-in problems takes from so few to so many forward solves.
FEWEST_SOLVES, MOST_SOLVES = 500, 25_000
# The first sample also does work that is done once. So unless it took this long, another is timed.
LONG_SECONDS = 30.0


def estimates(
    model: Model, samples: int, stepped: bool, forward: float, setup: float, seed: int
) -> list[Check]:
    """For `plan` with its defaults, on just the ranks of this mesh. Collective on those.

    Args:
        stepped: Whether the readings jump, so that simulations take the place of samples.
        forward: The seconds of one draw and its forward solve.
        setup: Those that building the problem took.
    """
    comm = model.prior.comm
    if stepped:
        samples = max(samples, OVERRULING_DRAWS)
        work, once, each = counted(samples, "simulation"), 0.0, forward
        needed, held = 8 * COPIES * samples * model.sites.reading_count, 0
    else:
        samples = 1 if needs_one_sample(model) else samples
        work, (once, each, needed) = counted(samples, "sample"), _linearising(model, samples, seed)
        held = in_use()
    once, each, forward = (max(comm.allgather(x)) for x in (setup + once, each, forward))
    total = once + samples * each
    least, most = (_about(total + solves * forward) for solves in (FEWEST_SOLVES, MOST_SOLVES))
    verified = f"about {least}" if least == most else f"{least} to {most}"
    timing = f"about {_about(total)} for {work} of {each:.2g} s; {verified} if verified"
    fits = everywhere(comm, allowance().admits(needed, held))
    used, allowed = (
        max(comm.allgather(max(needed + held, peak()))),
        min(comm.allgather(allowance())),
    )
    memory = f"about {gibibytes(used)} a rank, and {allowed}"
    return [
        Check("plan's time", timing, True),
        Check("plan's memory", memory if fits else f"{memory}: {REMEDY}", fits),
    ]


def _linearising(model: Model, samples: int, seed: int) -> tuple[float, float, int]:
    """The seconds that are spent once, those of each sample, and the bytes that a study takes."""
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
    return max(marks[2] - marks[0] - each, 0.0), each, footprint(blocks, samples)


def _about(seconds: float) -> str:
    return duration(max(seconds, 1))
