"""What the priors on fields share: the user's values at nodes, and random numbers by cell."""

import math
from collections.abc import Callable
from typing import Any

import basix
import numpy as np
import ufl
from dolfinx import fem, la
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, Indices, finite
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import assign, owned
from oedtoolkit.fem.forms.compiling import compile_expression
from oedtoolkit.fem.mesh.entities import original_cells
from oedtoolkit.parallel.collectives import failing_together

type FieldValue = ArrayLike | ufl.core.expr.Expr | Callable[[Floats], Floats]
"""A constant, a Function, UFL, or a function of coordinates (3, n) as `interpolate` takes."""

# Every rank draws the random numbers of all cells, but holds those of only so many others.
CELLS_AT_A_TIME = 2**19


def nodal_values(space: fem.FunctionSpace, value: FieldValue, what: str) -> Floats:
    """This rank's entries of `value` interpolated into a space. Collective."""
    function = fem.Function(space)
    with failing_together(space.mesh.comm):
        if isinstance(value, ufl.core.expr.Expr):
            _check_expression(space, value, what)
        elif not callable(value):
            value, shape = finite(value, what), tuple(space.value_shape)
            if value.shape not in ((), shape):
                raise InputError(
                    f"{what} must be a constant of shape {shape}, a Function, or a function "
                    f"of x; it has shape {value.shape}"
                )
            value = np.broadcast_to(value, shape).ravel()
        _interpolate(function, value)
        return finite(owned(function), what)


def _interpolate(function: fem.Function, value: Any) -> None:
    space = function.function_space
    if space.ufl_element().is_mixed and not isinstance(value, fem.Function):
        # dolfinx interpolates into a mixed space one field at a time.
        first = 0
        for number in range(space.num_sub_spaces):
            shape = tuple(space.sub(number).value_shape)
            _interpolate(function.sub(number), _entries(value, first, shape))
            first += math.prod(shape)
    elif isinstance(value, np.ndarray):
        function.interpolate(lambda x: value[:, None].repeat(x.shape[1], axis=1))
    elif isinstance(value, fem.Function) or not isinstance(value, ufl.core.expr.Expr):
        function.interpolate(value)
    else:
        # An entry that is a plain number has no mesh until it is given one.
        if not ufl.domain.extract_domains(value):
            value += fem.Constant(space.mesh, np.zeros(value.ufl_shape))
        function.interpolate(compile_expression(value, space.element.interpolation_points))


def _entries(value: Any, first: int, shape: tuple[int, ...]) -> Any:
    """One field's, from a value for a whole mixed space."""
    own = slice(first, first + math.prod(shape))
    if isinstance(value, ufl.core.expr.Expr):
        listed = np.array([value[n] for n in range(len(value))], dtype=object)[own].reshape(shape)
        return ufl.as_tensor(listed.tolist()) if shape else listed.item()
    return (lambda x: np.asarray(value(x))[own]) if callable(value) else value[own]


def _check_expression(space: fem.FunctionSpace, value: ufl.core.expr.Expr, what: str) -> None:
    if set(ufl.domain.extract_domains(value)) != {space.mesh.ufl_domain()}:
        raise InputError(f"{what} is not on the PDE's mesh: interpolate it there first")
    if value.ufl_shape != tuple(space.value_shape):
        raise InputError(f"{what} has shape {value.ufl_shape}, not {tuple(space.value_shape)}")


def cell_noise(mesh: Mesh, rng: np.random.Generator, width: int) -> Floats:
    """Standard normals (owned cells, width) that do not depend on how the mesh is shared."""
    cells = mesh.topology.index_map(mesh.topology.dim)
    original = original_cells(mesh)[: cells.size_local]
    if cells.size_global <= CELLS_AT_A_TIME:
        return rng.standard_normal((cells.size_global, width))[original]
    normals, order = np.empty((len(original), width)), np.argsort(original)
    starts = range(0, cells.size_global, CELLS_AT_A_TIME)
    shares = np.split(order, np.searchsorted(original[order], starts[1:]))
    for start, mine in zip(starts, shares, strict=True):
        count = min(CELLS_AT_A_TIME, cells.size_global - start)
        normals[mine] = rng.standard_normal((count, width))[original[mine] - start]
    return normals


def marker(mesh: Mesh, cells: Indices) -> fem.Function:
    """A DG0 Function that is 1 in the cells that any rank lists, and 0 in the rest. Collective."""
    function = fem.Function(fem.functionspace(mesh, ("DG", 0)))
    function.x.array[function.function_space.dofmap.list[cells, 0]] = 1.0
    function.x.scatter_reverse(la.InsertMode.add)
    return assign(function, owned(function).clip(max=1))


def facet_marker(mesh: Mesh, facets: Indices) -> ufl.core.expr.Expr:
    """For integrals over facets: 1 on those that any rank lists, and 0 on the rest. Collective."""
    topology, normals = mesh.topology, basix.cell.facet_outward_normals(mesh.basix_cell())
    topology.create_connectivity(topology.dim, topology.dim - 1)
    listed = la.vector(topology.index_map(topology.dim - 1))
    listed.array[facets] = 1.0
    listed.scatter_reverse(la.InsertMode.add)
    listed.scatter_forward()
    # Each cell holds a mark for each of its facets, and the normal tells which one is meant.
    marks = fem.Function(fem.functionspace(mesh, ("DG", 0, (len(normals),))))
    of_cells = topology.connectivity(topology.dim, topology.dim - 1).array.reshape(-1, len(normals))
    by_cell = marks.x.array.reshape(of_cells.shape)
    by_cell[marks.function_space.dofmap.list[:, 0]] = listed.array[of_cells] > 0
    cosines = ufl.as_matrix(normals.tolist()) * ufl.classes.ReferenceNormal(mesh)
    return sum(ufl.conditional(cosines[n] > 0.99, marks[n], 0.0) for n in range(len(normals)))
