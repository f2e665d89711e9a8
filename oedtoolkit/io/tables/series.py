"""Tables of readings that have a column of times, or of experiments."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.observations import Observations
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.tables.columns import Table, words

_TIME_NAMES = {("t",), ("time",), ("times",), ("elapsed",), ("elapsed", "time")}
_UNIT_NAMES = {(unit,) for unit in ("seconds", "minutes", "hours", "days", "years")}
_EXPERIMENT_NAMES = {("experiment",), ("test",), ("case",), ("load", "case")}
_UNITS = {"s", "sec", "seconds", "min", "minutes", "h", "hours", "d", "day", "days", "yr", "years"}
# How loggers and spreadsheets mark a reading that was not taken.
GAPS = ("", "-", "na", "n/a", "#n/a", "nan", "null")


class OccasionColumns:
    """The columns that say when each row was read. Either is None if the table has none.

    Args:
        time, experiment: Their names, if the user has stated them.
    """

    def __init__(
        self, table: Table, sites: Sites, time: str | None, experiment: str | None
    ) -> None:
        self._table, self._sites, possible = table, sites, sites.schedule.occasions
        self.time = _column(table, time, _TIME_NAMES, "time", bool(possible.times))
        self.experiment = _column(
            table, experiment, _EXPERIMENT_NAMES, "experiment", bool(possible.experiments)
        )
        self.names = [name for name in (self.time, self.experiment) if name]

    def observations(self, lines: Indices, site: Indices, values: Floats) -> Observations:
        """From records, each of which is one sensor on one occasion.

        Args:
            lines: The position of each record's row in the table.
            site: Its sensor.
            values: Its components, (records, most), with NaN for gaps.
        """
        sites, (record, component) = self._sites, np.nonzero(~np.isnan(values))
        if not record.size:
            raise InputError(f"{self._table.source} has no readings")
        row, site = lines[record], site[record]
        experiment = self._experiments(row, site)
        times = self._times(row, site, experiment)
        stated = Schedule(sites.schedule.experiments, experiment, times, component)
        found = sites.schedule.find(sites.site_of_reading, stated, site)
        numbers = np.array(list(self._table.rows))[row]
        for n in np.flatnonzero(found < 0).tolist():
            own = sites.schedule[sites.readings_of(site[[n]])]
            known = listing(dict.fromkeys(own.occasion(x) or "once" for x in range(len(own))), 6)
            where = f"{self._table.source}, line {numbers[n]}: sensor {sites.ids[site[n]]!r}"
            if component[n] > own.component.max():
                raise InputError(
                    f"{where} reads {own.component.max() + 1} value(s), and this row has more: "
                    "name the columns of readings with values="
                )
            raise InputError(
                f"{where} has no reading {stated.occasion(n) or 'without a time'}. It is read "
                f"{known}. Check the unit of time, or give the sensors these times"
            )
        order = np.argsort(found, kind="stable")
        for first in np.flatnonzero(np.diff(found[order]) == 0):
            earlier, later = order[first : first + 2]
            raise InputError(
                f"{self._table.source}, line {numbers[later]}: {sites.labels()[found[later]]} is "
                f"also on line {numbers[earlier]}"
            )
        return Observations.of_rows(sites, found, values[record, component], adopts_noise=True)

    def _experiments(self, rows: Indices, site: Indices) -> Indices:
        table, schedule = self._table, self._sites.schedule
        if self.experiment is None:
            return self._implied(schedule.experiment, site, "experiment")
        cells, lines = table.text(self.experiment), list(table.rows)
        number = {name: n for n, name in enumerate(schedule.experiments)}
        for row in rows:
            if cells[row] not in number:
                cause = f"there is no experiment {cells[row]!r}; they are {listing(number)}"
                raise table.cell_error(lines[row], self.experiment, cause)
        return np.array([number[cells[row]] for row in rows])

    def _times(self, rows: Indices, site: Indices, experiment: Indices) -> Floats:
        """Each rounded to the sensor's own. One that reads a steady state has none."""
        sites = self._sites
        if self.time is None:
            return self._implied(sites.schedule.time, site, "time")
        times = self._table.numbers(self.time, np.nan, GAPS)[rows]
        pairs, series = np.unique([site, experiment], axis=1, return_inverse=True)
        for (sensor, test), members in zip(
            pairs.T, np.split(np.argsort(series), np.cumsum(np.bincount(series))), strict=False
        ):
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
                raise self._table.column_error(
                    f"needs a column that gives the {what} of each reading of {sites.ids[each]!r}: "
                    f"name it with {what}="
                )
        return by_reading[sites.slots[site, 0]]


def _column(
    table: Table, stated: str | None, names: set[tuple[str, ...]], what: str, used: bool
) -> str | None:
    if stated and not used:
        raise InputError(f"the problem's sensors have no {what}s: leave out {what}=")
    if stated or not used:
        return stated
    # A capital T is more often a temperature.
    columns = [
        x for x in table.columns if words(x) and not (words(x) == ("t",) and x.startswith("T"))
    ]
    found = [x for x in columns if tuple(w for w in words(x) if w not in _UNITS) in names]
    found = found or [x for x in columns if what == "time" and words(x) in _UNIT_NAMES]
    return table.only(found, f"{what}s", what) if found else None
