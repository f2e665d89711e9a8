"""What only a GPU can show. `make bench-gpu` makes larger checks."""

import gc
import weakref

import numpy as np
import pytest
import torch
from surrogates import exact_eig, exact_posterior, linear_dataset, on_map

import oedtoolkit as oed
from oedtoolkit.surrogate.devices import choose_device, seeded
from oedtoolkit.surrogate.graphs import Repeated

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

SITES, NOISE = on_map([[0.2, 0.3], [0.7, 0.6]]), oed.Noise(0.3)
READINGS = np.array([[290.5, 0.2], [290.1, -0.1]])


@pytest.fixture(autouse=True)
def with_graphs(monkeypatch):
    monkeypatch.setenv("OED_CUDA_GRAPHS", "1")


def check_against_closed_forms(surrogate):
    assert surrogate.eig(SITES, NOISE) == pytest.approx(exact_eig(SITES, NOISE), abs=0.1)
    mean, covariance = exact_posterior(SITES, READINGS, NOISE)
    found, std = (
        surrogate.condition(SITES, READINGS, NOISE).parameter(),
        covariance.diagonal() ** 0.5,
    )
    assert (np.abs((found.mean - 10) / 2 - mean[:2]) < 0.3 * std[:2]).all()
    np.testing.assert_allclose(found.std, 2 * std[:2], rtol=0.2)


@pytest.mark.parametrize(
    ("options", "graphs"),
    [
        ({}, "1"),
        ({}, "0"),
        ({"code_size": 3, "density": "both"}, "1"),
        ({"code_size": 3, "density": "both", "loss": "divergence"}, "1"),
    ],
)
def test_a_gpu_s_model_is_right_there_and_on_the_cpu(tmp_path, monkeypatch, options, graphs):
    monkeypatch.setenv("OED_CUDA_GRAPHS", graphs)
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    surrogate = oed.train(linear_dataset(2000), device=str(last), effort=0.8, **options)
    assert surrogate.coupling.device == last
    check_against_closed_forms(surrogate)
    surrogate.save(tmp_path / "model")
    check_against_closed_forms(oed.load(tmp_path / "model", device="cpu"))


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_training_resumes_on_another_device(tmp_path, first, second):
    def interrupt(task, done, total):
        if task == "given the code, mean":
            raise KeyboardInterrupt

    dataset, options = linear_dataset(2000), {"effort": 0.8}
    with pytest.raises(KeyboardInterrupt):
        oed.train(dataset, device=first, out=tmp_path / "model", progress=interrupt, **options)
    check_against_closed_forms(oed.train(dataset, device=second, out=tmp_path / "model", **options))


def test_replays_draw_the_numbers_that_plain_steps_do(monkeypatch):
    def walk():
        position = torch.zeros(1000, device=(card := choose_device("cuda")))
        step = Repeated(lambda: position.add_(torch.randn_like(position)), card)
        for key in range(2):
            with seeded(card, key):
                for _ in range(8):
                    step()
        return position, step._graph

    replayed, graph = walk()
    monkeypatch.setenv("OED_CUDA_GRAPHS", "0")
    plain, no_graph = walk()
    assert graph is not None and no_graph is None
    torch.testing.assert_close(replayed, plain)


def test_a_graph_in_a_user_s_cycle_is_not_destroyed_during_a_capture():
    total = torch.zeros((), device=(card := choose_device("cuda")))
    held = [Repeated(lambda: total.add_(1), card)]
    for _ in range(5):
        held[0]()
    held[0].cycle, older, alive = held[0], weakref.ref(held[0]), []

    def step():
        if torch.cuda.is_current_stream_capturing():
            held.clear()
            # Enough new objects to set off a collection of the youngest two generations.
            alive.extend([] for _ in range(50_000))
            assert older() is not None
        total.add_(10)

    newer = Repeated(step, card)
    for _ in range(5):
        newer()
    assert alive and total == 55 and gc.isenabled()


def test_many_posteriors_take_no_more_memory_than_one(linear, tmp_path):
    linear.save(tmp_path / "model")
    surrogate, reserved = oed.load(tmp_path / "model", device="cuda"), []
    for seed in range(12):
        posterior = surrogate.condition(SITES, READINGS, NOISE, seed=seed)
        oed.next_sensors(posterior, NOISE, sites=on_map([[0.5, 0.5], [0.9, 0.1]]))
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] < reserved[2] + 2**26
