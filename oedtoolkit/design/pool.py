"""What a search maximises: a criterion's least value over a finite pool of noise settings."""

from functools import lru_cache

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.protocols import Criterion

# Values this close, relatively, are a tie, so that round-off never chooses between mirror images.
TIE = 1e-8
CACHE_BYTES = 2**27


class Pool:
    """A criterion at several θ. Designs leave out the installed sites, which always count."""

    def __init__(self, criterion: Criterion, installed: Indices, theta: Floats) -> None:
        self.criterion, self.installed, self.thetas = criterion, installed, [theta]
        # Starts run into each other, and each round retraces much of the one before.
        entries = CACHE_BYTES // (8 * len(criterion.noise.sites) + 256)
        self._extensions = lru_cache(entries)(self._compute_extensions)

    def values(self, designs: Indices, first: int = 0) -> Floats:
        """The least values (batch,) of designs (batch, k), over the settings from `first` on."""
        whole = np.hstack([np.tile(self.installed, (len(designs), 1)), designs])
        values = [self.criterion.values(whole, theta) for theta in self.thetas[first:]]
        return np.minimum.reduce(values)

    def extensions(self, base: Indices) -> Floats:
        """The least value of `base` with each site added, (sites,)."""
        return self._extensions(tuple(sorted(base.tolist())), len(self.thetas))

    def _compute_extensions(self, base: tuple[int, ...], settings: int) -> Floats:
        whole = np.array([*self.installed, *base], dtype=np.intp)
        newest = self.criterion.extensions(whole, self.thetas[settings - 1])
        return np.minimum(newest, self._extensions(base, settings - 1)) if settings > 1 else newest


def beats(value: float, rival: float) -> bool:
    """Whether `value` is above `rival` by more than a tie."""
    return value - rival > TIE * abs(value)


def first_best(values: Floats) -> int:
    """The first position that ties with the maximum."""
    best = values.max()
    return int(np.argmax(values >= best - TIE * abs(best)))
