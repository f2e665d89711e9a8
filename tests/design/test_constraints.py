"""Money, lost sensors, rivals and assessments, against enumeration."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from studies import dense_eig, random_study

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.monte_carlo import MonteCarloEig

METHODS = ["exchange", "policy", "exhaustive"]
KNOWN = oed.Noise(0.1, 0.4)


def gains(study):
    """The dense gain of a set of sites, remembered."""
    known = {(): 0.0}

    def gain(design):
        if (key := tuple(sorted(design))) not in known:
            known[key] = dense_eig(study, key, study.noise)
        return known[key]

    return gain


def after_loss(gain, design):
    return min(gain(left) for left in combinations(design, len(design) - 1))


@pytest.mark.parametrize("seed", range(6))
def test_money_with_every_other_constraint(seed):
    study, rng = random_study(seed, sites=11, noise=KNOWN), np.random.default_rng(seed)
    costs, points, gain = rng.integers(1, 8, 11), study.sites.points, gains(study)
    most, spacing = [None, 3][seed % 2], [0.0, 0.15, 0.2][seed % 3]
    rules = {"installed": [10], "forbidden": [0], "min_spacing": spacing}
    rules |= {"costs": costs, "max_cost": 12}
    subsets = [design for size in range(1, 12) for design in combinations(range(11), size)]
    allowed = [
        design
        for design in subsets
        if not {0, 10} & set(design)
        and len(design) <= (most or 11)
        and costs[list(design)].sum() <= 12
        and pdist(points[[*design, 10]]).min() >= spacing
    ]
    constraints = oed.Constraints(study.sites, most, **rules)
    assert list(filter(constraints.allows, subsets)) == allowed
    best = max(allowed, key=lambda design: gain([*design, 10]))
    for method in METHODS:
        found = oed.optimize(study, most, method=method, **rules)
        assert (found.indices, found.cost) == (list(best), costs[list(best)].sum()), method


@pytest.mark.parametrize("method", METHODS)
def test_money_is_spent_to_the_last_cent_and_no_further(method):
    study = random_study(0, sites=6, noise=KNOWN)
    for limit, count in [(0.3, 3), (0.299, 2), (0.1, 1), (99, 6)]:
        assert len(oed.optimize(study, method=method, costs=0.1, max_cost=limit).ids) == count
    assert len(oed.optimize(study, method=method, costs=0, max_cost=0).ids) == 6


@pytest.mark.parametrize("seed", range(6))
def test_the_loss_of_a_sensor(seed):
    study = random_study(seed, sites=10, noise=KNOWN, widths=1 + seed % 2)
    gain, installed = gains(study), [9][: seed % 3]
    free = range(10 - len(installed))
    best = max(after_loss(gain, (*design, *installed)) for design in combinations(free, 3))
    for method in METHODS:
        found = oed.optimize(study, 3, method=method, sensor_loss=True, installed=installed)
        whole = {*found.indices, *installed}
        assert found.value == found.setback.figure == pytest.approx(best), method
        assert gain(whole - {found.setback.lost}) == pytest.approx(best)
        assert found.eig == pytest.approx(gain(whole))


def with_rivals(seed, noise):
    study = random_study(seed, sites=8, noise=noise)
    return [replace(study, blocks=random_study(seed + 50 * n, sites=8).blocks) for n in range(3)]


@pytest.mark.parametrize("seed", range(4))
def test_rival_studies(seed):
    study, *rivals = studies = with_rivals(seed, KNOWN)
    each = [gains(one) for one in studies]
    best = max(min(gain(design) for gain in each) for design in combinations(range(8), 3))
    for method in METHODS:
        found = oed.optimize(study, 3, method=method, rivals=rivals)
        assert found.value == pytest.approx(best), method
        worst = 0 if found.setback.rival is None else 1 + found.setback.rival
        assert each[worst](found.indices) == pytest.approx(best)


def test_noise_loss_and_rivals_together():
    study, rival, _ = with_rivals(1, oed.Noise(oed.Between(0.05, 0.15), oed.Between(0.05, 2)))
    pairs = {
        pair: min(oed.evaluate(one, pair).eig for one in (study, rival))
        for pair in combinations(range(8), 2)
    }
    best = max(after_loss(pairs.get, design) for design in combinations(range(8), 3))
    assert oed.optimize(study, 3, sensor_loss=True, rivals=[rival]).value == pytest.approx(best)


def test_a_monte_carlo_criterion_takes_them_too(tmp_path):
    rng, sites = np.random.default_rng(0), oed.Sites(np.arange(6.0))
    readings = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 6))
    noise = NoiseModel(sites, oed.Noise(1.5))
    criterion = MonteCarloEig.from_readings(readings, noise, search_samples=128, outer_samples=256)
    costs = np.array([1, 2, 1, 3, 2, 1])

    def gain(design):
        return criterion.values(np.array([design]), noise.nominal)[0]

    sets = [d for size in (2, 3, 4) for d in combinations(range(6), size)]
    best = max(after_loss(gain, d) for d in sets if costs[list(d)].sum() <= 5)
    plan = oed.plan(criterion, costs=costs, max_cost=5, sensor_loss=True)
    assert plan.assessment.figure == pytest.approx(best)
    oed.write_report(plan, tmp_path / "report.html")
    assert "not verified" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("seed", range(3))
def test_worth_substitutes_curve_and_retirement(seed):
    study = random_study(seed, sites=14, noise=KNOWN)
    gain, points, old = gains(study), study.sites.points, {11, 12, 13}
    plan = oed.plan(study, 3, installed=sorted(old), forbidden=[0], min_spacing=0.1, costs=2)
    new, found = set(plan.design.indices), plan.assessment

    def fits(site, others):
        return site != 0 and np.linalg.norm(points[list(others)] - points[site], axis=1).min() > 0.1

    for sensor in found.sensors:
        rest = (new | old) - {sensor.index}
        assert sensor.worth == pytest.approx(gain(new | old) - gain(rest))
        others = [site for site in range(11) if site not in new and fits(site, rest)]
        best = sorted(((gain({site, *rest}), site) for site in others), reverse=True)[:3]
        expected = [] if sensor.index in old else [(pytest.approx(g), site) for g, site in best]
        assert [(step.figure, step.index) for step in sensor.substitutes] == expected

    placed = set(old)
    assert found.start == pytest.approx(gain(old))
    assert len(found.curve) > 3
    for count, step in enumerate(found.curve, 1):
        options = (new - placed) or [site for site in range(11) if fits(site, placed)]
        assert step.index == max(options, key=lambda site: gain({site, *placed}))
        placed.add(step.index)
        assert (step.figure, step.cost) == (pytest.approx(gain(placed)), 2 * count)

    kept = new | old
    for step in found.retirement:
        assert step.index == max(kept & old, key=lambda site: gain(kept - {site}))
        kept.remove(step.index)
        assert step.figure == pytest.approx(gain(kept))
    assert kept == new


def test_a_table_of_terms_is_matched_by_id_and_saved_with_the_study(tmp_path):
    rows = [
        "ID;Drilling cost (€);Already installed?;is_forbidden",
        "4;;x;",
        "0;;;yes",
        "2;1.250,50;;",
        "1;9;;",
    ]
    (tmp_path / "terms.csv").write_text("\n".join(rows), encoding="utf-8")
    study = random_study(0, sites=5, noise=KNOWN).constrained(tmp_path / "terms.csv")
    study.save(tmp_path / "study.h5")
    study = oed.load(tmp_path / "study.h5")
    design = oed.optimize(study, 2, forbidden=[3])
    assert (design.indices, design.installed, design.cost) == ([1, 2], [4], 1259.5)
    assert oed.evaluate(study, [1, 2]).eig == design.eig
    assert oed.optimize(study, max_cost=20, costs={"3": 11}).indices == [1, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,cost\n1,-5", "line 2.*cannot be negative"),
        ("id,forbidden\n1,perhaps", "line 2.*yes or no"),
        ("id,depth\n1,5", "no column named cost"),
        ("id,cost\n77,5", "no site has the id '77'"),
        ("id,cost of pump,cost of pipe\n1,5,6", "could have 'cost' in"),
    ],
)
def test_bad_tables(tmp_path, text, message):
    (tmp_path / "terms.csv").write_text(text)
    with pytest.raises(oed.InputError, match=message):
        random_study(0).constrained(tmp_path / "terms.csv")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give a budget"),
        ({"max_cost": 5}, "needs a cost for every site"),
        ({"max_cost": 5, "costs": 6}, "buys no sensor: the cheapest costs 6"),
        ({"max_cost": 5, "costs": [1, 2]}, "10 sites, but costs has shape"),
        ({"max_cost": 5, "costs": -1}, "cannot be negative"),
        ({"max_cost": np.nan, "costs": 1}, "max_cost must be finite"),
        ({"budget": 1, "sensor_loss": True}, "at least two"),
        ({"budget": 2, "rivals": [random_study(1)]}, "rival 1 has other sites"),
        ({"budget": 2, "rivals": [random_study(0, noise=KNOWN)]}, "state one noise"),
    ],
)
def test_impossible_requests(arguments, message):
    with pytest.raises(oed.InputError, match=message):
        oed.optimize(random_study(0), **arguments)
