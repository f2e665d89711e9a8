"""Gaussian random fields with a Matérn covariance."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike
from ufl.algorithms import extract_coefficients

from oedtoolkit.core.arrays import Floats, finite, positive
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.randomness import Key
from oedtoolkit.fem.forms.assembly import assign, owned_size
from oedtoolkit.fem.forms.fields import FieldValue, facet_marker, marker, nodal_values
from oedtoolkit.fem.forms.resolution import cells_per_length
from oedtoolkit.fem.priors.elliptic import Coefficients, OnCells, OnNodes
from oedtoolkit.fem.priors.pointwise import PointwiseVariance
from oedtoolkit.fem.priors.supports import Part, Region, Surface, Whole
from oedtoolkit.parallel.collectives import everywhere

ELSEWHERE = "the prior's value elsewhere"
ROUNDING = 1e-13


class MaternPrior:
    """A Gaussian field with a stated standard deviation and range. Collective.

    Its covariance is C = D A⁻¹ M A⁻¹ D, where A is an elliptic operator, M is the mass matrix, and
    the diagonal D gives every node its standard deviation: exactly, or on a large mesh within 2%.
    The smoothness is ν = 2 − d/2.

    Args:
        space: A continuous Lagrange space, or DG0 for one value in each cell. A vector field's
            components are independent.
        std: The standard deviation, which may vary in space. Where it is zero, the field is known.
        range: √(8ν)/κ, the distance at which the correlation has fallen to about 0.14; or one
            such distance for each axis.
        anisotropy: A symmetric positive definite (d, d) matrix Θ. Along an eigenvector, the range
            is multiplied by the root of the eigenvalue.
        mean: The mean, which may vary in space.
        cells: This rank's indices of the cells in which the field is unknown. By default, all.
        facets: In place of cells, those on which it lives, for use in `ds` or in a `Dirichlet`
            condition. Distances are then measured along them, and d is their dimension.
        elsewhere: Its known value outside those cells or facets. By default, `mean`.
        allow_coarse: Accept a mesh whose cells are mostly longer than the range. The field is then
            correlated over a cell instead, so results depend on the mesh.

    Attributes:
        cells_per_range: The range over a cell's longest edge, as a median weighted by volume.
            Each edge is compared with the range in its own direction.
        support: Where it lives.
        free: Which of this rank's entries are not known.
    """

    def __init__(
        self,
        space: fem.FunctionSpace,
        std: FieldValue,
        range: ArrayLike,
        anisotropy: ArrayLike | None = None,
        mean: FieldValue = 0.0,
        *,
        cells: ArrayLike | None = None,
        facets: ArrayLike | None = None,
        elsewhere: FieldValue | None = None,
        allow_coarse: bool = False,
    ) -> None:
        self.space, self.support = space, _support(_checked(space), cells, facets)
        if elsewhere is not None and not isinstance(self.support, Part):
            raise InputError("elsewhere= is the value outside a prior's cells= or facets=")
        mesh = self.support.space.mesh
        ranges, stretch = positive(range, "the prior's range"), _anisotropy(space, anisotropy)
        if ranges.shape not in ((), (len(stretch),)):
            raise InputError(f"the prior's range takes one value or {len(stretch)}, not {range!r}")
        wanted = _with_exact_zeros(self.support.space, self.support.values(std, "the prior's std"))
        free = _free(self.support.space, wanted, [std, mean])
        inverse_kappa = np.eye(len(stretch)) * ranges / math.sqrt(16 - 4 * mesh.topology.dim)
        in_space = inverse_kappa @ stretch @ inverse_kappa
        self.cells_per_range = _cells_per_range(mesh, in_space, allow_coarse)
        diffusion, normal = _within(mesh, in_space), ufl.FacetNormal(mesh)
        robin = ufl.sqrt(ufl.dot(diffusion * normal, normal))
        self._build(Coefficients(diffusion, 1.0, robin, in_space), mean, free)
        self._scale = wanted / np.sqrt(self._unscaled.values)
        if isinstance(self.support, Part):
            self._elsewhere = mean if elsewhere is None else elsewhere
            outside = self.support.extended(np.ones(len(free))) == 0
            self.mean[outside] = nodal_values(space, self._elsewhere, ELSEWHERE)[outside]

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
        prior.space, prior.support = space, Whole(space)
        robin = fem.Constant(space.mesh, np.sqrt(gamma * delta))
        operator = Coefficients(diffusion, delta, robin, diffusion.value)
        prior._build(operator, mean, np.full(owned_size(space), True))
        return prior

    def _build(self, operator: Coefficients, mean: FieldValue, free: np.ndarray) -> None:
        own = self.support.space
        self.comm = self.space.mesh.comm
        self.mean = self.support.extended(self.support.values(mean, "the prior's mean"))
        self.free = self.support.extended(free) > 0
        self._law = (OnCells if own.ufl_element().discontinuous else OnNodes)(own, operator, free)
        self._scale = 1.0 * free

    def covariance(self, block: Floats) -> Floats:
        """C applied to a vector or a block."""
        return self.support.extended(self._scale * self._law.covariance(self._scaled(block)))

    def precision(self, block: Floats) -> Floats:
        """C⁻¹ applied to a vector or a block, on the entries that are not known."""
        inverse = self._law.free / np.where(self._law.free, self._scale, 1.0)
        found = self._law.precision(inverse * self.support.restricted(block))
        return self.support.extended(inverse * found)

    def gram(self, block: Floats) -> Floats:
        """X C Xᵀ, (k, k), with one solve for each vector of X."""
        return self._law.gram(self._scaled(block))

    def deviations(self, keys: Sequence[Key], name: str = "") -> Floats:
        """Exact draws from N(0, C), (keys, n), for the unknown called `name`."""
        return self.support.extended(self._scale * self._law.deviations(keys, name))

    def variance(self, learned: Floats | None = None) -> Floats:
        """The variance at this rank's nodes, which on a large mesh is an estimate.

        Args:
            learned: What readings take off it at each node. The estimate is made more accurate
                wherever the difference would otherwise magnify its error.
        """
        found = self._unscaled.values
        if learned is not None:
            squares = np.where(self._law.free, self._scale**2, np.inf)
            found = self._unscaled.covering(self.support.restricted(learned) / squares)
        return self.support.extended(self._scale**2 * found)

    @property
    def estimated(self) -> bool:
        """Whether `variance` is an estimate."""
        return self._unscaled.estimated

    def symbol(self, function: fem.Function) -> ufl.core.expr.Expr:
        """The field in UFL, for a Function that holds its entries."""
        broken = self.space.ufl_element().discontinuous
        whole = not isinstance(self.support, Part) or self.support.of_facets or broken
        return function if whole else self.cut_off(function)

    def cut_off(self, function: fem.Function) -> ufl.core.expr.Expr:
        """The Function on the prior's cells or facets, and the known value on the others.

        By itself, a continuous Function would carry the unknown into the neighbouring ones.
        """
        assert isinstance(self.support, Part)
        mark = facet_marker if self.support.of_facets else marker
        inside = mark(self.space.mesh, self.support.entities)
        outside = self._elsewhere
        if not isinstance(outside, ufl.core.expr.Expr):
            outside = assign(fem.Function(self.space), nodal_values(self.space, outside, ELSEWHERE))
        return inside * function + (1 - inside) * outside

    def _scaled(self, block: Floats) -> Floats:
        return self._scale * self.support.restricted(block)

    @cached_property
    def _unscaled(self) -> PointwiseVariance:
        return PointwiseVariance(self._law)


def _support(space: fem.FunctionSpace, cells: ArrayLike | None, facets: ArrayLike | None) -> Whole:
    if cells is not None and facets is not None:
        raise InputError("a prior takes cells or facets, not both")
    if cells is not None:
        return Region(space, cells)
    return Whole(space) if facets is None else Surface(space, facets)


def _within(mesh: Mesh, diffusion: Floats) -> ufl.core.expr.Expr:
    """The diffusion that gives each direction in a mesh the range that it has in space."""
    if mesh.topology.dim == mesh.geometry.dim:
        return fem.Constant(mesh, diffusion)
    # Projecting the diffusion itself would give a sloping surface nearly the longest range.
    tangents, metric = ufl.Jacobian(mesh), fem.Constant(mesh, np.linalg.inv(diffusion))
    return tangents * ufl.inv(tangents.T * metric * tangents) * tangents.T


def _with_exact_zeros(space: fem.FunctionSpace, std: Floats) -> Floats:
    """Interpolating a Function leaves rounding errors, of either sign, where it is zero."""
    by_node = std.reshape(-1, space.dofmap.index_map_bs)
    largest = np.max(space.mesh.comm.allgather(by_node.max(axis=0, initial=0.0)), axis=0)
    return np.where(np.abs(by_node) < ROUNDING * largest, 0.0, by_node).ravel()


def _free(space: fem.FunctionSpace, std: Floats, stated: list[FieldValue]) -> np.ndarray:
    """The entries that are not known. `stated` are the user's std and mean."""
    comm, by_node = space.mesh.comm, std.reshape(-1, space.dofmap.index_map_bs) > 0
    if not everywhere(comm, (std >= 0).all()) or everywhere(comm, not std.any()):
        raise InputError("the prior's std must be positive, or zero only where the field is known")
    if not everywhere(comm, (by_node == by_node[:, :1]).all()):
        raise InputError("where the prior's std is zero, it must be so in every component")
    expressions = [each for each in stated if isinstance(each, ufl.core.expr.Expr)]
    jumps = any(f.ufl_element().discontinuous for x in expressions for f in extract_coefficients(x))
    if jumps and not space.ufl_element().discontinuous and not everywhere(comm, by_node.all()):
        raise InputError(
            "a continuous field cannot jump at the edge of a known zone. Give the prior the cells "
            "in which it is unknown, as cells=, and the known value as elsewhere="
        )
    return std > 0


def _checked(space: fem.FunctionSpace) -> fem.FunctionSpace:
    if not isinstance(space, fem.FunctionSpace):
        raise InputError(f"a Matérn prior needs a function space, not a {type(space).__name__}")
    element = space.ufl_element()
    if element.is_mixed or element.family_name != "P" or (element.discontinuous and element.degree):
        raise InputError(f"a Matérn prior needs a continuous Lagrange space or DG0, not {element}")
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
    rounding = 1e-10 * np.abs(matrix).max(initial=0.0)
    symmetric = matrix.shape == (dim, dim) and np.abs(matrix - matrix.T).max() <= rounding
    if not symmetric or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(
            f"the prior's anisotropy must be a symmetric positive definite {dim}×{dim} matrix"
        )
    return (matrix + matrix.T) / 2
