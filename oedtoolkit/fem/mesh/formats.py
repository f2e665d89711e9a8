"""What gmsh and XDMF files hold, as plain arrays on one rank."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple
from xml.etree import ElementTree

import h5py
import meshio
import numpy as np
from meshio._common import num_nodes_per_cell
from meshio.xdmf.common import xdmf_idx_to_meshio_type, xdmf_to_meshio_type

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError


class Tag(NamedTuple):
    """A group of entities of one dimension, as the file labels it."""

    number: int
    name: str | None = None

    def __str__(self) -> str:
        return f"{self.name!r} ({self.number})" if self.name else str(self.number)


@dataclass(frozen=True, eq=False)
class Block:
    """Elements of one type. An element may appear in several blocks.

    Attributes:
        elements: Their type, dimension and nodes, in VTK's order.
        tagged: The rows that carry each tag.
    """

    elements: meshio.CellBlock
    tagged: dict[Tag, Indices]


def read_mesh_file(path: Path) -> tuple[Floats, list[Block]]:
    """The nodes, (nodes, 2 or 3), and the elements of every dimension, in the file's order."""
    readers = {".msh": _read_gmsh, ".xdmf": _read_xdmf, ".xmf": _read_xdmf}
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if path.suffix.lower() not in readers:
        raise InputError(
            f"{path} is neither a gmsh (.msh) nor an XDMF (.xdmf) mesh: `meshio convert` makes "
            "those from many other formats"
        )
    try:
        nodes, blocks = readers[path.suffix.lower()](path)
    except InputError:
        raise
    except Exception as error:  # The parsers can raise almost any exception on a damaged file.
        raise InputError(f"{path} is damaged, or is not a mesh: {error!r}") from error
    blocks = [block for block in blocks if len(block.elements)]
    if not any(block.elements.dim for block in blocks):
        raise InputError(f"{path} holds no cells: mesh the geometry before saving it")
    if not np.isfinite(nodes).all():
        raise InputError(f"{path} is damaged: some coordinates are not finite")
    if any(b.elements.data.min() < 0 or b.elements.data.max() >= len(nodes) for b in blocks):
        raise InputError(f"{path} is damaged: its elements use nodes that it does not hold")
    return nodes.astype(np.float64), blocks


def _rows_by_number(numbers: np.ndarray) -> dict[int, Indices]:
    return {int(number): np.flatnonzero(numbers == number) for number in np.unique(numbers)}


def _read_gmsh(path: Path) -> tuple[Floats, list[Block]]:
    # Physical groups are parsed here. meshio loses them if a name is used in two dimensions or an
    # entity is in two groups, and fails if only some entities have one. It reads only the mesh.
    content = path.read_bytes()
    header = re.search(rb"\$MeshFormat\s+(\S+) ([01]) (\d)", content)
    if not header:
        raise InputError(f"{path} is not a gmsh mesh: it has no $MeshFormat section")
    if not header[1].startswith((b"2", b"4.1")) or b"$PartitionedEntities" in content:
        raise InputError(f"save {path} again in gmsh's format 4.1 or 2.2, without partitions")
    if b"$EndElements" not in content:
        raise InputError(
            f"{path} is truncated, or was saved before meshing: it has no $EndElements"
        )
    section = re.search(rb"\$PhysicalNames(.*?)\$EndPhysicalNames", content, re.DOTALL)
    listed = re.findall(r'(\d) (\d+) "(.*)"', section[1].decode() if section else "")
    names = {(int(dim), int(number)): name for dim, number, name in listed}

    groups = None
    if section := re.search(rb"\$Entities\r?\n(.*?)\$EndEntities", content, re.DOTALL):
        with path.open("rb") as file:
            file.seek(section.start(1))
            groups = _groups_of_entities(file, header[2] == b"1", f"u{int(header[3])}")
        content = content[: section.start()] + content[section.end() :]
    with TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(content)
        mesh = meshio.gmsh.read(copy)

    blocks = []
    for index, elements in enumerate(mesh.cells):
        rows = {}
        if groups is not None and len(elements):
            entity = mesh.cell_data["gmsh:geometrical"][index][0]
            rows = dict.fromkeys(groups.get((elements.dim, entity), ()), np.arange(len(elements)))
        elif "gmsh:physical" in mesh.cell_data:
            rows = _rows_by_number(mesh.cell_data["gmsh:physical"][index])
        # In gmsh, group 0 means that the element is in no group.
        tagged = {Tag(n, names.get((elements.dim, n))): rows[n] for n in rows if n}
        blocks.append(Block(elements, tagged))
    return mesh.points, blocks


def _groups_of_entities(
    file: BinaryIO, binary: bool, size_type: str
) -> dict[tuple[int, int], list[int]]:
    """The physical groups of each (dimension, entity) in the $Entities section of format 4.1."""

    def take(dtype: str, count: int) -> list[int]:
        return np.fromfile(file, dtype, count, sep="" if binary else " ").tolist()

    groups = {}
    for dim, count in enumerate(take(size_type, 4)):
        for _ in range(count):
            (entity,) = take("i4", 1)
            take("f8", 6 if dim else 3)  # the bounding box
            groups[dim, entity] = [abs(group) for group in take("i4", *take(size_type, 1))]
            if dim:
                take("i4", *take(size_type, 1))  # the entities that bound it
    return groups


def _read_xdmf(path: Path) -> tuple[Floats, list[Block]]:
    # meshio reads only single-grid files, but DOLFINx writes an extra grid for each set of tags.
    root = ElementTree.parse(path).getroot()
    geometries = root.findall(".//Grid/Geometry/DataItem")
    if len(geometries) != 1:
        raise InputError(f"{path} must hold one mesh, and it holds {len(geometries)}")
    blocks = []
    for grid in root.iterfind(".//Grid[Topology]"):
        topology = grid.findall("Topology")[0]
        kind = (topology.get("TopologyType") or topology.attrib["Type"]).capitalize()
        nodes = _xdmf_array(topology[0], path).astype(np.intp)
        if kind == "Mixed":
            parts = _unmixed(nodes.ravel())
        else:
            parts = [meshio.CellBlock(xdmf_to_meshio_type[kind], nodes)]
        labels = _xdmf_labels(grid, path)
        start = 0
        for elements in parts:
            tagged = {
                Tag(number, f"{name}:{number}"): rows
                for name, numbers in labels.items()
                for number, rows in _rows_by_number(numbers[start : start + len(elements)]).items()
            }
            blocks.append(Block(elements, tagged))
            start += len(elements)
    return _xdmf_array(geometries[0], path), blocks


def _unmixed(stream: Indices) -> list[meshio.CellBlock]:
    """Split a Mixed topology into blocks of one type. meshio can do so only at first order."""
    runs = []
    while len(stream):
        kind = xdmf_idx_to_meshio_type[stream[0]]
        # Each element starts with its type, and a vertex or line then gives its number of nodes.
        prefix = 2 if kind in ("vertex", "line") else 1
        stride = prefix + num_nodes_per_cell[kind]
        count = np.argmax(np.append(stream[::stride] != stream[0], True))
        run, stream = np.split(stream, [count * stride])
        runs.append(meshio.CellBlock(kind, run.reshape(count, stride)[:, prefix:]))
    return runs


def _xdmf_labels(grid: ElementTree.Element, path: Path) -> dict[str, np.ndarray]:
    """The attributes that give each element a whole number. gmsh's own entities are not tags."""
    arrays = {
        attribute.attrib["Name"]: _xdmf_array(attribute[0], path)
        for attribute in grid.iterfind("Attribute[@Center='Cell']")
        if attribute.get("Name") != "gmsh:geometrical"
    }
    return {
        name: array.ravel()
        for name, array in arrays.items()
        if array.size == len(array) and (array == np.round(array)).all()
    }


def _xdmf_array(item: ElementTree.Element, path: Path) -> np.ndarray:
    text = (item.text or "").strip()
    shape = [int(size) for size in item.attrib["Dimensions"].split()]
    if item.get("Format", "XML") == "XML":
        return np.array(text.split(), dtype=np.float64).reshape(shape)
    if item.get("Format") != "HDF":
        raise InputError(f"{path} keeps its arrays as {item.get('Format')}: save them as HDF")
    name, _, dataset = text.rpartition(":")
    if not (path.parent / name).is_file():
        raise InputError(f"{path} keeps its arrays in {path.parent / name}, which is missing")
    with h5py.File(path.parent / name, "r") as file:
        return file[dataset][()].reshape(shape)
