"""Dense Jacobians, by whichever of adjoint and tangent solves are fewer."""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices, in_blocks
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.parallel.collectives import owned_range


def jacobian_rows(point: Linearization, prior: Gaussian, rows: Indices) -> Floats:
    """This rank's columns of some rows of J. Collective."""
    mine, size = owned_range(prior.comm, len(prior.mean))
    if size < point.solves_for(rows):
        return in_blocks(point.jacobian, np.eye(size)[:, mine])[mine].T[rows]
    return point.rows(rows)


def whitened_jacobian(point: Linearization, prior: Gaussian, whitening: Whitening) -> Floats:
    """This rank's columns of L⁻¹J, for the sites that were read. Collective."""
    return whitening.whitened_rows(jacobian_rows(point, prior, whitening.rows))
