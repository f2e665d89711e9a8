"""What a search maximises: an objective's least value over a finite pool of noise settings."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.criteria.objective import Objective

# Values this close, relatively, are a tie, so that round-off never chooses between mirror images.
TIE = 1e-8
CACHE_BYTES = 2**27


class Pool:
    """An objective at several θ. Designs leave out the installed sites, which always count."""

    def __init__(self, objective: Objective, installed: Indices, theta: Floats) -> None:
        self.objective, self.installed, self.thetas = objective, installed, [theta]
        # Starts run into each other, and each round retraces much of the one before.
        entries = CACHE_BYTES // (8 * len(objective.sites) + 256)
        self._extensions = lru_cache(entries)(self._compute_extensions)

    def values(self, designs: Indices, first: int = 0) -> Floats:
        """The least values (batch,) of designs (batch, k), over the settings from `first` on."""
        whole = np.hstack([np.tile(self.installed, (len(designs), 1)), designs])
        values = [self.objective.values(whole, theta) for theta in self.thetas[first:]]
        return np.minimum.reduce(values)

    def value(self, design: Indices) -> float:
        """The least value of one design (k,)."""
        return float(self.values(design[None])[0])

    def best(self, designs: Sequence[Indices]) -> Indices:
        """The first of the best of some designs, whose sizes may differ."""
        return designs[first_best(np.array([self.value(design) for design in designs]))]

    def extensions(self, base: Indices) -> Floats:
        """The least value of `base` with each site added, (sites,)."""
        return self._extensions(tuple(sorted(base.tolist())), len(self.thetas))

    def _compute_extensions(self, base: tuple[int, ...], settings: int) -> Floats:
        whole = np.array([*self.installed, *base], dtype=np.intp)
        newest = self.objective.extensions(whole, self.thetas[settings - 1])
        return np.minimum(newest, self._extensions(base, settings - 1)) if settings > 1 else newest


def beats(value: float, rival: float) -> bool:
    """Whether `value` is above `rival` by more than a tie."""
    return value - rival > TIE * abs(value)


def first_best(values: Floats) -> int:
    """The first position that ties with the maximum."""
    best = values.max()
    return int(np.argmax(values >= best - TIE * abs(best)))
