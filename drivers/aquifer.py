"""Monitoring wells in an irregular aquifer, at map coordinates. Units are metres and days.

    mpirun -n 2 python drivers/aquifer.py --out results/aquifer

The table of sites says which wells exist, which land is protected, and what drilling costs, which
is more uphill. The money goes where it best narrows the forecast of the mean head under the town,
where nobody can drill. Verifying that forecast takes over ten CPU minutes; --max-solves caps it.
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
WELLS = Path(__file__).with_name("aquifer_wells.csv")


def build(comm: MPI.Intracomm = MPI.COMM_SELF, wells: Path | str = WELLS) -> oed.Problem:
    """Steady confined flow from the uplands and from rain, to a river whose stage is uncertain."""
    aquifer = oed.read_mesh(MESH, comm)
    space = fem.functionspace(aquifer.mesh, ("Lagrange", 1))

    def residual(head: fem.Function, m: Any, p: ufl.Argument) -> ufl.Form:
        flow = ufl.exp(m.log_transmissivity) * ufl.inner(ufl.grad(head), ufl.grad(p))
        rain = m.recharge * p * aquifer.dx("recharge") + 0.3 * m.recharge * p * aquifer.dx(
            "farmland"
        )
        return flow * aquifer.dx() - rain - m.inflow * p * aquifer.ds("upland")

    def baseflow(head: fem.Function, m: Any) -> ufl.Form:
        # The water balance gives this exactly, where a P1 gradient on the bank would not.
        rain = m.recharge * aquifer.dx("recharge") + 0.3 * m.recharge * aquifer.dx("farmland")
        return rain + m.inflow * aquifer.ds("upland")

    def town_head(head: fem.Function, m: Any) -> ufl.Form:
        return head / town_area * aquifer.dx("town")

    town_area = fem.Constant(aquifer.mesh, 0.0)
    town_area.value = comm.allreduce(fem.assemble_scalar(fem.form(1 * aquifer.dx("town"))))
    river = oed.Dirichlet(space, aquifer.facets("river"), lambda m: m.stage)
    return oed.Problem(
        pde=oed.PDE(space, residual, bcs=[river]),
        prior={
            "log_transmissivity": oed.MaternPrior(space, 0.8, (1800, 1000), mean=np.log(600)),
            "recharge": oed.LogNormal(median=8e-4, log_std=0.4),
            "inflow": oed.Uniform(0.2, 0.8),
            "stage": oed.Normal(mean=212.0, std=0.3),
        },
        sensors=oed.PointSensors(oed.read_sites(wells)),
        noise=oed.Noise(oed.Between(0.05, 0.2), oed.Between(100, 1500), nugget=0.2),
        forecasts={
            "baseflow": oed.Forecast(baseflow, "m³/day", log=True),
            "town_head": oed.Forecast(town_head, "m"),
        },
    )


if __name__ == "__main__":
    from oedtoolkit.cli import app

    request = ["--goal", "town_head", "--max-cost", "150000", "--min-spacing", "400"]
    app(["design", __file__, *request, *sys.argv[1:]])
