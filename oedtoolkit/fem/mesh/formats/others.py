"""The formats that meshio reads well enough, with guards for what it would drop in silence."""

import io
import re
import sys
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import get_ident

import meshio
import numpy as np

from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.contents import SHAPES, Contents, Tag, rows_by_value

LAGRANGE = {"CURVE": "line", "QUADRILATERAL": "quad", "TETRAHEDRON": "tetra"}
# These formats are for drawing, and say nothing of which cells are joined.
LOOSE = {"obj", "off", "ply", "stl", "wkt"}
OPEN_ENDED = {"flac3d", "obj"}
# Arrays that tell only of the file's own bookkeeping.
BOOKKEEPING = {"cell_ids", "facet_normals", "gmsh:dim_tags", "gmsh:bounding_entities"}
# Markers on nodes. Neither 0 nor one that all nodes have marks anything.
NODE_MARKERS = ("medit:ref", "tetgen:ref")
# Given a file that is cut short, these readers would never end. Each takes bytes or text.
ENDLESS = {"ansys": bytes, "mdpa": bytes, "ply": bytes, "off": str, "tecplot": str}
# These are read from a copy, since HDF5's locks often fail on NFS and Lustre.
IN_HDF5 = {"cgns", "h5m", "hmf", "med"}
# How files that start with the first mark must end, where meshio would not notice or would hang.
ENDINGS = {
    "nastran": (rb"(?i)BEGIN BULK", rb"(?i)\nENDDATA"),
    "permas": (rb"(?i)\$ENTER COMP", rb"(?i)\$EXIT COMP|\$FIN"),
    "stl": (rb"\Asolid.*\s+facet", rb"endsolid"),
    "wkt": (rb"TIN", rb"\)\s*\)\s*\)\s*\Z"),
}
# Where files state how many elements they hold, and meshio would take fewer.
COUNTS = {
    "ply": rb"\nelement face +(\d+)",
    "su2": rb"(?:NELEM|MARKER_ELEMS)= *(\d+)",
    "vtk": rb"\nCELL_TYPES +(\d+)",
}
# What meshio passes over with no warning.
SKIPPED = {
    "mdpa": {rb"Begin SubModelPart": "its SubModelParts", rb"Begin ElementalData": "its cell data"},
    "nastran": {rb"\nSET": "its SET cards", rb"\nRB": "its rigid elements"},
    "permas": {rb"\$[NE]SET": "its sets"},
}


def read_with_meshio(path: Path, form: str) -> Contents:
    """`form` is the name of one of meshio's modules."""
    if form in ENDINGS:
        started, ended = (re.search(mark, path.read_bytes()) for mark in ENDINGS[form])
        if started and not ended:
            raise InputError(f"{path} is cut short: save or copy it again")
    contents = _SPECIAL[form](path) if form in _SPECIAL else _converted(*_read(path, form))
    contents.loose, contents.open_ended = form in LOOSE, form in OPEN_ENDED
    stated = re.findall(COUNTS[form], path.read_bytes()) if form in COUNTS else ()
    if sum(map(int, stated)) > contents.count:
        raise InputError(f"{path} is cut short: save or copy it again")
    skipped = SKIPPED.get(form, {}).items()
    contents.left_out += [what for mark, what in skipped if re.search(mark, path.read_bytes())]
    return contents


class _Overheard(io.StringIO):
    """Keeps what this thread prints. Another may be showing progress."""

    def __init__(self) -> None:
        super().__init__()
        self._thread, self._usual = get_ident(), sys.stderr

    def write(self, text: str) -> int:
        return super().write(text) if get_ident() == self._thread else self._usual.write(text)


class _Finite(io.BufferedReader):
    """A file that raises an error if it is read again and again at its end."""

    _misses = 0

    def _counted(self, found: bytes) -> bytes:
        self._misses = 0 if found else self._misses + 1
        if self._misses > 100:
            raise EOFError("it is cut short")
        return found

    def read(self, size: int | None = -1) -> bytes:
        return self._counted(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._counted(super().read1(size))

    def readline(self, size: int | None = -1) -> bytes:
        return self._counted(super().readline(size))


def _read(path: Path, form: str, content: bytes | None = None) -> tuple[meshio.Mesh, list[str]]:
    """The mesh in a file, or in `content` in its place, and the warnings that meshio printed."""
    if content is None and form in IN_HDF5:
        content = path.read_bytes()
    # The STL reader overflows harmlessly, in finding that a file is text.
    with (
        TemporaryDirectory() as folder,
        redirect_stderr(_Overheard()) as printed,
        np.errstate(over="ignore"),
    ):
        source = path if content is None else Path(folder, path.name)
        if content is not None:
            source.write_bytes(content)
        # `meshio.read` would end the process if it failed.
        read = getattr(meshio, form).read
        if form in ENDLESS:
            with _Finite(io.FileIO(source)) as file:
                mesh = read(io.TextIOWrapper(file) if ENDLESS[form] is str else file)
        else:
            mesh = read(str(source))
    text = " ".join(re.sub(r"\x1b\[[\d;]*m", "", printed.getvalue()).split())
    warnings = [each.strip() for each in text.split("Warning:")[1:]]
    if lost := [each for each in warnings if "cannot handle" in each]:
        raise InputError(f"{path} would lose cells, so convert them to simplices: {lost[0]}")
    return mesh, warnings


def _converted(mesh: meshio.Mesh, warnings: list[str]) -> Contents:
    contents, places = Contents(mesh.points), []
    contents.left_out += [f"what meshio skipped ({each})" for each in warnings]
    for block in mesh.cells:
        kind = block.type.removeprefix("VTK_LAGRANGE_")
        if (shape := LAGRANGE.get(kind, kind.lower().rstrip("0123456789"))) not in SHAPES:
            raise ValueError(f"{shape} cells cannot be used: convert them to simplices")
        places.append(contents.add(shape, block.data))
    everything = np.arange(contents.count)
    for name, arrays in mesh.cell_data.items():
        if name not in BOOKKEEPING and len(everything):
            contents.add_data(name, everything, np.concatenate([x for x in arrays if len(x)]))
    for name, arrays in mesh.cell_sets.items():
        for own, rows in zip(places, arrays, strict=True) if name not in BOOKKEEPING else ():
            contents.groups[Tag(None, name)].append(own[rows])
    contents.node_sets = {Tag(None, name): np.asarray(x) for name, x in mesh.point_sets.items()}
    for name, values in mesh.point_data.items():
        if name in NODE_MARKERS:
            marked = rows_by_value(values) if np.ptp(values) else ()
            contents.node_sets |= {Tag(n, f"{name}:{n}"): nodes for n, nodes in marked if n}
        elif name not in BOOKKEEPING:
            contents.left_out.append(f"the values of {name!r} at nodes")
    for attribute in ("gmsh:physical", "netgen:index"):
        # Each name comes with its number and its dimension.
        pairs = {name: x for name, x in mesh.field_data.items() if np.shape(x) == (2,)}
        _name(contents, attribute, {(int(d), int(n)): name for name, (n, d) in pairs.items()})
    return contents


def _name(contents: Contents, attribute: str, names: dict[tuple[int, int], str]) -> None:
    """Make groups of a whole-number attribute, with the names of each (dimension, number)."""
    if not names or attribute not in contents.data:
        return
    [(_, values)] = contents.data.pop(attribute)
    for block in contents.blocks():
        for number, rows in rows_by_value(values[block.places, 0]):
            plain = f"{attribute}:{number}"
            if name := names.get((block.dim, number)):
                contents.aliases[plain] = name
            if name or number:
                contents.groups[Tag(number, name or plain)].append(block.places[rows])


def _ansys(path: Path) -> Contents:
    contents = _converted(*_read(path, "ansys"))
    has_faces = re.search(rb"\((20|30)?13\s*\(", path.read_bytes())
    if has_faces and all(block.dim < contents.nodes.shape[1] for block in contents.blocks()):
        raise InputError(
            f"{path} is a Fluent mesh that gives its cells only by their faces: export it as "
            "Abaqus, Nastran or VTU"
        )
    return contents


def _flac3d(path: Path) -> Contents:
    mesh, warnings = _read(path, "flac3d")
    sets, mesh.cell_sets = mesh.cell_sets, {}
    contents = _converted(mesh, warnings)
    for name, pieces in sets.items():  # These count through all the blocks.
        contents.groups[Tag(None, name)] += pieces
    return contents


def _med(path: Path) -> Contents:
    """Each element and node is of one family, and a family belongs to some named groups."""
    mesh, warnings = _read(path, "med")
    of_nodes = mesh.point_data.pop("point_tags", np.empty(0)) if mesh.point_tags else np.empty(0)
    of_cells = np.concatenate(mesh.cell_data.get("cell_tags", [[]]))
    if mesh.cell_tags or not of_cells.any():
        mesh.cell_data.pop("cell_tags", None)
    if not np.any(mesh.point_data.get("point_tags", 0)):
        mesh.point_data.pop("point_tags", None)
    contents = _converted(mesh, warnings)
    for family, places in rows_by_value(of_cells):
        for name in mesh.cell_tags.get(family, ()):
            contents.groups[Tag(None, name)].append(places)
    for family, nodes in rows_by_value(of_nodes):
        for tag in (Tag(None, name) for name in mesh.point_tags.get(family, ())):
            contents.node_sets[tag] = np.append(contents.node_sets.get(tag, nodes[:0]), nodes)
    return contents


def _nastran(path: Path) -> Contents:
    # meshio needs both marks, which a file of bulk data alone lacks.
    bulk = b"\n" + path.read_bytes().upper().split(b"BEGIN BULK")[-1].split(b"\nENDDATA")[0]
    if b"\nINCLUDE" in bulk:
        raise InputError(f"{path} includes other files: give the one that holds the mesh")
    # It misses a line that continues a card unless that starts with a mark.
    bulk = re.sub(rb"\n(?: (?= {7}.*\S)|(?=,))", b"\n+", bulk)
    mesh, warnings = _read(path, "nastran", b"BEGIN BULK" + bulk + b"\nENDDATA\n")
    if np.any(mesh.point_data.pop("nastran:ref", 0)):
        raise InputError(f"{path} has nodes in local coordinates: export it in the basic system")
    cards = re.findall(rb"\nC(?:TETRA|HEXA|PENTA|PYRA|TRIA|QUAD|TRAX|SHEAR|PLST)", bulk)
    if missed := len(cards) - sum(len(block) for block in mesh.cells if block.dim > 1):
        raise InputError(
            f"{missed} elements of {path} cannot be read: export them in small or free fields"
        )
    return _converted(mesh, warnings)


def _obj(path: Path) -> Contents:
    # meshio fails unless there are as many normals and texture points as nodes.
    content = re.sub(rb"\nv[nt]\s.*", b"", b"\n" + path.read_bytes())
    content = re.sub(rb"\no[ \t]", b"\ng ", content)
    names = re.findall(rb"\n[ \t]*g\b(.*)", content)
    mesh, warnings = _read(path, "obj", content)
    mesh.points = mesh.points[:, :3]  # A colour may follow.
    contents = _converted(mesh, warnings)
    for places, values in contents.data.pop("obj:group_ids", ()):
        for number, rows in rows_by_value(values[:, 0]):
            if number >= 0 and (name := names[number].decode(errors="replace").strip()):
                contents.groups[Tag(None, name)].append(places[rows])
    if re.search(rb"\nl\s", content):
        contents.left_out.append("its lines")
    return contents


def _su2(path: Path) -> Contents:
    """meshio keeps a marker only if it is a number."""
    first, *pieces = re.split(rb"MARKER_TAG\s*=\s*(\S+)", path.read_bytes())
    names = [name.decode() for name in pieces[::2]]
    numbered = all(name.isdecimal() and int(name) for name in names)
    if not numbered:
        pieces[::2] = [b"%d" % (number + 1) for number in range(len(names))]
    pieces[::2] = [b"MARKER_TAG= " + mark for mark in pieces[::2]]
    contents = _converted(*_read(path, "su2", b"".join([first, *pieces])))
    if not numbered:
        dim = contents.nodes.shape[1] - 1
        _name(contents, "su2:tag", {(dim, n): name for n, name in enumerate(names, 1)})
    return contents


def _single(path: Path, mark: bytes, what: str) -> bytes:
    """The content of a file, unless it has several parts, of which meshio would keep only one."""
    if (count := len(re.findall(mark, content := path.read_bytes()))) > 1:
        raise InputError(f"{path} holds {count} {what}: merge them, and save it again")
    return content


def _tecplot(path: Path) -> Contents:
    return _converted(*_read(path, "tecplot", _single(path, rb"(?i)\n\s*ZONE\b", "zones")))


def _tetgen(path: Path) -> Contents:
    for each in map(path.with_suffix, (".node", ".ele")):
        # meshio would look for the first number for ever.
        if not each.is_file() or not re.search(rb"(?m)^\s*\d", each.read_bytes()):
            raise InputError(f"{each} is missing or empty: TetGen's mesh is in .node and .ele")
    contents = _converted(*_read(path, "tetgen"))
    beside = (path.with_suffix(suffix) for suffix in (".face", ".edge"))
    contents.left_out += [f"the markers in {each.name}" for each in beside if each.is_file()]
    return contents


def _vtu(path: Path) -> Contents:
    # meshio refuses version 2, which differs only in polyhedra and in the order of middle nodes.
    content = _single(path, rb"<Piece\b", "pieces")
    content = re.sub(rb'(<VTKFile[^>]*\sversion=")2\.\d', rb"\g<1>1.0", content, count=1)
    return _converted(*_read(path, "vtu", content))


_SPECIAL = {
    "ansys": _ansys,
    "flac3d": _flac3d,
    "med": _med,
    "nastran": _nastran,
    "obj": _obj,
    "su2": _su2,
    "tecplot": _tecplot,
    "tetgen": _tetgen,
    "vtu": _vtu,
}
