"""The pieces of each sample's Gram matrix G that a criterion asks for.

Rows and columns follow `Groups.slots`, and are zero at padding. Below, w is the groups' width.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple
from weakref import proxy

import numpy as np
from scipy.linalg import solve_triangular

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.groups import Combinations, Groups
from oedtoolkit.design.criteria.rows import Rows

# The size of the cache of rows during a search, in bytes.
ROW_CACHE = 2**27
# A factor with at most this many columns is used as it is, and never multiplied out.
THIN = 8


class Term(NamedTuple):
    """`weight` times the matrices `array` (samples, readings, ·), or times F Fᵀ if `factored`."""

    weight: float
    array: Floats
    factored: bool


class Grams(ABC):
    """One Gram matrix per sample."""

    def __init__(self, groups: Groups, samples: int) -> None:
        self.groups, self.samples = groups, samples
        self._latest: tuple[bytes, Floats] | None = None

    def over(self, groups: Groups) -> "Grams":
        """The same matrices, with their readings in other groups."""
        if groups is self.groups:
            return self
        if not isinstance(groups, Combinations):
            return self._regrouped(groups)
        parts: list[tuple[float, Grams]] = []
        for weight, array, factored in self.terms():
            sums = groups.combined(array, square=not factored)
            parts.append((weight, (FactoredGrams if factored else DenseGrams)(groups, sums)))
        return parts[0][1] if len(parts) == parts[0][0] == 1 else GramSum(parts)

    @abstractmethod
    def _regrouped(self, groups: Groups) -> "Grams": ...

    @abstractmethod
    def within(self, designs: Indices) -> Floats:
        """The sub-blocks (batch, samples, kw, kw) of designs (batch, k)."""

    @abstractmethod
    def between(self, design: Indices, others: Indices) -> Floats:
        """A design's rows against some other groups, (samples, kw, lw)."""

    @abstractmethod
    def rows(self, design: Indices) -> Floats:
        """A design's rows against every group, (samples, kw, groups × w)."""

    @abstractmethod
    def floats_per_design(self, size: int) -> int:
        """How many floats `within` needs for one design of `size` sites."""

    @abstractmethod
    def terms(self) -> list[Term]:
        """The stored arrays whose sum is G. Their rows are all the readings, in no groups."""

    def check_truncation(self, design: Indices, roots: Floats) -> None:  # noqa: B027
        """Raise if G's truncation is too coarse for a design, given Cholesky factors of G + Γ."""

    def block(self, design: Indices) -> Floats:
        """`within` for one design, (samples, kw, kw). The last is kept, so do not write to it."""
        if self._latest is None or self._latest[0] != design.tobytes():
            self._latest = design.tobytes(), self.between(design, design)
        return self._latest[1]

    def times(self, design: Indices, weights: Floats) -> Floats:
        """Weights (samples, c, kw) times a design's `rows`."""
        return self._rows.times(design, weights)

    @cached_property
    def _rows(self) -> Rows:
        # A bound method would make a cycle, and so keep large arrays alive.
        return Rows(self.groups, partial(type(self).rows, proxy(self)))

    @cached_property
    def thin_factor(self) -> Floats | None:
        """Fᵀ, (samples, rank, groups × w), if G = F Fᵀ with a rank of at most `THIN`."""
        terms = self.terms()
        if sum(x.array.shape[2] if x.factored and x.weight > 0 else np.inf for x in terms) > THIN:
            return None
        factor = np.concatenate([np.sqrt(x.weight) * x.array.mT for x in terms], axis=1)
        return _padded(factor, self.groups.slots.ravel(), 2)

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

    def _regrouped(self, groups: Groups) -> Grams:
        return DenseGrams(groups, self._grams)

    def within(self, designs: Indices) -> Floats:
        slots = self.groups.slots_of(designs)
        return self._entries(slots, slots).swapaxes(0, 1)

    def between(self, design: Indices, others: Indices) -> Floats:
        return self._entries(self.groups.slots_of(design), self.groups.slots_of(others))

    def rows(self, design: Indices) -> Floats:
        rows = _padded(self._grams, self.groups.slots_of(design), 1)
        slots = self.groups.slots.ravel()
        return rows if self._in_order else _padded(rows, slots, 2)

    def floats_per_design(self, size: int) -> int:
        return self.samples * (size * self.groups.width) ** 2

    def terms(self) -> list[Term]:
        return [Term(1.0, self._grams, False)]

    def _entries(self, rows: Indices, columns: Indices) -> Floats:
        rows, columns = rows[..., :, None], columns[..., None, :]
        entries, flat = rows * self._grams.shape[1] + columns, self._grams.reshape(self.samples, -1)
        if self._in_order:
            return flat.take(entries, 1)
        return _padded(flat, np.where((rows < 0) | (columns < 0), -1, entries), 1)


class FactoredGrams(Grams):
    """G ≈ F Fᵀ, with a sketch W whose W Wᵀ is an unbiased estimate of what F leaves out.

    Args:
        factors: F, (samples, readings, rank).
        remainders: W, (samples, readings, probes).
        tolerance: The largest truncation error allowed in a reported design, in nats per sensor.
    """

    def __init__(
        self,
        groups: Groups,
        factors: Floats,
        remainders: Floats | None = None,
        tolerance: float = 0.0,
    ) -> None:
        super().__init__(groups, len(factors))
        self._factors, self._tolerance = factors, tolerance
        self._remainders = factors[..., :0] if remainders is None else remainders
        row_bytes = 8 * self.samples * groups.slots.size * groups.width
        self._cached: dict[int, Floats] = {}
        self._most_cached = ROW_CACHE // row_bytes

    def _regrouped(self, groups: Groups) -> Grams:
        return FactoredGrams(groups, self._factors, self._remainders, self._tolerance)

    def within(self, designs: Indices) -> Floats:
        factors = _padded(self._factors, self.groups.slots_of(designs), 1).swapaxes(0, 1)
        return factors @ factors.mT

    def between(self, design: Indices, others: Indices) -> Floats:
        return self._of(design) @ self._of(others).mT

    def rows(self, design: Indices) -> Floats:
        # A single row reads all the factors, and a search comes back to the same sites.
        if len(design) != 1:
            return self._of(design) @ self._in_slots.mT
        rows = self._cached.pop(group := int(design[0]), None)
        self._cached[group] = rows = self._of(design) @ self._in_slots.mT if rows is None else rows
        if len(self._cached) > self._most_cached:
            del self._cached[next(iter(self._cached))]
        return rows

    def times(self, design: Indices, weights: Floats) -> Floats:
        if self._factors.shape[2] > 1.5 * weights.shape[2]:
            return super().times(design, weights)
        return weights @ self._of(design) @ self._in_slots.mT

    def floats_per_design(self, size: int) -> int:
        slots = size * self.groups.width
        return self.samples * slots * max(slots, self._factors.shape[2])

    def terms(self) -> list[Term]:
        return [Term(1.0, self._factors, True)]

    def check_truncation(self, design: Indices, roots: Floats) -> None:
        # log det is concave, so ½ tr((F Fᵀ + Γ)⁻¹ (G − F Fᵀ)) bounds the loss.
        remainders = _padded(self._remainders, self.groups.slots_of(design), 1)
        sensors = len(np.unique(self.groups.site[design]))
        whitened = map(partial(solve_triangular, lower=True), roots, remainders)
        lost = sum(np.vdot(each, each) for each in whitened) / (2 * self.samples * sensors)
        if lost > self._tolerance:
            raise ConvergenceError(
                f"the study's low-rank factors lose about {lost:.2g} nats a sensor on this design, "
                f"above their tolerance of {self._tolerance:g}: linearize again with a smaller "
                "tolerance, or keep the sensors further apart"
            )

    def _of(self, design: Indices) -> Floats:
        return _padded(self._factors, self.groups.slots_of(design), 1)

    @cached_property
    def _in_slots(self) -> Floats:
        in_order = np.array_equal(self.groups.slots.ravel(), np.arange(self._factors.shape[1]))
        return self._factors if in_order else self._of(np.arange(len(self.groups)))


class DiagonalGrams(Grams):
    """Those of independent readings, from their variances (samples, readings)."""

    def __init__(self, groups: Groups, variances: Floats) -> None:
        super().__init__(groups, len(variances))
        self._variances = variances

    def _regrouped(self, groups: Groups) -> Grams:
        return DiagonalGrams(groups, self._variances)

    def within(self, designs: Indices) -> Floats:
        return np.array([self.between(design, design) for design in designs])

    def between(self, design: Indices, others: Indices) -> Floats:
        rows, columns = self.groups.slots_of(design), self.groups.slots_of(others)
        return _padded(self._variances, rows, 1)[..., None] * (rows[:, None] == columns)

    def rows(self, design: Indices) -> Floats:
        return self.between(design, np.arange(len(self.groups)))

    def floats_per_design(self, size: int) -> int:
        return self.samples * (size * self.groups.width) ** 2

    def terms(self) -> list[Term]:
        return [Term(1.0, np.array(list(map(np.diag, self._variances))), False)]


class GramSum(Grams):
    """A weighted sum of Gram matrices."""

    def __init__(self, parts: Sequence[tuple[float, Grams]]) -> None:
        super().__init__(parts[0][1].groups, parts[0][1].samples)
        self._parts = parts

    def _regrouped(self, groups: Groups) -> Grams:
        return GramSum([(weight, part.over(groups)) for weight, part in self._parts])

    def within(self, designs: Indices) -> Floats:
        return np.add.reduce([weight * part.within(designs) for weight, part in self._parts])

    def between(self, design: Indices, others: Indices) -> Floats:
        return np.add.reduce([x * part.between(design, others) for x, part in self._parts])

    def rows(self, design: Indices) -> Floats:
        return np.add.reduce([weight * part.rows(design) for weight, part in self._parts])

    def floats_per_design(self, size: int) -> int:
        return sum(part.floats_per_design(size) for _, part in self._parts)

    def terms(self) -> list[Term]:
        terms = [(weight, term) for weight, part in self._parts for term in part.terms()]
        return [term._replace(weight=weight * term.weight) for weight, term in terms]


def _padded(array: Floats, slots: Indices, axis: int) -> Floats:
    """`array` at `slots` along `axis`, with zeros for padding."""
    taken = array.take(slots, axis)
    taken[(slice(None),) * axis + (slots < 0,)] = 0.0
    return taken
