"""Any UFL expression of the state and the unknowns at fixed points, with exact derivatives."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse
from ufl.algorithms import expand_derivatives, extract_arguments, extract_coefficients
from ufl.algorithms.analysis import has_type
from ufl.classes import (
    Coefficient,
    Constant,
    GeometricFacetQuantity,
    GeometricQuantity,
    Grad,
    Restricted,
)

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.forms.clock import Clock
from oedtoolkit.fem.mesh.locating import Located
from oedtoolkit.fem.sensors.pointwise import Pointwise
from oedtoolkit.fem.sensors.sampling import sampled_values, sampling_matrix
from oedtoolkit.parallel.collectives import summed

type Expr = ufl.core.expr.Expr


def as_expression(value: object, what: str) -> Expr:
    """What a user's function returned, as UFL that has a value at a point inside a cell."""
    try:
        expression = ufl.as_tensor(value) if isinstance(value, list | tuple) else ufl.as_ufl(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a UFL expression: {error}") from error
    if not isinstance(expression, ufl.core.expr.Expr) or extract_arguments(expression):
        raise InputError(f"{what} must be a UFL expression, with no measure or test function")
    if has_type(expression, GeometricFacetQuantity) or has_type(expression, Restricted):
        raise InputError(f"{what} cannot use a facet's normal or side: give `directions` instead")
    return expression


class PointValues:
    """W f(T w), where w lists this rank's entries of `functions`. Collective.

    T samples the functions and their derivatives at the points, f is the expression, and W takes
    weighted sums over points. Results are flat, ordered by sum, and the same on every rank. Other
    Functions and Constants are frozen at their current values.

    Args:
        expression: Of any shape.
        functions: The functions with respect to which derivatives are taken.
        located: The points.
        sums: W, (sums, points). By default, each point alone.
        by_point: Constants in the expression that take a value per point, (points, entries).
        clock: If there is one, the Constants that it drives are not frozen.

    Attributes:
        varies: Whether it depends on any of the functions.
        linear: Whether it is affine in them.
        timed: Whether it depends on the clock.
        lasting: Whether it can be cached: it froze no value that the user might change later.
    """

    def __init__(
        self,
        expression: Expr,
        functions: Sequence[fem.Function],
        located: Located,
        sums: sparse.sparray | None = None,
        by_point: Mapping[fem.Constant, Floats] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._comm, self._count = located.mesh.comm, len(located.hosts)
        self.expression = expression = expand_derivatives(expression)
        varying, known = {}, {}
        for terminal in dict.fromkeys(_terminals(expression)):
            if sources := set(extract_coefficients(terminal)).intersection(functions):
                varying[terminal] = sources.pop()
            elif isinstance(terminal, Constant):
                value = (by_point or {}).get(terminal, np.ravel(terminal.value))
                known[terminal] = np.broadcast_to(value, (self._count, value.shape[-1]))
            else:
                known[terminal] = sampled_values(terminal, located)
        self._known, self._driven = (
            known,
            [x for x in known if clock is not None and clock.drives(x)],
        )
        self.varies, self.timed = bool(varying), bool(self._driven)
        self.lasting = set(known) <= set(by_point or ())
        # `Pointwise` needs at least one input, even if the expression depends on none.
        varying = varying or {functions[-1]: functions[-1]}
        self._pointwise = Pointwise(expression, list(varying), known, self._count)
        self._sampling = _point_major(varying, functions, located)
        sums = sparse.eye_array(self._count) if sums is None else sums
        self._sums = sparse.kron(sums, sparse.eye_array(self._pointwise.outputs), format="csr")
        self.size: int = self._sums.shape[0]
        self._affine: tuple[sparse.csr_array, Floats] | None = None
        self.linear = self._pointwise.linear
        if self.linear and not self.timed:
            origin = np.zeros(self._sampling.shape[1])
            self._affine = self.jacobian(origin), self.values(origin)

    def values(self, w: Floats) -> Floats:
        """The values, (size,)."""
        if self._affine:
            return summed(self._comm, self._affine[0] @ w) + self._affine[1]
        return self._sums @ self._pointwise.value(self._inputs(w)).ravel()

    def jacobian(self, w: Floats) -> sparse.csr_array:
        """This rank's columns of the derivative, (size, len(w))."""
        if self._affine:
            return self._affine[0]
        slopes = _block_diagonal(self._pointwise.jacobian(self._inputs(w)))
        return sparse.csr_array(self._sums @ slopes @ self._sampling)

    def curvature(self, w: Floats, weights: Floats) -> Callable[[Floats], Floats | float]:
        """The action of the Hessian of weights·values on a direction in w, or a block of them."""
        if self.linear:
            return lambda block: 0.0
        by_point = (weights @ self._sums).reshape(self._count, -1)
        hessians = _block_diagonal(self._pointwise.hessian(self._inputs(w), by_point))
        sampling = self._sampling
        return lambda block: (hessians @ summed(self._comm, sampling @ block.T)).T @ sampling

    def _inputs(self, w: Floats) -> Floats:
        if self.timed:
            self._known |= {x: np.tile(np.ravel(x.value), (self._count, 1)) for x in self._driven}
            self._pointwise.change_known(self._known)
        return summed(self._comm, self._sampling @ w).reshape(self._count, -1)


def _terminals(expression: Expr) -> Iterator[Expr]:
    """The functions, gradients of functions, constants and geometry in an expression."""
    pending, seen = [expression], set()
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if isinstance(node, Grad | Coefficient | Constant | GeometricQuantity):
                yield node
            else:
                pending.extend(node.ufl_operands)


def _point_major(
    varying: Mapping[Expr, fem.Function], functions: Sequence[fem.Function], located: Located
) -> sparse.csr_array:
    """T, with all of a point's inputs in consecutive rows."""
    count, bands, owners = len(located.hosts), [], []
    for terminal, source in varying.items():
        entries = math.prod(terminal.ufl_shape)
        band = [
            sampling_matrix(terminal, source, located)
            if function is source
            else sparse.csr_array((count * entries, owned_size(function.function_space)))
            for function in functions
        ]
        bands.append(sparse.hstack(band, format="csr"))
        owners.append(np.arange(count).repeat(entries))
    return sparse.vstack(bands, format="csr")[np.argsort(np.concatenate(owners), kind="stable")]


def _block_diagonal(blocks: Floats) -> sparse.csr_array:
    count = len(blocks)
    layout = (np.ascontiguousarray(blocks), np.arange(count), np.arange(count + 1))
    return sparse.bsr_array(layout).tocsr()
