"""Linear solves with one matrix that changes its values but not its pattern."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from dolfinx import fem
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.fem.forms.assembly import Matrix, each_vector
from oedtoolkit.parallel.collectives import everywhere, summed

type Options = Mapping[str, object]

# A factorisation serves many right-hand sides, so it wins until its fill no longer fits.
KRYLOV_ABOVE = 250_000
# Below this, MUMPS spends longer starting than working.
KLU_BELOW = 2_000
# PETSc's error codes for a zero pivot in LU, a failure inside KLU, and a zero pivot in Cholesky.
FACTORISATION_FAILED = (71, 76, 81)

CHOLMOD: Options = {
    "pc_type": "cholesky",
    "pc_factor_mat_solver_type": "cholmod",
    # Simplicial factors solve twice as fast, and factorise as fast while the fill is low.
    "mat_cholmod_supernodal_switch": 120,
    # L Lᵀ fails on an indefinite matrix, where L D Lᵀ would go on without pivoting.
    "mat_cholmod_final_asis": False,
    "mat_cholmod_final_ll": True,
    "mat_cholmod_print": 0,
}
MUMPS: Options = {"pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_14": 100}
HYPRE: Options = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_strong_threshold": 0.5,
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
}
KRYLOV: Options = {"ksp_rtol": 1e-11, "ksp_max_it": 2_000, "ksp_gmres_restart": 100}


def configure(solver: PETSc.KSP | PETSc.SNES, defaults: Options, stated: Options) -> None:
    """Give a PETSc solver options of its own. At exit, PETSc lists stated ones that went unused."""
    options = {**defaults, **stated}
    # Some are read only at the first factorisation, so they stay in PETSc's database.
    prefix = f"oed{hashlib.sha1(repr(sorted(options.items())).encode()).hexdigest()[:10]}_"
    database = PETSc.Options(prefix)
    for name, value in options.items():
        database[name] = value
        if name not in stated:
            database.hasName(name)  # Marks it as used.
    solver.setOptionsPrefix(prefix)
    solver.setFromOptions()


def reason_name(solver: PETSc.KSP | PETSc.SNES) -> str:
    """Why a PETSc solver stopped, such as DIVERGED_MAX_IT."""
    reason = solver.getConvergedReason()
    return next(name for name, code in vars(solver.ConvergedReason).items() if code == reason)


class LinearSolver:
    """Chooses a method for the matrix as it now stands, and checks every solve. Collective.

    Args:
        matrix: Assembled by the caller, who then calls `refresh`.
        space: The space it acts on.
        options: PETSc options, which override the defaults.

    Attributes:
        ksp: The solver for the present values.
        iterative: Whether it is a Krylov method.
        count: The right-hand sides solved so far.
    """

    def __init__(self, matrix: Matrix, space: fem.FunctionSpace, options: Options) -> None:
        self._matrix, self._comm, self._options = matrix, space.mesh.comm, options
        self._right, self._left = matrix.petsc.createVecs()
        self._probe = np.random.default_rng(self._comm.rank).uniform(1, 2, self._left.local_size)
        self.iterative = _is_iterative(space, self._left.size, options)
        self._solvers: dict[str, PETSc.KSP] = {}
        self._symmetric = self._transposed = False
        self.count = 0

    def refresh(self) -> None:
        """Factorise the present values, reusing the symbolic work."""
        forward, backward = (
            self._matrix.apply(self._probe),
            self._matrix.apply_transpose(self._probe),
        )
        self._diagonal = self._matrix.diagonal()
        if not everywhere(self._comm, np.isfinite(forward).all()):
            raise ConvergenceError("the PDE's matrix is not finite: a coefficient overflowed")
        scale = np.abs(self._diagonal) + np.abs(forward)
        self._symmetric = everywhere(
            self._comm, (np.abs(forward - backward) <= 1e-12 * scale).all()
        )
        self._transposed = False
        maybe_definite = self._symmetric and everywhere(self._comm, (self._diagonal > 0).all())
        if not (maybe_definite and self._set_up("definite")) and not self._set_up("general"):
            raise _singular()

    def check_regular(self) -> None:
        """Raise if the matrix is singular, which a factorisation seldom notices."""
        if self.iterative or "pc_type" in self._options:
            return
        scale = np.sqrt(np.where(self._diagonal == 0, 1.0, np.abs(self._diagonal)))
        error = self._matrix.apply(self.solve(self._probe * scale)) / scale - self._probe
        self.count -= 1
        missed, asked = summed(self._comm, np.array([error @ error, self._probe @ self._probe]))
        if not missed < 1e-4 * asked:
            raise _singular()

    def solve(self, block: Floats, transpose: bool = False) -> Floats:
        """The solutions for one right-hand side (n,) or a block (k, n)."""
        ksp, transpose = self.ksp, transpose and not self._symmetric
        if transpose and (self.iterative or self._options):
            # Some packages' transposed solves are missing, and superlu_dist's is silently wrong.
            ksp, transpose = self._transposed_solver(), False
        self.count += len(np.atleast_2d(block))

        def solve_one(source: PETSc.Vec, target: PETSc.Vec) -> None:
            (ksp.solveTranspose if transpose else ksp.solve)(source, target)
            _check(ksp)

        if block.ndim == 1 or self.iterative:
            return each_vector(solve_one, self._right, self._left, block)
        solutions = np.empty(block.shape)
        sizes = (self._left.sizes, (None, len(block)))
        source, target = (
            PETSc.Mat().createDense(sizes, array=array.ravel(), comm=self._comm)
            for array in (block, solutions)
        )
        (ksp.matSolveTranspose if transpose else ksp.matSolve)(source, target)
        source.destroy()
        target.destroy()
        _check(ksp)
        return solutions

    def _set_up(self, kind: str) -> bool:
        self.ksp = self._solver(kind, self._matrix.petsc)
        self.ksp.pc.setFailedReason(PETSc.PC.FailedReason.NOERROR)
        try:
            self.ksp.setUp()
        except PETSc.Error as error:
            if error.ierr not in FACTORISATION_FAILED:
                raise
            return False
        return everywhere(self._comm, not self.ksp.pc.getFailedReason())

    def _solver(self, kind: str, matrix: PETSc.Mat) -> PETSc.KSP:
        if kind not in self._solvers:
            self._solvers[kind] = ksp = PETSc.KSP().create(self._comm)
            configure(ksp, self._defaults(kind == "definite"), self._options)
        self._solvers[kind].setOperators(matrix)
        return self._solvers[kind]

    def _defaults(self, definite: bool) -> Options:
        if self.iterative:
            return {"ksp_type": "cg" if definite else "gmres", **KRYLOV, **HYPRE}
        direct = {"ksp_type": "preonly", "pc_type": "cholesky" if definite else "lu", **MUMPS}
        if self._comm.size > 1 or "pc_type" in self._options:
            return direct
        if definite:
            return {**direct, **CHOLMOD}
        return (
            direct | {"pc_factor_mat_solver_type": "klu"} if self._left.size < KLU_BELOW else direct
        )

    @cached_property
    def _transpose(self) -> PETSc.Mat:
        return self._matrix.petsc.transpose(PETSc.Mat())

    def _transposed_solver(self) -> PETSc.KSP:
        if not self._transposed:
            self._matrix.petsc.transpose(self._transpose)
            self._transposed = True
        return self._solver("transposed", self._transpose)


def _is_iterative(space: fem.FunctionSpace, size: int, options: Options) -> bool:
    if "pc_type" in options:
        return options["pc_type"] not in ("lu", "cholesky")
    if "ksp_type" in options:
        return options["ksp_type"] != "preonly"
    return space.mesh.topology.dim == 3 and size > KRYLOV_ABOVE and not space.ufl_element().is_mixed


def _check(ksp: PETSc.KSP) -> None:
    if ksp.getConvergedReason() < 0:
        raise ConvergenceError(
            f"a linear solve did not converge ({reason_name(ksp)} after {ksp.its} iterations): "
            "choose another method with petsc_options"
        )


def _singular() -> ConvergenceError:
    return ConvergenceError(
        "the PDE's matrix is singular: is a boundary condition missing, or a coefficient zero?"
    )
