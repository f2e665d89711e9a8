"""How near a design is to the best possible."""

import math
from dataclasses import dataclass

from oedtoolkit.core.errors import counted
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.printing import number

# A gap below the first is only the allowance for round-off. One above the second says little.
CLOSED, WIDE = 1e-6, 0.5


@dataclass(frozen=True)
class Certificate:
    """A proven bound on every allowed design, or for a layout, on every one of its size.

    It is about the study's samples, and says nothing of how well they stand for the real problem.

    Attributes:
        bound: No design gains more nats than this; or with a goal, leaves a smaller `goal.after`.
        figure: What this design reaches. Both are in the worst case that the request allows for,
            so with `robust=False` they are at nominal noise.
        samples: The number of linearisations over which both are averaged.
    """

    bound: float
    figure: float
    samples: int

    @property
    def gap(self) -> float:
        """The difference between `bound` and `figure`, divided by the smaller of them."""
        low, high = sorted([self.bound, self.figure])
        return high / low - 1 if low > 0 else math.inf if high else 0.0

    def sentence(self, design: Design, request: Request) -> str:
        """What it says of the design that it was made for."""
        others = "design" if request.layout is None else "layout of this size"
        over = f"over its {counted(self.samples, 'sample')}, no allowed {others}"
        case = " at the worst noise" if request.robust else " at nominal noise"
        case += " under its worst rival" * bool(request.rivals)
        case += " once its most useful sensor is lost" * request.sensor_loss
        if self.gap < CLOSED:
            plain = request.robust and not design.setback
            return f"The best possible in this study: {over} is better{case * (not plain)}."
        bound = number(_rounded(self.bound, 3, up=not design.goal))
        if design.goal:
            claim = f"gets below {bound} for the {design.goal.label},{case}"
        else:
            claim = f"has an EIG above {bound} nats{case}"
        if self.gap > WIDE:
            return f"A bound in this study: {over} {claim}. The best may be well short of that."
        percent = _rounded(100 * self.gap, 1 if self.gap < 0.1 else 2, up=True)
        return f"Within {max(percent, 0.1):g}% of the best possible in this study: {over} {claim}."


def _rounded(value: float, digits: int, up: bool) -> float:
    """To some significant digits, in the direction that keeps a claim true."""
    if value <= 0:
        return 0.0
    unit = 10.0 ** min(math.floor(math.log10(value)) + 1 - digits, 0)
    return unit * (math.ceil if up else math.floor)(value / unit)
