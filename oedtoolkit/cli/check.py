"""`oed check`."""

import oedtoolkit as oed
from oedtoolkit.cli import options
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.errors import OEDError, listing


def check(
    problem: options.ProblemName, seed: options.Seed = 0, settings: options.Settings = None
) -> None:
    """Test a problem before a long run."""
    with job():
        with progress():
            checks = oed.check(build_problem(problem, settings, ranks_per_solve=None), seed)
        show(checks)
        if failed := [each.name for each in checks if not each.passed]:
            raise OEDError(f"these checks failed: {listing(failed)}")
