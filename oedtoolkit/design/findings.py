"""A design with the answers to the questions that follow it: all that a report shows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.fit import Fit
from oedtoolkit.core.results.printing import Printable, Sections, number
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.design.search.assessment import Assessment
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.study.study import Study
from oedtoolkit.design.study.uncertainty import Uncertainty, uncertainty


@dataclass(frozen=True, eq=False, repr=False)
class Findings(Printable):
    """No method is collective.

    Attributes:
        request: What was asked.
        design: The answer.
        assessment: Its gain curve, and each sensor's worth and substitutes.
        nominal: The best design for nominal noise, if `design` was chosen for the worst.
        verified: What real solves say of `design`; None if there were none.
        source: What was searched. A saved plan keeps only a study.
        domain: The mesh or its outline, for pictures.
        notes: What else happened on the way, such as draws that failed.
        inputs: A fingerprint of each file that was used, and the settings.
        fit: The readings in hand beside their predictions, if their posterior was found.
    """

    request: Request
    design: Design
    assessment: Assessment
    nominal: Design | None = None
    verified: Verification | None = None
    source: Study | Criterion | None = None
    domain: Simplices | None = None
    notes: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    fit: Fit | None = None

    @property
    def study(self) -> Study | None:
        """The linearisations, if the adjoint engine made the design."""
        return self.source if isinstance(self.source, Study) else None

    @cached_property
    def constraints(self) -> Constraints:
        """What the design satisfies."""
        return Constraints(self.design.sites, self.request, given=self.design.given)

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """Every forecast and unknown before and after, where there is a study."""
        return None if self.study is None else uncertainty(self.study, self.design)

    def columns(self) -> dict[str, list[Any]]:
        """The design's columns, then each new sensor's worth and best substitute."""
        new = [sensor for sensor in self.assessment.sensors if not sensor.installed]
        return self.design.columns() | {
            "worth": [sensor.worth for sensor in new],
            "substitute": [each.substitutes[0].id if each.substitutes else "" for each in new],
        }

    def sections(self) -> Sections:
        design, assessment = self.design, self.assessment
        said: Sections = (
            self.verified.sections() if self.verified else ["EIG at the worst noise: not verified"]
        )
        others = {"best for nominal noise": self.nominal} if self.nominal else {}
        said += [design.table(self.columns()), design.estimates(**others), *design.remarks()]
        if self.nominal and (goal := self.nominal.goal):
            said.append(
                f"The best design for nominal noise would reach {number(goal.nominal_after)} "
                f"there, and {number(goal.after)} at its worst."
            )
        for spare in assessment.retirement[:1]:
            said.append(
                f"Of the installed sensors, {spare.id} would be missed least: the "
                f"{assessment.label} would go from {number(assessment.figure)} to "
                f"{number(spare.figure)}."
            )
        return [*said, *self.notes]
