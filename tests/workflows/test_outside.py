"""PEST cases and tables of runs, in Python and on the command line."""

import json
import sys

import numpy as np
import pest_cases as pest
import pytest
from launching import COMMAND, FENICSX, launch, without
from typer.testing import CliRunner

import oedtoolkit as oed
from oedtoolkit.cli import app

PRIOR = np.array([[1.0, 0.3, 0], [0.3, 0.5, 0], [0, 0, 4.0]])
SITES = "obsnme,x,y,cost,noise\nH3,3,0,20,\nq2,3.2,0,5,0.7\nh1,0,1,,\nq1,0,2,,\nriver,9,9,,\n"


def after(study, sites, goal="river", **options):
    return oed.evaluate(study, sites, goal=goal, **options).goal.after


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def stored(folder):
    return json.loads((folder / "design.json").read_text())


def changed(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def case(tmp_path):
    return pest.classic(tmp_path)


@pytest.fixture
def runs(tmp_path):
    """As PESTPP-IES writes them, with a run that failed and the base run."""
    values = np.random.default_rng(0).normal(size=(300, 3)) * pest.STD
    values = values @ pest.derivatives(pest.OBSERVATIONS).T
    rows = [["real_name", *map(str.upper, pest.OBSERVATIONS)]]
    rows += [[number, *row] for number, row in enumerate(values)]
    rows += [[300, *[-1e30] * 7], ["base", *[1e3] * 7]]
    (tmp_path / "case.0.obs.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return tmp_path / "case.0.obs.csv", values


@pytest.mark.parametrize("write", [pest.classic, pest.with_keywords])
def test_a_case_gives_the_linear_posterior(write, tmp_path):
    study = oed.read_pest(write(tmp_path), noise=0.3)
    assert study.sites.ids == ("h1", "h2", "h3", "q1", "q2") and not study.sites.placed
    assert list(study.contents.unknowns) == ["hk", "rch"]
    assert after(study, []) == pytest.approx(pest.river({}))
    expected = {name: pest.river({name: 0.3}) for name in ("h2", "h3", "q2")}
    assert oed.rank(study, goal="river").figures == pytest.approx(expected)
    posterior = pest.posterior({"h3": 0.3})
    assert after(study, ["h3"], "hk") ** 2 == pytest.approx(posterior.diagonal()[:2].mean())
    gain = oed.evaluate(study, ["h3"], nuisance=["hk"]).eig
    assert gain == pytest.approx(-np.log(posterior[2, 2]) / 2)
    said = repr(oed.plan(study, 1))
    assert "regularisation groups are left out" in said and "2 in head, 1 in flow" in said


def test_noise_by_group_spares_the_weights(case):
    study = oed.read_pest(case, {"HEAD": oed.Between(0.1, 0.2), "flow": oed.Noise(3.0)})
    assert after(study, ["h2", "q2"]) == pytest.approx(pest.river({"h2": 0.2, "q2": 3.0}))
    with pytest.raises(oed.InputError, match="noise is given for head, flux"):
        oed.read_pest(case, {"head": 0.1, "flux": 1.0})


def test_a_new_noise_for_a_saved_study_spares_the_weights(case, runs, tmp_path):
    oed.read_pest(case, 0.3).save(tmp_path / "study.h5")
    study, expected = oed.load(tmp_path / "study.h5"), pest.river({"h2": 0.9})
    assert after(study, ["h2"], noise=oed.Noise(0.9)) == pytest.approx(expected)
    asked = ["--sites", "h2", "--goal", "river", "--noise", 0.9, "--out", tmp_path / "a"]
    command("evaluate", tmp_path / "study.h5", *asked)
    assert stored(tmp_path / "a")["goal"]["after"] == pytest.approx(expected)
    each = {"head": oed.Noise([0.9] * 3), "flow": oed.Noise(5.0)}
    assert after(study, ["h2"], noise=each) == pytest.approx(pest.river({"h1": 0.9, "h2": 0.9}))
    old, new = (oed.read_ensemble(runs[0], std, control=case) for std in (0.3, 0.9))
    assert after(old, ["h2"], noise=oed.Noise(0.9)) == pytest.approx(after(new, ["h2"]))


def test_an_empty_cell_leaves_a_weighted_observation_installed(case, tmp_path):
    (tmp_path / "terms.csv").write_text("id,installed\nh1,\nh2,yes\nh3,\nq1,no\n")
    sites = oed.read_pest(case, 0.3).constrained(tmp_path / "terms.csv").sites
    assert sites.terms.installed.tolist() == [True, True, False, False, False]


def test_a_plan_names_weighted_groups_that_may_be_inequalities(case):
    changed(case, "0.5 flow", "0.5 less_than_flow")
    assert "less_than_flow count as measurements" in repr(oed.plan(oed.read_pest(case, 0.3), 1))


def test_stated_deviations_take_the_place_of_bounds_and_weights(tmp_path):
    case = pest.with_keywords(tmp_path)
    changed(case, "noptmax   -2", "par_sigma_range 8")
    changed(tmp_path / "rest.dat", "0.5  flow none", "0.5  flow 0.25")
    changed(table := tmp_path / "tables" / "par.csv", "offset", "standard_deviation")
    changed(table, ",0.0,1\n", ",,1\n")
    changed(table, "-1e-3,0.0", "-1e-3,nan")
    changed(table, "hk,1.0,,1\nhk2", "hk,1.0,-999,1\nhk2")
    expected = pest.river({"q1": 0.25}, np.diag([0.5, 10.0, 0.5]) ** 2)
    assert after(oed.read_pest(case, 1.0), []) == pytest.approx(expected)


@pytest.mark.parametrize("form", ["text", "binary", "unc", "range", "array"])
def test_a_prior_comes_from_parcov_or_the_user(form, tmp_path):
    order, name = [2, 0, 1], "Prior.unc" if form in ("unc", "range") else "Prior.cov"
    names, shuffled = [pest.ADJUSTABLE[n] for n in order], PRIOR[np.ix_(order, order)]
    if form == "binary":
        pest.write_binary(tmp_path / name, shuffled, names, names, extended=True)
    elif form == "text":
        pest.write_text(tmp_path / name, shuffled, names)
    else:
        pest.write_text(tmp_path / "h k.mat", PRIOR[:2, :2] / 4, ["hk1", "hk2"] * (form == "unc"))
        span = "first_parameter HK1\nlast_parameter hk2\n" * (form == "range")
        (tmp_path / name).write_text(
            "# a comment\nSTART STANDARD_DEVIATION\nstd_multiplier 4\nRCH 0.5\nsy 1\nEND\n"
            f"START COVARIANCE_MATRIX\nfile 'h k.mat'\n{span}variance_multiplier 4\nEND"
        )
    option = {"text": "PARAMETER_COVARIANCE", "binary": "parcov_filename"}.get(form, "parcov")
    case = pest.classic(tmp_path, f"++{option}({name})" * (form != "array"))
    study = oed.read_pest(case, 0.3, covariance=PRIOR if form == "array" else None)
    assert after(study, ["h2"]) == pytest.approx(pest.river({"h2": 0.3}, PRIOR))


def test_several_jacobians_more_forecasts_and_unknowns_of_ones_own(case):
    pest.write_text(
        other := case.with_name("other.mat"), 0 * pest.JACOBIAN, pest.ROWS, pest.COLUMNS
    )
    files, own = [case.with_suffix(".jco"), other], {"one": ["HK2"]}
    study = oed.read_pest(case, 0.3, jacobian=files, forecasts=["H3"], parameters=own)
    assert "h3" not in study.sites.ids and list(study.contents.forecasts) == ["river", "h3"]
    assert after(study, [], "one") ** 2 == pytest.approx((pest.posterior({})[1, 1] + 0.25) / 2)


def test_a_table_lists_the_candidates_with_their_places_terms_and_noise(case):
    (table := case.with_name("sites.csv")).write_text(SITES)
    study = oed.read_pest(case, 0.3, sites=table)
    assert study.sites.ids == ("h1", "h3", "q1", "q2")
    assert study.sites.points.tolist() == [[0, 1], [3, 0], [0, 2], [3.2, 0]]
    assert after(study, ["h3", "q2"]) == pytest.approx(pest.river({"h3": 0.3, "q2": 0.7}))
    assert oed.optimize(study, max_cost=10).ids == ["q2"]
    assert len(oed.optimize(study, max_cost=99, min_spacing=1).ids) == 1
    changed(table, "h1,0,1,,\n", "")
    with pytest.raises(oed.InputError, match="no coordinates for h1"):
        oed.read_pest(case, 0.3, sites=table)
    table.write_text("name,forbidden,installed\nh2,yes,\nh3,,yes\nq2,,\n")
    assert list(oed.rank(oed.read_pest(case, 0.3, sites=table)).figures) == ["q2"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pcf", "ptf", "not a PEST control file"),
        ("5 7 3", "5 8 3", "lists 7 observations, where its control data say 8"),
        ("H2 1.0", "H1 1.0", "more than once: h1"),
        ("H2 1.0", "H9 1.0", "nothing for h9"),
        ("H2 1.0 0.0 head", "H2 1.0 0.0", "line 20: expected OBSNME"),
        ("H2 1.0 0.0", "H2 1.0 -1", "weight must be"),
        ("1.0D-02", "1.0X-02", "line 9: '1.0x-02' is not a number"),
        ("1.0D-02", "0", "give 'hk1' no prior"),
        ("hk2  log ", "hk2  tied", "columns for hk2"),
        ("hk3  tied", "hk3  log ", "nothing for hk3"),
        ("sy   fixed", "sy   ln", "transform"),
        ("( River )", "(lake)", "not 'lake'"),
        ("( River )", "(river,", "same line"),
        ("\nflow\n", "\nflow flow.cov\n", "noise from flow.cov"),
        ("lambdas(0.1, 1)", "observation_covariance(r.cov)", "noise from r.cov"),
        ("lambdas(0.1, 1)", "parcov(none.cov)", "cannot read .*none.cov"),
        ("lambdas(0.1, 1)", "parcov(case.pst)", "not a PEST matrix"),
    ],
)
def test_a_bad_control_file_is_refused_with_its_cause(case, old, new, message):
    changed(case, old, new)
    with pytest.raises(oed.InputError, match=message):
        oed.read_pest(case, 0.3)


def test_a_jacobian_that_is_missing_damaged_or_in_doubt_is_refused(case):
    file = case.with_suffix(".jco")
    whole = file.read_bytes()
    for data, message in [
        (whole[:-5], "cut short"),
        (b"", "not a PEST"),
        (b"\x0c\0\0\0" + whole, "JCOTRANS"),
    ]:
        file.write_bytes(data)
        with pytest.raises(oed.InputError, match=message):
            oed.read_pest(case, 0.3)
    case.with_suffix(".jcb").write_bytes(whole)
    with pytest.raises(oed.InputError, match="differ: choose one"):
        oed.read_pest(case, 0.3)
    with pytest.raises(oed.InputError, match=r"no other\.jcb or other\.jco"):
        oed.read_pest(case.rename(case.with_name("other.pst")), 0.3)


def test_a_table_of_runs_is_the_ensemble_of_its_columns(runs, case):
    path, values = runs
    ensemble = oed.read_ensemble(path, 0.3, forecasts=["river"])
    assert ensemble.sites.ids == ("H1", "H2", "H3", "Q1", "Q2", "SMOOTH")
    same = oed.Ensemble.from_arrays(values[:, :6], noise=0.3, forecasts={"RIVER": values[:, 6]})
    assert after(ensemble, [1, 2], "RIVER") == pytest.approx(after(same, [1, 2], "RIVER"))
    plan = oed.plan(oed.read_ensemble(path, 0.3, control=case), 1, goal="river")
    goal, true = plan.design.goal, pest.river(dict.fromkeys(plan.design.ids, 0.3))
    assert goal.after == pytest.approx(true, abs=3 * goal.std_error)
    assert plan.design.installed == [0, 3] and "1 member had gaps" in repr(plan)
    later = oed.read_ensemble(path.rename(path.with_name("case.3.obs (1).csv")), 0.3, control=case)
    assert later.sites.ids == ("h2", "h3", "q2")


@pytest.mark.parametrize("label", [None, "", "Lauf", "member"])
def test_a_column_that_counts_the_runs_is_no_candidate(label, tmp_path):
    columns = dict(zip("abc", np.random.default_rng(0).normal(size=(3, 40)), strict=True))
    finished = np.random.default_rng(0).permutation(50)[:40].tolist()
    oed.write_csv(tmp_path / "runs.csv", ({} if label is None else {label: finished}) | columns)
    assert oed.read_ensemble(tmp_path / "runs.csv", 0.1).sites.ids == ("a", "b", "c")


def test_failed_runs_and_summaries_are_no_members(tmp_path):
    values = np.random.default_rng(0).normal(size=(2, 54))
    values[:, :2], values[0, 2] = [-9999, -1e10], -999.99
    names = [*range(52), "Mean", "Std dev"]
    oed.write_csv(tmp_path / "runs.csv", {"run": names, "a": values[0], "b": values[1]})
    ensemble = oed.read_ensemble(tmp_path / "runs.csv", 0.1)
    assert ensemble.members.readings[0] == pytest.approx(values.T[3:52])
    assert "Mean, Std dev" in ensemble.notes[0] and "3 members had gaps" in ensemble.notes[1]


def test_the_report_maps_the_kinds_that_are_chosen(case, tmp_path):
    (table := case.with_name("sites.csv")).write_text(SITES)
    oed.plan(oed.read_pest(case, 0.3, sites=table), layout=["q2"], out=tmp_path / "a")
    page = (tmp_path / "a" / "report.html").read_text()
    assert "site of the kind flow" in page and "site of the kind head" not in page


def test_a_table_of_runs_that_would_mislead_is_refused(runs):
    path, values = runs
    with pytest.raises(oed.InputError, match="plus noise"):
        oed.read_ensemble(path.rename(path.with_name("case.obs+noise.csv")), 0.3)
    oed.write_csv(path, {"wet": values[:, 0], "dry": np.where(values[:, 1] > 0, 1e30, 1.0)})
    with pytest.raises(oed.InputError, match="such as 1e30 or -999, in dry"):
        oed.read_ensemble(path, 0.3)
    np.savetxt(path, values, delimiter=",")
    with pytest.raises(oed.InputError, match="header row"):
        oed.read_ensemble(path, 0.3)


def test_the_commands_take_a_case(case, tmp_path):
    (table := tmp_path / "sites.csv").write_text(SITES)
    pest.write_text(prior := tmp_path / "prior.cov", PRIOR, pest.ADJUSTABLE)
    asked = [case, "--noise", "0.2:0.3", "--goal", "river", "--covariance", prior]
    command("design", *asked, "--budget", 2, "--sites", table, "--out", tmp_path / "a")
    expected = pest.river({"h3": 0.3, "q2": 0.7}, PRIOR)
    assert stored(tmp_path / "a")["goal"]["after"] == pytest.approx(expected)
    printed = command("evaluate", *asked, "--sites", "h3,q2", "--candidates", table)
    assert f"to {expected:.3g}" in printed
    assert printed == command("evaluate", tmp_path / "a", "--sites", "h3,q2", "--goal", "river")
    for flags, message in [
        ([], "no σ for h2, h3, q2: give it with --noise"),
        (["--noise", 1, "--min-spacing", 1], "no coordinates"),
        (["--noise", 1, "--correlation-length", 1], "no coordinates"),
        (["--noise", 1, "--gis", tmp_path / "map.geojson"], "coordinates"),
        (["--noise", 1, "--control", case], "goes with an ensemble"),
    ]:
        assert message in command("design", case, "--budget", 1, *flags, status=1)


def test_outside_models_need_neither_fenicsx_nor_torch(case, runs, tmp_path):
    (tmp_path / "costs.csv").write_text("id,cost\nh2,9\nh3,1\nq2,9\n")
    code = f"""
import numpy as np, oedtoolkit as oed
oed.plan(oed.Study.from_jacobians(np.eye(3), 1.0, noise=0.1), 2).plot()
oed.rank(oed.Ensemble.from_arrays(np.eye(40), noise=0.1))
for number, source in enumerate([["case.pst"], ["case.0.obs.csv", "--control", "case.pst"]]):
    sys.argv[1:] = ["design", *source, "--noise", "0.3", "--goal", "river", "--max-cost", "5"]
    sys.argv += ["--constraints", "costs.csv", "--out", str(number)]
    try:
        {COMMAND}
    except SystemExit as ending:
        assert not ending.code
    assert oed.load(str(number)).design.ids == ["h3"]
"""
    without([*FENICSX, "torch", "safetensors"], code, cwd=tmp_path)
    exact, sampled = (stored(tmp_path / name)["goal"] for name in "01")
    assert exact["after"] == pytest.approx(pest.river({"h3": 0.3}))
    assert sampled["after"] == pytest.approx(exact["after"], abs=3 * sampled["std_error"])
    assert (tmp_path / "1" / "report.html").exists()


@pytest.mark.slow
def test_two_ranks_write_one_plan(case, runs, tmp_path):
    for source in (case, runs[0]):
        arguments = ["design", source, "--noise", 0.3, "--budget", 2]
        out = tmp_path / source.suffix[1:]
        printed = launch(sys.executable, "-c", COMMAND, *arguments, "--out", out, ranks=2).stdout
        assert printed.startswith(command(*arguments).splitlines()[0])
        assert printed.count("Wrote") == 1 and len(stored(out)["ids"]) == 2
