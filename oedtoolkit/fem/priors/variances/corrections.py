"""Corrections to estimated variances, where readings explain nearly all of them.

A posterior variance is the prior's less what is learned. Where a tenth is left, an error of 1% in
the prior's is one of 10% in the posterior's. So solves give the exact variance where that is most
needed, and the correction is interpolated between those places. As in kriging, each batch of them
is predicted first, which tests the interpolation.
"""

import numpy as np
from mpi4py.MPI import Intracomm
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import warn
from oedtoolkit.core.reporting import Tally
from oedtoolkit.fem.priors.variances.picking import Exact, highest, scattered
from oedtoolkit.parallel.collectives import summed

BATCH, MOST_BATCHES = 64, 32
# The largest error in the posterior standard deviation, over a batch, that passes.
PASSES = 0.01
# An estimate cannot tell apart shares of itself that are smaller than this.
LEAST_LEFT = 1e-4
NEIGHBOURS = 8


def corrected(
    comm: Intracomm, exact: Exact, estimates: Floats, learned: Floats, points: Floats
) -> Floats:
    """Variances from which `learned` can be subtracted, with a warning if not. Collective.

    Args:
        estimates, learned: For some of this rank's entries. All ranks have over a batch together.
        points: Their places, in coordinates in which the field is isotropic.
    """
    found, gaps = estimates, np.full(len(points), 1e6)
    preference = 1 + 0.01 * scattered(points)  # Rounding would break ties by partition.
    places, ratios = np.empty((0, points.shape[1])), np.empty(0)
    tally = Tally("the posterior's variance", MOST_BATCHES)
    for batch in range(MOST_BATCHES):
        magnified = preference / (1 - learned / found).clip(LEAST_LEFT)
        asked, rows = [], np.zeros((BATCH, 3 + points.shape[1]))
        for row in rows:
            asked.append(picked := highest(comm, magnified * np.sqrt(gaps))[1])
            for entry in picked:
                row[:] = estimates[entry], found[entry], learned[entry], *points[entry]
            row[:] = summed(comm, row)
            gaps = np.minimum(gaps, np.linalg.norm(points - row[3:], axis=1))
        true, (estimated, predicted, taken) = exact(asked), rows.T[:3]
        missed = np.max(np.abs(predicted - true) / (true - taken).clip(LEAST_LEFT * true)) / 2
        places, ratios = np.vstack([places, rows[:, 3:]]), np.append(ratios, true / estimated)
        found = estimates * _interpolated(places, ratios, points)
        if batch and missed <= PASSES:
            tally.add(MOST_BATCHES - batch)
            return found
        tally.add(1)
    warn(
        f"where readings leave little of a field's variance, maps of its standard deviation may be "
        f"off by {missed:.0%} or more, since the mesh is too large for the prior's exact variance. "
        "A posterior's `parameter(name, points)` is exact at any points"
    )
    return found


def _interpolated(places: Floats, values: Floats, points: Floats) -> Floats:
    """Shepard's method. Weights fall to zero at the last neighbour, so ties for it do no harm."""
    distances, nearest = KDTree(places).query(points, NEIGHBOURS)
    closeness = 1 / (distances + 1e-12)
    weights = (closeness - (1 - 1e-6) * closeness[:, -1:]) ** 3
    return (weights * values[nearest]).sum(axis=1) / weights.sum(axis=1)
