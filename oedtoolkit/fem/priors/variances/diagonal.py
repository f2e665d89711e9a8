"""Exact selected entries of inverses, for about the cost of a few sparse factorisations.

Nested dissection orders the unknowns, a multifrontal pass eliminates them, and Takahashi's
recurrence then gives the inverse on each front, from the top separator down.

A⁻¹MA⁻¹ is −d/dε (A + εM)⁻¹ at 0, so every block comes with its slope in ε. Of symmetric blocks,
only the upper triangles count.
"""

from collections.abc import Iterator

import numpy as np
from petsc4py import PETSc
from scipy import sparse
from scipy.linalg import cholesky
from scipy.linalg.blas import dsymm, dsyr2k, dsyrk, dtrsm
from scipy.linalg.lapack import dpotri

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.reporting import Tally, step
from oedtoolkit.parallel.memory import require_memory

# So many unknowns are not worth dissecting.
LEAF = 128
# So many rows are copied between fronts at a time, which keeps their indices in the cache.
STRIP = 64


class _Front:
    """The unknowns from `start` to `stop`, which are eliminated together.

    A front's entries are an array (2, length) of values and slopes. Its own unknowns' rows come
    first, and then the square on its border.

    Attributes:
        border: The later unknowns that are coupled to them or to those below.
        wanted: Whether the inverse is needed here or below.
        work: The time of one pass over it, in units of a small front's: calls, copies and products.
        inverse, coupling: F₁₁⁻¹ and F₁₁⁻¹F₁₂ with their slopes, where 1 is its own unknowns and 2
            is its border. They are kept between the two passes.
    """

    inverse: Floats
    coupling: Floats

    def __init__(
        self, upper: sparse.csr_array, start: int, stop: int, children: list["_Front"], wanted: bool
    ) -> None:
        self.size, self.children, self.wanted = stop - start, children, wanted
        self.stored = slice(upper.indptr[start], upper.indptr[stop])
        self._counts = np.diff(upper.indptr[start : stop + 1])
        self._columns = upper.indices[self.stored]
        # BLAS refuses empty arrays, so every border ends with an unknown that is coupled to none.
        coupled = [self._columns, *(child.border for child in children), [upper.shape[0]]]
        self._members = np.unique(np.concatenate(coupled))
        self.border: Indices = self._members[self.size :]
        self.work = 1 + len(self._members) ** 2 * (self.size + 60) // 2_000_000

    def tree(self) -> Iterator["_Front"]:
        """This front and all below it."""
        yield self
        for child in self.children:
            yield from child.tree()

    def zeros(self) -> tuple[Floats, Floats, Floats, Floats]:
        """New entries, and views of their blocks 11, 12 and 22."""
        size, border = self.size, len(self.border)
        entries = np.zeros((2, size * (size + border) + border**2))
        rows, rest = np.split(entries, [size * (size + border)], axis=1)
        own, across = np.split(rows.reshape(2, size, -1), [size], axis=2)
        return entries, own, across, rest.reshape(2, border, border)

    def stored_places(self) -> Indices:
        """Where the matrix's `stored` entries lie among the front's."""
        starts = len(self._members) * np.arange(self.size)
        return starts.repeat(self._counts) + self._members.searchsorted(self._columns)

    def strips(self, child: "_Front") -> Iterator[tuple[tuple[slice, slice], Indices]]:
        """Blocks that cover the upper triangle on a child's border, and their places here."""
        places = self._members.searchsorted(child.border)
        starts = len(self._members) * places - self.size * (places - self.size + 1).clip(0)
        for first in range(0, len(places), STRIP):
            rows, columns = np.s_[first : first + STRIP, first:]
            yield (rows, columns), starts[rows, None] + places[columns]


def selected_inverses(
    outer: sparse.csr_array, inner: sparse.csr_array, wanted: np.ndarray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The entries of A⁻¹ and of A⁻¹MA⁻¹ at the places where A or M has one.

    A = `outer` is positive definite, and M = `inner` is symmetric. An entry may be left at zero
    unless both its row and its column are `wanted`, (unknowns,).
    """
    both = sparse.csr_array(outer + 1j * inner)  # The two then share a pattern.
    with step("ordering the prior's nodes"):
        order = _nested_dissection(both)
        upper = sparse.triu(both[order][:, order], format="csr")
        root = _dissected(upper, _independent_ends(upper), wanted[order], 0, len(order))
    # What is kept between the passes, and a few of the largest front at a time.
    kept = sum(x.size * (x.size + len(x.border)) for x in root.tree() if x.wanted)
    needed = 16 * (kept + 3 * max((x.size + len(x.border)) ** 2 for x in root.tree()))
    remedy = "give each rank more memory, or use cells whose proportions are those of the ranges"
    require_memory(needed, "the prior's variance", remedy)
    tally = Tally("the prior's variance", sum(x.work * (1 + x.wanted) for x in root.tree()))
    _eliminate(root, np.array([upper.data.real, upper.data.imag]), tally)
    found, back = np.zeros((2, upper.nnz)), np.argsort(order)
    _invert(root, root.zeros(), found, tally)
    halves = (sparse.csr_array((x, upper.indices, upper.indptr)) for x in (found[0], -found[1]))
    once, twice = ((half + sparse.triu(half, 1).T)[back][:, back] for half in halves)
    return once, twice


def _nested_dissection(matrix: sparse.csr_array) -> Indices:
    """METIS's order: two parts that are not coupled, each ordered likewise, and their separator."""
    pattern = (abs(matrix) + abs(matrix).T).sorted_indices()
    rows = (each.astype(PETSc.IntType) for each in (pattern.indptr, pattern.indices))
    graph = PETSc.Mat().createAIJ(pattern.shape, csr=(*rows, pattern.data), comm=PETSc.COMM_SELF)
    return graph.getOrdering("metisnd")[0].getIndices()


def _independent_ends(upper: sparse.csr_array) -> Indices:
    """For each unknown, the first from there on that is coupled to any before it."""
    by_column = upper.tocsc()
    ends, pending = np.full(upper.shape[0], upper.shape[0]), []
    for unknown, earliest in enumerate(by_column.indices[by_column.indptr[:-1]].tolist()):
        pending.append(unknown)
        while pending and pending[-1] > earliest:
            ends[pending.pop()] = unknown
    return ends


def _dissected(
    upper: sparse.csr_array, ends: Indices, wanted: np.ndarray, first: int, stop: int
) -> _Front:
    """The tree of fronts over a run of unknowns that are coupled to none before them."""
    middles = np.arange(first + 1, stop)
    separators = ends[first + 1 : stop].clip(max=stop - 1)
    # METIS does not tell where its second part starts. That one leaves the least separator.
    smaller = np.minimum(middles - first, separators - middles)
    scores = (smaller > 0) * (2 * (separators - first) + smaller)
    start, children = first, []
    if stop - first > LEAF and scores.any():
        middle, start = middles[scores.argmax()], separators[scores.argmax()]
        children = [_dissected(upper, ends, wanted, *x) for x in [(first, middle), (middle, start)]]
    return _Front(upper, start, stop, children, bool(wanted[first:stop].any()))


def _eliminate(front: _Front, stored: Floats, tally: Tally) -> Floats:
    """The Schur complement that this front leaves on its border, (2, border, border)."""
    updates = [_eliminate(child, stored, tally) for child in front.children]
    entries, own, across, rest = front.zeros()
    entries[:, front.stored_places()] = stored[:, front.stored]
    for child in front.children:
        update = updates.pop(0)
        for block, places in front.strips(child):
            for into, added in zip(entries, update, strict=True):
                np.add.at(into, places.ravel(), added[block].ravel())
    factor = cholesky(own[0], check_finite=False)
    whitened = dtrsm(1.0, factor, across[0], trans_a=True)
    coupling = dtrsm(1.0, factor, whitened)
    half = dsymm(0.5, own[1], coupling)
    # In place. To BLAS, which stores by columns, the upper triangle is the transpose's lower one.
    dsyrk(-1.0, whitened, 1.0, rest[0].T, trans=True, lower=True, overwrite_c=True)
    dsyr2k(
        -1.0, coupling, across[1] - half, 1.0, rest[1].T, trans=True, lower=True, overwrite_c=True
    )
    if front.wanted:
        inverse = dpotri(factor)[0]
        inverse += np.triu(inverse, 1).T
        front.inverse = np.array([inverse, inverse @ dsymm(-1.0, own[1], inverse)])
        front.coupling = np.array([coupling, inverse @ (across[1] - 2 * half)])
    tally.add(front.work)
    return rest


def _invert(front: _Front, views: tuple[Floats, ...], found: Floats, tally: Tally) -> None:
    """From this front down, fill in the inverse. `views` are `zeros` but for that on the border."""
    (entries, own, across, rest), (coupling, slope) = views, front.coupling
    both = np.vstack([coupling, slope])
    across[:] = dsymm(-1.0, rest[0].T, both.T, lower=True).T.reshape(across.shape)
    across[1] += dsymm(-1.0, rest[1].T, coupling.T, lower=True).T
    own[:] = front.inverse - across @ coupling.T
    own[1] -= across[0] @ slope.T
    found[:, front.stored] = entries[:, front.stored_places()]
    del front.inverse, front.coupling
    tally.add(front.work)
    for child in front.children:
        if child.wanted:
            views = child.zeros()
            for block, places in front.strips(child):
                views[-1][:, *block] = entries.take(places, axis=1)
            _invert(child, views, found, tally)
