"""Readings in hand: which sensors gave them, their values and their noise, together."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.indices import Selection, as_indices
from oedtoolkit.core.noise import Noise, StatedNoise, simplest
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.printing import Printable, Sections, TextTable
from oedtoolkit.core.sites import Sites
from oedtoolkit.core.whitening import Whitening

# Marks the id or the kind of a sensor that was read, among the candidates for further ones.
READ = " (read)"

type Given = Observations | Mapping[Any, ArrayLike] | tuple[Selection, ArrayLike]
"""Readings as users give them: `Observations`, a dict by site, or a pair of sites and values."""


class Observations(Printable):
    """Readings at some of the candidate sites. It unpacks as the pair `indices, with_gaps`.

    Args:
        candidates: All the sites, with their noise if that is known.
        indices: Those that were read, (k,). They may be given by id.
        values: Their readings, flat: by sensor, experiment, time and component. Where there are
            experiments or times, NaN marks a reading that was not taken.
        adopts_noise: Whether they take the noise of the problem that they are given to, as those
            from a table do. Otherwise they keep that of their `candidates`, if those have one.

    Attributes:
        with_gaps: The values as they were given.
        values: Those that were taken.
        rows: Their numbers among all the candidates' readings.
    """

    def __init__(
        self, candidates: Sites, indices: Selection, values: ArrayLike, adopts_noise: bool = False
    ) -> None:
        self.candidates, self.adopts_noise = candidates, adopts_noise
        read = candidates.find(indices)
        given, rows = np.atleast_1d(_numbers(values, candidates)), candidates.readings_of(read)
        flat = given.ndim == 1 or len(given) == len(read)
        if not rows.size or given.size != rows.size or not flat:
            raise InputError(
                f"the {len(read)} sites give {len(rows)} readings, but the readings have shape "
                f"{given.shape}: say which sites were read"
            )
        taken, owners = ~np.isnan(given.ravel()), candidates.site_of_reading[rows]
        if not taken.any():
            raise InputError("every one of the readings is missing")
        self.indices: Indices = read[np.isin(read, owners[taken])]
        self.with_gaps: Floats = given.ravel()[np.isin(owners, self.indices)]
        self.rows: Indices = rows[taken]
        self.values: Floats = given.ravel()[taken]

    @classmethod
    def of_rows(
        cls, candidates: Sites, rows: Indices, values: Floats, adopts_noise: bool = False
    ) -> "Observations":
        """From the numbers of distinct readings. Sites come in the order of their first."""
        everything = np.full(candidates.reading_count, np.nan)
        everything[rows] = values
        read = as_indices(list(dict.fromkeys(candidates.site_of_reading[rows].tolist())))
        return cls(candidates, read, everything[candidates.readings_of(read)], adopts_noise)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.indices, self.with_gaps))

    def __getitem__(self, position: int) -> Any:
        return tuple(self)[position]

    @cached_property
    def sites(self) -> Sites:
        """The sites that were read, with their ids, kinds and noise, and just these readings."""
        return self.candidates.select(self.indices).only(~np.isnan(self.with_gaps))

    @property
    def unfinished(self) -> Indices:
        """Those of `indices` that could give more readings."""
        taken = np.bincount(self.candidates.site_of_reading[self.rows])[self.indices]
        return self.indices[taken < self.candidates.widths[self.indices]]

    @cached_property
    def whitening(self) -> Whitening:
        """From all the candidates' readings to these, in units of their nominal noise."""
        noise, read = NoiseModel(self.candidates, in_hand=self.rows), np.asarray(self.indices)
        whitening = Whitening(noise, noise.groups.read)
        noise.refuse_cancelling(read, read)
        return whitening

    @property
    def whitened(self) -> Floats:
        """The values in those units."""
        return self.whitening.whitened(self.values)

    @property
    def shares_noise(self) -> bool:
        """Whether these readings' noise is correlated with that of any unread candidate."""
        unread = set(np.delete(self.candidates.kinds, self.indices))
        own = self.sites.noise or {}
        return any(noise.correlation_length is not None for k, noise in own.items() if k in unread)

    def with_noise(self, noise: StatedNoise | None) -> "Observations":
        """The same readings, where the candidates have another noise."""
        if noise is None:
            return self
        return Observations(self.candidates.with_noise(noise), *self)

    def without(self, row: int) -> "Observations":
        """These readings, less those of the sensor at this position among them."""
        kept = self.candidates.site_of_reading[self.rows] != self.indices[row]
        return self.of_rows(self.candidates, self.rows[kept], self.values[kept], self.adopts_noise)

    def noise_beside(self, noise: StatedNoise | None) -> Sites:
        """The candidates under another noise, but with the σ of these readings as it was."""
        sites = self.candidates.with_noise(noise)
        bounds = sites.reading_std_bounds()
        bounds[:, self.rows] = np.sqrt(self.candidates.reading_std_bounds().prod(axis=0))[self.rows]
        return sites.with_reading_std(bounds, sites.noise or {})

    def noise_model(self, noise: StatedNoise | None = None) -> NoiseModel:
        """That of `noise_beside`, with these readings in hand."""
        return NoiseModel(self.noise_beside(noise), in_hand=self.rows)

    def among(self, sites: Sites) -> "Observations":
        """The same readings, as those of `sites`, which may be listed in another order."""
        places = sites.counterparts(self.candidates, self.indices)
        if sites.schedule.is_plain and self.candidates.schedule.is_plain:
            moved = Observations(sites, places, self.values)
        else:
            moved = self.of_rows(sites, self._rows_among(sites, places), self.values)
        if self.adopts_noise or not self.candidates.noise or sites is self.candidates:
            return moved
        own = self.candidates.select(self.indices)
        if not own.schedule.same_as(sites.select(places).schedule):
            own = self._noise_spread_over(sites.select(places))
        return Observations(sites.with_noise_of(own, places), *moved)

    def beside(self, new: Sites, same_kinds: Collection[str]) -> "Observations":
        """The same readings, among the `new` sites followed by any others that were read.

        No sensor can be chosen at a place that was read, or that is forbidden here.

        Args:
            new: Candidates for further sensors, with their noise.
            same_kinds: The kinds of sensor that read what new sensors of that kind would. They
                share their noise with the new ones if both are correlated.
        """
        same_kinds = list(dict.fromkeys(same_kinds))
        if same_kinds and set(new.kinds) == {"sensor"} and "sensor" not in same_kinds:
            kind = next(kind for kind in (*self.sites.kinds, *same_kinds) if kind in same_kinds)
            new = new.replace(kinds=kind, noise=simplest(new.noise or {}))
        twins = self.candidates.match(new)
        forbidden = self.candidates.terms.forbidden[twins] & (twins >= 0)
        for row, (twin, kind) in enumerate(zip(twins, new.kinds, strict=True)):
            if kind != self.candidates.kinds[twin] or kind not in same_kinds:
                twins[row] = -1
        new = new.marked(forbidden=new.terms.forbidden | forbidden | np.isin(twins, self.indices))

        old = self._kinds_apart_from(new, same_kinds)
        both = Sites.joined(
            [new.replace(ids=None), old.replace(ids=range(len(new), len(new) + len(old)))]
        )
        # A sensor that was read takes the row of its twin among the new sites. A bare point with
        # independent noise keeps its own row, since a second reading there can be valued.
        merged = new.named or not NoiseModel(new).independent
        rows, ids, indices = list(range(len(new))), list(new.ids), []
        for row, (site, name) in enumerate(zip(self.indices, old.ids, strict=True), len(new)):
            if merged and site in twins:
                indices.append(int(np.argmax(twins == site)))
                rows[indices[-1]] = row
            else:
                indices.append(len(rows))
                rows.append(row)
                ids.append(name + READ)
        joint = both.select(as_indices(rows)).replace(ids=ids)
        return Observations(joint, as_indices(indices), self.values)

    def columns(self) -> dict[str, list[Any]]:
        """For `write_csv`: a row for each sensor and occasion, as `read_readings` takes."""
        sites, schedule = self.sites, self.sites.schedule
        keys = [
            sites.site_of_reading,
            schedule.experiment,
            np.nan_to_num(schedule.time, nan=-np.inf),
        ]
        starts = np.append(True, np.any([key[1:] != key[:-1] for key in keys], axis=0))
        table = np.full((starts.sum(), 1 + schedule.component.max()), np.nan)
        table[np.cumsum(starts) - 1, schedule.component] = self.values

        def cells(values: Floats) -> list[Any]:
            return ["" if np.isnan(value) else value for value in values.tolist()]

        columns: dict[str, list[Any]] = {"id": [sites.ids[site] for site in keys[0][starts]]}
        if schedule.experiments:
            columns["experiment"] = [schedule.experiments[each] for each in keys[1][starts]]
        if schedule.occasions.times:
            columns["time"] = cells(schedule.time[starts])
        for number, values in enumerate(table.T):
            columns["value" + f"_{number + 1}" * (table.shape[1] > 1)] = cells(values)
        return columns

    def sections(self) -> Sections:
        by_sensor = np.split(self.values, np.cumsum(self.sites.widths)[:-1])
        cells = [listing((f"{value:.6g}" for value in values), 12) for values in by_sensor]
        return [TextTable(["id", "readings"], list(zip(self.sites.ids, cells, strict=True)))]

    def _rows_among(self, sites: Sites, places: Indices) -> Indices:
        own = self.sites
        rows = sites.schedule.find(sites.site_of_reading, own.schedule, places[own.site_of_reading])
        if (rows < 0).any():
            labels = np.array(own.labels())[rows < 0]
            raise InputError(f"the problem's sensors take no reading {listing(labels, 4)}")
        return rows

    def _noise_spread_over(self, sites: Sites) -> Sites:
        """The read sites under another schedule: these readings keep their σ and correlation."""
        own = self.sites
        bounds = (sites if sites.noise else sites.with_noise(Noise(1.0))).reading_std_bounds()
        rows = sites.schedule.find(sites.site_of_reading, own.schedule, own.site_of_reading)
        bounds[:, rows] = own.reading_std_bounds()
        kinds = zip(sites.kinds, own.kinds, strict=True)
        return sites.with_reading_std(bounds, {new: (own.noise or {})[old] for new, old in kinds})

    def _kinds_apart_from(self, new: Sites, same_kinds: Collection[str]) -> Sites:
        """The read sites at nominal σ. Kinds that share no noise with `new` get other names."""
        old, names = self.sites, {}
        assert old.noise and new.noise
        for kind, own in old.noise.items():
            theirs = new.noise.get(kind) if kind in same_kinds else None
            shared = theirs and (own.correlation_length is None) == (
                theirs.correlation_length is None
            )
            names[kind] = kind if shared else kind + READ
        renamed = old.replace(kinds=[names[kind] for kind in old.kinds], noise=None)
        nominal = np.sqrt(old.std_bounds().prod(axis=0))
        noise = {names[kind]: own for kind, own in old.noise.items()}
        return renamed.with_std(np.array([nominal, nominal]), noise)


def observed(sites: Sites, given: Given) -> Observations:
    """Readings of some of `sites`, however they were given."""
    if isinstance(given, Observations):
        return given.among(sites)
    if isinstance(given, Mapping) and given:
        read = sites.find(given)
        values = [_numbers(value, sites).ravel() for value in given.values()]
        for site, own in zip(read, values, strict=True):
            if len(own) != (width := sites.widths[site]):
                raise InputError(
                    f"sensor {sites.ids[site]!r} gives {width} reading(s), not {len(own)}"
                )
        return Observations(sites, read, np.concatenate(values))
    if not isinstance(given, tuple) or len(given) != 2:
        raise InputError(
            "give readings as read_readings returns them, or as a dict of at least one site's"
        )
    return Observations(sites, *given)


def _numbers(values: ArrayLike, sites: Sites) -> Floats:
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    return finite(values, "the readings", gaps=not sites.schedule.is_plain)
