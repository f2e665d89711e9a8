"""Time schemes, as weights on a window of states: the newest, xₙ, and the two before it.

Step n solves R(u, u_t, z, t) = 0 for xₙ, where u = Σ bⱼ xₙ₋ⱼ and u_t = Σ aⱼ xₙ₋ⱼ.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats

type Weights = tuple[float, float, float]
type Window = Sequence[Floats]

# BDF2 is not stable if steps keep growing by more than this, so such a step is Euler's.
MOST_GROWTH = 1 + 2**0.5
# Times within this share of a step are the same.
ROUNDING = 1e-9


class Moment(NamedTuple):
    """The state at any time, from the window of one step.

    An algebraic entry, such as a pressure, is one whose rate the residual does not use. Only its
    values u in the steps mean anything: the initial one is arbitrary, and makes the midpoint rule's
    xₙ alternate. So it has its own weights.
    """

    time: float
    step: int
    differential: Weights
    algebraic: Weights


class Steps:
    """A scheme on a list of times. Not collective.

    Args:
        switches: The steps in which the data jump. BDF2 would lose an order by looking back past
            a jump, so these are Euler's.
        algebraic: Which of this rank's entries of the state are so, if any rank has some.

    Attributes:
        count: How many steps there are. Step 0 stands for the initial state.
        rate: Each step's aⱼ.
        state: Its bⱼ.
        at: The time at which it takes the residual.
        even: Whether all are of one length.
        irregular: If so, those whose weights are not the others', with step 0.
        start: The initial state as it was given.
    """

    def __init__(
        self,
        times: Floats,
        scheme: str,
        switches: Sequence[int] = (),
        algebraic: np.ndarray | None = None,
    ) -> None:
        self.algebraic = algebraic
        self.times, self.scheme, self.count = times, scheme, len(times) - 1
        lengths = _without_rounding(np.diff(times), 8 * np.spacing(np.abs(times).max()))
        growth = np.append(0.0, lengths[1:] / lengths[:-1])
        growth *= (growth <= MOST_GROWTH) * (scheme == "bdf2")  # With no growth, BDF2 is Euler.
        growth[np.array(switches, dtype=np.intp) - 1] = 0.0
        rate = np.array([1 + 2 * growth, -((1 + growth) ** 2), growth**2]) / (1 + growth) / lengths
        centred = scheme == "midpoint"
        self.rate: list[Weights] = [(0.0, 0.0, 0.0), *map(tuple, rate.T.tolist())]
        self.state: Weights = (0.5, 0.5, 0.0) if centred else (1.0, 0.0, 0.0)
        self.at: Floats = times - centred * np.diff(times, prepend=times[0]) / 2
        self.even = not np.ptp(lengths)
        self.irregular = np.append(0, 1 + np.flatnonzero((growth == 0) & (scheme == "bdf2")))
        self.start = Moment(times[0], 0, (1.0, 0.0, 0.0), (1.0, 0.0, 0.0))

    def halved(self) -> "Steps":
        """The same scheme with each step cut in two."""
        places = np.arange(2 * self.count + 1) / 2
        return Steps(np.interp(places, places[::2], self.times), self.scheme)

    def covers(self, times: Floats) -> np.ndarray:
        """Which of some times lie between the start and the end."""
        slack = ROUNDING * np.diff(self.times).min() + 8 * np.spacing(np.abs(self.times).max())
        return (self.times[0] - slack <= times) & (times <= self.times[-1] + slack)

    def moment(self, time: float, consistent: bool) -> Moment:
        """By linear interpolation.

        Args:
            consistent: Whether the algebraic entries start at a solution, as in a steady state.
        """
        algebraic = self.algebraic is not None
        step, share = _bracket(self.times, time, 1)
        if share <= 0 and (consistent or not algebraic):
            return self.start
        share = min(max(share, 0.0), 1.0)
        own = (share, 1 - share, 0.0)
        if not algebraic:
            return Moment(time, step, own, own)
        if self.count == 1:
            return Moment(time, step, own, self.state)
        last, share = _bracket(self.at, time, 2)
        newer, older, _ = self.state
        staged = (share * newer, share * older + (1 - share) * newer, (1 - share) * older)
        return Moment(time, last, own if last == step else (0.0, own[0], own[1]), staged)

    def quadrature(self, start: float, end: float) -> tuple[Floats, Floats]:
        """The times and weights of the trapezoid rule over a period."""
        times = np.concatenate(
            [[start], self.times[(start < self.times) & (self.times < end)], [end]]
        )
        return times, np.convolve(np.diff(times), [0.5, 0.5])


def combined(weights: Sequence[float | Floats], window: Window) -> Floats:
    """Σ wⱼ xₙ₋ⱼ. Some weight must not be zero."""
    total = None
    for weight, state in zip(weights, window, strict=False):
        if isinstance(weight, np.ndarray) or weight:
            total = weight * state if total is None else total + weight * state
    assert total is not None
    return total


def _bracket(knots: Floats, time: float, first: int) -> tuple[int, float]:
    """The interval that holds a time, or the nearest from `first` on, and how far along it is."""
    last = int(np.clip(np.searchsorted(knots, time), first, len(knots) - 1))
    length = knots[last] - knots[last - 1]
    share, slack = (time - knots[last - 1]) / length, ROUNDING + 8 * np.spacing(abs(time)) / length
    if abs(share) <= slack:
        return (last - 1, 1.0) if last > first else (last, 0.0)
    return last, 1.0 if abs(share - 1) <= slack else float(share)


def _without_rounding(lengths: Floats, error: float) -> Floats:
    """Make steps equal if only rounding parts them, so that they share a factorisation."""
    order = np.argsort(lengths)
    apart = np.diff(lengths[order], prepend=0.0) > ROUNDING * lengths[order] + error
    kind = np.empty(len(lengths), dtype=np.intp)
    kind[order] = np.cumsum(apart) - apart[0]
    return (np.bincount(kind, lengths) / np.bincount(kind))[kind]
