import json

from launching import ROOT, launch

DRIVERS = ROOT / "drivers"


def test_robust_design_on_two_ranks(tmp_path):
    options = ["--n", 8, "--budget", 4, "--random-designs", 5, "--out", tmp_path]
    launch("python", DRIVERS / "robust_design.py", *options, ranks=2)
    designs = json.loads((tmp_path / "designs.json").read_text())
    assert [design["criterion"] for design in designs.values()] == ["eig", "frozen-kl"]
    assert (tmp_path / "comparison.png").stat().st_size > 10_000


def test_aquifer(tmp_path):
    launch("python", DRIVERS / "aquifer.py", "--samples", 4, "--out", tmp_path)
    assert len(json.loads((tmp_path / "design.json").read_text())["ids"]) == 10


def test_bracket(tmp_path):
    launch("python", DRIVERS / "bracket.py", "--samples", 2, "--set", "degree=1", "--out", tmp_path)
    assert len(json.loads((tmp_path / "design.json").read_text())["ids"]) == 6
