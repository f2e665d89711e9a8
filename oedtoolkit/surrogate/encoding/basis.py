"""A table of numbers that vary between runs, by its proper orthogonal decomposition (POD)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.surrogate.devices import floats, tensor

# Modes are kept until this share of the variance is left.
LEFT_OUT = 1e-7
# Values are warped by asinh if that makes them more nearly normal by this many nats each.
SKEWED = 0.05
# With so small a bend, the warp is a straight line.
STRAIGHT = 1e-3
# A warped value may pass those of all the runs by so much, which is a factor of e.
BEYOND = 1.0


@dataclass(frozen=True, eq=False)
class Basis:
    """Numbers that are `mean + modes @ coefficients`, once warped. Arrays are (numbers,).

    Attributes:
        offset, amplitude: From the user's units to a size near 1.
        bend: The warp is asinh(bend × that) / bend.
        modes: (numbers, coefficients). The coefficients' variances sum to 1.
        error: The rms of what the modes leave out of held-out runs, warped.
        reach: The greatest distance from the mean, warped. Unwarping would make a stray draw huge.
    """

    offset: Floats
    amplitude: Floats
    bend: Floats
    mean: Floats
    modes: Floats
    error: Floats
    reach: Floats

    @classmethod
    def of(
        cls,
        runs: Floats,
        trained: int,
        ordinary: Indices,
        units: Indices,
        most: int,
        device: torch.device,
        noisy: bool,
    ) -> Self:
        """From the first `trained` of some runs (n, numbers), with at most so many modes.

        Numbers that have the same label in `units` share a scale. Those that are never read
        with noise, as `noisy` ones are, may be warped by their logarithm. The warp is chosen on the
        `ordinary` runs.
        """
        offset, amplitude, bend = scales = np.empty((3, runs.shape[1]))
        for unit in np.unique(units):
            scales[:, units == unit] = _scales(runs[:trained, units == unit], ordinary, noisy)
        basis = cls(offset, amplitude, bend, 0 * offset, runs[:0].T, 0 * offset, 0 * offset)
        warped = basis.warped(runs)
        mean = warped[:trained].mean(axis=0)
        warped -= mean
        centred = tensor(warped, device)
        modes = leading_modes(centred[:trained], most)
        unseen = centred[trained:]
        error = (unseen - (unseen @ modes) @ modes.T).square().mean(dim=0).sqrt()
        size = float((centred[:trained] @ modes).square().sum(dim=1).mean().sqrt()) or 1e-9
        reach = np.where(bend < 1, 1 / STRAIGHT, np.abs(warped).max(axis=0) + BEYOND)
        return cls(offset, amplitude, bend, mean, size * floats(modes), floats(error), reach)

    @classmethod
    def stacked(cls, parts: list[Self]) -> Self:
        """The numbers of several, which have the same coefficients."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.modes.shape[1]

    def combined(self, weights: csr_array, error: Floats) -> Self:
        """Weighted means of these numbers once warped, (n, numbers), whose error is given."""
        return replace(type(self)(*(weights @ array for array in vars(self).values())), error=error)

    def refitted(self, runs: Floats, coefficients: Floats, least_squares: Floats) -> Self:
        """These numbers, corrected to fit their values in some runs, (n, numbers).

        Args:
            coefficients: Those of the runs, (n, coefficients).
            least_squares: The pseudo-inverse of the same, after a column of ones.
        """
        centred = self.warped(runs) - self.mean
        misses = centred - coefficients @ self.modes.T
        fit = least_squares @ misses
        shift, turn = fit[0], fit[1:]
        leverage = least_squares[0] + (coefficients * least_squares[1:].T).sum(axis=1)
        # Each run's miss had it been left out of the fit.
        misses = (misses - shift - coefficients @ turn) / (1 - leverage[:, None].clip(max=0.9))
        return replace(
            self,
            mean=self.mean + shift,
            modes=self.modes + turn.T,
            error=np.hypot(self.error, np.sqrt(np.square(misses).mean(axis=0))),
            reach=np.maximum(self.reach, np.abs(centred - shift).max(axis=0) + BEYOND),
        )

    def padded(self, before: int, after: int) -> Self:
        """The same numbers, where there are other coefficients too."""
        return replace(self, modes=np.pad(self.modes, ((0, 0), (before, after))))

    def encode(self, values: Floats) -> Floats:
        """The coefficients of runs (n, numbers)."""
        return (self.warped(values) - self.mean) @ self.modes / (self.modes**2).sum(axis=0)

    def unwarped(self, sums: Floats) -> Floats:
        """The values for sums of the modes, (n, numbers)."""
        warped = self.mean + sums.clip(-self.reach, self.reach)
        return self.offset + self.amplitude / self.bend * np.sinh(self.bend * warped)

    def warped(self, values: Floats) -> Floats:
        """Values (..., numbers) on the scale on which the modes add."""
        return np.arcsinh((values - self.offset) * (self.bend / self.amplitude)) / self.bend

    def slope(self, values: Floats) -> Floats:
        """The derivative of such values in the warped ones."""
        return np.hypot(self.amplitude, self.bend * (values - self.offset))


def _scales(runs: Floats, ordinary: Indices, noisy: bool) -> Floats:
    """The offset, amplitude and bend, (3, numbers), of runs that have one unit."""
    least, overall, runs = runs.min(), runs.std(axis=0), runs[ordinary[:512]]
    middle, spread = np.median(runs, axis=0), runs.std(axis=0)
    # Variation at the level of round-off is no variation.
    varies = spread > max(1e-9 * np.abs(middle).max(), 1e-6 * spread.max())
    if varies.any():
        # Shift only if zero is outside the range of values, as for temperatures in kelvin.
        offset = np.clip(0, runs.min(), runs.max())
        sizes = np.sqrt(((runs - offset) ** 2).mean(axis=1))
        warps = [(offset, np.median(sizes[sizes > 0]))]
        if least > 0 and not noisy:
            warps.append((0.0, least / 100))  # With so low a knee, asinh is the logarithm.
        gains = [_normality((runs[:, varies] - x) / knee) @ spread[varies] for x, knee in warps]
        if max(gains) > SKEWED * spread[varies].sum():
            return np.array([*warps[np.argmax(gains)], 1.0])[:, None].repeat(runs.shape[1], axis=1)
    amplitude = max(np.sqrt(np.mean(overall**2)), 1e-9 * np.abs(middle).max()) or 1.0
    return np.array(np.broadcast_arrays(middle, amplitude, STRAIGHT))


def _normality(scaled: Floats) -> Floats:
    """What asinh adds to each column's likelihood under a normal law, as for Box and Cox."""
    stretch = np.log(np.hypot(1, scaled)).mean(axis=0)
    return np.log(scaled.std(axis=0) / np.arcsinh(scaled).std(axis=0)) - stretch


def leading_modes(centred: Tensor, most: int) -> Tensor:
    """Orthonormal columns, by randomised SVD."""
    _, sizes, modes = torch.svd_lowrank(centred, min(most + 16, *centred.shape), niter=1)
    left = sizes.double().square().flip(0).cumsum(0).flip(0)
    return modes[:, : int((left > LEFT_OUT * left[0]).sum().clamp(1, most))]
