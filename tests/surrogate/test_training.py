import dataclasses
import signal

import numpy as np
import pytest
import torch
from launching import launch
from surrogates import linear_dataset, on_map
from torch.utils._python_dispatch import TorchDispatchMode

import oedtoolkit as oed
from oedtoolkit.surrogate.graphs import Repeated

QUICK = {"code_size": 3, "effort": 0.01, "device": "cpu"}
SITES, NOISE = on_map([[0.2, 0.3], [0.7, 0.6]]), oed.Noise(0.3)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def dataset():
    return linear_dataset(120)


@pytest.fixture(scope="module")
def quick(dataset):
    return oed.train(dataset, **QUICK)


def test_a_field_unknown_in_three_dimensions_on_other_points_than_the_state():
    def field(z, x):
        return z[:, :1] * np.sin(2 * x[..., 0] + x[..., 1]) + z[:, 1:] * x[..., 2]

    rng = np.random.default_rng(0)
    z, x = rng.standard_normal((500, 2)), rng.random((500, 60, 3))
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 3), axis=-1).reshape(-1, 3)
    dataset = oed.Dataset.from_arrays({"k": (x, field(z, x))}, grid, np.tanh(field(z, grid) / 2))
    surrogate = oed.train(dataset, code_size={"k": 2, "state": 3}, effort=0.15)

    truth, at = np.array([[0.9, -0.7]]), rng.uniform(0.1, 0.9, (12, 3))
    state = np.tanh(field(truth, at) / 2)[0]
    posterior = surrogate.condition(at, state, oed.Noise(0.03))
    np.testing.assert_allclose(posterior.parameter("k", at).mean.T, field(truth, at), atol=0.06)
    draws = surrogate.sample(100, given={"k": (x[0], field(truth, x[0])[0])})
    np.testing.assert_allclose(draws.state(at)[..., 0].mean(axis=0), state, atol=0.03)
    with pytest.raises(oed.InputError, match="at which points"):
        posterior.parameter("k")


def test_an_interrupted_run_resumes_to_the_same_model(dataset, quick, tmp_path):
    seen, path = [], tmp_path / "checkpoint"

    def interrupt(task, done, total):
        if task == "transport" and done == 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        oed.train(dataset, checkpoint=path, progress=interrupt, **QUICK)
    resumed = oed.train(dataset, checkpoint=path, progress=lambda *a: seen.append(a), **QUICK)
    assert next((task, done) for task, done, total in seen if done < total) == ("transport", 100)
    torch.testing.assert_close(resumed.coupling.state_dict(), quick.coupling.state_dict())
    with pytest.raises(oed.InputError, match="other data or settings"):
        oed.train(linear_dataset(120, seed=1), checkpoint=path, **QUICK)


KILLED = """
import os, sys, oedtoolkit as oed, oedtoolkit.surrogate.trainer as trainer
trainer.SECONDS_PER_CHECKPOINT = 0.0

def kill(task, done, total):
    if task == "transport" and done >= 100:
        os.kill(os.getpid(), int(sys.argv[1]))

oed.train(oed.load("runs.h5"), checkpoint="checkpoint", progress=kill, **{options})
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_resumes_to_the_same_model(dataset, quick, tmp_path, how):
    dataset.save(tmp_path / "runs.h5")
    launch("python", "-c", KILLED.format(options=QUICK), int(how), cwd=tmp_path, status=-how)
    seen, path = [], tmp_path / "checkpoint"
    resumed = oed.train(dataset, checkpoint=path, progress=lambda *a: seen.append(a), **QUICK)
    assert next(task for task, done, total in seen if done < total) == "transport"
    torch.testing.assert_close(resumed.coupling.state_dict(), quick.coupling.state_dict())


def test_sensors_that_do_not_read_the_state_are_refused(quick):
    surrogate = dataclasses.replace(quick, sites=oed.Sites(SITES), noise=NOISE, reads_state=False)
    for sites in (None, oed.Sites(SITES)):
        with pytest.raises(oed.InputError, match="only point values"):
            surrogate.criterion(sites, NOISE)


def test_the_sites_their_terms_and_the_noise_are_saved_as_defaults(quick, tmp_path):
    sites = oed.Sites(SITES, ["near", "far"], widths=2)
    sites.terms.cost[0], sites.terms.forbidden[1] = 3.0, True
    dataclasses.replace(quick, sites=sites, noise=NOISE).save(tmp_path / "model")
    noise = oed.load(tmp_path / "model").criterion().noise
    assert noise.sites.ids == ("near", "far")
    assert noise.reading_std(noise.nominal).tolist() == [0.3] * 4
    np.testing.assert_equal(vars(noise.sites.terms), vars(sites.terms))


def test_a_tolerance_that_is_missed_is_an_error(dataset):
    with pytest.raises(oed.ConvergenceError, match="above the tolerance"):
        oed.train(dataset, tolerance=1e-12, **QUICK | {"code_size": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "device must be one of"),
        ({"loss": "mse"}, "loss must be one of"),
        ({"code_size": 0}, "code size must be"),
        ({"code_size": {"load": 2}}, "only fields"),
        ({"tolerance": -1.0}, "positive"),
        ({"effort": 0}, "positive"),
    ],
)
def test_bad_settings(dataset, options, message):
    with pytest.raises(oed.InputError, match=message):
        oed.train(dataset, **options)


def test_too_few_runs(dataset):
    with pytest.raises(oed.InputError, match="at least 100 runs"):
        oed.train(dataset[:50])
    with pytest.raises(oed.InputError, match="too few to learn 90"):
        oed.train(dataclasses.replace(dataset, parameters={"m": np.ones((120, 90))}))


class OnDeviceOnly(TorchDispatchMode):
    """Fails on what would make a GPU wait for the host, and so break a CUDA graph."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}
        if func is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not waits, func
        assert not any(name in str(func) for name in ("check_errors", "lift_fresh")), func
        return func(*args, **kwargs or {})


@pytest.mark.parametrize("loss", ["discrepancy", "divergence"])
def test_no_step_waits_for_the_host(dataset, monkeypatch, loss):
    watched = set()

    def watch_once(repeated):
        if repeated not in watched:
            watched.add(repeated)
            with OnDeviceOnly():
                repeated._step()

    monkeypatch.setattr(Repeated, "__call__", watch_once)
    surrogate = oed.train(dataset, loss=loss, **QUICK)
    surrogate.condition(SITES[:1], [290.0, 0.0], oed.Noise(30.0))
    assert len(watched) == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu(dataset):
    with pytest.raises(oed.InputError, match="finds no GPU"):
        oed.train(dataset, device="cuda")


@needs_gpu
@pytest.mark.parametrize("loss", ["discrepancy", "divergence"])
def test_a_gpu_model_matches_a_cpu_one_and_loads_on_the_cpu(linear, tmp_path, loss):
    on_gpu = oed.train(linear_dataset(), device="cuda", loss=loss)
    on_gpu.save(tmp_path / "model")
    readings = [[290.5, 0.2], [290.1, -0.1]]
    expected = linear.condition(SITES, readings, NOISE).parameter().mean
    for surrogate in (on_gpu, oed.Surrogate.load(tmp_path / "model", device="cpu")):
        assert surrogate.eig(SITES, NOISE) == pytest.approx(linear.eig(SITES, NOISE), abs=0.1)
        found = surrogate.condition(SITES, readings, NOISE).parameter().mean
        np.testing.assert_allclose(found, expected, atol=0.3)
