"""Every short cut of a search, against plain evaluation, the dense formulas and enumeration."""

from dataclasses import replace
from itertools import combinations, pairwise, product
from types import SimpleNamespace

import numpy as np
import pytest
from studies import dense_covariance

import oedtoolkit as oed
from oedtoolkit.core import progress
from oedtoolkit.core.criterion import less
from oedtoolkit.core.schedule import Schedule
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.search.assessment import assess
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.effort import Effort
from oedtoolkit.design.search.exchange import expected_trials, local_search
from oedtoolkit.design.search.pool import LOSS_TIE_BREAK, Pool
from oedtoolkit.design.study.contents import Contents, ForecastScale

BOX = oed.Between(0.05, 0.15)
IN_SPACE = oed.Noise(BOX, oed.Between(0.05, 1.0))
IN_TIME = oed.Noise(BOX, oed.Between(0.05, 1.0), 0.1, oed.Between(0.05, 0.5))
SITES = 12


def smooth_study(seed, widths=1, noise=IN_SPACE, sites=SITES, factored=False, given=(), ragged=0):
    """Readings that are smooth in space and time, of two unknowns, with a forecast.

    If `ragged`, each logger's clock is later than the last one's by so much.
    """
    rng = np.random.default_rng(seed)
    plain = oed.Sites(rng.random((sites, 2)), widths=widths)
    owners, count = plain.site_of_reading, plain.reading_count
    times = (1 + plain.schedule.component) / plain.widths.max() + ragged * owners
    zeros = np.zeros(count, np.intp)
    places = plain.replace(schedule=Schedule((), zeros - 1, times, zeros))
    phases = 3 * plain.points[owners] @ rng.normal(size=(2, 2, 20)) + rng.uniform(0, 6, 20)
    jacobian = 0.05 * np.cos(phases + times[:, None] * rng.normal(size=20))
    weights = np.linspace(0.2, 1, 20)
    blocks = {
        "forecast_value": np.ones((2, 1)),
        "forecast_variance": np.full((2, 1), weights @ weights),
        "forecast_covariance": jacobian @ weights[:, None],
        "variance.a": np.full(2, 14.0),
        "map_norm": rng.random(2),
    }
    factors = {"{}": jacobian, "{}.b": jacobian[..., 14:], "cross_{}.a": jacobian[..., :14]}
    for name, factor in factors.items():
        blocks[name.format("factor" if factored else "gram")] = (
            factor if factored else factor @ factor.mT
        )
    blocks |= {"remainder": jacobian[..., :1] * 0} if factored else {}
    # Each of these sites has given the first half of its readings, rounded up.
    later = plain.schedule.component >= plain.widths[owners] / 2
    readings = np.where(later, np.nan, 0.0)[plain.readings_of(np.array(given, np.intp))]
    contents = Contents({"a": "vector", "b": "vector"}, {"f": ForecastScale("", False)})
    contents = replace(contents, given=list(given), readings=readings.tolist())
    return oed.Study(places, noise, blocks, contents=contents)


STUDIES = {
    "scalar": {},
    "independent, factored": {"noise": oed.Noise(BOX), "factored": True, "widths": 2},
    "unequal loggers": {"widths": [4, 3] * 6, "noise": IN_TIME, "factored": True},
    "each its own clock": {"widths": 3, "noise": IN_TIME, "ragged": 0.01, "sites": 18},
    "readings in hand": {"widths": 5, "noise": IN_TIME, "given": [2, 9]},
}
GOALS = {
    "eig": {},
    "frozen-kl": {"name": "frozen-kl"},
    "forecast": {"goal": "f"},
    "unknown": {"goal": "a"},
    "nuisance": {"nuisance": ["b"]},
    "worst of two": {"goal": ["a", "f"], "combine": "worst"},
}
PAIRS = [(x, y) for x in STUDIES for y in GOALS if (x, y) != ("readings in hand", "frozen-kl")]


@pytest.mark.parametrize(("kind", "goal"), PAIRS)
def test_updated_factorisations_give_the_plain_values(kind, goal):
    criterion, rng = (
        smooth_study(0, **STUDIES[kind]).criterion(**GOALS[goal]),
        np.random.default_rng(1),
    )
    theta, count = rng.random(len(criterion.noise.nominal)), len(criterion.noise.sites)
    extender, design = criterion.extender(theta), np.empty(0, np.intp)
    for step in range(16):
        # One site joins, then some are swapped, and at the end comes a jump to another design.
        design = np.append(
            design[len(design) > 4 :], rng.choice(np.setdiff1d(range(count), design))
        )
        design = rng.permutation(count)[:6] if step == 14 else design
        without = tuple(rng.permutation(design)[: step % 3].tolist())
        expected = oed.Criterion.extensions(criterion, less(design, without), theta)
        assert extender(design, without) == pytest.approx(expected, rel=1e-9)
    expected = oed.Criterion.removals(criterion, design, theta)
    assert criterion.removals(design, theta) == pytest.approx(expected, rel=1e-9)


def test_round_off_stays_small_through_many_swaps_of_precise_sensors():
    criterion = smooth_study(0, noise=oed.Noise(1e-4, 0.3), sites=40).criterion()
    theta, rng = criterion.noise.nominal, np.random.default_rng(0)
    extender, design = criterion.extender(theta), np.arange(25)
    for _ in range(300):
        design = np.append(design[1:], rng.choice(np.setdiff1d(range(40), design)))
        found = extender(design, (design[0],))
    assert found == pytest.approx(oed.Criterion.extensions(criterion, design[1:], theta), rel=1e-7)


@pytest.mark.parametrize("kind", ["unequal loggers", "each its own clock"])
def test_noise_covariance_entry_by_entry(kind):
    noise = smooth_study(0, **STUDIES[kind]).noise_model(oed.Noise(0.1, 0.4, 0.2, 0.3))
    sites, design = noise.sites, np.array([5, 0, 3, 8])
    slots = sites.slots_of(design)
    owners, times = sites.site_of_reading[slots], sites.schedule.time[slots]
    in_space = dense_covariance(oed.Sites(sites.points), oed.Noise(0.1, 0.4, 0.2))
    expected = in_space[np.ix_(owners, owners)] * np.exp(-abs(times - times[:, None]) / 0.3)
    expected = np.where((slots < 0) | (slots < 0)[:, None], np.eye(len(slots)), expected)
    assert noise.covariance(design, noise.nominal) == pytest.approx(expected)


LOGGERS = {
    "in space": {"widths": 12},
    "in time": {"widths": 16, "noise": IN_TIME, "factored": True},
    "unequal, some read": {"widths": [12, 10] * 6, "noise": oed.Noise(BOX), "given": [2]},
}


@pytest.mark.parametrize("goal", ["eig", "forecast"])
@pytest.mark.parametrize("kind", LOGGERS)
def test_compressed_readings_keep_the_value_and_never_add_to_it(kind, goal):
    whole = smooth_study(2, **LOGGERS[kind]).criterion(**GOALS[goal])
    fewer, rng = whole.under(whole.compression()), np.random.default_rng(3)
    assert fewer.noise.groups.width <= whole.noise.groups.width / 2
    designs = np.array([rng.permutation(SITES)[:3] for _ in range(10)])
    theta, direction = rng.random((2, len(whole.noise.nominal)))
    true, kept = whole.values(designs, theta), fewer.values(designs, theta)
    assert (kept <= true).all()
    assert kept == pytest.approx(true, rel=2e-3)
    plain = oed.Criterion.extensions(fewer, designs[0], theta)
    assert fewer.extensions(designs[0], theta) == pytest.approx(plain, rel=1e-9)
    up, down = (fewer.values(designs[:1], theta + h * direction)[0] for h in (1e-5, -1e-5))
    slope = fewer.value_and_gradient(designs[0], theta)[1] @ direction
    assert slope == pytest.approx((up - down) / 2e-5, rel=1e-5)


@pytest.mark.parametrize("tolerance", [0.01, 1e3])
def test_a_plan_is_true_even_if_compression_loses_too_much(tolerance, monkeypatch):
    monkeypatch.setattr("oedtoolkit.design.criteria.compression.TOLERANCE", tolerance)
    study = smooth_study(4, widths=8, sites=5)
    plan, criterion = oed.plan(study, 2), study.criterion()
    worst = {x: worst_case(criterion, np.array(x)) for x in combinations(range(5), 2)}
    value, _ = worst[best := max(worst, key=lambda x: worst[x][0])]
    assert (plan.design.indices, plan.design.eig) == (list(best), pytest.approx(value, rel=1e-9))


@pytest.mark.parametrize("goal", ["eig", "forecast", "worst of two"])
@pytest.mark.parametrize("widths", [1, 12])
def test_an_assessment_gives_the_values_of_all_the_readings(widths, goal):
    study = smooth_study(9, widths, oed.Noise(0.1, 0.3), given=[2])
    criterion, chosen = study.criterion(**GOALS[goal]), np.array([1, 6, 10])
    limits = Constraints(study.sites, 3, given=study.given, installed=[4])
    found = assess(Objective(criterion), limits, chosen)

    def figure(*sites):
        value = criterion.values(np.array([[4, *sites]]), criterion.noise.nominal)[0]
        return pytest.approx(criterion.reported(value), rel=1e-9)

    order = [step.index for step in found.curve]
    assert [step.figure for step in found.curve] == [figure(*order[: n + 1]) for n in range(6)]
    for sensor in found.sensors[:3]:
        rest = chosen[chosen != sensor.index]
        assert sensor.without == figure(*rest)
        assert len(sensor.substitutes) == 3
        assert all(other.figure == figure(*rest, other.index) for other in sensor.substitutes)


@pytest.mark.parametrize("sensor_loss", [False, True])
@pytest.mark.parametrize("sensors", [4, 13])
def test_pruned_exchanges_end_where_no_swap_gains(sensors, sensor_loss):
    study, rng = smooth_study(5, sites=20), np.random.default_rng(6)
    rival = replace(smooth_study(6, sites=20), sites=study.sites)
    cases = study.criterion(), rival.criterion()
    pool = Pool(Objective(cases[0], cases[1:], sensor_loss), np.array([0]), cases[0].noise.nominal)
    pool.thetas += list(rng.random((2, len(pool.thetas[0]))))
    limits = Constraints(study.sites, sensors, installed=[0])
    best = local_search(pool, limits, limits.random_design(rng))
    others = np.setdiff1d(limits.open, best)
    swaps = np.array([[*best[best != out], new] for out in best for new in others])
    values = pool.values(np.vstack([best, swaps]))
    assert values[1:].max() < values[0] * (1 + LOSS_TIE_BREAK)


@pytest.mark.parametrize("sensor_loss", [False, True])
def test_a_move_that_only_just_reaches_the_floor_is_never_pruned(sensor_loss):
    objective = Objective(smooth_study(5).criterion(), sensor_loss=sensor_loss)
    design, rng = np.array([3, 7, 8, 11]), np.random.default_rng(0)
    first, *others = rng.random((5, len(objective.criterion.noise.nominal)))
    for site in design.tolist():
        pool, options = Pool(objective, design[:0], first), np.setdiff1d(range(SITES), design)
        pool.thetas += others
        exact = pool.values(np.array([[*design[design != site], new] for new in options]))
        found = pool.extensions(design, site, floor=exact.max())
        assert found[options] == pytest.approx(exact, rel=LOSS_TIE_BREAK)
        assert (pool.extensions(design, site, floor=1e9)[options] >= exact * (1 - 1e-9)).all()


def test_a_search_that_compression_misleads_runs_again_on_all_the_readings(monkeypatch):
    monkeypatch.setattr("oedtoolkit.design.criteria.compression.TOLERANCE", 1e3)
    # Only the first component survives, of which the last site has nothing.
    gram = np.diag([5.0, 1, 0, 0] * 3 + [0, 4, 4, 4])
    study = oed.Study(oed.Sites(np.arange(4), widths=4), oed.Noise(1), {"gram": gram[None]})
    assert oed.optimize(study, 1).indices == [3]


@pytest.mark.parametrize("asked", [{"goal": "f"}, {"nuisance": ["b"]}])
def test_compression_keeps_a_faint_signal_that_the_goal_needs(asked):
    # Each site has a strong level of its own. Half of them also show the wanted, faint trend.
    levels = np.kron(2 * np.eye(12), np.ones((4, 1)))
    trend = np.concatenate([np.full(24, 0.05), np.tile([0.047, 0.047, -0.047, -0.047], 6)])
    blocks = {
        "gram": (levels @ levels.T + np.outer(trend, trend))[None],
        "gram.b": (levels @ levels.T)[None],
        "forecast_value": np.ones((1, 1)),
        "forecast_variance": np.ones((1, 1)),
        "forecast_covariance": trend[None, :, None],
    }
    contents = Contents({"a": "vector", "b": "vector"}, {"f": ForecastScale("", False)})
    study = oed.Study(oed.Sites(np.arange(12), widths=4), oed.Noise(1), blocks, contents=contents)
    assert oed.optimize(study, 6, **asked).indices == list(range(6, 12))


def test_the_worst_loss_among_many_sensors_is_the_least_of_each_one_s_own():
    criterion, design = smooth_study(7).criterion(goal="f"), np.arange(7)
    each = [worst_case(criterion, design[design != lost])[0] for lost in design]
    found = Objective(criterion, sensor_loss=True).worst(design)
    assert (found.lost, found.value) == (np.argmin(each), pytest.approx(min(each), rel=1e-8))


@pytest.mark.parametrize("seed", [46, 80, 91, 124])
def test_the_worst_noise_may_have_one_quiet_sensor(seed):
    rng = np.random.default_rng(seed)
    points, sources = 0.6 * rng.random((5, 2)), rng.random((12, 2))
    rows = np.exp(-((np.vstack([points, [0.2, 0.2]])[:, None] - sources) ** 2).sum(axis=2) / 0.1)
    joint = (rows @ rows.T)[None]
    blocks = {
        "gram": joint[:, :5, :5],
        "forecast_value": np.ones((1, 1)),
        "forecast_variance": joint[:, 5, 5:],
        "forecast_covariance": joint[:, :5, 5:],
    }
    noise = oed.Noise(oed.Between(0.01, 0.1), oed.Between(0.05, 3))
    contents = Contents({"a": "vector"}, {"f": ForecastScale("", False)})
    criterion = oed.Study(oed.Sites(points), noise, blocks, contents=contents).criterion(goal="f")
    design, corners = np.arange(5), np.array(list(product([0.0, 1.0], repeat=6)))
    least = min(criterion.values(design[None], theta)[0] for theta in corners)
    assert worst_case(criterion, design)[0] <= least + 1e-6 * abs(least)


def test_round_off_does_not_choose_among_mirror_images():
    points, answers = np.mgrid[:5, :5].reshape(2, -1).T / 4, set()
    gram = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / 0.3)
    for seed in range(3):
        jitter = 1 + 1e-13 * np.random.default_rng(seed).standard_normal(25)
        blocks = {"gram": (gram * np.outer(jitter, jitter))[None]}
        plan = oed.plan(
            oed.Study(oed.Sites(points), oed.Noise(0.3, 0.2), blocks), 3, sensor_loss=True
        )
        substitutes = [x.id for each in plan.assessment.sensors for x in each.substitutes]
        answers.add((*plan.design.ids, plan.design.setback.lost, *substitutes))
    assert len(answers) == 1


def test_effort_has_no_cliff_as_the_budget_grows():
    factor = np.ones((8, 900, 1))
    study = oed.Study(
        oed.Sites(np.arange(900)), oed.Noise(1), {"factor": factor, "remainder": factor}
    )
    objective, limits, trials = Objective(study.criterion()), Constraints(study.sites, 1), []
    for limits.budget in range(10, 800):
        trials.append(expected_trials(Effort(objective, limits), limits, 0))
    assert all(later > 0.7 * earlier for earlier, later in pairwise(trials))


def test_a_plan_tells_how_much_is_left_of_each_stage():
    told = {}
    oed.plan(smooth_study(8, sites=30), 4, progress=lambda x, *n: told.setdefault(x, []).append(n))
    for stage in ("search", "search at nominal noise", "assessment"):
        done, total = np.transpose(told[stage])
        assert (np.diff(done) >= 0).all()
        assert (done == total).nonzero()[0].tolist() == [len(done) - 1]
        assert done[-1] / 4 < total[len(done) // 10] < 4 * done[-1]


def test_the_time_left_is_printed_after_a_second_and_then_seldom(monkeypatch, capsys):
    lines = progress.Lines()
    for done in range(41):
        monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda t=done: 0.375 * t))
        lines("search", done, 40)
    assert capsys.readouterr().err.splitlines() == [
        "search: 3/40, about 14 s left",
        "search: 30/40, about 4 s left",
        "search: 40/40",
    ]
