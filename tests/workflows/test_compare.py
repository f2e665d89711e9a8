import json
from dataclasses import replace
from itertools import combinations

import models
import numpy as np
import pytest
from launching import ROOT, launch
from studies import dense_eig

import oedtoolkit as oed

PROBLEM = """
import numpy as np, ufl
from dolfinx import fem, mesh
import oedtoolkit as oed

def build(comm):
    line = mesh.create_unit_interval(comm, 16)
    V, x = fem.functionspace(line, ("Lagrange", 2)), ufl.SpatialCoordinate(line)[0]
    left = fem.dirichletbc(0.0, fem.locate_dofs_geometrical(V, lambda x: x[0] < 1e-9), V)
    load = lambda m: m[0] + 12 * m[1] * ufl.cos(6 * x)
    return oed.Problem(
        oed.PDE(V, lambda u, m, p: (u.dx(0) * p.dx(0) - load(m) * p) * ufl.dx, [left]),
        oed.Normal([0, 0], 1),
        oed.PointSensors(np.linspace(0.04, 1, 9)),
        oed.Noise(oed.Between(0.1, 0.2)),
    )
"""


def exact_worst_eig(design):
    """From that problem's solution in closed form, at its largest noise."""
    x = np.linspace(0.04, 1, 9)[list(design)]
    jacobian = np.array([x - x**2 / 2, (np.cos(6 * x) - 1) / 3 + 2 * np.sin(6) * x]) / 0.2
    return np.linalg.slogdet(np.eye(2) + jacobian @ jacobian.T)[1] / 2


@pytest.mark.slow
def test_on_a_linear_problem_all_engines_agree_with_the_referee(tmp_path):
    (tmp_path / "line.py").write_text(PROBLEM)
    sizes = ["--samples", 2, "--simulations", 1000, "--referee-samples", 1500, "--effort", 0.1]
    request = ["line.py", "--budget", 2, "--random-designs", 8, *sizes, "--out", "out"]
    launch("oed", "compare", *request, cwd=tmp_path)
    found = json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert list(found["agreement"]) == ["adjoint", "surrogate", "simulation"]
    assert found["agreement"]["adjoint"]["relative_error"] < 0.01
    for engine in found["agreement"].values():
        assert engine["relative_error"] < 0.1
        assert engine["rank_correlation"] > 0.9
    exact = found["contenders"]["adjoint"]
    assert exact["worst"]["lower"] <= exact["estimates"]["adjoint"] <= exact["worst"]["upper"]
    ranked = sorted(map(exact_worst_eig, combinations(range(9), 2)), reverse=True)
    for name, row in found["contenders"].items():
        value = exact_worst_eig(row["indices"])
        assert row["worst"]["lower"] <= value <= row["worst"]["upper"]
        if name not in ("Sobol", "random"):
            # Of the 36 designs. The Monte Carlo engines cannot tell the first few apart.
            assert value >= ranked[2 if name in ("surrogate", "simulation") else 0]
    assert (tmp_path / "out" / "comparison.png").stat().st_size > 10_000


@pytest.mark.slow
def test_a_gain_beyond_the_shared_draws_is_verified_design_by_design():
    problem = models.source(n=4, sites=5, noise=oed.Noise(1e-4))
    sizes = {"samples": 1, "simulations": 200, "referee_samples": 1500, "random_designs": 3}
    found, study = oed.compare(problem, 3, effort=0.01, **sizes), oed.linearize(problem, 1)
    for row in found.contenders.values():
        assert 10 < row.worst.lower <= dense_eig(study, row.indices, study.noise) <= row.worst.upper
    assert found.agreement["adjoint"].relative_error < 0.01


def test_the_driver_says_how_it_is_used():
    assert "oed compare" in launch("python", ROOT / "drivers" / "compare.py", status=1).stderr


def test_installed_sensors_count_in_every_design_and_forbidden_sites_in_none():
    base = models.source(n=4, sites=7, noise=oed.Noise(0.04))
    sites = oed.Sites(base.sites.points, range(1, 8))
    sites.terms.installed[0] = sites.terms.forbidden[1:3] = True
    problem = replace(base, sensors=oed.PointSensors(sites, lambda u, m: 1.5 * u))
    found = oed.compare(
        problem, 2, samples=1, simulations=600, referee_samples=1500, random_designs=6
    )
    study = oed.linearize(problem, 1)
    for row in found.contenders.values():
        assert len(set(row.indices) & {3, 4, 5, 6}) == 2
        assert (
            row.worst.lower <= dense_eig(study, [0, *row.indices], study.noise) <= row.worst.upper
        )
    allowed = [dense_eig(study, [0, *pair], study.noise) for pair in combinations(range(3, 7), 2)]
    for estimate in found.agreement["adjoint"].estimates:
        assert min(abs(estimate - value) for value in allowed) < 1e-9
    chosen = found.contenders["adjoint"].indices
    assert dense_eig(study, [0, *chosen], study.noise) > max(allowed) - 1e-9 > np.median(allowed)
