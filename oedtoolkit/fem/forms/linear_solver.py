"""Linear solves with one matrix that changes its values but not its pattern."""

import hashlib
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from dolfinx import fem
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, InputError
from oedtoolkit.core.reporting import step
from oedtoolkit.fem.forms.assembly import Matrix, each_vector
from oedtoolkit.fem.forms.refinement import SINGULAR, not_solved, refined, singular
from oedtoolkit.parallel.collectives import everywhere, summed

type Options = Mapping[str, object]

# One factorisation serves many right-hand sides, so Krylov methods are kept for 3-D problems with
# more rows than this, whose factors need too much memory.
KRYLOV_ABOVE = 250_000
# With fewer rows than this, MUMPS's overhead makes it slower than KLU.
KLU_BELOW = 2_000
# KLU's solves stay faster for longer, which counts where one factorisation serves many time steps.
KLU_STEPS_BELOW = {1: 1_000_000, 2: 50_000, 3: 5_000}
# By dimension, the rows above which a first factorisation takes about a second or more.
SLOW_ABOVE = {1: 2_000_000, 2: 150_000, 3: 25_000}
# PETSc's error codes for a zero pivot in LU, a failure inside KLU, and a zero pivot in Cholesky.
FACTORISATION_FAILED = (71, 76, 81)

CHOLMOD: Options = {
    "pc_type": "cholesky",
    "pc_factor_mat_solver_type": "cholmod",
    # Prefer CHOLMOD's column-by-column (simplicial) method while the factor is sparse: its solves
    # are twice as fast.
    "mat_cholmod_supernodal_switch": 120,
    # Ask for L Lᵀ, which fails on an indefinite matrix. L D Lᵀ would go on, and lose accuracy.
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
    # Every failure is raised anyway, as an error that the toolkit can recover from.
    stated = {k: v for k, v in stated.items() if not k.endswith("_error_if_not_converged")}
    options = {**defaults, **stated}
    # Some are read only at the first factorisation, so they stay in PETSc's database.
    prefix = f"oed{hashlib.sha1(repr(sorted(options.items())).encode()).hexdigest()[:10]}_"
    database = PETSc.Options(prefix)
    for name, value in options.items():
        database[name] = value
        if name not in stated:
            database.hasName(name)  # Marks it as used.
    solver.setOptionsPrefix(prefix)
    try:
        solver.setFromOptions()
    except PETSc.Error as error:
        if not stated:
            raise
        raise InputError(f"PETSc does not accept the options {stated}: {error}") from error


def is_on(value: object) -> bool:
    """Whether PETSc reads an option's value as true. No value at all counts as true."""
    return str(value).lower() not in ("0", "false", "no", "off")


def reason_name(solver: PETSc.KSP | PETSc.SNES) -> str:
    """Why a PETSc solver stopped, such as DIVERGED_MAX_IT."""
    reason = solver.getConvergedReason()
    return next(name for name, code in vars(solver.ConvergedReason).items() if code == reason)


class LinearSolver:
    """Chooses a method for the matrix as it now stands, and checks every solve. Collective.

    The default factorisations are trusted once `check_regular` has passed. With options or a
    Krylov method, the residual of every solution is checked too.

    Args:
        matrix: Assembled by the caller, who then calls `refresh`.
        space: The space it acts on.
        options: PETSc options, which override the defaults.
        stepping: Whether it serves time steps, with many solves that come one at a time.

    Attributes:
        ksp: The solver for the present values.
        iterative: Whether it is a Krylov method.
        count: The right-hand sides solved so far.
    """

    def __init__(
        self, matrix: Matrix, space: fem.FunctionSpace, options: Options, stepping: bool = False
    ) -> None:
        self._klu_below = KLU_STEPS_BELOW[space.mesh.topology.dim] if stepping else KLU_BELOW
        self.matrix, self._comm, self._options = matrix, space.mesh.comm, options
        self._right, self._left = matrix.petsc.createVecs()
        self._probe = np.random.default_rng(self._comm.rank).uniform(1, 2, self._left.local_size)
        self.iterative = _is_iterative(space, self._left.size, options)
        self._large = self._left.size > SLOW_ABOVE[space.mesh.topology.dim]
        self._solvers: dict[str, PETSc.KSP] = {}
        self._symmetric = self._transposed = self._probed = False
        self._checks_residuals = self.iterative or bool(options)
        self.count = 0

    def refresh(self) -> None:
        """Factorise the present values, reusing the analysis of the sparsity pattern."""
        # A x and Aᵀx for one random x show whether A is finite and symmetric.
        forward, backward = (
            self.matrix.apply(self._probe),
            self.matrix.apply_transpose(self._probe),
        )
        self._diagonal = self.matrix.diagonal()
        if not everywhere(self._comm, np.isfinite(forward).all()):
            raise ConvergenceError("the PDE's matrix is not finite: a coefficient overflowed")
        scale = np.abs(self._diagonal) + np.abs(forward)
        self._symmetric = everywhere(
            self._comm, (np.abs(forward - backward) <= 1e-12 * scale).all()
        )
        self._transposed = False
        maybe_definite = self._symmetric and everywhere(self._comm, (self._diagonal > 0).all())
        if not (maybe_definite and self._set_up("definite")) and not self._set_up("general"):
            raise singular()

    def check_regular(self) -> None:
        """Raise if the matrix is singular, which a factorisation seldom notices.

        A singular system has no solution for a random right-hand side. Trying one costs a Krylov
        method as much as a real solve, so it does that for its first matrix only.
        """
        if (self.iterative and self._probed) or self._allows_singular():
            return
        scale = self._scale()
        error = self.matrix.apply(self.solve(self._probe * scale)) / scale - self._probe
        self.count -= 1
        missed, asked = summed(self._comm, np.array([error @ error, self._probe @ self._probe]))
        if not missed < SINGULAR**2 * asked:
            raise singular()
        self._probed = True

    def solve(self, block: Floats, transpose: bool = False) -> Floats:
        """The solutions for one right-hand side (n,) or a block (k, n)."""
        rows, transpose = np.atleast_2d(block), transpose and not self._symmetric
        self.count += len(rows)
        if not self._checks_residuals:
            return self._solve(self.ksp, block, transpose)
        ksp, multiply = self.ksp, self.matrix.apply
        if transpose:
            # Some packages' transposed solves are missing, and superlu_dist's is silently wrong.
            ksp, multiply = self._transposed_solver(), self.matrix.apply_transpose
        solutions = refined(partial(self._solve, ksp), multiply, rows, self._scale(), self._comm)
        return solutions.reshape(block.shape)

    def solve_into(self, source: PETSc.Vec, target: PETSc.Vec) -> None:
        """`solve` for a PETSc vector, which saves copying it in Newton's inner loop."""
        if self._checks_residuals:
            target.array_w[:] = self.solve(source.array_r.copy())
        else:
            self.count += 1
            self.ksp.solve(source, target)
            _check(self.ksp)

    def _scale(self) -> Floats:
        """What to divide each row by, so that rows in different units weigh alike."""
        return np.sqrt(np.where(self._diagonal == 0, 1.0, np.abs(self._diagonal)))

    def _allows_singular(self) -> bool:
        """Whether the user has turned on MUMPS's null-pivot detection."""
        wanted = is_on(self._options.get("mat_mumps_icntl_24", 0))
        return wanted and self.ksp.pc.getFactorSolverType() == "mumps"

    def _solve(self, ksp: PETSc.KSP, block: Floats, transpose: bool = False) -> Floats:
        def solve_one(source: PETSc.Vec, target: PETSc.Vec) -> None:
            (ksp.solveTranspose if transpose else ksp.solve)(source, target)
            _check(ksp)

        if block.ndim == 1 or self.iterative or (self._checks_residuals and len(block) == 1):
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
        first, self.ksp = kind not in self._solvers, self._solver(kind, self.matrix.petsc)
        if not (first and self._large):  # Later ones belong to tasks that are counted.
            return self._succeeds(self.ksp)
        work = "preconditioning" if self.iterative else "factorising"
        with step(f"{work} a matrix of {self._left.size:,} rows", slow=True):
            return self._succeeds(self.ksp)

    def _succeeds(self, ksp: PETSc.KSP) -> bool:
        """Whether the factorisation, or the preconditioner's set-up, works."""
        ksp.pc.setFailedReason(PETSc.PC.FailedReason.NOERROR)
        try:
            ksp.setUp()
            worked = everywhere(self._comm, not ksp.pc.getFailedReason())
        except PETSc.Error as error:
            if error.ierr not in FACTORISATION_FAILED:
                raise
            worked = False
        if not worked and ksp.pc.getFactorSolverType() == "mumps":
            ksp.reset()  # After one failure, PETSc would skip every later MUMPS factorisation.
        return worked

    def _solver(self, kind: str, matrix: PETSc.Mat) -> PETSc.KSP:
        if kind not in self._solvers:
            self._solvers[kind] = ksp = PETSc.KSP().create(self._comm)
            configure(ksp, self._defaults(kind == "definite"), self._options)
            ksp.setInitialGuessNonzero(False)  # The solution's array starts uninitialised.
        self._solvers[kind].setOperators(matrix)
        return self._solvers[kind]

    def _defaults(self, definite: bool) -> Options:
        if self.iterative:
            return {"ksp_type": "cg" if definite else "gmres", **KRYLOV, **HYPRE}
        direct = {"ksp_type": "preonly", "pc_type": "cholesky" if definite else "lu", **MUMPS}
        chosen = any(name.startswith(("pc_type", "mat_mumps_")) for name in self._options)
        if self._comm.size > 1 or chosen:
            return direct
        if definite:
            return {**direct, **CHOLMOD}
        return (
            direct | {"pc_factor_mat_solver_type": "klu"}
            if self._left.size < self._klu_below
            else direct
        )

    @cached_property
    def _transpose(self) -> PETSc.Mat:
        return self.matrix.petsc.transpose(PETSc.Mat())

    def _transposed_solver(self) -> PETSc.KSP:
        if not self._transposed:
            self.matrix.petsc.transpose(self._transpose)
            if not self._succeeds(self._solver("transposed", self._transpose)):
                raise singular()
            self._transposed = True
        return self._solvers["transposed"]


def _is_iterative(space: fem.FunctionSpace, size: int, options: Options) -> bool:
    if "pc_type" in options:
        return options["pc_type"] not in ("lu", "cholesky")
    if "ksp_type" in options:
        return options["ksp_type"] != "preonly"
    return space.mesh.topology.dim == 3 and size > KRYLOV_ABOVE and not space.ufl_element().is_mixed


def _check(ksp: PETSc.KSP) -> None:
    if ksp.getConvergedReason() < 0:
        raise not_solved(f"{reason_name(ksp)} after {ksp.its} iterations")
