"""What users type or name reaches the model, the terminal and the pictures as they meant it."""

import matplotlib
import numpy as np
import pytest
from typer.testing import CliRunner

import oedtoolkit as oed
from oedtoolkit.cli import app
from oedtoolkit.io.fingerprints import fingerprint
from oedtoolkit.report.style import png

TELLING = """
import oedtoolkit as oed

def build(comm, wind=True, well="W1", n=3):
    raise oed.InputError(repr((wind, well, n)))
"""


def run(*arguments, status=0, charset="utf-8"):
    result = CliRunner(charset).invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def study_of(ids, **options):
    rows = np.random.default_rng(0).normal(size=(len(ids), 3))
    return oed.Study.from_jacobians(rows, 1.0, ids, 0.1, **options)


@pytest.mark.parametrize(
    ("setting", "received"),
    [
        ("wind=false", "(False, 'W1', 3)"),
        ("wind=calm", "true or false"),
        ("well=12.10", "(True, '12.10', 3)"),
        ("well=None", "(True, None, 3)"),
        ("n=12.10", "(True, 'W1', 12.1)"),
        ("n={[1]}", "(True, 'W1', '{[1]}')"),
    ],
)
def test_a_setting_has_the_kind_of_its_default(tmp_path, setting, received):
    (tmp_path / "own.py").write_text(TELLING)
    assert received in run("check", tmp_path / "own.py", "--set", setting, status=1)


def test_ids_neither_drive_the_terminal_nor_fail_on_it(tmp_path):
    study_of(["a\x1b[2J", "Ω"]).save(path := tmp_path / "study.h5")
    printed = run("design", path, "--budget", 2, charset="cp1252")
    assert r"a\x1b[2J" in printed and r"\u03a9" in printed


def test_ids_are_not_typeset_by_a_user_s_latex():
    design = oed.optimize(study_of([r"\undefined_", "b"]), 2)
    with matplotlib.rc_context({"text.usetex": True}):
        drawn = png(oed.plot(design))
    assert drawn == png(oed.plot(design))


def test_a_long_layout_is_no_file_and_a_folder_s_study_is_fingerprinted(tmp_path):
    ids = [letter * 130 for letter in "ab"]
    study_of(ids).save(tmp_path / "study.h5")
    run("evaluate", tmp_path, "--sites", ",".join(ids), "--out", tmp_path / "out")
    assert [*oed.load(tmp_path / "out").inputs.values()] == [fingerprint(tmp_path / "study.h5")]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--occasion-cost a=1 --occasion-cost a=2", "more than once"),
        ("--time-column when", "--time-column goes with --data"),
        ("--constraints terms.csv", "has no sites"),
        ("--data terms.csv", "has no sites"),
    ],
)
def test_options_that_cannot_count_are_refused(tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    oed.write_csv("terms.csv", {"id": ["a"], "cost": [1]})
    values = np.random.default_rng(0).random((40, 3))
    oed.Dataset.from_arrays(values[:, 0], [0.0, 0.5, 1.0], values).save("runs.h5")
    assert cause in run("design", "runs.h5", "--budget", 1, *flags.split(), status=1)


def test_the_report_takes_a_forecast_that_is_certain(tmp_path):
    study = study_of(["a", "b"], forecasts={"fixed": np.zeros(3)}, installed=["a"])
    oed.write_report(oed.plan(study, layout=[]), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "0 new sensors" in page and "fixed" in page and "nan%" not in page
