"""A design with the answers to the questions that follow it: all that a report shows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.certificate import CLOSED, Certificate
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
        set_aside: The adjoint engine's study, if real solves took its place as the source.
        certificate: A bound on every allowed design, if the source is a study to be believed.
        engine: "adjoint", "simulation" or "surrogate": the one whose figures these are. None if
            that is not known, as for a bare criterion.
        fingerprints: A digest of each part of the problem, if it was made from one.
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
    set_aside: Study | None = None
    certificate: Certificate | None = None
    engine: str | None = None
    fingerprints: dict[str, str] = field(default_factory=dict)

    @property
    def study(self) -> Study | None:
        """The linearisations, if there are any."""
        return self.source if isinstance(self.source, Study) else self.set_aside

    @property
    def overruled(self) -> bool:
        """Whether real solves contradicted the adjoint engine, and took its place."""
        return self.set_aside is not None

    @cached_property
    def constraints(self) -> Constraints:
        """What the design satisfies."""
        design = self.design
        return Constraints(design.sites, self.request, given=design.in_hand).on(design.occasions)

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """Every forecast and unknown before and after, where there is a study to be believed."""
        believed = isinstance(self.source, Study) and not self.misled
        believed = believed and "parts" not in self.contradicted
        return uncertainty(self.study, self.design) if self.study and believed else None

    @property
    def claim(self) -> tuple[float, float] | None:
        """The engine's value of the verified headline, if it has one, and its standard error."""
        return self._claims.get("setback" if self._allows_for_loss else self._aim)

    @property
    def contradicted(self) -> set[str]:
        """Which of the engine's "gain", "goal", its "parts" and "setback" real solves rule out."""
        ranges = {name: getattr(self.verified, name, None) for name in self._claims}
        wrong = {name for name, x in ranges.items() if x and x.contradicts(*self._claims[name])}
        found, goal = self.verified.parts if self.verified else {}, self.design.goal
        parts = (part for part in (goal.parts if goal else ()) if part.name in found)
        return wrong | {"parts" for x in parts if found[x.name].contradicts(x.after, x.std_error)}

    @property
    def misled(self) -> bool:
        """Whether they rule out its value of what the design was chosen for."""
        return bool(self.contradicted & {self._aim, "setback"})

    @property
    def assessed(self) -> bool:
        """Whether the `assessment` can be shown. Its values may be rougher than estimates."""
        if (
            self.misled
            or not (self.verified and self.claim)
            or self.design.criterion == "frozen-kl"
        ):
            return not self.misled
        of_rival = self.design.setback and self.design.setback.rival is not None
        error = self.claim[1] if isinstance(self.source, Study) else 0.0
        return bool(
            of_rival or not self.verified.headline.contradicts(self.assessment.figure, error)
        )

    @property
    def title(self) -> str:
        """The one headline, as the terminal, the picture and the report have it."""
        if self.verified:
            return self.verified.title
        subject = f"{self.design.goal.label if self.design.goal else 'EIG'} at the worst noise"
        return f"{subject[0].upper()}{subject[1:]}: not verified"

    def columns(self) -> dict[str, list[Any]]:
        """The design's columns, then each new sensor's worth and best substitute."""
        new = [sensor for sensor in self.assessment.sensors if not sensor.installed]
        if not self.assessed:
            return self.design.columns()
        return self.design.columns() | {
            "worth": [sensor.worth for sensor in new],
            "substitute": [each.substitutes[0].id if each.substitutes else "" for each in new],
            "worth_unit": [self.worth_unit] * len(new),
        }

    @property
    def worth_unit(self) -> str:
        """That of the assessment's figures."""
        if (goal := self.design.goal) is None:
            return "nats"
        if goal.parts:
            return "share of the std before"
        if goal.name == "variance":
            return "share of the prior's std"
        return f"std of ln({goal.name})" if goal.logarithmic else goal.unit or f"std of {goal.name}"

    def alternative(self) -> Design | None:
        """The best design for nominal noise, if it is another and its figures can be shown."""
        differs = self.nominal and not self.nominal.same_as(self.design)
        return self.nominal if differs and not self.contradicted else None

    def guarantee(self) -> str:
        """What the certificate says; nothing if it is vacuous or real solves contradict it."""
        shown = None if self.contradicted else self.certificate
        if not (shown and shown.bound > 0 and shown.figure > 0):
            return ""
        said = shown.sentence(self.design, self.request)
        if self.design.installed and self.request.robust and shown.gap >= CLOSED:
            said += f" The installed sensors alone reach {number(self.assessment.start)}."
        return said

    def remarks(self) -> list[str]:
        """All that there is to say below the headline and the tables."""
        said, wrong = [], self.contradicted
        if wrong:
            names = {"gain": "the information gain", "parts": "the separate goals"}
            of = " and of ".join(text for name, text in names.items() if name in wrong)
            what = "estimates" if self.misled else f"estimate of {of}"
            said.append(f"Real solves contradict the engine's {what}, so none is shown.")
        elif self.verified and self.claim and self.verified.headline.excludes(*self.claim):
            said.append("The engine's estimates are somewhat off: quote the verified range.")
        if self.misled and isinstance(self.source, Study) and self.request.layout is None:
            said.append(
                "A much better design may exist: try engine='simulation' (--engine simulation)."
            )
        said += self.design.remarks({"gain", "goal", "setback"} if self.misled else wrong)
        if (other := self.alternative()) and (goal := other.goal):
            said.append(
                f"The best design for nominal noise would reach {number(goal.nominal_after)} "
                f"there, and {number(goal.after)} at its worst."
            )
        return said + self.notes

    def sections(self) -> Sections:
        design, assessment = self.design, self.assessment
        said: Sections = self.verified.sections() if self.verified else [self.title]
        said.append(design.table(self.columns()))
        if not self.contradicted:
            other = None if design.goal or design.setback else self.alternative()
            said.append(design.estimates(**({"best for nominal noise": other} if other else {})))
        said += filter(None, [self.guarantee(), *self.remarks()])
        for spare in assessment.retirement[: self.assessed]:
            said.append(
                f"Of the installed sensors, {spare.id} would be missed least: the "
                f"{assessment.label} would go from {number(assessment.figure)} to "
                f"{number(spare.figure)}."
            )
        return said

    @property
    def _aim(self) -> str:
        return "goal" if self.design.goal else "gain"

    @property
    def _allows_for_loss(self) -> bool:
        sensors = len(self.design.indices) + len(self.design.installed)
        return bool(self.design.setback and self.design.setback.lost is not None and sensors > 1)

    @property
    def _claims(self) -> dict[str, tuple[float, float]]:
        design, goal, setback = self.design, self.design.goal, self.design.setback
        claims = {"gain": (design.eig, design.std_error)}
        if goal:
            claims["goal"] = (goal.after, goal.std_error)
        if setback and setback.rival is None and design.criterion != "frozen-kl":
            claims["setback"] = (setback.figure, claims[self._aim][1])
        return claims
