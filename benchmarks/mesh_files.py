"""Reading a mesh of 500,000 cells, beside release 0.1.0, and moving sites onto a curved one."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import meshio
import numpy as np
from dolfinx import mesh as dmesh
from harness import ROOT, Report, released, timed
from mpi4py import MPI

import oedtoolkit as oed
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.fem.mesh.simplices import gather_simplices

SIDE = 44
READ = """
import sys, time
from oedtoolkit import read_mesh
start = time.process_time()
read_mesh(sys.argv[1])
print(time.process_time() - start)
"""
# Each file's name and meshio's options. The release reads only the first four.
FILES = {
    "4.1-binary.msh": {"file_format": "gmsh"},
    "2.2-binary.msh": {"file_format": "gmsh22"},
    "2.2-text.msh": {"file_format": "gmsh22", "binary": False},
    "cube.xdmf": {},
    "cube.vtu": {},
    "cube.med": {},
    "cube.exo": {},
    "cube.inp": {},
}


def seconds_to_read(package: Path, path: Path) -> float:
    """In a process of its own, with the package in a folder."""
    environment = dict(os.environ, PYTHONPATH=str(package), OMP_NUM_THREADS="1")
    command = [sys.executable, "-c", READ, str(path)]
    return float(subprocess.check_output(command, env=environment, cwd=path.parent))


def reading(report: Report, box: dmesh.Mesh, folder: Path) -> None:
    cube = gather_simplices(box)
    blocks = [("tetra", cube.cells), ("triangle", cube.outer_faces())]
    groups = [np.full(len(cells), number) for number, (_, cells) in enumerate(blocks, 1)]
    tags = {"gmsh:physical": groups, "gmsh:geometrical": groups}
    # gmsh's format 4.1 needs each node's entity.
    entities = np.tile([3, 1], (len(cube.vertices), 1))
    entities[0] = 2, 2
    report.table(f"Reading {len(cube.cells):,} tetrahedra", "File", "Release, s", "Now, s")
    with released() as old:
        for name, options in FILES.items():
            on_nodes = {"gmsh:dim_tags": entities} if name.startswith("4.1") else {}
            meshio.write(
                folder / name, meshio.Mesh(cube.vertices, blocks, on_nodes, tags), **options
            )
            known = name.endswith((".msh", ".xdmf"))
            before = f"{seconds_to_read(old, folder / name):.2f}" if known else "refused"
            report.row(name, before, f"{seconds_to_read(ROOT, folder / name):.2f}")

    zones = (10 * cube.vertices[cube.cells].mean(axis=1)).astype(int) @ [1, 10, 100]
    meshio.write(folder / "zones.xdmf", meshio.Mesh(cube.vertices, blocks[:1], {}, {"z": [zones]}))
    report.table("Other work on that mesh", "Task", "Seconds")
    seconds, tagged = timed(lambda: oed.read_mesh(folder / "zones.xdmf"))
    report.row("reading it with 1,000 zones", f"{seconds:.2f}")
    seconds, _ = timed(lambda: [tagged.cells(zone) for zone in range(1_000)])
    report.row("the cells of each of those", f"{seconds:.3f}")


def moving(report: Report, box: dmesh.Mesh) -> None:
    x = 2 * box.geometry.x - 1
    squares = np.roll(x, 1, axis=1) ** 2, np.roll(x, 2, axis=1) ** 2
    box.geometry.x[:] = x * np.sqrt(1 - sum(squares) / 2 + squares[0] * squares[1] / 3)
    points = np.random.default_rng(0).normal(size=(10_000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    locator = Locator(box)
    seconds, located = timed(lambda: locator.locate(points))
    task = f"moving {np.count_nonzero(located.moved):,} of 10,000 sites onto it, made a ball"
    report.row(task, f"{seconds:.2f}")


if __name__ == "__main__":
    report, box = Report(__file__), dmesh.create_unit_cube(MPI.COMM_SELF, SIDE, SIDE, SIDE)
    with tempfile.TemporaryDirectory() as folder:
        reading(report, box, Path(folder))
    moving(report, box)
