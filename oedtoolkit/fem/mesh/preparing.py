"""From what a file holds to cells of one kind, with tags and data, on one rank."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, counted, listing
from oedtoolkit.fem.mesh import flaws, splitting
from oedtoolkit.fem.mesh.entities import distinct_rows, matching_rows, parts_among
from oedtoolkit.fem.mesh.formats.contents import Block, Contents, Tag, rows_by_value
from oedtoolkit.fem.mesh.marking import Marked, Names, aliases, marked, renamed

# Whole numbers that are larger, or more varied, are measurements rather than labels.
LARGEST_LABEL, MOST_LABELS = 10**9, 20_000
# More than so many, of which no two are the same, are ids.
MOST_UNSHARED = 2_000
KINDS = ("points", "lines", "faces")

type Groups = dict[Tag, Indices]


@dataclass(frozen=True, eq=False)
class Labels:
    """What every rank needs to know of a mesh.

    Attributes:
        shape: Basix's name for the cells.
        marked: The tagged cells, facets and edges, by dimension.
        numbered: The same for the file's numbered groups alone, where other tags cut across them.
        points: Each group's nodes, their coordinates, and whether the cells use all of them.
        data: Each array's values, (cells, entries); NaN where the file gives none.
        changes: What was done to make the mesh usable, in phrases.
    """

    shape: str
    degree: int
    gdim: int
    marked: dict[int, Marked]
    numbered: dict[int, Marked]
    points: dict[Tag, tuple[Indices, Floats, bool]]
    data: dict[str, Floats]
    aliases: Names
    changes: list[str]
    left_out: list[str]


class Preparation:
    """Its arguments are those of `read_mesh`.

    Args:
        strict: Whether to refuse tagged facets that no cell has, or else to leave them out.

    Attributes:
        nodes: Coordinates, (nodes, gdim).
        cells: Their nodes in Basix's order, (cells, width), in the order of the file.
    """

    def __init__(self, contents: Contents, path: Path, merge: bool | None, strict: bool) -> None:
        self._contents, self._path, self._strict = contents, path, strict
        self._changes, self._left_out = list[str](), contents.left_out
        self._blocks, self.nodes = contents.blocks(), contents.nodes
        self._dim = max(block.dim for block in self._blocks)
        self._note_unused_nodes()
        self._merge_nodes(merge)
        blocks = [block for block in self._blocks if block.dim == self._dim]
        extent = np.ptp(self.nodes[self._used(*(block.nodes for block in blocks))], axis=0)
        spanned = np.flatnonzero(extent > 1e-10 * extent.max())
        if len(spanned) < self._dim:
            named = listing(sorted({block.shape for block in blocks}))
            raise InputError(f"the {named} elements of {path} are all flat")
        self.nodes = self.nodes[:, : spanned[-1] + 1]
        hollow = [self._has_darts(block) for block in blocks]
        if merge is not False and self._dim > 1:
            blocks = self._without_hanging_nodes(blocks)
        shapes = {block.shape for block in blocks}
        whole = len(shapes) == 1 and shapes <= {"quad", "hexahedron"} and not any(hollow)
        whole = whole and not any(splitting.collapsed(block.corners).any() for block in blocks)
        self._shape = blocks[0].shape if whole else splitting.SIMPLICES[self._dim]
        self._make_cells(blocks)

    def labels(self, names: Names) -> Labels:
        """The tags and data on the cells, and on their facets, edges and vertices."""
        dim, groups = self._dim, self._groups()
        tagged = {dim: (np.arange(len(self.cells))[:, None], _gathered(groups[dim], self._pieces))}
        node_sets = {tag: self._same[nodes] for tag, nodes in self._contents.node_sets.items()}
        unclaimed = node_sets
        for lower in range(dim - 1, min(dim - 2, 0), -1):
            keys, own = self._tagged_entities(lower, groups[lower])
            covered, by_set = self._covered(lower, unclaimed)
            taken = {tag.name for tag in own}
            by_set = {Tag(None, tag.name): rows for tag, rows in by_set.items()}
            first, inverse = distinct_rows(both := np.concatenate([keys, covered]))
            own |= {tag: len(keys) + rows for tag, rows in by_set.items() if tag.name not in taken}
            tagged[lower] = both[first], {tag: inverse[x] for tag, x in own.items()}
            unclaimed = {t: x for t, x in node_sets.items() if Tag(None, t.name) not in by_set}
        tags, numbered = {}, {}
        for lower, (keys, own) in tagged.items():
            tags[lower] = marked(keys, own, names)
            listed = [t for t in own if t.number is not None and t in self._contents.groups]
            if 0 < len(listed) < len(own):
                alone = marked(keys, {tag: own[tag] for tag in listed}, names)
                if not alone.markers.items() <= tags[lower].markers.items():
                    numbered[lower] = alone
        points, data = self._points(groups[0], node_sets, names), self._data()
        return Labels(
            splitting.BASIX[self._shape][0],
            1 + (self.cells.shape[1] > self._corners.shape[1]),
            self.nodes.shape[1],
            tags,
            numbered,
            points,
            data,
            aliases(self._contents.aliases, names),
            self._changes,
            list(dict.fromkeys(self._left_out)),
        )

    def joined(self) -> bool:
        """Whether any two cells share a facet."""
        # In most meshes the first few cells show it.
        for cells in (self._corners[:1_000], self._corners):
            parts = splitting.topology(self._shape)[self._dim - 1]
            _, facets = parts_among(cells, parts, self._used(cells))
            if len(distinct_rows(facets)[0]) < len(facets):
                return True
        return False

    def _used(self, *tables: Indices) -> np.ndarray:
        used = np.full(len(self.nodes), False)
        for table in tables:
            used[table] = True
        return used

    def _note_unused_nodes(self) -> None:
        """In some formats, they are the only sign that a file was cut short."""
        sets = (own for own in self._contents.node_sets.values() if len(own) < len(self.nodes))
        if unused := int((~self._used(*(block.nodes for block in self._blocks), *sets)).sum()):
            nodes = f"{counted(unused, 'node')} that no element uses"
            if self._contents.open_ended:
                self._left_out.append(f"{nodes} (check that the file is not cut short)")
            else:
                self._changes.append(f"dropped {nodes}")

    def _merge_nodes(self, merge: bool | None) -> None:
        """Nodes at one place may be a crack, so they merge only where no cell would be joined."""
        self._same = np.arange(len(self.nodes))
        corners = [block.corners for block in self._blocks if block.dim == self._dim]
        cells = (block.nodes for block in self._blocks if block.dim == self._dim)
        used = np.flatnonzero(self._used(*cells))
        first, inverse = distinct_rows(self.nodes[used])
        if not (twins := len(used) - len(first)) or merge is False:
            return
        apart = self._used(*corners).sum() == sum(each.size for each in corners)
        if merge or apart or self._contents.loose:
            # The nodes of other elements join those of the cells.
            order = np.concatenate([used, self._same])
            first, inverse = distinct_rows(self.nodes[order])
            self._same = order[first][inverse[len(used) :]]
            self._blocks = [block._replace(nodes=self._same[block.nodes]) for block in self._blocks]
            self._changes.append(f"merged {counted(twins, 'node')} with others at the same place")
        else:
            self._left_out.append(
                f"any joint at {counted(twins, 'node')} that coincide with others (give "
                "merge=True to join the cells there, or merge=False for a crack)"
            )

    def _has_darts(self, block: Block) -> bool:
        """Whether any straight quadrilateral is hollow, and must be split. Twists are refused."""
        if block.shape not in ("quad", "hexahedron"):
            return False
        turns = flaws.reversed_corners(block.nodes[:, :4], self.nodes)
        if (twisted := block.nodes[turns == 2, 0]).size:
            raise InputError(
                f"{self._path} has {counted(len(twisted), f'twisted {block.shape} element')}, "
                f"such as that at {self.nodes[twisted[0]].tolist()}: list the corners in order "
                "around each face, not row by row"
            )
        return block.nodes.shape[1] == 4 and bool(turns.any())

    def _without_hanging_nodes(self, blocks: list[Block]) -> list[Block]:
        """Such a node would leave a wall between cells. In 2-D it becomes a corner of both."""
        joined = set[int]()
        while len(found := flaws.hanging_nodes(blocks, self.nodes)):
            if self._dim == 3 or any(block.nodes.size > block.corners.size for block in blocks):
                raise InputError(
                    f"{self._path} has hanging nodes, such as that at "
                    f"{self.nodes[found[0, 2]].tolist()}, so its cells are not joined there: make "
                    "a mesh whose cells share whole faces, or give merge=False for a crack"
                )
            blocks = [new for old in blocks for new in flaws.with_nodes_inserted(old, found)]
            joined.update(found[:, 2].tolist())
        if joined:
            self._left_out.append(
                f"the seams at {counted(len(joined), 'hanging node')}, where cells were split to "
                "join them (give merge=False for a crack)"
            )
        return blocks

    def _make_cells(self, blocks: list[Block]) -> None:
        middles = [splitting.middle_nodes(block, self.nodes) for block in blocks]
        for block, own in zip(blocks, middles, strict=True):
            if (width := block.nodes.shape[1]) > block.corners.shape[1] + own.shape[1]:
                self._left_out.append(f"all but the corners of the {block.shape}{width} elements")
            if block.shape != self._shape:
                distinct, _ = distinct_rows(np.sort(block.corners))
                split = counted(len(distinct), f"{block.shape} element")
                self._changes.append(f"split {split} into simplices")
        corners, places = self._split(blocks)
        if empty := sum(len(block.places) for block in blocks) - self._count(places):
            self._left_out.append(f"{counted(empty, 'element')} of no size")
        if not len(places):
            raise InputError(f"{self._path} holds no cells of any size")
        first, inverse = distinct_rows(np.sort(corners))
        kept = np.sort(first)
        position = np.empty(len(corners), np.intp)
        position[kept] = np.arange(len(kept))
        self._pieces = self._incidence(places, position[first][inverse], len(kept))
        self.cells = self._corners = corners[kept]
        if not any(own.size for own in middles):
            return
        complete = middles[0].shape[1] == len(splitting.centred_on(self._shape))
        # DOLFINx would crash on a node that is one cell's corner and another's middle.
        complete = complete and not self._used(corners)[middles[0]].any()
        if len(blocks) == 1 and blocks[0].shape == self._shape and complete and not empty:
            self.cells = np.hstack([corners, middles[0][np.argsort(blocks[0].places)]])[kept]
        else:
            self.cells, self.nodes = splitting.second_order(
                self._corners, self._shape, blocks, self.nodes
            )

    def _count(self, places: Indices) -> int:
        return int(np.count_nonzero(np.bincount(places)))

    def _split(self, blocks: list[Block]) -> tuple[Indices, Indices]:
        """The corners of entities that fill the elements, in order, and their elements' places."""
        if self._shape in splitting.SIMPLICES:
            parts = [splitting.as_simplices(block, self.nodes, self._dim == 3) for block in blocks]
        else:
            cubes = [block for block in blocks if block.corners.shape[1] == 2**block.dim]
            parts = [(splitting.corners_of(block), block.places) for block in cubes]
        if not parts:
            return np.empty((0, 0), np.intp), np.empty(0, np.intp)
        corners, places = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(places, kind="stable")
        return corners[order], places[order]

    def _incidence(self, places: Indices, entities: Indices, count: int) -> sparse.csr_array:
        """Which entities each of the file's elements became. `places` is sorted."""
        starts = np.append(0, np.cumsum(np.bincount(places, minlength=self._contents.count)))
        entries = (np.ones(len(places), bool), entities, starts)
        return sparse.csr_array(entries, shape=(self._contents.count, count))

    def _groups(self) -> dict[int, Groups]:
        """The elements of each dimension that carry each tag, whole-number data included."""
        dims = np.zeros(self._contents.count, np.int8)
        for block in self._blocks:
            dims[block.places] = block.dim
        groups = defaultdict[int, Groups](dict)
        for tag, pieces in self._contents.groups.items():
            if not len(places := np.concatenate(pieces)):
                self._left_out.append(f"the set {tag}, which is empty")
            for dim, rows in rows_by_value(dims[places]):
                groups[dim][tag] = places[rows]
        # A group keeps its number, and data that share it go by name alone.
        taken = {(dim, tag.number) for dim, own in groups.items() for tag in own}
        for name, arrays in self._contents.data.items():
            places, values = map(np.concatenate, zip(*arrays, strict=True))
            given = ~np.isnan(values).all(axis=1)
            places, values = places[given], values[given]
            whole = (np.abs(values) < LARGEST_LABEL).all() and (values == np.round(values)).all()
            if values.shape[1] > 1 or not whole:
                if values[dims[places] < self._dim].any():
                    self._left_out.append(f"the values of {name!r} on elements that are not cells")
            elif (count := len(np.unique(values))) > MOST_LABELS or (
                count == len(values) > MOST_UNSHARED
            ):
                self._changes.append(f"made no tags of the {count:,} values of {name!r}")
            else:
                for dim, rows in rows_by_value(dims[places]):
                    for number, own in rows_by_value(values[rows, 0]):
                        tag = Tag(None if (dim, number) in taken else number, f"{name}:{number}")
                        groups[dim][tag] = places[rows[own]]
        return groups

    def _parts(self, dim: int, among: np.ndarray) -> Indices:
        """The sorted vertices of each cell's entities that lie among some nodes, with repeats."""
        return parts_among(self._corners, splitting.topology(self._shape)[dim], among)[1]

    def _tagged_entities(self, dim: int, groups: Groups) -> tuple[Indices, Groups]:
        """The sorted vertices of facets or edges that the file lists, and each tag's rows."""
        blocks = [block for block in self._blocks if block.dim == dim]
        corners, places = self._split(blocks)
        keys = np.sort(corners).reshape(-1, len(splitting.topology(self._shape)[dim][0]))
        on_cells = matching_rows(self._parts(dim, self._used(keys)), keys) >= 0
        stray = np.full(self._contents.count, False)
        for block in blocks:
            stray[block.places] = True
        stray[places[on_cells]], stray[places[~on_cells]] = False, True
        if stray.any():
            lost = {tag: own[stray[own]] for tag, own in groups.items() if stray[own].any()}
            if lost and self._strict and dim == self._dim - 1:
                count = self._count(np.concatenate(list(lost.values())))
                raise InputError(
                    f"{count} tagged facets in {self._path} are not facets of any cell: embed or "
                    "fragment their surfaces in the domain, and give every part of it a physical "
                    "group"
                )
            where = f" (in {listing(lost)})" if lost else ""
            self._left_out.append(f"{stray.sum():,} of the {KINDS[dim]}, which no cell has{where}")
        count = int(on_cells.sum())
        incidence = self._incidence(places[on_cells], np.arange(count), count)
        return keys[on_cells], _gathered(groups, incidence)

    def _covered(self, dim: int, node_sets: Groups) -> tuple[Indices, Groups]:
        """The outer facets, or the edges, that have all their vertices in a set of nodes."""
        keys = self._parts(dim, self._used(*node_sets.values()))
        keys = flaws.unshared(keys) if dim == self._dim - 1 else keys[distinct_rows(keys)[0]]
        if not len(keys):
            return keys, {}

        def incidence(rows: list[Indices] | Indices) -> sparse.csr_array:
            starts = np.append(0, np.cumsum([len(row) for row in rows]))
            entries = (np.ones(starts[-1], np.int8), np.concatenate(rows), starts)
            return sparse.csr_array(entries, shape=(len(rows), len(self.nodes)))

        counts = incidence([np.unique(nodes) for nodes in node_sets.values()]) @ incidence(keys).T
        full = sparse.csr_array(counts == keys.shape[1])
        rows = zip(node_sets, np.split(full.indices, full.indptr[1:-1]), strict=True)
        return keys, {tag: own for tag, own in rows if len(own)}

    def _points(
        self, groups: Groups, node_sets: Groups, names: Names
    ) -> dict[Tag, tuple[Indices, Floats, bool]]:
        node_of = np.zeros(self._contents.count, np.intp)
        for block in self._blocks:
            node_of[block.places] = block.nodes[:, 0]
        listed = {tag: node_of[places] for tag, places in groups.items()}
        named = {tag.name for tag in listed}
        listed |= {tag: nodes for tag, nodes in node_sets.items() if tag.name not in named}
        used = self._used(*(block.nodes for block in self._blocks if block.dim == self._dim))
        points = {}
        for tag, nodes in zip(renamed(listed, names), listed.values(), strict=True):
            if not len(nodes):
                self._left_out.append(f"the set {tag}, which is empty")
                continue
            nodes = nodes[np.sort(np.unique(nodes, return_index=True)[1])]
            points[tag] = nodes, self.nodes[nodes], bool(used[nodes].all())
        return points

    def _data(self) -> dict[str, Floats]:
        data: dict[str, Floats] = {}
        for name, arrays in self._contents.data.items():
            for places, values in arrays:
                if (pieces := self._pieces[places]).nnz:
                    own = data.setdefault(name, np.full((len(self.cells), values.shape[1]), np.nan))
                    own[pieces.indices] = values.repeat(np.diff(pieces.indptr), axis=0)
        return data


def _gathered(groups: Groups, incidence: sparse.csr_array) -> Groups:
    """The entities that each group's elements became, for the groups that have any."""
    found = {tag: incidence[places].indices for tag, places in groups.items()}
    return {tag: entities for tag, entities in found.items() if len(entities)}
