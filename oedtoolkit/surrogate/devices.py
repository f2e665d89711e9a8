"""The choice of device, conversions and seeding."""

import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError
from oedtoolkit.design.estimators.backends import NUMPY, Backend


def choose_device(name: str) -> torch.device:
    """The device for "auto", "cpu", "cuda", or a card by number, such as "cuda:1".

    "auto" and "cuda" take the first card on which torch can run, starting with its current one.
    """
    if not isinstance(name, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
        raise InputError(
            f"device must be one of 'auto', 'cpu', 'cuda' or a card such as 'cuda:1', not {name!r}"
        )
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError(
            f"device {name!r} was asked for, but torch finds no GPU: use 'auto' or 'cpu'"
        )
    count, number = torch.cuda.device_count(), name.partition(":")[2]
    if number and int(number) >= count:
        raise InputError(f"there is no device {name!r}: the last card is 'cuda:{count - 1}'")
    current, faults = torch.cuda.current_device(), []
    for index in [int(number)] if number else sorted(range(count), key=lambda n: n != current):
        try:
            _run_a_kernel(card := torch.device("cuda", index))
            return card
        except RuntimeError as error:
            faults.append(f"{card} ({str(error).splitlines()[0]})")
    problem = f"torch {torch.__version__} cannot run on {', '.join(faults)}"
    if name != "auto":
        raise InputError(f"{problem}: install a build for that card, or use device 'cpu'")
    warnings.warn(f"{problem}, so the CPU is used", stacklevel=2)
    return torch.device("cpu")


def _run_a_kernel(card: torch.device) -> None:
    """torch calls a card available even if its build has no code for it, so try one."""
    torch.ones(2, device=card).sum().item()


def backend(device: torch.device) -> Backend:
    """What does the Monte Carlo criterion's sums. A GPU's block takes 256 MB."""
    return Backend(torch, device, rows=1024, columns=2**15) if device.type == "cuda" else NUMPY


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
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
