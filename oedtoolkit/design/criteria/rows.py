"""Products of a few weights with the rows of G or of Γ that a design picks."""

from collections.abc import Callable

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.groups import Groups
from oedtoolkit.core.noise_model import NoiseModel

# `Rows` keeps this many groups beyond a design's, for the designs just before it.
SPARE_ROWS = 2


class Rows:
    """The rows of a stack of matrices for the latest design, updated in place as it changes.

    Args:
        fetch: Gives any design's rows, (stack, kw, groups × w).
    """

    def __init__(self, groups: Groups, fetch: Callable[[Indices], Floats]) -> None:
        self._fetch, self._width = fetch, groups.width
        self._rows = np.empty((0, 0, 0, 0))
        self._place, self._held = np.full(len(groups), -1), np.empty(0, dtype=np.intp)
        self._last_used, self._uses = np.empty(0), 0

    def times(self, design: Indices, weights: Floats) -> Floats:
        """Weights (samples, c, kw) times a design's rows. A stack of one serves every sample."""
        if (missing := design[self._place[design] < 0]).size:
            self._load(design, missing)
        places, (samples, count, _) = self._place[design], weights.shape
        self._uses += 1
        self._last_used[places] = self._uses
        stack, used = len(self._rows), places.max() + 1
        spread = np.zeros((samples, count, used, self._width))
        spread[:, :, places] = weights.reshape(samples, count, len(design), self._width)
        rows = self._rows[:, :used].reshape(stack, used * self._width, -1)
        return (spread.reshape(stack, -1, rows.shape[1]) @ rows).reshape(samples, count, -1)

    def _load(self, design: Indices, missing: Indices) -> None:
        fetched, held = self._fetch(missing), len(self._held)
        fetched = fetched.reshape(len(fetched), len(missing), self._width, -1)
        if (more := len(design) + SPARE_ROWS - held) > 0:
            if held + more > self._rows.shape[1]:
                # Pages that are never written take no memory.
                grown = np.zeros((len(fetched), 2 * (held + more), *fetched.shape[2:]))
                if held:
                    grown[:, :held] = self._rows[:, :held]
                self._rows = grown
            self._held = np.append(self._held, np.full(more, -1))
            self._last_used = np.append(self._last_used, np.zeros(more))
        kept = self._place[design]
        self._last_used[kept[kept >= 0]] = np.inf
        places = np.argsort(self._last_used, kind="stable")[: len(missing)]
        evicted = self._held[places]
        self._place[evicted[evicted >= 0]] = -1
        self._rows[:, places], self._held[places], self._place[missing] = fetched, missing, places


class NoiseRows:
    """The same for Γ at one θ.

    Γ is a correlation in space times one in time. For wide groups the two are applied in turn,
    which costs a share 1/w as much, and needs no row of Γ.
    """

    def __init__(self, noise: NoiseModel, theta: Floats) -> None:
        self._noise, self._theta, every = noise, theta, np.arange(len(noise.groups))
        self._std, series = noise.std(every, theta), noise.series
        self._rows = Rows(noise.groups, lambda design: noise.covariance(design, theta, every)[None])
        self._separable = noise.groups.width > 2 and series.few
        self._members = [every[series.pattern == n] for n in range(len(series.real) * series.few)]

    def times(self, design: Indices, weights: Floats) -> Floats:
        """Weights (samples, c, kw) times a design's rows."""
        if not self._separable:
            return self._rows.times(design, weights)
        noise, site = self._noise, self._noise.groups.site
        by_group = weights.reshape(-1, len(design), noise.groups.width)
        scaled = (by_group * self._std[design]).swapaxes(0, 1)
        links = noise.series.table(noise.rates(self._theta))[noise.series.pattern[design]]
        rho = noise.correlation(site[:, None], site[design], self._theta)
        product = np.empty((len(by_group), *self._std.shape))
        for pattern, members in enumerate(self._members):
            in_time = (scaled @ links[:, pattern]).swapaxes(0, 1)
            if len(members) == len(site):
                np.matmul(rho, in_time, out=product)
            else:
                product[:, members] = rho[members] @ in_time
        product *= self._std
        product[:, design] += by_group * (noise.groups.slots[design] < 0)
        return product.reshape(*weights.shape[:2], -1)
