from itertools import permutations, product

import numpy as np
import pytest

import oedtoolkit as oed
from oedtoolkit.core.geometry.region import encloses
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.io.records import to_json

RNG = np.random.default_rng(0)
POINTS, VALUES = RNG.random((6, 9, 2)), RNG.random((6, 9))


@pytest.mark.parametrize(
    ("points", "values", "dim", "components"),
    [
        ((9,), (6, 9), 1, 1),
        ((9,), (9, 9), 1, 1),
        ((6, 9), (6, 9), 1, 1),
        ((9, 1), (6, 9, 2), 1, 2),
        ((9, 2), (9, 9), 2, 1),
        ((6, 9, 3), (6, 9, 3), 3, 3),
    ],
)
def test_the_shapes_that_simulators_give(points, values, dim, components):
    points, values = RNG.random(points), RNG.random(values)
    dataset = oed.Dataset.from_arrays(np.arange(len(values)), points, values)
    assert dataset.parameters["m"].shape == (len(values), 1)
    np.testing.assert_array_equal(dataset.state.values, values.reshape(-1, 9, components))
    np.testing.assert_array_equal(dataset.state.points[-1], points.reshape(-1, 9, dim)[-1])


def test_a_round_trip_keeps_everything(tmp_path):
    counts = [9, 4, 5, 9, 7, 3]
    ragged = [[run[:n] for run, n in zip(array, counts, strict=True)] for array in (POINTS, VALUES)]
    dataset = oed.Dataset.from_arrays(
        {"z": VALUES[:, :2], "field": (POINTS[0], VALUES)},
        *ragged,
        sites=oed.Sites(POINTS[0, :2], ["left", "right"], ["head", "flow"]),
        readings=VALUES[:, :2],
        noise={"head": oed.Noise(oed.Between(0.1, 0.2)), "flow": oed.Noise(0.3, 2.0)},
    )
    dataset.save(tmp_path / "runs.h5")
    loaded = oed.load(tmp_path / "runs.h5")
    assert list(loaded.parameters) == ["z", "field"]
    assert (loaded.sites.ids, loaded.margin) == (("left", "right"), dataset.margin)
    assert to_json(loaded.noise) == to_json(dataset.noise)
    np.testing.assert_array_equal(
        loaded.state.values[loaded.state.real][:, 0], np.hstack(ragged[1])
    )
    np.testing.assert_array_equal(loaded.parameters["field"].values[..., 0], VALUES)
    np.testing.assert_array_equal(loaded[2:4].readings, VALUES[2:4, :2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": np.ones(5)}, "5 samples, but the state has 6"),
        ({"parameters": {}}, "at least one parameter"),
        ({"parameters": {"state": np.ones(6)}}, "cannot name"),
        ({"parameters": np.ones((6, 3, 3))}, "as a pair"),
        ({"parameters": {"k": (np.arange(9), VALUES)}}, "'k' in 1-D"),
        (
            {"values": np.where(np.arange(6)[:, None] == 4, np.nan, VALUES)},
            "sample 4 must be finite",
        ),
        ({"values": VALUES[:, :8]}, "9 points but 8 values"),
        ({"values": []}, "not empty"),
        ({"points": POINTS[:5]}, "points for 5 samples"),
        ({"points": RNG.random((9, 4))}, "1 to 3 coordinates"),
        ({"points": POINTS * [1, 0]}, "do not fill"),
        ({"readings": VALUES}, "readings need sites"),
    ],
)
def test_bad_arrays_name_their_fault(change, message):
    with pytest.raises(oed.InputError, match=message):
        oed.Dataset.from_arrays(
            **{"parameters": np.ones(6), "points": POINTS, "values": VALUES} | change
        )


def test_padding_may_hold_anything_but_real_points_may_not():
    values = np.array([[[1.0], [np.nan]]])
    assert len(Scattered(np.zeros((1, 2, 1)), values, np.array([1]))) == 1
    with pytest.raises(oed.InputError, match="sample 0"):
        Scattered(np.zeros((1, 2, 1)), values)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_an_outline_holds_its_boundary_and_not_its_notch(dim):
    nodes = np.array(list(product([0, 0.5, 1], repeat=dim)))
    strides = 3 ** np.arange(dim)
    paths = np.array([np.cumsum([0, *order]) for order in permutations(strides)])
    cells = np.vstack([paths + strides @ corner for corner in product([0, 1], repeat=dim)])
    cells = cells[(nodes[cells].mean(axis=1) <= 0.5).any(axis=1)]
    outline = Simplices(5e6 + 100 * nodes, cells).outline()
    points = np.vstack([np.random.default_rng(dim).uniform(-0.2, 1.2, (500, dim)), nodes])
    inside = (np.abs(points - 0.5) <= 0.5).all(axis=1) & (points <= 0.5).any(axis=1)
    np.testing.assert_array_equal(encloses(outline, 5e6 + 100 * points), inside)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("on_a_grid", [False, True])
def test_the_outline_of_a_cloud_follows_a_notch(dim, on_a_grid):
    rng, stretch = np.random.default_rng(0), np.array([1000, 1, 30])[:dim]
    centres = np.array(list(product((np.arange(14) + 0.5) / 14, repeat=dim)))
    cloud = centres if on_a_grid else rng.random((6000, dim))
    cloud = cloud[(cloud < 0.5).any(axis=1)]
    dataset = oed.Dataset.from_arrays([1.0], stretch * cloud, np.ones((1, len(cloud))))
    points = rng.uniform(-0.3, 1.3, (2000, dim))
    beyond = np.maximum(np.abs(points - 0.5).max(axis=1) - 0.5, points.min(axis=1) - 0.5)
    found = encloses(dataset.outline, stretch * points, dataset.margin)
    assert found[beyond < 0].all()
    assert not found[beyond > 0.25].any()
