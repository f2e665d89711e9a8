"""The width and the cost of default ranges, and `oed design` beside that of release 0.1.0."""

from functools import partial
from pathlib import Path

from commands import command_seconds
from harness import ROOT, Report, released, timed

import oedtoolkit as oed

# Each problem, its budget, and what else is asked.
CASES = {
    "`subsurface`": (oed.problems.subsurface, 8, {}),
    "`bvp`": (oed.problems.bvp, 4, {}),
    "`darcy`": (oed.problems.darcy, 8, {}),
    "`source`": (oed.problems.source, 4, {}),
    "`plume`": (oed.problems.plume, 10, {}),
    "`pumping`": (oed.problems.pumping, 4, {}),
    "`darcy`, goal `a`": (oed.problems.darcy, 8, {"goal": "a"}),
    "`subsurface`, goal `m`": (oed.problems.subsurface, 8, {"goal": "m"}),
    "`subsurface`, σ = 0.01": (oed.problems.subsurface, 8, {"noise": oed.Noise(0.01)}),
}


def side_by_side(report: Report) -> None:
    """Each command runs twice, as the first may compile."""
    with released() as folder:
        command = ("design", "subsurface", "--out", Path(folder, "plan"), "--force")
        before, now = (command_seconds(*command, repeats=2, cwd=x)[1] for x in (folder, ROOT))
    report.targets("`oed design subsurface`, in CPU seconds")
    report.note("Release 0.1.0", before, " s")
    report.note("Now", now, " s")
    report.at_most("Share of the release's time", 0.5, now / before)


def main() -> None:
    report = Report(__file__)
    side_by_side(report)
    columns = ("Range", "Width, of at most 6% or 20% for a goal", "Method", "Solves", "CPU seconds")
    report.table("`oed.plan` with its defaults", "Problem", *columns)
    for name, (build, budget, asked) in CASES.items():
        seconds, plan = timed(partial(oed.plan, build(), budget, **asked))
        found, how = plan.verified, plan.verified.method + ", overruled" * plan.overruled
        width = found.headline.upper / found.headline.lower - 1
        report.row(name, found.figure, f"{width:.1%}", how, f"{found.solves:,}", f"{seconds:.0f}")


if __name__ == "__main__":
    main()
