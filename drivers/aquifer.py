"""Monitoring wells in an irregular aquifer, at map coordinates. Units are metres and days.

    mpirun -n 2 python drivers/aquifer.py --out results/aquifer

The options are those of `oed design`, and the other commands take this file as their PROBLEM.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI

import oedtoolkit as oed

MESH = Path(__file__).parents[1] / "meshes" / "aquifer.msh"


def build(comm: MPI.Intracomm = MPI.COMM_SELF, wells: int = 120) -> oed.Problem:
    """Steady confined flow from the uplands and from rain, to a river whose stage is uncertain."""
    aquifer = oed.read_mesh(MESH, comm)
    space = fem.functionspace(aquifer.mesh, ("Lagrange", 1))

    def residual(head: fem.Function, m: Any, p: ufl.Argument) -> ufl.Form:
        flow = ufl.exp(m.log_transmissivity) * ufl.inner(ufl.grad(head), ufl.grad(p))
        rain = m.recharge * p * aquifer.dx("recharge") + 0.3 * m.recharge * p * aquifer.dx(
            "farmland"
        )
        return flow * aquifer.dx() - rain - m.inflow * p * aquifer.ds("upland")

    river = oed.Dirichlet(space, aquifer.facets("river"), lambda m: m.stage)
    sites = oed.candidates(aquifer, wells, region=["farmland", "recharge"])
    return oed.Problem(
        pde=oed.PDE(space, residual, bcs=[river]),
        prior={
            "log_transmissivity": oed.MaternPrior(space, 0.8, (1800, 1000), mean=np.log(600)),
            "recharge": oed.LogNormal(median=8e-4, log_std=0.4),
            "inflow": oed.Uniform(0.2, 0.8),
            "stage": oed.Normal(mean=212.0, std=0.3),
        },
        sensors=oed.PointSensors(sites, ids=[f"W{number:03}" for number in range(wells)]),
        noise=oed.Noise(oed.Between(0.05, 0.2), oed.Between(100, 1500), nugget=0.2),
    )


if __name__ == "__main__":
    from oedtoolkit.cli import app

    app(["design", __file__, "--budget", "10", "--min-spacing", "400", *sys.argv[1:]])
