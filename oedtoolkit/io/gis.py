"""Sites as a layer of points, for GIS programs."""

import os
import shutil
import sys
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.sites import Sites
from oedtoolkit.io.files import FilePath, replacing

DRIVERS = {".gpkg": "GPKG", ".geojson": "GeoJSON"}
# A coordinate system is often used beyond its official area, but not by this many degrees.
REACH = 20.0
# On a grid whose origin lies outside its area, coordinates below this are in other units.
NEAR_ORIGIN = 10_000.0
# A point in well-known binary: 1 for little-endian, 1 for a point, then x and y.
_POINT = np.dtype([("order", "u1"), ("shape", "<u4"), ("xy", "<f8", 2)])


def map_points(path: FilePath, sites: Sites, crs: str | int | None) -> Floats:
    """The sites' coordinates (n, 2) as that file would hold them, or the reason that it cannot."""
    if not (find_spec("pyogrio") and find_spec("pyproj")):
        raise InputError("files for GIS need two more packages. Run `pip install pyogrio pyproj`")
    if (driver := DRIVERS.get(Path(path).suffix.lower())) is None:
        raise InputError(f"{path} must end in {' or '.join(DRIVERS)}")
    if sites.points.shape[1] < 2:
        have = "only one coordinate" if sites.placed else "no coordinates"
        raise InputError(f"a map needs x and y, and these sites have {have}")
    points = sites.points[:, :2]
    if crs is None and driver == "GeoJSON":
        raise InputError(
            "GeoJSON holds longitudes and latitudes, so name the sites' coordinate system, such "
            "as crs='EPSG:32615'. If they have none, write a .gpkg file"
        )
    degrees = None if crs is None else _degrees(points, crs, needed=driver == "GeoJSON")
    return degrees if driver == "GeoJSON" and degrees is not None else points


def write_points(
    path: FilePath,
    sites: Sites,
    crs: str | int | None,
    columns: Mapping[str, np.ndarray],
    kept: NDArray[np.bool_],
) -> None:
    """Write the `kept` sites, with an attribute from each column. None and NaN become null."""
    points = map_points(path, sites, crs)[kept]
    # In a conda environment that was not activated, GDAL would print that it cannot find this.
    if (systems := Path(sys.prefix, "share", "proj", "proj.db")).is_file():
        os.environ.setdefault("PROJ_DATA", str(systems.parent))
    from pyogrio.raw import write
    from pyproj import CRS

    driver, shapes = DRIVERS[Path(path).suffix.lower()], np.ones(len(points), _POINT)
    shapes["xy"] = points
    system = "EPSG:4326" if driver == "GeoJSON" else crs and CRS(crs).to_wkt()
    with replacing(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        if driver == "GPKG" and Path(path).is_file():  # Its other layers stay.
            shutil.copyfile(path, scratch)
        write(
            str(scratch),
            np.array([shape.tobytes() for shape in shapes], object),
            [column[kept] for column in columns.values()],
            list(columns),
            layer="sites",
            driver=driver,
            geometry_type="Point",
            crs=system,
            layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "9"}
            if driver == "GeoJSON"
            else {},
        )


def _degrees(points: Floats, crs: str | int, needed: bool) -> Floats | None:
    """WGS 84 longitudes and latitudes, which also show whether the points can be in that system."""
    from pyproj import CRS, Transformer
    from pyproj.exceptions import ProjError

    try:
        system = CRS(crs)
        if system.is_engineering and not needed:
            return None
        if not (system.is_projected or system.is_geographic):
            raise ProjError(f"it is a {system.type_name}")
        degrees = np.column_stack(
            Transformer.from_crs(system, 4326, always_xy=True).transform(*points.T)
        )
    except ProjError as error:
        raise InputError(
            f"{crs!r} is not a known system of map coordinates ({error}): give a code such as "
            "EPSG:32615"
        ) from None
    west, south, east, north = (
        system.area_of_use.bounds if system.area_of_use else (-180, -90, 180, 90)
    )
    longitude, latitude = np.nan_to_num(degrees, nan=1e9, posinf=1e9, neginf=1e9).T
    # Degrees, kilometres and a model's own coordinates all land beside a grid's origin.
    reach = 0.0 if system.is_projected and abs(points).max() < NEAR_ORIGIN else REACH
    span = east - west + 360 * (east < west)  # An area may cross the 180th meridian.
    fits = (abs(longitude) <= 180) & ((longitude - west + reach) % 360 <= span + 2 * reach)
    fits &= (max(south - reach, -90) <= latitude) & (latitude <= min(north + reach, 90))
    for x, y in points[~fits]:
        raise InputError(
            f"the site at ({x:.10g}, {y:.10g}) lies far outside the area of {system.name}: check "
            "crs=, the unit, and that x is the easting or longitude"
        )
    return degrees
