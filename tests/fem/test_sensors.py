from pathlib import Path

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, clamp, distorted, scattered, whole
from ufl import dx, exp, grad, inner

import oedtoolkit as oed

pytestmark = pytest.mark.parallel
AQUIFER = Path(__file__).parents[2] / "meshes" / "aquifer.msh"


def readings(space, sensors, state):
    """What sensors read when the state is `state`, a function of x, and the unknown is 0.5."""
    given = fem.Function(space)
    given.interpolate(state)
    problem = oed.Problem(
        oed.PDE(space, lambda u, m, p: inner(u - given, p) * dx),
        oed.Normal(0.5, 1.0),
        sensors,
        oed.Noise(1.0),
    )
    return problem.model().at(problem.model().prior.mean).readings, given


@pytest.mark.parametrize(
    ("cell", "element"),
    [
        ("triangle", ("Lagrange", 4)),
        ("triangle", ("RT", 2)),
        ("quadrilateral", ("Lagrange", 2, (2,))),
        ("tetrahedron", ("Lagrange", 3)),
        ("tetrahedron", ("N1curl", 2)),
        ("hexahedron", ("Lagrange", 1)),
    ],
)
def test_values_match_dolfinx(cell, element):
    kind = getattr(meshes.CellType, cell)
    flat = cell in ("triangle", "quadrilateral")
    mesh = (
        meshes.create_unit_square(WORLD, 3, 3, kind)
        if flat
        else meshes.create_unit_cube(WORLD, 2, 2, 2, kind)
    )
    space = fem.functionspace(distorted(mesh), element)
    points, width = scattered(20, mesh.geometry.dim), int(np.prod(space.value_shape))
    found, given = readings(space, oed.PointSensors(points), lambda x: np.sin(3 * x + x[1])[:width])
    assert found == pytest.approx(whole(given, points).ravel(), abs=1e-9)


def test_gradients_on_distorted_cells_match_differences():
    mesh = distorted(meshes.create_unit_square(WORLD, 3, 3, meshes.CellType.quadrilateral))
    points, directions = scattered(10, 2), scattered(10, 2, 1) - 0.5
    x = ufl.SpatialCoordinate(mesh)
    sensors = oed.PointSensors(
        points, lambda u, m, d: exp(m * u) * inner(grad(u), d) + x[1], directions=3 * directions
    )
    space = fem.functionspace(mesh, ("Lagrange", 2))
    found, given = readings(space, sensors, lambda x: np.sin(3 * x[0] + x[1]))
    step = 1e-5 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    slope = (whole(given, points + step) - whole(given, points - step))[:, 0] / 2e-5
    assert found == pytest.approx(
        np.exp(whole(given, points)[:, 0] / 2) * slope + points[:, 1], abs=1e-7
    )


def test_a_gauge_length_reads_the_stretch_between_its_ends():
    space = fem.functionspace(meshes.create_unit_square(WORLD, 9, 7), ("Lagrange", 1))
    starts = np.vstack([scattered(8, 2), [0, 0], [0, 3 / 7]])
    ends = np.vstack([scattered(8, 2, 1), [1, 1], [1, 3 / 7]])
    sensors = oed.SegmentSensors(starts, ends, lambda u, m, d: inner(grad(u), d))
    found, given = readings(space, sensors, lambda x: np.sin(9 * x[0] * x[1]))
    stretch = (whole(given, ends) - whole(given, starts))[:, 0]
    assert found == pytest.approx(stretch / np.linalg.norm(ends - starts, axis=1), abs=1e-6)


def test_a_value_that_jumps_does_not_depend_on_the_partition():
    vertices = np.stack(np.meshgrid(*[np.linspace(0, 1, 7)] * 2), axis=-1).reshape(-1, 2)
    found = [
        readings(
            fem.functionspace(meshes.create_unit_square(comm, 6, 6), ("Lagrange", 1)),
            oed.PointSensors(vertices, lambda u, m: grad(u)),
            lambda x: np.sin(9 * x[0] * x[1]),
        )[0]
        for comm in (SELF, WORLD)
    ]
    assert found[0] == pytest.approx(found[1], abs=1e-9)


def triangle(scale=1.0, shift=0.0):
    corners = np.array([[0, 0], [0.5, 0], [1, 0], [0, 0.5], [0.5, 0.5], [0, 1]]) * scale + shift
    cells = np.array([[0, 1, 3], [1, 2, 4], [1, 4, 3], [3, 4, 5]])
    root = slice(None) if WORLD.rank == 0 else slice(0)
    shape = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
    mesh = meshes.create_mesh(WORLD, cells[root], shape, corners[root])
    return fem.functionspace(mesh, ("Lagrange", 1))


@pytest.mark.parametrize(("scale", "shift"), [(1.0, 0.0), (1e-6, 0.0), (1e3, 5e6)])
def test_the_boundary_is_kept_and_a_step_past_it_is_refused(scale, shift):
    space = triangle(scale, shift)
    on_it = np.array([[0, 0], [0.5, 0.5], [0.3, 0.7], [1 / 3, 2 / 3], [0.25, 0.25], [0, 0.1]])
    found, _ = readings(
        space, oed.PointSensors(on_it * scale + shift), lambda x: (x[0] - shift) / scale
    )
    assert found == pytest.approx(on_it[:, 0], abs=1e-8)

    past = np.array([[0.2, 0.2], [0.3 + 1e-5, 0.7 + 1e-5]]) * scale + shift
    with pytest.raises(
        oed.InputError, match=rf"outside the mesh: 'B-2' \(by {1.414e-5 * scale:.3g}\)"
    ):
        readings(space, oed.PointSensors(past, ids=["B-1", "B-2"]), lambda x: x[0])


def test_a_point_in_a_hole_and_a_segment_across_it_are_refused():
    aquifer = oed.read_mesh(AQUIFER, WORLD)
    space = fem.functionspace(aquifer.mesh, ("Lagrange", 1))
    shore = oed.candidates(aquifer, 12, surface="lake").points
    with pytest.raises(oed.InputError, match="outside the mesh: 'lake'"):
        readings(space, oed.PointSensors([shore.mean(axis=0)], ids=["lake"]), lambda x: x[0])
    opposite = shore[np.linalg.norm(shore - shore[0], axis=1).argmax()]
    with pytest.raises(oed.InputError, match="outside the mesh: 'ferry'"):
        readings(space, oed.SegmentSensors([shore[0]], [opposite], ids=["ferry"]), lambda x: x[0])


def design_in(scale, shift):
    mesh = meshes.create_unit_square(WORLD, 8, 8)
    mesh.geometry.x[:, :2] = mesh.geometry.x[:, :2] * scale + shift
    space = fem.functionspace(mesh, ("Lagrange", 1))
    recharge = fem.Constant(mesh, 10 / scale**2)
    grid = np.stack(np.meshgrid(*[np.arange(1, 8) / 8] * 2), axis=-1).reshape(-1, 2)
    problem = oed.Problem(
        oed.PDE(
            space,
            lambda u, m, p: (exp(m) * inner(grad(u), grad(p)) - recharge * p) * dx,
            [clamp(space)],
        ),
        oed.MaternPrior(space, std=1.0, range=0.4 * scale),
        oed.PointSensors(grid * scale + shift, lambda u, m: [u, u.dx(0) * recharge**-0.5]),
        oed.Noise(oed.Between(0.05, 0.1), oed.Between(0.1 * scale, scale)),
    )
    return oed.optimize(oed.linearize(problem, 4), 4, min_spacing=scale / 4)


@pytest.mark.parametrize(("scale", "shift"), [(3e3, np.array([5.1e5, 4.87e6])), (1e-4, 0.0)])
def test_units_and_map_coordinates_leave_the_design_unchanged(scale, shift):
    moved, original = design_in(scale, shift), design_in(1.0, 0.0)
    assert (moved.indices, moved.eig) == (original.indices, pytest.approx(original.eig, rel=1e-7))


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        (lambda: oed.PointSensors([[0.1, 0.1, 0.3]]), "mesh is 2-D"),
        (lambda: oed.PointSensors([[0.1, np.nan]]), "must be finite"),
        (lambda: oed.PointSensors([[0.1, 0.1]], lambda u, m: u * dx), "UFL expression"),
        (lambda: oed.PointSensors([[0.1, 0.1]], lambda u, m, d: u), "directions"),
        (lambda: oed.PointSensors([[0.1, 0.1]], lambda u, m, d: u, [0, 0]), "non-zero"),
        (lambda: oed.PointSensors([[0.1, 0.1]] * 2, ids="aa"), "repeat: a"),
    ],
)
def test_bad_sensors(sensors, message):
    with pytest.raises(oed.InputError, match=message):
        readings(triangle(), sensors(), lambda x: x[0])
