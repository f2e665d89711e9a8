"""`oed.laplace` beside hIPPYlib's MAP point and spectrum, on two transient PDEs."""

from functools import partial

import numpy as np
import ufl
from dolfinx import fem, mesh
from harness import Report, timed
from mpi4py import MPI
from peer import TUNED, Sample, run_script
from timed_cases import TIMED_CASES, TimedCase

import oedtoolkit as oed

TITLES = {"pumping": "A pumping test", "invasion": "Nonlinear growth and spreading"}
TARGETS = {"pumping": 100, "invasion": 15}
# hIPPYlib is asked just for the eigenvalues above this, and `oed.laplace` finds them all.
LEAST_EIGENVALUE = 0.01


def build(case: TimedCase, points: np.ndarray, comm: MPI.Intracomm = MPI.COMM_SELF) -> oed.Problem:
    """A case, as this toolkit states it."""
    domain = mesh.create_unit_square(comm, case.cells, case.cells)
    space, x = fem.functionspace(domain, ("Lagrange", 1)), ufl.SpatialCoordinate(domain)
    edge = mesh.locate_entities_boundary(domain, 1, lambda x: np.full(x.shape[1], True))
    held = fem.dirichletbc(0.0, fem.locate_dofs_topological(space, 1, edge), space)
    times, every = case.step * np.arange(case.steps + 1), case.steps // case.readings
    return oed.Problem(
        oed.TransientPDE(
            space,
            lambda u, u_t, m, p, t: case.residual(u, u_t, m, p, x),
            times,
            bcs=[held],
            scheme="euler",
        ),
        oed.MaternPrior.from_coefficients(space, case.gamma, case.delta),
        oed.PointSensors(points, times=times[every::every]),
        oed.Noise(case.std),
    )


def main() -> None:
    report, speed_ups, differences = Report(__file__), {}, {}
    columns = "`oed.laplace`", "hIPPYlib, MAP point", "hIPPYlib, spectrum"
    report.table("MAP point and spectrum, CPU seconds", "PDE", "Readings", *columns)
    for name, case in TIMED_CASES.items():
        points = np.random.default_rng(0).uniform(0.1, 0.9, (case.sites, 2))
        problem = build(case, points)
        readings = oed.draw_truth(problem).readings
        ours, posterior = timed(partial(oed.laplace, problem, readings), repeats=3)
        task = Sample(
            readings.values.reshape(case.sites, -1), 0 * posterior.law.mean, posterior.law.mean
        )
        job = {
            "case": name,
            "nodes": problem.pde.space.tabulate_dof_coordinates()[:, :2],
            "points": points,
            "times": list(problem.sites.schedule.occasions.times),
            "samples": [task._asdict()],
            "settings": TUNED._asdict(),
            "tolerance": 1e-6,
            "rank": int((posterior.eigenvalues > LEAST_EIGENVALUE).sum()),
        }
        run = {key: x[0] for key, x in run_script("hippylib_in_time.py", job).items()}
        seconds = (f"{x:.2f}" for x in (ours, run["map"], run["spectrum"]))
        report.row(TITLES[name], len(readings.values), *seconds)
        speed_ups[name] = (run["map"] + run["spectrum"]) / ours
        mine = {"parameter": task.rival, "cost": posterior.cost}
        mine["eigenvalues"] = posterior.eigenvalues[: job["rank"]]
        differences[name] = max(
            np.linalg.norm(x - run[key]) / np.linalg.norm(x) for key, x in mine.items()
        )
    report.targets("Speed-up over hIPPYlib")
    for name, speed_up in speed_ups.items():
        report.at_least(TITLES[name], TARGETS[name], speed_up, "×")
    report.targets("Largest relative difference in MAP point, spectrum and cost")
    for name, difference in differences.items():
        report.at_most(TITLES[name], 1e-4, float(difference))


if __name__ == "__main__":
    main()
