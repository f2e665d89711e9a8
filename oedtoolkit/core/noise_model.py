"""Noise laid over sites: the covariance of any design, at any setting θ."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.groups import NONE, Combinations, Groups
from oedtoolkit.core.noise import Noise, NoiseByKind, StatedNoise, simplest
from oedtoolkit.core.schedule import Occasions
from oedtoolkit.core.series import Series
from oedtoolkit.core.sites import Sites

# Two sites whose correlation is this close to 1 count as one place.
SINGULAR_GAP = 1e-8
# Two sensors with nearly the same noise at different scales can be subtracted to cancel it. Real
# sensors never share their noise so exactly, so above this correlation such a pair is not allowed.
MOST_CORRELATED = 0.99


class NoiseModel:
    """The noise of every candidate site, as a function of a point θ of the unit cube.

    θ has an entry for each site's σ, then one for each correlation length and time. Entry t sets
    its value to low·(high/low)ᵗ, so ½ is nominal and a known setting ignores its entry.

    Designs are lists of `groups`, and covariances follow their slots: a padding slot has variance
    1 and no correlation, so that it adds no information. Nothing of size sites² is stored.

    Args:
        sites: The candidates.
        noise: Their noise, if it is not the one that they carry.
        in_hand: As for `Groups`.

    Attributes:
        uncertain: Which entries of θ matter, (size,).
        nominal: The θ at the geometric midpoints, (size,).
        series: How the groups' readings are correlated, apart from their sites' distance.
    """

    def __init__(
        self, sites: Sites, noise: StatedNoise | None = None, in_hand: Indices = NONE
    ) -> None:
        self.sites = sites = sites.with_noise(noise)
        self._bounds, self.by_kind = sites.reading_std_bounds(), sites.noise or {}
        self._kind = np.array([list(self.by_kind).index(kind) for kind in sites.kinds])
        # Each kind's correlation lengths, and then its correlation time, among all the scales.
        self._length_entries: list[slice] = []
        self._time_entries: list[slice] = []
        scales = np.empty((2, 0))
        for kind, stated in self.by_kind.items():
            self._check(kind, stated)
            for entries, bounds in [
                (self._length_entries, stated.length_bounds()),
                (self._time_entries, stated.time_bounds()),
            ]:
                entries.append(slice(scales.shape[1], scales.shape[1] + bounds.shape[1]))
                scales = np.hstack([scales, bounds])
        self._scales, self._scale_span = scales, np.log(scales[1] / scales[0])
        self._span = np.log(self._bounds[1] / self._bounds[0])
        by_site = np.bincount(sites.site_of_reading, self._span, len(sites))
        self.uncertain = np.concatenate([by_site, self._scale_span]) > 0
        self.nominal: Floats = np.full(len(self.uncertain), 0.5)
        self._lay_out(Groups(sites, in_hand=in_hand))
        if len(pairs := self._closest_pairs(1 - SINGULAR_GAP)):
            raise _singular(listing(f"{sites.ids[i]!r} and {sites.ids[j]!r}" for i, j in pairs))

    def on(self, occasions: Occasions) -> Self:
        """The same noise and θ, where new sensors are read on these occasions alone."""
        return self.over(self.groups.on(occasions))

    def over(self, groups: Groups) -> Self:
        """The same noise and θ, with the readings in other groups."""
        other = copy(self)
        other._lay_out(groups)
        return other

    @property
    def independent(self) -> bool:
        """Whether Γ is diagonal."""
        return not self._scale_span.size

    def entries_of(self, design: Indices) -> Indices:
        """The uncertain entries of θ on which a design (k,) depends."""
        count = len(self.sites)
        entries = np.concatenate([design[design < count], np.arange(count, len(self.nominal))])
        return entries[self.uncertain[entries]]

    def uncertain_scales(self) -> tuple[list[int], list[int]]:
        """The uncertain entries of θ that set correlation lengths, and those that set times."""
        entries = range(len(self.sites), len(self.nominal))
        lengths, times = (
            [entry for part in parts for entry in entries[part] if self.uncertain[entry]]
            for parts in (self._length_entries, self._time_entries)
        )
        return lengths, times

    def std(self, designs: Indices, theta: Floats) -> Floats:
        """σ, (..., k, width), of designs (..., k)."""
        setting = theta[self.groups.site[designs], None]
        return self._slot_low[designs] * np.exp(setting * self._slot_span[designs])

    def reading_std(self, theta: Floats) -> Floats:
        """σ of all the candidates' readings, (readings,)."""
        return self._bounds[0] * np.exp(theta[self.sites.site_of_reading] * self._span)

    def cancelling(self, rows: Indices, columns: Indices) -> np.ndarray:
        """Which sites, paired by broadcasting, differ in σ and may be above `MOST_CORRELATED`."""
        longest = np.ones_like(self.nominal)
        ratios = self._nominal_std[rows] / self._nominal_std[columns]
        unequal = (np.abs(ratios - 1) > 1e-9).any(axis=-1)
        return unequal & (self.correlation(rows, columns, longest) > MOST_CORRELATED)

    @cached_property
    def may_cancel(self) -> bool:
        """False if no pair is `cancelling`, as a quick test shows for most noise."""
        std = self._nominal_std
        varied = any(np.ptp(std[self._kind == kind], axis=0).any() for kind in set(self._kind))
        return varied and bool(len(self._closest_pairs(MOST_CORRELATED)))

    def refuse_cancelling(self, sensors: Indices, others: Indices) -> None:
        """Raise if one of `sensors` and one of `others` are `cancelling`."""
        if not self.may_cancel:
            return
        for row, column in np.argwhere(self.cancelling(sensors[:, None], others)):
            first, second = self.sites.ids[sensors[row]], self.sites.ids[others[column]]
            raise InputError(
                f"sensors {first!r} and {second!r} differ in σ, but their noise's correlation is "
                f"above {MOST_CORRELATED}, so one would seem to cancel the other's. Leave one out, "
                "or give the noise a nugget of at least 0.01"
            )

    def correlation(self, rows: Indices, columns: Indices, theta: Floats) -> Floats:
        """ρ between sites that are paired by broadcasting `rows` against `columns`."""
        same = rows == columns
        rho = same.astype(np.float64)
        for number, stated in enumerate(self.by_kind.values()):
            if stated.correlation_length is not None:
                first, *others = self._scaled_gaps(rows, columns, number, theta)
                decay, related = (1 - stated.nugget) * np.exp(-sum(others, first)), ~same
                if len(self.by_kind) > 1:
                    related &= (self._kind[rows] == number) & (self._kind[columns] == number)
                rho = np.where(related, decay, rho)
        return rho

    def covariance(self, designs: Indices, theta: Floats, others: Indices | None = None) -> Floats:
        """Γ of designs (..., k), (..., k × width, k × width), or between them and `others`."""
        std = self.std(designs, theta)
        others, their_std = (designs, std) if others is None else (others, self.std(others, theta))
        site, width = self.groups.site, self.groups.width
        rho = self.correlation(site[designs][..., :, None], site[others][..., None, :], theta)
        if self._scalar:
            return rho * std * their_std.mT
        *batch, rows, columns = rho.shape
        in_space = rho[..., None] * their_std[..., None, :, :]
        blocks = in_space.reshape(*batch, rows, 1, columns * width) * std[..., None]
        blocks *= self.series.between(designs, others, self.rates(theta))
        if not self.series.real.all():
            same = designs[..., :, None, None] == others[..., None, None, :]
            *at, slot, column = np.nonzero(same & (self.groups.slots[designs] < 0)[..., None])
            blocks[*at, slot, column * width + slot] = 1.0
        return blocks.reshape(*batch, rows * width, columns * width)

    def own_covariances(self, theta: Floats) -> Floats:
        """Γ of each group alone, (groups, width, width)."""
        return self.covariance(np.arange(len(self.groups))[:, None], theta)

    def cholesky(self, designs: Indices, theta: Floats, covariance: Floats | None = None) -> Floats:
        """The lower factor of `covariance`. A singular design is refused, never given jitter."""
        covariance = self.covariance(designs, theta) if covariance is None else covariance
        try:
            return np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            smallest = np.linalg.eigvalsh(covariance)[..., 0]
            design = designs[np.unravel_index(smallest.argmin(), smallest.shape)]
            raise _singular(
                listing(self.sites.ids[site] for site in self.groups.site[design])
            ) from None

    def gradient(
        self, design: Indices, theta: Floats, sensitivity: Floats, covariance: Floats | None = None
    ) -> Floats:
        """The gradient in θ, (size,), of a value whose derivative in a design's Γ is given."""
        size, width, sites = len(design), self.groups.width, self.groups.site[design]
        covariance = self.covariance(design, theta) if covariance is None else covariance
        sensitivity = sensitivity + sensitivity.T
        weights = (sensitivity * covariance).reshape(size, width, size * width)
        by_std = (weights.sum(axis=2) * self._slot_span[design]).sum(axis=1)
        by_pair = weights.sum(axis=1).reshape(size, size, width).sum(axis=2)
        slopes = np.zeros(len(self._scale_span))
        for number in range(len(self.by_kind)):
            alike = (self._kind[sites] == number)[:, None] / 2
            if slopes[entries := self._length_entries[number]].size:
                gaps = self._scaled_gaps(sites[:, None], sites, number, theta)
                slopes[entries] = [np.vdot(alike * by_pair, each) for each in gaps]
            if self._scale_span[entries := self._time_entries[number]].any():
                slopes[entries] = (alike * self._by_time(design, theta, sensitivity)).sum()
        return np.append(np.bincount(sites, by_std, len(self.sites)), slopes * self._scale_span)

    def at(self, theta: Floats) -> NoiseByKind:
        """The known noise that θ stands for, with a σ for every candidate site."""
        known, scales, by_site = {}, self._scales_at(theta), self._std_by_site(theta)
        for number, (kind, stated) in enumerate(self.by_kind.items()):
            members = np.flatnonzero(self._kind == number)
            std = by_site[members, : self.sites.widths[members].max()]
            lengths = scales[self._length_entries[number]].tolist()
            known[kind] = Noise(
                std[:, 0] if (std == std[:, :1]).all() else std,
                lengths[0] if len(lengths) == 1 else tuple(lengths) or None,
                stated.nugget,
                *scales[self._time_entries[number]].tolist(),
            )
        return simplest(known)

    def correlation_times(self, theta: Floats) -> Floats:
        """Each site's, (sites,); infinite where there is none."""
        return self._times_by_kind(theta)[self._kind]

    def rates(self, theta: Floats) -> Floats:
        """Each kind's 1/τ, as `Series` takes it."""
        return 1 / self._times_by_kind(theta)

    def nearest_neighbours(self, theta: Floats) -> Indices:
        """For each site, the other with which it is most correlated; itself if there is none."""
        nearest = np.arange(len(self.sites))
        for number, entries in enumerate(self._length_entries):
            members = np.flatnonzero(self._kind == number)
            lengths = self._scales_at(theta)[entries]
            if lengths.size and len(members) > 1:
                points = self.sites.points[members] / lengths
                _, pairs = KDTree(points).query(points, k=2, p=2 if lengths.size == 1 else 1)
                first, second = members[pairs.T]
                nearest[members] = np.where(first == members, second, first)
        return nearest

    def _check(self, kind: str, stated: Noise) -> None:
        lengths, dim = stated.length_bounds().shape[1], self.sites.points.shape[1]
        if lengths:
            self.sites.require_places("a correlation length")
        if lengths not in (0, 1, dim):
            raise InputError(
                f"the noise has {lengths} correlation lengths, but the sites are in "
                f"{dim}-D: give one length, or one for each axis"
            )
        if stated.correlation_time is not None and not self.sites.schedule.occasions.times:
            raise InputError(
                f"the noise of {kind!r} has a correlation_time, but no sensor is read at any times"
            )

    def _lay_out(self, groups: Groups) -> None:
        single = groups.source if isinstance(groups, Combinations) else groups
        self.groups, real = groups, groups.slots >= 0
        self.series = Series(single, self._kind[groups.site], self.rates(self.nominal) > 0)
        low, span = self._bounds[0, single.slots], self._span[single.slots]
        if isinstance(groups, Combinations):
            self.series.combine(groups.bases)
            low, span = np.ones(1), span[:, :1]
        self._slot_low, self._slot_span = np.where(real, low, 1.0), np.where(real, span, 0.0)
        self._scalar = single.width == 1 and self.series.real.tolist() == [[True]]

    def _by_time(self, design: Indices, theta: Floats, sensitivity: Floats) -> Floats:
        """For each pair of groups, (k, k), the sum of `sensitivity` times dΓ/d ln τ."""
        std, sites = self.std(design, theta), self.groups.site[design]
        patterns, at = np.unique(self.series.pattern[design], return_inverse=True)
        slopes = self.series.factors(patterns[:, None], patterns, self.rates(theta), slope=True)
        scaled = (sensitivity * np.outer(std, std)).reshape(*std.shape, *std.shape)
        by_pair = np.einsum("ivjw,ijvw->ij", scaled, slopes[at[:, None], at])
        return by_pair * self.correlation(sites[:, None], sites, theta)

    def _times_by_kind(self, theta: Floats) -> Floats:
        scales = self._scales_at(theta)
        return np.array([scales[x].min(initial=np.inf) for x in self._time_entries])

    def _std_by_site(self, theta: Floats) -> Floats:
        """σ as `Sites.slots` lays the readings out, with a site's first in place of padding."""
        slots = self.sites.slots
        return self.reading_std(theta)[np.where(slots < 0, slots[:, :1], slots)]

    @cached_property
    def _nominal_std(self) -> Floats:
        return self._std_by_site(self.nominal)

    def _scales_at(self, theta: Floats) -> Floats:
        return self._scales[0] * np.exp(theta[len(self.sites) :] * self._scale_span)

    def _scaled_gaps(
        self, rows: Indices, columns: Indices, kind: int, theta: Floats
    ) -> list[Floats]:
        """The separations in each of this kind's correlation lengths."""
        lengths = self._scales_at(theta)[self._length_entries[kind]]
        gaps = [axis[rows] - axis[columns] for axis in self.sites.points.T]
        if lengths.size < len(gaps):
            return [np.sqrt(sum(gap * gap for gap in gaps)) / lengths[0]]
        return [np.abs(gap) / length for gap, length in zip(gaps, lengths, strict=True)]

    def _closest_pairs(self, above: float) -> Indices:
        """Nearest neighbours (pairs, 2) whose correlation can be above this."""
        longest = np.ones_like(self.nominal)
        sites, nearest = np.arange(len(self.sites)), self.nearest_neighbours(longest)
        close = (sites != nearest) & (self.correlation(sites, nearest, longest) > above)
        return np.unique(np.sort(np.column_stack([sites, nearest])[close]), axis=0)


def _singular(sites: str) -> InputError:
    return InputError(
        f"the noise covariance is singular: sites {sites} are at one place, for this correlation "
        "length, so their information would be unbounded. Drop one, or give the noise a nugget"
    )
