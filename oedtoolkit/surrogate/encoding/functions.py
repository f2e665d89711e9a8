"""Scattered functions in the form that a SIREN fits: scaled, weighted, and on the device."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.surrogate.devices import tensor

# The floor on a function's size in relative errors, as a fraction of the typical size.
LEAST_AMPLITUDE = 0.03


@dataclass(frozen=True, eq=False)
class Scaling:
    """The maps from a user's units to a network's. They work in double precision.

    Attributes:
        centre, radius: Take each axis to [−1, 1], (dim,).
        offset, amplitude: Take each component to a size near 1, (components,).
    """

    centre: Floats
    radius: Floats
    offset: Floats
    amplitude: Floats

    @classmethod
    def of(cls, field: Scattered) -> Self:
        real = field.real[..., None]
        (low, high), (least, most) = (
            (
                array.min((0, 1), where=real, initial=np.inf),
                array.max((0, 1), where=real, initial=-np.inf),
            )
            for array in (field.points, field.values)
        )
        # Shift only if zero is outside the range of values, as for temperatures in kelvin.
        offset = np.clip(0, least, most)
        sizes = np.sqrt(np.mean((field.values - offset) ** 2, axis=1, where=real))
        amplitude = np.maximum(np.median(sizes, axis=0), 1e-3 * sizes.max(axis=0))
        radius = np.where(high > low, (high - low) / 2, 1.0)
        floor = 1e-12 * amplitude.max() or 1.0
        return cls((low + high) / 2, radius, offset, np.maximum(amplitude, floor))

    def points(self, points: Floats, device: torch.device) -> Tensor:
        """Coordinates (..., dim) for the network."""
        return tensor((points - self.centre) / self.radius, device)


class Window(NamedTuple):
    """Some points of some functions, as `Siren.refine` takes them."""

    points: Tensor
    values: Tensor
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Functions:
    """Functions whose points are shuffled, so that any contiguous window is a random subset.

    Attributes:
        points: Scaled coordinates, (functions, P, dim).
        values: asinh of the scaled values, which lets one network span orders of magnitude.
        weights: They turn a misfit in `values` into an error relative to the function's size.
        counts: How many of each function's points are real, (functions, 1).
    """

    points: Tensor
    values: Tensor
    weights: Tensor
    counts: Tensor

    @classmethod
    def of(cls, field: Scattered, scaling: Scaling, device: torch.device) -> Self:
        real = field.real[..., None]
        order = np.argsort(np.random.default_rng(0).random(real.shape) + ~real, axis=1)
        shuffle = torch.from_numpy(order).to(device)
        scaled = np.where(real, (field.values - scaling.offset) / scaling.amplitude, 0)
        size = np.sqrt(np.mean(scaled**2, axis=(1, 2), where=real, keepdims=True))
        values = tensor(scaled, device).take_along_dim(shuffle, 1).asinh()
        return cls(
            scaling.points(field.points, device).take_along_dim(shuffle, 1),
            values,
            values.cosh() / tensor(np.hypot(size, LEAST_AMPLITUDE), device),
            torch.from_numpy(real.sum(axis=1)).to(device),
        )

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    def window(self, rows: Tensor, start: Tensor | int, size: int) -> Window:
        """`size` points of the functions `rows` (n, 1), from `start` on and wrapping round."""
        columns = (start + torch.arange(size, device=rows.device)) % self.counts[rows[:, 0]]
        return Window(*(array[rows, columns] for array in (self.points, self.values, self.weights)))
