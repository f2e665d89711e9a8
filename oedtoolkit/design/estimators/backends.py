"""The array library, and the device, on which the sums of nested Monte Carlo are done."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

type Array = Any
"""An array of a back end's library, on its device."""


@dataclass(frozen=True)
class Backend:
    """NumPy, or a library that the caller passes in, such as torch for a GPU.

    Attributes:
        xp: The library's module. Only functions that NumPy and torch share are called.
        device: Where it keeps arrays.
        rows, columns: The size of a block of work: small for a CPU's cache, large for a GPU.
    """

    xp: Any = np
    device: Any = "cpu"
    rows: int = 64
    columns: int = 1024

    def array(self, values: Any, precision: DTypeLike = np.float64) -> Array:
        """`values` on the device; copied only if they must be."""
        dtype = getattr(self.xp, np.dtype(precision).name)
        return self.xp.asarray(values, dtype=dtype, device=self.device)

    def host(self, array: Array) -> np.ndarray:
        """A NumPy array of the same values."""
        return np.asarray(self.xp.asarray(array, device="cpu"))

    def problems_per_block(self, queries: int, samples: int) -> int:
        """How many whole problems of this size fit in one block; possibly none."""
        return self.rows * self.columns // max(queries * samples, 1)


NUMPY = Backend()
