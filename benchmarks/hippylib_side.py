"""hIPPYlib's answers and times for a job. `peer.py` runs this file in hIPPYlib's environment."""

import pickle
import sys
import time
from pathlib import Path
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np
from cases import CASES
from hippylib.mcmc.chain import SampleStruct
from hippylib.utils.warnings import ModelConvergenceError
from numpy.typing import NDArray
from petsc4py import PETSc

type Floats = NDArray[np.float64]


class ForgivingProblem(hp.PDEVariationalProblem):
    """Lets the line search reject a step that overflows, which would otherwise end the run."""

    def solveFwd(self, state: dl.Vector, x: list[dl.Vector]) -> None:
        try:
            super().solveFwd(state, x)
        except RuntimeError as error:
            raise ModelConvergenceError(str(error)) from error


class Inversion:
    """One case in hIPPYlib. Fields come and go in the order of the job's nodes."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.settings, case = job, job["settings"], CASES[job["case"]]
        mesh = (dl.UnitSquareMesh if case.dim == 2 else dl.UnitCubeMesh)(*[case.cells] * case.dim)
        self.space, field = dl.FunctionSpace(mesh, "P", case.degree), dl.FunctionSpace(mesh, "P", 1)
        height = f"x[{case.dim - 1}]"
        fixed, homogeneous = (
            dl.DirichletBC(self.space, value, f"near({height}, 0) || near({height}, 1)")
            for value in (dl.Expression(height, degree=1), dl.Constant(0.0))
        )
        zero = dl.Constant(0.0)

        def residual(u: Any, m: Any, p: Any) -> Any:
            # FEniCS cannot assemble a linear system whose right-hand side is empty.
            form = case.residual(u, m, p)
            return form + zero * p * dl.dx(degree=1) if case.linear else form

        self.pde = ForgivingProblem(
            [self.space, field, self.space], residual, fixed, homogeneous, case.linear
        )
        theta = case.anisotropy and dl.Constant(case.anisotropy)
        self.prior = hp.BiLaplacianPrior(
            field, case.gamma, case.delta, theta, robin_bc=True, solver_type="lu"
        )
        if packages := self.settings["packages"]:
            for name in ("solver", "solver_fwd_inc", "solver_adj_inc"):
                setattr(self.pde, name, direct_solver(packages[not case.symmetric]))
            for solver in (self.prior.Asolver, self.prior.Msolver):
                use_package(solver, packages[0])
        self.order = their_order(field, job["nodes"])
        self.model = self.reading(np.arange(len(job["points"])))
        self.subset = self.reading(job["subset"])

    def reading(self, sites: NDArray[np.intp]) -> hp.Model:
        """The model of some sites. hIPPYlib's noise is white, so the operator whitens."""
        operator = hp.assemblePointwiseObservation(self.space, self.job["points"][sites])
        whitening = np.linalg.inv(np.linalg.cholesky(self.job["covariance"][np.ix_(sites, sites)]))
        left = PETSc.Mat().createDense(whitening.shape, array=np.asfortranarray(whitening))
        whitened = left.convert("aij").matMult(dl.as_backend_type(operator).mat())
        misfit = hp.DiscreteStateObservation(dl.Matrix(dl.PETScMatrix(whitened)), None, 1.0)
        return hp.Model(self.pde, self.prior, misfit)

    def point(self, parameter: Floats) -> list[dl.Vector]:
        x = self.model.generate_vector()
        x[hp.PARAMETER].set_local(parameter[self.order])
        return x

    def gradient_norm(self, parameter: Floats) -> float:
        x = self.point(parameter)
        self.model.solveFwd(x[hp.STATE], x)
        self.model.solveAdj(x[hp.ADJOINT], x)
        return self.model.evalGradientParameter(x, self.model.generate_vector(hp.PARAMETER))

    def map_point(self, start: Floats, goal: float) -> list[dl.Vector]:
        options = hp.ReducedSpaceNewtonCG_ParameterList()
        stated = {"rel_tolerance": 0.0, "abs_tolerance": goal, "max_iter": 200, "print_level": -1}
        for name, value in (stated | self.settings["newton"]).items():
            options[name] = value
        newton = hp.ReducedSpaceNewtonCG(self.model, options)
        x = newton.solve(self.point(start))
        if not newton.converged:
            raise RuntimeError(f"no MAP point: {newton.termination_reasons[newton.reason]}")
        return x

    def spectrum(self, model: hp.Model) -> tuple[Floats, hp.MultiVector]:
        """The rank is the number of readings, so one pass over that many vectors is exact."""
        rank = model.misfit.d.size()
        probes = hp.MultiVector(self.prior.mean, rank)
        hp.parRandom.normal(1.0, probes)
        model.gauss_newton_approx = True
        hessian = hp.ReducedHessian(model, misfit_only=True)
        return hp.singlePassG(hessian, self.prior.R, self.prior.Rsolver, probes, rank)

    def solve(self, sample: dict[str, Any]) -> dict[str, Any]:
        """The Laplace posterior of whitened data, with the CPU seconds of each stage."""
        self.model.misfit.d.set_local(sample["data"])
        first = self.gradient_norm(np.zeros(len(self.order)))
        rival = self.gradient_norm(sample["rival"]) / first
        # hIPPYlib is never asked for more than its rival reached, in hIPPYlib's own norm.
        goal = first * max(self.job["tolerance"], rival)
        clock = [time.process_time()]
        x = self.map_point(sample["start"], goal)
        clock.append(time.process_time())
        # Newton's last iteration left its factorisations at this point.
        eigenvalues, modes = self.spectrum(self.model)
        clock.append(time.process_time())
        subset_eigenvalues, _ = self.spectrum(self.subset)
        clock.append(time.process_time())
        posterior = hp.GaussianLRPosterior(self.prior, eigenvalues, modes)
        posterior.mean = x[hp.PARAMETER]
        back = np.argsort(self.order)
        answer = dict(zip(("map", "spectrum", "subset"), np.diff(clock), strict=True)) | {
            "rival_gradient": rival,
            "parameter": x[hp.PARAMETER].get_local()[back],
            "cost": self.model.cost(x)[0],
            "kl": posterior.klDistanceFromPrior(),
            "eigenvalues": eigenvalues,
            "subset_eigenvalues": subset_eigenvalues,
        }
        if self.job["variance"]:
            answer["variance"] = posterior.pointwise_variance(method="Exact")[0].get_local()[back]
        if chains := self.job["chains"]:
            runs = [self.gpcn(posterior, step, **chains["each"]) for step in chains["steps"]]
            answer["chain_seconds"], answer["traces"] = map(np.array, zip(*runs, strict=True))
        return answer

    def gpcn(
        self, posterior: hp.GaussianLRPosterior, step: float, length: int, directions: Floats
    ) -> tuple[float, Floats]:
        """One chain's CPU seconds, and its misfit and its components along some directions."""
        kernel, directions = hp.gpCNKernel(self.model, posterior), directions[:, self.order]
        kernel.parameters["s"], trace = step, []
        current, proposed = SampleStruct(kernel), SampleStruct(kernel)
        current.m.axpy(1.0, posterior.mean)
        kernel.init_sample(current)
        started = time.process_time()
        for _ in range(length):
            kernel.sample(current, proposed)
            trace.append([current.cost, *directions @ current.m.get_local()])
        return time.process_time() - started, np.array(trace)


def their_order(field: dl.FunctionSpace, nodes: Floats) -> NDArray[np.intp]:
    """For each of a field's nodes, its position among ours."""
    theirs, ours = (np.lexsort(x.round(9).T) for x in (field.tabulate_dof_coordinates(), nodes))
    return ours[np.argsort(theirs)]


def direct_solver(package: str) -> dl.PETScLUSolver:
    return use_package(hp.PETScLUSolver(dl.MPI.comm_world), package)


def use_package(solver: dl.PETScLUSolver, package: str) -> dl.PETScLUSolver:
    """Factorise by, say, "cholesky/cholmod"."""
    kind, library = package.split("/")
    solver.ksp().pc.setType(kind)
    solver.ksp().pc.setFactorSolverType(library)
    return solver


def main(folder: Path) -> None:
    dl.set_log_active(False)
    job = pickle.loads((folder / "job").read_bytes())
    inversion = Inversion(job)
    if job["warm_up"]:
        inversion.solve(job["samples"][0])
    (folder / "answers").write_bytes(pickle.dumps([inversion.solve(s) for s in job["samples"]]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
