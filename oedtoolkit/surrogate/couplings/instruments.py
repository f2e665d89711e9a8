"""Which of a user's sites are the simulated candidates, and which read the state at a point."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.model import AT_THE_END, When
from oedtoolkit.core.observations import READ
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.dataset import read_on
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.field_basis import FieldBasis

# The kind of a sensor that reads the state, where the candidates read something else.
PROBE = "point value"


@dataclass(frozen=True, eq=False)
class Instruments:
    """The candidates whose readings the runs recorded, if any, and whether those are the state."""

    candidates: Sites | None
    reads_state: bool

    def sensors(
        self, given: Sites | ArrayLike, when: When | None, state: FieldBasis, domain: Domain
    ) -> Sites:
        """`given`, each with its kind and its schedule.

        A list of the candidates reads what they do. Any other sites are probes of the state.
        """
        if when is None and isinstance(given, Sites) and (listed := self._as_candidates(given)):
            return listed
        return self._scheduled(self._as_probes(domain.admit(given), when), when, state)

    def rows(self, sensors: Sites) -> Indices:
        """For each reading of what `sensors` gave, that of the candidates which it is, or −1."""
        if not (own := self.candidates):
            return np.full(sensors.reading_count, -1)
        kinds = [kind.removesuffix(READ) for kind in sensors.kinds]
        places = own.match(sensors.replace(kinds=kinds, noise=None))
        if not self.reads_state:
            places[np.array(own.kinds)[places] != kinds] = -1
        return own.schedule.find(
            own.site_of_reading, sensors.schedule, places[sensors.site_of_reading]
        )

    def _as_candidates(self, given: Sites) -> Sites | None:
        """`given` with the candidates' kinds and schedule, if it is a list of them."""
        if not (own := self.candidates) or PROBE in given.kinds:
            return None
        places = own.match(given)
        if not self.reads_state:
            self._refuse_lookalikes(given, places)
        if places.min() < 0 or len(np.unique(places)) < len(given):
            return None
        chosen = own.select(as_indices(places))
        # A table of sites gives only places and ids, and then the candidates give the rest.
        if given.schedule.is_plain and (given.widths == 1).all():
            given = given.replace(widths=chosen.widths, schedule=chosen.schedule)
        if given.kinds != chosen.kinds:
            given = given.replace(kinds=chosen.kinds, noise=_one_noise(given))
        all_recorded = (self.rows(given) >= 0).all()
        return given if all_recorded else None

    def _refuse_lookalikes(self, given: Sites, places: Indices) -> None:
        """Where candidates read something else, a site must plainly be one of them, or not be."""
        own = self.candidates
        assert own
        for name, kind, place in zip(given.ids, given.kinds, places, strict=True):
            if place < 0 and given.named and not given.numbered and name in own.ids:
                doubt = "has the id of one of the problem's sensors, but another place"
            elif place < 0 and places.max() >= 0:
                doubt = "is not among the problem's sensors, as other sites here are"
            elif place >= 0 and (
                name != own.ids[place] or kind not in ("sensor", own.kinds[place])
            ):
                doubt = f"is where the {own.kinds[place]} {own.ids[place]!r} is, but is not that"
            else:
                continue
            raise InputError(
                f"site {name!r} {doubt}. Apart from those sensors, the surrogate serves only point "
                "values of the state: give sites of one sort, and bare points for the state"
            )

    def _as_probes(self, sites: Sites, when: When | None) -> Sites:
        """Sites that read the state, marked as such if the candidates read something else."""
        if not (own := self.candidates) or self.reads_state:
            return sites
        # Such sites claim to be the problem's sensors, yet are not a list of the candidates.
        of_their_kind = set(sites.kinds) & set(own.kinds) - {"sensor"}
        scheduled = when is None and not sites.schedule.is_plain and set(sites.kinds) != {PROBE}
        if of_their_kind or scheduled:
            raise InputError(
                "the surrogate knows its problem's sensors only at their own sites and on "
                f"their own occasions, which {sites} are not all: elsewhere it serves only "
                "point values of the state"
            )
        return sites.replace(kinds=PROBE, noise=_one_noise(sites))

    def _scheduled(self, probes: Sites, when: When | None, state: FieldBasis) -> Sites:
        """Read `when` asked, else on their own schedule, as the candidates are, or at the end."""
        if when is not None:
            return read_on(probes, state.schedule(when))
        if not probes.schedule.is_plain:
            return probes
        schedule = self._usual_schedule() or state.schedule(AT_THE_END)
        require_point_values(probes, len(schedule))
        return read_on(probes, schedule)

    def _usual_schedule(self) -> Schedule | None:
        """That of every candidate, if they read the state and share one."""
        if not (own := self.candidates) or not self.reads_state:
            return None
        first = own.schedule[own.readings_of(np.zeros(1, np.intp))]
        all_alike = read_on(own.replace(noise=None), first).schedule.same_as(own.schedule)
        return first if all_alike else None


def require_point_values(sites: Sites, width: int) -> None:
    """Refuse sensors that state another number of readings than the state gives at a point."""
    if (sites.widths != 1).any() and (sites.widths != width).any():
        raise InputError(
            f"the surrogate serves only point values of the state, {width} a site, but these "
            f"sensors give {listing(np.unique(sites.widths))}"
        )


def _one_noise(sites: Sites) -> object:
    """Their noise, in a form that holds whatever their kind is called."""
    noise = sites.noise or {}
    return next(iter(noise.values())) if len(noise) == 1 else sites.noise
