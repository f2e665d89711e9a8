"""What zones, wells, partial fields and rasters cost, on a square of 128² cells."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_square, locate_entities, locate_entities_boundary
from harness import Report, timed
from mpi4py import MPI

import oedtoolkit as oed

MESH = create_unit_square(MPI.COMM_SELF, 128, 128)
NODES, CELLS = (fem.functionspace(MESH, element) for element in [("Lagrange", 1), ("DG", 0)])
SAMPLES, SENSORS, PIXELS = 16, 100, 8_000


def scattered(count: int) -> np.ndarray:
    """In the south-western quarter."""
    return np.random.default_rng(count).uniform(0.05, 0.45, (count, 2))


def darcy(prior: Callable[[], Any], wells: int = 1) -> oed.Problem:
    def residual(u: Any, m: Any, p: Any) -> ufl.Form:
        flow = ufl.exp(m) * ufl.inner(ufl.grad(u), ufl.grad(p)) * ufl.dx
        return flow - oed.at_points(p, 0.5 + scattered(wells), np.full(wells, 1 / wells))

    edge = locate_entities_boundary(MESH, 1, lambda x: np.full(x.shape[1], True))
    held = fem.dirichletbc(0.0, fem.locate_dofs_topological(NODES, 1, edge), NODES)
    sensors = oed.PointSensors(scattered(SENSORS))
    return oed.Problem(oed.PDE(NODES, residual, [held]), prior(), sensors, oed.Noise(0.001))


def zones(side: int) -> oed.Zones:
    marks = fem.Function(CELLS)
    marks.interpolate(lambda x: np.floor(side * x[0]) + side * np.floor(side * x[1]))
    return oed.Zones(marks, oed.Normal(0.0, 0.5))


def build_and_linearize(prior: Callable[[], Any], wells: int) -> oed.Study:
    return oed.linearize(darcy(prior, wells), SAMPLES)


def raster_seconds() -> float:
    transform = rasterio.Affine(1 / PIXELS, 0, 0, 0, -1 / PIXELS, 1)
    shape = {"count": 1, "height": PIXELS, "width": PIXELS, "dtype": "float32"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "map.tif"
        with rasterio.open(path, "w", transform=transform, tiled=True, **shape) as file:
            file.write(np.ones((1, PIXELS, PIXELS), np.float32))
        return timed(partial(oed.read_raster, path, NODES))[0]


def main() -> None:
    west = locate_entities(MESH, 2, lambda x: x[0] < 0.7)
    cases = {
        "a field on the nodes": (partial(oed.MaternPrior, NODES, 0.5, 0.2), 1),
        "a field on the cells": (partial(oed.MaternPrior, CELLS, 0.5, 0.2), 1),
        "a field on a region": (partial(oed.MaternPrior, NODES, 0.5, 0.2, cells=west), 1),
        "9 zones": (partial(zones, 3), 1),
        "121 zones": (partial(zones, 11), 1),
        "1,024 zones": (partial(zones, 32), 1),
        "9 zones and 1,000 wells": (partial(zones, 3), 1_000),
    }
    report, seconds = Report(__file__), {}
    title = f"Building a problem and linearising {SAMPLES} samples of {SENSORS} sensors"
    report.table(title, "Unknown", "CPU seconds")
    for name, case in cases.items():
        seconds[name] = timed(partial(build_and_linearize, *case), repeats=2)[0]
        report.row(name, f"{seconds[name]:.2f}")
    report.targets("Site models")
    for name in ("1,024 zones", "9 zones and 1,000 wells"):
        report.at_most(f"{name}, against 9 zones", 1.5, seconds[name] / seconds["9 zones"], "×")
    # With fewer zones than sensors, J takes a solve a zone, and not one a sensor.
    many = seconds["1,024 zones"] / seconds["121 zones"]
    report.note("1,024 zones, against 121 zones", many, "×")
    report.note(f"Reading a raster of {PIXELS:,}² pixels", raster_seconds(), " s")


if __name__ == "__main__":
    main()
