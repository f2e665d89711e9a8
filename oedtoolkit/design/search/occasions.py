"""Which sets of experiments and times a request allows, and what each costs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations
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
        count: How many sets there are, at most.
        free: Whether there is anything to choose among them.
    """

    def __init__(self, schedule: Schedule, request: Request) -> None:
        asked = request.experiments, request.times
        self._read_at = {
            name: set(schedule.time[schedule.experiment == number].tolist())
            for number, name in enumerate(schedule.experiments)
        }
        self.options = Occasions(_experiments(schedule, asked[0]), _times(schedule, asked[1]))
        self.options = self.options._replace(times=self._times_in(self.options.experiments))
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
        self.count = math.prod(
            sum(math.comb(len(options), size) for size in sizes)
            for options, sizes in zip(self.options, self._sizes, strict=True)
        )
        self.free = self.count > 1

    def cost(self, occasions: Occasions) -> float:
        """Each experiment and each time is paid for once, however many sensors are read."""
        return sum(self.prices[each] for each in chain(*occasions))

    def cheapest(self) -> Occasions:
        """A set that costs little: the least, unless experiments have different times."""
        by_price = sorted(self.options.times, key=self.prices.__getitem__)
        ranked = sorted(
            self.options.experiments,
            key=lambda x: self.cost(self._fitted([x], by_price, least=True)),
        )
        return self._fitted(ranked[: self._sizes[0][0]], by_price, least=True)

    def __iter__(self) -> Iterator[Occasions]:
        for count in reversed(self._sizes[0]):
            for experiments in combinations(self.options.experiments, count):
                times = self._times_in(experiments)
                for size in sorted(
                    {min(each, len(times)) for each in self._sizes[1]}, reverse=True
                ):
                    yield from (Occasions(experiments, some) for some in combinations(times, size))

    def spread(self, rng: np.random.Generator) -> Occasions:
        """A random set, with one member from each of some equal stretches of the options."""

        def some(options: tuple[Any, ...], sizes: range) -> list[Any]:
            count = min(int(rng.choice(sizes)), len(options))
            stretches = np.array_split(np.arange(len(options)), count) if count else []
            return [options[rng.choice(stretch)] for stretch in stretches]

        experiments = some(self.options.experiments, self._sizes[0])
        return self._fitted(experiments, some(self._times_in(experiments), self._sizes[1]))

    def neighbours(self, occasions: Occasions) -> list[Occasions]:
        """The sets that differ by one swap, or by one member more or less."""

        def changed(own: set[Any], options: tuple[Any, ...], sizes: range) -> list[set[Any]]:
            sets = [own - {out} for out in own] + [own | {x} for x in _near(options, 0)]
            for out in own if len(own) < len(options) else ():
                sets += [own - {out} | {x} for x in _near(options, options.index(out))]
            return [each for each in sets if len(each) in sizes and each != own]

        experiments, times = occasions
        others = changed(set(experiments), self.options.experiments, self._sizes[0])
        found = {self._fitted(each, times) for each in others}
        others = changed(set(times), self._times_in(experiments), self._sizes[1])
        return sorted(found | {self._fitted(experiments, list(each)) for each in others})

    def _times_in(self, experiments: Collection[str]) -> tuple[float, ...]:
        """Those of the options at which any of some experiments is read."""
        if not self._read_at:
            return self.options.times
        read = set().union(*(self._read_at[name] for name in experiments))
        return tuple(time for time in self.options.times if time in read)

    def _fitted(
        self, experiments: Collection[str], times: Sequence[float], least: bool = False
    ) -> Occasions:
        """With those of the times that the experiments have, and more if they are too few."""
        possible, fewest = self._times_in(experiments), self._sizes[1][0]
        own = list(filter(set(possible).__contains__, times))
        own = list(dict.fromkeys([*own, *reversed(possible)]))[
            : fewest if least else max(len(own), fewest)
        ]
        return Occasions(
            tuple(x for x in self.options.experiments if x in experiments), tuple(sorted(own))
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
    if not possible and not asked:
        return ()
    if not possible:
        raise InputError("experiments= needs a problem with several: give it a dict of PDEs")
    if asked is None or isinstance(asked, int):
        return possible
    for name in _distinct(asked, "experiments"):
        check_choice(name, possible, "an experiment")
    return tuple(name for name in possible if name in asked)


def _times(schedule: Schedule, asked: int | Sequence[float] | None) -> tuple[float, ...]:
    possible = schedule.occasions.times
    if asked == [] and np.isnan(schedule.time).any():  # A steady state is read at no time.
        return ()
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
