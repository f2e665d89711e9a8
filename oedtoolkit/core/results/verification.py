"""What real PDE solves say that a design is worth."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from oedtoolkit.core.results.printing import Printable, Sections, number

# An estimate agrees with a range within so many of its own standard errors, plus this share.
AGREEING_ERRORS, AGREEING_SHARE = 3.0, 0.1


class Width(NamedTuple):
    """As a share of a gain, or of one nat if that is more; and of a goal's standard deviation."""

    gain: float
    goal: float


# Solves are spent to reach the first. A range wider than the second is not called verified.
WANTED, WIDEST = Width(0.055, 0.16), Width(0.25, 0.5)


class Range(NamedTuple):
    """A range that holds a quantity: two bounds, each widened by three standard errors."""

    lower: float
    upper: float
    std_error: float

    @property
    def middle(self) -> float:
        return (self.lower + self.upper) / 2

    def excludes(self, estimate: float, std_error: float, share: float = 0.02) -> bool:
        """Whether an estimate is outside by more than its errors, unless NaN, and a share."""
        slack = 0.0 if math.isnan(std_error) else AGREEING_ERRORS * std_error
        too_low = estimate + slack < (1 - share) * self.lower
        return too_low or estimate - slack > (1 + share) * self.upper

    def contradicts(self, estimate: float, std_error: float) -> bool:
        """Whether an engine's estimate is too far outside to be believed."""
        return self.excludes(estimate, std_error, AGREEING_SHARE)

    def is_telling(self, of_goal: bool) -> bool:
        """Whether it is narrow enough to be called verified."""
        widest = WIDEST.goal * self.lower if of_goal else WIDEST.gain * max(self.middle, 1.0)
        return self.upper - self.lower <= widest < math.inf

    def text(self, of_goal: bool) -> str:
        """Such as "3.08 to 3.22 nats"."""
        lower, upper = (number(end) if of_goal else f"{end:.2f}" for end in self[:2])
        span = f"{lower} to {upper}" if math.isfinite(self.upper) else f"at least {lower}"
        return span + " nats" * (not of_goal)


@dataclass(frozen=True, repr=False)
class Verification(Printable):
    """Ranges that hold a design's expected information gain, in nats, and its goal.

    Attributes:
        lower, upper: Monte Carlo bounds on the gain, each already widened by three standard errors.
        std_error: The larger of those standard errors.
        resolved: Whether the `headline` is narrow enough to be called verified.
        method: "nested", or "importance" where importance sampling was used too.
        solves: The forward solves that were spent, without those that found a posterior.
        goal: For a design with another goal, a range on its standard deviation after the readings.
        goal_label: What that standard deviation is of.
        noise_label: The noise at which the ranges hold.
        remarks: What else a reader must know of them, such as what would narrow them.
        setback: For a design that allows for it, the range on the goal or else on the gain after
            the worst loss of one sensor.
        lost: The id of the sensor whose loss looks worst.
        parts: For several goals, a range on each one's own standard deviation, by name.
        part_labels: What each of those is of.
        proviso: What the ranges take on trust, if anything.
    """

    lower: float
    upper: float
    std_error: float
    resolved: bool
    method: str
    solves: int
    goal: Range | None = None
    goal_label: str = "standard deviation of the goal"
    noise_label: str = "the worst noise"
    remarks: list[str] = field(default_factory=list)
    setback: Range | None = None
    lost: str | None = None
    parts: dict[str, Range] = field(default_factory=dict)
    part_labels: dict[str, str] = field(default_factory=dict)
    proviso: str = ""

    @property
    def gain(self) -> Range:
        """`lower` to `upper`, with every sensor working."""
        return Range(self.lower, self.upper, self.std_error)

    @property
    def headline(self) -> Range:
        """The range on what the design was chosen for."""
        return self.setback or self.goal or self.gain

    @property
    def subject(self) -> str:
        """What the `headline` is of."""
        loss = ", if any one sensor is lost" * bool(self.setback)
        proviso = f", {self.proviso}" * bool(self.proviso)
        return f"{self.goal_label if self.goal else 'EIG'} at {self.noise_label}{loss}{proviso}"

    @property
    def figure(self) -> str:
        """The `headline` as it is shown, or that it is not verified."""
        return self.headline.text(bool(self.goal)) if self.resolved else "not verified"

    @property
    def title(self) -> str:
        """The `subject` and the `figure`, as the terminal and the picture have them."""
        said = f"{'Verified ' * self.resolved}{self.subject}: {self.figure}"
        return said[0].upper() + said[1:]

    def details(self) -> list[str]:
        """What follows the title."""
        of_goal, said = bool(self.goal), []
        if not self.resolved and (self.headline.lower or math.isfinite(self.headline.upper)):
            said.append(f"Real solves show only that it is {self.headline.text(of_goal)}.")
        if self.setback and self.resolved:
            said.append(f"The worst loss looks to be that of {self.lost}.")
            if (whole := self.goal or self.gain).is_telling(of_goal):
                said.append(f"With every sensor working, it is {whole.text(of_goal)}.")
        for name, part in self.parts.items():
            working = " with every sensor working" * bool(self.setback)
            said.append(
                f"Real solves put the {self.part_labels[name]} at {part.text(True)}{working}."
            )
        if of_goal and self.gain.is_telling(False):
            said.append(f"Real solves put its information gain at {self.gain.text(False)}.")
        return said + self.remarks

    def sections(self) -> Sections:
        return [self.title + ", from real PDE solves" * self.resolved, *self.details()]
