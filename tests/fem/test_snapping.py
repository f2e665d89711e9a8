"""Sites just off the mesh move onto it, and others are refused with their true distance."""

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as dmesh
from dolfinx.mesh import CellType
from models import SELF, WORLD
from scipy.spatial import ConvexHull, Delaunay
from typer.testing import CliRunner

import oedtoolkit as oed
from oedtoolkit.cli import app
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.fem.mesh.locating import Locator
from oedtoolkit.surrogate.domain import Domain

MAP = np.array([512_345.0, 4_812_345.0])
parallel = pytest.mark.parallel


def built(nodes, cells, shape="triangle", degree=1, comm=WORLD):
    nodes, root = np.array(nodes, dtype=float), slice(None if comm.rank == 0 else 0)
    element = basix.ufl.element("Lagrange", shape, degree, shape=(nodes.shape[1],))
    return dmesh.create_mesh(comm, np.array(cells, dtype=np.int64)[root], element, nodes[root])


def circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def fan(rim):
    """Triangles from the origin to a closed line."""
    around = np.arange(len(rim))
    cells = np.column_stack([around, np.roll(around, -1), np.full(len(rim), len(rim))])
    return np.vstack([rim, [0, 0]]), cells


def ring(count, inner):
    rim = circle(2 * np.pi * np.arange(count) / count)
    k, after = np.arange(count), np.roll(np.arange(count), -1)
    cells = np.column_stack([k, after, count + k, after, count + after, count + k]).reshape(-1, 3)
    return built(np.vstack([rim, inner * rim]), cells)


def on_sphere(count, seed):
    points = np.random.default_rng(seed).normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def refused(mesh, points):
    return Locator(mesh).locate(np.array(points, dtype=float)).outside.tolist()


def wedge(scale=1.0, shift=0.0, comm=WORLD):
    nodes = np.array([[0, 0], [1.5, 0], [3, 0], [0, 0.5], [1.5, 0.5], [0, 1]]) * scale + shift
    return built(nodes, [[0, 1, 3], [1, 2, 4], [1, 4, 3], [3, 4, 5]], comm=comm)


@parallel
@pytest.mark.parametrize(
    ("scale", "shift", "decimals"), [(1, 0, 6), (1, 0, 2), (1e-3, 0, 7), (1e3, MAP, 0)]
)
def test_rounded_points_move_at_right_angles_to_a_slanted_edge(scale, shift, decimals):
    x = np.random.default_rng(0).uniform(0.1, 2.9, 60)
    points = np.round(np.column_stack([x, 1 - x / 3]) * scale + shift, decimals)
    normal = np.array([1, 3]) / 10**0.5
    past = np.maximum((points - shift - [0, scale]) @ normal, 0)
    located = Locator(wedge(scale, shift)).locate(points)
    assert not located.outside.size
    assert (past > 1e-7 * scale).sum() > 10
    np.testing.assert_allclose(located.moves, -past[:, None] * normal, atol=4e-8 * scale)


@parallel
def test_a_gap_beyond_the_last_digit_or_large_for_the_mesh_is_not_rounding():
    points = [[1, 0.667], [1, 0.668], [1, 0.7], [1, -0.001], [1.23456789, -1e-6], [1.2345, -1e-4]]
    assert refused(wedge(), points) == [1, 2, 3, 5]


@parallel
@pytest.mark.parametrize("seed", range(6))
def test_an_unevenly_meshed_ellipse_takes_its_own_curve_and_no_more(seed):
    rng, count, axes = np.random.default_rng(seed), 16 + 10 * seed, np.array([1.5, 1.0])
    scale, shift = ((1, 0), (500, MAP))[seed % 2]
    angles = 2 * np.pi * (np.arange(count) + rng.uniform(-0.25, 0.25, count)) / count
    nodes, cells = fan(circle(angles) * axes)
    mesh, true = built(nodes * scale + shift, cells), circle(rng.uniform(0, 7, 300)) * axes
    assert refused(mesh, true * scale + shift) == []
    assert len(refused(mesh, true * (1 + 30 / count**2) * scale + shift)) == 300


@parallel
def test_corners_are_not_taken_for_curves():
    hexagon, _ = sides = fan(circle(np.pi * np.arange(6) / 3))
    assert refused(built(*sides), [1.0123 * (hexagon[0] + hexagon[1]) / 2]) == [0]
    # An octagon with three segments to a side is straight between its corners.
    corners = circle(np.pi * np.arange(9) / 4)
    rim = np.vstack([np.linspace(corners[k], corners[k + 1], 4)[:3] for k in range(8)])
    assert refused(built(*fan(rim)), [1.00123 * (rim[0] + rim[1]) / 2]) == [0]
    assert refused(built(*fan(corners[:8])), circle(np.array([0.3]))) == []


@parallel
def test_a_hole_is_refused_however_small_and_however_round_the_coordinates():
    wall = circle(np.array([np.pi / 16]))[0]
    assert refused(ring(16, 0.5), [0.5 * wall, 0.48 * wall, [0, 0]]) == [1, 2]
    with pytest.raises(oed.InputError, match=r"'bore' \(by 0.000981\)"):
        Locator(ring(16, 1e-3)).require(np.zeros((1, 2)), ["bore"])


@parallel
@pytest.mark.parametrize("solid", [True, False])
def test_a_ball_and_its_shell(solid):
    k = np.arange(200) + 0.5
    height = 1 - k / 100
    nodes = np.column_stack([np.sqrt(1 - height**2)[:, None] * circle(2.39996 * k), height])
    faces = ConvexHull(nodes).simplices
    cones = np.column_stack([faces, np.full(len(faces), 200)])
    mesh = built([*nodes, [0, 0, 0]], cones, "tetrahedron") if solid else built(nodes, faces)
    points, locator = on_sphere(200, 1), Locator(mesh)
    located = locator.locate(points)
    assert not located.outside.size
    assert not locator.locate_exactly(points + located.moves).outside.size
    assert len(refused(mesh, 1.04 * points)) == 200
    assert len(refused(mesh, 0.95 * points)) == (0 if solid else 200)


@parallel
@pytest.mark.parametrize("shape", [CellType.tetrahedron, CellType.hexahedron])
def test_a_pipe_takes_points_on_its_wall_and_rim_but_not_past_its_flat_end(shape):
    mesh = dmesh.create_box(WORLD, [[0.5, 0, 0], [1, 3, 4]], [1, 8, 2], shape)
    mesh.geometry.x[:, :2] = mesh.geometry.x[:, :1] * circle(mesh.geometry.x[:, 1])
    rng = np.random.default_rng(0)
    wall = np.column_stack([circle(rng.uniform(0, 3, 100)), rng.uniform(-1, 5, 100).clip(0, 4)])
    assert refused(mesh, wall) == []
    assert len(refused(mesh, wall * [1.05, 1.05, 1])) == 100
    assert len(refused(mesh, wall * [0.9, 0.9, 0] + [0, 0, 4.001])) == 100


@parallel
def test_distances_are_to_the_curved_cell_itself():
    # The top is the parabola y = 0.2 x (2 − x).
    nodes = [[0, 0], [1, -1], [2, 0], [1.5, -0.5], [1, 0.2], [0.5, -0.5]]
    nodes += [[3, -1], [2.5, -0.5], [2, -1]]
    locator = Locator(built(nodes, [[0, 1, 2, 3, 4, 5], [1, 6, 2, 7, 3, 8]], degree=2))
    points = np.array([[0.5, 0.150001], [0.5, 0.2], [1.7, 0.6], [0.2, 9.0]])
    x = np.linspace(0, 2, 2_000_001)
    true = [np.hypot(x - a, 0.2 * x * (2 - x) - b).min() for a, b in points]
    np.testing.assert_allclose(locator.distances(points), true, rtol=1e-6, atol=1e-7)
    located = locator.locate(points)
    assert located.outside.tolist() == [1, 2, 3]
    assert located.moved[0] == pytest.approx(1e-6 / 1.04**0.5, rel=1e-3)


@parallel
def test_second_order_cells_leave_only_a_small_gap_to_excuse():
    rim = circle(np.pi * np.arange(16) / 8)
    k = 2 * np.arange(8)
    after = (k + 2) % 16
    cells = np.column_stack([k, after, k * 0 + 32, 16 + after, 16 + k, k + 1])
    mesh = built([*rim, *rim / 2, [0, 0]], cells, degree=2)
    true = circle(np.linspace(0, 6, 50))
    assert Locator(mesh).locate(true).moved.max() > 5e-4
    assert (refused(mesh, true), len(refused(mesh, 1.005 * true))) == ([], 50)


@parallel
def test_a_coarse_torus_of_second_order_takes_points_of_the_true_one():
    def torus(around, across, tube=0.4):
        ring = (1 + tube * np.cos(across))[:, None] * circle(around)
        return np.column_stack([ring, tube * np.sin(across)])

    grid = np.arange(24 * 12).reshape(24, 12)
    # A triangle's corners and then the middles of its edges, as steps on the grid.
    steps = np.array([[0, 0], [2, 0], [2, 2], [2, 1], [1, 1], [1, 0]])
    cells = [
        np.column_stack([np.roll(grid, -step, (0, 1))[::2, ::2].ravel() for step in own])
        for own in (steps, steps[:, ::-1])
    ]
    nodes = torus(*(2 * np.pi * np.argwhere(grid >= 0) / grid.shape).T)
    mesh = built(nodes, np.vstack(cells), degree=2)
    angles = np.random.default_rng(0).uniform(0, 7, (2, 100))
    assert (refused(mesh, torus(*angles)), len(refused(mesh, torus(*angles, 0.43)))) == ([], 100)


def plane(mesh, sensors):
    """A problem whose state is m (x + 2 y)."""
    x, space = ufl.SpatialCoordinate(mesh), fem.functionspace(mesh, ("Lagrange", 1))
    pde = oed.PDE(space, lambda u, m, p: (u - m * (x[0] + 2 * x[1])) * p * ufl.dx)
    return oed.Problem(pde, oed.Normal(1.0, 1.0), sensors, oed.Noise(0.1))


@parallel
def test_sensors_of_each_kind_read_at_the_moved_place_and_keep_their_coordinates(shared_path):
    given = np.array([[1.0, 0.67], [0.5, 0.5], [2.5, 0.167]])
    past = np.maximum(given @ [1, 3] - 3, 0)
    moved = given - past[:, None] * [0.1, 0.3]
    sensors = {
        "point": oed.PointSensors(given[:2], ids=["edge", "inside"]),
        "gauge": oed.SegmentSensors(given[:1], [[2.0, 0.334]], ids=["along"]),
    }
    with pytest.warns(oed.InputWarning, match=r"2 sites .* 'edge' \(by 0.00316\)") as caught:
        problem = plane(wedge(), sensors)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(problem.sites.points[:2], given[:2])
    np.testing.assert_allclose(problem.sites.moved, past[[0, 1, 0]] / 10**0.5, atol=1e-12)
    places = np.vstack([moved[:2], (moved[0] + [2 - 0.0002, 0.334 - 0.0006]) / 2])
    model = problem.model()
    np.testing.assert_allclose(model.at(model.prior.mean).readings, places @ [1, 2], rtol=1e-9)

    table = shared_path / f"readings{WORLD.rank}.csv"
    table.write_text("id,x,y,value\nedge,1.0,0.67,2.5\n")
    posterior = oed.infer(problem, oed.read_readings(table, problem.sites), method="laplace")
    with pytest.warns(oed.InputWarning, match="moved onto it"):
        state = posterior.state(given).mean.ravel()
    np.testing.assert_allclose(state, moved @ [1, 2] * posterior.parameter().mean, rtol=1e-8)


@parallel
def test_a_gauge_that_is_bonded_along_a_curve_reads_the_surface_beneath_it():
    ends = circle(np.array([0.1, 0.3]))
    with pytest.warns(oed.InputWarning, match="'gauge'"):
        problem = plane(ring(16, 0.5), oed.SegmentSensors(ends[:1], ends[1:], ids=["gauge"]))
    normal = circle(np.array([np.pi / 16]))[0]
    middle = ends.mean(axis=0)
    middle -= (middle @ normal - np.cos(np.pi / 16)) * normal
    model = problem.model()
    assert model.at(model.prior.mean).readings == pytest.approx([middle @ [1, 2]])


PROBLEM = """
import numpy as np, ufl, oedtoolkit as oed
from dolfinx import fem, mesh

def build(comm):
    line = mesh.create_interval(comm, 4, [0, 2 / 3])
    x, space = ufl.SpatialCoordinate(line), fem.functionspace(line, ("Lagrange", 1))
    pde = oed.PDE(space, lambda u, m, p: (u - m * x[0]) * p * ufl.dx - oed.at_points(p, [0.6667]))
    sensors = oed.PointSensors([0.2, 0.667], ids=["near", "tip"])
    return oed.Problem(pde, oed.Normal(1.0, 1.0), sensors, oed.Noise(0.1))
"""


def test_commands_and_their_saved_files_report_the_move(tmp_path):
    (tmp_path / "rod.py").write_text(PROBLEM)
    rod, out, said = str(tmp_path / "rod.py"), tmp_path / "out", "(by 0.000333)"
    source = "(by 3.33e-05)"
    design = ["design", rod, "--budget", "1", "--samples", "2", "--no-verify", "--out", str(out)]
    for command in (["check", rod], design):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert said in " ".join(result.stdout.split())
        assert source in " ".join(result.stdout.split())
        assert "note: 1 site lay just off the mesh" in result.stderr
    again = oed.plan(oed.load(out).study, 1)
    for text in ((out / "report.html").read_text(), " ".join(again.notes)):
        assert said in text
        assert source in text


def test_a_surrogates_domain_admits_what_its_mesh_does():
    nodes = circle(2 * np.pi * np.arange(12) / 12)
    domain = Domain(Simplices(nodes, Delaunay(nodes).simplices).outline(), 0.0)
    middles = circle(2 * np.pi * (np.arange(12) + 0.5) / 12)
    with pytest.warns(oed.InputWarning, match=r"12 sites .* \(by 0.0341\)") as caught:
        sites = domain.admit(domain.admit(middles))
    assert len(caught) == 1
    np.testing.assert_array_equal(sites.points, middles)
    np.testing.assert_allclose(sites.moved, 1 - np.cos(np.pi / 12))
    np.testing.assert_allclose(domain.places(sites), middles * np.cos(np.pi / 12), atol=1e-12)
    with pytest.raises(oed.InputError, match="outside the domain"):
        domain.admit(1.1 * circle(np.array([0.2])))


@pytest.mark.parametrize("cell", [0, 1, 150_000])
def test_one_cell_is_searched_for_points_that_lie_elsewhere(cell):
    locator = Locator(dmesh.create_unit_interval(SELF, 200_000), np.array([cell]))
    middle = dmesh.compute_midpoints(locator.mesh, 1, np.array([cell], dtype=np.int32))[0, 0]
    located = locator.locate_exactly(np.array([[0.4], [middle], [0.9]]))
    assert located.mine.tolist() == [1] and located.cells.tolist() == [cell]
