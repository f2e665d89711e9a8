import json

import numpy as np
import pytest

import oedtoolkit as oed
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.io.records import from_tree, to_json

SITES = oed.Sites([[0, 0], [1, 0], [0, 0]], ids=["north", "east", "again"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"std": 0.0}, "std must be positive"),
        ({"std": [0.1, -0.1, 0.1]}, "std must be positive"),
        ({"std": np.inf}, "std must be finite"),
        ({"std": oed.Between(0.2, 0.1)}, "lower bound above"),
        ({"std": [0.1, 0.1]}, "3 sites"),
        ({"std": 0.1, "correlation_length": 0.0}, "correlation_length must be positive"),
        ({"std": 0.1, "correlation_length": (1, 2, 3)}, "3 correlation lengths"),
        ({"std": 0.1, "nugget": 1.5}, "between 0 and 1"),
        ({"std": 0.1, "correlation_length": 0.5}, "singular: sites 'north' and 'again'"),
    ],
)
def test_bad_noise_is_named(arguments, message):
    with pytest.raises(oed.InputError, match=message):
        NoiseModel(SITES, oed.Noise(**arguments))


@pytest.mark.parametrize("noise", [oed.Noise(2.0), oed.Noise(2.0, 0.5, nugget=0.25)])
def test_sites_may_coincide_if_part_of_their_noise_is_independent(noise):
    model = NoiseModel(SITES, noise)
    shared = 3.0 if noise.nugget else 0.0
    assert model.covariance(np.array([0, 2]), model.nominal).tolist() == [[4, shared], [shared, 4]]


def test_noise_survives_json():
    noise = oed.Noise(oed.Between([0.1, 0.2, 0.1], 0.3), (0.5, oed.Between(1, 2)), 0.1)
    copy = from_tree(json.loads(to_json(noise)), NoiseByKind)
    assert np.array_equal(copy.std_bounds(), noise.std_bounds())
    assert np.array_equal(copy.length_bounds(), [[0.5, 1], [0.5, 2]])
    assert copy.nugget == 0.1
