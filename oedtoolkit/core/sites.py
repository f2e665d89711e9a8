"""Places where a sensor could go."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import h5py
import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.terms import SiteTerms

type Selection = Iterable[int | str]
"""Sites named by index (int) or by id (str)."""


class Sites:
    """Candidate sites, each of which holds one sensor.

    Args:
        points: Coordinates, (n, dim); in 1-D, (n,) will do.
        ids: A distinct text for each site. By default, its index.
        kinds: The kind of sensor, for all sites or for each. Kinds have independent noise.
        widths: How many readings a sensor gives, for all sites or for each. Readings are
            numbered sensor-major.
        terms: Their costs, and which are installed or forbidden. Every search respects them.
    """

    def __init__(
        self,
        points: ArrayLike,
        ids: Iterable[object] | None = None,
        kinds: str | Sequence[str] = "sensor",
        widths: ArrayLike = 1,
        terms: SiteTerms | None = None,
    ) -> None:
        coordinates = finite(points, "site coordinates")
        self.points: Floats = coordinates[:, None] if coordinates.ndim == 1 else coordinates
        if self.points.ndim != 2 or not self.points.size or self.points.shape[1] > 3:
            raise InputError(
                "site coordinates must have shape (n, dim), with at least one site and dim at "
                f"most 3, not {coordinates.shape}"
            )
        count = len(self.points)
        self.ids = tuple(map(str, range(count) if ids is None else ids))
        self.kinds = (kinds,) * count if isinstance(kinds, str) else tuple(kinds)
        self.widths: Indices = np.broadcast_to(widths, count).astype(np.intp)
        self.terms = terms or SiteTerms.blank(count)
        if len(self.ids) != count:
            raise InputError(f"there are {count} sites but {len(self.ids)} ids")
        if repeated := _repeated(self.ids):
            raise InputError(f"site ids must be distinct, but these repeat: {listing(repeated)}")

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Sites({len(self)} in {self.points.shape[1]}-D: {listing(self.ids, 4)})"

    @property
    def reading_count(self) -> int:
        """The number of readings that all the sites give together."""
        return int(self.widths.sum())

    @cached_property
    def slots(self) -> Indices:
        """Each site's reading numbers, (n, widest), padded with −1 so that designs batch."""
        component = np.arange(self.widths.max())
        first = np.cumsum(self.widths) - self.widths
        return np.where(component < self.widths[:, None], first[:, None] + component, -1)

    def slots_of(self, designs: Indices) -> Indices:
        """The padded reading numbers (..., k × widest) of designs (..., k)."""
        *batch, size = designs.shape
        return self.slots[designs].reshape(*batch, size * self.slots.shape[1])

    def readings_of(self, design: Indices) -> Indices:
        """The reading numbers of one design (k,), without padding."""
        slots = self.slots_of(design)
        return slots[slots >= 0]

    def find(self, selection: Selection) -> Indices:
        """The indices of distinct sites that are named by index or id, in the order given."""
        if isinstance(selection, str) or not isinstance(selection, Iterable):
            raise InputError(f"give sites as a list of indices or ids, not {selection!r}")
        indices = [self._index(site) for site in selection]
        if repeated := _repeated(self.ids[index] for index in indices):
            raise InputError(f"these sites are named more than once: {listing(repeated)}")
        return np.array(indices, dtype=np.intp)

    def _index(self, site: int | str) -> int:
        if isinstance(site, str):
            if site not in self._index_of_id:
                raise InputError(f"no site has the id {site!r}; the ids are {listing(self.ids)}")
            return self._index_of_id[site]
        if isinstance(site, bool) or not isinstance(site, int | np.integer):
            raise InputError(f"a site is named by an index (int) or an id (str), not by {site!r}")
        if not 0 <= site < len(self):
            raise InputError(f"site index {site} is out of range: there are {len(self)} sites")
        return int(site)

    @cached_property
    def _index_of_id(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.ids)}

    def write(self, group: h5py.Group) -> None:
        """Store the sites in an HDF5 group."""
        group["points"], group["widths"] = self.points, self.widths
        group["ids"], group["kinds"] = self.ids, self.kinds
        self.terms.write(group.create_group("terms"))

    @classmethod
    def read(cls, group: h5py.Group) -> Self:
        """The sites that `write` stored."""
        ids, kinds = group["ids"].asstr()[:], group["kinds"].asstr()[:]
        terms = SiteTerms.read(group["terms"])
        return cls(group["points"][:], ids, list(kinds), group["widths"][:], terms)


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def space_filling(points: Floats, count: int) -> Indices:
    """`count` of the points (n, dim), each the farthest from those before it."""
    extent = np.linalg.norm(np.ptp(points, axis=0)) or 1.0
    scaled = (points - points.mean(axis=0)) / extent
    chosen = np.empty(count, dtype=np.intp)
    gap = np.full(len(points), np.inf)
    for step in range(count):
        # Ties on a grid must not be settled by round-off, which changes with the units.
        chosen[step] = np.argmax(gap >= gap.max() - 1e-9)
        gap = np.minimum(gap, np.linalg.norm(scaled - scaled[chosen[step]], axis=1))
        gap[chosen[step]] = -1.0
    return chosen
