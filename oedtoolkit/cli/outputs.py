"""Results on disk and on the screen."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oedtoolkit.cli.terminal import once, say, show_table
from oedtoolkit.core.errors import InputError

if TYPE_CHECKING:
    from oedtoolkit.core.geometry.simplices import Simplices
    from oedtoolkit.core.results.design import Design
    from oedtoolkit.core.results.verification import Verification
    from oedtoolkit.core.sites import Sites
    from oedtoolkit.design.planning import Plan

DESIGN_FILES = ("design.json", "design.csv", "design.png")
PLAN_FILES = (*DESIGN_FILES, "report.html")


def claim(paths: Iterable[Path], force: bool) -> None:
    """Before any work, make sure that results can be written and will replace none. Collective."""

    def check() -> None:
        for path in paths:
            if path.exists() and not force:
                raise InputError(f"{path} exists: choose another --out, or add --force")
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()

    once(check)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a whole file or none."""
    from oedtoolkit.io.files import replacing

    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_design(folder: Path, design: Design, sites: Sites, domain: Simplices | None) -> None:
    """Write `DESIGN_FILES`."""
    from oedtoolkit.io.tables.csv_files import write_csv
    from oedtoolkit.report.layout import layout_figure
    from oedtoolkit.report.style import save
    from oedtoolkit.report.wording import sensor_columns

    write_json(folder / "design.json", design.to_dict())
    write_csv(folder / "design.csv", sensor_columns(design, sites))
    save(layout_figure(sites, design, domain), folder / "design.png")


def write_plan(
    folder: Path,
    plan: Plan,
    inputs: Mapping[str, str],
    verification: Verification | None,
) -> None:
    """Write `PLAN_FILES`."""
    from oedtoolkit.io.tables.csv_files import write_csv
    from oedtoolkit.report.page import write_report
    from oedtoolkit.report.wording import plan_columns

    write_json(
        folder / "design.json",
        plan.to_dict() | {"verified": verification and verification.to_dict()},
    )
    write_csv(folder / "design.csv", plan_columns(plan))
    picture = folder / "design.png"
    write_report(plan, folder / "report.html", verification, inputs=inputs, picture=picture)


def show_design(design: Design, sites: Sites, label: str) -> None:
    """The sensors, then the design's worth under a criterion with this label."""
    from oedtoolkit.report.wording import sensor_columns

    _show(sensor_columns(design, sites), {"this design": design}, sites, label)


def show_plan(plan: Plan, verification: Verification | None) -> None:
    """The verified range, then as `show_design`, with more on each sensor and on nominal noise."""
    from oedtoolkit.report.wording import number, plan_columns

    if verification is None:
        say("EIG at the worst noise: not verified")
    else:
        span = f"{verification.lower:.2f} to {verification.upper:.2f} nats"
        say(f"Verified EIG at the worst noise: {span}, from real PDE solves")
        if not verification.resolved:
            also = " or --importance" * (verification.method == "nested")
            say(f"More --verify-samples{also} would narrow that range.")
        if left := verification.goal:
            say(f"Verified {plan.assessment.label}: {number(left.lower)} to {number(left.upper)}")
    designs = {"this design": plan.design}
    if plan.nominal is not None:
        designs["best for nominal noise"] = plan.nominal
    _show(plan_columns(plan), designs, plan.constraints.sites, plan.assessment.label)
    if plan.nominal is not None and (goal := plan.nominal.goal):
        say(
            f"The best design for nominal noise would reach {number(goal.nominal_after)} there, "
            f"and {number(goal.after)} at its worst."
        )
    for spare in plan.assessment.retirement[:1]:
        say(
            f"Of the installed sensors, {spare.id} would be missed least: the "
            f"{plan.assessment.label} would go from {number(plan.assessment.figure)} to "
            f"{number(spare.figure)}."
        )


def _show(
    columns: dict[str, list[Any]], designs: Mapping[str, Design], sites: Sites, label: str
) -> None:
    from oedtoolkit.report.wording import readable, remarks

    show_table(list(columns), zip(*readable(columns, sites).values(), strict=True))
    show_table(
        ["the engine's estimate of EIG (nats)", "worst noise", "nominal noise"],
        [(name, _with_error(row), f"{row.nominal_eig:.3f}") for name, row in designs.items()],
    )
    for remark in remarks(designs["this design"], sites, label):
        say(remark)


def _with_error(design: Design) -> str:
    """One sample gives no standard error."""
    error = "" if math.isnan(design.std_error) else f" ± {design.std_error:.3f}"
    return f"{design.eig:.3f}{error}"
