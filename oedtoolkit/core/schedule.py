"""When each reading is taken: in which experiment, and at what time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats, Indices

type Mask = NDArray[np.bool_]

# A time that went through a text file is known again if it is within this share of the gap to the
# next, or for a lone time, of its size.
SAME_TIME, SAME_LONE_TIME = 0.01, 1e-5


class Occasions(NamedTuple):
    """Experiments by name, and times. A design's sensors are read in each of those, at each."""

    experiments: tuple[str, ...] = ()
    times: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Schedule:
    """What tells one sensor's readings apart. Every array is (readings,).

    Attributes:
        experiments: Their names; none if there is just one PDE.
        experiment: Each reading's position among those, or −1.
        time: NaN for a reading of a steady state.
        component: Which entry it is, of a sensor's vector or tensor.
    """

    experiments: tuple[str, ...]
    experiment: Indices
    time: Floats
    component: Indices

    @classmethod
    def plain(cls, widths: Indices) -> Self:
        """That of sensors which are read once."""
        count = int(widths.sum())
        component = np.arange(count) - (np.cumsum(widths) - widths).repeat(widths)
        return cls((), np.full(count, -1), np.full(count, np.nan), component)

    @classmethod
    def joined(cls, parts: Sequence["Schedule"]) -> Self:
        """Several, one after another."""
        names = tuple(dict.fromkeys(name for part in parts for name in part.experiments))
        return cls(
            names,
            np.concatenate([part._positions_in(names) for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.component for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Indices | Mask) -> "Schedule":
        columns = self.experiment[rows], self.time[rows], self.component[rows]
        return Schedule(self.experiments, *columns)

    @cached_property
    def occasions(self) -> Occasions:
        """All those on which something is read."""
        read = np.unique(self.experiment[self.experiment >= 0])
        times = np.unique(self.time[~np.isnan(self.time)])
        return Occasions(tuple(self.experiments[each] for each in read), tuple(times.tolist()))

    @property
    def is_plain(self) -> bool:
        """Whether there are neither experiments nor times."""
        return not any(self.occasions)

    def on(self, occasions: Occasions) -> Mask:
        """Which readings are taken. One that has no time is taken whatever the times."""
        chosen = np.array([*(name in occasions.experiments for name in self.experiments), True])
        return chosen[self.experiment] & (np.isin(self.time, occasions.times) | np.isnan(self.time))

    def nearest_times(self, times: Floats) -> Floats:
        """This schedule's times for those that differ only by rounding, and NaN for the others."""
        own = np.array(self.occasions.times)
        if not own.size:
            return np.full(len(times), np.nan)
        gaps = np.diff(own, prepend=-np.inf, append=np.inf)
        reach = (
            SAME_TIME * np.minimum(gaps[1:], gaps[:-1])
            if own[1:].size
            else SAME_LONE_TIME * abs(own)
        )
        nearest = np.searchsorted((own[1:] + own[:-1]) / 2, times)
        return np.where(np.abs(own[nearest] - times) <= reach[nearest], own[nearest], np.nan)

    def find(self, sites: Indices, others: "Schedule", their_sites: Indices) -> Indices:
        """The row here of each of `others`, or −1, given the site of every reading in both."""

        def keys(*columns: np.ndarray) -> list[tuple[float, ...]]:
            return list(zip(*(np.nan_to_num(x, nan=np.inf).tolist() for x in columns), strict=True))

        own = keys(sites, self.experiment, self.time, self.component)
        rows = {key: row for row, key in enumerate(own)}
        # A time that is not here must not pass for no time at all.
        times = np.nan_to_num(self.nearest_times(others.time), nan=-np.inf)
        times[np.isnan(others.time)] = np.nan
        theirs = keys(their_sites, others._positions_in(self.experiments), times, others.component)
        return np.array([rows.get(key, -1) for key in theirs], dtype=np.intp)

    def same_as(self, others: "Schedule") -> bool:
        """Whether `others` has the same readings, in the same order."""
        return (
            np.array_equal(self.experiment, others._positions_in(self.experiments))
            and np.array_equal(self.component, others.component)
            and np.allclose(self.time, others.time, rtol=1e-14, atol=0, equal_nan=True)
        )

    def occasion(self, row: int) -> str:
        """That of one reading, such as "in north at t = 0.2"; empty if it has none."""
        parts = (
            [f"in {self.experiments[self.experiment[row]]}"] if self.experiment[row] >= 0 else []
        )
        return " ".join(parts + [f"at t = {self.time[row]:.10g}"] * (not np.isnan(self.time[row])))

    def _positions_in(self, names: Sequence[str]) -> Indices:
        """`experiment`, counted in another list of names; −2 for one that is not there."""
        places = [names.index(name) if name in names else -2 for name in self.experiments]
        return np.array([*places, -1])[self.experiment]
