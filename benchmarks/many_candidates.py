"""A design among 10,000 candidates from low-rank factors, and those factors beside SLEPc's."""

import numpy as np
from harness import Report, peak_gigabytes, timed
from petsc4py import PETSc
from slepc4py import SLEPc

import oedtoolkit as oed
from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jacobians import jacobian_rows
from oedtoolkit.inference.low_rank import low_rank_factor
from oedtoolkit.parallel.sharing import solved_draw

SAMPLES, BUDGET = 8, 50


def exact_values(problem: oed.Problem, design: oed.Design) -> Floats:
    """The design's worst-case and nominal EIG, from dense Gram matrices of its own sites."""
    forward, chosen = problem.model(), np.array(design.indices)
    points = (solved_draw(forward, Key(0, Stream.LINEARIZE, sample)) for sample in range(SAMPLES))
    grams = np.array([forward.prior.gram(jacobian_rows(p, forward.prior, chosen)) for p in points])
    values = []
    for stated in (design.worst_noise, problem.noise):
        noise = NoiseModel(problem.sites, stated)
        signal = np.linalg.solve(noise.covariance(chosen, noise.nominal), grams)
        values.append(np.linalg.slogdet(np.eye(BUDGET) + signal).logabsdet.mean() / 2)
    return np.array(values)


class GramAction:
    """G = J C Jᵀ, as a PETSc matrix."""

    def __init__(self, point: Linearization, prior: Gaussian) -> None:
        self._point, self._prior = point, prior

    def mult(self, matrix: PETSc.Mat, source: PETSc.Vec, target: PETSc.Vec) -> None:
        smoothed = self._prior.covariance(self._point.transpose(source.array_r))
        target.array_w[:] = self._point.jacobian(smoothed)


def krylov_schur_factor(point: Linearization, prior: Gaussian, rank: int) -> Floats:
    """F (readings, rank) from the leading eigenpairs of G, which need only loose convergence."""
    size = len(point.readings)
    gram = PETSc.Mat().createPython((size, size), GramAction(point, prior), comm=PETSc.COMM_SELF)
    solver = SLEPc.EPS().create(PETSc.COMM_SELF)
    solver.setOperators(gram)
    solver.setProblemType(SLEPc.EPS.ProblemType.HEP)
    solver.setDimensions(rank, rank + rank // 2)
    solver.setTolerances(1e-2)
    solver.solve()
    if solver.getConverged() < rank:
        raise oed.ConvergenceError(f"SLEPc found {solver.getConverged()} of {rank} eigenpairs")
    vector = gram.createVecRight()
    columns = [np.sqrt(solver.getEigenpair(i, vector).real) * vector.array_r for i in range(rank)]
    return np.transpose(columns)


def beside_slepc(report: Report, problem: oed.Problem, tolerance: float) -> None:
    """SLEPc is told the least rank that leaves out no more of G's trace than our factor does."""
    forward, key = problem.model(), Key(0, Stream.LINEARIZE, 0)
    point, prior = solved_draw(forward, key), forward.prior
    noise = NoiseModel(problem.sites, problem.noise)
    ours, (factor, _) = timed(lambda: low_rank_factor(point, prior, noise, tolerance, key))
    traces = np.cumsum((krylov_schur_factor(point, prior, factor.shape[1]) ** 2).sum(axis=0))
    rank = 1 + int(np.searchsorted(traces, (factor**2).sum()))
    theirs, _ = timed(lambda: krylov_schur_factor(point, prior, rank))
    report.table("One sample's factor, to the same error in tr G", "Method", "Rank", "CPU seconds")
    report.row("Block conditioning, with its error estimate", factor.shape[1], f"{ours:.2f}")
    report.row("SLEPc's Krylov-Schur, told the rank", rank, f"{theirs:.2f}")


def main() -> None:
    problem = oed.problems.subsurface(sites=100)
    linearizing, study = timed(lambda: oed.linearize(problem, SAMPLES))
    searching, design = timed(lambda: oed.optimize(study, BUDGET))
    report, tolerance = Report(__file__), study.provenance.tolerance
    report.targets(f"10,000 candidates, {SAMPLES} samples, budget {BUDGET}")
    report.note("`linearize`", linearizing, " s")
    report.note("`optimize`", searching, " s")
    report.at_most("Peak memory", 4, peak_gigabytes(), " GB")
    report.note("Worst-case EIG", design.eig, " nats")
    errors = np.abs(exact_values(problem, design) - [design.eig, design.nominal_eig]) / BUDGET
    for setting, error in zip(("worst", "nominal"), errors, strict=True):
        report.at_most(f"Truncation a sensor, {setting} noise", tolerance, error, " nats")
    beside_slepc(report, problem, tolerance)


if __name__ == "__main__":
    main()
