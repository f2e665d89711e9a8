"""What a partial install can do and says, the Makefile's set-up, and the pins."""

import pickle
import re
import shutil
import tomllib
from itertools import chain

import pytest
from launching import COMMAND, FENICSX, ROOT, launch, without
from studies import random_study

import oedtoolkit as oed


def test_a_saved_study_needs_neither_engine(tmp_path):
    random_study(0).save(tmp_path / "study.h5")
    arguments = ["design", "study.h5", "--budget", "2", "--out", "again"]
    without([*FENICSX, "torch", "safetensors", "bayes_opt"], COMMAND, *arguments, cwd=tmp_path)
    assert (tmp_path / "again" / "design.json").exists()


def test_the_surrogate_needs_no_fenicsx():
    without(FENICSX, "import oedtoolkit as oed; oed.train, oed.Surrogate, oed.Dataset, oed.load")


def test_a_problem_without_fenicsx_says_what_to_install():
    [line] = without(FENICSX, COMMAND, "design", "subsurface", status=1).stderr.splitlines()
    assert line.startswith("error: ") and "fenics-dolfinx" in line


def test_training_without_torch_says_what_to_install(tmp_path):
    launch("oed", "simulate", "bvp", "--samples", "4", "--out", "pairs.h5", cwd=tmp_path)
    arguments = ["train", "pairs.h5", "--out", "model"]
    [line] = without(["torch"], COMMAND, *arguments, cwd=tmp_path, status=1).stderr.splitlines()
    assert line.startswith("error: ") and "pip install torch" in line


def fail_to_import(monkeypatch, package):
    def load(name):
        raise ModuleNotFoundError(name=package)

    monkeypatch.setattr(oed, "_load", load)
    with pytest.raises(ImportError) as caught:
        oed.__getattr__("Problem")
    return caught.value


@pytest.mark.parametrize("package", [*FENICSX, "torch", "safetensors", "bayes_opt"])
def test_a_missing_package_is_our_error_on_any_rank(monkeypatch, package):
    error = pickle.loads(pickle.dumps(fail_to_import(monkeypatch, package)))
    assert isinstance(error, oed.OEDError) and str(error).startswith(f"{package} is not installed")


@pytest.mark.parametrize("package", ["dolfinx.graph", "something_else"])
def test_other_import_errors_are_left_alone(monkeypatch, package):
    assert not isinstance(fail_to_import(monkeypatch, package), oed.OEDError)


def test_make_refuses_a_path_with_a_space(tmp_path):
    (tmp_path / "my work").mkdir()
    shutil.copy(ROOT / "Makefile", tmp_path / "my work")
    assert "without spaces" in launch("make", "env", cwd=tmp_path / "my work", status=2).stderr


def test_another_release_of_dolfinx_is_named():
    code = f"import dolfinx; dolfinx.__version__ = '0.110.0'; {COMMAND}"
    [line] = without([], code, "design", "subsurface", status=1).stderr.splitlines()
    assert line.startswith("error: oedtoolkit needs dolfinx 0.11, and this is 0.110.0")


def test_every_dependency_has_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = chain(project["dependencies"], *project["optional-dependencies"].values())
    assert [need for need in needs if ">=" not in need] == []


@pytest.mark.parametrize("path", sorted(ROOT.glob("environment*.yml")), ids=lambda path: path.name)
def test_no_pin_names_the_build_of_one_platform(path):
    builds = re.findall(r"^ +- [\w-]+=[\w.]+=(.+)$", path.read_text(), re.MULTILINE)
    assert set(builds) <= {"nompi_*", "real_*"}
