"""What the priors on fields share: the user's values at nodes, and random numbers by cell."""

from collections.abc import Callable

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, finite
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import owned
from oedtoolkit.fem.forms.compiling import compile_expression
from oedtoolkit.fem.mesh.entities import original_cells
from oedtoolkit.parallel.collectives import failing_together

type FieldValue = ArrayLike | ufl.core.expr.Expr | Callable[[Floats], Floats]
"""A constant, a Function, UFL, or a function of coordinates (3, n) as `interpolate` takes."""


def nodal_values(space: fem.FunctionSpace, value: FieldValue, what: str) -> Floats:
    """This rank's entries of `value` interpolated into a space. Collective."""
    function = fem.Function(space)
    with failing_together(space.mesh.comm):
        if isinstance(value, ufl.core.expr.Expr):
            function.interpolate(_interpolable(space, value, what))
        elif callable(value):
            function.interpolate(value)
        else:
            constant, shape = finite(value, what), space.value_shape
            if constant.shape not in ((), tuple(shape)):
                raise InputError(
                    f"{what} must be a constant of shape {tuple(shape)}, a Function, or a function "
                    f"of x; it has shape {constant.shape}"
                )
            column = np.broadcast_to(constant, shape).reshape(-1, 1)
            function.interpolate(lambda x: column.repeat(x.shape[1], axis=1))
        return finite(owned(function), what)


def _interpolable(
    space: fem.FunctionSpace, value: ufl.core.expr.Expr, what: str
) -> fem.Function | fem.Expression:
    if set(ufl.domain.extract_domains(value)) != {space.mesh.ufl_domain()}:
        raise InputError(f"{what} is not on the PDE's mesh: interpolate it there first")
    if value.ufl_shape != tuple(space.value_shape):
        raise InputError(f"{what} has shape {value.ufl_shape}, not {tuple(space.value_shape)}")
    if isinstance(value, fem.Function):
        return value
    return compile_expression(value, space.element.interpolation_points)


def cell_noise(mesh: Mesh, rng: np.random.Generator, width: int) -> Floats:
    """Standard normals (owned cells, width) that do not depend on how the mesh is shared."""
    cells = mesh.topology.index_map(mesh.topology.dim)
    original = original_cells(mesh)[: cells.size_local]
    return rng.standard_normal((cells.size_global, width))[original]
