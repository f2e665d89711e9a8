"""The readings that a design takes or leaves together."""

from copy import copy

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.core.sites import Sites, Slotted

NONE = np.empty(0, dtype=np.intp)


class Groups(Slotted):
    """Group i is what a sensor at site i would newly read. Further groups hold readings in hand.

    So a design is a list of groups. They are padded to one width, which lets designs batch.

    Args:
        occasions: Those on which new sensors are read; by default, all.
        in_hand: The numbers of the readings that have been taken, with each site's together.

    Attributes:
        site: Each group's site, (groups,).
        read: The groups that hold the readings in hand, in the order of those.
    """

    def __init__(
        self, sites: Sites, occasions: Occasions | None = None, in_hand: Indices = NONE
    ) -> None:
        self.sites, self.in_hand = sites, in_hand
        self.occasions = occasions or sites.schedule.occasions
        self.slots, self.site, self.read = sites.slots, np.arange(len(sites)), NONE
        if occasions is None and not in_hand.size:
            return
        taken = sites.schedule.on(self.occasions)
        taken[in_hand] = False
        new = np.flatnonzero(taken)
        owners, holders = sites.site_of_reading[new], sites.site_of_reading[in_hand]
        place, held_place = _places_in_runs(owners), _places_in_runs(holders)
        # Long records in hand are cut to the new groups' width, or they would pad them all.
        width = 1 + (place if new.size else held_place).max(initial=0)
        starts = held_place % width == 0
        self.read = len(sites) + np.arange(starts.sum())
        self.site = np.concatenate([self.site, holders[starts]])
        self.slots = np.full((len(self.site), width), -1)
        self.slots[owners, place] = new
        self.slots[len(sites) + np.cumsum(starts) - 1, held_place % width] = in_hand

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def width(self) -> int:
        """The most readings in a group."""
        return self.slots.shape[1]

    def on(self, occasions: Occasions) -> "Groups":
        """Those for other occasions."""
        return Groups(self.sites, occasions, self.in_hand)

    def only(self, sites: Indices) -> "Groups":
        """The groups of some sites, numbered in that order, and then those of readings in hand."""
        other, kept = copy(self), np.concatenate([sites, self.read])
        other.slots, other.site = self.slots[kept], self.site[kept]
        other.read = np.arange(len(sites), len(kept))
        return other

    def single(self, rows: Indices) -> "Groups":
        """Groups of one reading each, in place of these. They need no padding."""
        other = copy(self)
        other.slots, other.site, other.read = rows[:, None], self.sites.site_of_reading[rows], NONE
        return other


class Combinations(Groups):
    """Groups whose slots are a few weighted sums of the readings of other groups.

    Args:
        source: Those other groups, of width w.
        bases: For each pattern of `Series`, orthonormal columns or zeros, (patterns, w, width).
        weights: Each group's basis over its readings' lowest σ, (groups, w, width).
    """

    def __init__(self, source: Groups, bases: Floats, weights: Floats) -> None:
        vars(self).update(vars(source))
        self.source, self.bases, self._weights = source, bases, weights
        real = weights.any(axis=1)
        self.slots = np.where(real, np.arange(real.size).reshape(real.shape), -1)
        self._combined: dict[str, tuple[Floats, Floats]] = {}

    def combined(self, array: Floats, square: bool) -> Floats:
        """(samples, readings, ·) with sums in place of its rows, and its columns if `square`."""
        # Several criteria may view one large array. It is kept, so its address is not used again.
        key = repr(array.__array_interface__)
        if key not in self._combined:
            sums = self._sums(array)
            self._combined[key] = array, self._sums(sums.mT) if square else sums
        return self._combined[key][1]

    def _sums(self, array: Floats) -> Floats:
        samples, _, columns = array.shape
        sums = np.empty((samples, *self.slots.shape, columns))
        # Group by group, since the whole array may fill most of the memory.
        for group, (weights, slots) in enumerate(
            zip(self._weights, self.source.slots, strict=True)
        ):
            sums[:, group] = weights.T @ array[:, slots]
        return sums.reshape(samples, self.slots.size, columns)


def _places_in_runs(values: Indices) -> Indices:
    """How many equal values come just before each."""
    positions = np.arange(len(values))
    starts = np.diff(values, prepend=-1) != 0
    return positions - np.maximum.accumulate(np.where(starts, positions, 0))
