"""Log-determinants and traces of K = G + Γ, kept up to date as sites join and leave a design.

A design S is held as a whitening T, with TᵀT = K_SS⁻¹, and as each group's Schur complement: the
covariance of its readings given those of S. When a site joins or leaves, a few rows t whiten its
readings given the others'. With Z = t K_S·, every complement then changes by its block of ZᵀZ. So
a step costs one product with the design's rows, and no factorisation. Square roots are updated,
and never K⁻¹ itself, whose round-off would grow with the square of K's condition number.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.groups import NONE
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.criteria.grams import Grams
from oedtoolkit.design.criteria.rows import NoiseRows
from oedtoolkit.design.criteria.triangular import inverted, log_determinants, orthonormalised

# Sites join and leave in batches whose Z has at most this many floats.
BATCH_FLOATS = 2**22
# Round-off gathers in the complements, so they are computed afresh after this many steps.
MOST_STEPS = 1000


class Covariances:
    """Each sample's K at one θ, as a stack.

    Args:
        cross: The X of tr(K⁻¹X), if that is wanted.
        with_noise: Whether the stack ends with Γ itself.

    Attributes:
        own: Each group's diagonal block, (stack, groups, w, w).
    """

    def __init__(
        self, grams: Grams, noise: NoiseModel, theta: Floats, cross: Grams | None, with_noise: bool
    ) -> None:
        self.samples, self.cross, self.width = grams.samples, cross, noise.groups.width
        self._grams, self._noise, self._theta = grams, noise, theta
        self._noise_rows, self._stack = NoiseRows(noise, theta), grams.samples + with_noise
        self.own = self._sum(grams.own, noise.own_covariances(theta))

    def between(self, design: Indices, others: Indices) -> Floats:
        """A design's rows against some other groups, (stack, kw, lw)."""
        noise = self._noise.covariance(design, self._theta, others)
        return self._sum(self._grams.between(design, others), noise)

    def times(self, design: Indices, weights: Floats) -> Floats:
        """Weights (stack or samples, c, kw) times a design's rows against every group."""
        product = self._noise_rows.times(design, weights)
        product[: self.samples] += self._grams.times(design, weights[: self.samples])
        return product

    def _sum(self, signal: Floats, noise: Floats) -> Floats:
        total = np.empty((self._stack, *noise.shape))
        np.add(signal, noise, out=total[: self.samples])
        total[self.samples :] = noise
        return total


class Schur:
    """The state of one design, at first the empty one. Methods return new states.

    Results at the design's own groups are meaningless.

    Attributes:
        steps: How many changes it has been through.
    """

    def __init__(self, covariances: Covariances) -> None:
        self._of, self.design, self.steps = covariances, NONE, 0
        self._whiten: Callable[[], Floats] = lambda: np.empty((len(covariances.own), 0, 0))
        self._complements, self._log_determinant = covariances.own, np.zeros(len(covariances.own))
        # What the design leaves unexplained of X: of its thin factor, or of its diagonal blocks.
        self._trace, self._residual, self._thin = np.zeros(covariances.samples), np.empty(0), None
        if cross := covariances.cross:
            self._thin = cross.thin_factor
            self._residual = cross.own if self._thin is None else self._thin

    def log_determinants(self) -> Floats:
        """log det K of the design with each group added, (stack, groups)."""
        if self._of.width > 1:
            added = log_determinants(np.linalg.cholesky(self._complements))
        else:
            added = np.log(self._variances())
        return self._log_determinant[:, None] + added

    def traces(self) -> Floats:
        """tr(K⁻¹X) of the design with each group added, (samples, groups)."""
        samples, residual = self._of.samples, self._residual
        if self._of.width == 1:
            squares = residual[..., 0, 0] if self._thin is None else _squares(residual)
            return self._trace[:, None] + squares / self._variances()[:samples]
        complements = self._complements[:samples]
        if self._thin is None:
            added = np.einsum("snvv->sn", np.linalg.solve(complements, residual))
        else:
            columns = self._by_group(residual).transpose(0, 2, 3, 1)
            added = np.einsum("snvp,snvp->sn", columns, np.linalg.solve(complements, columns))
        return self._trace[:, None] + added

    def moved(self, joining: Indices, leaving: Indices) -> Self:
        """The state once some groups have left, and others joined."""
        state, batch = self, max(1, BATCH_FLOATS // self._of.own.size)
        for start in range(0, len(leaving), batch):
            state = state._without(leaving[start : start + batch])
        for start in range(0, len(joining), batch):
            state = state._with(joining[start : start + batch])
        return state

    @cached_property
    def _whitening(self) -> Floats:
        """T, (stack, rows, kw). Most states are only looked at, so it is made on demand."""
        whitening = self._whiten()
        del self._whiten
        # A site that leaves takes its columns away, but no rows.
        if whitening.shape[1] > 1.25 * whitening.shape[2] + 6 * self._of.width:
            return inverted(np.linalg.cholesky(self._of.between(self.design, self.design)))
        return whitening

    def _with(self, groups: Indices) -> Self:
        design, old = np.concatenate([self.design, groups]), self._whitening
        (stack, rows, size), border = old.shape, self._of.between(groups, design)
        whitened = border[:, :, :size] @ old.mT
        root = np.linalg.cholesky(border[:, :, size:] - whitened @ whitened.mT)
        whitening = np.zeros((stack, rows + root.shape[1], border.shape[2]))
        whitening[:, :rows, :size], whitening[:, rows:, size:] = old, (inverse := inverted(root))
        whitening[:, rows:, :size] = -inverse @ whitened @ old
        other = self._successor(design, lambda: whitening, log_determinants(root))
        other._complements = self._complements - other._change(
            design, whitening, whitening[:, rows:], joins=True
        )
        # Any positive definite block will do, in place of the zeros.
        other._complements[:, groups] = self._of.own[:, groups]
        return other

    def _without(self, groups: Indices) -> Self:
        old, leaves = self._whitening, (self.design == groups[:, None]).any(axis=0)
        columns = leaves.repeat(self._of.width)
        basis, log_precision = orthonormalised(old[:, :, columns])
        rows = basis.mT @ old
        other = self._successor(
            self.design[~leaves], lambda: (old - basis @ rows)[:, :, ~columns], log_precision
        )
        other._complements = other._change(self.design, old, rows, joins=False)
        own = other._complements[:, groups]
        other._complements += self._complements
        other._complements[:, groups] = own
        return other

    def _successor(self, design: Indices, whiten: Callable[[], Floats], change: Floats) -> Self:
        other = copy(self)
        del other._whitening
        other.design, other._whiten, other.steps = design, whiten, self.steps + 1
        other._log_determinant = self._log_determinant + change
        return other

    def _change(self, larger: Indices, whitening: Floats, rows: Floats, joins: bool) -> Floats:
        """Update the trace for some `rows` t, and return the blocks of ZᵀZ.

        `larger` is the design that includes the sites in question, and `whitening` is its T.
        """
        products = self._of.times(larger, rows)
        change = self._paired(products, products)
        if (cross := self._of.cross) is None:
            return change
        samples, width = self._of.samples, self._of.width
        rows, products, whitening = rows[:samples], products[:samples], whitening[:samples]
        slots = (larger[:, None] * width + np.arange(width)).ravel()
        if self._thin is not None:
            seen = self._thin[:, :, slots] @ rows.mT
            trace, explained = np.einsum("spc,spc->s", seen, seen), _outer(seen, products)
        else:
            with_all = cross.times(larger, rows)
            with_design = with_all[:, :, slots]
            seen = with_design @ rows.mT
            weights = with_design @ whitening.mT @ whitening - seen @ rows / 2
            half = self._paired(products, with_all - self._of.times(larger, weights))
            trace, explained = np.einsum("scc->s", seen), half + half.mT
        self._trace = self._trace + trace if joins else self._trace - trace
        self._residual = (np.subtract if joins else np.add)(self._residual, explained, explained)
        return change

    def _by_group(self, rows: Floats) -> Floats:
        return rows.reshape(*rows.shape[:2], -1, self._of.width)

    def _paired(self, left: Floats, right: Floats) -> Floats:
        """leftᵀ right group by group, (stack, groups, w, w), from two of (stack, c, groups × w)."""
        if self._of.width == 1:
            return np.einsum("scn,scn->sn", left, right)[..., None, None]
        # With one array on both sides, NumPy calls a symmetric routine that is slower when small.
        right = self._by_group(right).swapaxes(1, 2).copy()
        return self._by_group(left).transpose(0, 2, 3, 1) @ right

    def _variances(self) -> Floats:
        if not self._complements.min() > 0:
            raise np.linalg.LinAlgError("a Schur complement is not positive")
        return self._complements[..., 0, 0]


class Walk:
    """The states of the designs that a search visits, each reached from the nearest in hand."""

    def __init__(self, covariances: Covariances) -> None:
        self._empty = self._whole = self._reduced = Schur(covariances)
        self._groups = covariances.own.shape[1]

    def to(self, design: Indices, without: tuple[int, ...]) -> Schur:
        """The state of a design less a few of its sites. The first of those changes least often."""
        wanted = np.zeros(self._groups, dtype=bool)
        wanted[design] = True
        if len(design) != len(self._whole.design) or not wanted[self._whole.design].all():
            self._whole = self._reduced = self._reach(design, wanted)
        if not without:
            return self._whole
        if self._reduced is self._whole or without[0] in self._reduced.design:
            self._reduced = self._whole.moved(NONE, np.array(without[:1]))
        return self._reduced.moved(NONE, np.array(without[1:]))

    def forget(self) -> None:
        """Compute the next state afresh."""
        self._whole = self._reduced = self._empty

    def _reach(self, design: Indices, wanted: np.ndarray) -> Schur:
        def saved_steps(state: Schur) -> int:
            return 2 * wanted[state.design].sum() - len(state.design)

        known = [x for x in (self._empty, self._whole, self._reduced) if x.steps < MOST_STEPS]
        start, missing = max(known, key=saved_steps), wanted.copy()
        missing[start.design] = False
        return start.moved(design[missing[design]], start.design[~wanted[start.design]])


def _squares(rows: Floats) -> Floats:
    return np.einsum("spn,spn->sn", rows, rows)


def _outer(columns: Floats, rows: Floats) -> Floats:
    """Their product. With one column, `matmul` would not use BLAS."""
    return columns * rows if rows.shape[1] == 1 else columns @ rows
