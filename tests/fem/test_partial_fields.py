"""Matérn fields on cells, on a region, on a boundary, and with a known zone."""

import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD, at_left, clamp, distorted, facets, scattered
from scipy.special import kv
from ufl import ds, dx, exp, grad, inner

import oedtoolkit as oed
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.io.tables.csv_files import write_csv


def cells(mesh, where):
    return meshes.locate_entities(mesh, mesh.topology.dim, where)


def west(x):
    return x[0] < 0.501


def dense(prior):
    """The covariance on one rank, and the places of its entries."""
    return prior.covariance(np.eye(len(prior.mean))), prior.space.tabulate_dof_coordinates()


def correlation_error(cell, n):
    mesh = distorted(meshes.create_unit_square(SELF, 4 * n, 3 * n, meshes.CellType[cell]))
    space, ranges = fem.functionspace(mesh, ("DG", 0)), np.array([0.2, 0.3])
    prior = oed.MaternPrior(space, std=lambda x: 1 + x[0], range=ranges)
    centres = space.tabulate_dof_coordinates()[:, :2]
    middle, std = np.linalg.norm(centres - 0.5, axis=1).argmin(), 1 + centres[:, 0]
    found = prior.covariance(1.0 * (np.arange(len(std)) == middle)) / std / std[middle]
    distance = 8**0.5 * np.linalg.norm((centres - centres[middle]) / ranges, axis=1).clip(1e-9)
    assert found[middle] == pytest.approx(1, rel=1e-9)
    return np.abs(found - distance * kv(1, distance)).max()


@pytest.mark.parametrize(
    "cell", ["triangle", pytest.param("quadrilateral", marks=pytest.mark.slow)]
)
def test_a_field_on_skewed_cells_converges_to_the_matern_correlation(cell):
    coarse, fine = correlation_error(cell, 16), correlation_error(cell, 32)
    assert fine < min(0.03, coarse / 2)


def test_a_field_on_a_boundary_is_correlated_along_it_and_round_its_corners():
    mesh = meshes.create_unit_square(SELF, 16, 16)
    space = fem.functionspace(mesh, ("Lagrange", 2))
    prior = oed.MaternPrior(space, std=2.0, range=0.5, facets=facets(mesh), mean=1, elsewhere=0)
    x, y, _ = space.tabulate_dof_coordinates().T
    edge = np.minimum(np.minimum(x, 1 - x), np.minimum(y, 1 - y)) < 1e-9
    along = np.where(x > y, x + y, 4 - x - y)[edge]
    gaps = np.abs(along - along[:, None])
    distance = 12**0.5 * np.minimum(gaps, 4 - gaps) / 0.5
    covariance = dense(prior)[0]
    exact = 4 * (1 + distance) * np.exp(-distance)
    assert covariance[np.ix_(edge, edge)] == pytest.approx(exact, abs=0.005)
    assert not covariance[~edge].any()
    assert prior.mean == pytest.approx(1.0 * edge)


@pytest.mark.parametrize("element", [("Lagrange", 3), ("DG", 0)])
def test_a_field_on_a_region_is_that_on_a_mesh_of_the_region(element):
    whole = meshes.create_unit_square(SELF, 6, 4)
    half = meshes.create_rectangle(SELF, [[0, 0], [0.5, 1]], [3, 4])
    stated = {"std": lambda x: 1 + x[1], "range": 0.6}
    found, places = dense(
        oed.MaternPrior(fem.functionspace(whole, element), **stated, cells=cells(whole, west))
    )
    expected, own = dense(oed.MaternPrior(fem.functionspace(half, element), **stated))
    same = np.linalg.norm(own[:, None] - places, axis=2).argmin(axis=1)
    assert found[np.ix_(same, same)] == pytest.approx(expected, abs=1e-9)
    assert np.count_nonzero(found.diagonal()) == len(own)


@pytest.mark.slow
def test_a_field_on_a_face_of_a_solid_is_that_on_a_flat_mesh():
    cube = meshes.create_unit_cube(SELF, 2, 4, 3, meshes.CellType.hexahedron)
    flat = meshes.create_unit_square(SELF, 4, 3, meshes.CellType.quadrilateral)
    solid, plane = (fem.functionspace(mesh, ("Lagrange", 2)) for mesh in (cube, flat))
    found, places = dense(oed.MaternPrior(solid, 1.0, (9, 0.8, 0.6), facets=facets(cube, at_left)))
    expected, own = dense(oed.MaternPrior(plane, 1.0, (0.8, 0.6)))
    same = np.linalg.norm(own[:, None, [2, 0, 1]] - places, axis=2).argmin(axis=1)
    assert found[np.ix_(same, same)] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("element", [("Lagrange", 1), ("DG", 0)])
def test_a_field_is_known_where_its_std_is_zero(element):
    space = fem.functionspace(meshes.create_unit_square(SELF, 6, 5), element)
    prior = oed.MaternPrior(space, std=lambda x: 1.5 * west(x), range=0.5)
    covariance, places = dense(prior)
    free = west(places.T)
    assert covariance.diagonal() == pytest.approx(2.25 * free)
    assert prior.precision(covariance) == pytest.approx(np.diag(1.0 * free), abs=1e-7)
    drawn = prior.deviations([Key(0, Stream.CHECK, n) for n in range(2000)])
    assert not drawn[:, ~free].any()
    whitened = np.linalg.solve(np.linalg.cholesky(covariance[np.ix_(free, free)]), drawn[:, free].T)
    assert np.abs(np.cov(whitened) - np.eye(free.sum())).max() < 0.12


@pytest.mark.parametrize("degree", [1, 2])
def test_a_std_that_is_a_function_keeps_its_zeros(degree):
    mesh = meshes.create_unit_square(SELF, 8, 8)
    std = fem.Function(fem.functionspace(mesh, ("Lagrange", 1)))
    std.interpolate(lambda x: 1.0 * west(x))
    space = fem.functionspace(mesh, ("Lagrange", degree))
    prior = oed.MaternPrior(space, std, 0.5, cells=np.arange(128) if degree == 1 else None)
    assert np.array_equal(prior.free, space.tabulate_dof_coordinates()[:, 0] < 0.62)


def test_a_sloping_boundary_has_the_range_of_its_own_direction():
    mesh = meshes.create_unit_square(SELF, 100, 1)
    bed = facets(mesh, lambda x: x[1] == 0)
    mesh.geometry.x[:, 1] += mesh.geometry.x[:, 0]
    space, ranges = fem.functionspace(mesh, ("Lagrange", 1)), np.array([10, 0.2])
    covariance, places = dense(oed.MaternPrior(space, 1.0, ranges, facets=bed))
    on_bed = np.flatnonzero(covariance.diagonal())
    distance = 12**0.5 * np.linalg.norm((places[on_bed, :2] - 0.5) / ranges, axis=1)
    found = covariance[on_bed[distance.argmin()], on_bed]
    assert found == pytest.approx((1 + distance) * np.exp(-distance), abs=0.005)


@pytest.mark.parallel
@pytest.mark.parametrize(
    "cell",
    ["triangle", *(pytest.param(x, marks=pytest.mark.slow) for x in ("tetrahedron", "hexahedron"))],
)
def test_a_boundary_field_does_not_spill_onto_the_next_facets(cell):
    make, dim = (
        (meshes.create_unit_square, 2) if cell == "triangle" else (meshes.create_unit_cube, 3)
    )
    mesh = make(WORLD, *[4] * dim, meshes.CellType[cell])
    space = fem.functionspace(mesh, ("Lagrange", 1))
    inlet = facets(mesh, lambda x: at_left(x) & (x[1] < 0.26))
    problem = oed.Problem(
        oed.PDE(space, lambda u, m, p: u * p * dx - m * p * ds),
        oed.MaternPrior(space, 1.0, 1.0, mean=100.0, facets=inlet, elsewhere=1.0),
        oed.PointSensors([[0.5] * dim]),
        oed.Noise(1),
        forecasts={"held": lambda u, m: u * dx, "inflow": lambda u, m: m * ds},
    )
    model = problem.model()
    assert model.at(model.prior.mean).forecasts() == pytest.approx([25 + 2 * dim - 0.25] * 2)


def lined(comm, lining=-1.0, inlet=at_left):
    """Unknown ground beside a known lining, with an unknown inflow, leakage and source."""
    mesh = meshes.create_unit_square(comm, 6, 6)
    space, by_cell = (fem.functionspace(mesh, x) for x in [("Lagrange", 1), ("DG", 0)])
    top = facets(mesh, lambda x: np.isclose(x[1], 1))
    roof = ufl.ds(mesh, subdomain_data=meshes.meshtags(mesh, 1, np.sort(top), 1))(1)

    def residual(u, m, p):
        return (exp(m.k) * inner(grad(u), grad(p)) - m.f * p) * dx + exp(m.leak) * u * p * roof

    prior = {
        "k": oed.MaternPrior(space, 0.3, 0.6, cells=cells(mesh, west), elsewhere=lining),
        "head": oed.MaternPrior(space, 0.2, 0.7, mean=1.0, facets=facets(mesh, inlet)),
        "leak": oed.MaternPrior(space, 0.3, 0.7, facets=top),
        "f": oed.MaternPrior(by_cell, lambda x: 0.5 * (x[1] < 0.5), 0.6),
    }
    pde = oed.PDE(space, residual, [oed.Dirichlet(space, facets(mesh, inlet), lambda m: m.head)])
    return oed.Problem(pde, prior, oed.PointSensors(scattered(10, 2)), oed.Noise(0.02))


@pytest.fixture(scope="module")
def problem():
    return lined(WORLD)


@pytest.mark.parallel
def test_derivatives_and_fingerprints_hold_on_any_ranks(problem):
    assert all(check.passed for check in oed.check(problem))
    usual = problem.model().fingerprints()
    assert lined(SELF).model().fingerprints() == usual
    for change in ({"lining": -1.001}, {"inlet": lambda x: at_left(x) & (x[1] < 0.9)}):
        assert lined(SELF, **change).model().fingerprints()["prior"] != usual["prior"]


@pytest.mark.parallel
def test_a_known_zone_stays_known_right_up_to_its_edge(problem):
    truth, near = oed.draw_truth(problem, seed=1), [[0.499, 0.4], [0.501, 0.4]]
    assert truth.parameter("k", near)[1] == pytest.approx(-1, abs=1e-12)
    by_gram, by_slepc = (
        oed.laplace(problem, truth.readings, spectrum=x).parameter("k", near)
        for x in ("gram", "slepc")
    )
    assert by_gram.mean[1] == pytest.approx(-1, abs=1e-12)
    assert by_gram.std[1] == 0 and 0.05 < by_gram.std[0] < 0.3
    assert by_slepc.std == pytest.approx(by_gram.std, rel=1e-5)


@pytest.mark.parallel
def test_an_outside_sampler_cannot_move_what_is_known(problem):
    truth = oed.draw_truth(problem, seed=1)
    density = oed.log_posterior(problem, truth.readings)
    step = 1.0 * density.prior.known
    value, gradient = density.value_and_gradient(truth.z + step)
    assert value == pytest.approx(density(truth.z) - WORLD.allreduce(step.sum()) / 2)
    assert gradient[density.prior.known] == pytest.approx(-1)
    assert density.unknowns(truth.z + step).k.x.array == pytest.approx(truth.unknowns.k.x.array)


@pytest.mark.slow
def test_maps_show_a_boundary_field_on_its_boundary_alone(tmp_path):
    problem = lined(SELF)
    posterior = oed.laplace(problem, oed.draw_truth(problem).readings)
    summary = posterior.summary
    on_inlet = at_left(summary.domain.vertices.T)
    assert np.array_equal(~np.isnan(summary.fields["head"].std[:, 0]), on_inlet)
    write_csv(tmp_path / "fields.csv", summary.columns())
    assert "nan" not in str(posterior) + (tmp_path / "fields.csv").read_text()
    plan = oed.plan(problem, 3, samples=4, nuisance=["leak"], verify=False, comm=SELF)
    assert plan.uncertainty.fields["head"].before == pytest.approx(0.2 * on_inlet)
    oed.write_report(plan, tmp_path / "report.html")


def test_a_dataset_holds_a_boundary_field_on_its_boundary():
    dataset = oed.simulate(lined(SELF), 4, points=30, comm=SELF)
    head = dataset.parameters["head"]
    assert head.points[..., 0] == pytest.approx(0)
    assert 0.05 < head.values.std() < 0.5


def test_an_unknown_inflow_has_the_posterior_of_dense_algebra():
    mesh = meshes.create_unit_square(SELF, 8, 8)
    space = fem.functionspace(mesh, ("Lagrange", 1))
    prior = oed.MaternPrior(space, 1.0, 0.6, facets=facets(mesh, at_left), elsewhere=0.0)
    held = clamp(space, lambda x: x[0] + np.abs(x[1] - 0.5) * 4 > 0.999)
    pde = oed.PDE(space, lambda u, m, p: inner(grad(u), grad(p)) * dx - m * p * ds, [held])
    problem = oed.Problem(pde, prior, oed.PointSensors(scattered(7, 2) / 2 + 0.1), oed.Noise(0.003))
    model, covariance = problem.model(), dense(prior)[0]
    forward = np.transpose([model.at(z).readings for z in np.eye(len(covariance))])
    gram = forward @ covariance @ forward.T + 0.003**2 * np.eye(7)
    after = covariance - covariance @ forward.T @ np.linalg.solve(gram, forward @ covariance)
    posterior = oed.laplace(problem, oed.draw_truth(problem).readings)
    assert posterior.variance().x.array == pytest.approx(after.diagonal(), abs=1e-9)
    goal = oed.evaluate(oed.linearize(problem, 2, comm=SELF), range(7), goal="m").goal
    lengths = np.where(np.isclose(np.abs(dense(prior)[1][:, 1] - 0.5), 0.5), 1 / 16, 1 / 8)
    assert (goal.before, goal.after) == pytest.approx((1, (lengths @ after.diagonal()) ** 0.5))


@pytest.mark.parallel
@pytest.mark.parametrize(
    "use", ["a Dirichlet value", "at_points", "a reading", "the initial state"]
)
def test_a_boundary_field_is_refused_off_its_facets(use):
    mesh = meshes.create_unit_square(WORLD, 4, 4)
    space, inside = fem.functionspace(mesh, ("Lagrange", 1)), [[0.1, 0.5]]

    def residual(u, u_t, m, p, t):
        return u_t * p * dx - oed.at_points(p, inside if use == "at_points" else (0, 0.1), m)

    top = oed.Dirichlet(space, facets(mesh, lambda x: x[1] == 1), lambda m: m)
    start = (lambda m: m) if use == "the initial state" else 0.0
    pde = oed.TransientPDE(space, residual, [0, 1], start, [top] * (use == "a Dirichlet value"))
    sensors = oed.PointSensors(inside if use == "a reading" else [[0, 0.5]], lambda u, m: m)
    prior = oed.MaternPrior(space, 1, 2, facets=facets(mesh, at_left))
    with pytest.raises(oed.InputError, match=f"{use} takes it off them"):
        oed.Problem(pde, prior, sensors, oed.Noise(1)).solve()


MISTAKES = {
    "not both": lambda V: oed.MaternPrior(V, 1, 2, cells=[0], facets=[0]),
    "given no cells": lambda V: oed.MaternPrior(V, 1, 2, cells=[]),
    "indices of facets": lambda V: oed.MaternPrior(V, 1, 2, facets="inlet"),
    "indices of cells": lambda V: oed.MaternPrior(V, 1, 2, cells=[99]),
    "outside a prior's cells": lambda V: oed.MaternPrior(V, 1, 2, elsewhere=0),
    "no meaning in an integral over dx": lambda V: oed.Problem(
        oed.PDE(V, lambda u, m, p: (u - m) * p * dx),
        oed.MaternPrior(V, 1, 2, facets=facets(V.mesh)),
        oed.PointSensors([[0.5, 0.5]]),
        oed.Noise(1),
    ),
    "zero only where": lambda V: oed.MaternPrior(V, 0, 2),
    "on facets needs a continuous": lambda V: oed.MaternPrior(
        fem.functionspace(V.mesh, ("DG", 0)), 1, 2, facets=facets(V.mesh)
    ),
    "cannot jump": lambda V: oed.MaternPrior(
        V, lambda x: 1.0 * west(x), 2, mean=fem.Function(fem.functionspace(V.mesh, ("DG", 0)))
    ),
}


@pytest.mark.parallel
@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(oed.InputError, match=message):
        MISTAKES[message](fem.functionspace(meshes.create_unit_square(WORLD, 2, 2), ("P", 1)))
