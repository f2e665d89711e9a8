"""Zero-mean Gaussian fields that solve an elliptic equation whose source is white noise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import basix
import basix.ufl
import numpy as np
import ufl
from dolfinx import fem

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key
from oedtoolkit.fem.forms.assembly import Matrix, Vector, assign, owned_size
from oedtoolkit.fem.forms.fields import cell_noise
from oedtoolkit.fem.forms.linear_solver import LinearSolver
from oedtoolkit.fem.priors.variances.methods import Variances
from oedtoolkit.parallel.collectives import summed

type Expr = ufl.core.expr.Expr

# The Robin coefficient √(γδ)/1.42 keeps the variance nearly level up to the boundary.
ROBIN_DIVISOR = 1.42
# A cell's response to its own source is about h² over this. Any value converges. With this one, the
# correlation at the range is right even on coarse meshes, in one to three dimensions.
WITHIN_CELL = 3.25


class Coefficients(NamedTuple):
    """Those of the operator `reaction` − ∇·(`diffusion` ∇), and of its Robin condition.

    `in_space` is the diffusion (d, d) before it is confined to a surface.
    """

    diffusion: Expr
    reaction: float
    robin: Expr
    in_space: Floats

    def form(self, space: fem.FunctionSpace, dx: ufl.Measure) -> ufl.Form:
        """The operator on a continuous space."""
        trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
        mass = ufl.inner(trial, test)
        stiffness = ufl.inner(ufl.dot(ufl.grad(trial), self.diffusion), ufl.grad(test))
        inside = stiffness + fem.Constant(space.mesh, float(self.reaction)) * mass
        return inside * dx + self.robin / ROBIN_DIVISOR * mass * ufl.ds(space.mesh)


class Elliptic(ABC):
    """The covariance C = A⁻¹MA⁻¹, for an operator A and a mass matrix M. Collective.

    Entries that are not `free` take no part. Blocks must be zero there.

    Attributes:
        nodes: The continuous space in which the equation is solved.
    """

    nodes: fem.FunctionSpace

    def __init__(self, space: fem.FunctionSpace, operator: Coefficients, free: np.ndarray) -> None:
        self.space, self.comm, self.free = space, space.mesh.comm, free
        self._coefficients = operator

    def covariance(self, block: Floats) -> Floats:
        return self._smoothed(self._weighed(self._smoothed(block)))

    def gram(self, block: Floats) -> Floats:
        smoothed = self._smoothed(block)
        return summed(self.comm, smoothed @ self._weighed(smoothed).T)

    def deviations(self, keys: Sequence[Key], name: str) -> Floats:
        loads = np.empty((len(keys), len(self.free)))
        for load, key in zip(loads, keys, strict=True):
            load[:] = self._load(key.generator(name))
        return self._smoothed(self.free * loads)

    def places(self) -> Floats:
        """Those of this rank's entries, in coordinates in which the field is isotropic."""
        nodes = self.space.tabulate_dof_coordinates()[:, : self.space.mesh.geometry.dim]
        points = nodes.repeat(self.space.dofmap.index_map_bs, axis=0)[: len(self.free)]
        return points @ np.linalg.cholesky(np.linalg.inv(self._coefficients.in_space))

    def features(self) -> list[Floats]:
        """What kriging should know of the entries, besides their surroundings."""
        return []

    @abstractmethod
    def precision(self, block: Floats) -> Floats: ...

    @abstractmethod
    def methods(self) -> Variances:
        """The ways to find its variance. They hold copies of the matrices, and so are not kept."""

    @abstractmethod
    def variance(self, diagonals: Floats) -> Floats:
        """The diagonal of C, from the `diagonals` of its methods."""

    @abstractmethod
    def _smoothed(self, block: Floats) -> Floats:
        """A⁻¹ applied."""

    @abstractmethod
    def _weighed(self, block: Floats) -> Floats:
        """M applied."""

    @abstractmethod
    def _load(self, rng: np.random.Generator) -> Floats:
        """A draw from N(0, M)."""


class OnNodes(Elliptic):
    """In a continuous Lagrange space."""

    def __init__(self, space: fem.FunctionSpace, operator: Coefficients, free: np.ndarray) -> None:
        super().__init__(space, operator, free)
        self.nodes = space
        mesh, degree = space.mesh, 2 * space.ufl_element().embedded_superdegree
        points, weights = basix.make_quadrature(
            mesh.basix_cell(), degree, basix.QuadratureType.gauss_jacobi
        )
        rule = {"quadrature_points": points, "quadrature_weights": weights}
        dx = ufl.dx(mesh, metadata={"quadrature_rule": "custom", **rule})
        trial, test = ufl.TrialFunction(space), ufl.TestFunction(space)
        known = assign(fem.Function(space), ~free)
        held = [fem.dirichletbc(known, _blocks(known))]
        self._mass = Matrix(ufl.inner(trial, test) * dx, held).assemble()
        self._operator = Matrix(operator.form(space, dx), held).assemble()
        self._solver = _factorised(self._operator, space)

        # A draw needs a right-hand side of covariance M. Integrating independent normals, placed at
        # M's own quadrature points, gives one without factorising M.
        element = basix.ufl.quadrature_element(
            mesh.basix_cell(), tuple(space.value_shape), points=points, weights=weights
        )
        self._white = fem.Function(fem.functionspace(mesh, element))
        self._white_scale = np.repeat(weights**-0.5, math.prod(space.value_shape))
        volume = abs(ufl.JacobianDeterminant(mesh))
        self._source = Vector(ufl.inner(self._white, test) / ufl.sqrt(volume) * dx)

    def precision(self, block: Floats) -> Floats:
        return self._operator.apply(self._mass_solver.solve(self._operator.apply(block)))

    def methods(self) -> Variances:
        _, reaction, _, in_space = self._coefficients
        return Variances(self.space, self._solver, self._mass, reaction, in_space, self.free)

    def variance(self, diagonals: Floats) -> Floats:
        return np.where(self.free, diagonals[1], 1.0)

    def _smoothed(self, block: Floats) -> Floats:
        return self._solver.solve(block)

    def _weighed(self, block: Floats) -> Floats:
        return self._mass.apply(block)

    def _load(self, rng: np.random.Generator) -> Floats:
        dofmap = self._white.function_space.dofmap
        normals = cell_noise(self.space.mesh, rng, len(self._white_scale))
        scaled = (normals * self._white_scale).reshape(-1, dofmap.index_map_bs)
        by_point = self._white.x.array.reshape(-1, dofmap.index_map_bs)
        by_point[dofmap.list[: len(normals)].ravel()] = scaled
        return self._source.assemble()

    @cached_property
    def _mass_solver(self) -> LinearSolver:
        return _factorised(self._mass, self.space)


class OnCells(Elliptic):
    """With one value in each cell.

    The equation is solved with linear elements, whose matrix is S, and E reads that solution at the
    cells' centres. A diagonal Λ adds each cell's response to its own source, which those elements
    miss, and gives C its full rank: A⁻¹ = Λ + E S⁻¹ Eᵀ. Unlike differences between neighbouring
    cells, this converges on cells of any shape.
    """

    def __init__(self, space: fem.FunctionSpace, operator: Coefficients, free: np.ndarray) -> None:
        super().__init__(space, operator, free)
        mesh, shape = space.mesh, tuple(space.value_shape)
        self.nodes = nodes = fem.functionspace(mesh, ("Lagrange", 1, shape))
        trial, test = ufl.TrialFunction(nodes), ufl.TestFunction(nodes)
        by_cell = ufl.TestFunction(space)
        middle = basix.geometry(mesh.basix_cell()).mean(axis=0, keepdims=True)
        size = np.array([basix.cell.volume(mesh.basix_cell())])
        rule = {
            "quadrature_rule": "custom",
            "quadrature_points": middle,
            "quadrature_weights": size,
        }
        centres = ufl.dx(mesh, metadata=rule)
        mask = assign(fem.Function(space), free)[(0,) * len(shape)]
        mass = Matrix(ufl.inner(ufl.TrialFunction(space), by_cell) * centres)
        self._volumes = mass.assemble().diagonal()
        # M E, which integrates a function on the nodes over each cell.
        self._integrals = Matrix(mask * ufl.inner(trial, by_cell) * centres).assemble()
        inverse = ufl.JacobianInverse(mesh)
        stiff = operator.reaction + WITHIN_CELL * ufl.inner(inverse * operator.diffusion, inverse)
        ones = fem.Constant(mesh, np.ones(shape))
        self._own = 1 / Vector(stiff * ufl.inner(ones, by_cell) * centres).assemble()
        form = operator.form(nodes, ufl.dx(mesh, degree=2))
        self._lumped = mask * ufl.inner(trial, test) * centres
        self._stiffened = form + stiff * mask * ufl.inner(trial, test) * centres
        self._solver = _factorised(Matrix(form).assemble(), nodes)

    def precision(self, block: Floats) -> Floats:
        return self._roughened(self._roughened(block) / self._volumes)

    def methods(self) -> Variances:
        _, reaction, _, in_space = self._coefficients
        mass, free = Matrix(self._lumped).assemble(), np.full(owned_size(self.nodes), True)
        return Variances(self.nodes, self._solver, mass, reaction, in_space, free, self._integrals)

    def features(self) -> list[Floats]:
        # A cell's response to its own source tells of its size and shape.
        return [0.3 * np.log(self._own), 0.3 * np.log(self._volumes)]

    def variance(self, diagonals: Floats) -> Floats:
        once, twice = diagonals / self._volumes**2
        return self._own * self._volumes * (self._own + 2 * once) + twice

    def _smoothed(self, block: Floats) -> Floats:
        return self._own * block + self._through(self._solver, block)

    def _roughened(self, block: Floats) -> Floats:
        """A applied, by Woodbury's identity."""
        return (block - self._through(self._stiffened_solver, block / self._own)) / self._own

    def _through(self, solver: LinearSolver, block: Floats) -> Floats:
        """E S⁻¹ Eᵀ applied, for the solver's matrix S."""
        on_nodes = solver.solve(self._integrals.apply_transpose(block / self._volumes))
        return self._integrals.apply(on_nodes) / self._volumes

    def _weighed(self, block: Floats) -> Floats:
        return self._volumes * block

    def _load(self, rng: np.random.Generator) -> Floats:
        by_cell = cell_noise(self.space.mesh, rng, self.space.dofmap.index_map_bs)
        normals = np.empty_like(by_cell)
        normals[self.space.dofmap.list[: len(by_cell), 0]] = by_cell
        return normals.ravel() * np.sqrt(self._volumes)

    @cached_property
    def _stiffened_solver(self) -> LinearSolver:
        """For S + EᵀΛ⁻¹E."""
        return _factorised(Matrix(self._stiffened).assemble(), self.nodes)


def _blocks(marker: fem.Function) -> np.ndarray:
    """The nodes, ghosts included, at which a function is not zero."""
    by_node = marker.x.array.reshape(-1, marker.function_space.dofmap.index_map_bs)
    return np.flatnonzero(by_node.any(axis=1)).astype(np.int32)


def _factorised(matrix: Matrix, space: fem.FunctionSpace) -> LinearSolver:
    solver = LinearSolver(matrix, space, {})
    solver.refresh()
    return solver
