"""Flaws with which a mesh would still give answers: hanging nodes, and twisted or hollow cells."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.mesh.entities import distinct_rows, matching_rows
from oedtoolkit.fem.mesh.formats.contents import SHAPES, Block

# Two edges run the same way if their directions agree to so many decimals.
DECIMALS = 5
# Rounded coordinates move a hanging node off its edge, by an angle of up to so many radians.
ROUNDING = 0.02


def unshared(facets: Indices) -> Indices:
    """Of every cell's facets (n, corners), those that occur once."""
    # A sum of random 64-bit numbers names a facet, and is much quicker to sort than its corners.
    names = np.random.PCG64(0).random_raw(facets.max(initial=0) + 1)
    keys = sum(names[corner] for corner in facets.T)
    order = np.argsort(keys)
    changes = np.pad(np.diff(keys[order]) != 0, 1, constant_values=True)
    single = facets[order[(changes[:-1] & changes[1:])[: len(order)]]]
    return single[np.lexsort(np.sort(single).T[::-1])]


def hanging_nodes(blocks: list[Block], nodes: Floats) -> Indices:
    """Rows of an edge's ends and a node that lies within it, as a quadtree's nodes do.

    There, two edges of unshared facets leave a vertex in the same direction, and one is shorter.
    """
    edges = _outer_edges(blocks)
    if not len(edges):
        return np.empty((0, 3), np.intp)
    edges = np.vstack([edges, edges[:, ::-1]])
    steps = nodes[edges[:, 1]] - nodes[edges[:, 0]]
    lengths = np.linalg.norm(steps, axis=1)
    order = np.argsort(lengths)[np.count_nonzero(lengths == 0) :]
    edges, steps, lengths = edges[order], steps[order], lengths[order]
    directions = steps / lengths[:, None]
    first, inverse = distinct_rows(np.column_stack([edges[:, 0], directions.round(DECIMALS)]))
    shortest = first[inverse]
    found = np.column_stack([edges, edges[shortest, 1]])[lengths[shortest] < 0.99 * lengths]
    # The faces of a thin solid have such angles in their own right.
    return found if blocks[0].dim == 3 else np.vstack([found, _slits(edges, directions, lengths)])


def _slits(edges: Indices, directions: Floats, lengths: Floats) -> Indices:
    """As `hanging_nodes`, where shorter edges leave both ends of one in nearly its direction.

    One end alone may be a sharp corner, such as that of a layer which pinches out.
    """
    leaving = sparse.csr_array((np.ones(len(edges)), (np.arange(len(edges)), edges[:, 0])))
    long, short = (leaving @ leaving.T).nonzero()
    alike = np.linalg.norm(directions[long] - directions[short], axis=1) < ROUNDING
    found = np.column_stack([edges[long], edges[short, 1]])
    found = found[alike & (lengths[short] < 0.99 * lengths[long])]
    return found[matching_rows(found[:, :2], found[:, [1, 0]]) >= 0]


def with_nodes_inserted(block: Block, hanging: Indices) -> list[Block]:
    """The cells on whose edges none of these nodes hang; and the others, each with one of them."""
    ring, width = block.corners, block.corners.shape[1]
    rows = matching_rows(np.sort(hanging[:, :2]), _edges(ring)).reshape(ring.shape)
    hit = (rows >= 0).any(axis=1)
    side = rows[hit].argmax(axis=1)
    # Each starts just after that edge, so that the new node comes last.
    turned = np.take_along_axis(ring[hit], (side[:, None] + 1 + np.arange(width)) % width, axis=1)
    longer = np.column_stack([turned, hanging[rows[hit, side], 2]])
    kept = Block(block.shape, ring[~hit], block.places[~hit])
    return [each for each in (kept, Block("polygon", longer, block.places[hit])) if len(each.nodes)]


def reversed_corners(quads: Indices, nodes: Floats) -> Indices:
    """How many of each one's corners turn against the rest: 1 in a dart, and 2 in a bow tie."""
    corners = np.pad(nodes, ((0, 0), (0, 3 - nodes.shape[1])))[quads]
    sides = np.roll(corners, -1, axis=1) - corners
    turns = np.cross(sides, np.roll(sides, -1, axis=1))
    sharpest = turns[np.arange(len(quads)), (turns**2).sum(axis=2).argmax(axis=1)]
    least = 1e-14 * (sides**2).sum(axis=(1, 2))[:, None] ** 2
    along = np.einsum("qcd,qd->qc", turns, sharpest)
    return np.minimum((along > least).sum(axis=1), (along < -least).sum(axis=1))


def _outer_edges(blocks: list[Block]) -> Indices:
    """The edges (n, 2) of the facets that belong to one cell only."""
    if blocks[0].dim == 2:
        return unshared(np.concatenate([_edges(block.corners) for block in blocks]))
    faces = defaultdict(list)
    for block in blocks:
        for side in SHAPES[block.shape].sides:
            faces[len(side)].append(block.nodes[:, side])
    return np.concatenate([_edges(unshared(np.concatenate(own))) for own in faces.values()])


def _edges(polygons: Indices) -> Indices:
    """The sorted ends of each one's edges in turn, (edges, 2)."""
    ends = polygons, np.roll(polygons, -1, axis=1)
    return np.column_stack([np.minimum(*ends).ravel(), np.maximum(*ends).ravel()])
