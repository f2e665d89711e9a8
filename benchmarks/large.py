"""One design for a 3-D field of over 100,000 unknowns on two ranks, and the cost of its parts."""

import argparse
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from cases import leakage
from dolfinx import fem, mesh
from harness import Report, on_ranks, peak_gigabytes
from mpi4py import MPI

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jacobians import jacobian_rows

RANKS, SAMPLES, SITES_A_SIDE, BUDGET = 2, 4, 4, 8
WORLD = MPI.COMM_WORLD


class Clock:
    """The slowest rank's wall seconds for each named part."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        WORLD.barrier()
        start = time.perf_counter()
        yield
        self.seconds[part] = WORLD.allreduce(time.perf_counter() - start, MPI.MAX)


def designed(comm: MPI.Intracomm, cells: int, clock: Clock) -> tuple[oed.Problem, oed.Design]:
    """The whole job, from the mesh on. Collective."""
    with clock("Mesh"):
        space = fem.functionspace(mesh.create_unit_cube(comm, *[cells] * 3), ("Lagrange", 1))
    with clock("Prior: factorisation and exact variance"):
        prior = oed.MaternPrior(space, std=1.0, range=0.5)
    with clock("Problem: forms and sensors"):
        top = fem.locate_dofs_geometrical(space, lambda x: np.isclose(x[2], 1))
        points = (np.indices([SITES_A_SIDE] * 3).reshape(3, -1).T + 0.5) / SITES_A_SIDE
        problem = oed.Problem(
            oed.PDE(space, leakage, bcs=[fem.dirichletbc(1.0, top, space)]),
            prior,
            oed.PointSensors(points),
            oed.Noise(oed.Between(0.02, 0.06), oed.Between(0.02, 1.0)),
        )
    with clock(f"`linearize`, {SAMPLES} samples"):
        study = oed.linearize(problem, SAMPLES, variance_samples=0)
    with clock("The robust search"):
        return problem, oed.optimize(study, BUDGET)


def one_sample(problem: oed.Problem, clock: Clock) -> None:
    """The steps of `linearize` at one more draw. Collective."""
    forward, readings = problem.model(), problem.sites.reading_count
    with clock("A draw from the prior"):
        drawn = forward.prior.mean + forward.prior.deviations([Key(0, Stream.CHECK, 0)])[0]
    with clock("Assembly, factorisation and the forward solve"):
        point = forward.at(drawn)
    with clock(f"{readings} adjoint solves"):
        jacobian = jacobian_rows(point, forward.prior, np.arange(readings))
    with clock(f"{readings} prior solves and the Gram matrix"):
        forward.prior.gram(jacobian)


def measure(cells: int, ranks_per_solve: int) -> None:
    """Print the figures as JSON. Collective."""
    comm, job, sample = WORLD.Split(WORLD.rank // ranks_per_solve), Clock(), Clock()
    designed(comm, 3, Clock())  # Compiles the forms.
    problem, design = designed(comm, cells, job)
    memory = WORLD.allreduce(peak_gigabytes(), MPI.MAX)
    one_sample(problem, sample)
    if WORLD.rank == 0:
        print(json.dumps([job.seconds, sample.seconds, memory, design.eig]))


def main(cells: int, ranks_per_solve: int) -> None:
    options = (f"--cells={cells}", f"--ranks-per-solve={ranks_per_solve}", "--measure")
    job, sample, memory, eig = on_ranks(RANKS, __file__, *options)
    report = Report(__file__)
    report.targets(
        f"{BUDGET} of {SITES_A_SIDE**3} sensors in a cube, on {RANKS} ranks, "
        f"{ranks_per_solve} to a solve"
    )
    report.at_least("Unknown parameters", 100_000, (cells + 1) ** 3)
    report.note("Wall time", sum(job.values()), " s")
    report.note("Peak memory a rank", memory, " GB")
    report.note("The design's estimated EIG", eig, " nats")
    for title, parts in (("The job's parts", job), ("One sample's parts", sample)):
        report.table(title, "Part", "Wall seconds")
        for part, seconds in parts.items():
            report.row(part, f"{seconds:.3g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=46, help="along each edge")
    parser.add_argument("--ranks-per-solve", type=int, default=1, choices=(1, RANKS))
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    (measure if given.measure else main)(given.cells, given.ranks_per_solve)
