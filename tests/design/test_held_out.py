"""Designs from an outside ensemble, against closed forms and quadrature."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import Subject
from oedtoolkit.design.ensemble import shrinkage
from oedtoolkit.design.ensemble.judges import JudgedVariance


class Linear:
    """Readings J z and forecasts g z, for a standard normal z."""

    def __init__(self, seed, sites=40, size=25, std=0.3):
        self.rng, self.std = np.random.default_rng(seed), std
        decay = np.arange(1, size + 1) ** -0.7
        self.jacobian = self.rng.normal(size=(sites, size)) * decay
        self.gradients = {name: self.rng.normal(size=size) * decay for name in ("f", "g")}

    def ensemble(self, members, **options):
        z = self.rng.normal(size=(members, self.jacobian.shape[1]))
        forecasts = {name: 7 + z @ x for name, x in self.gradients.items()}
        options = {"noise": self.std} | options
        return oed.Ensemble.from_arrays(3 + z @ self.jacobian.T, forecasts=forecasts, **options)

    def truth(self, design, goal="f", std=None):
        """The gain, and the forecast's standard deviation after it."""
        rows, gradient = self.jacobian[list(design)] / (std or self.std), self.gradients[goal]
        total, cross = rows @ rows.T + np.eye(len(rows)), rows @ gradient
        variance = gradient @ gradient - cross @ np.linalg.solve(total, cross)
        return np.linalg.slogdet(total)[1] / 2, np.sqrt(variance)


def errors(seeds, members, installed=0):
    """The gain's and the goal's, by seed: as shares of the truth, and in standard errors."""
    rows = []
    for seed in seeds:
        model = Linear(seed, sites=60 + installed)
        ensemble = model.ensemble(members, installed=range(installed))
        gain, goal = oed.optimize(ensemble, 3), oed.optimize(ensemble, 3, goal="f")
        true = [model.truth([*x.indices, *x.installed])[n] for n, x in enumerate([gain, goal])]
        off = np.subtract([gain.eig, goal.goal.after], true)
        rows.append([off / true, off / [gain.std_error, goal.goal.std_error]])
    return np.swapaxes(rows, 0, 1)


def test_stated_figures_are_near_the_truth_and_not_flattered():
    shares, standard = errors(range(8), 300)
    assert np.abs(standard).max() < 3 and np.abs(standard).mean() > 0.3
    assert abs(shares[:, 0].mean()) < 0.02 and -0.03 < shares[:, 1].mean() < 0.08


@pytest.mark.slow
@pytest.mark.parametrize(("members", "installed"), [(40, 0), (300, 0), (150, 60)])
def test_three_standard_errors_cover_the_truth(members, installed):
    _, standard = errors(range(100, 200), members, installed)
    assert ((np.abs(standard) > 3).sum(axis=0) <= 1).all()


@pytest.mark.parametrize(("members", "seeds"), [(200, 8), (1_500, 1)])
def test_readings_of_pure_noise_do_not_seem_to_inform(members, seeds):
    shares = []
    for seed in range(seeds):
        table = np.random.default_rng(seed).normal(size=(members, 401))
        ensemble = oed.Ensemble.from_arrays(table[:, 1:], noise=0.01, forecasts={"f": table[:, 0]})
        plan = oed.plan(ensemble, 6, goal="f")
        goal, assessment = plan.design.goal, plan.assessment
        assert goal.before == pytest.approx(table[:, 0].std(), rel=0.01)
        shares.append([x / goal.before for x in (goal.after, assessment.curve[-1].figure)])
    # Fitted to the members that chose them, six of 400 would seem to remove a tenth.
    assert np.min(shares) > 0.96 and np.mean(shares) > 0.985


def test_a_few_useful_readings_are_found_among_many():
    table = np.random.default_rng(0).normal(size=(300, 1_001))
    forecast = table[:, [10, 500, 900, -1]].sum(axis=1)
    ensemble = oed.Ensemble.from_arrays(table[:, :-1], noise=0.1, forecasts={"f": forecast})
    goal = (design := oed.optimize(ensemble, 3, goal="f")).goal
    assert design.indices == [10, 500, 900]
    assert goal.after == pytest.approx(np.sqrt(1 + 3 * 0.01 / 1.01), abs=3 * goal.std_error)
    assert set(list(oed.rank(ensemble, goal="f").figures)[:3]) == set(design.ids)


def test_shrinkage_helps_where_readings_are_about_as_many_as_members(monkeypatch):
    def left():
        table = np.random.default_rng(1).normal(size=(150, 101))
        forecasts = {"f": table[:, :-1].sum(axis=1) / 10 + table[:, -1] / 2}
        ensemble = oed.Ensemble.from_arrays(table[:, :-1], noise=0.01, forecasts=forecasts)
        goal = oed.evaluate(ensemble, range(100), goal="f").goal
        return goal.after / goal.before

    assert left() < 0.95
    monkeypatch.setattr(shrinkage, "SHRINKAGES", (0.0,))
    assert left() == pytest.approx(1)


@pytest.mark.parametrize("length", [None, 3.0])
@pytest.mark.parametrize("members", [6, 50])
def test_losses_are_those_of_the_shrunk_covariance(length, members):
    table = np.random.default_rng(0).normal(size=(members + 4, 11)).cumsum(axis=1)
    model = NoiseModel(oed.Sites(np.arange(10.0)), oed.Noise(np.linspace(0.1, 1, 10), length))
    rows, noise = shrinkage.read_by(model, np.arange(10), model.nominal)
    gamma, joint = model.covariance(rows, model.nominal), np.cov(table[4:].T)
    joint, offsets = (
        0.7 * joint + 0.3 * np.diag(joint.diagonal()),
        table[:4] - table[4:].mean(axis=0),
    )
    law = stats.multivariate_normal(cov=joint[:10, :10] + gamma)
    slopes, blur = np.linalg.solve(law.cov, joint[:10, 10]), np.linalg.solve(law.cov, gamma).trace()
    gains = blur / 2 - law.logpdf(offsets[:, :10]) - stats.multivariate_normal(cov=gamma).entropy()
    errors = (offsets[:, 10] - offsets[:, :10] @ slopes) ** 2 + slopes @ gamma @ slopes
    for values, expected in [(table[:, :0], gains), (table[:, 10:], errors)]:
        whole = shrinkage.Shrunk(table[:, :10], values, 0.3)
        found = whole.part(slice(4, None)).losses(whole.part(slice(4)), rows, noise)
        assert found == pytest.approx(expected)


def test_many_installed_sensors_each_have_a_worth():
    model = Linear(0, sites=130)
    model.jacobian[:, -1], model.jacobian[120, -1] = 0, 30
    plan = oed.plan(model.ensemble(200, installed=range(125)), 2)
    worth = {sensor.id: sensor.worth for sensor in plan.assessment.sensors}
    every = [*range(125), *plan.design.indices]
    lost = model.truth(every)[0] - model.truth(np.setdiff1d(every, 120))[0]
    assert len(worth) == 127 and worth["120"] == pytest.approx(lost, rel=0.1)
    assert plan.assessment.retirement[0].id != "120"


def test_the_search_never_sees_the_members_that_are_held_out():
    ensemble = Linear(0).ensemble(200)
    readings, held = ensemble.members.readings.copy(), ensemble.held_out
    readings[0, held] = np.random.default_rng(0).permuted(readings[0, held], axis=0)
    spoilt = replace(ensemble, members=ensemble.members._replace(readings=readings))
    one, other = (oed.optimize(each, 4, goal="f") for each in (ensemble, spoilt))
    assert one.indices == other.indices
    assert one.value == pytest.approx(-(one.goal.after**2))
    assert one.goal.after < 0.8 * one.goal.before and other.goal.after == other.goal.before
    assert oed.evaluate(ensemble, one.ids, goal="f").goal.after == pytest.approx(one.goal.after)


def test_copies_of_a_member_are_not_held_out_from_each_other():
    table = np.random.default_rng(0).normal(size=(50, 4)).repeat(3, axis=0)
    held = oed.Ensemble.from_arrays(table, noise=1).held_out.reshape(50, 3)
    assert (held == held[:, :1]).all() and held[:, 0].sum() == 17


@pytest.mark.parametrize("members", [400, 2_000])
def test_designs_are_nearly_the_best(members):
    model = Linear(3, sites=10)
    ensemble = model.ensemble(members)
    gains, deviations = np.transpose([model.truth(each) for each in combinations(range(10), 3)])
    assert model.truth(oed.optimize(ensemble, 3).indices)[0] > 0.96 * gains.max()
    assert model.truth(oed.optimize(ensemble, 3, goal="f").indices)[1] < 1.1 * deviations.min()


@pytest.mark.parametrize("seeds", [8, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("law", ["two modes", "lognormal"])
def test_the_gain_of_readings_that_are_not_gaussian_is_not_overstated(law, seeds):
    def reading(z):
        return 5 * np.sign(z) + z / 10 if law == "two modes" else np.exp(1.5 * z)

    values = reading(stats.norm.ppf((np.arange(1_000) + 0.5) / 1_000))
    noisy = values + 0.3 * np.random.default_rng(0).normal(size=(4, 1_000))
    densities = logsumexp(stats.norm.logpdf(noisy[..., None], values, 0.3), axis=2) - np.log(1_000)
    true = -densities.mean() - stats.norm.entropy(scale=0.3)
    assert np.log1p(values.var() / 0.09) / 2 > true + 1
    draws = np.random.default_rng(1).normal(size=(seeds, 300, 1))
    designs = [oed.evaluate(oed.Ensemble.from_arrays(reading(z), noise=0.3), [0]) for z in draws]
    off, stated = np.transpose([(each.eig - true, each.std_error) for each in designs])
    assert abs(off.mean()) < 0.3 and (np.abs(off) > 3 * stated).mean() <= 0.02


def test_a_large_variance_is_not_taken_for_much_information():
    z = np.random.default_rng(0).normal(size=(300, 3))
    readings = np.column_stack([5 * np.sign(z[:, 0]), 0.4 * np.exp(2 * z[:, 1]), 1.5 * z[:, 2]])
    ranking = oed.rank(oed.Ensemble.from_arrays(readings, ["modes", "tail", "normal"], 0.3))
    assert next(iter(ranking.figures)) == "normal"
    assert ranking.figures["modes"] == pytest.approx(np.log(2), abs=0.15)


def test_more_members_give_a_closer_gain():
    model = Linear(0, sites=10, std=0.05)
    few, many = (oed.evaluate(model.ensemble(count), range(4)) for count in (300, 3_000))
    assert many.std_error < few.std_error / 2
    assert many.eig == pytest.approx(model.truth(range(4))[0], abs=3 * many.std_error)


def test_a_plan_doubts_a_forecast_with_a_long_tail():
    z = np.random.default_rng(0).normal(size=(300, 2))
    forecasts = {"log": z.sum(axis=1), "flow": np.exp(z.sum(axis=1))}
    notes = oed.plan(
        oed.Ensemble.from_arrays(z, None, 0.1, forecasts=forecasts), 1, goal=[*forecasts]
    ).notes
    assert len(notes) == 2 and "the variance of flow" in notes[1]


@pytest.mark.parametrize(("members", "missed"), [(100, 0.07), (400, 0.045)])
def test_the_range_on_a_lognormal_forecast_seldom_falls_short(members, missed):
    # The limits are the long-run rates, 4.7% and 2.4%, plus two standard errors of 300 trials.
    # f = exp(1.5 u), and the reading's correlation with u is ρ: E f = √a, and cov = 1.5 ρ √a.
    a, rho, noise = np.exp(1.5**2), 0.7 / np.sqrt(1.01), NoiseModel(oed.Sites([0]), oed.Noise(0.1))
    true, short = np.sqrt(a * (a - 1 - (1.5 * rho) ** 2)), []
    for z in np.random.default_rng(0).normal(size=(300, members, 2)):
        whole = shrinkage.Shrunk(z[:, :1], np.exp(1.5 * z @ [[0.7], [np.sqrt(0.51)]]))
        parts = whole.part(slice(members // 3, None)), whole.part(slice(members // 3))
        judge = JudgedVariance(*parts, Subject("f"), parts[0].criterion(noise))
        value, error = judge.estimate(np.array([0]), noise.nominal)
        short.append(np.sqrt(-value) * (1 - 1.5 * error / value) < true)
    assert np.mean(short) <= missed


def test_a_large_ensemble_finds_a_reading_that_is_uncorrelated_with_the_forecast():
    z = np.random.default_rng(0).normal(size=(3_000, 3))
    readings = np.column_stack([z[:, 0] ** 2 + 3 * z[:, 1], z[:, 0], z[:, 2]])
    ensemble = oed.Ensemble.from_arrays(readings, noise=0.1, forecasts={"f": z[:, 0] ** 2})
    design = oed.optimize(ensemble, 1, goal="f")
    # The error is about 2σ|z|.
    assert design.indices == [1] and design.goal.after < design.goal.before / 2
    assert design.goal.after == pytest.approx(0.2, abs=3 * design.goal.std_error)


def test_options_work_together_and_the_plan_is_saved(tmp_path):
    model = Linear(4, sites=12)
    sites = oed.Sites(ids="abcdef", kinds=["p", "q"] * 3, widths=[1, 3] * 3)
    ensemble = model.ensemble(600, sites=sites, noise=oed.Between(0.1, 0.3), installed=["a"])
    options = {"goal": ["f", "g"], "combine": "worst", "sensor_loss": True, "forbidden": ["b"]}
    plan = oed.plan(ensemble, max_cost=5, costs=[1, 1, 2, 2, 2, 3], out=tmp_path, **options)
    design = plan.design
    assert design.cost <= 5 and not {"a", "b"} & set(design.ids)
    rows = sites.readings_of(np.array([0, *design.indices]))
    for part in design.goal.parts:
        true = model.truth(rows, part.name)[1]
        assert part.after == pytest.approx(true, abs=3 * part.std_error)
        assert part.mean == pytest.approx(7, abs=0.3)
    assert design.setback.figure > design.goal.after > design.goal.nominal_after
    assert "200 of the 600 members" in repr(plan) == repr(oed.load(tmp_path))


@pytest.mark.parametrize(
    ("change", "asked", "message"),
    [
        ({"readings": np.eye(40)[:20], "forecasts": None}, {}, "at least 32 different"),
        ({"readings": np.ones(40)}, {}, "members, readings"),
        ({"readings": np.full((40, 2), np.nan)}, {}, "finite"),
        ({"forecasts": {"f": np.ones(39)}}, {}, r"shape \(40,\)"),
        ({"sites": ["a"]}, {}, "40 readings"),
        ({}, {"goal": "h"}, "'eig', 'f', not 'h'"),
        ({}, {"goal": "f"}, "same in every member"),
        ({}, {"nuisance": ["f"]}, "no unknowns"),
        ({}, {"min_spacing": 1}, "no coordinates"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, asked, message):
    stated = {"readings": np.eye(40), "noise": 0.1, "forecasts": {"f": np.ones(40)}}
    with pytest.raises(oed.InputError, match=message):
        oed.optimize(oed.Ensemble.from_arrays(**stated | change), 2, **asked)
