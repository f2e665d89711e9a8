"""A study refuses what does not fit it, and no design of it gains by cancelling noise."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from studies import dense_eig, random_study

import oedtoolkit as oed
from oedtoolkit.core.model import ForecastScale
from oedtoolkit.design.study.contents import Contents

UNIT = np.eye(3)[None]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"blocks": {"gram": np.eye(5)[None]}}, r"3 sites give 3 readings.*not \(1, 5, 5\)"),
        ({"blocks": {"gram": np.eye(3)}}, "must have shape"),
        ({"blocks": {"gram": UNIT[:0]}}, "must have shape"),
        ({"blocks": {}}, "no block 'gram'"),
        ({"blocks": {"factor": UNIT}}, "no block 'remainder'"),
        ({"blocks": {"grams": UNIT}}, "not 'grams'"),
        ({"blocks": {"gram": np.nan * UNIT}}, "finite"),
        ({"blocks": {"gram": np.tril(UNIT + 0.5)}}, "symmetric"),
        ({"blocks": {"gram": 2 - UNIT}}, "positive semi-definite"),
        ({"blocks": {"gram": UNIT, "map_norm": np.ones(2)}}, "2 samples, and the study 1"),
        ({"blocks": {"gram": UNIT, "variance.k": np.ones(1)}}, "not 'k'"),
        ({"contents": Contents(forecasts={"q": ForecastScale()})}, "no block 'forecast_variance'"),
        ({"contents": Contents(given=[7], readings=[0.1])}, "out of range"),
        ({"contents": Contents(given=[1], readings=[0.1, 0.2])}, "give 1 readings"),
        ({"noise": oed.Noise([0.1, 0.2])}, "3 sites"),
        ({"sites": [0.0, 1.0, 2.0]}, "must be Sites"),
    ],
)
def test_a_study_that_does_not_fit_together_is_refused(changes, message):
    good = {"sites": oed.Sites([0.0, 1.0, 2.0]), "noise": oed.Noise(0.1), "blocks": {"gram": UNIT}}
    with pytest.raises(oed.InputError, match=message):
        oed.Study(**good | changes)


def twins(seed, length=0.5, nugget=0.0):
    """Sites 0 and 1 are 1e-4 apart and read the same, but differ in σ."""
    study = random_study(seed, sites=7)
    points, same = study.sites.points.copy(), [0, 0, 2, 3, 4, 5, 6]
    points[1] = points[0] + [1e-4, 0]
    noise = oed.Noise([0.1, 0.2, *[0.1] * 5], length, nugget)
    return oed.Study(oed.Sites(points), noise, {"gram": study.blocks["gram"][:, same][:, :, same]})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["exchange", "policy", "exhaustive"])
@pytest.mark.parametrize("limits", [{"budget": 3}, {"max_cost": 3, "costs": 1}])
def test_a_pair_that_would_cancel_its_noise_is_never_chosen(seed, method, limits):
    study = twins(seed)
    values = {trio: dense_eig(study, trio, study.noise) for trio in combinations(range(7), 3)}
    assert max(values, key=values.get)[:2] == (0, 1)
    allowed = [trio for trio in values if trio[:2] != (0, 1)]
    design = oed.optimize(study, method=method, **limits)
    assert tuple(design.indices) == max(allowed, key=values.get)


def test_nor_beside_an_installed_or_read_sensor_or_under_a_rival_s_noise():
    study = twins(0, oed.Between(0.001, 0.5))
    read = replace(study, contents=Contents(given=[0], readings=[0.0]))
    plain = replace(study, noise=oed.Noise(0.1, oed.Between(0.001, 0.5)))
    assert oed.optimize(study, 5, installed=[0]).indices == [2, 3, 4, 5, 6]
    assert oed.optimize(read, 5).indices == [2, 3, 4, 5, 6]
    assert oed.optimize(plain, 7).indices == list(range(7))
    for source, options in [(study, {}), (plain, {"rivals": [study]})]:
        with pytest.raises(oed.InputError, match="noise would cancel"):
            oed.optimize(source, 7, **options)
    plan = oed.plan(study, 5, installed=[0])
    assert "1" not in [step.id for step in plan.assessment.curve]


def test_nor_valued_as_a_layout_unless_there_is_a_nugget():
    for layout, installed in [([0, 1], []), ([1], [0]), ([2], [0, 1])]:
        with pytest.raises(oed.InputError, match=r"'0' and '1' differ in σ.*nugget"):
            oed.evaluate(twins(0), layout, installed=installed)
    mended = twins(0, nugget=0.01)
    assert oed.evaluate(mended, [0, 1]).eig == pytest.approx(
        dense_eig(mended, [0, 1], mended.noise)
    )
