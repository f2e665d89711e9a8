"""The methods for a large prior's variance, on meshes small enough for the exact one."""

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD
from scipy.spatial import Delaunay

import oedtoolkit as oed
from oedtoolkit.fem.priors import pointwise
from oedtoolkit.fem.priors.variances import corrections, methods, tiles
from oedtoolkit.inference import low_rank
from oedtoolkit.parallel import memory
from oedtoolkit.parallel.collectives import summed

pytestmark = pytest.mark.parallel


def slit(comm, dim, n):
    """An unstructured, graded box, cut part of the way through by a narrow gap."""
    grid = np.indices([n + 1] * dim).reshape(dim, -1).T / n
    moves = np.random.default_rng(0).uniform(-0.3, 0.3, grid.shape) / n
    points = (grid + moves * ((grid > 0) & (grid < 1))) ** 1.5
    cells = Delaunay(points).simplices
    corners = points[cells]
    solid = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) > 1e-14
    cut = np.ptp(1 * (corners[..., 0] > 0.4), axis=1) > 0
    used, cells = np.unique(cells[solid & ~(cut & (corners[:, 0, 1] > 0.2))], return_inverse=True)
    shape = basix.ufl.element("Lagrange", ["triangle", "tetrahedron"][dim - 2], 1, shape=(dim,))
    mine = slice(None if comm.rank == 0 else 0)
    return meshes.create_mesh(comm, cells[mine], ufl.Mesh(shape), points[used][mine])


def matern(mesh, element=("Lagrange", 1), std=1.0, range=0.6, **options):
    return oed.MaternPrior(fem.functionspace(mesh, element), std, range, **options)


def grid(comm, n):
    return meshes.create_unit_square(comm, n, n)


def bricks(comm, n):
    return meshes.create_unit_cube(comm, n, n, n, meshes.CellType.hexahedron)


def graded(mesh):
    mesh.geometry.x[:] **= 4
    return mesh


def corner(mesh):
    """A region that one of two ranks may have none of."""
    cells = meshes.locate_entities(mesh, 2, lambda x: x[0] + x[1] < 0.51)
    return matern(mesh, range=0.2, cells=cells)


IRREGULAR = {
    "a gap": lambda comm: matern(slit(comm, 2, 44)),
    "a solid": lambda comm: matern(slit(comm, 3, 12), range=0.8),
    "quadratic": lambda comm: matern(
        slit(comm, 2, 20), ("Lagrange", 2), anisotropy=[[1, 0.6], [0.6, 0.5]]
    ),
    "a known zone": lambda comm: matern(grid(comm, 40), std=lambda x: 1.0 * (x[0] + x[1] > 0.51)),
    "a corner": lambda comm: corner(grid(comm, 80)),
    "strong grading": lambda comm: matern(graded(grid(comm, 50)), range=0.3),
    "vectors": lambda comm: matern(grid(comm, 28), ("Lagrange", 1, (2,))),
    "cells": lambda comm: matern(slit(comm, 2, 36), ("DG", 0)),
}


def unscaled_std(prior):
    """At every entry that is not known, in the order of their places."""
    space, variances = prior.space, prior.support.extended(prior._unscaled.values)
    places = space.tabulate_dof_coordinates().repeat(space.dofmap.index_map_bs, axis=0)
    own = np.column_stack([places[: len(prior.mean)], variances**0.5])
    rows = np.vstack(space.mesh.comm.allgather(own[prior.free]))
    return rows[np.argsort(rows[:, :3] @ [1, np.pi, np.e**3]), 3]


def compare(build, exact):
    found = unscaled_std(build(WORLD))
    assert found == pytest.approx(exact, rel=0.02)
    if WORLD.size > 1:
        assert found == pytest.approx(unscaled_std(build(SELF)), rel=1e-8)
    return np.abs(found / exact - 1).max()


@pytest.mark.parametrize("case", IRREGULAR)
def test_tiles_are_within_two_percent_and_the_same_on_any_ranks(case, monkeypatch):
    exact = unscaled_std(IRREGULAR[case](SELF))
    monkeypatch.setattr(methods, "WHOLE_UP_TO", {2: 0, 3: 0})
    monkeypatch.setattr(tiles, "TILE", {2: 400, 3: 700})
    assert compare(IRREGULAR[case], exact) > 1e-6


def test_tiles_widen_their_margins_where_cells_are_flat_beside_the_ranges(monkeypatch):
    def build(comm):
        return matern(slit(comm, 2, 44), range=[30, 0.1])

    exact = unscaled_std(build(SELF))
    monkeypatch.setattr(methods, "WHOLE_UP_TO", {2: 0})
    monkeypatch.setattr(tiles, "TILE", {2: 400})
    assert compare(build, exact) > 1e-6
    monkeypatch.setattr(tiles, "PASSES", np.inf)
    assert unscaled_std(build(WORLD)) != pytest.approx(exact, rel=0.03)


def test_tiles_are_tested_in_a_thin_band_of_skewed_cells(monkeypatch):
    def build(comm):
        mesh = grid(comm, 100)
        mesh.geometry.x[:, 1] -= 14.4 * (mesh.geometry.x[:, 0].clip(0.66, 0.68) - 0.66)
        return matern(mesh, range=0.1)

    exact = unscaled_std(build(SELF))
    monkeypatch.setattr(methods, "WHOLE_UP_TO", {2: 0})
    monkeypatch.setattr(tiles, "TILE", {2: 1_500})
    assert compare(build, exact) > 1e-6
    monkeypatch.setattr(methods, "KINDS", 1)
    monkeypatch.setattr(methods, "PROBES", 24)
    assert unscaled_std(build(WORLD)) != pytest.approx(exact, rel=0.03)


def test_a_variance_that_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "allowance", lambda ranks: memory.Allowance(1e5, "this job has"))
    with pytest.raises(oed.InputError, match=r"prior's variance would need .* this job has"):
        matern(grid(WORLD, 20))


@pytest.mark.parametrize(
    "build",
    [
        lambda comm: matern(meshes.create_unit_cube(comm, 12, 12, 12)),
        lambda comm: matern(bricks(comm, 12), range=[0.5, 0.7, 0.9]),
        lambda comm: matern(bricks(comm, 11), ("DG", 0)),
    ],
)
def test_kriging_serves_a_regular_mesh_and_is_the_same_on_any_ranks(build, monkeypatch):
    exact = unscaled_std(build(SELF))
    monkeypatch.setattr(methods, "KRIGED_ABOVE", 0)
    assert compare(build, exact) > 1e-6


def uneven(comm):
    mesh = meshes.create_unit_cube(comm, 10, 10, 10)
    x = mesh.geometry.x
    x += 0.024 * np.sin(900 * x[:, [1, 2, 0]] ** 2 + 700 * x) * (x * (1 - x) > 1e-9)
    return matern(mesh, range=[1.0, 0.5, 0.2])


def hollow(comm):
    mesh = bricks(comm, 9)
    outer = meshes.locate_entities(mesh, 3, lambda x: np.abs(x - 0.5).max(axis=0) > 0.1)
    return matern(mesh, cells=outer)


def sheared(comm):
    mesh = bricks(comm, 10)
    mesh.geometry.x[:, 0] += 0.1 * mesh.geometry.x[:, 1]
    return matern(mesh)


def dented(comm):
    mesh = meshes.create_unit_cube(comm, 10, 10, 10)
    mesh.geometry.x[np.abs(mesh.geometry.x - [0.3, 0.6, 0.4]).max(axis=1) < 0.01] += 0.02
    return matern(mesh)


@pytest.mark.parametrize("build", [uneven, hollow, sheared, dented])
def test_kriging_is_not_used_where_it_could_be_wrong(build, monkeypatch):
    exact = unscaled_std(build(SELF))
    monkeypatch.setattr(methods, "KRIGED_ABOVE", 0)
    assert compare(build, exact) < 1e-9


def read_directly(prior):
    """Precise readings of the field itself, at four nodes."""
    points = np.array([[3, 4, 5], [6, 6, 10], [0, 2, 7], [8, 3, 3]]) / 10
    space = fem.functionspace(prior.space.mesh, ("Lagrange", 1))
    pde = oed.PDE(space, lambda u, m, p: (u - m) * p * ufl.dx)
    return oed.Problem(pde, prior, oed.PointSensors(points, lambda u, m: m), oed.Noise(0.01))


def mapped_stds(problem):
    """At the vertices: by a solve for each, from the Laplace posterior, and from a plan."""
    posterior, study = oed.laplace(problem, np.zeros(4)), oed.linearize(problem, 4)
    points = study.domain.vertices[study.contents.fine_vertices]
    at_points = posterior.model.interpolation("m", points)
    nodal = summed(posterior.law.comm, at_points @ posterior.nodal.std)
    after = oed.plan(study, 4).uncertainty.fields["m"].after
    return posterior.parameter(points=points).std.ravel(), nodal, after


ROUTES = {
    "solves": [],
    "the whole inverse": [(pointwise, "FEW_SOLVES", 0)],
    "interpolation": [
        (pointwise, "FEW_SOLVES", 0),
        (pointwise, "EXACT_UP_TO", {3: 0}),
        (corrections, "BATCH", 16),
    ],
    "low-rank factors": [(low_rank, "MOST_DENSE", 0)],
    "tiles": [
        (methods, "KRIGED_ABOVE", np.inf),
        (methods, "WHOLE_UP_TO", {3: 0}),
        (tiles, "TILE", {3: 400}),
    ],
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_estimated_variance_leaves_small_posterior_variances_right(route, monkeypatch):
    for setting in [(methods, "KRIGED_ABOVE", 0), *ROUTES[route]]:
        monkeypatch.setattr(*setting)

    def build(comm):
        return read_directly(matern(bricks(comm, 10), std=lambda x: 2 + x[0], range=1.2))

    problem = build(WORLD)
    assert problem.prior.estimated
    exact, *maps = mapped_stds(problem)
    assert exact.min() == pytest.approx(0.01, rel=1e-3)
    for found in maps:
        assert found == pytest.approx(exact, rel=0.015)
    if WORLD.size > 1:
        assert np.array(maps) == pytest.approx(np.array(mapped_stds(build(SELF))[1:]), rel=1e-5)


def test_a_fields_average_variance_is_right_in_every_sample_when_little_is_left(monkeypatch):
    monkeypatch.setattr(methods, "KRIGED_ABOVE", 0)
    problem = read_directly(matern(bricks(WORLD, 10), range=30))
    assert problem.prior.estimated
    posterior = oed.laplace(problem, np.zeros(4))
    field = problem.model().prior.fields["m"]
    nodes, weights = (np.concatenate(WORLD.allgather(x)) for x in (field.nodes, field.weights))
    exact = np.sqrt(weights @ posterior.parameter(points=nodes).std.ravel() ** 2)
    goal = oed.optimize(oed.linearize(problem, 6), 4, goal="m").goal
    assert goal.after == pytest.approx(exact, rel=1e-4)


def test_corrections_that_fail_their_test_say_so():
    points = np.random.default_rng(0).random((4_000, 3))
    true = 1 + 0.01 * np.random.default_rng(1).standard_normal(len(points))

    def exact(asked):
        return true[np.ravel(asked)]

    with pytest.warns(oed.InputWarning, match="may be off by"):
        corrections.corrected(SELF, exact, np.ones(len(true)), 0.95 * true, points)
