"""Compiling forms and expressions, safely when processes share the cache or are killed."""

import atexit
import fcntl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations_with_replacement
from pathlib import Path
from typing import IO, Any

import ufl
from dolfinx import fem, jit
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
from oedtoolkit.core.errors import OEDError
from oedtoolkit.core.reporting import step
from oedtoolkit.fem.forms.hosts import with_one_tagging

PATIENCE_SECONDS = 900


def compile_form(form: ufl.Form) -> fem.Form:
    """A form ready to assemble. Collective on its mesh."""
    form = with_one_tagging(form)
    return _patiently(lambda options: fem.form(form, jit_comm=MPI.COMM_SELF, jit_options=options))


def compile_expression(expression: ufl.core.expr.Expr, points: Floats) -> fem.Expression:
    """An expression at points of the reference cell. Not collective."""
    # A variable's label is numbered afresh each time, which would defeat the cache.
    expression = strip_variables(expression)
    return _patiently(
        lambda options: fem.Expression(expression, points, MPI.COMM_SELF, jit_options=options)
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


def _patiently[T](build: Callable[[dict[str, Any]], T]) -> T:
    """Compile, or wait for another process that is. Short waits let us take over if it fails."""
    options = {"cache_dir": _claim_cache()[0], "timeout": 1}
    deadline = time.monotonic() + PATIENCE_SECONDS
    with step("compiling forms"):
        while True:
            try:
                return build(options)
            except TimeoutError as error:
                if time.monotonic() > deadline:
                    raise OEDError(f"another process never finished compiling. {error}") from error


@cache
def _claim_cache() -> tuple[Path, IO[str]]:
    """The cache folder, and a lock that marks it as in use while this process lives.

    A process that is killed while compiling leaves a source file that blocks its form for ever.
    Whoever finds the folder unused can safely clear those away.
    """
    folder = Path(jit.get_options()["cache_dir"]) / "oedtoolkit"
    folder.mkdir(parents=True, exist_ok=True)
    lock = (folder / "in-use").open("a+")
    atexit.register(lock.close)
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for source in folder.glob("*.c"):
            if not source.with_suffix(".c.cached").exists():
                source.unlink()
    with suppress(OSError):  # Some cluster file systems have no locks.
        fcntl.flock(lock, fcntl.LOCK_SH)
    return folder, lock
