"""The choice of a method for an elliptic field's pointwise variance.

A small mesh gets the exact one. On a larger one, kriging is tried first, since it is much the
cheapest. Where that fails its own test, the mesh is inverted whole, or if large in tiles.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from dolfinx import fem
from scipy import sparse

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.assembly import Matrix
from oedtoolkit.fem.forms.linear_solver import LinearSolver
from oedtoolkit.fem.priors.kriging import kriged, surroundings
from oedtoolkit.fem.priors.rows import Rows
from oedtoolkit.fem.priors.tiles import Tiles, exact_diagonals

# By dimension, the most nodes whose exact variance takes only a few seconds,
EXACT_UP_TO = {1: 100_000, 2: 100_000, 3: 20_000}
# and the most for which it is faster than tiles, and needs at most about 2 GB.
WHOLE_UP_TO = {1: 400_000, 2: 400_000, 3: 80_000}


class Variances:
    """Those of E u, where u has the covariance A⁻¹MA⁻¹. Collective.

    Args:
        space: That of u.
        solver: For A.
        mass: M.
        reaction, diffusion: The coefficients in A, a number and a matrix (d, d).
        free: Which of this rank's entries of u are not known.
        reads: E, whose rows each read one cell. By default, the identity.
    """

    def __init__(
        self,
        space: fem.FunctionSpace,
        solver: LinearSolver,
        mass: Matrix,
        reaction: float,
        diffusion: Floats,
        free: np.ndarray,
        reads: Matrix | None = None,
    ) -> None:
        self._solver, self._mass, self._reaction, self._free = solver, mass, reaction, free
        self._rows = rows = Rows(space, solver.matrix, mass, *filter(None, [reads]))
        identity = sparse.eye_array(rows.count, len(rows.numbers), format="csr")
        self._reads = rows.matrices[2] if reads else identity
        self._dim, self._nodes = space.mesh.topology.dim, space.dofmap.index_map.size_global
        self._points = rows.points @ np.linalg.cholesky(np.linalg.inv(diffusion))

    def predicted(
        self, wanted: np.ndarray, exact: Callable[[list[list[int]]], Floats], *more: Floats
    ) -> Floats | None:
        """By kriging, or None if that is not the method. Entries that are not `wanted` get 1.

        Args:
            exact: As for `kriged`.
            more: Further features of the entries.
        """
        if self._nodes <= EXACT_UP_TO[self._dim]:
            return None
        rows, entries = self._rows, np.flatnonzero(wanted)
        at_nodes = surroundings(
            self._solver.matrix, self._mass, self._reaction, rows, self._profile, self._free
        )
        if at_nodes is None:
            return None
        means = self._reads[entries]
        means = sparse.diags_array(1 / means.sum(axis=1)) @ means
        features = [means @ rows.extended(each) for each in at_nodes.T]
        found = kriged(
            rows.comm,
            np.column_stack([*features, *(each[entries] for each in more)]),
            means @ self._points,
            lambda asked: exact([entries[each].tolist() for each in asked]),
        )
        if found is None:
            return None
        variances = np.ones(len(wanted))
        variances[entries] = found
        return variances

    def diagonals(self) -> Floats:
        """diag(EA⁻¹Eᵀ) and diag(EA⁻¹MA⁻¹Eᵀ), (2, this rank's entries), by selected inversion."""
        if self._nodes <= WHOLE_UP_TO[self._dim]:
            return exact_diagonals(self._rows, self._reads)
        profile = self._rows.extended(self._profile)
        return Tiles(self._rows, self._points, profile, self._dim).diagonals(self._reads)

    @cached_property
    def _profile(self) -> Floats:
        return self._free * self._solver.solve(self._mass.apply(1.0 * self._free))
