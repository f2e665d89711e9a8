"""Which of an outside model's observations are sites, with which coordinates, terms and noise."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.noise import Noise
from oedtoolkit.core.sites import Sites, SiteTerms, repeated
from oedtoolkit.core.stated_sites import NoiseOrStd, as_noise
from oedtoolkit.io.files import FilePath
from oedtoolkit.io.pest.control import Observation
from oedtoolkit.io.tables import names
from oedtoolkit.io.tables.columns import Table
from oedtoolkit.io.tables.parsing import read_table
from oedtoolkit.io.tables.readers import read_constraints, read_sites

# Up to so many groups of observations are each shown as a kind of sensor.
MOST_KINDS = 12
_STD = "noise|noise std|std|sigma|standard deviation"


@dataclass(frozen=True)
class Listing:
    """The user's list of sites, if there is one, and the columns that hold its ids and axes."""

    source: FilePath | Table | Sites | None
    id: str | None = None
    coordinates: Sequence[str] | None = None

    def read(self) -> tuple[Sites, Floats] | None:
        """The sites, and the σ of each; NaN where none is stated."""
        if self.source is None:
            return None
        if isinstance(sites := self.source, Sites):
            if sites.noise:
                raise InputError("sites= gives coordinates and terms: for noise, use noise=")
            return sites, np.full(len(sites), np.nan)
        table = read_table(sites)
        id = self.id or next(iter(names.named("obsnme", table.columns)), None)
        if self.coordinates or names.coordinate_columns(table):
            sites = read_sites(table, id, self.coordinates)
        else:
            id = id or names.id_column(table, required=True) or ""
            sites = Sites(ids=table.ids(id))
            sites = read_constraints(table, sites, id) if names.term_columns(table) else sites
        if len(columns := names.named(_STD, table.columns)) > 1:
            raise table.column_error(f"could have σ in {' or '.join(columns)}: keep one")
        return sites, table.numbers(columns[0], np.nan) if columns else np.full(len(sites), np.nan)


def observation_sites(
    observations: Mapping[str, Observation],
    set_aside: Collection[str],
    listed: Listing,
    noise: NoiseOrStd,
) -> Sites:
    """The weighted observations, which are installed, and the others, or those that are `listed`.

    Args:
        set_aside: Forecasts, and any others that are not sites even if they are listed.
        noise: That of the sites whose σ is not given by a weight or by the list.
    """
    usable = {name: each for name, each in observations.items() if name not in set_aside}
    if found := listed.read():
        rows = _rows(found[0], dict.fromkeys([*observations, *set_aside]))
        usable = {name: each for name, each in usable.items() if each.weighted or name in rows}
    if not usable:
        raise InputError("there is no observation that could be a site, besides the forecasts")
    weighted, groups, own = map(np.array, zip(*usable.values(), strict=True))
    by_group = isinstance(noise, Mapping) or len(set(groups)) <= MOST_KINDS
    sites = Sites(ids=usable, kinds=groups.tolist() if by_group else "sensor", weighted=weighted)
    std = own if noise is None else np.where(weighted, own, np.nan)
    if found:
        places = np.array([rows.get(name, -1) for name in usable])
        sites, stated = _as_listed(sites, found[0], places), found[1][places]
        std = np.where(weighted | np.isnan(stated), std, stated)
    return _with_noise(sites.marked(installed=sites.terms.installed | weighted), std, noise)


def as_spelt(stated: Iterable[str], known: Collection[str], what: str) -> list[str]:
    """Some of the `known` observations, whose names users may write in another case."""
    exact, spelt = set(known), {name.lower(): name for name in known}
    found = [name if name in exact else spelt.get(name.lower(), name) for name in stated]
    if strangers := [name for name in found if name not in exact]:
        raise InputError(
            f"{what} must name observations of the model, such as {listing(known, 4)}, and not "
            f"{listing(map(repr, strangers))}"
        )
    return found


def _rows(listed: Sites, known: Collection[str]) -> dict[str, int]:
    ids = as_spelt(listed.ids, known, "the list of sites")
    if twice := repeated(ids):
        raise InputError(f"the list of sites has {listing(twice)} more than once")
    return {name: row for row, name in enumerate(ids)}


def _as_listed(sites: Sites, listed: Sites, places: np.ndarray) -> Sites:
    """With the coordinates and the terms at those places in a list; −1 for none."""
    if listed.placed and (absent := np.array(sites.ids)[places < 0]).size:
        raise InputError(
            f"the list of sites has no coordinates for {listing(absent)}, which have weights and "
            "so are installed: add their rows, or leave out the coordinates"
        )
    pairs = zip(vars(listed.terms).values(), vars(sites.terms).values(), strict=True)
    terms = SiteTerms(*(np.where(places < 0, blank, stated[places]) for stated, blank in pairs))
    return sites.replace(points=listed.points[places], terms=terms)


def _with_noise(sites: Sites, std: Floats, noise: NoiseOrStd) -> Sites:
    """With `std`, and with `noise` where that is NaN. A correlation holds for a whole kind."""
    rest, stated = np.flatnonzero(np.isnan(std)), as_noise(noise)
    bounds, by_kind = np.tile(std[:, None], (2, 1, 1)), dict.fromkeys(sites.kinds, Noise(1.0))
    if isinstance(stated, Mapping):
        spelt = {kind.lower(): kind for kind in by_kind}
        stated = {spelt.get(kind.lower(), kind): each for kind, each in stated.items()}
        wanted = dict.fromkeys(sites.kinds[site] for site in rest)
        if not set(wanted) <= set(stated) <= set(by_kind):
            raise InputError(
                f"noise is given for {listing(stated)}, but the groups that need it are "
                f"{listing(wanted) or 'none'}"
            )
        by_kind, stated = by_kind | stated, {kind: stated[kind] for kind in wanted}
    elif isinstance(stated, Noise):
        by_kind = dict.fromkeys(by_kind, stated)
    if rest.size and stated is None:
        raise InputError(
            f"there is no σ for {listing(sites.ids[site] for site in rest)}: give it with noise="
        )
    if rest.size:
        others = sites.select(as_indices(rest)).with_noise(stated)
        bounds[:, rest], by_kind = others.std_bounds(), by_kind | (others.noise or {})
    return sites.with_std(bounds, by_kind)
