"""What loggers, load cases and long runs cost."""

import sys
from functools import partial

import numpy as np
import ufl
from dolfinx import fem, mesh
from harness import Report, on_ranks, peak_gigabytes, timed
from mpi4py import MPI
from timed_cases import TIMED_CASES
from transient import build

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.parallel.sharing import solved_draw

SENSORS, NODES_A_SIDE, STEPS = 64, 200, (1_000, 10_000)


def load_cases(dim: int, count: int) -> oed.Problem:
    """An elastic plate or block of unknown stiffness, held at one side, under local loads."""
    body = (
        mesh.create_unit_square(MPI.COMM_SELF, 64, 64)
        if dim == 2
        else mesh.create_unit_cube(MPI.COMM_SELF, 14, 14, 14)
    )
    space, rng = fem.functionspace(body, ("Lagrange", 1, (dim,))), np.random.default_rng(0)
    held = fem.locate_dofs_geometrical(space, lambda x: np.isclose(x[0], 0))
    bcs, points = (
        [fem.dirichletbc(np.zeros(dim), held, space)],
        rng.uniform(0.1, 0.9, (SENSORS, dim)),
    )

    def loaded(force: fem.Constant) -> oed.PDE:
        def residual(u: fem.Function, m: fem.Function, v: ufl.Argument) -> ufl.Form:
            work = 2 * ufl.inner(ufl.sym(ufl.grad(u)), ufl.grad(v)) + ufl.div(u) * ufl.div(v)
            return ufl.exp(m) * work * ufl.dx(degree=2) - ufl.dot(force, v) * ufl.ds

        return oed.PDE(space, residual, bcs)

    return oed.Problem(
        {str(n): loaded(fem.Constant(body, rng.standard_normal(dim))) for n in range(count)},
        oed.MaternPrior(fem.functionspace(body, ("Lagrange", 1)), std=0.3, range=0.4),
        oed.PointSensors(points, lambda u, m: u[0]),
        oed.Noise(0.01),
    )


def pde_seconds(problem: oed.Problem) -> float:
    """For the solutions and the whole Jacobian at a new draw."""
    model, draws = problem.model(), iter(range(100))

    def sample() -> None:
        point = solved_draw(model, Key(0, Stream.LINEARIZE, next(draws)))
        point.rows(np.arange(len(point.readings)))

    return timed(sample, repeats=4)[0]


def gradient(steps: int) -> list[float]:
    """The CPU seconds of one for a long pumping test, and the process's peak memory."""
    case = TIMED_CASES["pumping"]._replace(cells=NODES_A_SIDE - 1, steps=steps, step=0.4 / steps)
    problem = build(case, np.random.default_rng(0).uniform(0.1, 0.9, (case.sites, 2)))
    density = oed.log_posterior(problem, (range(case.sites), np.zeros(case.sites * case.readings)))
    seconds, _ = timed(partial(density.value_and_gradient, density.prior.mean))
    return [seconds, peak_gigabytes()]


def main() -> None:
    report, plume = Report(__file__), oed.problems.plume()
    report.targets("`plume`, CPU seconds")
    seconds, study = timed(partial(oed.linearize, plume), repeats=2)
    report.at_most("The study", 3, seconds)
    report.at_most(
        "Its sweeps, beyond the forward one", len(plume.sites), study.provenance.solves - 1
    )
    report.note("10 loggers", timed(partial(oed.optimize, study, 10))[0])
    report.note("10 loggers and 4 times", timed(partial(oed.optimize, study, 10, times=4))[0])
    report.targets(f"PDE time of eight load cases over that of one, with {SENSORS} sensors")
    for dim in (2, 3):
        one, eight = (pde_seconds(load_cases(dim, count)) for count in (1, 8))
        report.at_most(f"Elasticity in {dim}-D; one takes {one:.2f} s", 2, eight / one, "×")
    report.targets(f"A gradient at {NODES_A_SIDE**2:,} nodes")
    (short, _), (long, memory) = (on_ranks(1, __file__, str(steps)) for steps in STEPS)
    report.note(f"CPU seconds for {STEPS[1]:,} steps", long)
    report.at_most("Its peak memory", 1, memory, " GB")
    allowed = np.divide(*(np.array(STEPS) * np.log(STEPS))[::-1])
    report.at_most(f"Its time over that of {STEPS[0]:,} steps", allowed, long / short, "×")


if __name__ == "__main__":
    print(gradient(int(sys.argv[1]))) if sys.argv[1:] else main()
