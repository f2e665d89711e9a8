"""The problems on which `verbs.py` times the toolkit. No other benchmark or test uses them."""

import struct
from pathlib import Path
from typing import Any, NamedTuple

import meshio
import numpy as np
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from scipy.stats import qmc
from ufl import exp, grad, inner

import oedtoolkit as oed


def build(comm: MPI.Intracomm, case: str, **settings: Any) -> oed.Problem:
    """How the commands get a problem from this file."""
    return {"fin": fin, "river": river}[case](comm, **settings)


def fin(comm: MPI.Intracomm, n: int = 8, sites: int = 40) -> oed.Problem:
    """A cooling fin, n cells wide, with an unknown field of heat loss and an unknown heat input."""
    plate = mesh.create_rectangle(comm, [[0, 0], [2, 1]], [2 * n, n])
    space, x = fem.functionspace(plate, ("Lagrange", 1)), ufl.SpatialCoordinate(plate)

    def residual(u: Any, m: Any, p: Any) -> ufl.Form:
        inside = (inner(grad(u), grad(p)) + exp(m.loss) * u * p) * ufl.dx(degree=3)
        return inside - m.power * exp(-20 * x[0]) * p * ufl.ds(degree=3)

    return oed.Problem(
        oed.PDE(space, residual),
        {"loss": oed.MaternPrior(space, std=0.4, range=1.0), "power": oed.Normal(1.0, 0.1)},
        oed.PointSensors(qmc.Halton(2, seed=1).random(sites) * [2, 1]),
        oed.Noise(oed.Between(0.02, 0.04), oed.Between(0.05, 0.3)),
        forecasts={"heat": lambda u, m: u * ufl.dx},
    )


def river(comm: MPI.Intracomm, steps: int = 30) -> oed.Problem:
    """Two dye releases in a river whose bed takes up an unknown share. Every third step is read."""
    reach = mesh.create_interval(comm, 60, [0, 3])
    space, (x,) = fem.functionspace(reach, ("Lagrange", 1)), ufl.SpatialCoordinate(reach)
    times = np.linspace(0, 1.2, steps + 1)

    def release(place: float) -> oed.TransientPDE:
        plume = exp(-20 * (x - fem.Constant(reach, place)) ** 2)

        def residual(u: Any, u_t: Any, m: Any, p: Any, t: Any) -> ufl.Form:
            change = u_t + u.dx(0) + exp(m) * u - oed.history(t, [0, 0.4], [2.5]) * plume
            return (change * p + 0.05 * u.dx(0) * p.dx(0)) * ufl.dx(degree=3)

        return oed.TransientPDE(space, residual, times=times, initial=0.0)

    return oed.Problem(
        {"weir": release(0.4), "bridge": release(1.3)},
        oed.MaternPrior(space, std=0.3, range=1.5, mean=-0.7),
        oed.PointSensors(np.linspace(0.5, 2.5, 12)[:, None], times=times[3::3]),
        oed.Noise(0.08, correlation_time=0.3),
    )


class Survey(NamedTuple):
    """Gravity stations over buried blocks of unknown density, as another simulator gives them."""

    ids: list[str]
    points: np.ndarray
    jacobian: np.ndarray
    mass: np.ndarray  # The forecast's derivatives.


def survey(stations: int, blocks: int) -> Survey:
    points, below = qmc.Halton(2, seed=2).random(stations), qmc.Halton(3, seed=3).random(blocks)
    depth = 0.05 + 0.2 * below[:, 2]
    squares = ((points[:, None] - below[:, :2]) ** 2).sum(axis=2) + depth**2
    mass = (below[:, 0] > 0.6) / np.sqrt(blocks)
    ids = [f"g{number}" for number in range(stations)]
    return Survey(ids, points, 0.1 * depth / squares**1.5 / np.sqrt(blocks), mass)


def write_pest(path: Path, case: Survey) -> None:
    """A control file and a classic Jacobian. Each block's σ is 1, and no station has a weight."""
    rows, columns = [*case.ids, "mass"], [f"b{number}" for number in range(len(case.mass))]
    lines = ["pcf", "* control data", "restart estimation", f"{len(columns)} {len(rows)} 1 0 1"]
    lines += ["* parameter data", *(f"{x} none relative 0.1 -2 2 rock 1 0 1" for x in columns)]
    lines += ["* observation data", *(f"{x} 0 0 gravity" for x in rows), "++forecasts(mass)"]
    path.write_text("\n".join(lines))
    values = np.vstack([case.jacobian, case.mass]).ravel("F")
    entries = np.rec.fromarrays([np.arange(values.size) + 1, values], formats="<i4,<f8")
    names = "".join([*(x.ljust(12) for x in columns), *(x.ljust(20) for x in rows)])
    header = struct.pack("<3i", -len(columns), -len(rows), values.size)
    path.with_suffix(".jco").write_bytes(header + entries.tobytes() + names.encode())


def write_site(folder: Path, n: int) -> None:
    """A square of n × n cells in four regions as site.msh, and a map as fine as that, rain.asc."""
    square = mesh.create_unit_square(MPI.COMM_SELF, n, n).geometry
    cells = square.dofmaps[0]
    tags = [1 + (square.x[cells].mean(axis=1)[:, :2] > 0.5) @ [1, 2]]
    data = {"gmsh:physical": tags, "gmsh:geometrical": tags}
    meshio.Mesh(square.x, [("triangle", cells)], cell_data=data).write(
        folder / "site.msh", "gmsh22", binary=False
    )
    header = f"ncols {n}\nnrows {n}\nxllcorner 0\nyllcorner 0\ncellsize {1 / n}"
    rain = np.random.default_rng(0).random((n, n))
    np.savetxt(folder / "rain.asc", rain, "%.3f", header=header, comments="")
