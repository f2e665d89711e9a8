"""The choice of a method for an elliptic field's pointwise variance.

A small mesh gets the exact one. On a larger box of equal cells, kriging is tried first, since it is
much the cheapest. Otherwise, or if that fails its test, the mesh is inverted whole or in tiles.
"""

import math
from functools import cached_property

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from scipy import sparse
from scipy.spatial import ConvexHull

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.fem.forms.assembly import Matrix, Vector
from oedtoolkit.fem.forms.linear_solver import LinearSolver
from oedtoolkit.fem.priors.variances.kriging import kriged, surroundings
from oedtoolkit.fem.priors.variances.picking import Exact, at_entries, scattered
from oedtoolkit.fem.priors.variances.rows import Rows
from oedtoolkit.fem.priors.variances.tiles import Tiles, exact_diagonals
from oedtoolkit.parallel.collectives import everywhere, summed

# Above so many nodes, a solid's exact variance takes more than a few seconds.
KRIGED_ABOVE = 50_000
# By dimension, the most nodes for which it is about as fast as tiles, and needs at most 2 GB.
WHOLE_UP_TO = {1: 400_000, 2: 400_000, 3: 80_000}
# Tiles are tested at so many nodes, each of which costs a solve. They are shared evenly among kinds
# of node, whose cells' stretch differs by factors of e.
PROBES, KINDS = 64, 30


class Variances:
    """Those of E u, where u has the covariance A⁻¹MA⁻¹. Collective.

    Args:
        space: That of u.
        solver: For A.
        mass: M.
        reaction, diffusion: The coefficients in A, a number and a matrix (d, d).
        free: Which of this rank's entries of u are not known.
        reads: E, whose rows each read one cell. By default, the identity.

    Attributes:
        tiled: Whether the mesh is too large to invert whole, unless that is needed.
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
        self._mesh, self._whole_reads = space.mesh, reads
        self._dim, self._nodes = space.mesh.topology.dim, space.dofmap.index_map.size_global
        self._isotropic = np.linalg.cholesky(np.linalg.inv(diffusion))
        self._points = rows.points @ self._isotropic
        self.tiled = self._nodes > WHOLE_UP_TO[self._dim]

    def predicted(self, free: np.ndarray, exact: Exact, *more: Floats) -> Floats | None:
        """By kriging, or None if that is not the method.

        Args:
            free: Which of this rank's entries of E u are not known.
            more: Further features of the entries.
        """
        if self._dim < 3 or self._nodes <= KRIGED_ABOVE:
            return None
        # Near a known zone, moved nodes, or faces that are not at right angles, unlike nodes can
        # look alike. The test of kriging may not try them, and so could miss errors of over 2%.
        rows, mesh = self._rows, self._mesh
        plain = everywhere(rows.comm, free.all()) and _has_equal_cells(mesh)
        if not (plain and _is_box(mesh, self._isotropic)):
            return None
        at_nodes = surroundings(
            self._solver.matrix, self._mass, self._reaction, rows, self._profile
        )
        if at_nodes is None:
            return None
        means = sparse.diags_array(1 / self._reads.sum(axis=1)) @ self._reads
        features = [means @ rows.extended(each) for each in at_nodes.T]
        return kriged(rows.comm, np.column_stack([*features, *more]), means @ self._points, exact)

    def diagonals(self, whole: bool = False) -> Floats:
        """diag(EA⁻¹Eᵀ) and diag(EA⁻¹MA⁻¹Eᵀ), (2, this rank's entries), by selected inversion."""
        if whole or not self.tiled:
            return exact_diagonals(self._rows, self._reads)
        profile = self._rows.extended(self._profile)
        tiles = Tiles(self._rows, self._points, profile, self._dim)
        return tiles.diagonals(self._reads, *self._probes(tiles))

    def _probes(self, tiles: Tiles) -> tuple[Indices, Floats]:
        """This rank's part of a few entries on the tiles' rims, and their exact variances."""
        comm, weights = self._rows.comm, abs(self._reads)
        able = np.flatnonzero(weights @ tiles.rim)
        means = sparse.diags_array(1 / weights[able].sum(axis=1)) @ weights[able]
        # A thin band of skewed cells can be the worst part, and scattered entries would miss it.
        kinds = np.log(means @ tiles.stretch + 0.1).clip(0, KINDS - 1).astype(np.intp)
        counts = summed(comm, np.bincount(kinds, minlength=KINDS).astype(float))
        scores = scattered(means @ self._points) * counts[kinds]
        least = np.sort(np.concatenate(comm.allgather(np.sort(scores)[:PROBES])))[:PROBES]
        entries = able[scores <= least.max(initial=0.0)]

        def variances(units: Floats) -> Floats:
            loads = self._whole_reads.apply_transpose(units) if self._whole_reads else units
            solved = self._solver.solve(loads)
            return summed(comm, (solved * self._mass.apply(solved)).sum(axis=1))

        return entries, at_entries(comm, entries, weights.shape[0], variances)

    @cached_property
    def _profile(self) -> Floats:
        return self._free * self._solver.solve(self._mass.apply(1.0 * self._free))


def _has_equal_cells(mesh: Mesh) -> bool:
    """Whether their volumes are within 1% of each other."""
    sizes = Vector(ufl.TestFunction(fem.functionspace(mesh, ("DG", 0))) * ufl.dx).assemble()
    least = min(mesh.comm.allgather(sizes.min(initial=np.inf)))
    return everywhere(mesh.comm, (sizes <= 1.01 * least).all())


def _is_box(mesh: Mesh, isotropic: Floats) -> bool:
    """Whether a solid has no hole or crack, and its points times `isotropic` make a box."""
    space = fem.functionspace(mesh, ("Lagrange", 1))
    shares = Vector(ufl.TestFunction(space) * ufl.ds).assemble()
    outer = space.tabulate_dof_coordinates()[: len(shares)][shares != 0]
    points = np.vstack(mesh.comm.allgather(outer))
    hull = ConvexHull(points - points.mean(axis=0))
    convex = math.isclose(mesh.comm.allreduce(shares.sum()), hull.area, rel_tol=1e-6)
    # A box is the only convex solid that fills the bounds along three of its faces' normals.
    corners = hull.points[hull.vertices] @ isotropic
    normals = np.linalg.solve(isotropic, hull.equations[:, :3].T).T
    axes = np.empty((0, 3))
    for _ in range(3):
        across = normals - normals @ axes.T @ axes
        lengths = np.linalg.norm(across, axis=1)
        axes = np.vstack([axes, across[lengths.argmax()] / lengths.max()])
    bounds = np.ptp(corners @ axes.T, axis=0).prod() / np.linalg.det(isotropic)
    return mesh.comm.bcast(convex and math.isclose(bounds, hull.volume, rel_tol=1e-5))
