"""What real PDE solves say that a design is worth."""

from dataclasses import dataclass, field
from typing import NamedTuple

from oedtoolkit.core.results.printing import Printable, Sections, number


class Range(NamedTuple):
    """A range that holds a quantity: two bounds, each widened by three standard errors."""

    lower: float
    upper: float
    std_error: float

    @property
    def middle(self) -> float:
        return (self.lower + self.upper) / 2

    def root(self) -> "Range":
        """The range on a standard deviation, from this one on its variance."""
        lower, upper = self.lower**0.5, self.upper**0.5
        return Range(lower, upper, self.std_error / (lower + upper or 1.0))

    def within(self, other: "Range") -> "Range":
        """What two ranges on one quantity share; both of them, if they share nothing."""
        low = max(self, other, key=lambda each: each.lower)
        high = min(self, other, key=lambda each: each.upper)
        std_error = max(low.std_error, high.std_error)
        if low.lower > high.upper:  # One of them is wrong, and there is no telling which.
            return Range(high.lower, low.upper, std_error)
        return Range(low.lower, high.upper, std_error)


@dataclass(frozen=True, repr=False)
class Verification(Printable):
    """A range that holds a design's expected information gain, in nats.

    Attributes:
        lower, upper: Monte Carlo bounds, each already widened by three standard errors.
        std_error: The larger of those standard errors.
        resolved: Whether the bounds met. If not, more samples or importance sampling narrow them.
        method: "nested", or "importance" where importance sampling was used too.
        solves: The forward solves that were spent, without those that fit proposals.
        goal: For a design with another goal, a range on its standard deviation after the readings.
        goal_label: What that standard deviation is of.
        noise_label: The noise at which the ranges hold.
        remarks: What else a reader must know of them.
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

    def sections(self) -> Sections:
        span = f"{self.lower:.2f} to {self.upper:.2f} nats"
        said: Sections = [f"Verified EIG at {self.noise_label}: {span}, from real PDE solves"]
        if not self.resolved:
            also = ", or importance sampling," * (self.method == "nested")
            said.append(f"More verification samples{also} would narrow that range.")
        if goal := self.goal:
            said.append(f"Verified {self.goal_label}: {number(goal.lower)} to {number(goal.upper)}")
        return [*said, *self.remarks]
