from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest
import torch
from surrogates import linear_surrogate


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def linear():
    return linear_surrogate()


@pytest.fixture(scope="session")
def exact():
    """The benchmark's NumPy simulator and exact answers for `bvp`."""
    return SimpleNamespace(**run_path(Path(__file__).parents[2] / "benchmarks/surrogate_exact.py"))
