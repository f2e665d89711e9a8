"""The forward map: all that the adjoint engine sees of a PDE and its prior.

A parameter z is an array of this rank's entries, (n,), and a block of them is (k, n). Readings are
whole on every rank, (readings,) or (k, readings). Every method is collective on `comm`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Gaussian(Protocol):
    """The law N(mean, C) of z."""

    @property
    def comm(self) -> Intracomm: ...

    @property
    def mean(self) -> Floats: ...

    def covariance(self, block: Floats) -> Floats:
        """C applied to a vector or a block."""

    def precision(self, block: Floats) -> Floats:
        """C⁻¹ applied to a vector or a block."""

    def gram(self, block: Floats) -> Floats:
        """X C Xᵀ, (k, k), for a block X."""

    def deviations(self, keys: Sequence[Key]) -> Floats:
        """Draws from N(0, C), (keys, n)."""

    def variance(self) -> Floats:
        """The diagonal of C."""


class Expansion(Protocol):
    """The derivatives in z of w·f(z), for fixed weights w on the readings f."""

    @property
    def gradient(self) -> Floats: ...

    def hessian(self, block: Floats, weigh: Callable[[Floats], Floats]) -> Floats:
        """(Jᵀ W J + Σᵢ wᵢ∇²fᵢ) applied to a vector or a block, where `weigh` applies W."""


class Linearization(Protocol):
    """The forward map at one parameter. It stays valid when others are made."""

    @property
    def parameter(self) -> Floats: ...

    @property
    def readings(self) -> Floats: ...

    def jacobian(self, block: Floats) -> Floats:
        """J applied to a vector or a block of parameter directions."""

    def transpose(self, block: Floats) -> Floats:
        """Jᵀ applied to a vector or a block of weights on the readings."""

    def expand(self, weights: Floats) -> Expansion:
        """The first and second derivatives of the weighted sum of the readings."""

    def moved(self, parameter: Floats) -> Linearization:
        """The map at another parameter, with this one's state as the first guess."""


class ForwardMap[L: Linearization](Protocol):
    """The noise-free readings f(z) of every candidate sensor."""

    @property
    def prior(self) -> Gaussian: ...

    @property
    def solves(self) -> int:
        """Linear PDE solves so far, counting each right-hand side."""

    def at(self, parameter: Floats) -> L:
        """Solve the PDE, whatever was solved before. Raises ConvergenceError if that fails."""
