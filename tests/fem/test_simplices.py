import math

import basix.ufl
import numpy as np
import pytest
from dolfinx import mesh as dmesh
from dolfinx.mesh import CellType
from mpi4py import MPI

from oedtoolkit.fem.mesh.simplices import gather_simplices

SHAPES = [CellType.triangle, CellType.quadrilateral, CellType.tetrahedron, CellType.hexahedron]


def unit_box(comm, shape):
    if dmesh.cell_dim(shape) == 2:
        return dmesh.create_unit_square(comm, 4, 3, shape)
    return dmesh.create_unit_cube(comm, 3, 2, 4, shape)


def size(simplices):
    edges = np.diff(simplices.vertices[simplices.cells], axis=1)
    return np.sqrt(np.linalg.det(edges @ edges.mT)).sum() / math.factorial(edges.shape[1])


@pytest.mark.parallel
@pytest.mark.parametrize("shape", SHAPES)
def test_cells_and_facets_are_the_same_at_any_rank_count(shape):
    def parts(comm):
        mesh = unit_box(comm, shape)
        dim = mesh.topology.dim
        half = dmesh.locate_entities(mesh, dim, lambda x: x[0] < 0.7)
        side = dmesh.locate_entities_boundary(mesh, dim - 1, lambda x: np.isclose(x[1], 1))
        choices = [(None, None), (dim, half), (dim - 1, side), (dim - 1, None)]
        return [gather_simplices(mesh, *choice) for choice in choices]

    shared, serial = parts(MPI.COMM_WORLD), parts(MPI.COMM_SELF)
    for found, expected in zip(shared, serial, strict=True):
        np.testing.assert_array_equal(found.cells, expected.cells)
        np.testing.assert_allclose(found.vertices, expected.vertices, atol=1e-15)
    whole, half, side, _ = shared
    dim = whole.vertices.shape[1]
    assert size(whole) == pytest.approx(1)
    assert size(whole.outline()) == pytest.approx(2 * dim)
    assert size(half) == pytest.approx(1 / 2 if dim == 2 else 2 / 3)
    assert size(side) == pytest.approx(1)


def test_hexahedra_conform_however_they_are_numbered_and_turned():
    rng = np.random.default_rng(0)
    box = unit_box(MPI.COMM_SELF, CellType.hexahedron)
    number = rng.permutation(len(box.geometry.x))
    cubes = number[box.geometry.dofmaps[0]].reshape(-1, 2, 2, 2)
    cells = [np.flip(cube, rng.integers(3)).transpose(rng.permutation(3)).ravel() for cube in cubes]
    element = basix.ufl.element("Lagrange", "hexahedron", 1, shape=(3,))
    mesh = dmesh.create_mesh(MPI.COMM_SELF, cells, element, box.geometry.x[np.argsort(number)])
    simplices = gather_simplices(mesh)
    assert size(simplices) == pytest.approx(1)
    assert size(simplices.outline()) == pytest.approx(6)


def test_an_interval_has_its_ends_as_outline():
    simplices = gather_simplices(dmesh.create_interval(MPI.COMM_SELF, 5, [-1.0, 2.0]))
    assert simplices.outline().vertices.tolist() == [[-1.0], [2.0]]
