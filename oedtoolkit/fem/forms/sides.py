"""The two sides of an inner facet.

Which side UFL calls "+" depends on how the cells are numbered, and so on the number of ranks.
"""

from itertools import product
from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from ufl.algorithms import expand_derivatives
from ufl.algorithms.analysis import has_type
from ufl.algorithms.map_integrands import map_integrand_dags
from ufl.classes import Expr, Restricted
from ufl.corealg.map_dag import map_expr_dag
from ufl.corealg.multifunction import MultiFunction

from oedtoolkit.core.errors import InputError
from oedtoolkit.fem.forms.assembly import Vector, assign, owned_size
from oedtoolkit.parallel.collectives import everywhere

# `on_side` takes a relative difference below this for rounding, which must not choose a side.
TIE = 1e-10
# Swapping the sides may change an integral by this share of its size.
TOLERANCE = 1e-7
# The relative change to one side that measures the size of terms which cancel, as in a jump.
NUDGE = 2.0**-10
# A form may be undefined on some values, as ln(u) is, or act only on some, so several are tried.
RANGES = ((0.1, 0.9), (-1.0, 1.0), (1.0, 1000.0))


def on_side(expression: Expr, where: Any) -> Expr:
    """An expression's value on a named side of inner facets, for an integral over `dS`.

    Args:
        expression: UFL with no "+" or "-" in it. A `FacetNormal` in it points out of that side.
        where: A vector, in numbers or UFL, that points into the side. Or a scalar that is greater
            on that side, such as a DG0 function that marks a region.
    """
    try:
        expression = ufl.as_ufl(expression)
        where = where if isinstance(where, Expr) else ufl.as_vector(list(where))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"on_side takes a UFL expression, then a direction or a UFL scalar: {error}"
        ) from error
    if has_type(expression, Restricted) or has_type(where, Restricted):
        raise InputError('on_side chooses the side itself: leave out "+", "-", avg and jump')
    domains = ufl.domain.extract_domains(expression)
    if not domains:  # A plain number is the same on both sides.
        return expression
    normal = ufl.FacetNormal(domains[0])
    if where.ufl_shape == normal.ufl_shape:
        height, size = -ufl.dot(where, normal), ufl.sqrt(ufl.dot(where, where))
    elif where.ufl_shape == ():
        height, size = where, abs(where)
    else:
        raise InputError(
            f"on_side needs a scalar or a direction of {len(normal)} entries, not a value of "
            f"shape {where.ufl_shape}"
        )
    # A tie gives "+", so that `check_sides` refuses the form if the choice matters.
    minus = ufl.conditional(ufl.gt(height("-") - height("+"), TIE * ufl.avg(size)), 1.0, 0.0)
    # FFCx cannot compile a conditional whose branches have different sides' test functions.
    return minus * expression("-") + (1 - minus) * expression("+")


def with_sides(form: ufl.Form, functions: list[fem.Function]) -> ufl.Form:
    """The form with "+" on each of `functions` that a dS integral uses without a side.

    UFL allows that for a continuous function, but then cannot compile the form's derivative.
    """
    if not form.integrals_by_type("interior_facet"):
        return form
    rule = _DefaultSide(functions)
    return map_integrand_dags(rule, expand_derivatives(form), only_integral_type=["interior_facet"])


def check_sides(form: ufl.Form, functions: list[fem.Function], what: str) -> None:
    """Refuse a form whose value depends on which side of a facet is "+". Collective.

    The sides are swapped, and the integrals compared cell by cell, at random values of the test
    function and of `functions`: the state, then the unknowns.
    """
    inner = form.integrals_by_type("interior_facet")
    if not inner:
        return
    mesh = functions[0].function_space.mesh
    random = {f: fem.Function(f.ufl_function_space()) for f in [*functions, *form.arguments()]}
    integrals = ufl.replace(ufl.Form(inner), random).integrals()
    by_cell = ufl.avg(ufl.TestFunction(fem.functionspace(mesh, ("DG", 0))))
    changes, sizes = [], []
    for integral in integrals:
        given = integral.integrand()
        swapped, nudged = (map_expr_dag(_Sides(swap), given) for swap in (True, False))
        size = abs(given) + abs(nudged - given) / NUDGE
        changes.append(integral.reconstruct((given - swapped) * by_cell))
        sizes.append(integral.reconstruct(size * by_cell))
    change, size = Vector(ufl.Form(changes)), Vector(ufl.Form(sizes))
    rng = np.random.default_rng(mesh.comm.rank)
    # A mixed space's equations have different units, so each is tested alone.
    parts = _parts(form.arguments()[0].ufl_function_space()) if form.arguments() else [None]
    for of_state, of_others, part in product(RANGES, RANGES, parts):
        for source, function in random.items():
            count = owned_size(function.function_space)
            low, high = of_state if source is functions[0] else of_others
            values = rng.uniform(low, high, count)
            if isinstance(source, ufl.Argument):
                values *= np.isin(np.arange(count), part)
            assign(function, values)
        differs = np.abs(change.assemble()) > TOLERANCE * size.assemble()
        if not everywhere(mesh.comm, not differs.any()):
            raise InputError(
                f'{what} has an integral over dS that changes when "+" and "-" are swapped, and '
                'which side is "+" depends on how the mesh is numbered and shared among ranks. '
                "Use ufl.avg or ufl.jump, or name the side with oed.on_side(expression, where): "
                "`where` is a direction that points into that side at every facet, or a marker "
                "that is greater there"
            )


def _parts(space: fem.FunctionSpace) -> list[np.ndarray]:
    """The entries of each field of a mixed space, or all the entries of another."""
    if not space.ufl_element().is_mixed:
        return [np.arange(owned_size(space))]
    return [space.sub(n).dofmap.list for n in range(space.num_sub_spaces)]


class _DefaultSide(MultiFunction):
    """Puts "+" on the given functions, except inside a part that has a side already."""

    expr = MultiFunction.reuse_if_untouched

    def __init__(self, functions: list[fem.Function]) -> None:
        super().__init__()
        self._functions = set(functions)

    def restricted(self, node: Restricted) -> Expr:
        return node

    def coefficient(self, node: ufl.Coefficient) -> Expr:
        return node("+") if node in self._functions else node


class _Sides(MultiFunction):
    """Swaps "+" and "-" in an expression, or else makes its "+" values slightly larger."""

    expr = MultiFunction.reuse_if_untouched

    def __init__(self, swap: bool) -> None:
        super().__init__()
        self._swap = swap

    def restricted(self, node: Restricted, operand: Expr) -> Expr:
        if self._swap:
            return operand("-" if node.side() == "+" else "+")
        return (1 + NUDGE) * node if node.side() == "+" else node
