"""A Matérn prior is refused on a mesh whose cells are longer than its range."""

import numpy as np
import pytest
from dolfinx import fem
from dolfinx import mesh as meshes
from dolfinx.mesh import CellType
from models import WORLD

import oedtoolkit as oed

pytestmark = pytest.mark.parallel

# Meshes of spacing 1/4, with their longest edges.
MESHES = {
    "interval": (lambda: meshes.create_unit_interval(WORLD, 4), 0.25),
    "triangle": (lambda: meshes.create_unit_square(WORLD, 4, 4), 0.25 * 2**0.5),
    "quadrilateral": (lambda: rectangles(4, 4), 0.25),
    "tetrahedron": (lambda: meshes.create_unit_cube(WORLD, 4, 4, 4), 0.25 * 3**0.5),
    "hexahedron": (lambda: meshes.create_unit_cube(WORLD, 4, 4, 4, CellType.hexahedron), 0.25),
}


def rectangles(across, up):
    return meshes.create_unit_square(WORLD, across, up, CellType.quadrilateral)


def linear(mesh):
    return fem.functionspace(mesh, ("Lagrange", 1))


@pytest.mark.parametrize("cell", MESHES)
def test_the_range_must_reach_the_longest_edge(cell):
    create, edge = MESHES[cell]
    space = linear(create())
    assert oed.MaternPrior(space, 1.0, edge).cells_per_range == pytest.approx(1)
    with pytest.raises(oed.InputError, match=rf"at most {0.9 * edge:.3g},.*allow_coarse=True"):
        oed.MaternPrior(space, 1.0, 0.9 * edge)
    coarse = oed.MaternPrior(space, 1.0, 0.9 * edge, allow_coarse=True)
    assert coarse.cells_per_range == pytest.approx(0.9)


@pytest.mark.parametrize(("cell", "nu"), [("interval", 1.5), ("triangle", 1), ("hexahedron", 0.5)])
def test_coefficients_imply_a_range(cell, nu):
    create, edge = MESHES[cell]
    space = linear(create())
    with pytest.raises(oed.InputError, match="too coarse"):
        oed.MaternPrior.from_coefficients(space, 0.02, 8.0)
    prior = oed.MaternPrior.from_coefficients(space, 0.02, 8.0, allow_coarse=True)
    assert prior.cells_per_range == pytest.approx(np.sqrt(8 * nu * 0.02 / 8.0) / edge)


def test_edges_are_measured_against_the_range_in_their_direction():
    space = linear(rectangles(2, 20))
    assert oed.MaternPrior(space, 1.0, (1.5, 0.1)).cells_per_range == pytest.approx(2)
    with pytest.raises(oed.InputError, match=r"0\.1 along the shortest range and 1\.5 along"):
        oed.MaternPrior(space, 1.0, (0.1, 1.5))


def test_anisotropy_along_the_triangles_diagonals_helps_and_across_them_harms():
    space = linear(meshes.create_unit_square(WORLD, 4, 4))
    along, across = (np.array([[5.0, skew], [skew, 5.0]]) for skew in (4, -4))
    # The ranges are 0.75 and 0.25. An edge along an axis spans √(5/9) of a range.
    assert oed.MaternPrior(space, 1.0, 0.25, along).cells_per_range == pytest.approx(3 / 5**0.5)
    with pytest.raises(oed.InputError, match=r"1\.41 times"):
        oed.MaternPrior(space, 1.0, 0.25, across)


def graded(fine_share):
    """Eighteen short cells that fill a share of the unit interval, and two long ones."""
    mesh = meshes.create_unit_interval(WORLD, 20)
    mesh.geometry.x[:, 0] = np.interp(mesh.geometry.x[:, 0], [0, 0.9, 1], [0, fine_share, 1])
    return linear(mesh)


def test_cells_count_by_their_volume():
    assert oed.MaternPrior(graded(0.54), 1.0, 0.12).cells_per_range == pytest.approx(4)
    with pytest.raises(oed.InputError, match=r"2\.25 times"):
        oed.MaternPrior(graded(0.46), 1.0, 0.12)
