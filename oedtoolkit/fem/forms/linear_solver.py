"""Linear solves with one matrix that changes its values but not its pattern."""

import hashlib
from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
from dolfinx import fem
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError, InputError, warn
from oedtoolkit.core.reporting import step
from oedtoolkit.fem.forms.assembly import Matrix, each_vector
from oedtoolkit.fem.forms.refinement import SINGULAR, not_solved, refined, singular
from oedtoolkit.parallel.collectives import everywhere, summed
from oedtoolkit.parallel.memory import allowance, in_use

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
# Running out of memory: PETSc's error code, and its words for CHOLMOD's two statuses.
PETSC_MEMORY, CHOLMOD_MEMORY = 55, ("with status -2", "with status -3")
# MUMPS's codes for a failed allocation or a passed limit, and for a workspace that pivoting filled.
MUMPS_MEMORY, MUMPS_WORKSPACE = (-5, -7, -13, -19), (-8, -9, -11, -14, -17, -20)
# The workspace's margin over MUMPS's own estimate, in percent: at first, and at most.
FIRST_MARGIN, MOST_MARGIN = 100, 1_600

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
MUMPS: Options = {"pc_factor_mat_solver_type": "mumps", "mat_mumps_icntl_14": FIRST_MARGIN}
HYPRE: Options = {
    "pc_type": "hypre",
    "pc_hypre_boomeramg_strong_threshold": 0.5,
    "pc_hypre_boomeramg_coarsen_type": "HMIS",
    "pc_hypre_boomeramg_interp_type": "ext+i",
    "pc_hypre_boomeramg_P_max": 4,
}
# On a positive definite matrix, these lighter cycles take more iterations, but half the time or
# less: one sweep down and its mirror image up, and a much smaller first coarse level.
LIGHT_CYCLES: Options = {
    "pc_hypre_boomeramg_relax_type_down": "l1-Gauss-Seidel",
    "pc_hypre_boomeramg_relax_type_up": "backward-l1-Gauss-Seidel",
    "pc_hypre_boomeramg_no_CF": True,
    "pc_hypre_boomeramg_agg_nl": 1,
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


class OutOfMemory(InputError):
    """A factorisation, or a preconditioner, that does not fit in memory."""


class LinearSolver:
    """Chooses a method for the matrix as it now stands, and checks every solve. Collective.

    The default factorisations are trusted once `check_regular` has passed. With options or a
    Krylov method, the residual of every solution is checked too. If the default factorisation does
    not fit in memory, a Krylov method takes over where one can work. Otherwise an InputError says
    so, which no caller mistakes for a bad draw.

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
        self._dim, self._margin, self._short_of_memory = (
            space.mesh.topology.dim,
            FIRST_MARGIN,
            False,
        )
        chosen = any(name.startswith(("pc_", "ksp_type", "mat_")) for name in options)
        self._may_iterate = not (chosen or space.ufl_element().is_mixed)
        self.count = 0

    @property
    def _checks_residuals(self) -> bool:
        return self.iterative or bool(self._options)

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
        try:
            if not (maybe_definite and self._set_up("definite")) and not self._set_up("general"):
                raise singular()
        except OutOfMemory:
            if self.iterative or not self._may_iterate:
                raise
            self._forget()
            self.iterative = self._short_of_memory = True
            warn(
                f"the factors of a matrix of {self._left.size:,} rows do not fit in memory, so a "
                "Krylov method solves with it, which may be slower"
            )
            self.refresh()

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

    def solve(self, block: Floats, transpose: bool = False, around: Floats | None = None) -> Floats:
        """The solutions for one right-hand side (n,) or a block (k, n).

        If they are corrections to a state, give that as `around`; see `refined`.
        """
        rows, transpose = np.atleast_2d(block), transpose and not self._symmetric
        self.count += len(rows)
        if not self._checks_residuals:
            return self._solve(self.ksp, block, transpose)
        ksp, multiply = self.ksp, self.matrix.apply
        if transpose:
            # Some packages' transposed solves are missing, and superlu_dist's is silently wrong.
            ksp, multiply = self._transposed_solver(), self.matrix.apply_transpose
        try:
            solve = partial(self._solve, ksp)
            solutions = refined(solve, multiply, rows, self._scale(), self._comm, around)
        except ConvergenceError as error:
            if not self._short_of_memory:
                raise
            raise self._too_large(", and a Krylov method did not converge in its place") from error
        return solutions.reshape(block.shape)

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
        if kind in self._solvers or not self._large:  # Later ones belong to tasks that are counted.
            worked = self._succeeds(kind, self.matrix.petsc)
        else:
            work = "preconditioning" if self.iterative else "factorising"
            with step(f"{work} a matrix of {self._left.size:,} rows", slow=True):
                worked = self._succeeds(kind, self.matrix.petsc)
        self.ksp = self._solvers[kind]
        return worked

    def _succeeds(self, kind: str, matrix: PETSc.Mat) -> bool:
        """Whether the factorisation, or the preconditioner's set-up, works."""
        ksp, status, exhausted = self._solver(kind, matrix), 0, False
        ksp.pc.setFailedReason(PETSc.PC.FailedReason.NOERROR)
        try:
            ksp.setUp()
            worked = everywhere(self._comm, not ksp.pc.getFailedReason())
        except PETSc.Error as error:
            exhausted = error.ierr == PETSC_MEMORY or any(x in str(error) for x in CHOLMOD_MEMORY)
            if not exhausted and error.ierr not in FACTORISATION_FAILED:
                raise
            # The other ranks have not seen this error, so they could not follow a change of method.
            self._may_iterate &= not (exhausted and self._comm.size > 1)
            worked = False
        if not (worked or exhausted) and ksp.pc.getFactorSolverType() == "mumps":
            status = ksp.pc.getFactorMatrix().getMumpsInfog(1)
            ksp.reset()  # After one failure, PETSc would skip every later MUMPS factorisation.
        if status in MUMPS_WORKSPACE and self._margin < MOST_MARGIN:
            self._solvers.pop(kind).destroy()
            self._margin *= 4
            return self._succeeds(kind, matrix)
        if exhausted or status in MUMPS_MEMORY + MUMPS_WORKSPACE:
            self._solvers.pop(kind).destroy()
            raise self._too_large()
        return worked

    def _forget(self) -> None:
        while self._solvers:
            self._solvers.popitem()[1].destroy()

    def _too_large(self, more: str = "") -> InputError:
        return OutOfMemory(
            f"the solver ran out of memory for a matrix of {self._left.size:,} rows{more}; "
            f"{allowance()}. Ask for more memory, put fewer ranks on each machine, share each mesh "
            "among more ranks, or choose a Krylov method with petsc_options"
        )

    def _megabytes_if_tight(self) -> int | None:
        """What each rank has left, if the factors might not fit in it."""
        if self._left.size < KLU_BELOW:
            return None
        # A generous estimate of the bytes that each entry of the matrix grows into.
        fill = {1: 100, 2: 1_000, 3: 50 * self._left.size ** (1 / 3)}[self._dim]
        left = min(self._comm.allgather(allowance().size - in_use()))
        if everywhere(self._comm, fill * self.matrix.entries < left):
            return None
        return max(1, int(0.8 * left / 1e6))

    def _solver(self, kind: str, matrix: PETSc.Mat) -> PETSc.KSP:
        if kind not in self._solvers:
            self._solvers[kind] = ksp = PETSc.KSP().create(self._comm)
            configure(ksp, self._defaults(kind == "definite"), self._options)
            ksp.setInitialGuessNonzero(False)  # The solution's array starts uninitialised.
        self._solvers[kind].setOperators(matrix)
        return self._solvers[kind]

    def _defaults(self, definite: bool) -> Options:
        if self.iterative:
            cycles = LIGHT_CYCLES if definite and self._may_iterate else {}
            return {"ksp_type": "cg" if definite else "gmres", **KRYLOV, **HYPRE, **cycles}
        direct = {"ksp_type": "preonly", "pc_type": "cholesky" if definite else "lu", **MUMPS}
        direct["mat_mumps_icntl_14"] = self._margin
        # Past a job's limit, an allocation does not fail: the process is killed. So MUMPS is told
        # the limit, which it compares with its own exact count before it starts.
        if megabytes := self._megabytes_if_tight():
            return direct | {"mat_mumps_icntl_23": megabytes}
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
            if not self._succeeds("transposed", self._transpose):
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
