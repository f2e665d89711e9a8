"""Places where a sensor could go, with all that is known of the sensor at each."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import Index, Selection, as_indices
from oedtoolkit.core.noise import Noise, StatedNoise, noise_by_kind
from oedtoolkit.core.schedule import Mask, Schedule
from oedtoolkit.core.site_noise import check_noise, kind_bounds, restated

# Coordinates that went through a text file still name one place if they are this close, as a share
# of the sites' extent.
SAME_PLACE = 1e-6


@dataclass(frozen=True, eq=False)
class SiteTerms:
    """The terms on which each site may be used; every array is (sites,).

    Attributes:
        cost: What a new sensor there costs, in any one currency; NaN where it is not known.
        installed: Whether a sensor is there already.
        forbidden: Whether a new one is ruled out.
    """

    cost: Floats
    installed: NDArray[np.bool_]
    forbidden: NDArray[np.bool_]

    @classmethod
    def blank(cls, count: int) -> Self:
        """Sites that are all free, and have no price."""
        return cls(np.full(count, np.nan), np.zeros(count, bool), np.zeros(count, bool))


class Slotted:
    """Items that each hold some readings, so that a design is a list of items.

    Attributes:
        slots: Each item's reading numbers, (items, width), padded with −1.
    """

    slots: Indices

    def slots_of(self, designs: Indices) -> Indices:
        """The padded reading numbers (..., k × width) of designs (..., k)."""
        *batch, size = np.shape(designs)
        return self.slots[np.asarray(designs)].reshape(*batch, size * self.slots.shape[1])

    def readings_of(self, design: Indices) -> Indices:
        """The reading numbers of one design (k,), without padding."""
        slots = self.slots_of(design)
        return slots[slots >= 0]


class Sites(Slotted):
    """Candidate sites, each of which holds one sensor.

    Args:
        points: Coordinates, (n, dim); in 1-D, (n,) will do. Without any, give `ids`.
        ids: A distinct text for each site. By default, its index.
        kinds: The kind of sensor, for all sites or for each. Kinds have independent noise.
        widths: How many readings a sensor gives, for all sites or for each. Readings are
            numbered by sensor, then by experiment, then by time, and then by component.
        terms: Their costs, and which are installed or forbidden. Every search respects them.
        noise: One for all sites, or one for each kind.
        schedule: The experiment and the time of every reading, if they have any.
        moved: How far a problem moved each onto its mesh. `points` stay as the user gave them.
        weighted: Which are past observations whose σ comes from a weight, as in a PEST case.

    Attributes:
        points: Of shape (n, 0) if the sites have no coordinates.
        noise: By kind, or None if it was not stated.
        named: Whether the ids were given.
    """

    def __init__(
        self,
        points: ArrayLike | None = None,
        ids: Iterable[object] | None = None,
        kinds: str | Sequence[str] = "sensor",
        widths: ArrayLike = 1,
        terms: SiteTerms | None = None,
        noise: StatedNoise | None = None,
        schedule: Schedule | None = None,
        moved: ArrayLike = 0.0,
        weighted: ArrayLike = False,
    ) -> None:
        ids = None if ids is None else list(ids)
        unplaced = np.empty((len(ids or ()), 0))
        coordinates = finite(unplaced if points is None else points, "site coordinates")
        self.points: Floats = coordinates[:, None] if coordinates.ndim == 1 else coordinates
        if self.points.ndim != 2 or not len(self.points) or self.points.shape[1] > 3:
            raise InputError(
                "site coordinates must have shape (n, dim), with at least one site and dim at "
                f"most 3, not {coordinates.shape}"
            )
        count, self.named = len(self.points), ids is not None
        self.ids = tuple(map(str, range(count) if ids is None else ids))
        self.kinds = (kinds,) * count if isinstance(kinds, str) else tuple(kinds)
        self.widths: Indices = np.broadcast_to(widths, count).astype(np.intp)
        if self.widths.min() < 1 or (self.widths != widths).any():
            raise InputError("widths are numbers of readings: each must be whole, and at least 1")
        self.moved: Floats = np.broadcast_to(moved, count).astype(float)
        self.weighted: Mask = np.broadcast_to(weighted, count).astype(bool)
        self.terms = terms or SiteTerms.blank(count)
        for what, listed in {"ids": self.ids, "kinds": self.kinds, **vars(self.terms)}.items():
            if len(listed) != count:
                raise InputError(f"there are {count} sites but {len(listed)} {what}")
        if twice := repeated(self.ids):
            raise InputError(f"site ids must be distinct, but these repeat: {listing(twice)}")
        self.schedule = Schedule.plain(self.widths) if schedule is None else schedule
        if len(self.schedule) != self.reading_count:
            raise InputError(
                f"the sites give {self.reading_count} readings, but their schedule has "
                f"{len(self.schedule)}"
            )
        self.noise: dict[str, Noise] | None = None
        if noise is not None:
            by_kind = noise_by_kind(noise, self.kinds).items()
            self.noise = {kind: replace(each, origin=(self, kind)) for kind, each in by_kind}
            for kind, each in by_kind:
                check_noise(self, kind, each)

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        where = f"in {self.points.shape[1]}-D" if self.placed else "with no coordinates"
        return f"Sites({len(self)} {where}: {listing(self.ids, 4)})"

    @property
    def placed(self) -> bool:
        """Whether they have coordinates."""
        return bool(self.points.shape[1])

    def require_places(self, what: str) -> None:
        """Refuse something that needs distances, if the sites have no coordinates."""
        if not self.placed:
            raise InputError(
                f"{what} needs distances, but the sites have no coordinates: leave it out, or "
                "give their coordinates with sites= (--sites)"
            )

    @cached_property
    def numbered(self) -> bool:
        """Whether each id is just the site's position."""
        return self.ids == tuple(map(str, range(len(self))))

    @property
    def reading_count(self) -> int:
        """The number of readings that all the sites give together."""
        return int(self.widths.sum())

    @cached_property
    def slots(self) -> Indices:  # type: ignore[override]
        """Each site's reading numbers, (n, widest), padded with −1."""
        component = np.arange(self.widths.max())
        first = np.cumsum(self.widths) - self.widths
        return np.where(component < self.widths[:, None], first[:, None] + component, -1)

    @cached_property
    def site_of_reading(self) -> Indices:
        """The site that gives each reading, (readings,)."""
        return np.arange(len(self)).repeat(self.widths)

    def labels(self) -> list[str]:
        """Each reading's site, its component where there are several, and its occasion."""
        schedule, owners = self.schedule, self.site_of_reading
        several = np.isin(owners, owners[schedule.component > 0])
        names = (
            self.ids[site] + f"[{part}]" * bool(numbered)
            for site, part, numbered in zip(owners, schedule.component, several, strict=True)
        )
        return [
            f"{name} {at}" if (at := schedule.occasion(n)) else name for n, name in enumerate(names)
        ]

    def of_kind(self, kind: str) -> Indices:
        """The sites that hold one kind of sensor."""
        return np.flatnonzero(np.array(self.kinds) == kind)

    def std_bounds(self) -> Floats:
        """The lowest and highest σ of each of `slots`, (2, n, widest); 1 at padding."""
        if self.noise is None:
            raise InputError("these sites have no noise: give one, as noise= or --noise")
        bounds = np.ones((2, *self.slots.shape))
        for kind, noise in self.noise.items():
            own = kind_bounds(self, kind, noise)
            bounds[:, self.of_kind(kind), : own.shape[2]] = own
        bounds[:, self.slots < 0] = 1.0
        return bounds

    def reading_std_bounds(self) -> Floats:
        """The same without the padding, (2, readings)."""
        return self.std_bounds()[:, self.slots >= 0]

    def replace(self, **changes: Any) -> "Sites":
        """These sites with some of the constructor's arguments changed."""
        names = ("points", "kinds", "widths", "terms", "noise", "weighted")
        kept = {name: getattr(self, name) for name in names}
        kept["ids"] = self.ids if self.named else None
        kept["schedule"] = None if "widths" in changes else self.schedule
        kept["moved"] = 0.0 if "points" in changes else self.moved
        return Sites(**kept | changes)

    def with_noise(self, noise: StatedNoise | None) -> "Sites":
        """These sites under another noise, or a change to their own. None changes nothing.

        One σ for a whole kind is that of new sensors, so `weighted` sites keep theirs.
        """
        return self if noise is None else self.replace(noise=restated(self, noise))

    def with_std(self, bounds: Floats, noise: dict[str, Noise]) -> "Sites":
        """These sites under each kind's `noise`, but with σ as `std_bounds` would give it."""
        by_kind = {}
        for kind in dict.fromkeys(self.kinds):
            members = self.of_kind(kind)
            by_kind[kind] = noise[kind].with_std(bounds[:, members, : self.widths[members].max()])
        return self.replace(noise=by_kind)

    def with_reading_std(self, bounds: Floats, noise: dict[str, Noise]) -> "Sites":
        """As `with_std`, for σ as `reading_std_bounds` would give it."""
        return self.with_std(
            bounds[:, np.where(self.slots < 0, self.slots[:, :1], self.slots)], noise
        )

    def with_noise_of(self, others: "Sites", places: Indices) -> "Sites":
        """These sites, with the σ of `others` at `places`, and those kinds' correlation."""
        own = self if self.noise else self.with_noise(Noise(1.0))
        bounds, by_kind, theirs = own.std_bounds(), dict(own.noise or {}), others.noise or {}
        bounds[:, places, : others.slots.shape[1]] = others.std_bounds()
        by_kind |= {
            self.kinds[site]: theirs[kind] for site, kind in zip(places, others.kinds, strict=True)
        }
        return self.with_std(bounds, by_kind)

    def select(self, selection: Selection) -> "Sites":
        """Some of the sites, in the order given, each with its kind, terms and noise."""
        rows = self.find(selection)
        ids, kinds = ([names[row] for row in rows] for names in (self.ids, self.kinds))
        terms = SiteTerms(*(column[rows] for column in vars(self.terms).values()))
        schedule = self.schedule[self.readings_of(rows)]
        chosen = Sites(self.points[rows], ids, kinds, self.widths[rows], terms, None, schedule)
        chosen.moved, chosen.weighted = self.moved[rows], self.weighted[rows]
        return chosen.with_std(self.std_bounds()[:, rows], self.noise) if self.noise else chosen

    def only(self, taken: Mask) -> "Sites":
        """These sites, giving just some of their readings. Each must keep at least one."""
        if taken.all():
            return self
        widths = np.bincount(self.site_of_reading[taken], minlength=len(self))
        fewer = self.replace(widths=widths, noise=None, schedule=self.schedule[taken])
        return (
            fewer.with_reading_std(self.reading_std_bounds()[:, taken], self.noise)
            if self.noise
            else fewer
        )

    @staticmethod
    def joined(groups: Sequence["Sites"]) -> "Sites":
        """Several groups, one after another. A kind has the correlation of its first group."""
        terms = zip(*(vars(group.terms).values() for group in groups), strict=True)
        whole = Sites(
            np.vstack([group.points for group in groups]),
            [name for group in groups for name in group.ids],
            [kind for group in groups for kind in group.kinds],
            np.concatenate([group.widths for group in groups]),
            SiteTerms(*map(np.concatenate, terms)),
            schedule=Schedule.joined([group.schedule for group in groups]),
            moved=np.concatenate([group.moved for group in groups]),
            weighted=np.concatenate([group.weighted for group in groups]),
        )
        if not all(group.noise for group in groups):
            return whole
        noise = {kind: each for g in reversed(groups) for kind, each in (g.noise or {}).items()}
        return whole.with_reading_std(np.hstack([g.reading_std_bounds() for g in groups]), noise)

    def marked(self, **terms: Any) -> "Sites":
        """These sites with some columns of their terms replaced."""
        return self.replace(terms=replace(self.terms, **terms))

    def find(self, selection: Selection) -> Indices:
        """The positions of distinct sites that are named by id or by position, in that order."""
        if isinstance(selection, str) or not isinstance(selection, Iterable):
            raise InputError(f"give sites as a list of indices or ids, not {selection!r}")
        indices = [self._index(site) for site in selection]
        if twice := repeated(self.ids[index] for index in indices):
            raise InputError(f"these sites are named more than once: {listing(twice)}")
        return as_indices(indices, self)

    def match(self, others: "Sites") -> Indices:
        """For each of `others`, the site here that is at the same place, or −1.

        Where several are at one place, the id and then the kind decide. If neither list has
        coordinates, the id alone does.
        """
        found = np.full(len(others), -1)
        if others.points.shape[1] != self.points.shape[1]:
            return found
        if not self.placed:
            return np.array([self._index_of_id.get(name, -1) for name in others.ids])
        reach = SAME_PLACE * np.ptp(self.points, axis=0).max()
        for row, near in enumerate(KDTree(self.points).query_ball_point(others.points, reach)):
            by_id = [site for site in near if self.ids[site] == others.ids[row]]
            by_kind = [site for site in near if self.kinds[site] == others.kinds[row]]
            found[row] = min(by_id or by_kind or near, default=-1)
        return found

    def own(self, others: "Sites") -> Indices | None:
        """The positions of `others` here, if each is at the place of the site of its id."""
        places = self.match(others)
        ids = tuple(self.ids[site] for site in places if site >= 0)
        return as_indices(places) if ids == others.ids else None

    def counterparts(self, others: "Sites", rows: Sequence[int] | Indices) -> Indices:
        """The positions here of the sites at `rows` of another list: by place, or else by id."""
        # An id that only counts a table's rows says nothing of a site in another list.
        by_id = not (self.numbered or others.numbered) or self.ids == others.ids
        ids, kinds = ([names[row] for row in rows] for names in (others.ids, others.kinds))
        places, found = self.match(Sites(others.points[rows], ids, kinds)), []
        for name, place in zip(ids, as_indices(places), strict=True):
            if place < 0 and not by_id:
                raise InputError(f"no candidate is at the place where {name!r} is")
            named_here = by_id and name in self._index_of_id and not self.numbered
            if place >= 0 and named_here and name != self.ids[place]:
                raise InputError(
                    f"another list puts {name!r} where the candidates have {self.ids[place]!r}"
                )
            found.append(name if place < 0 else place)
        return self.find(found)

    def same_as(self, others: "Sites") -> bool:
        """Whether `others` have the same ids at the same places, in the same order."""
        return self.ids == others.ids and self.own(others) is not None

    def require_same(self, others: "Sites", which: str, owner: str = "the study") -> None:
        """Refuse `others` unless they are the `same_as` these."""
        if not self.same_as(others):
            raise InputError(f"{which} has other sites, {others}, than {owner}'s, {self}")
        plain = self.schedule.is_plain and others.schedule.is_plain
        if not (plain or self.schedule.same_as(others.schedule)):
            raise InputError(f"{which} has other experiments or times than {owner}")

    def _index(self, site: int | str) -> int:
        if isinstance(site, str):
            if site not in self._index_of_id:
                raise InputError(f"no site has the id {site!r}; the ids are {listing(self.ids)}")
            return self._index_of_id[site]
        if isinstance(site, bool) or not isinstance(site, int | np.integer):
            raise InputError(f"a site is named by an index (int) or an id (str), not by {site!r}")
        origin = site.among if isinstance(site, Index) and site.among is not self else None
        if origin and origin.ids != self.ids and not (origin.numbered and self.numbered):
            return int(self.counterparts(origin, [site])[0])
        namesake = site if isinstance(site, Index) else self._index_of_number.get(site, site)
        if namesake != site:
            at = f", or oed.Index({site}) for {self.ids[site]!r}" if 0 <= site < len(self) else ""
            raise InputError(
                f"the integer {site} is ambiguous: it is a position in the list of sites, but also "
                f"the id of another site. Write {self.ids[namesake]!r} for the site of that id{at}"
            )
        if not 0 <= site < len(self):
            raise InputError(f"site index {site} is out of range: there are {len(self)} sites")
        return int(site)

    @cached_property
    def _index_of_id(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.ids)}

    @cached_property
    def _index_of_number(self) -> dict[Any, int]:
        return {int(name): index for index, name in enumerate(self.ids) if name.isdecimal()}


def repeated(names: Iterable[str]) -> list[str]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]
