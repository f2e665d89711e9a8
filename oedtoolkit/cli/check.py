"""`oed check`."""

import time
from typing import Annotated

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.errors import OEDError, listing

_SAMPLES = options.option(
    options.ENGINE, "The prior draws of the plan to estimate.", min=1, show_default="128"
)


def check(
    problem: options.ProblemName,
    seed: options.Seed = 0,
    settings: options.Settings = None,
    samples: Annotated[int | None, _SAMPLES] = None,
) -> None:
    """Test a problem before a long run, and estimate that run's time and memory."""
    with job():
        with progress():
            started = time.perf_counter()
            built = build_problem(problem, settings, ranks_per_solve=None)
            setup = time.perf_counter() - started
            checks = oed.check(built, seed, samples=samples, setup_seconds=setup)
        show(checks)
        if failed := [each.name for each in checks if not each.passed]:
            raise OEDError(f"these checks failed: {listing(failed)}")
