"""Which reader a mesh file needs, and the checks that all of them share."""

import re
from pathlib import Path

import meshio
import numpy as np

from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.mesh.formats.abaqus import read_abaqus
from oedtoolkit.fem.mesh.formats.contents import Contents, Tag
from oedtoolkit.fem.mesh.formats.exodus import read_exodus
from oedtoolkit.fem.mesh.formats.gmsh import read_gmsh
from oedtoolkit.fem.mesh.formats.others import read_with_meshio
from oedtoolkit.fem.mesh.formats.xdmf import read_xdmf

READERS = {"abaqus": read_abaqus, "exodus": read_exodus, "gmsh": read_gmsh, "xdmf": read_xdmf}
# Each format is named by its module in meshio, which only writes SVG.
FORMATS = {
    suffix: forms[-1].removesuffix("-xml")
    for suffix, forms in meshio.extension_to_filetypes.items()
    if suffix != ".svg"
} | {".msh": "gmsh", ".g": "exodus", ".gen": "exodus"}
# Some suffixes serve a second format, which is known by how its files start.
NAMESAKES = {
    ".msh": (rb"\s*\(\d+\s", "ansys"),
    ".inp": (rb"(\s*#.*\n)*\s*(\d+\s+){5}", "avsucd"),
    ".dat": (rb"(?s).*\n(BEGIN BULK|CEND|GRID[ *,])", "nastran"),
}
# The order in which scikit-fem counts a cell's sides.
SKFEM_SIDES = {"tetra": [0, 1, 3, 2], "hexahedron": [5, 0, 2, 4, 1, 3], "wedge": [2, 3, 4, 0, 1]}


def read_mesh_file(path: Path) -> Contents:
    """All that a file holds, with at least one cell."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    suffixes = [suffix for suffix in FORMATS if path.name.lower().endswith(suffix)]
    if not suffixes:
        raise InputError(f"{path} has no mesh format's suffix: use {' '.join(sorted(FORMATS))}")
    form = usual = FORMATS[suffixes[0]]
    with path.open("rb") as file:
        start = file.read(100_000)
    if not start.strip():
        raise InputError(f"{path} is empty")
    if (namesake := NAMESAKES.get(suffixes[0])) and re.match(namesake[0], start):
        form = namesake[1]
    own = form in READERS and not re.match(rb"\$MeshFormat\s+4\.0 ", start)
    try:
        contents = READERS[form](path) if own else read_with_meshio(path, form)
        _decode_skfem(contents)
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"to read {path}, install the package {error.name}") from error
    except Exception as error:  # The parsers can raise almost any exception on a damaged file.
        kind = f"{'an' if usual[0] in 'aeo' else 'a'} {usual} mesh"
        kind += "" if form == usual else f", nor one in the format {form},"
        advice = "" if own else ". meshio lacks some types of element: try .msh, .inp or .exo"
        raise InputError(
            f"{path} is damaged, or is not {kind} that can be read ({error!r}){advice}"
        ) from error
    # TetGen's cells are in the second of its two files.
    if _unfinished(path.with_suffix(".ele") if form == "tetgen" else path):
        contents.left_out.append("whatever followed its last line, which seems to be cut short")
    contents.data.pop("gmsh:geometrical", None)  # gmsh's own entities are not tags.
    blocks = contents.blocks()
    if not any(block.dim for block in blocks):
        raise InputError(f"{path} holds no cells: mesh the geometry before saving it")
    if not np.isfinite(contents.nodes).all():
        raise InputError(f"{path} is damaged: some coordinates are not finite")
    used = [block.nodes for block in blocks] + list(contents.node_sets.values())
    if any(x.min(initial=0) < 0 or x.max(initial=0) >= len(contents.nodes) for x in used):
        raise InputError(f"{path} is damaged: its elements use nodes that it does not hold")
    return contents


def _unfinished(path: Path) -> bool:
    """Whether a file ends in numbers with no line break, so that the last may have lost digits."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 500, 0))
        return bool(re.search(rb"\n([\t -~]*[\t ,])?[-+.\deE/]*\d[\t ,/]*\Z", file.read()))


def _decode_skfem(contents: Contents) -> None:
    """scikit-fem stores a region as a flag on each cell, and a surface as a bit for each side."""
    for key in [key for key in contents.data if key.startswith(("skfem:s:", "skfem:b:"))]:
        _, kind, name = key.split(":", 2)
        for places, values in contents.data.pop(key):
            if kind == "s":
                contents.groups[Tag(None, name)].append(places[values[:, 0] > 0])
                contents.aliases[f"{key}:1"] = name
            else:
                rows, sides = np.nonzero(values.astype(np.intp) >> np.arange(6) & 1)
                contents.add_sides(Tag(None, name), places[rows], sides, SKFEM_SIDES)
