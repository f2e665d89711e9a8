"""Gaussian random fields with a Matérn covariance."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import basix
import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike
from scipy import sparse

from oedtoolkit.core.arrays import Floats, finite, positive
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.randomness import Key
from oedtoolkit.fem.forms.assembly import Matrix, Vector, owned_size
from oedtoolkit.fem.forms.fields import FieldValue, cell_noise, nodal_values
from oedtoolkit.fem.forms.linear_solver import LinearSolver
from oedtoolkit.fem.forms.resolution import cells_per_length
from oedtoolkit.fem.priors.diagonal import sandwich_diagonal
from oedtoolkit.parallel.collectives import everywhere, on_root, owned_range, summed

# The Robin coefficient √(γδ)/1.42 keeps the variance nearly level up to the boundary.
ROBIN_DIVISOR = 1.42


class MaternPrior:
    """A Gaussian field with a stated standard deviation and range. Collective.

    Its covariance is C = D A⁻¹ M A⁻¹ D, where A is an elliptic operator, M is the mass matrix, and
    the diagonal D makes the standard deviation exact at every node. The smoothness is ν = 2 − d/2.

    Args:
        space: A continuous Lagrange space. A vector field's components are independent.
        std: The standard deviation, which may vary in space.
        range: √(8ν)/κ, the distance at which the correlation has fallen to about 0.14; or one
            such distance for each axis.
        anisotropy: A symmetric positive definite (d, d) matrix Θ. Along an eigenvector, the range
            is multiplied by the root of the eigenvalue.
        mean: The mean, which may vary in space.
        allow_coarse: Accept a mesh whose cells are mostly longer than the range. The field is then
            correlated over a cell instead, so results depend on the mesh.

    Attributes:
        cells_per_range: The range over a cell's longest edge, as a median weighted by volume.
            Each edge is compared with the range in its own direction.
    """

    def __init__(
        self,
        space: fem.FunctionSpace,
        std: FieldValue,
        range: ArrayLike,
        anisotropy: ArrayLike | None = None,
        mean: FieldValue = 0.0,
        *,
        allow_coarse: bool = False,
    ) -> None:
        mesh = _checked(space).mesh
        ranges, stretch = positive(range, "the prior's range"), _anisotropy(space, anisotropy)
        if ranges.shape not in ((), (len(stretch),)):
            raise InputError(f"the prior's range takes one value or {len(stretch)}, not {range!r}")
        wanted = nodal_values(space, std, "the prior's std")
        if not everywhere(mesh.comm, (wanted > 0).all()):
            raise InputError("the prior's std must be positive everywhere")
        inverse_kappa = np.eye(len(stretch)) * ranges / math.sqrt(16 - 4 * mesh.topology.dim)
        diffusion = fem.Constant(mesh, inverse_kappa @ stretch @ inverse_kappa)
        self.cells_per_range = _cells_per_range(mesh, diffusion.value, allow_coarse)
        normal = ufl.FacetNormal(mesh)
        self._build(space, diffusion, 1.0, ufl.sqrt(ufl.dot(diffusion * normal, normal)), mean)
        self._scale = wanted / np.sqrt(self._unscaled_variance)

    @classmethod
    def from_coefficients(
        cls,
        space: fem.FunctionSpace,
        gamma: float,
        delta: float,
        anisotropy: ArrayLike | None = None,
        mean: FieldValue = 0.0,
        *,
        allow_coarse: bool = False,
    ) -> Self:
        """The bi-Laplacian prior C = A⁻¹MA⁻¹, with no rescaling, as hIPPYlib defines it.

        A = γ(Θ∇u, ∇v) + δ(u, v) + √(γδ)/1.42 (u, v) on the boundary. The range is √(8νγ/δ).
        """
        gamma, delta = positive([gamma, delta], "the prior's gamma and delta")
        diffusion = fem.Constant(_checked(space).mesh, gamma * _anisotropy(space, anisotropy))
        prior = cls.__new__(cls)
        prior.cells_per_range = _cells_per_range(space.mesh, diffusion.value / delta, allow_coarse)
        prior._build(
            space, diffusion, delta, fem.Constant(space.mesh, np.sqrt(gamma * delta)), mean
        )
        return prior

    def _build(
        self,
        space: fem.FunctionSpace,
        diffusion: fem.Constant,
        reaction: float,
        robin: ufl.core.expr.Expr,
        mean: FieldValue,
    ) -> None:
        mesh = space.mesh
        self.space, self.comm = space, mesh.comm
        self.mean = nodal_values(space, mean, "the prior's mean")
        self._scale = np.ones_like(self.mean)
        degree = 2 * space.ufl_element().embedded_superdegree
        points, weights = basix.make_quadrature(
            mesh.basix_cell(), degree, basix.QuadratureType.gauss_jacobi
        )
        rule = {"quadrature_points": points, "quadrature_weights": weights}
        dx = ufl.dx(mesh, metadata={"quadrature_rule": "custom", **rule})
        trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
        mass = ufl.inner(trial, test)
        stiffness = ufl.inner(ufl.dot(ufl.grad(trial), diffusion), ufl.grad(test))
        self._mass = Matrix(mass * dx).assemble()
        self._operator = Matrix(
            (stiffness + fem.Constant(mesh, float(reaction)) * mass) * dx
            + robin / ROBIN_DIVISOR * mass * ufl.ds(mesh)
        ).assemble()
        self._solver = LinearSolver(self._operator, space, {})
        self._solver.refresh()

        # A draw needs a right-hand side of covariance M. Integrating independent normals, placed at
        # M's own quadrature points, gives one without factorising M.
        element = basix.ufl.quadrature_element(
            mesh.basix_cell(), tuple(space.value_shape), points=points, weights=weights
        )
        self._white = fem.Function(fem.functionspace(mesh, element))
        self._white_scale = np.repeat(weights**-0.5, math.prod(space.value_shape))
        volume = abs(ufl.JacobianDeterminant(mesh))
        self._load = Vector(ufl.inner(self._white, test) / ufl.sqrt(volume) * dx)

    def covariance(self, block: Floats) -> Floats:
        """C applied to a vector or a block."""
        smoothed = self._solver.solve(self._scale * block)
        return self._scale * self._solver.solve(self._mass.apply(smoothed))

    def precision(self, block: Floats) -> Floats:
        """C⁻¹ applied to a vector or a block."""
        roughened = self._operator.apply(block / self._scale)
        return self._operator.apply(self._mass_solver.solve(roughened)) / self._scale

    def gram(self, block: Floats) -> Floats:
        """X C Xᵀ, (k, k), with one solve for each vector of X."""
        smoothed = self._solver.solve(self._scale * block)
        return summed(self.comm, smoothed @ self._mass.apply(smoothed).T)

    def deviations(self, keys: Sequence[Key], name: str = "") -> Floats:
        """Exact draws from N(0, C), (keys, n), for the unknown called `name`."""
        dofmap = self._white.function_space.dofmap
        by_point = self._white.x.array.reshape(-1, dofmap.index_map_bs)
        loads = np.empty((len(keys), len(self.mean)))
        for load, key in zip(loads, keys, strict=True):
            normals = cell_noise(self.space.mesh, key.generator(name), len(self._white_scale))
            scaled = (normals * self._white_scale).reshape(-1, dofmap.index_map_bs)
            by_point[dofmap.list[: len(normals)].ravel()] = scaled
            load[:] = self._load.assemble()
        return self._scale * self._solver.solve(loads)

    def variance(self) -> Floats:
        """The exact variance at this rank's nodes."""
        return self._scale**2 * self._unscaled_variance

    @cached_property
    def _mass_solver(self) -> LinearSolver:
        solver = LinearSolver(self._mass, self.space, {})
        solver.refresh()
        return solver

    @cached_property
    def _unscaled_variance(self) -> Floats:
        mine, total = owned_range(self.comm, owned_size(self.space))
        nodes = self.space.tabulate_dof_coordinates()[:, : self.space.mesh.geometry.dim]
        points = nodes.repeat(self.space.dofmap.index_map_bs, axis=0)[: len(self.mean)]
        rows = [
            sparse.csr_array(matrix.petsc.getValuesCSR()[::-1], shape=(len(points), total))
            for matrix in (self._operator, self._mass)
        ]
        parts = self.comm.gather((*rows, points))

        def whole() -> Floats:
            operator, mass, points = zip(*parts, strict=True)
            return sandwich_diagonal(
                sparse.vstack(operator), sparse.vstack(mass), np.vstack(points)
            )

        return self.comm.bcast(on_root(self.comm, whole))[mine]


def _checked(space: fem.FunctionSpace) -> fem.FunctionSpace:
    if not isinstance(space, fem.FunctionSpace):
        raise InputError(f"a Matérn prior needs a function space, not a {type(space).__name__}")
    element = space.ufl_element()
    if element.is_mixed or element.discontinuous or element.family_name != "P":
        raise InputError(f"a Matérn prior needs a continuous Lagrange space, not {element}")
    return space


def _cells_per_range(mesh: Mesh, diffusion: Floats, allow_coarse: bool) -> float:
    """The resolution of the field whose operator is 1 − ∇·(diffusion ∇), if it is enough."""
    squared_range = (16 - 4 * mesh.topology.dim) * diffusion
    cells = cells_per_length(mesh, squared_range)
    if cells < 1 - 1e-9 and not allow_coarse:
        shortest, longest = (f"{r:.3g}" for r in np.linalg.eigvalsh(squared_range)[[0, -1]] ** 0.5)
        needed = shortest
        if shortest != longest:
            needed += f" along the shortest range and {longest} along the longest"
        raise InputError(
            f"the mesh is too coarse for the prior: over most of it, a cell's longest edge is at "
            f"least {1 / cells:.3g} times the range, so results would depend on the mesh. Refine "
            f"it until edges are at most {needed}, and preferably a quarter of that. To go on "
            "anyway, give the prior allow_coarse=True"
        )
    return cells


def _anisotropy(space: fem.FunctionSpace, given: ArrayLike | None) -> Floats:
    dim = space.mesh.geometry.dim
    matrix = np.eye(dim) if given is None else finite(given, "the prior's anisotropy")
    symmetric = matrix.shape == (dim, dim) and np.allclose(matrix, matrix.T, rtol=1e-10, atol=0)
    if not symmetric or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(
            f"the prior's anisotropy must be a symmetric positive definite {dim}×{dim} matrix"
        )
    return (matrix + matrix.T) / 2
