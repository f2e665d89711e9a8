"""A long sequence of states, forwards and backwards, in bounded memory."""

import math
from collections.abc import Callable, Iterator

# A checkpoint holds a window of this many states, whereas consecutive windows share theirs.
STATES_PER_CHECKPOINT = 3


class Replay[T]:
    """Keeps every value if there is room, and otherwise checkpoints from which to compute again.

    Each stretch between checkpoints is a Replay too. So n steps take about n log n advances, and
    log n times the room, where the logarithm's base is a third of the room.

    Args:
        start: The value at the first of `numbers`.
        advance: Gives the value at a number from the one before.
        room: How many consecutive values may be kept; at least 6.

    Attributes:
        whole: Whether every value is kept.
    """

    def __init__(self, start: T, advance: Callable[[int, T], T], numbers: range, room: int) -> None:
        self._advance, self._numbers, self._room = advance, numbers, room
        self.whole = len(numbers) <= room
        checkpoints = room // STATES_PER_CHECKPOINT
        self._stride = 1 if self.whole else math.ceil(len(numbers) / checkpoints)
        self._kept = {numbers.start: start}
        self._latest = numbers.start, start

    def __contains__(self, number: int) -> bool:
        """Whether a value is at hand."""
        return number in self._kept

    def after(self, number: int, previous: T) -> T:
        """The value at a number, given the one before."""
        if number in self._kept:
            return self._kept[number]
        value = self._advance(number, previous)
        if (number - self._numbers.start) % self._stride == 0:
            self._kept[number] = value
        return value

    def at(self, number: int) -> T:
        """One value, from the last checkpoint before it or the last value that was asked for."""
        if number in self._kept:
            return self._kept[number]
        first = max(each for each in self._kept if each < number)
        first, value = (
            self._latest if first < self._latest[0] <= number else (first, self._kept[first])
        )
        for later in range(first + 1, number + 1):
            value = self.after(later, value)
        self._latest = number, value
        return value

    def forward(self, last: int) -> Iterator[tuple[int, T]]:
        """Each number and its value, up to `last`."""
        value = self._kept[self._numbers.start]
        for number in range(self._numbers.start, last + 1):
            yield number, (value := self.after(number, value))

    def backward(self, last: int) -> Iterator[tuple[int, T]]:
        """The same, from `last` down."""
        for first in reversed(range(self._numbers.start, last + 1, self._stride)):
            if self.whole:
                yield first, self.at(first)
            else:
                stretch = range(first, min(first + self._stride, last + 1))
                inner = Replay(self.at(first), self._advance, stretch, self._room)
                yield from inner.backward(stretch[-1])
