"""A checkpoint belongs to one model: to its forms and their data, however they are shared."""

from dataclasses import replace

import models
import numpy as np
import pytest
import ufl
from dolfinx import fem
from dolfinx import mesh as meshes
from models import SELF, WORLD

import oedtoolkit as oed
from oedtoolkit.fem.models.model import FemModel

USUAL = {
    "cap": 50.0,
    "constant": 60.0,
    "spot": 1.0,
    "wind": 1.0,
    "zone": 0.5,
    "degree": 4,
    "wall": 0.0,
    "side": 0,
    "inflow": 1.0,
    "std": 0.5,
    "mean": 0.0,
    "high": 2.0,
    "limit": 70.0,
    "x": 0.3,
    "heading": 1.0,
    "tail": 80.0,
    "steps": 30,
}
PARTS = {
    "PDE": "cap constant spot wind zone degree wall side inflow",
    "prior": "std mean",
    "sensor": "limit x heading",
    "forecast": "tail",
    "solver setting": "steps",
}


def build(comm=SELF, **changes):
    """Several of the settings act only at draws that are too rare to be met."""
    given = USUAL | changes
    mesh = meshes.create_unit_square(comm, 5, 4)
    space = fem.functionspace(mesh, ("Lagrange", 3))
    field = fem.functionspace(mesh, ("Lagrange", 1))
    source, wind = fem.Function(space), fem.Function(fem.functionspace(mesh, ("RT", 2)))
    source.interpolate(lambda x: np.where(np.hypot(x[0] - 1, x[1] - 1) < 0.01, given["spot"], x[0]))
    wind.interpolate(lambda x: np.array([given["wind"] * x[1], x[0] ** 2]))
    cells = np.arange(mesh.topology.index_map(2).size_local, dtype=np.int32)
    zones = 1 + (meshes.compute_midpoints(mesh, 2, cells)[:, 0] > given["zone"]).astype(np.int32)
    dx = ufl.dx(mesh, subdomain_data=meshes.meshtags(mesh, 2, cells, zones), degree=given["degree"])
    ceiling = fem.Constant(mesh, given["constant"])

    def residual(u, m, p):
        conductivity = ufl.exp(ufl.min_value(ufl.min_value(m.k, given["cap"]), ceiling))
        flow = conductivity * ufl.inner(ufl.grad(u), ufl.grad(p)) + ufl.dot(wind, ufl.grad(u)) * p
        return (flow - source * p) * dx + u * p * dx(2, degree=given["degree"])

    walls = models.facets(mesh, lambda x: np.isclose(x[1], given["side"]))
    wall = fem.dirichletbc(given["wall"], fem.locate_dofs_topological(space, 1, walls), space)
    inlet = oed.Dirichlet(
        space, models.facets(mesh, models.at_left), lambda m: given["inflow"] * m.a
    )
    return oed.Problem(
        oed.PDE(space, residual, [wall, inlet], petsc_options={"snes_max_it": given["steps"]}),
        {
            "k": oed.MaternPrior(field, given["std"], 0.8, mean=given["mean"]),
            "a": oed.Uniform(1.0, given["high"]),
        },
        oed.PointSensors(
            [[given["x"], 0.4], [0.7, 0.7]],
            lambda u, m, d: ufl.min_value(u, given["limit"]) + ufl.dot(d, ufl.grad(u)),
            directions=[1.0, given["heading"]],
        ),
        oed.Noise(0.1),
        forecasts={"q": lambda u, m: ufl.min_value(u, given["tail"]) * ufl.dx(degree=2)},
    )


@pytest.fixture(scope="module")
def usual():
    return build().model().fingerprints()


@pytest.mark.parametrize(
    ("part", "name"), [(part, name) for part, names in PARTS.items() for name in names.split()]
)
def test_any_edit_changes_its_own_part(usual, part, name):
    value = USUAL[name] + {"degree": 1, "side": 1, "steps": 1, "zone": 0.2}.get(name, 1e-4)
    edited = build(**{name: value}).model().fingerprints()
    assert [each for each in usual if usual[each] != edited[each] and each != "solution"] == [part]


@pytest.mark.parallel
def test_neither_the_ranks_nor_what_was_made_before_change_any_part(usual):
    assert build(WORLD).model().fingerprints() == usual
    line = meshes.create_unit_interval(SELF, 1)
    for make in models.ALL:
        alone = make(SELF).model().fingerprints()
        while not str(ufl.Constant(line).count()).endswith("97"):  # UFL sorts by such counts.
            pass
        assert make(WORLD).model().fingerprints() == alone


@pytest.mark.parametrize("verb", [oed.linearize, oed.simulate])
@pytest.mark.parametrize("change", [{"cap": 1.5}, {"high": 2.5}])
def test_an_edited_problem_cannot_resume(tmp_path, verb, change):
    verb(build(), 2, checkpoint=tmp_path)
    with pytest.raises(oed.InputError, match=r"different.* PDE"):
        verb(build(**change), 2, checkpoint=tmp_path)


def test_draws_that_failed_are_tried_again(tmp_path, monkeypatch):
    problem, solve, calls = models.source(n=4), FemModel.at, []

    def flaky(model, z):
        calls.append(z)
        if len(calls) == 7:
            raise oed.ConvergenceError("this once")
        return solve(model, z)

    monkeypatch.setattr(FemModel, "at", flaky)
    assert oed.simulate(problem, 60, points=1, checkpoint=tmp_path).failed == 1
    resumed = oed.simulate(problem, 60, points=1, checkpoint=tmp_path)
    assert (resumed.failed, len(calls)) == (0, 61)
    assert resumed.readings == pytest.approx(oed.simulate(problem, 60, points=1).readings)


def test_an_edit_to_the_smallest_values_of_a_function_is_seen():
    def fingerprints(least):
        base = models.source(n=4)
        k = fem.Function(fem.functionspace(base.mesh, ("DG", 0)))
        k.interpolate(lambda x: np.where(x[0] < 0.25, 1e-3, least))

        def residual(u, m, p):
            return (k * ufl.inner(ufl.grad(u), ufl.grad(p)) - m * p) * ufl.dx

        return replace(base, pde=replace(base.pde, residual=residual)).model().fingerprints()

    assert fingerprints(1e-15) != fingerprints(5e-15)
