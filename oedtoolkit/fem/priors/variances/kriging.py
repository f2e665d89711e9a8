"""Variances on a regular mesh of a convex solid, from the exact ones at a few nodes.

Nodes that lie alike towards the boundary, among like cells, have like variances. A few solves
describe each node's surroundings, and a Gaussian process learns the log variance from that
description. It asks for the nodes of which it is least sure, and predicts each answer first. It
also asks for scattered nodes, since where cells are sheared it can be sure and yet wrong. So it is
tested on both its hardest and its ordinary cases, and it gives up unless it passes.
"""

import numpy as np
from mpi4py.MPI import Intracomm
from petsc4py import PETSc

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.reporting import Tally
from oedtoolkit.fem.forms.assembly import Matrix, each_vector
from oedtoolkit.fem.forms.linear_solver import Options, configure
from oedtoolkit.fem.priors.variances.picking import Exact, highest, scattered
from oedtoolkit.fem.priors.variances.rows import Rows
from oedtoolkit.parallel.collectives import summed

BATCH, MOST_BATCHES = 32, 5
# The largest errors in log variance that pass, at a hard node and at a scattered one. They are 0.8%
# and 0.5% of the standard deviation, which leaves room for nodes that were not tried.
PASSES = (0.016, 0.01)
# So many times those errors leave no hope.
HOPELESS = 3.0
GOLDEN = (5**0.5 - 1) / 2
# The reaction is multiplied by these, to feel the boundary at a third of the range, and so on.
SHIFTS = (9.0, 81.0, 729.0)
# This share of its diagonal confines the operator's response to a few cells.
DAMPING = 0.15
# The kernel is a constant, a linear part and a Matérn part with this length. The nugget is noise.
CONSTANT, CURVED, LENGTH, NUGGET = 10.0, 0.3, 0.9, 1e-5
JACOBI: Options = {"ksp_type": "cg", "pc_type": "jacobi", "ksp_rtol": 1e-12, "ksp_max_it": 3_000}


def surroundings(
    operator: Matrix, mass: Matrix, reaction: float, rows: Rows, profile: Floats
) -> Floats | None:
    """Numbers (nodes, features) of order one that describe each of this rank's nodes. Collective.

    Args:
        rows: Those of the operator A and of the mass matrix M.
        profile: A⁻¹M1.

    Returns:
        None if the cells are too distorted for them to be found quickly.
    """
    load, diagonal = mass.apply(np.ones(rows.count)), operator.diagonal()
    shifted, solver = operator.petsc.duplicate(), PETSc.KSP().create(rows.comm)
    configure(solver, JACOBI, {})
    (source, target), converged = shifted.createVecs(), []

    def response(shift: float, damping: float) -> Floats:
        operator.petsc.copy(shifted, PETSc.Mat.Structure.SAME_NONZERO_PATTERN)
        shifted.axpy(reaction * (shift - 1), mass.petsc, PETSc.Mat.Structure.SUBSET_NONZERO_PATTERN)
        source.array_w[:] = damping * diagonal
        shifted.setDiagonal(source, PETSc.InsertMode.ADD_VALUES)
        solver.setOperators(shifted)
        found = each_vector(solver.solve, source, target, load)
        converged.append(solver.getConvergedReason() > 0)
        return found

    features, levels = [], [profile, *(each * response(each, 0.0) for each in SHIFTS)]
    for shift, level in zip((1.0, *SHIFTS), reaction * np.array(levels), strict=True):
        lost = 1 - level
        largest = max(rows.comm.allgather(np.abs(lost).max(initial=1e-3 / shift)))
        features += [np.log(level.clip(1e-3)), 0.5 * lost / largest]
    area = mass.diagonal() / diagonal
    coupling = rows.matrices[0].power(2) @ rows.extended(1 / diagonal) / diagonal
    nearby = np.abs(response(1.0, DAMPING)) / area
    features += [0.3 * np.log(diagonal), 0.3 * np.log(area), np.log(coupling)]
    features.append(0.5 * np.log(nearby + 0.3))
    for each in (solver, shifted, source, target):
        each.destroy()
    return np.column_stack(features) if all(converged) else None


def kriged(comm: Intracomm, features: Floats, points: Floats, exact: Exact) -> Floats | None:
    """The variance of each of this rank's entries, or None if it cannot be trusted. Collective.

    Args:
        features: Those of the entries, (entries, features).
        points: Their places, which choose among entries that are alike.
    """
    sums = summed(comm, np.append(features.sum(axis=0), len(features)))
    features = features - sums[:-1] / sums[-1]
    squares = np.einsum("ij,ij->i", features, features)
    doubt, preference = CONSTANT + CURVED + squares, _preference(comm, points)
    lots = scattered(points)
    # A pivoted Cholesky factor of the kernel, and its rows at the entries that were asked for.
    factor = np.zeros((BATCH * MOST_BATCHES, len(features)))
    triangle, weights = np.zeros((len(factor),) * 2), np.zeros(len(factor))
    tally = Tally("the prior's variance", len(factor))
    for batch in range(MOST_BATCHES):
        steps, asked = range(batch * BATCH, (batch + 1) * BATCH), []
        for step in steps:
            scores = (lots + step * GOLDEN) % 1 if batch and step % 2 else doubt * preference
            owner, picked = highest(comm, scores)
            asked.append(picked)
            mine = [(features[n], factor[:step, n], doubt[n]) for n in picked]
            ((chosen, row, left),) = comm.bcast(mine, owner)
            triangle[step, : step + 1] = *row, np.sqrt(left + NUGGET)
            products = features @ chosen
            distances = np.sqrt((squares + chosen @ chosen - 2 * products).clip(0)) / LENGTH
            curved = (1 + distances + distances**2 / 3) * np.exp(-distances)
            kernel = CONSTANT + products + CURVED * curved
            factor[step] = (kernel - row @ factor[:step]) / triangle[step, step]
            doubt -= factor[step] ** 2
        worst = 0.0
        for step, value in zip(steps, np.log(exact(asked)), strict=True):
            if not step:
                level = value
            error = value - level - triangle[step, :step] @ weights[:step]
            weights[step] = error / triangle[step, step]
            worst = max(worst, abs(error) / PASSES[step % 2])
        passed = batch > 0 and worst <= 1
        if passed or (batch > 0 and worst > HOPELESS):
            tally.add(len(factor) - steps.start)
            return np.exp(level + weights[: steps.stop] @ factor[: steps.stop]) if passed else None
        tally.add(BATCH)
    return None


def _preference(comm: Intracomm, points: Floats) -> Floats:
    """Factors near 1 that break ties by place, since rounding would break them by partition."""
    mixed = points @ np.array([1.0, 0.7548776662, 0.5698402910])
    ends = comm.allgather((mixed.min(initial=np.inf), mixed.max(initial=-np.inf)))
    low, high = min(each[0] for each in ends), max(each[1] for each in ends)
    return 1 + 0.01 * (mixed - low) / (high - low)
