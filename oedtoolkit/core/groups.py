"""The readings that a design takes or leaves together."""

from copy import copy

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.core.sites import Sites

NONE = np.empty(0, dtype=np.intp)


class Groups:
    """Group i is what a sensor at site i would newly read. Further groups hold readings in hand.

    So a design is a list of groups. They are padded to one width, which lets designs batch.

    Args:
        occasions: Those on which new sensors are read; by default, all.
        in_hand: The numbers of the readings that have been taken, with each site's together.

    Attributes:
        slots: Each group's reading numbers, (groups, width), padded with −1.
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

    def single(self, rows: Indices) -> "Groups":
        """Groups of one reading each, in place of these. They need no padding."""
        other = copy(self)
        other.slots, other.site, other.read = rows[:, None], self.sites.site_of_reading[rows], NONE
        return other

    def slots_of(self, designs: Indices) -> Indices:
        """The padded reading numbers (..., k × width) of designs (..., k)."""
        *batch, size = designs.shape
        return self.slots[designs].reshape(*batch, size * self.width)

    def readings_of(self, design: Indices) -> Indices:
        """The reading numbers of one design (k,), without padding."""
        slots = self.slots_of(design)
        return slots[slots >= 0]


def _places_in_runs(values: Indices) -> Indices:
    """How many equal values come just before each."""
    positions = np.arange(len(values))
    starts = np.diff(values, prepend=-1) != 0
    return positions - np.maximum.accumulate(np.where(starts, positions, 0))
