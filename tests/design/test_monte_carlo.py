import pickle

import numpy as np
import pytest
from scipy.stats import norm

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.estimators.backends import NUMPY, Backend
from oedtoolkit.design.estimators.mixtures import kernel_sums
from oedtoolkit.design.monte_carlo import MonteCarloEig, UnresolvedGainError

# Two kinds of sensor, of different widths, in units a million apart.
SITES = oed.Sites(np.linspace(0, 1, 5), kinds=["head"] * 3 + ["flow"] * 2, widths=[1, 1, 1, 2, 2])
UNITS = np.array([1, 1, 1, 1e-6, 1e-6, 1e-6, 1e-6])
JACOBIAN = UNITS[:, None] * np.random.default_rng(0).standard_normal((7, 3))


def noise_model(scale=1.0):
    length = oed.Between(0.1, 1.0)
    return NoiseModel(
        SITES,
        {
            "head": oed.Noise(oed.Between(0.4 * scale, scale), length),
            "flow": oed.Noise(oed.Between(0.5e-6 * scale, 2e-6 * scale), length, nugget=0.2),
        },
    )


def linear_criterion(noise, samples=20_000, **options):
    readings = 5 + np.random.default_rng(1).standard_normal((samples, 3)) @ JACOBIAN.T
    return MonteCarloEig.from_readings(readings, noise, **options)


def exact_eig(noise, design, theta):
    real = SITES.slots_of(design) >= 0
    factor = np.linalg.cholesky(noise.covariance(design, theta)[np.ix_(real, real)])
    whitened = np.linalg.inv(factor) @ JACOBIAN[SITES.readings_of(design)]
    return np.linalg.slogdet(np.eye(3) + whitened.T @ whitened)[1] / 2


@pytest.fixture(params=["numpy", "torch, in many blocks", "torch, in batches", "torch, on a GPU"])
def backend(request):
    if request.param == "numpy":
        return NUMPY
    torch = pytest.importorskip("torch")
    if "GPU" not in request.param:
        return Backend(torch, "cpu", *((128, 512) if "many" in request.param else (1024, 4096)))
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    from oedtoolkit.surrogate import devices

    return devices.backend(devices.choose_device("cuda"))


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("spread", [0.3, 30.0])
def test_rival_sums_are_the_plain_double_sum(size, spread, backend):
    rng = np.random.default_rng(size)
    centres, noise = spread * rng.standard_normal((1500, size)), rng.standard_normal((200, size))
    squares = (((centres[:200] + noise)[:, None] - centres) ** 2).sum(axis=2)
    totals = np.exp((np.diag(squares)[:, None] - squares) / 2).sum(axis=1)
    np.testing.assert_allclose(1 + kernel_sums(centres, noise, backend=backend), totals, rtol=1e-9)


@pytest.mark.parametrize("design", [[1], [4], [0, 1, 3], [4, 2, 0, 3, 1]])
def test_a_linear_gaussian_gain(design):
    noise, design = noise_model(), np.array(design)
    theta = np.random.default_rng(2).random(len(noise.nominal))
    criterion, exact = linear_criterion(noise), exact_eig(noise, design, theta)
    value, std_error = criterion.estimate(design, theta)
    assert abs(value - exact) < 3 * std_error < 0.06
    assert criterion.values(design[None], theta)[0] == pytest.approx(exact, abs=0.15)


def test_a_gain_that_is_far_from_gaussian():
    """One of two levels, 2σ apart: the entropy of the mixture by quadrature."""
    y = np.linspace(-10, 10, 4001)
    density = (norm.pdf(y, -1) + norm.pdf(y, 1)) / 2
    exact = -np.trapezoid(density * np.log(density), y) - norm.entropy()
    noise = NoiseModel(oed.Sites([0.0]), oed.Noise(1.0))
    criterion = MonteCarloEig.from_readings(np.tile([[-1.0], [1.0]], (5000, 1)), noise)
    assert oed.evaluate(criterion, [0]).eig == pytest.approx(exact, abs=0.02)


def test_the_standard_error_is_the_scatter_between_seeds():
    noise, estimates = NoiseModel(oed.Sites([0.0]), oed.Noise(0.3)), []
    for seed in range(100):
        readings = np.random.default_rng(1000 + seed).standard_normal((1000, 1))
        criterion = MonteCarloEig.from_readings(readings, noise, seed=seed)
        estimates.append(criterion.estimate(np.array([0]), noise.nominal))
    values, std_errors = np.transpose(estimates)
    assert values.std() == pytest.approx(std_errors.mean(), rel=0.25)


def test_the_gradient_matches_differences_and_order_is_immaterial(backend):
    noise, design, rng = noise_model(), np.array([3, 0, 4, 1]), np.random.default_rng(3)
    criterion, theta = linear_criterion(noise, backend=backend), rng.random(len(noise.nominal))
    value, gradient = criterion.value_and_gradient(design, theta)
    assert criterion.values(design[None, ::-1], theta)[0] == pytest.approx(value, rel=1e-12)
    for entry, step in enumerate(1e-5 * np.eye(len(theta))):
        up, down = (criterion.values(design[None], theta + s)[0] for s in (step, -step))
        assert gradient[entry] == pytest.approx((up - down) / 2e-5, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("scale", [1.0, 0.1, 1e-3])
@pytest.mark.parametrize("base", [[], [3, 1]])
def test_extensions_are_values(scale, base):
    noise, base = noise_model(scale), np.array(base, dtype=np.intp)
    criterion = linear_criterion(noise)
    expected = oed.Criterion.extensions(criterion, base, noise.nominal)
    np.testing.assert_allclose(criterion.extensions(base, noise.nominal), expected, atol=1e-5)


def test_every_back_end_gives_numpy_s_values_and_the_exact_gain(backend):
    noise, base, design = noise_model(), np.array([1]), np.array([0, 1, 3])
    plain, other = (
        linear_criterion(noise, outer_samples=2500, backend=b) for b in (NUMPY, backend)
    )
    # These designs have two or three readings, so they fall into different batches.
    np.testing.assert_allclose(
        other.extensions(base, noise.nominal), plain.extensions(base, noise.nominal), atol=1e-5
    )
    assert other.bounds(design, noise.nominal) == pytest.approx(plain.bounds(design, noise.nominal))
    value, std_error = other.estimate(design, noise.nominal)
    assert abs(value - exact_eig(noise, design, noise.nominal)) < 3 * std_error < 0.1


def test_more_samples_are_drawn_until_the_bounds_agree():
    noise, design = noise_model(0.2), np.array([0, 2, 3])
    bounds = linear_criterion(noise, 200_000, outer_samples=500).bounds(design, noise.nominal)
    assert bounds.agree
    assert 1000 < bounds.samples < 200_000
    exact = exact_eig(noise, design, noise.nominal)
    assert bounds.lower - 3 * bounds.std_error < exact < bounds.upper + 3 * bounds.std_error


def test_past_the_limit_the_error_carries_bounds_that_hold_the_gain():
    noise, design = noise_model(0.002), np.array([0, 2, 3])
    with pytest.raises(UnresolvedGainError, match="2,000 samples") as raised:
        linear_criterion(noise, 2000).estimate(design, noise.nominal)
    bounds, exact = (
        pickle.loads(pickle.dumps(raised.value)).bounds,
        exact_eig(noise, design, noise.nominal),
    )
    assert bounds.lower <= np.log(2000) + 1e-9 < exact < bounds.upper < exact + 8


def test_readings_must_fit_the_sites():
    with pytest.raises(oed.InputError, match=r"shape \(samples, 7\)"):
        MonteCarloEig.from_readings(np.ones((10, 5)), noise_model())
