from pathlib import Path

import basix.ufl
import numpy as np
import pytest
from dolfinx import mesh as dmesh
from dolfinx.mesh import CellType
from mpi4py import MPI
from scipy.spatial import Delaunay, KDTree

import oedtoolkit as oed
from oedtoolkit.core.geometry.spreading import evenly_spread
from oedtoolkit.fem.mesh import patches
from oedtoolkit.fem.mesh.entities import gather_entities

MESHES = Path(__file__).parents[2] / "meshes"
SELF = MPI.COMM_SELF


@pytest.mark.parametrize("shape", [CellType.triangle, CellType.quadrilateral])
def test_sites_are_evenly_spread_however_the_cells_are_graded(shape):
    mesh = dmesh.create_unit_square(SELF, 12, 12, shape)
    mesh.geometry.x[:] **= 3
    sites = oed.candidates(mesh, 100)
    tree = KDTree(sites.points)
    # On a square grid of 100 sites these distances would be 0.1 and 0.07.
    assert tree.query(sites.points, 2)[0][:, 1].min() > 0.07
    assert tree.query(np.random.default_rng(0).random((5000, 2)))[0].max() < 0.1
    assert sites.normals is None


@pytest.mark.parallel
@pytest.mark.parametrize("where", [{}, {"surface": True}, {"surface": ["fillet", "sides"]}])
def test_sites_follow_the_mesh_at_any_rank_count_place_and_scale(where):
    expected = oed.candidates(oed.read_mesh(MESHES / "bracket.msh"), 150, **where)
    moved = oed.read_mesh(MESHES / "bracket.msh", MPI.COMM_WORLD)
    shift = np.array([5e5, 4e6, 300])
    moved.mesh.geometry.x[:] = 1000 * moved.mesh.geometry.x + shift
    found = oed.candidates(moved, 150, **where)
    np.testing.assert_allclose((found.points - shift) / 1000, expected.points, rtol=0, atol=1e-10)
    if where:
        np.testing.assert_allclose(found.normals, expected.normals, atol=1e-8)


@pytest.mark.parallel
def test_points_in_cells_need_only_their_own_cells_gathered(monkeypatch):
    mesh = dmesh.create_unit_square(MPI.COMM_WORLD, 20, 20)
    mesh.geometry.x[:] **= 2
    cells = dmesh.locate_entities(mesh, 2, lambda x: x[0] + x[1] < 0.3)
    whole, gathered = patches.Patches(mesh, 2, gather_entities(mesh, 2, cells)), []
    expected = whole.points(*whole.sample(30, np.random.default_rng(1)))

    def counted(*arguments):
        gathered.append(gather_entities(*arguments))
        return gathered[-1]

    monkeypatch.setattr(patches, "gather_entities", counted)
    found = patches.points_in_cells(mesh, cells, 30, np.random.default_rng(1))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14)
    assert len(gathered[0].cells) <= 30 < len(whole)


def test_round_off_does_not_settle_the_ties_of_a_symmetric_mesh():
    cube = dmesh.create_unit_cube(SELF, 3, 3, 3, CellType.hexahedron)
    expected = oed.candidates(cube, 500, surface=True).points
    shift = np.array([512_345.6, 4_870_123.4, 78.9])
    cube.geometry.x[:] = 304.8 * cube.geometry.x + shift
    found = oed.candidates(cube, 500, surface=True).points
    np.testing.assert_allclose((found - shift) / 304.8, expected, rtol=0, atol=1e-10)


def test_sites_keep_to_their_region():
    aquifer = oed.read_mesh(MESHES / "aquifer.msh")
    corners = np.array([(3.4, 0.75), (4.3, 0.85), (4.6, 1.4), (4.1, 1.85), (3.3, 1.55)])
    town = Delaunay(1e3 * corners + [512_000, 4_870_000])
    inside = oed.candidates(aquifer, 30, region="town")
    outside = oed.candidates(aquifer, 500, region=["farmland", "recharge"])
    assert (town.find_simplex(inside.points) >= 0).all()
    assert (town.find_simplex(outside.points) < 0).all()
    assert len(np.unique(outside.points, axis=0)) == 500


@pytest.mark.parametrize("shape", [CellType.tetrahedron, CellType.hexahedron])
def test_normals_point_out_of_a_cube(shape):
    sites = oed.candidates(dmesh.create_unit_cube(SELF, 2, 3, 2, shape), 60, surface=True)
    outward = np.isclose(sites.points, 1) * 1.0 - np.isclose(sites.points, 0)
    np.testing.assert_allclose(sites.normals, outward, atol=1e-12)
    assert len(np.unique(outward, axis=0)) == 6


def test_sites_and_normals_follow_curved_cells():
    # One cell: the unit square with y replaced by y + x², which leaves its chord by up to 1/4.
    element = basix.ufl.element("Lagrange", "quadrilateral", 2, shape=(2,))
    x, y = element.basix_element.points.T
    mesh = dmesh.create_mesh(SELF, [range(9)], element, np.column_stack([x, y + x**2]))
    x, y = oed.candidates(mesh, 200).points.T
    assert ((y > x**2) & (y < x**2 + 1)).all()

    sites = oed.candidates(mesh, 40, surface=True)
    curved = (sites.points[:, 0] > 1e-12) & (sites.points[:, 0] < 1 - 1e-12)
    x, y = sites.points[curved].T
    side = 2 * (y - x**2) - 1
    assert curved.sum() >= 20
    np.testing.assert_allclose(np.abs(side), 1)
    expected = np.column_stack([-2 * x * side, side]) / np.hypot(2 * x, 1)[:, None]
    np.testing.assert_allclose(sites.normals[curved], expected, atol=1e-12)


def test_an_interval_has_even_sites_and_two_ends():
    mesh = dmesh.create_unit_interval(SELF, 7)
    points = oed.candidates(mesh, 5).points[:, 0]
    np.testing.assert_allclose(points, [0.1, 0.3, 0.5, 0.7, 0.9], atol=0.01)
    ends = oed.candidates(mesh, 2, surface=True)
    assert (ends.points.tolist(), ends.normals.tolist()) == ([[0], [1]], [[-1], [1]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"count": 0}, "at least 1"),
        ({"count": 3, "surface": True}, "too few"),
        ({"count": 3, "region": "town"}, "no tags"),
        ({"count": 1, "region": 1, "surface": True}, "not both"),
    ],
)
def test_impossible_requests_are_refused(arguments, cause):
    with pytest.raises(oed.InputError, match=cause):
        oed.candidates(dmesh.create_unit_interval(SELF, 4), **arguments)


def plainly_spread(points, count):
    """The method of release 0.1.0: recursive cuts, then 20 of Lloyd's steps with a k-d tree."""
    points = (points - points.mean(axis=0)) / np.ptp(points, axis=0).max()
    cluster, tilt = np.empty(len(points), dtype=int), 0.01 * np.sqrt([2, 3, 5])[: points.shape[1]]

    def cut(members, first, wanted):
        cluster[members], own, half = first, points[members], wanted // 2
        if half:
            members = members[np.argsort(own[:, own.var(axis=0).argmax()] + own @ tilt)]
            cut(members[: len(members) * half // wanted], first, half)
            cut(members[len(members) * half // wanted :], first + half, wanted - half)

    def centroids():
        return np.transpose([np.bincount(cluster, x) / np.bincount(cluster) for x in points.T])

    cut(np.arange(len(points)), 0, count)
    for _ in range(20):
        nearest = KDTree(centroids()).query(points)[1]
        while (emptied := ~np.isin(cluster, nearest)).any():
            nearest[emptied] = cluster[emptied]
        cluster = nearest
    distance = np.linalg.norm(points - centroids()[cluster], axis=1)
    return [np.where(cluster == each, distance, np.inf).argmin() for each in range(count)]


def clouds():
    rng = np.random.default_rng(0)
    cube, normals = rng.random((6000, 3)), rng.standard_normal((6000, 3))
    return {
        "line": (cube[:, :1], 1),
        "square": (cube[:, :2], 2),
        "cube": (cube, 3),
        "graded": (cube[:, :2] ** 4, 2),
        "sphere": (normals / np.linalg.norm(normals, axis=1, keepdims=True), 2),
        "islands": (rng.random((40, 2)).repeat(150, axis=0) + 1e-4 * normals[:, :2], 2),
        "exact ties": (np.cumsum(rng.integers(1, 3, (700, 1)), axis=0) * 1.0, 0),
    }


@pytest.mark.parametrize("count", [3, 301])
@pytest.mark.parametrize("name", clouds())
def test_the_short_cuts_change_no_choice(name, count):
    points, dim = clouds()[name]
    assert evenly_spread(points, count, dim).tolist() == plainly_spread(points, count)


def test_the_sites_are_those_of_the_first_release():
    """Users' readings are keyed to them."""
    square = oed.candidates(dmesh.create_unit_square(SELF, 3, 3), 100).points
    bracket = oed.candidates(oed.read_mesh(MESHES / "bracket.msh"), 100).points
    sums = [np.arange(100) @ points for points in (square, bracket)]
    released = [
        3173.0439106205754,
        2859.989196243235,
        396.61991102903295,
        158.49273690811373,
        90.66538084746327,
    ]
    np.testing.assert_allclose(np.concatenate(sums), released, rtol=1e-12)
