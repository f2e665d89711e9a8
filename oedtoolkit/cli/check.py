"""`oed check`."""

from oedtoolkit.cli import options
from oedtoolkit.cli.problems import build_problem
from oedtoolkit.cli.terminal import job, show_table
from oedtoolkit.core.errors import OEDError, listing


def check(
    problem: options.ProblemName, seed: options.Seed = 0, settings: options.Settings = None
) -> None:
    """Test a problem before a long run."""
    with job():
        built = build_problem(problem, settings, ranks_per_solve=None)
        from oedtoolkit.workflows.checking import check as run_checks

        checks = run_checks(built, seed)
        rows = [("ok" if passed else "FAILED", name, finding) for name, finding, passed in checks]
        show_table(["", "check", "finding"], rows)
        if failed := [each.name for each in checks if not each.passed]:
            raise OEDError(f"these checks failed: {listing(failed)}")
