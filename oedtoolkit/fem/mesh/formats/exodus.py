"""Exodus II. meshio loses the blocks and the side sets, and fails on four-node tetrahedra."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from oedtoolkit.core.arrays import Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.contents import Contents, Tag

# By the first three letters of an element's type.
TYPES = {"SPH": "vertex", "CIR": "vertex", "BAR": "line", "BEA": "line", "TRU": "line"}
TYPES |= {"EDG": "line", "TRI": "triangle", "QUA": "quad", "SHE": "quad", "TET": "tetra"}
TYPES |= {"PYR": "pyramid", "WED": "wedge", "HEX": "hexahedron"}
# Sides are counted around a solid first, and then its base and its top.
SIDES = {"tetra": [1, 2, 3, 0], "pyramid": [1, 2, 3, 4, 0], "wedge": [2, 3, 4, 0, 1]}
SIDES |= {"hexahedron": [2, 3, 4, 5, 0, 1]}


def read_exodus(path: Path) -> Contents:
    import netCDF4

    # HDF5 would lock the file, which often fails on NFS and Lustre.
    content = path.read_bytes() if h5py.is_hdf5(path) else None
    with netCDF4.Dataset(path, memory=content) as file:
        file.set_auto_mask(False)
        file.set_auto_chartostring(False)
        return _contents(file.variables, path)


def _contents(arrays: dict[str, Any], path: Path) -> Contents:
    def names(key: str) -> list[str]:
        rows = arrays[key][:] if key in arrays else ()
        return [row.tobytes().partition(b"\0")[0].decode().strip() for row in rows]

    def tags(kind: str, prefix: str) -> dict[int, Tag]:
        """By the index that the arrays' names end in. An empty group has no array."""
        ids = arrays[f"{kind}_prop1"][:].tolist() if f"{kind}_prop1" in arrays else []
        named = dict(enumerate(names(f"{kind}_names"), 1))
        held = [int(key.removeprefix(prefix)) for key in arrays if key.startswith(prefix)]
        distinct = len(set(ids)) == len(ids) >= max(held, default=0)
        return {n: Tag(ids[n - 1] if distinct else n, named.get(n) or None) for n in sorted(held)}

    axes = [arrays[key][:] for key in ("coordx", "coordy", "coordz") if key in arrays]
    contents = Contents(np.transpose(axes or arrays["coord"][:]))
    shells, triangles = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
    for index, tag in tags("eb", "connect").items():
        table = arrays[f"connect{index}"]
        if not (shape := TYPES.get(kind := table.elem_type.upper()[:3])):
            raise InputError(f"{path} has {table.elem_type} elements, which cannot be used")
        if kind == "SHE":
            shape = {2: "line", 3: "triangle", 6: "triangle"}.get(table.shape[1], shape)
        places = contents.add(shape, table[:] - 1)
        contents.groups[tag].append(places)
        if "SHELL" in table.elem_type.upper():
            shells.append(places)
        elif kind == "TRI" and len(contents.nodes.T) == 3:
            triangles.append(places)
        for number, name in enumerate(names("name_elem_var"), 1):
            if len(steps := arrays.get(f"vals_elem_var{number}eb{index}", ())):
                contents.add_data(name, places, steps[0])
                if len(steps) > 1:
                    contents.left_out.append(f"all but the first time step of {name!r}")
        if f"attrib{index}" in arrays:
            named = dict(enumerate(names(f"attrib_name{index}")))
            for column, values in enumerate(arrays[f"attrib{index}"][:].T):
                contents.add_data(named.get(column) or f"attribute{column + 1}", places, values)

    side_sets = {
        tag: [arrays[f"{key}_ss{index}"][:] - 1 for key in ("elem", "side")]
        for index, tag in tags("ss", "elem_ss").items()
    }
    shells.append(_shells_among(np.concatenate(triangles), side_sets.values(), contents))
    for tag, (places, sides) in side_sets.items():
        # A shell's first two sides are its own faces.
        contents.add_sides(tag, places, sides - 2 * np.isin(places, np.concatenate(shells)), SIDES)
    for index, tag in tags("els", "elem_els").items():
        own = contents.groups[Tag(None, tag.name or f"elemset:{tag.number}")]
        own.append(arrays[f"elem_els{index}"][:] - 1)
    for index, tag in tags("ns", "node_ns").items():
        tag = Tag(tag.number, tag.name or f"nodeset:{tag.number}")
        contents.node_sets[tag] = arrays[f"node_ns{index}"][:] - 1
    contents.left_out += [f"the values of {name!r} at nodes" for name in names("name_nod_var")]
    return contents


def _shells_among(
    triangles: Indices, side_sets: Iterable[list[Indices]], contents: Contents
) -> Indices:
    """The standard makes shells of triangles with three coordinates, but libMesh does not.

    It writes three for a flat mesh too, and counts only the edges, so no side is a fourth.
    """
    fourth = any(np.isin(places[sides > 2], triangles).any() for places, sides in side_sets)
    return triangles if fourth or np.ptp(contents.nodes[:, 2:], axis=0).any() else triangles[:0]
