import dataclasses
import gc
import signal
import weakref

import numpy as np
import pytest
import torch
from launching import launch
from surrogates import linear_dataset, on_map
from torch.utils._python_dispatch import TorchDispatchMode

import oedtoolkit as oed
from oedtoolkit.surrogate import trainer
from oedtoolkit.surrogate.encoding import gridding
from oedtoolkit.surrogate.graphs import Repeated

QUICK, ROUND = {"code_size": 3, "effort": 0.01, "device": "cpu"}, 7
SITES, NOISE = on_map([[0.2, 0.3], [0.7, 0.6]]), oed.Noise(0.3)


@pytest.fixture(scope="module")
def dataset():
    return linear_dataset(120)


def train_briefly(dataset, **options):
    """With rounds of a few steps, for tests of the machinery in which accuracy plays no part."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "STEPS_PER_ROUND", ROUND)
        return oed.train(dataset, **QUICK | options)


@pytest.fixture(scope="module")
def quick(dataset):
    return train_briefly(dataset)


@pytest.mark.slow
def test_a_field_unknown_in_three_dimensions_on_other_points_than_the_state():
    def field(z, x):
        return z[:, :1] * np.sin(2 * x[..., 0] + x[..., 1]) + z[:, 1:] * x[..., 2]

    rng = np.random.default_rng(0)
    z, x = rng.standard_normal((500, 2)), rng.random((500, 60, 3))
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 3), axis=-1).reshape(-1, 3)
    dataset = oed.Dataset.from_arrays({"k": (x, field(z, x))}, grid, np.tanh(field(z, grid) / 2))
    surrogate = oed.train(dataset, code_size={"k": 2, "state": 3}, effort=0.5)

    truth, at = np.array([[0.9, -0.7]]), rng.uniform(0.1, 0.9, (12, 3))
    state = np.tanh(field(truth, at) / 2)[0]
    posterior = surrogate.condition(at, state, oed.Noise(0.03))
    np.testing.assert_allclose(posterior.parameter("k", at).mean.T, field(truth, at), atol=0.06)
    draws = surrogate.sample(100, given={"k": (x[0], field(truth, x[0])[0])})
    np.testing.assert_allclose(draws.state(at)[..., 0].mean(axis=0), state, atol=0.03)
    with pytest.raises(oed.InputError, match="at which points"):
        posterior.parameter("k")


def interrupt(task, done, total):
    if task == "transport" and done == 2 * ROUND:
        raise KeyboardInterrupt


def test_an_interrupted_run_resumes_to_the_same_model_with_another_svd(
    dataset, quick, tmp_path, monkeypatch
):
    seen, path, svd = [], tmp_path / "checkpoint", torch.linalg.svd

    def flipped(*arguments):
        left, values, right = svd(*arguments)
        return -left, values, -right

    with pytest.raises(KeyboardInterrupt):
        train_briefly(dataset, checkpoint=path, progress=interrupt)
    monkeypatch.setattr(torch.linalg, "svd", flipped)
    resumed = train_briefly(dataset, checkpoint=path, progress=lambda *a: seen.append(a))
    first = next((task, done) for task, done, total in seen if done < total)
    assert first == ("transport", 2 * ROUND)
    torch.testing.assert_close(resumed.coupling.state_dict(), quick.coupling.state_dict())
    with pytest.raises(oed.InputError, match="other data or settings"):
        train_briefly(linear_dataset(120, seed=1), checkpoint=path)


def test_a_resumed_run_keeps_the_code_size_that_was_chosen(dataset, tmp_path):
    before, after, options = (
        [],
        [],
        {"checkpoint": tmp_path / "checkpoint", "code_size": None, "method": "inr"},
    )
    with pytest.raises(KeyboardInterrupt):
        train_briefly(dataset, progress=lambda *a: before.append(a[0]) or interrupt(*a), **options)
    train_briefly(dataset, progress=lambda task, *_: after.append(task), **options)
    assert "trial" in before[0]
    assert after[0] == before[before.index("transport") - 1]


KILLED = """
import os, sys, oedtoolkit as oed, oedtoolkit.surrogate.trainer as trainer
trainer.SECONDS_PER_CHECKPOINT, trainer.STEPS_PER_ROUND = 0.0, {round}

def kill(task, done, total):
    if task == "transport" and done >= 2 * {round}:
        os.kill(os.getpid(), int(sys.argv[1]))

oed.train(oed.load("runs.h5"), checkpoint="checkpoint", progress=kill, **{options})
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run_resumes_to_the_same_model(dataset, quick, tmp_path, how):
    dataset.save(tmp_path / "runs.h5")
    launch(
        "python",
        "-c",
        KILLED.format(options=QUICK, round=ROUND),
        int(how),
        cwd=tmp_path,
        status=-how,
    )
    seen, path = [], tmp_path / "checkpoint"
    resumed = train_briefly(dataset, checkpoint=path, progress=lambda *a: seen.append(a))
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
        train_briefly(dataset, tolerance=1e-12, code_size=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "device must be one of"),
        ({"loss": "mse"}, "loss must be one of"),
        ({"method": "svd"}, "method must be one of"),
        ({"density": "flow"}, "density must be one of"),
        ({"method": "pod", "code_size": 2}, "leave one out"),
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
        oed.train(dataclasses.replace(dataset, parameters={"m": np.ones((120, 90))}), method="inr")


class OnDeviceOnly(TorchDispatchMode):
    """Fails on what would make a GPU wait for the host, and so break a CUDA graph."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}
        if func is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        assert not waits, func
        assert not any(name in str(func) for name in ("check_errors", "lift_fresh")), func
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("options", "steps"), [({}, 5), ({"loss": "divergence"}, 5), ({"code_size": None}, 9)]
)
def test_no_step_waits_for_the_host(dataset, monkeypatch, options, steps):
    watched = set()

    def watch_once(repeated):
        if repeated not in watched:
            watched.add(repeated)
            with OnDeviceOnly():
                repeated._step()

    monkeypatch.setattr(Repeated, "__call__", watch_once)
    monkeypatch.setattr(trainer, "WORTHWHILE", -1e3)  # So that the chains use every network.
    monkeypatch.setattr(gridding, "SPLINE_ERROR", 0.0)
    surrogate = train_briefly(dataset, density="both", **options)
    surrogate.condition(SITES[:1], [290.0, 0.0], oed.Noise(30.0))
    assert len(watched) >= steps


def test_no_step_or_model_waits_for_the_garbage_collector(dataset, monkeypatch):
    """A CUDA graph that the collector destroys during another's capture spoils that capture."""
    made, build = [], Repeated.__init__

    def record(repeated, *arguments):
        made.append(weakref.ref(repeated))
        build(repeated, *arguments)

    monkeypatch.setattr(Repeated, "__init__", record)
    gc.disable()
    try:
        surrogate = train_briefly(dataset)
        posterior = surrogate.condition(SITES[:1], [290.0, 0.0], oed.Noise(30.0))
        oed.evaluate(posterior.criterion(SITES[1:], oed.Noise(30.0), limit=64), [0])
        made.append(weakref.ref(surrogate))
        del surrogate, posterior
        assert len(made) >= 6
        assert [each() for each in made if each() is not None] == []
    finally:
        gc.enable()
