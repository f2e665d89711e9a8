"""A mesh file's nodes, elements, groups and data, whatever its format."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices


class Tag(NamedTuple):
    """A group of entities, as the file labels it: with a number, a name or both."""

    number: int | None
    name: str | None = None

    @property
    def key(self) -> str | int:
        """Its name, or else its number."""
        return self.name or self.number or 0

    def __str__(self) -> str:
        if self.number is None:
            return repr(self.name)
        return f"{self.name!r} ({self.number})" if self.name else str(self.number)


class Shape(NamedTuple):
    """Its corners are in VTK's order, and its sides in Abaqus's: base, top, and then around."""

    dim: int
    corners: int
    sides: Sequence[Sequence[int]] = ()


SHAPES = {
    "vertex": Shape(0, 1),
    "line": Shape(1, 2, [[0], [1]]),
    "triangle": Shape(2, 3, [[0, 1], [1, 2], [2, 0]]),
    "quad": Shape(2, 4, [[0, 1], [1, 2], [2, 3], [3, 0]]),
    "polygon": Shape(2, 0),
    "tetra": Shape(3, 4, [[0, 1, 2], [0, 1, 3], [1, 2, 3], [2, 0, 3]]),
    "pyramid": Shape(3, 5, [[0, 1, 2, 3], [0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]),
    "wedge": Shape(3, 6, [[0, 1, 2], [3, 4, 5], [0, 1, 4, 3], [1, 2, 5, 4], [2, 0, 3, 5]]),
    "hexahedron": Shape(
        3, 8, [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    ),
}
BY_CORNERS = {1: "vertex", 2: "line", 3: "triangle", 4: "quad"}


class Block(NamedTuple):
    """Elements of one shape, with the same number of nodes.

    Attributes:
        shape: A key of `SHAPES`.
        nodes: Each one's corners, and then any other nodes in any order, (elements, width).
        places: Where each comes among all of the file's elements.
    """

    shape: str
    nodes: Indices
    places: Indices

    @property
    def dim(self) -> int:
        return SHAPES[self.shape].dim

    @property
    def corners(self) -> Indices:
        return self.nodes[:, : SHAPES[self.shape].corners or None]


class Contents:
    """A reader fills it in. Elements of all dimensions are numbered together, and may repeat.

    Attributes:
        nodes: Coordinates, (nodes, 1 to 3).
        count: The number of elements.
        groups: Each tag's elements, in pieces.
        data: Each array's elements and their values, (elements, entries), in pieces.
        node_sets: Each tag's nodes.
        aliases: Other names by which a tag may be asked for, each with the tag's own.
        left_out: What the file holds besides, in phrases.
        loose: Whether the format repeats a node for each cell or patch that uses it.
        open_ended: Whether it has no count and no last mark to show that a file is whole.
    """

    def __init__(self, nodes: ArrayLike) -> None:
        self.nodes: Floats = np.asarray(nodes, dtype=np.float64)
        self.count, self.loose, self.open_ended = 0, False, False
        self.groups = defaultdict[Tag, list[Indices]](list)
        self.data = defaultdict[str, list[tuple[Indices, Floats]]](list)
        self.node_sets: dict[Tag, Indices] = {}
        self.aliases: dict[str, str] = {}
        self.left_out: list[str] = []
        self._blocks = defaultdict[tuple[str, int], list[tuple[Indices, Indices]]](list)

    def add(self, shape: str, nodes: ArrayLike, places: Indices | None = None) -> Indices:
        """Add elements (n, width), by default after all the others, and return their places."""
        table = np.asarray(nodes, dtype=np.intp)
        places = self.count + np.arange(len(table)) if places is None else places
        if len(table):
            if table.shape[1] < max(SHAPES[shape].corners, SHAPES[shape].dim + 1):
                raise ValueError(f"a {shape} has only {table.shape[1]} nodes")
            shape = BY_CORNERS.get(table.shape[1], shape) if shape == "polygon" else shape
            self._blocks[shape, table.shape[1]].append((table, places))
            self.count = max(self.count, int(places[-1]) + 1)
        return places

    def blocks(self) -> list[Block]:
        """All the elements, in as few blocks as can hold them."""
        for pieces in self._blocks.values():
            if len(pieces) > 1:
                nodes, places = map(np.concatenate, zip(*pieces, strict=True))
                pieces[:] = [(nodes, places)]
        return [Block(shape, *pieces[0]) for (shape, _), pieces in self._blocks.items()]

    def add_data(self, name: str, places: Indices, values: ArrayLike) -> None:
        """Give elements a number or a vector each. Later values replace earlier ones."""
        if len(places):
            self.data[name].append((places, np.asarray(values, float).reshape(len(places), -1)))

    def add_sides(
        self,
        tag: Tag,
        places: Indices,
        sides: Indices,
        orders: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """Tag one side of each of some elements, counted from 0. A negative side is the element.

        Args:
            orders: For shapes whose sides the format counts otherwise, which one each is.
        """
        self.groups[tag].append(places[sides < 0])
        places, sides = places[sides >= 0], sides[sides >= 0]
        for block in self.blocks():
            rows = np.searchsorted(block.places, places).clip(max=len(block.places) - 1)
            own = block.places[rows] == places
            for side, chosen in rows_by_value(sides[own]):
                order = (orders or {}).get(block.shape)
                corners = SHAPES[block.shape].sides[order[side] if order else side]
                nodes = block.nodes[rows[own][chosen]][:, corners]
                self.groups[tag].append(self.add(BY_CORNERS[len(corners)], nodes))

    def extend(self, other: "Contents") -> None:
        """Add what another file holds on the same nodes."""
        start = self.count
        for block in other.blocks():
            self.add(block.shape, block.nodes, start + block.places)
        for tag, pieces in other.groups.items():
            self.groups[tag] += [start + places for places in pieces]
        for name, arrays in other.data.items():
            self.data[name] += [(start + places, values) for places, values in arrays]
        self.node_sets |= other.node_sets
        self.aliases |= other.aliases
        self.left_out += other.left_out


def shape_and_width(kind: str) -> tuple[str, int]:
    """Of one of meshio's types of element, such as "tetra" or "tetra10"."""
    shape = re.sub(r"\d+$", "", kind)
    return shape, int(kind.removeprefix(shape) or SHAPES[shape].corners)


def rows_by_value(values: np.ndarray) -> Iterator[tuple[int, Indices]]:
    """Each distinct whole number, with the rows that have it."""
    order = np.argsort(values, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else ():
        yield int(values[rows[0]]), rows


def positions(ids: np.ndarray, wanted: np.ndarray) -> Indices:
    """Where each of the `wanted` numbers is among distinct `ids`, or −1."""
    if not len(ids):
        return np.full(wanted.shape, -1)
    if (np.diff(ids) == 1).all():
        found = (wanted - ids[0]).astype(np.intp)
        return np.where((found >= 0) & (found < len(ids)), found, -1)
    order = np.argsort(ids, kind="stable")
    found = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    return np.where(ids[found] == wanted, found, -1)


def record_starts(stream: np.ndarray, length: Callable[[Sequence[int], int], int]) -> Indices:
    """Where each record starts in a stream of integers. `length(stream, start)` gives one's."""
    words, starts, start = np.ascontiguousarray(stream, np.int64).data, [], 0
    while start < len(words):
        starts.append(start)
        start += max(length(words, start), 1)
    if start > len(words):
        raise ValueError("the last element is cut short")
    return np.array(starts, dtype=np.intp)
