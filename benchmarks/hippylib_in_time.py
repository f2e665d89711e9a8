"""As hippylib_side.py, for a transient case. It runs in hIPPYlib's environment."""

import pickle
import sys
import time
from pathlib import Path
from typing import Any

import dolfin as dl
import hippylib as hp
import numpy as np
from hippylib.utils.warnings import ModelConvergenceError
from hippylib_side import Inversion, direct_solver, their_order
from timed_cases import TIMED_CASES, TimedCase

OVERSAMPLING = 10


class EulerStep:
    """A case's residual, in the form that hIPPYlib takes."""

    def __init__(self, case: TimedCase, mesh: dl.Mesh) -> None:
        self.dt, self._case, self._x = case.step, case, dl.SpatialCoordinate(mesh)
        self._rate = dl.Constant(1 / case.step)

    def __call__(self, u: Any, u_old: Any, m: Any, p: Any, t: float) -> Any:
        return self._case.residual(u, self._rate * (u - u_old), m, p, self._x)


class ForgivingProblem(hp.TimeDependentPDEVariationalProblem):
    """Lets the line search reject a step at which the PDE fails."""

    def solveFwd(self, state: Any, x: list[Any]) -> None:
        try:
            super().solveFwd(state, x)
        except RuntimeError as error:
            raise ModelConvergenceError(str(error)) from error


class TimedInversion(Inversion):
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.settings, case = job, job["settings"], TIMED_CASES[job["case"]]
        mesh = dl.UnitSquareMesh(case.cells, case.cells)
        space = dl.FunctionSpace(mesh, "P", 1)
        held = [dl.DirichletBC(space, dl.Constant(0.0), "on_boundary")]
        end, step = case.steps * case.step, EulerStep(case, mesh)
        pde = ForgivingProblem(
            [space] * 3, step, held, held, dl.Function(space), 0.0, end, case.linear
        )
        for name in ("solverA", "solverAadj", "solver_fwd_inc", "solver_adj_inc"):
            setattr(pde, name, direct_solver(self.settings["packages"][not case.linear]))
        self.prior = hp.BiLaplacianPrior(
            space, case.gamma, case.delta, robin_bc=True, solver_type="lu"
        )
        self.order = their_order(space, job["nodes"])
        operator = hp.assemblePointwiseObservation(space, job["points"])
        self.misfits = [
            hp.DiscreteStateObservation(operator, None, case.std**2) for _ in job["times"]
        ]
        self.model = hp.Model(pde, self.prior, hp.MisfitTD(self.misfits, job["times"]))

    def solve(self, sample: dict[str, Any]) -> dict[str, Any]:
        """The MAP point of readings (sites, times), and the job's number of eigenvalues."""
        for misfit, values in zip(self.misfits, sample["data"].T, strict=True):
            misfit.d.set_local(values.copy())
        first = self.gradient_norm(np.zeros(len(self.order)))
        goal = max(first * self.job["tolerance"], self.gradient_norm(sample["rival"]))
        clock, rank = [time.process_time()], self.job["rank"]
        x = self.map_point(sample["start"], goal)
        clock.append(time.process_time())
        self.model.setPointForHessianEvaluations(x, gauss_newton_approx=True)
        probes = hp.MultiVector(self.prior.mean, rank + OVERSAMPLING)
        hp.parRandom.normal(1.0, probes)
        hessian = hp.ReducedHessian(self.model, misfit_only=True)
        eigenvalues, _ = hp.doublePassG(hessian, self.prior.R, self.prior.Rsolver, probes, rank)
        clock.append(time.process_time())
        return dict(zip(("map", "spectrum"), np.diff(clock), strict=True)) | {
            "parameter": x[hp.PARAMETER].get_local()[np.argsort(self.order)],
            "cost": self.model.cost(x)[0],
            "eigenvalues": eigenvalues,
        }


def main(folder: Path) -> None:
    dl.set_log_active(False)
    job = pickle.loads((folder / "job").read_bytes())
    inversion = TimedInversion(job)
    # A derivative of each order compiles every form before the clock starts.
    x = inversion.point(job["samples"][0]["start"])
    inversion.model.solveFwd(x[hp.STATE], x)
    inversion.model.solveAdj(x[hp.ADJOINT], x)
    inversion.model.setPointForHessianEvaluations(x, gauss_newton_approx=False)
    hp.ReducedHessian(inversion.model).mult(x[hp.PARAMETER], x[hp.PARAMETER].copy())
    (folder / "answers").write_bytes(pickle.dumps([inversion.solve(s) for s in job["samples"]]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
