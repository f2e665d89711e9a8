"""`oed design` for a real site: its options, and the page that it writes."""

import csv
import html
import json
import re

import models
import pytest
from launching import launch

import oedtoolkit as oed
from oedtoolkit.core.results.verification import Verification
from oedtoolkit.io.fingerprints import fingerprint

IDS = ["007", "=1+1", "<script>alert(1)</script>", "$a_$", "3-4", "{{ 7 * 7 }}"]
PROBLEM = """
import ufl
from dolfinx import fem, mesh
import oedtoolkit as oed

def build(comm, std=1.0):
    space = fem.functionspace(mesh.create_unit_interval(comm, 20), ("Lagrange", 1))
    return oed.Problem(
        oed.PDE(space, lambda u, m, p: (0.01 * u.dx(0) * p.dx(0) + (u - m) * p) * ufl.dx),
        oed.MaternPrior(space, std, 0.3),
        oed.PointSensors(oed.read_sites("sites.csv")),
        oed.Noise(0.1),
        forecasts={"<b>total": oed.Forecast(lambda u, m: u * ufl.dx, "<i>kg")},
    )
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "rod.py").write_text(PROBLEM)
    columns = {"id": IDS, "x": [0.1, 0.25, 0.4, 0.6, 0.75, 0.9], "cost": [None, 2, 3, 1, None, 4]}
    terms = {"installed": ["yes"] + [""] * 5, "forbidden": [""] * 4 + ["yes", ""]}
    oed.write_csv(folder / "sites.csv", columns | terms)
    request = ["--max-cost", 10, "--goal", "<b>total", "--samples", 2, "--seed", 5]
    launch("oed", "design", "rod.py", *request, "--no-verify", "--out", "first", cwd=folder)
    return folder


def answer(folder):
    return json.loads((folder / "design.json").read_text())


def test_the_sites_own_columns_count_by_default(site):
    design = answer(site / "first")
    assert (design["indices"], design["installed"], design["cost"]) == ([1, 2, 3, 5], [0], 10)
    assert design["goal"]["after"] == pytest.approx(design["assessment"]["figure"])


def test_the_page_stands_alone_and_users_text_stays_text(site):
    page = (site / "first" / "report.html").read_text()
    assert not re.search(r"<script|<b>|<i>|<link|href=|url\(", page)
    assert [source[:15] for source in re.findall(r'src="([^"]*)"', page)] == ["data:image/png;"] * 3
    assert {*IDS} - {"3-4"} == set(map(html.unescape, re.findall(r'class="id">([^<]*)<', page)))
    made = oed.load(site / "first" / "study.h5").provenance
    for fact in ["not verified", "seed 5", "dolfinx", made.mesh, fingerprint(site / "rod.py")]:
        assert fact in page
    with (site / "first" / "design.csv").open() as file:
        assert next(csv.DictReader(file))["id"] == "'=1+1"


def test_the_page_and_the_saved_plan_have_the_certificate(site):
    design, page = answer(site / "first"), (site / "first" / "report.html").read_text()
    assert design["certificate"]["bound"] == pytest.approx(design["goal"]["after"])
    assert "<strong>The best possible in this study:</strong> over its 2 samples" in page


def test_a_saved_study_with_new_terms_a_rival_and_a_lost_sensor(site):
    request = ["--budget", 1, "--samples", 1, "--set", "std=0.5", "--no-verify"]
    launch("oed", "design", "rod.py", *request, "--out", "calm", cwd=site)
    oed.write_csv(site / "terms.csv", {"id": ["3-4", "=1+1"], "forbidden": ["no", "yes"]})
    request = ["--constraints", "terms.csv", "--rival", "calm/study.h5", "--sensor-loss"]
    launch("oed", "design", "first/study.h5", "--budget", 4, *request, "--out", "second", cwd=site)
    design = answer(site / "second")
    assert (design["indices"], design["setback"]["rival"]) == ([2, 3, 4, 5], 0)
    left = {0, 2, 3, 4, 5} - {design["setback"]["lost"]}
    calm = oed.load(site / "calm" / "study.h5")
    calm.sites.terms.installed[:] = False
    assert design["value"] == pytest.approx(oed.evaluate(calm, left).eig)


def test_the_next_sensor_after_readings(site):
    oed.write_csv(site / "readings.csv", {"id": ["007", "$a_$"], "value": [0.3, -0.2]})
    request = ["--data", "readings.csv", "--budget", 1, "--samples", 1, "--out", "next"]
    launch("oed", "design", "rod.py", *request, cwd=site)
    design, before = answer(site / "next"), oed.load(site / "first" / "study.h5")
    assert (design["given"], design["installed"]) == ([0, 3], [])
    gains = [oed.evaluate(before, [3, *new]).eig for new in ([], [1], [2], [5])]
    assert design["eig"] == pytest.approx(max(gains) - gains[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--budget", 1, "--goal", "leak"], "goal must be one of"), (["--max-cost", 0.5], "buys no")],
)
def test_a_bad_request_is_refused_before_any_solve(site, arguments, message):
    refusal = launch("oed", "design", "rod.py", *arguments, cwd=site, status=1).stderr
    assert message in refusal
    assert "draws" not in refusal


@pytest.mark.parametrize("build", [models.everything, models.elastic, models.bvp])
def test_every_dimension_with_the_verified_range_first(build, tmp_path):
    plan = oed.plan(oed.linearize(build(), 2), 2)
    low, high = 0.98 * plan.design.eig, 1.02 * plan.design.eig
    verified = Verification(low, high, 0.01, resolved=True, method="nested", solves=128)
    oed.write_report(plan, tmp_path / "report.html", verified)
    page = (tmp_path / "report.html").read_text()
    assert page.index(f"{low:.2f} to {high:.2f} nats") < page.index(
        f"gain of {plan.design.eig:.2f}"
    )
    assert "not verified" not in page
    assert page.count("<img") == 3
