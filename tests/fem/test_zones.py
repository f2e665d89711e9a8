"""One unknown for each region."""

import json

import numpy as np
import pytest
from dolfinx import fem
from dolfinx import mesh as meshes
from launching import ROOT
from models import SELF, WORLD, at_left, clamp, facets
from ufl import ds, dx, exp, grad, inner

import oedtoolkit as oed
from oedtoolkit.inference import low_rank


def strips(mesh, count):
    """Tags 10, 20 and so on, from left to right, on the cells that this rank owns."""
    cells = np.arange(mesh.topology.index_map(mesh.topology.dim).size_local, dtype=np.int32)
    middles = meshes.compute_midpoints(mesh, mesh.topology.dim, cells)[:, 0]
    return meshes.meshtags(mesh, mesh.topology.dim, cells, 10 + 10 * np.int32(count * middles))


LAYERS = {30: oed.LogNormal(2.0, 0.2), 10: oed.Uniform(0.5, 1.5), 20: 0.25, 40: oed.Normal(4, 0.3)}


def wall(comm, layers=LAYERS, timed=False):
    """A flux q through four layers in series, of which the second is known."""
    mesh = meshes.create_unit_interval(comm, 8)
    space = fem.functionspace(mesh, ("Lagrange", 1))

    def residual(u, m, p):
        return m.k * inner(grad(u), grad(p)) * dx - m.q * p * ds

    def in_time(u, u_t, m, p, t):
        return m.k * u_t * p * dx + residual(u, m, p)

    held, times = [clamp(space, at_left)], np.linspace(0, 1, 11)
    return oed.Problem(
        oed.TransientPDE(space, in_time, times, bcs=held)
        if timed
        else oed.PDE(space, residual, held),
        {"q": oed.Normal(3.0, 0.1), "k": oed.Zones(strips(mesh, 4), layers)},
        oed.PointSensors([0.25, 0.5, 0.75, 1.0], times=[0.5, 1.0] if timed else None),
        oed.Noise(0.01),
    )


@pytest.mark.parallel
def test_layers_in_series_add_their_resistances():
    model = wall(WORLD).model()
    z = model.prior.parameter({"k": {10: 0.8, "40": 5.0}})
    assert model.prior.values(z).k == pytest.approx({"30": 2.0, "10": 0.8, "40": 5.0})
    assert model.at(z).readings == pytest.approx(np.cumsum(3 / 4 / np.array([0.8, 0.25, 2, 5])))


@pytest.mark.parallel
@pytest.mark.parametrize("timed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_derivatives_and_fingerprints_hold_on_any_ranks(timed):
    problem = wall(WORLD, timed=timed)
    assert all(check.passed for check in oed.check(problem) if check.name != "time steps")
    usual = problem.model().fingerprints()
    assert wall(SELF, timed=timed).model().fingerprints() == usual
    for change in ({20: 0.251}, {30: oed.LogNormal(2.0, 0.21)}):
        assert wall(SELF, LAYERS | change, timed).model().fingerprints()["prior"] != usual["prior"]


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("laplace", marks=pytest.mark.parallel),
        pytest.param("sampling", marks=pytest.mark.slow),
    ],
)
def test_results_are_named_by_zone_and_mapped(method, shared_path):
    problem, places = wall(WORLD), [0.1, 0.3, 0.6]
    truth = oed.draw_truth(problem, seed=2)
    posterior = oed.infer(problem, truth.readings, method=method, out=shared_path, draws=4)
    assert list(posterior.summary.entries) == ["q", "k[30]", "k[10]", "k[40]"]
    for zone, value in truth.unknowns.k.items():
        assert abs(posterior.mean.k[zone] - value) < 4 * posterior.variance().k[zone] ** 0.5
    mean, std = posterior.parameter("k", places)
    assert mean[:, 0] == pytest.approx([posterior.mean.k["10"], 0.25, posterior.mean.k["30"]])
    assert std[1] < 1e-12 and 0 < std[0] < 0.03
    assert truth.parameter("k", places)[:2, 0] == pytest.approx([truth.unknowns.k["10"], 0.25])
    assert list(oed.to_arviz(posterior, draws=10).posterior["k_zone"]) == ["30", "10", "40"]
    assert (shared_path / "paraview" / "k.pvd").exists()
    assert "k[30]" in json.loads((shared_path / "posterior.json").read_text())["unknowns"]


def recharge(count, sensors):
    """A source with one Gaussian strength in each of `count` strips, so that all is linear."""
    mesh = meshes.create_unit_interval(SELF, count)
    space = fem.functionspace(mesh, ("Lagrange", 1))
    pde = oed.PDE(space, lambda u, m, p: (inner(grad(u), grad(p)) - m * p) * dx, [clamp(space)])
    std, x = np.linspace(5, 20, count), np.arange(1, sensors + 1) / (sensors + 1)
    x, middles = np.round(x * count)[:, None] / count, (np.arange(count) + 0.5) / count
    forward = np.minimum(x, middles) * (1 - np.maximum(x, middles)) / count
    zones = oed.Zones(strips(mesh, count), oed.Normal(0.0, std))
    return oed.Problem(pde, zones, oed.PointSensors(x), oed.Noise(0.002)), forward, std


@pytest.mark.parametrize(("count", "dense"), [(5, True), (1000, True), (1000, False)])
def test_a_plan_gives_each_zone_its_exact_variance(count, dense, monkeypatch, tmp_path):
    monkeypatch.setattr(low_rank, "MOST_DENSE", 1000 * dense)
    problem, forward, std = recharge(count, 4)
    oed.plan(problem, 3, goal="m", samples=2, verify=False, comm=SELF).save(tmp_path / "plan")
    plan = oed.load(tmp_path / "plan")
    chosen = forward[plan.design.indices] * std
    after = std**2 * np.linalg.inv(np.eye(count) + chosen.T @ chosen / 0.002**2).diagonal()
    assert plan.design.goal.after == pytest.approx(after.mean() ** 0.5)
    assert list(plan.uncertainty.zones)[:2] == ["m[10]", "m[20]"]
    assert np.transpose([*plan.uncertainty.zones.values()]) == pytest.approx(
        np.array([std, after**0.5])
    )


@pytest.mark.slow
def test_zones_and_vectors_are_drawn_independently():
    dataset = oed.simulate(wall(SELF), 128, points=4, comm=SELF)
    drawn = np.hstack([dataset.parameters["q"], dataset.parameters["k"]])
    assert np.corrcoef(drawn.T) == pytest.approx(np.eye(4), abs=0.1)
    assert np.median(drawn, axis=0) == pytest.approx([3, 2, 1, 4], rel=0.02)


@pytest.mark.parallel
def test_zones_take_the_names_in_a_mesh_file():
    site = oed.read_mesh(ROOT / "meshes" / "aquifer.msh", comm=WORLD)
    first, *others = [tag.name for tag in site.regions]
    assert oed.Zones(site, oed.Normal()).names == [first, *others]
    zones = oed.Zones(site, {first: oed.Normal(1.5, 1)}, elsewhere=-2.0)
    space = fem.functionspace(site.mesh, ("Lagrange", 1))
    pde = oed.PDE(space, lambda u, m, p: (u - exp(m)) * p * dx)
    forecasts = {"total": lambda u, m: m * site.dx(), "first": lambda u, m: m * site.dx(first)}
    forecasts["rest"] = lambda u, m: m * site.dx(*others)
    sensors = oed.PointSensors(oed.candidates(site, 2))
    model = oed.Problem(pde, zones, sensors, oed.Noise(1), forecasts=forecasts).model()
    point = model.at(model.prior.mean)
    area = WORLD.allreduce(point.forecast_gradients()[0].sum())
    whole = WORLD.allreduce(fem.assemble_scalar(fem.form(1 * site.dx())))
    assert point.forecasts()[1:] == pytest.approx([1.5 * area, -2 * (whole - area)])


def marked(mesh, values):
    function = fem.Function(fem.functionspace(mesh, ("DG", 0)))
    function.interpolate(values)
    return function


@pytest.mark.parallel
@pytest.mark.parametrize("side", [1, -1])
def test_conditions_and_starts_respect_the_edge_of_a_zone(side):
    mesh = meshes.create_unit_square(WORLD, 4, 3)
    mesh.geometry.x[:, 1] **= 2
    space = fem.functionspace(mesh, ("Lagrange", 1))
    zones = oed.Zones(marked(mesh, lambda x: side * (x[0] - 0.5) > 0), {1: oed.Normal(10), 0: 0})
    top = facets(mesh, lambda x: (x[1] > 0.99) & (side * (x[0] - 0.5) > -0.01))

    def flow(u, m, p):
        return inner(grad(u), grad(p)) * dx

    held = oed.PDE(space, flow, [oed.Dirichlet(space, top, lambda m: m)])
    cooling = oed.TransientPDE(
        space, lambda u, u_t, m, p, t: u_t * p * dx + flow(u, m, p), [0, 0.1], lambda m: m
    )
    sensors = oed.PointSensors([[0.1, 0.1]], times=[0.1])
    states = oed.Problem({"held": held, "cooling": cooling}, zones, sensors, oed.Noise(1)).solve()
    assert states["held"].x.array == pytest.approx(10)
    heat = fem.assemble_scalar(fem.form(states["cooling"].at(0.1) * dx))
    assert WORLD.allreduce(heat) == pytest.approx(5)


MISTAKES = {
    "no single region is called 'clay'": lambda x: oed.Zones(strips(x, 2), {"clay": oed.Normal()}),
    "in no zone \\(those of 20\\)": lambda x: oed.Zones(strips(x, 2), {10: oed.Normal()}),
    "every zone is known": lambda x: oed.Zones(strips(x, 2), {10: 1.0, 20: 2.0}),
    "2 zones, but their prior has 3": lambda x: oed.Zones(strips(x, 2), oed.Normal([0, 0, 0])),
    "prior on one number": lambda x: oed.Zones(strips(x, 1), {10: oed.Normal([0, 0])}),
    "write a plain number": lambda x: oed.Zones(strips(x, 2), oed.Normal(1, [1, 0])),
    "whole numbers": lambda x: oed.Zones(marked(x, lambda x: x[0]), oed.Normal()),
    "not this Mesh": lambda x: oed.Zones(x, oed.Normal()),
    "not on the PDE's mesh": lambda x: oed.Problem(
        wall(WORLD).pde,
        oed.Zones(strips(x, 2), oed.Normal()),
        oed.PointSensors([0.5]),
        oed.Noise(1),
    ),
    "an unknown zone of k": lambda x: wall(WORLD).solve(k={20: 1.0}),
}


@pytest.mark.parallel
@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(oed.InputError, match=message):
        MISTAKES[message](meshes.create_unit_interval(WORLD, 4))
