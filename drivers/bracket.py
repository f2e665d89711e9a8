"""Strain gauges on a cast aluminium bracket, of uneven stiffness, under three uncertain loads.

    mpirun -n 2 python drivers/bracket.py --out results/bracket

The gauges are read in each load case, and are to narrow the forecast of the tip's deflection under
the first, even if one of them fails. None may go under the arm's last 5 cm, where the load is hung.
The options are those of `oed design`, and the other commands take this file as their PROBLEM.
Units are SI.
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI

import oedtoolkit as oed

MESH = Path(__file__).parents[1] / "meshes" / "bracket.msh"
YOUNG, POISSON = 70e9, 0.33
LOADED_AREA = 0.06 * 0.012
# Each load case's force. They all share one factorisation.
LOADS = {
    "down": oed.Normal(mean=[0, 0, -800], std=[300, 150, 150]),
    "sideways": oed.Normal(mean=[0, 400, 0], std=20),
    "pull": oed.Normal(mean=[2000, 0, 0], std=20),
}


def strain(u: Any) -> Any:
    return ufl.sym(ufl.grad(u))


def build(comm: MPI.Intracomm = MPI.COMM_SELF, gauges: int = 60, degree: int = 2) -> oed.Problem:
    """Linear elasticity. The bracket is held at its back, and loaded at the end of its arm."""
    bracket = oed.read_mesh(MESH, comm)
    space = fem.functionspace(bracket.mesh, ("Lagrange", degree, (3,)))
    field = fem.functionspace(bracket.mesh, ("Lagrange", 1))

    def residual(u: fem.Function, m: Any, v: ufl.Argument, case: str) -> ufl.Form:
        stiffness = YOUNG * ufl.exp(m.log_stiffness) / (1 + POISSON)
        swelling = POISSON / (1 - 2 * POISSON) * ufl.div(u) * ufl.div(v)
        work = stiffness * (ufl.inner(strain(u), strain(v)) + swelling)
        traction = getattr(m, case) / LOADED_AREA
        return work * bracket.dx()(degree=2) - ufl.dot(traction, v) * bracket.ds("load")

    def deflection(u: fem.Function, m: Any) -> ufl.Form:
        return -1e3 * u[2] / LOADED_AREA * bracket.ds("load")

    held = fem.locate_dofs_topological(space, 2, bracket.facets("support"))
    bcs = [fem.dirichletbc(np.zeros(3), held, space)]
    sites = oed.candidates(bracket, gauges, surface=["arm_top", "arm_bottom", "upright_front"])
    sites.terms.forbidden[:] = (sites.normals[:, 2] < -0.5) & (sites.points[:, 0] > 0.11)
    return oed.Problem(
        pde={case: oed.PDE(space, partial(residual, case=case), bcs) for case in LOADS},
        prior={"log_stiffness": oed.MaternPrior(field, std=0.15, range=0.05), **LOADS},
        sensors=oed.PointSensors(
            sites,
            read=lambda u, m, d: ufl.dot(d, strain(u) * d),
            # Each gauge lies in its face, square to the bracket's width.
            directions=np.cross([0, 1, 0], sites.normals),
            ids=[f"G{number:02}" for number in range(gauges)],
        ),
        noise=oed.Noise(oed.Between(5e-6, 2e-5), oed.Between(0.005, 0.05), nugget=0.3),
        forecasts={"deflection": oed.Forecast(deflection, "mm", experiment="down")},
    )


if __name__ == "__main__":
    from oedtoolkit.cli import app

    request = ["--goal", "deflection", "--budget", "6", "--min-spacing", "0.02", "--sensor-loss"]
    app(["design", __file__, *request, "--samples", "16", "--max-solves", "512", *sys.argv[1:]])
