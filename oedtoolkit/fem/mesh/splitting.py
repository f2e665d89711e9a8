"""Elements of mixed shapes and orders, as cells of the one kind that DOLFINx needs."""

from collections.abc import Sequence

import basix
import numpy as np
from scipy.optimize import linear_sum_assignment

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.mesh.entities import distinct_rows
from oedtoolkit.fem.mesh.flaws import ROUNDING
from oedtoolkit.fem.mesh.formats.contents import Block
from oedtoolkit.fem.mesh.simplices import split_cubes

# Basix's name for each shape, and its order of the corners.
BASIX = {
    "vertex": ("point", [0]),
    "line": ("interval", [0, 1]),
    "triangle": ("triangle", [0, 1, 2]),
    "quad": ("quadrilateral", [0, 1, 3, 2]),
    "tetra": ("tetrahedron", [0, 1, 2, 3]),
    "pyramid": ("pyramid", [0, 1, 3, 2, 4]),
    "wedge": ("prism", [0, 1, 2, 3, 4, 5]),
    "hexahedron": ("hexahedron", [0, 1, 3, 2, 4, 5, 7, 6]),
}
SIMPLICES = ("vertex", "line", "triangle", "tetra")


def topology(shape: str) -> list[list[list[int]]]:
    """The corners of each of a shape's entities, by dimension, in Basix's order."""
    return basix.topology(basix.CellType[BASIX[shape][0]])


def corners_of(block: Block) -> Indices:
    """In Basix's order."""
    return block.nodes[:, BASIX[block.shape][1]]


def collapsed(cells: Indices) -> np.ndarray:
    """Which cells (n, corners) use a node twice, as a hexahedron that stands for a wedge does."""
    pairs = zip(*np.triu_indices(cells.shape[1], 1), strict=True)
    found = np.full(len(cells), False)
    for one, other in pairs:
        found |= cells[:, one] == cells[:, other]
    return found


def as_simplices(block: Block, nodes: Floats, on_solids: bool) -> tuple[Indices, Indices]:
    """The corners of simplices that fill the elements, and the place of each one's element.

    A solid's lowest-numbered vertex is joined to its faces, and each face is cut from its own
    lowest vertex. So the cells on a face's two sides agree, as does an element that tags the face.

    Args:
        on_solids: Whether the mesh's cells are solids.
    """
    if block.shape in SIMPLICES:
        pieces = block.corners[:, None]
    elif block.dim == 3:
        corners = corners_of(block)
        faces = [_triangles(corners[:, face]) for face in topology(block.shape)[2]]
        pieces = np.pad(np.concatenate(faces, axis=1), ((0, 0), (0, 0), (1, 0)))
        pieces[..., 0] = corners.min(axis=1, keepdims=True)
    elif on_solids and block.shape == "quad":
        pieces = _triangles(corners_of(block))
    else:
        pieces = _ears(block.corners, nodes)
    simplices = pieces.reshape(-1, block.dim + 1)
    kept = ~collapsed(simplices)
    return simplices[kept], block.places.repeat(pieces.shape[1])[kept]


def _triangles(faces: Indices) -> Indices:
    """(n, 1 or 2, 3), from triangles or quadrilaterals."""
    return (faces if faces.shape[1] == 3 else split_cubes(faces, 2)).reshape(len(faces), -1, 3)


def _ears(polygons: Indices, nodes: Floats) -> Indices:
    """Triangles (n, k − 2, 3) that fill polygons (n, k), convex or not, by clipping ears."""
    corners = nodes[polygons] - nodes[polygons[:, :1]]
    corners = np.pad(corners, ((0, 0), (0, 0), (0, 3 - nodes.shape[1])))
    normals = np.cross(corners, np.roll(corners, -1, axis=1)).sum(axis=1)
    # Seen along the axis that is nearest to its normal, as complex numbers that run anticlockwise.
    rows, axis = np.arange(len(polygons)), np.abs(normals).argmax(axis=1)
    across, up = corners[rows, :, (axis + 1) % 3], corners[rows, :, (axis + 2) % 3]
    flat, ears = across + 1j * up * np.sign(normals[rows, axis, None]), []
    for size in range(polygons.shape[1], 3, -1):
        before, after = np.roll(flat, 1, axis=1), np.roll(flat, -1, axis=1)
        sides = [(before, flat), (flat, after), (after, before)]
        area = (np.conj(flat - before) * (after - flat)).imag
        quality = area / (sum(np.abs(end - start) ** 2 for start, end in sides) + 1e-300)
        for shift in range(2, size - 1):
            other = np.roll(flat, -shift, axis=1)
            turns = [(np.conj(end - start) * (other - start)).imag for start, end in sides]
            quality[np.min(turns, axis=0) >= -1e-6 * np.abs(area)] = -1  # It holds another vertex.
            # A cut that just misses a rounded hanging node would leave a sliver.
            place = (other - before) / np.where(after == before, 1, after - before)
            grazed = (abs(place.real - 0.5) < 0.49) & (abs(place.imag) < ROUNDING)
            quality[grazed] = np.minimum(quality, abs(place.imag) / 2)[grazed]
        quality[polygons == np.roll(polygons, 1, axis=1)] = 1
        best = quality.argmax(axis=1)[:, None]
        ears.append(polygons[rows[:, None], (best + np.arange(-1, 2)) % size])
        rest = np.arange(size) != best
        polygons, flat = (each[rest].reshape(-1, size - 1) for each in (polygons, flat))
    return np.stack([*ears, polygons], axis=1)


def centred_on(shape: str) -> list[list[int]]:
    """The entities that have a node of a second-order cell at their centres, in Basix's order.

    They are the edges, the quadrilaterals and a hexahedron itself.
    """
    entities = enumerate(topology(shape)[1:], 1)
    return [corners for dim, listed in entities for corners in listed if len(corners) == 2**dim]


def middle_nodes(block: Block, nodes: Floats) -> Indices:
    """The nodes at the centres of a block's edges and then of the rest, as far as it has them.

    Formats order these in many ways, and meshio mends only some. So each is known by where it lies.
    There are none unless the elements are of second order.
    """
    count = block.corners.shape[1]
    extra = block.nodes[:, count:]
    if not extra.size:
        return extra
    entities = centred_on(block.shape)
    if extra.shape[1] not in (len(topology(block.shape)[1]), len(entities)):
        return extra[:, :0]
    some = slice(None, None, len(extra) // 200 + 1)
    corners = nodes[corners_of(block)[some]]
    centres = np.stack([corners[:, own].mean(axis=1) for own in entities[: extra.shape[1]]], axis=1)
    squares = ((centres[:, :, None] - nodes[extra[some]][:, None]) ** 2).sum(axis=3)
    cost = (squares / (squares.max(axis=(1, 2), keepdims=True) + 1e-300)).sum(axis=0)
    return extra[:, linear_sum_assignment(cost)[1]]


def second_order(
    cells: Indices, shape: str, blocks: Sequence[Block], nodes: Floats
) -> tuple[Indices, Floats]:
    """Cells made from the blocks, with new nodes that keep their curves; and all the nodes.

    Each new node lies midway between two corners: along an edge, or across a face or a solid.
    """
    known = []
    for block in (block for block in blocks if block.shape in BASIX):
        corners, middles = corners_of(block), middle_nodes(block, nodes)
        entities, bulges = centred_on(block.shape), dict[tuple[int, ...], Floats]()
        for number, own in enumerate(entities):
            centre = straight = nodes[corners[:, own]].mean(axis=1)
            if number < middles.shape[1]:
                centre = nodes[middles[:, number]]
            elif len(own) > 2:  # That of a serendipity element, from the bulges of its edges.
                within = (bulge for edge, bulge in bulges.items() if set(edge) <= set(own))
                centre = straight + 2 / len(own) * sum(within)
            if len(own) == 2:
                bulges[tuple(own)] = centre - straight
            # Where elements disagree, an edge comes before a diagonal, and a curve before a line.
            rank = (len(own), not middles.size)
            known += [
                (rank, corners[:, [own[k], own[-1 - k]]], centre) for k in range(len(own) // 2)
            ]
    known.sort(key=lambda entry: entry[0])

    wanted = []
    for own in centred_on(shape):
        lowest = cells[:, own].argmin(axis=1)[:, None]
        wanted.append(np.take_along_axis(cells[:, own], np.hstack([lowest, -1 - lowest]), axis=1))
    pairs = np.concatenate([pairs for _, pairs, _ in known] + wanted)
    centres = [centre for _, _, centre in known] + [nodes[pairs].mean(axis=1) for pairs in wanted]
    first, inverse = distinct_rows(np.sort(pairs))
    used, numbers = np.unique(inverse[-len(wanted) * len(cells) :], return_inverse=True)
    middles = len(nodes) + numbers.reshape(len(wanted), -1).T
    return np.hstack([cells, middles]), np.vstack([nodes, np.concatenate(centres)[first[used]]])
