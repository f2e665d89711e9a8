"""Noise laid over sites: the covariance of any design, at any setting θ."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.noise import Noise, NoiseByKind, StatedNoise, simplest
from oedtoolkit.core.sites import Sites

# Two sites whose correlation is this close to 1 count as one place.
SINGULAR_GAP = 1e-8
# Two sensors with nearly the same noise at different scales can be subtracted to cancel it. Real
# sensors never share their noise so exactly, so above this correlation such a pair is not allowed.
MOST_CORRELATED = 0.99


class NoiseModel:
    """The noise of every candidate site, as a function of a point θ of the unit cube.

    θ has an entry for each site's σ, then one for each correlation length. Entry t sets its value
    to low·(high/low)ᵗ, so ½ is nominal and a known setting ignores its entry.

    Covariances follow `Sites.slots`: a padding slot has variance 1 and no correlation, so that it
    adds no information. Nothing of size sites² is stored.

    Args:
        sites: The candidates.
        noise: Their noise, if it is not the one that they carry.

    Attributes:
        uncertain: Which entries of θ matter, (size,).
        nominal: The θ at the geometric midpoints, (size,).
    """

    def __init__(self, sites: Sites, noise: StatedNoise | None = None) -> None:
        self.sites = sites = sites.with_noise(noise)
        self._std, self.by_kind = sites.std_bounds(), sites.noise or {}
        count, dim = sites.points.shape
        self._kind = np.array([list(self.by_kind).index(kind) for kind in sites.kinds])
        self._length_entries: list[slice] = []
        lengths = np.empty((2, 0))
        for stated in self.by_kind.values():
            bounds = stated.length_bounds()
            if bounds.shape[1] not in (0, 1, dim):
                raise InputError(
                    f"the noise has {bounds.shape[1]} correlation lengths, but the sites are in "
                    f"{dim}-D: give one length, or one for each axis"
                )
            self._length_entries.append(slice(lengths.shape[1], lengths.shape[1] + bounds.shape[1]))
            lengths = np.hstack([lengths, bounds])
        self._lengths = lengths
        self._std_span = np.log(self._std[1] / self._std[0])
        self._length_span = np.log(lengths[1] / lengths[0])
        self.uncertain = np.concatenate([self._std_span.any(axis=1), self._length_span > 0])
        self.nominal: Floats = np.full(count + lengths.shape[1], 0.5)
        if len(pairs := self._closest_pairs(1 - SINGULAR_GAP)):
            raise _singular(listing(f"{sites.ids[i]!r} and {sites.ids[j]!r}" for i, j in pairs))

    @property
    def independent(self) -> bool:
        """Whether Γ is diagonal."""
        return not self._length_span.size

    def entries_of(self, design: Indices) -> Indices:
        """The uncertain entries of θ on which a design (k,) depends."""
        entries = np.concatenate([design, np.arange(len(self.sites), len(self.nominal))])
        return entries[self.uncertain[entries]]

    def std(self, designs: Indices, theta: Floats) -> Floats:
        """σ, (..., k, widest), of designs (..., k)."""
        return self._std[0, designs] * np.exp(theta[designs, None] * self._std_span[designs])

    def reading_std(self, theta: Floats) -> Floats:
        """σ of all the candidates' readings, (readings,)."""
        return self.std(np.arange(len(self.sites)), theta)[self.sites.slots >= 0]

    def cancelling(self, rows: Indices, columns: Indices) -> np.ndarray:
        """Which sites, paired by broadcasting, differ in σ and may be above `MOST_CORRELATED`."""
        longest = np.ones_like(self.nominal)
        ratios = self.std(rows, self.nominal) / self.std(columns, self.nominal)
        unequal = (np.abs(ratios - 1) > 1e-9).any(axis=-1)
        return unequal & (self.correlation(rows, columns, longest) > MOST_CORRELATED)

    @cached_property
    def may_cancel(self) -> bool:
        """False if no pair is `cancelling`, as a quick test shows for most noise."""
        std = self.std(np.arange(len(self.sites)), self.nominal)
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
        rho = (rows == columns).astype(np.float64)
        for number, stated in enumerate(self.by_kind.values()):
            if stated.correlation_length is not None:
                related = (self._kind[rows] == number) & (self._kind[columns] == number)
                decay = np.exp(-self._scaled_gaps(rows, columns, number, theta).sum(axis=-1))
                rho = np.where(related & (rows != columns), (1 - stated.nugget) * decay, rho)
        return rho

    def covariance(self, designs: Indices, theta: Floats, others: Indices | None = None) -> Floats:
        """Γ of designs (..., k), (..., k × widest, k × widest), or between them and `others`."""
        others = designs if others is None else others
        rho = self.correlation(designs[..., :, None], others[..., None, :], theta)
        *batch, rows, columns = rho.shape
        width = self.sites.slots.shape[1]
        blocks = np.zeros((*batch, rows, width, columns, width))
        left, right = self.std(designs, theta), self.std(others, theta)
        for part in range(width):
            real = (self.sites.widths[designs] > part)[..., :, None]
            real = real & (self.sites.widths[others] > part)[..., None, :]
            linked = real | (designs[..., :, None] == others[..., None, :])
            scale = left[..., :, None, part] * right[..., None, :, part]
            blocks[..., part, :, part] = rho * linked * scale
        return blocks.reshape(*batch, rows * width, columns * width)

    def cholesky(self, designs: Indices, theta: Floats) -> Floats:
        """The lower factor of `covariance`. A singular design is refused, never given jitter."""
        covariance = self.covariance(designs, theta)
        try:
            return np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            smallest = np.linalg.eigvalsh(covariance)[..., 0]
            design = designs[np.unravel_index(smallest.argmin(), smallest.shape)]
            raise _singular(listing(self.sites.ids[site] for site in design)) from None

    def gradient(self, design: Indices, theta: Floats, sensitivity: Floats) -> Floats:
        """The gradient in θ, (size,), of a value whose derivative in a design's Γ is given."""
        size, width = len(design), self.sites.slots.shape[1]
        weights = (sensitivity + sensitivity.T) * self.covariance(design, theta)
        weights = weights.reshape(size, width, size, width)
        gradient = np.zeros_like(theta)
        gradient[design] = (weights.sum(axis=(2, 3)) * self._std_span[design]).sum(axis=1)
        by_pair = weights.sum(axis=(1, 3)) / 2
        for number, entries in enumerate(self._length_entries):
            if entries.stop > entries.start:
                gaps = self._scaled_gaps(design[:, None], design, number, theta)
                slopes = np.einsum("i,ij,ijl->l", self._kind[design] == number, by_pair, gaps)
                gradient[len(self.sites) :][entries] = slopes * self._length_span[entries]
        return gradient

    def at(self, theta: Floats) -> NoiseByKind:
        """The known noise that θ stands for, with a σ for every candidate site."""
        known = {}
        for number, (kind, stated) in enumerate(self.by_kind.items()):
            members = np.flatnonzero(self._kind == number)
            std = self.std(members, theta)[:, : self.sites.widths[members].max()]
            lengths = self._lengths_at(theta)[self._length_entries[number]].tolist()
            known[kind] = Noise(
                std[:, 0] if (std == std[:, :1]).all() else std,
                lengths[0] if len(lengths) == 1 else tuple(lengths) or None,
                stated.nugget,
            )
        return simplest(known)

    def nearest_neighbours(self, theta: Floats) -> Indices:
        """For each site, the other with which it is most correlated; itself if there is none."""
        nearest = np.arange(len(self.sites))
        for number, entries in enumerate(self._length_entries):
            members = np.flatnonzero(self._kind == number)
            lengths = self._lengths_at(theta)[entries]
            if lengths.size and len(members) > 1:
                points = self.sites.points[members] / lengths
                _, pairs = KDTree(points).query(points, k=2, p=2 if lengths.size == 1 else 1)
                first, second = members[pairs.T]
                nearest[members] = np.where(first == members, second, first)
        return nearest

    def _lengths_at(self, theta: Floats) -> Floats:
        return self._lengths[0] * np.exp(theta[len(self.sites) :] * self._length_span)

    def _scaled_gaps(self, rows: Indices, columns: Indices, kind: int, theta: Floats) -> Floats:
        """Separations in correlation lengths, (..., number of this kind's lengths)."""
        lengths = self._lengths_at(theta)[self._length_entries[kind]]
        gaps = np.abs(self.sites.points[rows] - self.sites.points[columns])
        return (
            np.linalg.norm(gaps, axis=-1, keepdims=True) if lengths.size == 1 else gaps
        ) / lengths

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
