"""The factor on the noise's correlation that readings' occasions and components give."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.groups import Groups

# With at most this many patterns, the factors of every pair of them are tabulated.
FEW_PATTERNS = 16


class Series:
    """Readings of different series have independent noise. Within one, it decays with time.

    Groups that are read alike share a pattern, and most problems have just one. Below, `rates` is
    1/τ for each kind of sensor, and 0 for a kind with no correlation time.

    Args:
        groups: Those of single readings, even if `bases` will combine them.
        kind: Each group's kind of sensor, (groups,).
        timed: Whether each kind has a correlation time. If not, each moment is its own series.

    Attributes:
        pattern: Each group's, (groups,).
        real: Which slots of each pattern are not padding, (patterns, w).
        bases: If set, the factors are those of these sums of the readings, (patterns, w, sums).
    """

    bases: Floats | None = None

    def __init__(self, groups: Groups, kind: Indices, timed: np.ndarray) -> None:
        slots, schedule = groups.slots, groups.sites.schedule
        moments = np.searchsorted(schedule.occasions.times, schedule.time[slots])
        moments *= ~timed[kind, None]
        labels = schedule.experiment[slots] + 1, schedule.component[slots], moments
        series = np.where(
            slots < 0, -1, np.ravel_multi_index(labels, [x.max() + 1 for x in labels])
        )
        times = np.nan_to_num(schedule.time[slots]) * (timed[kind, None] & (slots >= 0))
        keys = np.column_stack([kind, series, times])
        first, self.pattern = np.zeros(1, np.intp), np.zeros(len(keys), np.intp)
        if (keys != keys[0]).any():
            _, first, self.pattern = np.unique(keys, return_index=True, return_inverse=True, axis=0)
        self._kind, self._series, self._times = kind[first], series[first], times[first]
        self.real = self._series >= 0
        self._tabulated: tuple[bytes, Floats] | None = None

    @property
    def few(self) -> bool:
        """Whether there are few enough patterns for a `table`."""
        return len(self.real) <= FEW_PATTERNS

    def combine(self, bases: Floats) -> None:
        """Set `bases`, whose columns of zeros are padding."""
        self.bases, self.real, self._tabulated = bases, bases.any(axis=1), None

    def table(self, rates: Floats) -> Floats:
        """The factors between all the patterns, (patterns, patterns, w, w)."""
        if self._tabulated is None or self._tabulated[0] != rates.tobytes():
            every = np.arange(len(self.real))
            self._tabulated = rates.tobytes(), self.factors(every[:, None], every, rates)
        return self._tabulated[1]

    def between(self, rows: Indices, columns: Indices, rates: Floats) -> Floats:
        """The factors of groups (..., k) and (..., l), broadcastable to (..., k, w, l × w)."""
        if len(self.real) == 1:
            return np.tile(self.table(rates)[0, 0], columns.shape[-1])
        left, right = self.pattern[rows][..., :, None], self.pattern[columns][..., None, :]
        blocks = self.table(rates)[left, right] if self.few else self.factors(left, right, rates)
        *batch, count, others, width, _ = blocks.shape
        return blocks.swapaxes(-3, -2).reshape(*batch, count, width, others * width)

    def factors(self, left: Indices, right: Indices, rates: Floats, slope: bool = False) -> Floats:
        """Those of patterns paired by broadcasting, (..., w, w), or their derivatives in ln τ."""
        series = self._series[left][..., :, None]
        linked = (series == self._series[right][..., None, :]) & (series >= 0)
        lags = np.abs(self._times[left][..., :, None] - self._times[right][..., None, :])
        lags *= rates[self._kind[left]][..., None, None]
        factors = linked * np.exp(-lags) * (lags if slope else 1.0)
        return factors if self.bases is None else self.bases[left].mT @ factors @ self.bases[right]
