"""Checking a linear solve by its true residual, and improving it by iterative refinement.

PETSc's own verdict is not enough: "preonly" always reports success, and a Krylov method stops at
whatever tolerance it was given.
"""

from collections.abc import Callable

import numpy as np
from mpi4py.MPI import Intracomm

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.parallel.collectives import summed

type Operator = Callable[[Floats], Floats]

# A solve is accepted when its residual is this share of its right-hand side,
TOLERANCE = 1e-8
# or this share of the terms that cancel in A x, which is as small as rounding allows.
ROUNDING = 1e-14
# If rounding alone leaves this share of the right-hand side, the matrix counts as singular.
SINGULAR = 1e-2
MOST_REFINEMENTS = 12


def refined(
    solve: Operator,
    multiply: Operator,
    block: Floats,
    scale: Floats,
    comm: Intracomm,
    around: Floats | None = None,
) -> Floats:
    """Accurate solutions of A x = b for a block (k, n), or a ConvergenceError. Collective.

    Args:
        solve: Applies an approximate inverse of A to a block.
        multiply: Applies A to a block.
        block: The right-hand sides.
        scale: Divides each row before a norm is taken, so that units do not matter.
        comm: The ranks that share the rows.
        around: A state that the solutions correct. The rounding errors in its residual need no
            solving, and have no solution if A is singular.
    """

    def norms(vectors: Floats) -> Floats:
        return np.sqrt(summed(comm, np.square(vectors / scale).sum(axis=1)))

    solutions, sizes = solve(block), norms(block)
    # A right-hand side that is not finite is not the solver's fault. The caller reports it.
    pending, previous = np.flatnonzero(np.isfinite(sizes)), np.full(len(block), np.inf)
    for step in range(MOST_REFINEMENTS + 1):
        residuals = block[pending] - multiply(solutions[pending])
        errors = norms(residuals)
        unsolved = ~(errors <= TOLERANCE * sizes[pending])
        if unsolved.any():
            # With random signs the terms of A x no longer cancel, which shows their size.
            signs = np.random.default_rng(comm.rank).choice([-1.0, 1.0], len(scale))
            if around is not None:
                unsolved &= ~(errors <= ROUNDING * norms(multiply(signs * around[None])))
            rounded = unsolved & (errors <= ROUNDING * norms(multiply(signs * solutions[pending])))
            if (rounded & (errors > SINGULAR * sizes[pending])).any():
                raise singular()
            unsolved &= ~rounded
        if not unsolved.any():
            return solutions
        pending, residuals, errors = pending[unsolved], residuals[unsolved], errors[unsolved]
        if step == MOST_REFINEMENTS or not (errors < previous[pending] / 2).all():
            break
        previous[pending] = errors
        # At unit size, a residual is not lost under the solver's absolute tolerance.
        lengths = np.sqrt(summed(comm, np.square(residuals).sum(axis=1)))[:, None]
        solutions[pending] += lengths * solve(residuals / lengths)
    raise not_solved(f"its relative residual is still {np.max(errors / sizes[pending]):.2g}")


def singular() -> ConvergenceError:
    """The error for a matrix that has no inverse."""
    return ConvergenceError(
        "the PDE's matrix is singular: is a boundary condition missing, or a coefficient zero?"
    )


def not_solved(evidence: str) -> ConvergenceError:
    """The error for a method that fell short."""
    return ConvergenceError(
        f"the linear system was not solved ({evidence}): choose a stronger method with "
        "petsc_options. If none works, the matrix may be singular"
    )
