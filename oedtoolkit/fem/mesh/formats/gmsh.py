"""gmsh's formats 4.1 and 2.2.

meshio refuses parametric nodes, ignores which elements the data belong to, and loses physical
groups that overlap or share a name. So only its table of types is used.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import meshio
import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.contents import (
    SHAPES,
    Contents,
    Tag,
    positions,
    record_starts,
    rows_by_value,
    shape_and_width,
)

UNUSED = {"ElementNodeData": "values at the elements' nodes", "Periodic": "periodic links"}

type Names = dict[tuple[int, int], str]


class _Numbers:
    """The numbers of a section in turn, from text or from binary."""

    def __init__(self, body: bytes, binary: bool, text_type: type = float) -> None:
        self._body, self._at = body, 0
        self._text: np.ndarray | None = None
        if not binary:
            self._text = np.fromstring(body.strip(), text_type, sep=" ")

    def take(self, dtype: str, count: int) -> np.ndarray:
        """So many numbers, which a binary file holds as `dtype`."""
        return self.table(count, (dtype, 1))[0][:, 0]

    def table(self, rows: int, *columns: tuple[str, int]) -> list[np.ndarray]:
        """Rows of several fields, each with its type and width. It gives an array for each."""
        if self._text is None:
            layout = np.dtype([("", dtype, (width,)) for dtype, width in columns])
            records = np.frombuffer(self._body, layout, rows, self._at)
            self._at += records.nbytes
            fields = [records[name] for name in layout.names or ()]
        else:
            ends = np.cumsum([width for _, width in columns])
            flat = self._text[self._at : self._at + rows * ends[-1]]
            self._at += len(flat)
            fields = np.split(flat.reshape(rows, ends[-1]), ends[:-1], axis=1)
        kinds = (float if dtype == "f8" else np.intp for dtype, _ in columns)
        return [field.astype(kind, copy=False) for field, kind in zip(fields, kinds, strict=True)]


def read_gmsh(path: Path) -> Contents:
    content = path.read_bytes()
    header = re.search(rb"\$MeshFormat\s+(\S+) ([01]) (\d)", content)
    if not header:
        raise InputError(f"{path} is not a gmsh mesh: it has no $MeshFormat section")
    listed = list(_sections(content))
    sections, binary = dict(listed), header[2] == b"1"
    if not header[1].startswith((b"2", b"4.1")) or "PartitionedEntities" in sections:
        raise InputError(f"save {path} again in gmsh's format 4.1 or 2.2, without partitions")
    if "Elements" not in sections:
        raise InputError(
            f"{path} is truncated, or was saved before meshing: it has no $EndElements"
        )
    text = sections.get("PhysicalNames", b"").decode(errors="replace")
    lines = re.findall(r'(\d) (\d+) "(.*)"', text)
    names = {(int(dim), int(number)): name for dim, number, name in lines}
    if header[1] == b"4.1":
        contents, ids = _version_4(sections, binary, f"u{int(header[3])}", names)
    else:
        contents, ids = _version_2(sections, binary, names)

    steps: dict[str, int] = {}
    for kind, body in listed:
        if kind in UNUSED:
            contents.left_out.append(UNUSED[kind])
        elif kind == "NodeData":
            contents.left_out.append(f"the values of {_data_header(body)[0]!r} at nodes")
        elif kind == "ElementData":
            name, (step, width, count), body = _data_header(body)
            if not binary:  # Under NumPy 2, meshio writes numbers such as np.float64(0.5).
                body = re.sub(rb"np\.\w+\(|\)", b"", body)
            owners, values = _Numbers(body, binary).table(count, ("i4", 1), ("f8", width))
            if steps.setdefault(name, step) != step:
                contents.left_out.append(f"all but the first time step of {name!r}")
                continue
            places = positions(ids, owners[:, 0])
            contents.add_data(name, places[places >= 0], values[places >= 0])
    return contents


def _sections(content: bytes) -> Iterator[tuple[str, bytes]]:
    """Each complete section's name and body."""
    opening, end = re.compile(rb"\$(?!End)(\w+)[ \t]*\r?\n"), 0
    while found := opening.search(content, end):
        if (end := content.find(b"$End" + found[1], found.end())) < 0:
            return
        yield found[1].decode(), content[found.end() : end]


@cache
def _element(code: int) -> tuple[str, int]:
    return shape_and_width(meshio.gmsh.gmsh_to_meshio_type[code])


def _version_4(
    sections: dict[str, bytes], binary: bool, size: str, names: Names
) -> tuple[Contents, Indices]:
    """The mesh, and the number that the file gives each element."""
    groups = {}
    if "Entities" in sections:
        numbers = _Numbers(sections["Entities"], binary)
        for dim, count in enumerate(numbers.take(size, 4)):
            for _ in range(count):
                entity, _, listed = numbers.table(1, ("i4", 1), ("f8", 6 if dim else 3), (size, 1))
                groups[dim, entity.item()] = np.abs(numbers.take("i4", listed.item())).tolist()
                if dim:
                    numbers.take("i4", numbers.take(size, 1)[0])  # the entities that bound it

    def blocks(numbers: _Numbers) -> Iterator[list[int]]:
        for _ in range(numbers.take(size, 4)[0]):
            yield np.hstack(numbers.table(1, ("i4", 3), (size, 1)))[0].tolist()

    numbers, node_ids, nodes = _Numbers(sections["Nodes"], binary), [], []
    for dim, _, parametric, count in blocks(numbers):
        node_ids.append(numbers.take(size, count))
        nodes.append(numbers.table(count, ("f8", 3 + dim * parametric))[0][:, :3])
    contents = Contents(np.concatenate(nodes or [np.empty((0, 3))]))

    numbers, ids = _Numbers(sections["Elements"], binary, np.int64), [np.empty(0, np.intp)]
    for dim, owner, code, count in blocks(numbers):
        shape, width = _element(code)
        own, used = numbers.table(count, (size, 1), (size, width))
        ids.append(own[:, 0])
        places = contents.add(shape, used)
        for number in groups.get((dim, owner), ()):
            contents.groups[Tag(number, names.get((dim, number)))].append(places)
    for block in contents.blocks():
        block.nodes[:] = positions(np.concatenate(node_ids), block.nodes)
    return contents, np.concatenate(ids)


def _version_2(sections: dict[str, bytes], binary: bool, names: Names) -> tuple[Contents, Indices]:
    """As `_version_4`. An element is repeated for each of its groups."""
    if "ParametricNodes" in sections:
        node_ids, nodes = _parametric_nodes(sections["ParametricNodes"], binary)
    else:
        count, body = sections["Nodes"].split(b"\n", 1)
        node_ids, nodes = _Numbers(body, binary).table(int(count), ("i4", 1), ("f8", 3))
    count, body = sections["Elements"].split(b"\n", 1)
    if binary:
        # Each run of elements is headed by their type, their count and their number of tags.
        stream = np.frombuffer(body, "i4", len(body) // 4)
        heads = record_starts(
            stream, lambda s, at: 3 + s[at + 1] * (1 + s[at + 2] + _element(s[at])[1])
        )
        runs = stream[heads + 1]
        codes, tag_counts = stream[heads].repeat(runs), stream[heads + 2].repeat(runs)
        lengths = 1 + tag_counts
        for code, rows in rows_by_value(codes):
            lengths[rows] += _element(code)[1]
        starts = np.cumsum(lengths) - lengths + 3 * np.arange(1, len(heads) + 1).repeat(runs)
        first_tags = starts + 1
    else:
        stream = np.fromstring(body.strip(), np.int64, sep=" ")
        starts = record_starts(stream, lambda s, at: 3 + s[at + 2] + _element(s[at + 1])[1])
        codes, tag_counts, first_tags = stream[starts + 1], stream[starts + 2], starts + 3
    if len(starts) != int(count):
        raise ValueError(f"it should hold {int(count)} elements, and holds {len(starts)}")

    contents = Contents(nodes)
    for code, places in rows_by_value(codes):
        shape, width = _element(code)
        used = stream[(first_tags + tag_counts)[places, None] + np.arange(width)]
        contents.add(shape, positions(node_ids.ravel(), used), places)
        physical = np.where(tag_counts[places], stream[first_tags[places]], 0)
        for number, rows in rows_by_value(physical):
            if number:  # Group 0 means none.
                tag = Tag(number, names.get((SHAPES[shape].dim, number)))
                contents.groups[tag].append(places[rows])
    return contents, stream[starts]


def _parametric_nodes(section: bytes, binary: bool) -> tuple[Indices, Floats]:
    """Each node is followed by its entity's dimension and number, and its place on the entity."""
    body = section.split(b"\n", 1)[1]
    if not binary:
        table = np.loadtxt(body.splitlines(), usecols=range(4), ndmin=2)
        return table[:, 0].astype(np.intp), table[:, 1:]
    words = np.frombuffer(body, "i4", len(body) // 4)
    starts = record_starts(words, lambda s, at: 9 + 2 * (s[at + 7] % 3))
    return words[starts], words[starts[:, None] + np.arange(1, 7)].view("f8")


def _data_header(body: bytes) -> tuple[str, list[int], bytes]:
    """The data's name; their time step, width and count; and the rest of the section."""
    lists = []
    for _ in ("texts", "reals", "integers"):
        count, body = body.split(b"\n", 1)
        *lines, body = body.split(b"\n", int(count))
        lists.append(lines)
    name = lists[0][0].decode().strip().strip('"') if lists[0] else "data"
    return name, [int(line) for line in lists[2][:3]], body
