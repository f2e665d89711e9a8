"""Functions and their derivatives at located points, as numbers or as sparse matrices.

FFCx compiles the reference points into an expression, so it cannot take a different point in each
cell. Within a cell a finite-element function is a polynomial, so it is evaluated at Lagrange nodes
and interpolated from there. On a non-affine cell, the function times det J is interpolated instead.
"""

import math
from collections.abc import Iterator

import basix
import numpy as np
import ufl
from dolfinx import fem
from scipy import sparse
from ufl.algorithms import extract_coefficients

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.reporting import Tally
from oedtoolkit.fem.forms.assembly import owned_size
from oedtoolkit.fem.forms.compiling import compile_expression
from oedtoolkit.fem.mesh.locating import Located
from oedtoolkit.parallel.collectives import large, owned_range, summed

type Expr = ufl.core.expr.Expr

CHUNK = 256


def sampled_values(terminal: Expr, located: Located) -> Floats:
    """A known function, a derivative of one, or geometry, (points, entries). Collective."""
    values = np.zeros((len(located.hosts), math.prod(terminal.ufl_shape)))
    for points, _, sampled in _sample(terminal, _degree(terminal, located), located):
        values[points] = sampled.reshape(len(points), -1)
    return summed(located.mesh.comm, values)


def sampling_matrix(terminal: Expr, function: fem.Function, located: Located) -> sparse.csr_array:
    """The map from a function's entries to it or a derivative of it at the points. Collective.

    Returns:
        This rank's columns, (points × entries, owned), so the ranks' products add up.
    """
    space, entries = function.function_space, math.prod(terminal.ufl_shape)
    dofmap, comm = space.dofmap, space.mesh.comm
    basis = ufl.replace(terminal, {function: ufl.TestFunction(space)})
    index_map, block = dofmap.index_map, dofmap.index_map_bs
    local = np.arange(index_map.size_local + index_map.num_ghosts, dtype=np.int32)
    numbering = (index_map.local_to_global(local)[:, None] * block + np.arange(block)).ravel()
    triples = []
    for points, cells, sampled in _sample(basis, _degree(terminal, located), located):
        dofs = dofmap.list[cells][:, :, None] * dofmap.bs + np.arange(dofmap.bs)
        values = sampled.reshape(len(points), entries, -1)
        point, entry, dof = np.nonzero(values)
        columns = numbering[dofs.reshape(len(points), -1)[point, dof]]
        triples.append((points[point] * entries + entry, columns, values[point, entry, dof]))
    triples = [triple for part in large(comm).allgather(triples) for triple in part]
    rows, columns, values = map(np.concatenate, zip(*triples, strict=True))
    mine, total = owned_range(comm, owned_size(space))
    shape = (len(located.hosts) * entries, total)
    return sparse.csr_array((values, (rows, columns)), shape=shape)[:, mine]


def _degree(terminal: Expr, located: Located) -> int:
    mesh = located.mesh
    geometry = mesh.geometry.cmaps[0].degree
    degrees = [f.ufl_element().embedded_superdegree for f in extract_coefficients(terminal)]
    curvature = 0 if _affine(located) else mesh.topology.dim * geometry - 1
    return max([geometry, *degrees]) + curvature


def _affine(located: Located) -> bool:
    return located.mesh.ufl_domain().is_piecewise_linear_simplex_domain()


def _sample(
    expression: Expr, degree: int, located: Located
) -> Iterator[tuple[Indices, Indices, Floats]]:
    """This rank's points, their cells, and the expression there, a chunk at a time."""
    mesh = located.mesh
    element = basix.create_element(
        basix.ElementFamily.P, mesh.basix_cell(), degree, basix.LagrangeVariant.gll_warped
    )
    volume = None
    if not _affine(located):
        expression = expression * ufl.JacobianDeterminant(mesh)
        volume = compile_expression(ufl.JacobianDeterminant(mesh), element.points)
    at_nodes = compile_expression(expression, element.points)
    tally = Tally("interpolating at points", len(located.mine))
    for start in range(0, len(located.mine), CHUNK):
        chunk = slice(start, start + CHUNK)
        cells = located.cells[chunk]
        weights = element.tabulate(0, located.reference[chunk])[0, ..., 0]
        if volume is not None:
            weights = weights / (weights * volume.eval(mesh, cells)).sum(axis=1, keepdims=True)
        sampled = np.einsum("pn,pn...->p...", weights, at_nodes.eval(mesh, cells))
        yield located.mine[chunk], cells, sampled
        tally.add(len(cells))
