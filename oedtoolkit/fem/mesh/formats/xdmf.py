"""XDMF. meshio reads only a single grid, but DOLFINx writes one more for each set of tags."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.contents import (
    Contents,
    record_starts,
    rows_by_value,
    shape_and_width,
)
from oedtoolkit.io.hdf5 import unlocked

# By the first three letters of a topology's name, such as "Tetrahedron" or "Tet_10".
NAMED = {"Tri": "triangle", "Qua": "quad", "Tet": "tetra", "Pyr": "pyramid", "Wed": "wedge"}
NAMED |= {"Hex": "hexahedron", "Edg": "line"}
NAMED |= {"Polyvertex": "vertex", "Polyline": "line", "Polygon": "polygon"}
# By their codes in a Mixed topology. The first three are followed by their number of nodes.
CODED = {1: "vertex", 2: "line", 3: "polygon", 4: "triangle", 5: "quad", 6: "tetra", 7: "pyramid"}
CODED |= {8: "wedge", 9: "hexahedron", 34: "line3", 35: "quad9", 36: "triangle6", 37: "quad8"}
CODED |= {38: "tetra10", 39: "pyramid13", 40: "wedge15", 41: "wedge18", 48: "hexahedron20"}
CODED |= {50: "hexahedron27"}


def read_xdmf(path: Path) -> Contents:
    root = ElementTree.parse(path).getroot()
    geometries = root.findall(".//Grid/Geometry")
    if len(geometries) != 1:
        raise InputError(f"{path} must hold one mesh, and it holds {len(geometries)}")
    axes = [_array(item, path) for item in geometries[0].iterfind("DataItem")]
    contents, first = Contents(np.column_stack(axes)), None
    for grid in root.iter("Grid"):
        if (topology := grid.find("Topology")) is not None:
            places = _add_elements(contents, topology, path)
            first = places if first is None else first
        for attribute in grid.iterfind("Attribute"):
            name, centre = attribute.attrib["Name"], attribute.get("Center", "Node")
            if centre != "Cell" or first is None:
                contents.left_out.append(f"the values of {name!r} at {centre.lower()}s")
            elif topology is None and name in contents.data:
                contents.left_out.append(f"all but the first time step of {name!r}")
            else:  # A function's grid refers to the mesh's, and has no topology of its own.
                owners = first if topology is None else places
                contents.add_data(name, owners, _array(attribute[0], path))
    contents.left_out += [f"the set {each.get('Name')!r}" for each in root.iter("Set")]
    return contents


def _add_elements(contents: Contents, topology: ElementTree.Element, path: Path) -> Indices:
    kind = (topology.get("TopologyType") or topology.attrib["Type"]).capitalize()
    stream = _array(topology[0], path).astype(np.intp)
    if kind != "Mixed":
        shape = NAMED.get(kind) or NAMED[kind[:3]]
        if stream.ndim == 1:
            stated = topology.get("NodesPerElement") or kind.partition("_")[2]
            stream = stream.reshape(-1, int(stated or shape_and_width(shape)[1]))
        return contents.add(shape, stream)
    stream, widths = stream.ravel(), {code: shape_and_width(CODED[code])[1] for code in CODED}
    starts = record_starts(stream, lambda s, at: 2 + s[at + 1] if s[at] <= 3 else 1 + widths[s[at]])
    places, ends = contents.count + np.arange(len(starts)), np.append(starts[1:], len(stream))
    for code, rows in rows_by_value(stream[starts]):
        for width, alike in rows_by_value((ends - starts)[rows] - 1 - (code <= 3)):
            nodes = stream[ends[rows[alike], None] - width + np.arange(width)]
            contents.add(shape_and_width(CODED[code])[0], nodes, places[rows[alike]])
    return places


def _array(item: ElementTree.Element, path: Path) -> np.ndarray:
    text, form = (item.text or "").strip(), item.get("Format", "XML")
    shape = [int(size) for size in item.attrib["Dimensions"].split()]
    if form == "XML":
        return np.array(text.split(), dtype=np.float64).reshape(shape)
    name, _, dataset = text.rpartition(":") if form == "HDF" else (text, "", "")
    if not (source := path.parent / name).is_file():
        raise InputError(f"{path} keeps its arrays in {source}, which is missing")
    if form == "HDF":
        with unlocked(source) as file:
            return file[dataset][()].reshape(shape)
    kind = (item.get("DataType") or item.get("NumberType") or "Float")[0].lower()
    order = ">" if item.get("Endian") == "Big" else "<"
    dtype, skipped = f"{order}{kind}{item.get('Precision', 4)}", int(item.get("Seek", 0))
    return np.fromfile(source, dtype, int(np.prod(shape)), offset=skipped).reshape(shape)
