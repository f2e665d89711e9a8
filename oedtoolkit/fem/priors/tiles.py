"""Variances on a mesh of any size, from selected inversions of one tile of it at a time.

A node's variance depends on the detail of the mesh near it, but only on smooth functions far away.
So each tile keeps its own nodes and a margin. The rest of the mesh is cut into patches that grow
with their distance, on each of which the field is a quadratic. The ranks share the tiles.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.progress import silent
from oedtoolkit.core.reporting import Tally, reporting
from oedtoolkit.fem.priors.boxes import Boxes
from oedtoolkit.fem.priors.diagonal import selected_inverses
from oedtoolkit.fem.priors.rows import Rows
from oedtoolkit.parallel.collectives import everywhere, failing_together, large

# By dimension, the most nodes in a tile, and in the smallest patch.
TILE = {1: 100_000, 2: 70_000, 3: 20_000}
PATCH = {1: 12, 2: 20, 3: 60}
# The margin's width, in the longest edges at each node. No regular grid has a node just there.
MARGIN = 1.87
# A larger patch is at least this share of its diagonal away from the tile.
DISTANCE = 0.55
# A polynomial with less than this share of the largest one's energy repeats others on its patch.
REDUNDANT = 1e-9


class _Share(NamedTuple):
    """One rank's terms of a tile's system, in the basis functions that it knows of.

    Attributes:
        keys: Each function's node and 0, or its patch and its polynomial's number from 1.
        points: Where they are.
        matrix: A + iM.
        reads: The rank's rows of E that belong to the tile.
    """

    keys: Indices
    points: Floats
    matrix: sparse.csr_array
    reads: sparse.csr_array


def exact_diagonals(rows: Rows, reads: sparse.csr_array) -> Floats:
    """diag(EA⁻¹Eᵀ) and diag(EA⁻¹MA⁻¹Eᵀ), (2, reads), all found on rank 0. Collective.

    Args:
        rows: Those of A and M.
        reads: This rank's rows of E, each of which reads nodes of one cell.
    """
    matrix = rows.matrices[0] + 1j * rows.matrices[1]
    matrix.resize(len(rows.numbers), len(rows.numbers))
    keys = np.column_stack([rows.numbers, 0 * rows.numbers])
    shares = large(rows.comm).gather(_Share(keys, rows.points, matrix, reads))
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
    """

    def __init__(self, rows: Rows, points: Floats, profile: Floats, dim: int) -> None:
        self._rows, self._points, self._profile = rows, points, profile
        self._boxes = Boxes(rows.comm, points[: rows.count], PATCH[dim])
        self._leaf = rows.extended(self._boxes.leaf)
        self._tile = self._boxes.first(self._boxes.counts <= TILE[dim])
        stored = rows.matrices[0].tocoo()
        squares = sum((each[stored.row] - each[stored.col]) ** 2 for each in points.T)
        self._longest = rows.extended(
            np.sqrt(np.maximum.reduceat(squares, rows.matrices[0].indptr[:-1]))
        )
        self._matrix = rows.matrices[0] + 1j * rows.matrices[1]
        self._edges = self._matrix.nonzero()

    def diagonals(self, reads: sparse.csr_array) -> Floats:
        """As `exact_diagonals`."""
        comm, tiles = large(self._rows.comm), np.unique(self._tile)
        by_entry = self._tile[self._leaf[reads.indices]]
        homes = np.minimum.reduceat(by_entry, reads.indptr[:-1])
        found, tally = np.empty((2, len(homes))), Tally("the prior's variance", len(tiles))
        for first in range(0, len(tiles), comm.size):
            batch, shares = tiles[first : first + comm.size], []
            for rank, tile in enumerate(batch):
                shares += comm.gather(self._share(tile, reads[homes == tile]), rank) or []
            with failing_together(comm), reporting(silent):
                solved = _solved(shares) if shares else None
            for rank, tile in enumerate(batch):
                found[:, homes == tile] = comm.scatter(solved, rank)
            tally.add(len(batch))
        return found

    def _share(self, tile: int, reads: sparse.csr_array) -> _Share:
        boxes, points, rows = self._boxes, self._points, self._rows
        diagonals = np.linalg.norm(boxes.highs - boxes.lows, axis=1)
        distant = boxes.gaps(tile, boxes.lows, boxes.highs) > DISTANCE * diagonals
        box = boxes.first(distant)[self._leaf]
        is_near = boxes.gaps(tile, points, points) <= MARGIN * self._longest
        near, far = np.flatnonzero(is_near), np.flatnonzero(~is_near & (self._profile != 0))
        patches = self._connected(np.where(is_near, -1, box))[far]
        patches, first, patch = np.unique(patches, return_index=True, return_inverse=True)

        centres = (boxes.lows + boxes.highs) / 2
        local = (points[far] - centres[box[far]]) / diagonals[box[far], None].clip(1e-300)
        pairs = combinations_with_replacement([1.0, *local.T], 2)
        values = np.column_stack([self._profile[far] * left * right for left, right in pairs])
        terms = values.shape[1]
        shape = (len(points), len(near) + len(patches) * terms)
        columns = len(near) + terms * patch[:, None] + np.arange(terms)
        basis = sparse.csr_array((np.ones(len(near)), (near, np.arange(len(near)))), shape)
        basis += sparse.csr_array((values.ravel(), (far.repeat(terms), columns.ravel())), shape)

        owners = np.concatenate([rows.numbers[near], patches.repeat(terms)])
        orders = np.concatenate([0 * near, np.tile(1 + np.arange(terms), len(patches))])
        return _Share(
            np.column_stack([owners, orders]),
            np.vstack([points[near], centres[box[far[first]]].repeat(terms, axis=0)]),
            basis[: rows.count].T.tocsr() @ (self._matrix @ basis),
            reads @ basis,
        )

    def _connected(self, box: Indices) -> Indices:
        """For each column, the least number of a node that is joined to it within its box.

        One polynomial must not span a crack, a hole, or two components of a vector.
        """
        rows, (starts, ends) = self._rows, self._edges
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


def _solved(shares: list[_Share]) -> list[Floats]:
    """The diagonals for each rank's reads."""
    listed = np.vstack([each.keys for each in shares])
    # Nodes come first, and then each patch's polynomials together.
    flat = listed @ [16, 1] + (listed[:, 1] > 0) * 2**60
    _, first, places = np.unique(flat, return_index=True, return_inverse=True)
    selection = sparse.eye_array(len(first), format="csr")[places]
    matrix = selection.T @ sparse.block_diag([x.matrix for x in shares], format="csr") @ selection
    reads = sparse.block_diag([each.reads for each in shares], format="csr") @ selection
    points = np.vstack([each.points for each in shares])[first]
    if terms := int(listed[:, 1].max()):
        change, kept = _orthonormal(matrix.real.tocsr(), int(np.sum(listed[first, 1] == 0)), terms)
        matrix, reads, points = change.T @ matrix @ change, reads @ change, points[kept]
    matrix = sparse.csr_array(matrix)
    inverses = selected_inverses(matrix.real, matrix.imag, points)
    found = np.array([((reads @ each) * reads).sum(axis=1) for each in inverses])
    return np.split(found, np.cumsum([each.reads.shape[0] for each in shares[:-1]]), axis=1)


def _orthonormal(
    operator: sparse.csr_array, nodes: int, terms: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """The change to a basis without redundant polynomials, and which places it keeps."""
    blocks = operator[nodes:, nodes:].tobsr((terms, terms))
    row = np.repeat(np.arange(len(blocks.indptr) - 1), np.diff(blocks.indptr))
    energies, axes = np.linalg.eigh(blocks.data[blocks.indices == row])
    useful = energies > REDUNDANT * energies[:, -1:]
    scaled = axes / np.sqrt(np.where(useful, energies, 1.0))[:, None]
    kept = np.concatenate([np.full(nodes, True), useful.ravel()])
    return sparse.block_diag([sparse.eye_array(nodes), *scaled], format="csr")[:, kept], kept
