"""What every posterior offers, and how it serves designs and commands."""

import json
from dataclasses import replace

import models
import numpy as np
import pytest
from launching import launch
from scipy.stats import lognorm

import oedtoolkit as oed

READINGS = {"0": 0.45, "2": 0.85}


@pytest.fixture(scope="module")
def problem():
    return models.rod(noise=0.08, sites=3)


@pytest.fixture(scope="module", params=["laplace", "sampling"])
def posterior(request, problem):
    return oed.infer(problem, READINGS, method=request.param, ess=400)


def test_draws_agree_with_the_marginals(posterior):
    draws = posterior.sample(600, seed=1)
    assert len(draws) == 600 and len(draws[:2]) == 2
    assert draws.parameter("m", [0.5])[7] == pytest.approx(models.whole(draws[7], [[0.5]]))
    marginal, values = posterior.parameter("m", [0.2, 0.7]), draws.parameter("m", [0.2, 0.7])
    lower, upper = marginal.interval(0.8)
    assert ((lower <= values) & (values <= upper)).mean() == pytest.approx(0.8, abs=0.05)
    assert np.median(draws.forecast()) == pytest.approx(posterior.forecast().quantile(0.5), rel=0.2)
    assert draws.state([0.25]).mean() == pytest.approx(posterior.fit.predicted[0], abs=0.03)


def test_bad_questions_name_their_cause(posterior):
    for ask, cause in {
        lambda: posterior.parameter("m"): "at which points",
        lambda: posterior.parameter("m", [1.5]): "outside",
        lambda: posterior.forecast("head"): "one of 'flow'",
        lambda: posterior.forecast().interval(90): "such as 0.9",
        lambda: oed.to_arviz(posterior, [2.0]): "outside",
    }.items():
        with pytest.raises(oed.InputError, match=cause):
            ask()


def test_arviz_gets_draws_in_the_user_s_units(posterior):
    tree = oed.to_arviz(posterior, [0.25, 0.5], draws=200)
    assert tree.posterior["m"].shape[2:] == tree.posterior["state"].shape[2:] == (2, 1)
    assert float(tree.posterior["flow"].median()) == pytest.approx(
        posterior.forecast().quantile(0.5), rel=0.25
    )
    assert tree.observed_data["readings"].sel(reading="2") == 0.85


def test_a_log_normal_unknown_and_forecast_have_their_closed_forms():
    forecast = oed.Forecast(lambda u, m: m**2 * models.dx(u.function_space.mesh), log=True)
    problem = models.algebraic(
        lambda m: [models.ufl.ln(m)], oed.LogNormal(1.0, 1.0), 1.0, forecasts={"square": forecast}
    )
    posterior = oed.infer(problem, {0: 1.0})
    assert posterior.method == "laplace"
    for marginal, power in ((posterior.parameter(), 1), (posterior.forecast(), 2)):
        exact = lognorm(power * 0.5**0.5, scale=np.exp(power / 2))
        found = np.ravel([*marginal, *marginal.interval(0.9)])
        assert found == pytest.approx([exact.mean(), exact.std(), *exact.interval(0.9)], rel=1e-5)


def test_the_log_posterior_s_gradient_matches_differences_and_vanishes_at_the_mode():
    problem = models.everything()
    truth = oed.draw_truth(problem, seed=2)
    density, step = oed.log_posterior(problem, truth.readings), oed.draw_truth(problem).z * 1e-5
    value, gradient = density.value_and_gradient(truth.z)
    assert value == pytest.approx(density(truth.z))
    assert density(truth.z + step) - density(truth.z - step) == pytest.approx(
        2 * gradient @ step, rel=1e-4
    )
    laplace = oed.laplace(problem, truth.readings)
    assert density(laplace.law.mean) == pytest.approx(-laplace.cost)
    assert density.unknowns(truth.z).leak == truth.unknowns.leak == truth.parameter("leak")[0]


def test_synthetic_readings_have_the_stated_noise():
    noise = oed.Noise([0.1, 0.2, 0.3], 0.5)
    problem, points = replace(models.rod(), noise=noise), np.array([0.75, 0.25])
    truths = [oed.draw_truth(problem, [2, 0], seed=seed) for seed in range(600)]
    model = problem.model()
    errors = [truth.readings.values - model.at(truth.z).readings[[2, 0]] for truth in truths]
    expected = np.outer([0.3, 0.1], [0.3, 0.1]) * np.exp(-abs(points - points[:, None]) / 0.5)
    assert np.cov(np.transpose(errors)) == pytest.approx(expected, rel=0.25)
    assert oed.draw_truth(problem, seed=5).forecast() == truths[5].forecast()


def test_a_study_s_draws_come_from_both_modes():
    prior = {"x": oed.Normal(0, 1), "y": oed.Normal(0, 1)}
    forecasts = {"place": lambda u, m: m.x * models.dx(u.function_space.mesh)}
    problem = models.algebraic(lambda m: [m.x**2], prior, 0.05, forecasts=forecasts)
    above = {
        inference: np.mean(study.blocks["forecast_value"] > 0)
        for inference in ("auto", "laplace")
        for study in [oed.linearize(problem, 64, given={0: 2.0}, inference=inference)]
    }
    assert above["auto"] == pytest.approx(0.5, abs=0.2) and above["laplace"] in (0, 1)


def test_a_posterior_serves_a_plan_and_the_next_sensor(problem, posterior, tmp_path):
    plan = oed.plan(problem, 1, given=posterior, samples=32, out=tmp_path)
    quick = oed.next_sensors(posterior, problem.noise, sites=problem.sites)
    assert plan.design.ids == quick.ids == ["1"]
    assert quick.eig == pytest.approx(plan.design.eig, rel=0.3)
    assert oed.load(tmp_path).fit.predicted == pytest.approx(posterior.fit.predicted)
    assert "readings in hand are fitted" in (tmp_path / "report.html").read_text()
    assert posterior.remarks()[0] in str(plan)
    with pytest.raises(oed.InputError, match="another problem"):
        oed.plan(models.rod(std=2.0, noise=0.08), 1, given=posterior)


def test_a_changed_coefficient_is_seen_although_the_matrix_is_kept():
    base = models.source()
    k = models.fem.Constant(base.mesh, 1.0)

    def residual(u, m, p):
        return (k * models.inner(models.grad(u), models.grad(p)) - m * p) * models.dx

    problem = replace(base, pde=oed.PDE(base.pde.space, residual, base.pde.bcs))
    posterior, model = oed.laplace(problem, oed.draw_truth(problem).readings), problem.model()
    before, readings = problem.solve().x.array, model.at(model.prior.mean).readings
    k.value = 2.0
    assert model.at(model.prior.mean).readings == pytest.approx(readings / 2)
    with pytest.raises(oed.InputError, match="has changed"):
        oed.linearize(problem, 1, given=posterior)
    assert problem.solve().x.array == pytest.approx(before / 2)


def test_the_command_gives_one_answer_on_two_ranks_and_reports_forecasts(problem, tmp_path):
    folder = models.__file__.removesuffix("models.py")
    (tmp_path / "rod.py").write_text(
        f"import sys\nsys.path.append({folder!r})\nfrom models import rod as build\n"
    )
    (tmp_path / "heads.csv").write_text("id,value\n0,0.45\n2,0.85\n")
    command = "oed infer rod.py --set noise=0.08 --data heads.csv --ess 100 --out found"
    shown = launch(*command.split(), ranks=2, cwd=tmp_path).stdout
    alone = oed.infer(problem, READINGS, ess=100)
    assert shown.startswith(str(alone)) and "flow (m/s)" in shown
    saved = json.loads((tmp_path / "found" / "posterior.json").read_text())
    assert saved["forecasts"]["flow"]["mean"] == pytest.approx(alone.forecast().mean)
    assert saved["diagnostics"]["sampler"] == alone.diagnostics.sampler
    table = oed.read_table(tmp_path / "found" / "fit.csv")
    assert table.numbers("predicted") == pytest.approx(alone.fit.predicted)
