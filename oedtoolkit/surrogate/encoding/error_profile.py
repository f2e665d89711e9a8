"""How large a field's representation error is, at each of its values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from oedtoolkit.core.arrays import Floats
from oedtoolkit.surrogate.encoding.functions import Scaling

KNOTS = 9


@dataclass(frozen=True, eq=False)
class ErrorProfile:
    """The rms error as a function of the true value.

    One figure would not do for a field that spans orders of magnitude: its largest values would
    set it.

    Attributes:
        levels: Increasing values of each component, in the field's units, (components, knots).
        rms: The root-mean-square error near each, in the same units and shape.
    """

    levels: Floats
    rms: Floats

    @classmethod
    def of(cls, values: Floats, errors: Floats, scaling: Scaling) -> Self:
        """By kernel regression, from true values and their errors, each (n, components)."""
        scaled = np.arcsinh((values - scaling.offset) / scaling.amplitude).T
        knots = np.linspace(scaled.min(axis=1), scaled.max(axis=1), KNOTS)[..., None]
        bandwidth = np.maximum(knots[1] - knots[0], 1e-9) / 2
        squares = [
            (softmax(-(((scaled - knot) / bandwidth) ** 2) / 2, axis=1) * errors.T**2).sum(axis=1)
            for knot in knots
        ]
        levels = scaling.offset + scaling.amplitude * np.sinh(knots[..., 0])
        return cls(levels.T, np.sqrt(squares).T)

    @classmethod
    def uniform(cls, rms: float, scaling: Scaling) -> Self:
        """From one rms over all values and components, shared out by the components' sizes."""
        shares = scaling.amplitude / np.sqrt(np.mean(scaling.amplitude**2))
        return cls(scaling.offset[:, None], rms * shares[:, None])

    def at(self, values: Floats) -> Floats:
        """The rms error where the field has these values, (n, components)."""
        curves = zip(values.T, self.levels, self.rms, strict=True)
        return np.column_stack([np.interp(*curve) for curve in curves])
