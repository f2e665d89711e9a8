"""Compiling forms and expressions, and the derivatives of forms."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import ufl
from dolfinx import default_scalar_type, fem
from mpi4py import MPI
from ufl.algorithms import (
    compute_form_data,
    expand_derivatives,
    extract_coefficients,
    strip_variables,
)
from ufl.algorithms.analysis import extract_type
from ufl.classes import Grad, Zero

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.reporting import step
from oedtoolkit.fem.forms.cache import cached
from oedtoolkit.fem.forms.hosts import with_one_tagging


def compile_form(form: ufl.Form) -> fem.Form:
    """A form ready to assemble. Collective on its mesh."""
    form = with_one_tagging(form)
    with step("compiling forms"):
        return fem.form(form, jit_comm=MPI.COMM_SELF, jit_options=cached(form))


def compile_expression(expression: ufl.core.expr.Expr, points: Floats) -> fem.Expression:
    """An expression at points of the reference cell. Not collective."""
    # A variable's label is numbered afresh each time, which would defeat the cache.
    expression = strip_variables(expression)
    with step("compiling forms"):
        options = cached((expression, points))
        return fem.Expression(
            expression, points, MPI.COMM_SELF, jit_options=options, dtype=default_scalar_type
        )


def differentiate(form: ufl.Form, function: fem.Function) -> ufl.Form:
    """The derivative of a form, which is `empty()` if it is zero."""
    return form if form.empty() else expand_derivatives(ufl.derivative(form, function))


def second_derivatives(
    form: ufl.Form, functions: Sequence[fem.Function], adjoint: fem.Function
) -> list[tuple[int, int, ufl.Form]]:
    """The non-zero upper blocks of the Hessian of a residual that is tested with `adjoint`."""
    lagrangian, blocks = ufl.action(form, adjoint), []
    for (row, first), (column, second) in combinations_with_replacement(enumerate(functions), 2):
        if not (block := differentiate(differentiate(lagrangian, first), second)).empty():
            blocks.append((row, column, block))
    return blocks


def with_zeros(form: ufl.Form, functions: Sequence[fem.Function]) -> ufl.Form:
    """What is left of a form where some functions are zero."""
    form = expand_derivatives(form)
    # UFL cannot take the gradient of a bare zero, so gradients are replaced whole.
    nodes = [x for x in extract_type(form, Grad) if set(extract_coefficients(x)) & set(functions)]
    return ufl.replace(form, {each: Zero(each.ufl_shape) for each in [*functions, *nodes]})


def with_fixed_quadrature(form: ufl.Form) -> ufl.Form:
    """The form with the degrees that FFCx would choose written into it.

    Otherwise FFCx picks another degree for each derivative, which is then not the exact derivative
    of the discrete form.
    """
    degrees: dict[str, int] = {}
    for data in compute_form_data(form, do_apply_integral_scaling=True).integral_data:
        for integral in data.integrals:
            if "quadrature_degree" not in integral.metadata():
                estimate = integral.metadata()["estimated_polynomial_degree"]
                degrees[data.integral_type] = max(degrees.get(data.integral_type, 0), estimate)
    return ufl.Form(
        [
            integral.reconstruct(
                metadata={"quadrature_degree": degrees.get(integral.integral_type(), 0)}
                | integral.metadata()
            )
            for integral in form.integrals()
        ]
    )
