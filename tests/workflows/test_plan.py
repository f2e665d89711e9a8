"""`oed.plan`: the whole job, what it prints, and the folder that it leaves."""

import json
import math
from dataclasses import replace
from pathlib import Path

import models
import numpy as np
import pytest
import ufl
from launching import ROOT
from models import SELF, WORLD
from studies import random_study
from typer.testing import CliRunner

import oedtoolkit as oed
from oedtoolkit.cli import app
from oedtoolkit.core.results.verification import Range, Verification
from oedtoolkit.io.records import to_json

QUICK = {"samples": 2, "verify_samples": 256}


def linear(comm=SELF):
    """Two kinds of sensor, both placed by `candidates`, and a forecast."""
    base = models.source(comm, n=5)
    sensors = {
        "head": oed.PointSensors(oed.candidates(base.mesh, 5)),
        "slope": oed.PointSensors(oed.candidates(base.mesh, 3), lambda u, m: ufl.grad(u)),
    }
    noise = {"head": oed.Noise(oed.Between(0.02, 0.04), 0.2), "slope": oed.Noise([[0.2, 0.3]])}
    return replace(base, sensors=sensors, noise=noise, forecasts={"v": lambda u, m: u * ufl.dx})


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_call_and_the_command_give_one_plan(tmp_path):
    plan = oed.plan(
        oed.problems.subsurface(n=6), 3, seed=2, forbidden=[16], **QUICK | {"samples": 32}
    )
    options = ["--budget", 3, "--seed", 2, "--forbidden", 16, "--samples", 32]
    shown = command(
        "design", "subsurface", "--set", "n=6", *options, "--verify-samples", 256, "--out", tmp_path
    )
    assert repr(plan) in shown
    assert to_json(oed.load(tmp_path).design) == to_json(plan.design)
    assert oed.load(tmp_path).verified == plan.verified


def test_candidates_of_two_kinds_are_numbered_through():
    assert linear().sites.ids == tuple("01234567")
    base = models.source(n=4)
    named = oed.PointSensors([[0.5, 0.5]], ids=["W"])
    spread = oed.PointSensors(oed.candidates(base.mesh, 2))
    assert replace(base, sensors={"a": named, "b": spread}).sites.ids == ("W", "0", "1")
    with pytest.raises(oed.InputError, match="these repeat: W"):
        replace(base, sensors={"a": named, "b": named})


@pytest.mark.parametrize(
    "options",
    [
        {"budget": 2, "goal": "v", "installed": [0], "costs": 3.0, "sensor_loss": True},
        {"budget": 2, "given": {"6": [0.1, 0.0]}, "noise": oed.NoiseChange(std=0.05)},
        {"layout": [7, 1], "installed": [2]},
        {"budget": 2, "robust": False},
        {"budget": 2, "engine": "simulation", "samples": 300},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_plan_comes_back_from_its_folder(options, tmp_path):
    plan = oed.plan(linear(), out=tmp_path / "first", **QUICK | options)
    loaded = oed.load(tmp_path / "first")
    assert (repr(loaded), loaded.verified) == (repr(plan), plan.verified)
    assert to_json(loaded.assessment) == to_json(plan.assessment)
    assert to_json(loaded.design.sites.noise) == to_json(plan.design.sites.noise)
    loaded.save(tmp_path / "second")
    for name in ("design.json", "design.csv", "design.png", "report.html"):
        assert (tmp_path / "second" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()
    assert not (tmp_path / "first" / "checkpoint").exists()
    assert loaded.engine == plan.engine == options.get("engine", "adjoint")
    if plan.study:  # The engine is exact on a linear problem.
        assert plan.verified.lower <= plan.design.eig <= plan.verified.upper
        again, ends = oed.verify(linear(), loaded, samples=256), plan.verified.gain
        assert again.gain == pytest.approx(ends, rel=1e-13)  # Its posterior is found afresh.
        assert replace(again, lower=ends.lower, upper=ends.upper) == plan.verified


def test_a_plan_that_is_not_robust_is_the_best_at_nominal_noise():
    study = random_study(3, sites=30)
    plan = oed.plan(study, 4, robust=False)
    assert plan.design.indices == oed.plan(study, 4).nominal.indices
    assert plan.design.indices != oed.optimize(study, 4).indices
    assert plan.verified is plan.nominal is None


@pytest.mark.parallel
def test_ranks_share_the_job_and_one_writes(shared_path):
    alone = oed.plan(linear(), 2, comm=SELF, **QUICK)
    for name, comm in {"samples": SELF, "mesh": WORLD}.items():
        plan = oed.plan(linear(comm), 2, out=shared_path / name, comm=WORLD, **QUICK)
        for each in (plan, oed.load(shared_path / name)):
            assert each.design.ids == alone.design.ids
            assert each.verified.lower == pytest.approx(alone.verified.lower)


def test_results_print_as_short_tables_in_which_ids_stay_text():
    study = random_study(0, sites=200, samples=1, noise=oed.Noise(0.1))
    study = replace(study, sites=study.sites.replace(ids=[f"<b>{n}" for n in range(200)]))
    for result in (oed.plan(study, 40), oed.optimize(study, 40)):
        assert len(repr(result).splitlines()) < 45
        assert "and 11 more" in repr(result)
        assert "<td>&lt;b&gt;" in result._repr_html_()
        assert "<b>" not in result._repr_html_()
        assert oed.plot(result)._repr_png_().startswith(b"\x89PNG")


def stop(*arguments, **options):
    raise KeyboardInterrupt


@pytest.mark.parametrize("step", ["workflows.searching.search", "workflows.plans.write_csv"])
def test_a_forced_run_that_is_stopped_leaves_the_old_plan_whole(tmp_path, monkeypatch, step):
    oed.plan(linear(), 1, samples=1, verify=False, out=tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(f"oedtoolkit.{step}", stop)
    with pytest.raises(KeyboardInterrupt):
        oed.plan(linear(), 2, out=tmp_path, force=True, **QUICK)
    assert {name: (tmp_path / name).read_bytes() for name in before} == before


def test_a_stop_between_two_files_leaves_none_of_the_old_plan(tmp_path, monkeypatch):
    oed.plan(random_study(0), 1).save(tmp_path)
    plan, rename = oed.plan(random_study(1, samples=5), 2), Path.replace

    def dying(path, target):
        return stop() if target == tmp_path / "design.png" else rename(path, target)

    monkeypatch.setattr(Path, "replace", dying)
    with pytest.raises(KeyboardInterrupt):
        plan.save(tmp_path)
    assert oed.load(tmp_path / "study.h5").samples == 5
    assert not list(tmp_path.glob("design.*"))


def test_a_study_can_be_designed_on_in_its_own_folder_but_replaces_no_other(tmp_path):
    random_study(0).save(tmp_path / "study.h5")
    with pytest.raises(oed.InputError, match=r"study\.h5 exists"):
        oed.plan(random_study(1), 2, out=tmp_path)
    (tmp_path / "terms.csv").write_text("id,forbidden\n4,yes\n")
    with pytest.raises(oed.InputError, match=r"study\.h5 exists"):
        oed.plan(random_study(0).constrained(tmp_path / "terms.csv"), 2, out=tmp_path)
    command(
        "design",
        tmp_path,
        "--budget",
        9,
        "--constraints",
        tmp_path / "terms.csv",
        "--out",
        tmp_path,
    )
    assert "4" not in oed.load(tmp_path).design.ids
    assert not oed.load(tmp_path / "study.h5").sites.terms.forbidden.any()


def test_a_user_s_own_folders_are_left_alone(tmp_path):
    for name in ("checkpoint", "paraview"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes").touch()
    oed.plan(linear(), 1, samples=1, verify=False, out=tmp_path)
    with pytest.raises(oed.InputError, match="paraview exists"):
        oed.infer(linear(), {"0": 0.1}, out=tmp_path)
    assert len(list(tmp_path.glob("*/*"))) == 2


def test_a_design_for_other_sites_is_not_verified_with_other_sensors():
    plan, moved = oed.plan(linear(), 1, samples=1, verify=False), models.source(n=5)
    slopes = replace(moved, sensors=oed.PointSensors(moved.sites, lambda u, m: u.dx(0)))
    for problem, design in [(moved, plan), (slopes, plan.design)]:
        with pytest.raises(oed.InputError, match="other sites, sensors"):
            oed.verify(problem, design)


def test_a_verification_says_where_the_problem_differs_from_the_plan_s(tmp_path):
    oed.plan(models.rod(), 1, samples=1, verify=False, out=tmp_path)
    for change, named in [({}, ""), ({"std": 0.5}, "its prior"), ({"cells": 8}, "its mesh.")]:
        said = str(oed.verify(models.rod(**change), oed.load(tmp_path), max_solves=128))
        assert named in said and ("differs" in said) == bool(change)


def test_the_posterior_of_another_copy_of_the_problem_is_solved_within_the_cap():
    posterior = oed.laplace(models.source(n=4), {0: 0.03})
    before = posterior.model.forward_solves
    plan = oed.plan(models.source(n=4), 1, samples=1, given=posterior, max_solves=300)
    assert plan.verified.lower <= plan.design.eig <= plan.verified.upper
    assert 128 <= plan.verified.solves <= posterior.model.forward_solves - before < 320


def test_the_command_verifies_a_saved_design_or_a_layout(tmp_path):
    (tmp_path / "own.py").write_text("from models import source as build")
    problem, quick = models.source(), ["--samples", 256]
    plan = oed.plan(problem, 2, samples=1, verify=False, out=tmp_path / "plan")
    saved = ["--design", tmp_path / "plan", "--out", tmp_path / "plan"]
    assert "--force" in command("verify", tmp_path / "own.py", *quick, *saved, status=1)
    command("verify", tmp_path / "own.py", *quick, *saved, "--force")
    found = oed.load(tmp_path / "plan").verified
    assert found.lower <= plan.design.eig <= found.upper

    layout, exact = ["--sites", "3,5", "--out", tmp_path], oed.evaluate(plan.study, [3, 5]).eig
    command("verify", tmp_path / "own.py", *quick, *layout)
    found = json.loads((tmp_path / "verification.json").read_text())
    assert found["lower"] <= exact <= found["upper"] < plan.design.eig
    command(
        "evaluate", tmp_path / "own.py", "--samples", 1, "--verify-samples", 256, *layout, "--force"
    )
    assert not (tmp_path / "verification.json").exists()
    assert oed.load(tmp_path).verified.lower == pytest.approx(found["lower"])


def test_a_design_on_reordered_sites_is_verified_with_its_own_sensors_and_noise():
    problem = replace(linear(), noise=oed.Noise(0.05))
    head, slope = problem.sensors.values()
    noise = {"slope": oed.Noise([0.05, 0.1, 0.3]), "head": oed.Noise(0.03)}
    ids = {"head": problem.sites.ids[:5], "slope": problem.sites.ids[5:]}
    sensors = {
        "slope": oed.PointSensors(slope.sites, lambda u, m: ufl.grad(u), ids=ids["slope"]),
        "head": oed.PointSensors(head.sites, ids=ids["head"]),
    }
    other = oed.linearize(replace(problem, sensors=sensors, noise=noise), 1)
    design = oed.evaluate(other, ["7", "1"])
    found = oed.verify(problem, design, samples=512, method="nested")
    assert found.lower <= design.eig <= found.upper < 1.15 * found.lower


@pytest.mark.parametrize(
    ("flags", "noise"),
    [
        (["--noise", 0.3], oed.Noise(0.3, 0.4, 0.2)),
        (["--correlation-length", "0.1:2"], oed.Noise(0.1, oed.Between(0.1, 2), 0.2)),
        (["--correlation-length", "none", "--noise", 0.3], oed.Noise(0.3)),
        (["--nugget", 0], oed.Noise(0.1, 0.4)),
    ],
)
def test_an_option_changes_only_what_it_names(tmp_path, flags, noise):
    study = random_study(0, noise=oed.Noise(0.1, 0.4, 0.2))
    study.save(tmp_path / "study.h5")
    command("evaluate", tmp_path / "study.h5", "--sites", "0,1,2,3", *flags, "--out", tmp_path)
    expected = oed.evaluate(study, range(4), noise=noise).eig
    assert oed.load(tmp_path).design.eig == pytest.approx(expected, rel=1e-9)


def test_an_output_of_the_wrong_kind_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr("oedtoolkit.fem.models.model.FemModel.at", stop)
    (tmp_path / "file").touch()
    assert "is a folder" in command("simulate", "bvp", "--out", tmp_path, "--force", status=1)
    assert "cannot write" in command("design", "bvp", "--out", tmp_path / "file", status=1)


@pytest.mark.parametrize("folder", ["plan-0", "plan-1"])
def test_stored_plans_open(folder, tmp_path):
    plan = oed.load(ROOT / "tests" / "stored" / folder)
    stored = json.loads((ROOT / "tests" / "stored" / folder / "design.json").read_text())
    assert (plan.design.ids, plan.verified.lower) == (stored["ids"], stored["verified"]["lower"])
    again = oed.evaluate(plan.study, plan.design.indices, installed=plan.design.installed, goal="a")
    assert (again.eig, again.goal.after) == pytest.approx((stored["eig"], stored["goal"]["after"]))
    plan.save(tmp_path)
    assert np.array_equal(oed.load(tmp_path).design.points, plan.design.points)


def test_damaged_and_newer_plans_are_refused_by_name(tmp_path):
    with pytest.raises(oed.InputError, match="holds no plan"):
        oed.load(tmp_path)
    oed.plan(random_study(0), 1).save(tmp_path)
    text = (tmp_path / "design.json").read_text()
    for changed, cause in [(text[:99], "damaged"), (text.replace('n": 1', 'n": 2', 1), "upgrade")]:
        (tmp_path / "design.json").write_text(changed)
        with pytest.raises(oed.InputError, match=rf"design\.json.*{cause}"):
            oed.load(tmp_path)


def test_a_plan_whose_study_was_replaced_is_refused(tmp_path):
    oed.plan(random_study(0, sites=12), 2).save(tmp_path, report=False)
    random_study(0, sites=20).save(tmp_path / "study.h5")
    with pytest.raises(oed.InputError, match="other sites than the design beside it"):
        oed.load(tmp_path)


def test_a_plan_that_is_saved_again_keeps_the_kinds_of_its_rivals(tmp_path):
    oed.plan(study := random_study(0), 2, rivals=[study]).save(tmp_path, report=False)
    oed.load(tmp_path).save(tmp_path, report=False)
    assert oed.load(tmp_path).request.rivals == ["Study"]


def test_simulating_removes_no_checkpoint_that_it_did_not_choose(tmp_path):
    beside = tmp_path / "runs.h5.checkpoint"
    oed.simulate(models.source(), 2, checkpoint=beside)
    oed.simulate(models.source(), 2, seed=1, out=tmp_path / "runs.h5", checkpoint=tmp_path / "own")
    assert any(beside.glob("part-*"))


def test_a_range_with_no_upper_end_survives_saving(tmp_path):
    open_ended = Range(0.0, math.inf, math.nan)
    found = Verification(*open_ended, False, "nested", 128, setback=open_ended)
    replace(oed.plan(random_study(0, sites=30), 2), verified=found).save(tmp_path, report=False)
    loaded = oed.load(tmp_path).verified
    assert loaded.upper == loaded.setback.upper == math.inf
