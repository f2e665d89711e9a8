import json

import pytest
from launching import ROOT, launch
from scipy.spatial.distance import pdist

import oedtoolkit as oed

DRIVERS = ROOT / "drivers"


@pytest.mark.examples
def test_robust_design_on_two_ranks(tmp_path):
    options = ["--n", 8, "--budget", 4, "--fresh-samples", 16, "--random-designs", 5]
    launch("python", DRIVERS / "robust_design.py", *options, "--out", tmp_path, ranks=2)
    designs = json.loads((tmp_path / "designs.json").read_text())
    assert [design["criterion"] for design in designs.values()] == ["eig", "frozen-kl"]
    assert (tmp_path / "comparison.png").stat().st_size > 10_000


@pytest.mark.slow
def test_aquifer(tmp_path):
    options = ["--samples", 4, "--max-solves", 128, "--out", tmp_path]
    launch("python", DRIVERS / "aquifer.py", *options)
    design = json.loads((tmp_path / "design.json").read_text())
    wells = oed.read_sites(DRIVERS / "aquifer_wells.csv")
    assert design["cost"] == wells.terms.cost[design["indices"]].sum() <= 150_000
    assert not wells.terms.forbidden[design["indices"]].any()
    assert len(design["installed"]) == 3
    assert pdist(design["points"]).min() >= 400
    assert design["goal"]["after"] < design["goal"]["before"] / 2
    assert design["verified"]["goal"]["upper"] < design["goal"]["before"]


@pytest.mark.slow
def test_bracket(tmp_path):
    options = ["--samples", 2, "--set", "degree=1", "--max-solves", 128, "--out", tmp_path]
    launch("python", DRIVERS / "bracket.py", *options)
    design = json.loads((tmp_path / "design.json").read_text())
    assert len(design["ids"]) == 6
    assert design["experiments"] == ["down", "sideways", "pull"]
    assert pdist(design["points"]).min() >= 0.02
    assert design["goal"]["after"] < design["setback"]["figure"] < design["goal"]["before"] / 2


@pytest.mark.examples
def test_tomography_on_two_ranks(tmp_path):
    options = ["--n", 8, "--samples", 4, "--max-solves", 256, "--out", tmp_path]
    launch("python", DRIVERS / "tomography.py", *options, ranks=2)
    first, second = (oed.load(tmp_path / name).design for name in ("first", "second"))
    assert len(first.experiments) == 2 and second.indices == first.indices == second.given
    assert len(second.experiments) == 1 and second.experiments[0] not in first.experiments
    assert (tmp_path / "posterior" / "paraview" / "state-centre.pvd").is_file()
