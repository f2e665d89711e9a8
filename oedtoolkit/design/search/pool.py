"""What a search maximises: an objective's minimum over a finite pool of noise settings."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.io.checkpoints import Journal, Outcome

# Values within this relative distance tie, so round-off never chooses between symmetric designs.
TIE = 1e-8
CACHE_BYTES = 2**27


class Pool:
    """An objective at several θ. Designs leave out the installed sites, which always count.

    Attributes:
        journal: Keeps the results of long steps, for a search that is started again.
    """

    def __init__(self, objective: Objective, installed: Indices, theta: Floats) -> None:
        self.objective, self.installed, self.thetas = objective, installed, [theta]
        self.journal = Journal()
        # Cached, because different starts and successive rounds visit many of the same designs.
        entries = CACHE_BYTES // (8 * len(objective.sites) + 256)
        self._extensions = lru_cache(entries)(self._compute_extensions)

    def values(self, designs: Indices, first: int = 0) -> Floats:
        """The minima (batch,) for designs (batch, k), over the settings from `first` on."""
        whole = np.hstack([np.tile(self.installed, (len(designs), 1)), designs])
        values = [self.objective.values(whole, theta) for theta in self.thetas[first:]]
        return np.minimum.reduce(values)

    def value(self, design: Indices) -> float:
        """The minimum over the pool for one design (k,)."""
        return float(self.values(design[None])[0])

    def best(self, designs: Sequence[Indices]) -> Indices:
        """The best of some designs, whose sizes may differ. The first wins a tie."""
        return designs[first_best(np.array([self.value(design) for design in designs]))]

    def extensions(self, base: Indices) -> Floats:
        """The minimum over the pool for `base` with each site added, (sites,)."""
        return self._extensions(tuple(sorted(base.tolist())), len(self.thetas))

    def worst(self, design: Indices) -> tuple[float, Floats]:
        """A design's least value at any setting, in the pool or not, and that θ."""

        def compute() -> Outcome:
            found = self.objective.worst(np.concatenate([self.installed, design]), self.thetas)
            return {"value": np.array(found.value), "theta": found.theta}

        found = self.journal(["worst", len(self.thetas), design], compute)
        return float(found["value"]), found["theta"]

    def step(
        self, name: object, start: Indices, move: Callable[[], Indices | None]
    ) -> Indices | None:
        """The design that a long step makes of `start`, which depends on nothing but the pool."""

        def compute() -> Outcome:
            return {} if (design := move()) is None else {"design": design}

        found = self.journal([name, len(self.thetas), start], compute).get("design")
        return None if found is None else found.astype(np.intp)

    def _compute_extensions(self, base: tuple[int, ...], settings: int) -> Floats:
        whole = np.array([*self.installed, *base], dtype=np.intp)
        newest = self.objective.extensions(whole, self.thetas[settings - 1])
        return np.minimum(newest, self._extensions(base, settings - 1)) if settings > 1 else newest


def beats(value: float, other: float) -> bool:
    """Whether `value` is above `other` by more than a tie."""
    return value - other > TIE * abs(value)


def first_best(values: Floats) -> int:
    """The first position that ties with the maximum."""
    best = values.max()
    return int(np.argmax(values >= best - TIE * abs(best)))
