"""Tables of readings that have a column of times, or of experiments."""

from itertools import compress

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.tables.columns import UNIT, Table, has_number
from oedtoolkit.io.tables.names import UNNAMED, named, require_one_unit

_UNIT = "( (s|sec|seconds|min|minutes|h|hours|d|days?|yr|years))?"
_NAMES = {
    "time": (f"(t|times?|elapsed( time)?){_UNIT}", "seconds|minutes|hours|days|years"),
    "experiment": ("experiment|test|(load )?case",),
}


class OccasionColumns:
    """The columns that say when each row was read, as stated or found; None if there is none."""

    def __init__(
        self, table: Table, sites: Sites, time: str | None, experiment: str | None
    ) -> None:
        self._table, self._sites, possible = table, sites, sites.schedule.occasions
        self.time = _column(table, time, "time", bool(possible.times))
        self.experiment = _column(table, experiment, "experiment", bool(possible.experiments))
        self.names = [name for name in (self.time, self.experiment) if name]

    def by_occasion(self, stated: list[str]) -> Observations | None:
        """The readings, if the table has a column for each sensor."""
        table, sites, known = self._table.without(self.names), self._sites, set(self._sites.ids)
        ids = {x: x if x in known else UNIT.sub("", x).strip() for x in stated or table.columns}
        if "id" in table or not (loggers := [x for x in ids if ids[x] in known]):
            return None
        for name in named(UNNAMED, ids, wanted=False):  # It may be a misspelt sensor.
            if ids[name] not in known and has_number(*table.text(name)):
                advice = "rename or delete it, or name the sensors' columns with values="
                raise table.column_error(f"has a column {name!r} that is no site's id: {advice}")
        indices = sites.find([ids[name] for name in loggers])
        if sites.schedule.component[sites.readings_of(indices)].any():
            advice = "give each sensor and occasion a row, since these read several components"
            raise InputError(f"{table.source} has one column for each sensor: {advice}")
        for kind in set(kinds := [sites.kinds[site] for site in indices]):
            require_one_unit(table, compress(map(table.heading, loggers), np.array(kinds) == kind))
        rows, site = np.meshgrid(np.arange(len(table)), np.asarray(indices))
        readings = table.numbers(loggers, np.nan).T.reshape(-1, 1)
        return self.observations(rows.ravel(), site.ravel(), readings)

    def observations(self, rows: Indices, site: Indices, values: Floats) -> Observations:
        """From records of one sensor on one occasion: each has a row, a site and components."""
        sites, (record, component) = self._sites, np.nonzero(~np.isnan(values))
        if not record.size:
            raise InputError(f"{self._table.source} has no readings")
        row, site = rows[record], site[record]
        experiment = self._experiments(row, site)
        times = self._times(row, site, experiment)
        stated = Schedule(sites.schedule.experiments, experiment, times, component)
        found = sites.schedule.find(sites.site_of_reading, stated, site)
        numbers = np.array(self._table.lines)[row]
        for n in np.flatnonzero(found < 0).tolist():
            own = sites.schedule[sites.readings_of(site[[n]])]
            known = listing(dict.fromkeys(own.occasion(x) or "once" for x in range(len(own))), 6)
            where = f"{self._table.source}, line {numbers[n]}: sensor {sites.ids[site[n]]!r}"
            if component[n] > own.component.max():
                cause = f"{where} reads {own.component.max() + 1} value(s), and this row has more"
                raise InputError(f"{cause}: name the columns of readings with values=")
            raise InputError(
                f"{where} has no reading {stated.occasion(n) or 'without a time'}. It is read "
                f"{known}. Check the unit of time, or give the sensors these times"
            )
        order = np.argsort(found, kind="stable")
        for first in np.flatnonzero(np.diff(found[order]) == 0):
            earlier, later = order[first : first + 2]
            cause = f"{sites.labels()[found[later]]} is also on line {numbers[earlier]}"
            raise InputError(f"{self._table.source}, line {numbers[later]}: {cause}")
        return Observations.of_rows(sites, found, values[record, component], adopts_noise=True)

    def _experiments(self, rows: Indices, site: Indices) -> Indices:
        table, schedule = self._table, self._sites.schedule
        if self.experiment is None:
            return self._implied(schedule.experiment, site, "experiment")
        cells = table.text(self.experiment)
        number = {name: n for n, name in enumerate(schedule.experiments)}
        for row in rows:
            if cells[row] not in number:
                cause = f"there is no experiment {cells[row]!r}; they are {listing(number)}"
                raise table.cell_error(row, self.experiment, cause)
        return np.array([number[cells[row]] for row in rows])

    def _times(self, rows: Indices, site: Indices, experiment: Indices) -> Floats:
        """Each rounded to the sensor's own. One that reads a steady state has none."""
        sites = self._sites
        if self.time is None:
            return self._implied(sites.schedule.time, site, "time")
        times = self._table.numbers(self.time, np.nan)[rows]
        pairs, series = np.unique([site, experiment], axis=1, return_inverse=True)
        by_pair = np.split(np.argsort(series), np.cumsum(np.bincount(series))[:-1])
        for (sensor, test), members in zip(pairs.T, by_pair, strict=True):
            own = sites.schedule[sites.readings_of(np.array([sensor]))]
            own = own[own.experiment == test]
            nearest = own.nearest_times(times[members])
            kept = np.isnan(nearest) & bool(own.occasions.times or not len(own))
            times[members] = np.where(kept, times[members], nearest)
        return times

    def _implied(self, by_reading: np.ndarray, site: Indices, what: str) -> np.ndarray:
        """A column that is left out is known if each of these sensors has just one value of it."""
        sites = self._sites
        for each in np.unique(site):
            if len(np.unique(by_reading[sites.readings_of(np.array([each]))])) > 1:
                cause = f"needs a column for the {what} of each reading of {sites.ids[each]!r}"
                raise self._table.column_error(f"{cause}: name it with {what}=")
        return by_reading[sites.slots[site, 0]]


def _column(table: Table, stated: str | None, what: str, used: bool) -> str | None:
    if stated and not used:
        raise InputError(f"the problem's sensors have no {what}s: leave out {what}=")
    if stated or not used:
        return stated
    # A capital T is more often a temperature.
    columns = [x for x in table.columns if not (x.startswith("T") and named("t", [x]))]
    found = next(filter(None, (named(pattern, columns) for pattern in _NAMES[what])), None)
    return table.only(found, f"its {what}s", what) if found else None
