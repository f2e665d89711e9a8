"""Point sources, point loads and values at points, as forms.

Each is an integral over the cells that hold the points, with a quadrature rule that picks the
points out. So it is differentiated and assembled like any other term.
"""

from dataclasses import replace
from typing import Any

import basix
import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import Mesh
from numpy.typing import ArrayLike
from ufl import classes
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives
from ufl.algorithms.analysis import extract_type, has_type
from ufl.algorithms.apply_algebra_lowering import apply_algebra_lowering

from oedtoolkit.core.arrays import Floats, finite
from oedtoolkit.core.errors import InputError, warn
from oedtoolkit.core.geometry.snapping import describe_moves
from oedtoolkit.core.sites import Sites
from oedtoolkit.fem.forms.checks import holds_ufl
from oedtoolkit.fem.forms.groups import cell_count, grouped_space
from oedtoolkit.fem.forms.hosts import Hosts, PointWeights
from oedtoolkit.fem.mesh.locating import Located, Locator
from oedtoolkit.fem.sensors.instruments import on_mesh
from oedtoolkit.parallel.collectives import summed

type Expr = ufl.core.expr.Expr

# These make polynomials of polynomials.
POLYNOMIAL = (
    classes.Sum,
    classes.Product,
    classes.Indexed,
    classes.IndexSum,
    classes.ComponentTensor,
    classes.ListTensor,
    classes.Conj,
    classes.Variable,
)
# Interpolation of a higher degree would need too many nodes.
HIGHEST_DEGREE = 6


def at_points(expression: Any, points: ArrayLike | Sites, weights: Any = None) -> ufl.Form:
    """The sum over points xᵢ of weightsᵢ · expression(xᵢ), as a form. Collective on the mesh.

    With the test function it is a source, as in `flow * dx - at_points(p, wells, rates)`. Without
    it, it is a forecast, as in `at_points(u, (0.3, 0.4))`.

    Args:
        expression: UFL in the state, the unknowns, the test function and the time.
        points: Coordinates, (n, dim) or (dim,), or `Sites`. They are found as sensors are.
        weights: Numbers or UFL, such as an unknown or a `history`: one value in the shape of the
            expression, or one for each point. By default, 1.
    """
    mesh = _mesh_of(expression)
    points, located = _locate(mesh, points)
    count, shape = len(located.hosts), expression.ufl_shape
    weights = _weights(weights, count, shape)
    if isinstance(weights, np.ndarray):
        weights = np.broadcast_to(weights, (count, *shape))
    elif weights.ufl_shape == shape:
        expression, weights = ufl.inner(weights, expression), np.ones(count)
    reference = np.zeros((count, mesh.topology.dim))
    reference[located.mine] = located.reference
    reference = summed(mesh.comm, reference)
    where = Hosts(points, located, np.unique(located.cells), [reference])
    factors = [expression] if isinstance(weights, np.ndarray) else [expression, weights]
    degrees = [_degree(mesh, factor) for factor in factors]
    if sum(degrees) <= HIGHEST_DEGREE:
        return _interpolated(expression, weights, where, int(sum(degrees)))
    return _one_by_one(expression, weights, where)


def _interpolated(expression: Expr, weights: Floats | Expr, where: Hosts, degree: int) -> ufl.Form:
    """A polynomial is interpolated from its cell's nodes, so one kernel serves for any points."""
    located, (reference,) = where.located, where.numbers
    mesh, count = located.mesh, len(reference)
    lagrange = basix.create_element(
        basix.ElementFamily.P, mesh.basix_cell(), max(degree, 1), basix.LagrangeVariant.gll_warped
    )
    nodes, shares = lagrange.points, lagrange.tabulate(0, reference)[0, ..., 0]
    hosts, host = np.unique(located.hosts, return_inverse=True)
    groups = np.zeros(cell_count(mesh), dtype=np.intp)
    groups[located.cells] = host[located.mine]
    if isinstance(weights, np.ndarray):
        table = np.zeros((len(hosts), len(nodes), *weights.shape[1:]))
        np.add.at(table, host, np.einsum("pn,p...->pn...", shares, weights))
        where = replace(where, numbers=[reference, weights])
    else:
        table = np.zeros((len(hosts), len(nodes), count))
        table[host, :, np.arange(count)] = shares
        expression = ufl.as_vector([ufl.inner(weights[n, ...], expression) for n in range(count)])
    element = basix.ufl.quadrature_element(
        mesh.basix_cell(), table.shape[2:], points=nodes, weights=np.ones(len(nodes))
    )
    function = PointWeights(grouped_space(mesh, element, groups, len(hosts)))
    function.x.array[:] = table.ravel()
    return _summed_at(nodes, ufl.inner(function, expression), where)


def _one_by_one(expression: Expr, weights: Floats | Expr, where: Hosts) -> ufl.Form:
    """Anything else is evaluated at each point itself, whose place is compiled in."""
    located, (reference,) = where.located, where.numbers
    if isinstance(weights, np.ndarray):
        weights = fem.Constant(located.mesh, weights.copy())
    integrals = []
    for number, place in enumerate(reference):
        own = replace(where, cells=located.cells[located.mine == number], numbers=[place])
        term = _summed_at(place[None], ufl.inner(weights[number, ...], expression), own)
        integrals += term.integrals()
    return ufl.Form(integrals)


def _summed_at(nodes: Floats, integrand: Expr, where: Hosts) -> ufl.Form:
    """The plain sum of an integrand over some reference points, in each of some cells."""
    mesh = where.located.mesh
    rule = {"quadrature_points": nodes, "quadrature_weights": np.ones(len(nodes))}
    metadata = {"quadrature_rule": "custom", "quadrature_degree": 0, **rule}
    measure = ufl.Measure("dx", mesh, subdomain_id=0, subdomain_data=where, metadata=metadata)
    return integrand / abs(ufl.JacobianDeterminant(mesh)) * measure


def _degree(mesh: Mesh, expression: Expr) -> float:
    """As a polynomial on the reference cell; infinite if it may be none."""
    affine = mesh.ufl_domain().is_piecewise_linear_simplex_domain()

    def is_polynomial(node: Expr) -> bool:
        if _is_level(node):
            return True
        if isinstance(node, classes.FormArgument):
            element = node.ufl_element()
            in_one_piece = element.polyset_type == basix.PolysetType.standard
            return in_one_piece and (affine or element.pullback.is_identity)
        if isinstance(node, classes.Division):
            return is_polynomial(node.ufl_operands[0]) and _is_level(node.ufl_operands[1])
        allowed = isinstance(node, POLYNOMIAL) or (affine and isinstance(node, classes.Grad))
        return allowed and all(map(is_polynomial, node.ufl_operands))

    lowered = expand_derivatives(apply_algebra_lowering(expression))
    if _is_level(lowered):
        return 0
    return estimate_total_polynomial_degree(lowered) if is_polynomial(lowered) else np.inf


def _is_level(node: Expr) -> bool:
    """Whether it is constant in each cell."""
    leaves = extract_type(node, classes.Terminal)
    varying = classes.FormArgument | classes.GeometricQuantity
    return all(leaf.is_cellwise_constant() for leaf in leaves if isinstance(leaf, varying))


def _mesh_of(expression: Any) -> Mesh:
    is_ufl = isinstance(expression, ufl.core.expr.Expr)
    functions = extract_type(expression, classes.FormArgument) if is_ufl else set()
    if not functions:
        raise InputError(
            "at_points takes a UFL expression in u, m or p, with no measure, and then the points"
        )
    if any(has_type(expression, x) for x in (classes.GeometricFacetQuantity, classes.Restricted)):
        raise InputError("at_points cannot use a facet's normal or side")
    return functions.pop().ufl_function_space().mesh


def _locate(mesh: Mesh, points: Any) -> tuple[Floats, Located]:
    if holds_ufl(points):
        raise InputError(
            "at_points needs numbers for its points. For a source at an unknown place, write a "
            "smooth bump, such as a narrow Gaussian"
        )
    if not isinstance(points, Sites):
        points = finite(points, "the points of at_points")
        points = Sites(np.atleast_2d(points) if mesh.geometry.dim > 1 else np.atleast_1d(points))
    try:
        places = on_mesh(points.points, mesh)
        located = Locator(mesh).require(places, points.ids, what="points")
    except InputError as error:
        raise InputError(f"in at_points, {error}") from error
    if moves := describe_moves(points.ids, located.moved, "point"):
        warn(f"In at_points, {moves}")
    return places, located


def _weights(given: Any, count: int, shape: tuple[int, ...]) -> Floats | Expr:
    """As an array or as UFL, in one of the two shapes that are allowed."""
    given = 1.0 if given is None else given
    if isinstance(given, list | tuple) and holds_ufl(given):
        given = ufl.as_tensor(given)
    if not isinstance(given, ufl.core.expr.Expr):
        given = finite(given, "the weights of at_points")
    found = given.shape if isinstance(given, np.ndarray) else given.ufl_shape
    if found not in (shape, (count, *shape)):
        raise InputError(
            f"at_points has {count} point(s) and an expression of shape {shape}, so it needs "
            f"weights of shape {shape} or {(count, *shape)}, not {found}"
            + ". Or take one component, such as u[1]"
            * bool(shape)
        )
    return given
