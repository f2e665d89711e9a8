"""Which sets of experiments and times a request allows, and what each costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, product
from typing import Any

import numpy as np

from oedtoolkit.core.arrays import finite
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.request import Request
from oedtoolkit.core.schedule import Occasions, Schedule
from oedtoolkit.core.sites import repeated

# Among more options than this, one is swapped only for near ones and for an even spread.
MOST_SWAPS = 24


class OccasionChoice:
    """A request's `experiments`, `times` and `occasion_costs`, checked against a schedule.

    Attributes:
        options: The occasions that may be used.
        prices: Each experiment's by name, and each time's.
        free: Whether there is anything to choose among them.
    """

    def __init__(self, schedule: Schedule, request: Request) -> None:
        asked = request.experiments, request.times
        self.options = Occasions(_experiments(schedule, asked[0]), _times(schedule, asked[1]))
        self.prices = _prices(schedule, request.occasion_costs)
        # The sizes that a set of experiments may have, and then those of a set of times.
        self._sizes: list[range] = []
        for noun, options, count in zip(Occasions._fields, self.options, asked, strict=True):
            if not isinstance(count, int):
                self._sizes.append(range(len(options), len(options) + 1))
                continue
            if count > len(options):
                raise InputError(
                    f"{count} {noun} cannot be chosen, since sensors are read in {len(options)}"
                )
            dear = request.max_cost is not None and any(self.prices[each] for each in options)
            self._sizes.append(range(1 if dear else count, count + 1))
        self.free = self.count > 1

    @property
    def count(self) -> int:
        """How many sets there are."""
        return math.prod(
            sum(math.comb(len(options), size) for size in sizes) for options, sizes in self._axes
        )

    def cost(self, occasions: Occasions) -> float:
        """Each experiment and each time is paid for once, however many sensors are read."""
        return sum(self.prices[each] for each in chain(*occasions))

    def cheapest(self) -> Occasions:
        """A set that costs no more than any other."""
        return _ordered(
            self.options,
            [
                sorted(options, key=self.prices.__getitem__)[: sizes[0]]
                for options, sizes in self._axes
            ],
        )

    def __iter__(self) -> Iterator[Occasions]:
        subsets = (
            [subset for size in reversed(sizes) for subset in combinations(options, size)]
            for options, sizes in self._axes
        )
        return (Occasions(*pair) for pair in product(*subsets))

    def spread(self, rng: np.random.Generator) -> Occasions:
        """A random set, with one member from each of some equal stretches of the options."""
        chosen = []
        for options, sizes in self._axes:
            stretches = (
                np.array_split(np.arange(len(options)), rng.choice(sizes)) if options else []
            )
            chosen.append([options[rng.choice(stretch)] for stretch in stretches])
        return _ordered(self.options, chosen)

    def neighbours(self, occasions: Occasions) -> list[Occasions]:
        """The sets that differ by one swap, or by one member more or less."""
        found = []
        for axis, (options, sizes) in enumerate(self._axes):
            own = set(occasions[axis])
            changed = [own - {out} for out in own] + [own | {x} for x in _near(options, 0)]
            for out in own:
                changed += [own - {out} | {x} for x in _near(options, options.index(out))]
            for members in changed:
                if len(members) in sizes and members != own:
                    pair = [members if each == axis else occasions[each] for each in range(2)]
                    found.append(_ordered(self.options, pair))
        return sorted(set(found))

    @property
    def _axes(self) -> Iterator[tuple[tuple[Any, ...], range]]:
        return zip(self.options, self._sizes, strict=True)


def _ordered(options: Occasions, chosen: Sequence[Any]) -> Occasions:
    experiments, times = chosen
    return Occasions(
        tuple(x for x in options.experiments if x in experiments), tuple(sorted(times))
    )


def _near(options: tuple[Any, ...], position: int) -> Sequence[Any]:
    if len(options) <= MOST_SWAPS:
        return options
    steps = 2 ** np.arange(len(options).bit_length())
    evenly = np.linspace(0, len(options) - 1, MOST_SWAPS // 2).astype(int)
    places = np.concatenate([position - steps, position + steps, evenly])
    return [options[place] for place in places if 0 <= place < len(options)]


def _experiments(schedule: Schedule, asked: int | Sequence[str] | None) -> tuple[str, ...]:
    possible = schedule.occasions.experiments
    if asked is not None and not possible:
        raise InputError("experiments= needs a problem with several: give it a dict of PDEs")
    if asked is None or isinstance(asked, int):
        return possible
    for name in _distinct(asked, "experiments"):
        check_choice(name, possible, "an experiment")
    return tuple(name for name in possible if name in asked)


def _times(schedule: Schedule, asked: int | Sequence[float] | None) -> tuple[float, ...]:
    possible = schedule.occasions.times
    if asked is not None and not possible:
        raise InputError("times= needs loggers: give a TransientPDE's sensors their times")
    if asked is None or isinstance(asked, int):
        return possible
    return tuple(sorted(_distinct(_known_times(schedule, asked), "times")))


def _known_times(schedule: Schedule, times: Sequence[Any]) -> list[float]:
    stated = finite(times, "times").ravel()
    found = schedule.nearest_times(stated)
    if np.isnan(found).any():
        possible = listing(f"{time:.10g}" for time in schedule.occasions.times)
        raise InputError(
            f"no sensor is read at t = {stated[np.isnan(found)][0]:.10g}; the times are "
            f"{possible or 'none'}"
        )
    return found.tolist()


def _distinct[T](listed: Sequence[T], what: str) -> Sequence[T]:
    if not listed:
        raise InputError(f"the list of {what} is empty: leave it out to use them all")
    if twice := repeated(map(str, listed)):
        raise InputError(f"these {what} are named more than once: {listing(twice)}")
    return listed


def _prices(schedule: Schedule, costs: float | Mapping[Any, float] | None) -> dict[Any, float]:
    prices: dict[Any, float] = dict.fromkeys(chain(*schedule.occasions), 0.0)
    if costs is not None and not prices:
        raise InputError("occasion_costs needs a problem with experiments or times")
    stated = costs if isinstance(costs, Mapping) else dict.fromkeys(prices, costs or 0.0)
    for occasion, cost in stated.items():
        if finite(cost, "an occasion's cost").ndim or cost < 0:
            raise InputError(f"an occasion's cost must be a number that is not negative: {cost}")
        if isinstance(occasion, str):
            check_choice(occasion, schedule.occasions.experiments, "an experiment with a cost")
        prices[occasion if occasion in prices else _known_times(schedule, [occasion])[0]] = cost
    return prices
