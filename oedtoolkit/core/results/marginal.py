"""What a posterior says of some quantities, each taken by itself."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from oedtoolkit.core.arrays import Floats, Moments, finite
from oedtoolkit.core.errors import InputError


class Marginal(Moments):
    """The pair `mean, std`, which also gives credible intervals. All are in the user's units.

    Attributes:
        quantile: For a probability, the values that the quantities stay below with it. Several
            probabilities give a further first axis.
    """

    quantile: Callable[[Any], Floats]

    def __new__(cls, mean: Floats, std: Floats, quantile: Callable[[Any], Floats]) -> Self:
        marginal = super().__new__(cls, mean, std)
        marginal.quantile = quantile
        return marginal

    def __reduce__(self) -> tuple[Any, ...]:
        return Moments, tuple(self)  # The quantiles may need a mesh.

    @classmethod
    def normal(cls, mean: Floats, std: Floats) -> Self:
        """That of normal quantities."""
        return cls(mean, std, lambda chance: mean + np.multiply.outer(ndtri(chance), std))

    @classmethod
    def of_draws(cls, draws: Floats, weights: Floats | None = None) -> Self:
        """From draws (n, ...), and weights (n,) that sum to 1."""
        mean = np.average(draws, axis=0, weights=weights)
        variance = np.average((draws - mean) ** 2, axis=0, weights=weights)

        def quantile(probability: Any) -> Floats:
            return np.quantile(draws, probability, axis=0, weights=weights, method="inverted_cdf")

        return cls(mean, np.sqrt(variance), quantile)

    def transformed(self, increasing: Callable[[Floats], Floats]) -> "Marginal":
        """That of an increasing function of each of these quantities, which must be normal."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(64)
        values = increasing(self.mean + np.multiply.outer(nodes, self.std))
        mean, std = Marginal.of_draws(values, weights / weights.sum())
        return Marginal(mean, std, lambda probability: increasing(self.quantile(probability)))

    def interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The ends of the central interval that holds each quantity with this probability."""
        if finite(level, "the level").ndim or not 0 < level < 1:
            raise InputError(f"the level is a probability such as 0.9, not {level}")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
