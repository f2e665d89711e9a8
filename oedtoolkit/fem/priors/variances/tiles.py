"""Variances on a mesh of any size, from selected inversions of one tile of it at a time.

A node's variance depends on the detail of the mesh near it, but only on smooth functions far away.
So each tile keeps its own nodes and a margin. The rest of the mesh is cut into patches that grow
with their distance, on each of which the field is a quadratic. The ranks share the tiles.

Where irregular cells have other proportions than the ranges, the discrete field is not smooth, and
patches are too stiff. So results are tested against exact ones, and margins widen until they pass.
"""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.progress import silent
from oedtoolkit.core.reporting import Tally, reporting
from oedtoolkit.fem.priors.variances.boxes import Boxes
from oedtoolkit.fem.priors.variances.diagonal import selected_inverses
from oedtoolkit.fem.priors.variances.rows import Rows
from oedtoolkit.parallel.collectives import everywhere, failing_together, large

# By dimension, the most nodes in a tile, and in the smallest patch.
TILE = {1: 100_000, 2: 70_000, 3: 20_000}
PATCH = {1: 12, 2: 20, 3: 60}
# The margin's width, in the longest edges at each node. No regular grid has a node just there.
MARGIN = 1.87
# A larger patch is at least this share of its diagonal away from the tile.
DISTANCE = 0.55
# This error in the standard deviation passes a test. It leaves room for nodes that are not tried.
PASSES = 0.007
# A polynomial with less than this share of the largest one's energy repeats others on its patch.
REDUNDANT = 1e-9


class _Share(NamedTuple):
    """One rank's terms of a system, in the basis functions that it knows of.

    Attributes:
        keys: Each function's node and 0, or its patch and its polynomial's number from 1.
        matrix: A + iM.
        reads: The rank's rows of E that belong to the system.
    """

    keys: Indices
    matrix: sparse.csr_array
    reads: sparse.csr_array


class _Places(NamedTuple):
    """Where each of a share's functions is: one of the columns in it, a centre and a size.

    A patch's polynomials are in (x − centre) / size. A node has no size.
    """

    columns: Indices
    centres: Floats
    sizes: Floats


def exact_diagonals(rows: Rows, reads: sparse.csr_array) -> Floats:
    """diag(EA⁻¹Eᵀ) and diag(EA⁻¹MA⁻¹Eᵀ), (2, reads), all found on rank 0. Collective.

    Args:
        rows: Those of A and M.
        reads: This rank's rows of E, each of which reads nodes of one cell.
    """
    shares = large(rows.comm).gather(_whole(rows, reads))
    with failing_together(rows.comm):
        found = shares and _solved(shares)
    return large(rows.comm).scatter(found)


class Tiles:
    """Collective. The tiles and their results do not depend on how the mesh is shared.

    Args:
        rows: Those of A and M.
        points: Their columns' places, in coordinates in which the field is isotropic.
        profile: A⁻¹M1 at their columns. It multiplies the polynomials, which then vanish where the
            field is known, and bend at the boundary as the field does.
        dim: The mesh's dimension.

    Attributes:
        rim: Which columns are coupled to another tile. Their variances are the least accurate.
        stretch: Around each column, about the square of the cells' length over their thickness.
    """

    def __init__(self, rows: Rows, points: Floats, profile: Floats, dim: int) -> None:
        self._rows, self._points, self._profile = rows, points, profile
        self._boxes = boxes = Boxes(rows.comm, points[: rows.count], PATCH[dim])
        self._leaf = rows.extended(boxes.leaf)
        by_leaf = boxes.first(boxes.counts <= TILE[dim])
        self._tiles, tile = np.unique(by_leaf), by_leaf[self._leaf]
        stored = rows.matrices[0].tocoo()
        squares = sum((each[stored.row] - each[stored.col]) ** 2 for each in points.T)
        self._longest = rows.extended(
            np.sqrt(np.maximum.reduceat(squares, rows.matrices[0].indptr[:-1]))
        )
        stiffness = rows.matrices[0].diagonal() / rows.matrices[1].diagonal()
        own, coupled = self._longest**2 * rows.extended(stiffness), rows.matrices[1] != 0
        self.stretch = rows.extended(coupled @ own / coupled.sum(axis=1).clip(1))
        starts, ends = (abs(rows.matrices[0]) + abs(rows.matrices[1])).nonzero()
        self.rim = rows.extended(np.bincount(starts, tile[starts] != tile[ends], rows.count)) > 0
        edges = starts[starts < ends], ends[starts < ends]
        self._pieces = np.array([_pieces(rows, edges, x[self._leaf]) for x in boxes.ancestors])

    def diagonals(self, reads: sparse.csr_array, tried: Indices, exact: Floats) -> Floats:
        """As `exact_diagonals`, given the `exact` second diagonal at some of this rank's reads."""
        for widening in (1, 2, 4, 8):
            if (found := self._attempt(reads, tried, exact, widening)) is not None:
                return found
        return exact_diagonals(self._rows, reads)

    def _attempt(
        self, reads: sparse.csr_array, tried: Indices, exact: Floats, widening: float
    ) -> Floats | None:
        """None as soon as a tile fails its test. `widening` multiplies the margin and distances."""
        comm, count = large(self._rows.comm), len(self._points)
        homes = np.minimum.reduceat(self._leaf[reads.indices], reads.indptr[:-1])
        nodes = _Places(np.arange(count), self._points, np.zeros(count))
        tiles = self._within(0, _whole(self._rows, reads), nodes, homes, widening)
        found = np.full((2, len(homes)), np.nan)
        tally = Tally("the prior's variance", len(self._tiles))
        for batch in batched(tiles, comm.size):
            shares = []
            for rank, (_, share) in enumerate(batch):
                shares += comm.gather(share, rank) or []
            with failing_together(comm), reporting(silent):
                solved = _solved(shares) if shares else None
            for rank, (tile, _) in enumerate(batch):
                found[:, self._boxes.leaves_in(tile)[homes]] = comm.scatter(solved, rank)
            worst = np.nanmax(abs(np.sqrt(found[1, tried] / exact) - 1), initial=0.0)
            if not everywhere(comm, worst <= PASSES):
                return None
            tally.add(len(batch))
        return found

    def _within(
        self, box: int, share: _Share, places: _Places, homes: Indices, widening: float
    ) -> Iterator[tuple[int, _Share]]:
        """Each tile in a box with its share, from that of the box.

        Halving a box and coarsening around each half spares each tile a pass over the whole mesh.

        Args:
            homes: The leaf to which each of the share's reads belongs.
        """
        if box in self._tiles:
            yield box, share
            return
        for half in self._boxes.halves(box):
            own = self._boxes.leaves_in(half)[homes]
            coarser = self._around(half, share._replace(reads=share.reads[own]), places, widening)
            yield from self._within(half, *coarser, homes[own], widening)

    def _around(
        self, box: int, share: _Share, places: _Places, widening: float
    ) -> tuple[_Share, _Places]:
        """The system in a basis that is fine only near a box, from one that is finer."""
        boxes, (columns, centres, sizes), term = self._boxes, places, share.keys[:, 1]
        diagonals = np.linalg.norm(boxes.highs - boxes.lows, axis=1).clip(1e-300)
        distant = boxes.gaps(box, boxes.lows, boxes.highs) > widening * DISTANCE * diagonals
        holder = boxes.first(distant)[self._leaf[columns]]
        margins, profile = widening * MARGIN * self._longest[columns], self._profile[columns]
        is_near = (term == 0) & (boxes.gaps(box, centres, centres) <= margins)
        near, far = np.flatnonzero(is_near), np.flatnonzero(~is_near & (profile != 0))
        holder = holder[far]
        patches = self._pieces[boxes.depths[holder], columns[far]]
        patches, first, patch = np.unique(patches, return_index=True, return_inverse=True)

        middles, widths = (boxes.lows + boxes.highs)[holder] / 2, diagonals[holder]
        shifts = (centres[far] - middles) / widths[:, None]
        values = _rewritten(shifts, sizes[far] / widths, (term[far] - 1).clip(0))
        values *= np.where(term == 0, profile, 1.0)[far, None]  # A patch's terms hold it already.
        terms = values.shape[1]
        shape = (len(columns), len(near) + len(patches) * terms)
        targets = len(near) + terms * patch[:, None] + np.arange(terms)
        basis = sparse.csr_array((np.ones(len(near)), (near, np.arange(len(near)))), shape)
        basis += sparse.csr_array((values.ravel(), (far.repeat(terms), targets.ravel())), shape)

        keys = np.column_stack([patches.repeat(terms), np.tile(1 + np.arange(terms), len(patches))])
        added = (each[first].repeat(terms, axis=0) for each in (columns[far], middles, widths))
        joined = (np.concatenate([old[near], new]) for old, new in zip(places, added, strict=True))
        keys, matrix = np.vstack([share.keys[near], keys]), basis.T.tocsr() @ (share.matrix @ basis)
        return _Share(keys, matrix, share.reads @ basis), _Places(*joined)


def _whole(rows: Rows, reads: sparse.csr_array) -> _Share:
    matrix = rows.matrices[0] + 1j * rows.matrices[1]
    matrix.resize(len(rows.numbers), len(rows.numbers))
    return _Share(np.column_stack([rows.numbers, 0 * rows.numbers]), matrix, reads)


def _pieces(rows: Rows, edges: tuple[Indices, Indices], box: Indices) -> Indices:
    """For each column, the least number of a node that is joined to it within its box. Collective.

    One polynomial must not span a crack, a hole, or two components of a vector.
    """
    starts, ends = edges
    inside = box[starts] == box[ends]
    graph = sparse.coo_array((inside[inside], (starts[inside], ends[inside])), (len(box),) * 2)
    count, piece = connected_components(graph, directed=False)
    labels = rows.numbers
    while True:
        least = np.full(count, rows.total)
        np.minimum.at(least, piece, labels)
        before, labels = labels, rows.extended(least[piece[: rows.count]])
        if everywhere(rows.comm, (labels == before).all()):
            return labels


def _rewritten(shifts: Floats, scales: Floats, term: Indices) -> Floats:
    """The coefficient of one monomial of x in each monomial of shift + scale·x, (rows, monomials).

    Monomials are the products of two of 1, x₁, x₂ and so on, and `term` numbers them from 0.
    """
    left, right = np.triu_indices(1 + shifts.shape[1])

    def coefficients(factor: Indices) -> Floats:
        """Those of 1 or of one coordinate of x, in 1 and in each of shift + scale·x."""
        of_one = np.column_stack([np.ones(len(shifts)), shifts])
        return np.where(factor[:, None], scales[:, None] * np.eye(of_one.shape[1])[factor], of_one)

    one, other = coefficients(left[term]), coefficients(right[term])
    both_ways = one[:, left] * other[:, right] + one[:, right] * other[:, left]
    return both_ways / (1 + (left == right))[term, None]


def _solved(shares: list[_Share]) -> list[Floats]:
    """The diagonals for each rank's reads."""
    listed = np.vstack([each.keys for each in shares])
    # Nodes come first, and then each patch's polynomials together.
    flat = listed @ [16, 1] + (listed[:, 1] > 0) * 2**60
    _, first, places = np.unique(flat, return_index=True, return_inverse=True)
    selection = sparse.eye_array(len(first), format="csr")[places]
    matrix = selection.T @ sparse.block_diag([x.matrix for x in shares], format="csr") @ selection
    reads = sparse.block_diag([each.reads for each in shares], format="csr") @ selection
    if terms := int(listed[:, 1].max()):
        change = _orthonormal(matrix.real.tocsr(), int(np.sum(listed[first, 1] == 0)), terms)
        matrix, reads = change.T @ matrix @ change, reads @ change
    matrix = sparse.csr_array(matrix)
    inverses = selected_inverses(matrix.real, matrix.imag, abs(reads).sum(axis=0) > 0)
    found = np.array([((reads @ each) * reads).sum(axis=1) for each in inverses])
    return np.split(found, np.cumsum([each.reads.shape[0] for each in shares[:-1]]), axis=1)


def _orthonormal(operator: sparse.csr_array, nodes: int, terms: int) -> sparse.csr_array:
    """The change to a basis without redundant polynomials."""
    blocks = operator[nodes:, nodes:].tobsr((terms, terms))
    row = np.repeat(np.arange(len(blocks.indptr) - 1), np.diff(blocks.indptr))
    energies, axes = np.linalg.eigh(blocks.data[blocks.indices == row])
    useful = energies > REDUNDANT * energies[:, -1:]
    scaled = axes / np.sqrt(np.where(useful, energies, 1.0))[:, None]
    kept = np.concatenate([np.full(nodes, True), useful.ravel()])
    return sparse.block_diag([sparse.eye_array(nodes), *scaled], format="csr")[:, kept]
