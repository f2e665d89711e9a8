"""A design's figures and terms in words, for the screen and the page alike."""

import math
from typing import Any

from oedtoolkit.core.results.design import Design, Goal
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.criteria.variances import deviation_label
from oedtoolkit.design.planning import Plan


def number(value: float, digits: int = 3) -> str:
    """With at least `digits` significant digits, and no exponent at everyday sizes."""
    if math.isnan(value):
        return "–"
    return (
        f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:#.{digits}g}".rstrip(".")
    )


def money(value: float) -> str:
    """Whole, or to the cent."""
    return "–" if math.isnan(value) else f"{value:,.2f}".removesuffix(".00")


def goal_sentence(goal: Goal) -> str:
    """What the design does for its goal."""
    error = "" if math.isnan(goal.std_error) else f" ± {number(goal.std_error, 2)}"
    return (
        f"The {deviation_label(goal)} falls from {number(goal.before)} to "
        f"{number(goal.after)}{error} at the worst noise, and to {number(goal.nominal_after)} at "
        "nominal noise."
    )


def remarks(design: Design, sites: Sites, label: str) -> list[str]:
    """What else there is to say of a design, whose criterion has this label."""
    said = [goal_sentence(design.goal)] if design.goal else []
    if setback := design.setback:
        causes = [] if setback.lost is None else [f"sensor {sites.ids[setback.lost]} is lost"]
        causes += [] if setback.rival is None else [f"rival {setback.rival + 1} is the right study"]
        cause = " and ".join(causes) or "the study itself is right, and no rival"
        said.append(f"At worst, if {cause}, the {label} is {number(setback.figure)}.")
    elif design.criterion == "frozen-kl":
        said.append(f"Its worst-case frozen-kl is {design.value:.3f}, which is not an EIG.")
    if design.nuisance:
        said.append(f"The gain leaves out what is learned of {', '.join(design.nuisance)}.")
    if design.given:
        said.append(f"The gain is what is added to the {len(design.given)} sensors already read.")
    if design.cost is not None:
        said.append(f"The new sensors cost {money(design.cost)}.")
    return said


def sensor_columns(design: Design, sites: Sites) -> dict[str, list[Any]]:
    """The new sensors' ids, kinds and coordinates, with every digit."""
    columns: dict[str, list[Any]] = {"id": design.ids, "index": design.indices}
    if len(set(sites.kinds)) > 1:
        columns["kind"] = [sites.kinds[site] for site in design.indices]
    return columns | dict(zip("xyz", design.points.T.tolist(), strict=False))


def plan_columns(plan: Plan) -> dict[str, list[Any]]:
    """`sensor_columns`, then each sensor's cost, worth and best substitute."""
    columns = sensor_columns(plan.design, plan.constraints.sites)
    if plan.design.cost is not None:
        columns["cost"] = plan.constraints.costs[plan.design.indices].tolist()
    new = [sensor for sensor in plan.assessment.sensors if not sensor.installed]
    columns["worth"] = [sensor.worth for sensor in new]
    columns["substitute"] = [each.substitutes[0].id if each.substitutes else "" for each in new]
    return columns


def readable(columns: dict[str, list[Any]], sites: Sites) -> dict[str, list[str]]:
    """Those columns, rounded for reading."""
    floor = 1e-12 * abs(sites.points).max()
    # Four digits of the domain's size tell sites apart, wherever its origin is.
    extent = (sites.points.max(axis=0) - sites.points.min(axis=0)).max() or floor or 1.0
    decimals = max(0, 3 - math.floor(math.log10(extent)))

    def coordinate(x: float) -> str:
        return f"{round(x, decimals) or 0.0:.{decimals}f}"

    styles: dict[str, Any] = dict.fromkeys("xyz", coordinate) | {"cost": money, "worth": number}
    return {name: list(map(styles.get(name, str), cells)) for name, cells in columns.items()}
