"""A black-box simulator whose Bayesian answers have closed forms, and a surrogate of it."""

import fcntl
import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel

# A survey area in map coordinates, where single precision resolves only half a metre.
ORIGIN, EXTENT = np.array([500_000.0, 5_400_000.0]), np.array([40.0, 20.0])
RESTING = np.array([290.0, 0.0])


def on_map(shares):
    return ORIGIN + EXTENT * np.asarray(shares)


def response(points):
    """How the state's two components depend on three standard normals, (..., P, 2, 3)."""
    x, y = np.moveaxis((points - ORIGIN) / EXTENT, -1, 0)
    first = np.stack([np.sin(3 * x), y**2, 0.3 * np.cos(3 * x * y)], axis=-1)
    second = np.stack([0.5 * x * y, np.cos(2 * x + y) / 2, 0.3 * x], axis=-1)
    return np.stack([first, second], axis=-2)


def linear_dataset(runs=500, seed=0, fewest_points=40):
    """The first two normals, as 10 + 2z, are the unknown `load`. The third is not recorded."""
    rng = np.random.default_rng(seed)
    normals = rng.standard_normal((runs, 3))
    counts = rng.integers(fewest_points, fewest_points + 20, runs)
    points = [on_map(rng.random((count, 2))) for count in counts]
    values = [RESTING + response(at) @ z for at, z in zip(points, normals, strict=True)]
    return oed.Dataset.from_arrays({"load": 10 + 2 * normals[:, :2]}, points, values)


@cache
def linear_surrogate():
    """Trained once in a test run: pytest-xdist's workers pass it on in a file."""
    with TemporaryDirectory() as own:
        run = os.environ.get("PYTEST_XDIST_TESTRUNUID")
        path = Path(gettempdir(), f"oedtoolkit-linear-{run}") if run else Path(own, "linear")
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                oed.train(linear_dataset(fewest_points=80), effort=0.4, device="cpu").save(path)
        return oed.load(path, device="cpu")


def whitened_response(points, noise):
    """Γ^(−½) and Γ^(−½) J at nominal noise."""
    model = NoiseModel(oed.Sites(points, widths=2), noise)
    inverse = np.linalg.inv(model.cholesky(np.arange(len(points)), model.nominal))
    return inverse, inverse @ response(points).reshape(-1, 3)


def exact_eig(points, noise):
    jacobian = whitened_response(points, noise)[1]
    return np.linalg.slogdet(np.eye(3) + jacobian.T @ jacobian)[1] / 2


def exact_posterior(points, readings, noise):
    """The mean and covariance of the three normals."""
    inverse, jacobian = whitened_response(points, noise)
    covariance = np.linalg.inv(np.eye(3) + jacobian.T @ jacobian)
    return covariance @ jacobian.T @ inverse @ (readings - RESTING).ravel(), covariance
