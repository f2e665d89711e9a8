"""A map in a raster file, such as a GeoTIFF, as a Function. rasterio does the reading."""

import re
import warnings
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
from dolfinx import fem
from mpi4py.MPI import Intracomm
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices, finite, whole_number
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.fem.forms.assembly import assign, owned_size
from oedtoolkit.io.files import FilePath
from oedtoolkit.parallel.collectives import failing_together, large

# The file is read in windows of at most so many pixels a side, and only where there are nodes.
WINDOW = 1024
# A node within this share of a pixel of an edge between pixels is on that edge.
ROUNDING = 1e-6
# The offsets of the four pixels around a point.
AROUND = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
# A line of an ESRI ASCII grid's header.
HEADER = re.compile(r"\s*($|ncols|nrows|[xy]ll|cellsize|d[xy]|nodata)", re.IGNORECASE)


def read_raster(
    path: FilePath,
    space: fem.FunctionSpace,
    *,
    band: int | None = None,
    method: str | None = None,
    fill: float | str | None = None,
) -> fem.Function:
    """A raster's values at the nodes of a space. It needs the package rasterio. Collective.

    The mesh's x and y must be in the raster's coordinate system. Any z is ignored.

    Args:
        path: A GeoTIFF, an ESRI ASCII grid, or any other raster that GDAL reads.
        space: A scalar Lagrange space. The nodes of DG0 are the cells' centres.
        band: Counted from 1. It is needed if there are several.
        method: "nearest" takes the pixel that holds a node, and is the default for DG0. "linear"
            interpolates between the pixels' centres, and is the default for other spaces.
        fill: For nodes outside the raster or on a pixel with no data, which are otherwise refused:
            a number, or "nearest" for the value of the nearest node that has one.
    """
    element = space.ufl_element() if isinstance(space, fem.FunctionSpace) else None
    if element is None or element.is_mixed or element.family_name != "P" or space.value_shape:
        raise InputError("read_raster takes a path, and then a scalar Lagrange or DG0 space")
    if space.mesh.geometry.dim < 2:
        raise InputError("a raster needs a mesh with x and y coordinates, but this one is 1-D")
    method = method or ("linear" if element.degree else "nearest")
    check_choice(method, ["linear", "nearest"], "the method")
    if isinstance(fill, str):
        check_choice(fill, ["nearest"], "a fill that is given as text")
    comm, points = space.mesh.comm, space.tabulate_dof_coordinates()[: owned_size(space), :2]
    with failing_together(comm):
        values, inside, extent = _sampled(Path(path), points, band, method)
    gaps = np.isnan(values)
    if comm.allreduce(int(gaps.sum())):
        if fill is None or not comm.allreduce(int((~gaps).sum())):
            raise _uncovered(comm, f"{path}, which covers {extent}", points, gaps, inside)
        if fill == "nearest":
            values[gaps] = _nearest(comm, points[~gaps], values[~gaps], points[gaps])
        else:
            values[gaps] = finite(fill, "the fill").item()
    return assign(fem.Function(space, name=Path(path).stem), values)


def _sampled(
    path: Path, points: Floats, band: int | None, method: str
) -> tuple[Floats, np.ndarray, str]:
    """The values, with NaN for none; which points are on the raster; and its extent in words."""
    try:
        import rasterio
    except ImportError as error:
        raise InputError("reading a raster needs the package rasterio: install it") from error
    if not path.exists():
        raise InputError(f"there is no file {path}")
    try:
        # GDAL would read a text grid in single precision.
        with rasterio.Env(AAIGRID_DATATYPE="Float64"), warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            with rasterio.open(path.resolve()) as raster:
                if raster.driver == "AAIGrid":
                    _check_text_grid(path, raster.width * raster.height)
                return *_read(raster, _band(raster, band), points, method), _extent(raster)
    except rasterio.errors.RasterioError as error:
        raise InputError(
            f"{path} cannot be read as a raster: {error.__cause__ or error}"
        ) from error


def _check_text_grid(path: Path, pixels: int) -> None:
    """GDAL takes a word, or a value that is missing at the end, for zero."""
    with path.open(encoding="latin-1") as file:
        rows = dropwhile(HEADER.match, file)
        try:
            count = sum(np.array(row.replace(",", ".").split(), float).size for row in rows)
        except ValueError as error:
            raise InputError(f"in {path}, {error}: mark a gap with its NODATA_value") from error
    if count != pixels:
        raise InputError(f"{path} has {count:,} values, but its header gives {pixels:,} pixels")


def _band(raster: Any, band: int | None) -> int:
    if raster.transform.is_identity:
        raise InputError(f"{raster.name} does not say where it lies: georeference it first")
    number = whole_number(1 if band is None else band, "the band")
    if number > raster.count or (band is None and raster.count > 1):
        raise InputError(f"{raster.name} has {raster.count} band(s): choose one with band=, from 1")
    return number


def _read(raster: Any, band: int, points: Floats, method: str) -> tuple[Floats, np.ndarray]:
    """The values at points, and which of those are on the raster."""
    axes = np.reshape(raster.transform, (3, 3))[:2]
    # In pixels from the first corner, as (row, column). The pixels' centres are at the halves.
    places = np.linalg.solve(axes[:, :2], (points - axes[:, 2]).T).T[:, ::-1]
    inside = ((places > -ROUNDING) & (places < np.add(raster.shape, ROUNDING))).all(axis=1)
    places = places[inside] - 0.5
    pixels = np.floor(places).astype(np.intp)[:, None] + AROUND
    found = _pixel_values(raster, band, pixels)
    distances = np.abs(places[:, None] - pixels)
    # A node on an edge lies in the pixels on both sides, and any of them with data will do.
    holds = (distances < 0.5 + ROUNDING).all(axis=2) & ~np.isnan(found)
    if method == "nearest":
        sampled = found[np.arange(len(found)), holds.argmax(axis=1)]
    else:
        weights = (1 - distances).prod(axis=2) * ~np.isnan(found)
        sampled = (weights * np.nan_to_num(found)).sum(axis=1) / weights.sum(axis=1).clip(1e-300)
    values = np.full(len(points), np.nan)
    values[inside] = np.where(holds.any(axis=1), sampled, np.nan)
    return values * raster.scales[band - 1] + raster.offsets[band - 1], inside


def _pixel_values(raster: Any, band: int, pixels: Indices) -> Floats:
    """For rows and columns (..., 2), with NaN off the raster and where it has no data."""
    listed = pixels.reshape(-1, 2)
    values = np.full(len(listed), np.nan)
    wanted = np.flatnonzero(((listed >= 0) & (listed < raster.shape)).all(axis=1))
    tiles = listed[wanted] // WINDOW @ [raster.width, 1]
    order = np.argsort(tiles)
    for some in np.split(wanted[order], 1 + np.flatnonzero(np.diff(tiles[order]))):
        if some.size:
            low, high = listed[some].min(axis=0), listed[some].max(axis=0) + 1
            window = raster.read(
                band, window=tuple(zip(low.tolist(), high.tolist(), strict=True)), masked=True
            )
            values[some] = window[tuple((listed[some] - low).T)].astype(float).filled(np.nan)
    return np.where(np.isfinite(values), values, np.nan).reshape(pixels.shape[:-1])


def _nearest(comm: Intracomm, known: Floats, values: Floats, wanted: Floats) -> Floats:
    """The value at the nearest of all ranks' `known` points."""
    known, values = (np.concatenate(large(comm).allgather(each)) for each in (known, values))
    # A slight shift breaks ties in the same way for any order of the points.
    shift = 1e-9 * np.ptp(known, axis=0).max() * np.array([1.0, 0.618])
    return values[KDTree(known).query(wanted + shift)[1]]


def _extent(raster: Any) -> str:
    degrees = " in degrees" if raster.crs and raster.crs.is_geographic else ""
    return _box(np.reshape(raster.bounds, (2, 2))) + degrees


def _box(points: Floats) -> str:
    (west, south), (east, north) = points.min(axis=0), points.max(axis=0)
    return f"x from {west:.10g} to {east:.10g} and y from {south:.10g} to {north:.10g}"


def _uncovered(
    comm: Intracomm, raster: str, points: Floats, gaps: np.ndarray, inside: np.ndarray
) -> InputError:
    points, gaps, inside = (
        np.concatenate(large(comm).allgather(x)) for x in (points, gaps, inside)
    )
    remedy = 'give them a value with fill=, a number or "nearest"'
    if not inside.all():
        return InputError(
            f"{(~inside).sum():,} of {len(points):,} nodes are outside {raster}. They have "
            f"{_box(points[~inside])}. Check that the mesh is in the raster's coordinate system "
            f"and units{f', or {remedy}' * bool(inside.any())}"
        )
    return InputError(
        f"{gaps.sum():,} of {len(points):,} nodes have no data in {raster}. They have "
        f"{_box(points[gaps])}{f': {remedy}' * (not gaps.all())}"
    )
