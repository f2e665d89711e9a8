"""Rasters as Functions."""

import sys
import tracemalloc

import numpy as np
import pytest
import rasterio
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, clamp
from ufl import dx, exp, grad, inner

import oedtoolkit as oed
from oedtoolkit.fem.forms import rasters

CORNER = np.array([500_000.0, 4_100_000.0])


def space_on(low, high, cells, element=("Lagrange", 1), comm=WORLD):
    box = [CORNER + low, CORNER + high]
    mesh = meshes.create_rectangle(comm, box, cells, meshes.CellType.quadrilateral)
    return fem.functionspace(mesh, element)


def places(space):
    return (space.tabulate_dof_coordinates()[:, :2] - CORNER).T


def written(path, text):
    if WORLD.rank == 0:
        path.write_text(text)
    WORLD.barrier()
    return path


def grid(path, rows, anchor="corner"):
    """An ESRI grid of 10 m pixels, whose south-western corner is CORNER."""
    x, y = CORNER + 5 * (anchor == "center")
    header = f"ncols {len(rows[0])}\nnrows {len(rows)}\nxll{anchor} {x}\nyll{anchor} {y}\n"
    body = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    return written(path, f"{header}cellsize 10\nNODATA_value -9999\n{body}")


def tiff(path, bands, transform, scale=1.0, **options):
    if WORLD.rank == 0:
        count, height, width = bands.shape
        shape = {"count": count, "height": height, "width": width, "dtype": bands.dtype}
        with rasterio.open(path, "w", transform=transform, **shape, **options) as file:
            file.write(bands)
            file.scales = [scale] * count
    WORLD.barrier()
    return path


@pytest.mark.parallel
@pytest.mark.parametrize("anchor", ["corner", "center"])
def test_a_text_grid_gives_its_plane_in_full_precision(anchor, shared_path):
    x, y = np.meshgrid([5, 15, 25, 35], [25, 15, 5])
    path = grid(shared_path / "top.asc", (1000.123456789 + 2 * x - 3 * y).tolist(), anchor)
    for space in (space_on(0, [40, 30], [5, 7]), space_on(0, [40, 30], [4, 3], ("DG", 0))):
        x, y = places(space)
        expected = 1000.123456789 + 2 * x.clip(5, 35) - 3 * y.clip(5, 25)
        assert oed.read_raster(path, space).x.array == pytest.approx(expected, abs=1e-8)


@pytest.mark.parallel
def test_a_turned_and_scaled_band_is_read_across_windows(shared_path, monkeypatch):
    monkeypatch.setattr(rasters, "WINDOW", 7)
    transform = rasterio.Affine(1.6, 1.2, CORNER[0] - 50, 1.2, -1.6, CORNER[1] + 20)
    columns, rows = np.meshgrid(np.arange(60) + 0.5, np.arange(50) + 0.5)
    x, y = 1.6 * columns + 1.2 * rows - 50, 1.2 * columns - 1.6 * rows + 20
    bands = np.round([0 * x, 10 * (x + 2 * y)]).astype(np.int16)
    path, space = tiff(shared_path / "a.tif", bands, transform, 0.1), space_on(0, 30, [9, 11])
    x, y = places(space)
    assert oed.read_raster(path, space, band=2).x.array == pytest.approx(x + 2 * y, abs=1e-7)
    with pytest.raises(oed.InputError, match="2 band"):
        oed.read_raster(path, space)


@pytest.mark.parallel
def test_no_data_is_never_taken_for_a_value(shared_path):
    path = grid(shared_path / "k.asc", [[7, 7, -9999], [7, 7, -9999]])
    assert oed.read_raster(path, space_on(0, 20, [3, 3])).x.array == pytest.approx(7)
    wider = space_on(0, [30, 20], [6, 2])
    with pytest.raises(oed.InputError, match=r"6 of 21 nodes have no data.*x from 500025"):
        oed.read_raster(path, wider)
    expected = np.where(places(wider)[0] > 21, -1, 7)
    assert oed.read_raster(path, wider, fill=-1).x.array == pytest.approx(expected)
    beyond = space_on(-10, 40, [5, 5])
    assert oed.read_raster(path, beyond, fill="nearest").x.array == pytest.approx(7)


@pytest.mark.parallel
def test_mistakes_are_named(shared_path, monkeypatch):
    space, ones = space_on(0, 20, [2, 2]), np.ones((1, 4, 4))
    degrees = rasterio.Affine(0.1, 0, -90, 0, -0.1, 44)
    with pytest.warns() if WORLD.rank == 0 else monkeypatch.context():
        unplaced = tiff(shared_path / "plain.tif", ones, None)
    mistakes = {
        "3 of 9 nodes are outside.*fill=": grid(shared_path / "small.asc", [[1], [1]]),
        "in degrees.*coordinate system and units$": tiff(
            shared_path / "globe.tif", ones, degrees, crs="EPSG:4326"
        ),
        "'NA'.*NODATA_value": grid(shared_path / "word.asc", [[6, "NA"], [1, 3]]),
        "3 values, but its header gives 4": grid(shared_path / "short.asc", [[6, 8], [1]]),
        "nodes have no data": grid(shared_path / "gap.asc", [["nan", "8,5"], [1, 3]]),
        "does not say where it lies": unplaced,
        "cannot be read as a raster": written(shared_path / "notes.tif", "notes"),
        "there is no file": shared_path / "absent.tif",
    }
    for message, path in mistakes.items():
        with pytest.raises(oed.InputError, match=message):
            oed.read_raster(path, space, fill=0 if "degrees" in message else None)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(oed.InputError, match="needs the package rasterio"):
        oed.read_raster(unplaced, space)


def test_only_the_pixels_under_the_mesh_are_read(tmp_path):
    transform = rasterio.Affine(1, 0, CORNER[0] - 20_000, 0, -1, CORNER[1] + 20_000)
    shape = {"count": 1, "height": 40_000, "width": 40_000, "dtype": "float32"}
    path, space = tmp_path / "huge.tif", space_on(10, 90, [8, 8], comm=SELF)
    with rasterio.open(path, "w", transform=transform, tiled=True, sparse_ok=True, **shape) as file:
        file.write(
            np.full((1, 100, 100), 3, np.float32), window=((19_900, 20_000), (20_000, 20_100))
        )
    tracemalloc.start()
    assert oed.read_raster(path, space).x.array == pytest.approx(3)
    assert tracemalloc.get_traced_memory()[1] < 2**24
    tracemalloc.stop()


@pytest.mark.parallel
def test_rasters_give_zones_and_data_that_a_fingerprint_follows(shared_path):
    def fingerprints(comm, classes, rain):
        space = space_on(0, 20, [4, 4], comm=comm)
        by_cell = fem.functionspace(space.mesh, ("DG", 0))
        zones = oed.Zones(
            oed.read_raster(grid(shared_path / "z.asc", classes), by_cell), oed.Normal()
        )
        assert zones.names == ["3", "7"]
        rain = oed.read_raster(grid(shared_path / "r.asc", [[1, 1], [1, rain]]), space)
        WORLD.barrier()
        pde = oed.PDE(
            space,
            lambda u, m, p: (exp(m) * inner(grad(u), grad(p)) - rain * p) * dx,
            [clamp(space)],
        )
        return (
            oed.Problem(pde, zones, oed.PointSensors([CORNER + 8]), oed.Noise(1))
            .model()
            .fingerprints()
        )

    usual = fingerprints(WORLD, [[3, 7], [3, 3]], 2)
    assert fingerprints(SELF, [[3, 7], [3, 3]], 2) == usual
    assert fingerprints(WORLD, [[3, 7], [3, 7]], 2)["prior"] != usual["prior"]
    assert fingerprints(WORLD, [[3, 7], [3, 3]], 2.001)["PDE"] != usual["PDE"]
