"""Naming sites, selecting them, and the readings that belong to them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from studies import dense_covariance, random_study

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.observations import observed
from oedtoolkit.core.site_noise import same_noise


@pytest.fixture
def wells():
    """A study of wells named 1 to 4, which are at positions 0 to 3."""
    study = random_study(0, sites=4)
    return replace(study, sites=study.sites.replace(ids=[1, 2, 3, 4]))


@pytest.mark.parametrize("integer", [3, np.int64(3), 4])
@pytest.mark.parametrize(
    "use",
    [
        lambda study, n: oed.optimize(study, 1, forbidden=[n]),
        lambda study, n: oed.optimize(study, 1, installed=np.array([n])),
        lambda study, n: oed.optimize(study, 1, costs={n: 5.0}),
        lambda study, n: oed.evaluate(study, [n]),
        lambda study, n: observed(study.sites, {n: 0.1}),
        lambda study, n: observed(study.sites, ([n], [0.1])),
        lambda study, n: oed.Constraints(study.sites, 1).allows([n]),
    ],
)
def test_an_integer_that_is_another_site_s_id_is_refused(wells, use, integer):
    with pytest.raises(oed.InputError, match=f"ambiguous.*Write '{integer}'"):
        use(wells, integer)


def test_ids_and_marked_positions_are_never_ambiguous(wells):
    assert oed.optimize(wells, 3, forbidden=["3"]).ids == ["1", "2", "4"]
    assert oed.optimize(wells, 3, forbidden=[oed.Index(3)]).ids == ["1", "2", "3"]
    assert oed.evaluate(wells, [0]).ids == ["1"]


def test_indices_that_the_toolkit_returned_keep_working(wells, tmp_path):
    plan = oed.plan(wells, 2, installed=["4"], forbidden=["1"], sensor_loss=True)
    plan.save(tmp_path)
    for design in (plan.design, pickle.loads(pickle.dumps(plan.design)), oed.load(tmp_path).design):
        again = oed.evaluate(wells, design.indices[::-1], installed=design.installed)
        assert (again.ids, again.eig) == (["3", "2"], pytest.approx(design.eig))
        assert oed.evaluate(wells, [design.setback.lost]).indices == [design.setback.lost]
    assert oed.evaluate(wells, [step.index for step in plan.assessment.curve]).eig > 0
    assert plan.constraints.allows(plan.design.indices)
    assert oed.optimize(
        wells, 1, forbidden=plan.constraints.open, installed=plan.constraints.installed
    ).ids == ["1"]
    assert oed.optimize(wells, oed.load(tmp_path).request).ids == ["2", "3"]

    (tmp_path / "heads.csv").write_text("id,value\n4,0.4\n2,0.2\n")
    readings = oed.read_readings(tmp_path / "heads.csv", wells.sites)
    indices, values = readings
    assert (indices.tolist(), values.tolist()) == ([3, 1], [0.4, 0.2])
    by_index = dict(zip(indices, values, strict=True))
    for given in (readings, (indices, values), (indices.tolist(), values), by_index):
        assert observed(wells.sites, given).sites.ids == ("4", "2")
    assert oed.evaluate(wells, readings[0][:1]).ids == ["4"]
    with pytest.raises(oed.InputError, match="ambiguous"):
        oed.evaluate(wells, indices[1:] + 1)


@pytest.mark.parametrize("seed", range(5))
def test_selected_sites_keep_their_kinds_terms_and_noise(seed):
    rng = np.random.default_rng(seed)
    kinds = rng.permutation(["head"] * 4 + ["flux"] * 3).tolist()
    noise = {
        "head": oed.Noise(rng.uniform(1, 2, 4), 0.4),
        "flux": oed.Noise(rng.uniform(1, 2, (3, 2)), (0.3, 0.6), nugget=0.1),
    }
    widths = [1 + (kind == "flux") for kind in kinds]
    sites = oed.Sites(rng.random((7, 2)), list("abcdefg"), kinds, widths, noise=noise)
    sites.terms.cost[:] = range(7)
    chosen = rng.permutation(7)[: rng.integers(1, 7)]
    some, rows = sites.select(chosen), sites.readings_of(chosen)
    assert some.kinds == tuple(kinds[site] for site in chosen)
    assert some.terms.cost.tolist() == chosen.tolist()
    expected = dense_covariance(sites, noise)[np.ix_(rows, rows)]
    assert dense_covariance(some, some.noise) == pytest.approx(expected)


def test_readings_follow_their_sites_into_another_list():
    sites = oed.Sites([0.1, 0.2, 0.3], [1, 2, 3], noise=oed.Noise([1.0, 2.0, 3.0]))
    readings = oed.Observations(sites, ["3", "1"], [30.0, 10.0])
    assert readings.whitened.tolist() == [10.0, 10.0]
    assert observed(sites.select(["3", "2", "1"]), readings).indices.tolist() == [0, 2]
    assert observed(oed.Sites([0.1, 0.2, 0.3]), readings).indices.tolist() == [2, 0]
    assert observed(oed.Sites([7.0, 8.0], [1, 3]), readings).indices.tolist() == [1, 0]
    with pytest.raises(oed.InputError, match="no candidate is at the place where '3'"):
        observed(oed.Sites([7.0, 8.0, 9.0, 6.0]), readings)
    with pytest.raises(oed.InputError, match="puts '3' where the candidates have '1'"):
        observed(oed.Sites([0.1, 0.2, 0.3], [3, 2, 1]), readings)


def test_noises_are_alike_however_they_are_stated():
    def sites(*noise, **more):
        return oed.Sites([0.0, 1.0], widths=2, noise=oed.Noise(*noise, **more))

    plain = sites(0.1, 0.5)
    assert same_noise(plain, sites([0.1, 0.1], [0.5]))
    assert same_noise(plain, sites(oed.Between(0.1, 0.1), oed.Between(0.5, 0.5)))
    unlike = [sites([[0.1, 0.2]], 0.5), sites(0.1), sites(0.1, 0.6), plain.replace(noise=None)]
    unlike += [sites(0.1, 0.5, nugget=0.1), sites(0.1, 0.5, correlation_time=1.0)]
    assert not any(same_noise(plain, other) for other in unlike)


def test_a_change_to_the_noise_keeps_what_it_does_not_name():
    noise = {"a": oed.Noise(0.1, 0.5, nugget=0.2), "b": oed.Noise(0.3)}
    sites = oed.Sites([0.0, 1.0, 2.0], kinds=["a", "a", "b"], noise=noise)
    louder = NoiseModel(sites, oed.NoiseChange(std=2.0))
    shared = 4 * 0.8 * np.exp(-2)
    expected = np.array([[4, shared, 0], [shared, 4, 0], [0, 0, 4]])
    assert louder.covariance(np.arange(3), louder.nominal) == pytest.approx(expected)
    apart = NoiseModel(sites, oed.NoiseChange(correlation_length=None))
    assert apart.covariance(np.arange(3), apart.nominal) == pytest.approx(
        np.diag([0.01, 0.01, 0.09])
    )


def test_readings_keep_their_own_noise_unless_they_come_from_a_table(tmp_path):
    quiet = oed.Sites([0.1, 0.2], "ab", noise=oed.Noise(1.0))
    loud = quiet.with_noise(oed.Noise(4.0))
    (tmp_path / "heads.csv").write_text("id,value\nb,8\n")
    from_table = oed.read_readings(tmp_path / "heads.csv", loud)
    assert observed(quiet, from_table).whitened.tolist() == [8.0]
    assert observed(quiet, from_table.with_noise(oed.Noise(2.0))).whitened.tolist() == [4.0]
    assert observed(quiet, oed.Observations(loud, ["b"], [8.0])).whitened.tolist() == [2.0]


def test_positions_follow_their_sites_into_another_list(wells):
    design = oed.optimize(wells, 2)
    backwards = wells.sites.select(["4", "3", "2", "1"])
    assert backwards.select(design.indices).ids == tuple(design.ids)
    assert wells.sites.select(backwards.find(["4", "1"])).ids == ("4", "1")
    assert backwards.select(pickle.loads(pickle.dumps(design.indices))).ids == tuple(design.ids)
    assert oed.Sites(backwards.points).select(design.indices).points == pytest.approx(design.points)
    with pytest.raises(oed.InputError, match="no site has the id '4'"):
        wells.sites.select(["1", "2"]).find(backwards.find(["4"]))


def test_a_std_for_each_site_follows_it_into_another_list():
    noise = {"a": oed.Noise([1.0, 2.0, 3.0], 0.5), "b": oed.Noise([4.0])}
    sites = oed.Sites([0.0, 1.0, 2.0, 3.0], "wxyz", list("abaa"), noise=noise)
    for ids, expected in {"zyxw": [3, 2, 4, 1], "zw": [3, 1]}.items():
        others = sites.select(list(ids)).with_noise(oed.Noise(9.0)).with_noise(sites.noise)
        assert others.std_bounds()[0].ravel().tolist() == expected
        assert others.noise["a"].correlation_length == 0.5


def test_readings_whose_noise_would_cancel_are_refused():
    sites = oed.Sites([0.6, 0.602, 0.9], noise=oed.Noise([0.1, 0.3, 0.1], 0.5))
    assert len(oed.Observations(sites, [0, 2], [3.0, 3.1]).whitened) == 2
    with pytest.raises(oed.InputError, match="seem to cancel"):
        _ = oed.Observations(sites, [0, 1], [3.0, 3.1]).whitened


def test_a_reading_whose_coordinates_are_those_of_another_site_is_refused(tmp_path):
    sites, path = oed.Sites([0.11, 0.52, 0.93], [1, 2, 3]), tmp_path / "heads.csv"
    for x in ("0.1", "500000", "unknown"):  # Rounded, in another frame, or not a number.
        path.write_text(f"id,x,value\n1,{x},7\n")
        assert oed.read_readings(path, sites).sites.ids == ("1",)
    path.write_text("id,x,value\n1,0.9,7\n")
    with pytest.raises(
        oed.InputError, match="names site '1', but its coordinates are nearest to '3'"
    ):
        oed.read_readings(path, sites)


@pytest.mark.parametrize("widths", [[0, 2], [1.5, 1]])
def test_a_sensor_gives_a_whole_number_of_readings(widths):
    with pytest.raises(oed.InputError, match="widths"):
        oed.Sites(ids=["a", "b"], widths=widths)


def test_sites_without_coordinates_are_matched_by_id():
    sites = oed.Sites(ids=["a", "b", "c"], noise=oed.Noise([0.1, 0.2, 0.3]))
    others = sites.select(["c", "a"])
    assert not others.placed and others.points.shape == (2, 0)
    assert sites.match(others).tolist() == [2, 0]
    assert others.match(sites).tolist() == [1, -1, 0]
    assert others.reading_std_bounds()[0].tolist() == [0.3, 0.1]
    assert sites.same_as(sites.replace()) and not sites.same_as(sites.select(["b", "a", "c"]))


def test_sites_without_coordinates_refuse_what_needs_distances():
    sites = oed.Sites(ids=["a", "b", "c"])
    with pytest.raises(oed.InputError, match="least spacing needs distances"):
        oed.Constraints(sites, 2, min_spacing=1.0)
    with pytest.raises(oed.InputError, match="correlation length needs distances"):
        oed.Constraints(sites.with_noise(oed.Noise(0.1, correlation_length=1.0)), 2)
