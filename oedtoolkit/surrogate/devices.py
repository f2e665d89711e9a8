"""The choice of device, conversions, seeding, and CUDA graphs."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, check_choice

WARM_UP_STEPS = 3


def choose_device(name: str) -> torch.device:
    """The device for "auto", "cpu" or "cuda"."""
    check_choice(name, ("auto", "cpu", "cuda"), "device")
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device 'cuda' was asked for, but torch finds no GPU: use 'auto' or 'cpu'")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def tensor(array: ArrayLike, device: torch.device) -> Tensor:
    """A single-precision copy on `device`. It keeps seven digits, so centre and scale first."""
    return torch.from_numpy(np.array(array, dtype=np.float32)).to(device)


def floats(values: Tensor) -> Floats:
    """A double-precision copy on the host."""
    return values.detach().cpu().numpy().astype(np.float64)


def rows_at_once(device: torch.device) -> int:
    """The batch size for evaluating a network: small for a CPU's cache, large for a GPU."""
    return 2**18 if device.type == "cuda" else 2**11


@contextmanager
def seeded(device: torch.device, *key: object) -> Iterator[None]:
    """Draw random numbers that depend on `key` alone, and leave the caller's stream as it was."""
    on_gpu = device.type == "cuda"
    seed = zlib.crc32(" ".join(map(str, key)).encode())
    with torch.random.fork_rng(devices=[device] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


class Repeated:
    """A step that is called many times. On a GPU it is replayed as one CUDA graph.

    These networks are so small that launching their kernels one by one would take longer than
    running them. The step must update its tensors in place, and never read one on the host.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        self._calls += 1
        if self._stream is None:
            self._step()
        elif self._calls <= WARM_UP_STEPS:
            # Warm up first: libraries allocate on first use, which is forbidden during capture.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step()
            torch.cuda.current_stream().wait_stream(self._stream)
        else:
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._step()
            self._graph.replay()
