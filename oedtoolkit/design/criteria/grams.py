"""The pieces of each sample's Gram matrix G that a criterion asks for.

Rows and columns follow `Groups.slots`, and are zero at padding. Below, w is the groups' width.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.groups import Groups

# The size of the cache of rows during a search, in bytes.
ROW_CACHE = 2**28


class Term(NamedTuple):
    """`weight` times the matrices `array` (samples, readings, ·), or times F Fᵀ if `factored`."""

    weight: float
    array: Floats
    factored: bool


class Grams(ABC):
    """One Gram matrix per sample."""

    def __init__(self, groups: Groups, samples: int) -> None:
        self.groups, self.samples = groups, samples

    @abstractmethod
    def over(self, groups: Groups) -> "Grams":
        """The same matrices, with their readings in other groups."""

    @abstractmethod
    def within(self, designs: Indices) -> Floats:
        """The sub-blocks (batch, samples, kw, kw) of designs (batch, k)."""

    @abstractmethod
    def rows(self, design: Indices) -> Floats:
        """A design's rows against every group, (samples, kw, groups × w)."""

    @abstractmethod
    def floats_per_design(self, size: int) -> int:
        """How many floats `within` needs for one design of `size` sites."""

    @abstractmethod
    def terms(self) -> list[Term]:
        """The stored arrays whose sum is G. Their rows are all the readings, in no groups."""

    def check_truncation(self, design: Indices, inverse: Floats) -> None:  # noqa: B027
        """Raise if G's truncation is too coarse for a design, given (G + Γ)⁻¹ (samples, kw, kw)."""

    @cached_property
    def own(self) -> Floats:
        """Each group's diagonal block, (samples, groups, w, w)."""
        singles = np.arange(len(self.groups))[:, None]
        parts = np.array_split(singles, 1 + len(singles) // 256)
        return np.concatenate([self.within(part) for part in parts]).swapaxes(0, 1).copy()


class DenseGrams(Grams):
    """Gram matrices stored in full, (samples, readings, readings)."""

    def __init__(self, groups: Groups, grams: Floats) -> None:
        super().__init__(groups, len(grams))
        self._grams = grams
        self._in_order = np.array_equal(groups.slots.ravel(), np.arange(grams.shape[1]))

    def over(self, groups: Groups) -> Grams:
        return DenseGrams(groups, self._grams)

    def within(self, designs: Indices) -> Floats:
        slots = self.groups.slots_of(designs)
        entries = slots[:, :, None] * self._grams.shape[1] + slots[:, None, :]
        entries[(slots[:, :, None] < 0) | (slots[:, None, :] < 0)] = -1
        return _padded(self._grams.reshape(self.samples, -1), entries, 1).swapaxes(0, 1)

    def rows(self, design: Indices) -> Floats:
        rows = _padded(self._grams, self.groups.slots_of(design), 1)
        slots = self.groups.slots.ravel()
        return rows if self._in_order else _padded(rows, slots, 2)

    def floats_per_design(self, size: int) -> int:
        return self.samples * (size * self.groups.width) ** 2

    def terms(self) -> list[Term]:
        return [Term(1.0, self._grams, False)]


class FactoredGrams(Grams):
    """G ≈ F Fᵀ, with a sketch W whose W Wᵀ is an unbiased estimate of what F leaves out.

    Args:
        factors: F, (samples, readings, rank).
        remainders: W, (samples, readings, probes).
        tolerance: The largest truncation error allowed in a reported design, in nats per sensor.
    """

    def __init__(
        self, groups: Groups, factors: Floats, remainders: Floats, tolerance: float
    ) -> None:
        super().__init__(groups, len(factors))
        self._factors, self._remainders, self._tolerance = factors, remainders, tolerance
        row_bytes = 8 * self.samples * groups.slots.size * groups.width
        # A cache of a method would refer to this object, and outlast it by hundreds of megabytes.
        self._site_rows = lru_cache(max(ROW_CACHE // row_bytes, 128))(
            partial(_group_rows, factors, groups)
        )

    def over(self, groups: Groups) -> Grams:
        return FactoredGrams(groups, self._factors, self._remainders, self._tolerance)

    def within(self, designs: Indices) -> Floats:
        factors = _padded(self._factors, self.groups.slots_of(designs), 1).swapaxes(0, 1)
        return factors @ factors.mT

    def rows(self, design: Indices) -> Floats:
        none = np.empty((self.samples, 0, self.groups.slots.size))
        return np.concatenate([none, *map(self._site_rows, design.tolist())], axis=1)

    def floats_per_design(self, size: int) -> int:
        slots = size * self.groups.width
        return self.samples * slots * max(slots, self._factors.shape[2])

    def terms(self) -> list[Term]:
        return [Term(1.0, self._factors, True)]

    def check_truncation(self, design: Indices, inverse: Floats) -> None:
        # log det is concave, so ½ tr((F Fᵀ + Γ)⁻¹ (G − F Fᵀ)) bounds the loss.
        remainders = _padded(self._remainders, self.groups.slots_of(design), 1)
        sensors = len(np.unique(self.groups.site[design]))
        lost = np.vdot(remainders, inverse @ remainders) / (2 * self.samples * sensors)
        if lost > self._tolerance:
            raise ConvergenceError(
                f"the study's low-rank factors lose about {lost:.2g} nats a sensor on this design, "
                f"above their tolerance of {self._tolerance:g}: linearize again with a smaller "
                "tolerance, or keep the sensors further apart"
            )


class GramSum(Grams):
    """A weighted sum of Gram matrices."""

    def __init__(self, parts: Sequence[tuple[float, Grams]]) -> None:
        super().__init__(parts[0][1].groups, parts[0][1].samples)
        self._parts = parts

    def over(self, groups: Groups) -> Grams:
        return GramSum([(weight, part.over(groups)) for weight, part in self._parts])

    def within(self, designs: Indices) -> Floats:
        return np.add.reduce([weight * part.within(designs) for weight, part in self._parts])

    def rows(self, design: Indices) -> Floats:
        return np.add.reduce([weight * part.rows(design) for weight, part in self._parts])

    def floats_per_design(self, size: int) -> int:
        return sum(part.floats_per_design(size) for _, part in self._parts)

    def terms(self) -> list[Term]:
        terms = [(weight, term) for weight, part in self._parts for term in part.terms()]
        return [term._replace(weight=weight * term.weight) for weight, term in terms]


def _group_rows(factors: Floats, groups: Groups, group: int) -> Floats:
    own = _padded(factors, groups.slots[group], 1)
    return _padded(own @ factors.mT, groups.slots.ravel(), 2)


def _padded(array: Floats, slots: Indices, axis: int) -> Floats:
    """`array` at `slots` along `axis`, with zeros for padding."""
    taken = array.take(slots, axis)
    taken[(slice(None),) * axis + (slots < 0,)] = 0.0
    return taken
