"""How a stated `Noise` gives each site its σ. Nothing here is collective."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, labels, require_one_order
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.noise import Between, Noise, StatedNoise, noise_by_kind

if TYPE_CHECKING:
    from oedtoolkit.core.sites import Sites


def kind_bounds(sites: Sites, kind: str, noise: Noise) -> Floats:
    """The lowest and highest σ at the sites of one kind, (2, its sites, their widest)."""
    members = sites.of_kind(kind)
    first = sites.slots[members[0], : sites.widths[members].max()]
    return noise.std_by_reading(len(members), sites.schedule.component[first])


def check_noise(sites: Sites, kind: str, noise: Noise) -> None:
    """Refuse a σ of the wrong shape, or one that is labelled by these sites in another order."""
    kind_bounds(sites, kind, noise)
    std = noise.std
    for end in (std.low, std.high) if isinstance(std, Between) else (std,):
        if (names := labels(end)) and not sites.numbered:
            ids = [sites.ids[site] for site in sites.of_kind(kind)]
            require_one_order({"the sites": ids, "the noise": names})


def same_noise(sites: Sites, others: Sites) -> bool:
    """Whether two lists of the same sites have one noise, however it was stated."""

    def settings(each: Sites) -> list[ArrayLike]:
        listed: list[ArrayLike] = [each.reading_std_bounds()] if each.noise else []
        for noise in (each.noise or {}).values():
            listed += [noise.length_bounds(), noise.time_bounds(), noise.nugget]
        return listed

    mine, theirs = settings(sites), settings(others)
    return len(mine) == len(theirs) and all(map(np.array_equal, mine, theirs))


def restated(sites: Sites, noise: StatedNoise) -> dict[str, Noise]:
    """Each kind's noise, once `noise` has replaced or changed that of the sites."""
    return {
        kind: (_for_new_sensors if each.std_bounds().ndim == 1 else _aligned)(sites, kind, each)
        for kind, each in noise_by_kind(noise, sites.kinds, sites.noise).items()
    }


def _for_new_sensors(sites: Sites, kind: str, noise: Noise) -> Noise:
    """A noise with one σ, which `weighted` sites do not take: they keep their own."""
    weighted = sites.weighted[sites.of_kind(kind), None]
    if not (sites.noise and weighted.any()):
        return noise
    own, new = (kind_bounds(sites, kind, each) for each in (sites.noise[kind], noise))
    return noise.with_std(np.where(weighted, own, new))


def _aligned(sites: Sites, kind: str, noise: Noise) -> Noise:
    """A noise with a σ for each site, in the order of these sites if its origin has them."""
    origin, its_kind = noise.origin or (sites, kind)
    if origin.ids == sites.ids:
        return noise
    places = origin.own(sites.select(as_indices(sites.of_kind(kind))))
    theirs = origin.of_kind(its_kind)
    if places is None or not np.isin(places, theirs).all():
        return noise
    return noise.with_std(kind_bounds(origin, its_kind, noise)[:, np.searchsorted(theirs, places)])
