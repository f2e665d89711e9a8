"""Exact selected entries of inverses, for about the cost of a few sparse factorisations.

Nested dissection orders the unknowns, a multifrontal pass eliminates them, and Takahashi's
recurrence then gives the inverse on each front, from the top separator down.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.reporting import Tally

LEAF = 48


@dataclass
class _Front:
    """A front: unknowns eliminated together (`own`), and later ones coupled to them (`border`)."""

    own: Indices
    border: Indices
    children: list["_Front"]
    inverse: np.ndarray = field(init=False)
    coupling: np.ndarray = field(init=False)

    def tree(self) -> Iterator["_Front"]:
        """This front and all below it."""
        yield self
        for child in self.children:
            yield from child.tree()

    @property
    def work(self) -> int:
        """The time of one pass over it, in units of a small front's: calls, copies and products."""
        size = len(self.own) + len(self.border)
        return 1 + size**2 * (len(self.own) + 60) // 1_300_000


def selected_inverses(
    outer: sparse.csr_array, inner: sparse.csr_array, points: Floats
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The entries of A⁻¹ and of A⁻¹MA⁻¹ at the places where A or M has one.

    A = `outer` is positive definite, M = `inner` is symmetric, and the unknowns are at `points`.
    The second result is −d/dε (A + εM)⁻¹ at 0, which a complex step gives without cancellation.
    """
    step = 1e-30 * outer.diagonal().mean() / inner.diagonal().mean()
    matrix = sparse.csr_array(outer + 1j * step * inner)
    marked, tally = np.zeros(len(points), bool), Tally("ordering the prior's nodes", len(points))
    root = _dissect(matrix, points, np.arange(len(points)), marked, tally)
    position = np.full(len(points), -1)
    upper = sparse.csr_array((np.zeros_like(matrix.data), matrix.indices, matrix.indptr))
    tally = Tally("the prior's variance", 2 * sum(front.work for front in root.tree()))
    _eliminate(root, matrix, position, tally)
    _invert(root, np.empty((0, 0)), position, upper, tally)
    inverse = upper + upper.T
    return inverse.real, -inverse.imag / step


def _neighbours(matrix: sparse.csr_array, rows: Indices) -> tuple[Indices, Indices]:
    """For each nonzero of these rows, its row's index in `rows` and its index in `matrix.data`."""
    starts, counts = matrix.indptr[rows], matrix.indptr[rows + 1] - matrix.indptr[rows]
    row = np.repeat(np.arange(len(rows)), counts)
    return row, np.arange(len(row)) + (starts - np.cumsum(counts) + counts)[row]


def _dissect(
    matrix: sparse.csr_array, points: Floats, nodes: Indices, marked: np.ndarray, tally: Tally
) -> _Front:
    """The tree of fronts over `nodes`. `marked` is scratch, all False between uses."""
    row, entry = _neighbours(matrix, nodes)
    columns = matrix.indices[entry]
    marked[nodes] = True
    border = np.unique(columns[~marked[columns]])
    marked[nodes] = False
    if len(nodes) <= LEAF:
        tally.add(len(nodes))
        return _Front(nodes, border, [])
    cuts = []
    for coordinate in points[nodes].T:
        upper = np.zeros(len(nodes), dtype=bool)
        upper[np.argsort(coordinate, kind="stable")[len(nodes) // 2 :]] = True
        marked[nodes[upper]] = True
        separator = ~upper & (np.bincount(row, marked[columns], len(nodes)) > 0)
        marked[nodes] = False
        cuts.append((separator, upper))
    separator, upper = min(cuts, key=lambda cut: cut[0].sum())
    halves = (nodes[upper], nodes[~upper & ~separator])
    children = [_dissect(matrix, points, half, marked, tally) for half in halves if half.size]
    tally.add(int(separator.sum()))
    return _Front(nodes[separator], border, children)


def _eliminate(
    front: _Front, matrix: sparse.csr_array, position: Indices, tally: Tally
) -> np.ndarray:
    """The Schur complement that this front leaves on its border. `position` is scratch."""
    updates = [_eliminate(child, matrix, position, tally) for child in front.children]
    members, size = np.concatenate([front.own, front.border]), len(front.own)
    position[members] = np.arange(len(members))
    dense = np.zeros((len(members), len(members)), dtype=complex)
    row, entry = _neighbours(matrix, front.own)
    column = position[matrix.indices[entry]]
    dense[row[column >= 0], column[column >= 0]] = matrix.data[entry[column >= 0]]
    for child in front.children:
        dense[np.ix_(position[child.border], position[child.border])] += updates.pop(0)
    position[members] = -1
    front.inverse = np.linalg.inv(dense[:size, :size])
    front.coupling = front.inverse @ dense[:size, size:]
    tally.add(front.work)
    return dense[size:, size:] - dense[:size, size:].T @ front.coupling


def _invert(
    front: _Front, on_border: np.ndarray, position: Indices, upper: sparse.csr_array, tally: Tally
) -> None:
    """From this front down, fill in U, where U + Uᵀ is the inverse, given that on the border."""
    across = -front.coupling @ on_border
    on_own = front.inverse - across @ front.coupling.T
    members = np.concatenate([front.own, front.border])
    position[members] = np.arange(len(members))
    row, entry = _neighbours(upper, front.own)
    column = position[upper.indices[entry]]
    inside = column >= 0
    upper.data[entry[inside]] = np.hstack([on_own / 2, across])[row[inside], column[inside]]
    places = [position[child.border] for child in front.children]
    position[members] = -1
    tally.add(front.work)
    if front.children:
        inverse = np.block([[on_own, across], [across.T, on_border]])
        for child, place in zip(front.children, places, strict=True):
            _invert(child, inverse[np.ix_(place, place)], position, upper, tally)
