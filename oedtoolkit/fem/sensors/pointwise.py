"""A UFL expression of a few numbers, and its derivatives in them, at many points at once.

FFCx does the arithmetic, on a private mesh that has one cell for each point.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_interval
from mpi4py import MPI
from ufl.algorithms import expand_derivatives, extract_coefficients

from oedtoolkit.core.arrays import Floats
from oedtoolkit.fem.forms.checks import switches_on
from oedtoolkit.fem.forms.compiling import compile_expression

type Expr = ufl.core.expr.Expr


class Pointwise:
    """f(t), where t lists the entries of the `varying` terminals. Not collective.

    Args:
        expression: With its derivatives already applied to terminals.
        varying: The terminals whose entries make up t, (points, inputs).
        known: Every other terminal's entries, (points, entries).
        count: The number of points.
    """

    def __init__(
        self, expression: Expr, varying: Sequence[Expr], known: dict[Expr, Floats], count: int
    ) -> None:
        self._mesh = create_unit_interval(MPI.COMM_SELF, count)
        self._cells = np.arange(count, dtype=np.int32)
        self.outputs = math.prod(expression.ufl_shape)
        self._inputs = self._holder(sum(math.prod(terminal.ufl_shape) for terminal in varying))
        self._variable = ufl.variable(self._inputs)
        mapping = _substitutions(varying, self._variable)
        if known:
            self._known = self._holder(sum(values.shape[1] for values in known.values()))
            mapping |= _substitutions(list(known), self._known)
            self.change_known(known)
        replaced = ufl.replace(expression, mapping)
        entries = [
            replaced[index] if index else replaced for index in np.ndindex(replaced.ufl_shape)
        ]
        self._function = ufl.as_vector(entries)
        self._slope = expand_derivatives(ufl.diff(self._function, self._variable))
        nonlinear = self._inputs in extract_coefficients(self._slope)
        self.linear = not (nonlinear or switches_on(self._function, self._inputs))
        self._compiled: dict[Expr, fem.Expression] = {}

    def change_known(self, known: dict[Expr, Floats]) -> None:
        """Give the same terminals other values."""
        self._fill(self._known, np.hstack(list(known.values())))

    def value(self, inputs: Floats) -> Floats:
        """f, (points, outputs)."""
        return self._evaluate(self._function, inputs)

    def jacobian(self, inputs: Floats) -> Floats:
        """∂f/∂t, (points, outputs, inputs)."""
        return self._evaluate(self._slope, inputs)

    def hessian(self, inputs: Floats, weights: Floats) -> Floats:
        """∂²(w·f)/∂t², (points, inputs, inputs), for weights (points, outputs)."""
        holder, curvature = self._curvature
        self._fill(holder, weights)
        return self._evaluate(curvature, inputs)

    @cached_property
    def _curvature(self) -> tuple[fem.Function, Expr]:
        weights = self._holder(self.outputs)
        slope = ufl.diff(ufl.dot(weights, self._function), self._variable)
        return weights, expand_derivatives(ufl.diff(slope, self._variable))

    def _holder(self, width: int) -> fem.Function:
        return fem.Function(fem.functionspace(self._mesh, ("DG", 0, (width,))))

    def _fill(self, holder: fem.Function, values: Floats) -> fem.Function:
        holder.x.array.reshape(values.shape)[holder.function_space.dofmap.list[:, 0]] = values
        return holder

    def _evaluate(self, expression: Expr, inputs: Floats) -> Floats:
        if expression not in self._compiled:
            # dolfinx cannot evaluate an expression that refers to no mesh, so add a zero that does.
            zero = self._holder(1)[0] * ufl.as_tensor(np.ones(expression.ufl_shape).tolist())
            self._compiled[expression] = compile_expression(expression + zero, np.array([[0.5]]))
        self._fill(self._inputs, inputs)
        return self._compiled[expression].eval(self._mesh, self._cells)[:, 0]


def _substitutions(terminals: Sequence[Expr], vector: Expr) -> dict[Expr, Expr]:
    """Consecutive entries of `vector`, arranged in each terminal's shape."""
    entries = (vector[index] for index in range(vector.ufl_shape[0]))

    def shaped(shape: tuple[int, ...]) -> Expr:
        return (
            ufl.as_tensor([shaped(shape[1:]) for _ in range(shape[0])]) if shape else next(entries)
        )

    return {terminal: shaped(terminal.ufl_shape) for terminal in terminals}
