"""Draws from a surrogate, and the information that readings of them would give."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.surrogate.density.coupling import Coupling
from oedtoolkit.surrogate.devices import backend, seeded
from oedtoolkit.surrogate.sampling.tempering import Diagnostics

FIRST_BATCH = 1024


@dataclass(frozen=True, eq=False)
class Samples:
    """`Draws`: pairs of parameter and state, each a function that can be read anywhere.

    Attributes:
        codes: The standardised code pairs, (n, size).
        diagnostics: The convergence diagnostics of the chains that drew them.
    """

    coupling: Coupling = field(repr=False)
    codes: Tensor = field(repr=False)
    diagnostics: Diagnostics

    def __len__(self) -> int:
        return len(self.codes)

    def parameter(self, name: str | None = None, points: ArrayLike | None = None) -> Floats:
        """A vector unknown, (n, size), or a field at `points`, (n, P, components)."""
        return self.coupling.parameter_at(self.codes, name, points)

    def state(self, points: ArrayLike) -> Floats:
        """The state at points (P, dim), (n, P, components)."""
        return self.coupling.state_at(self.codes, self.coupling.domain.read_at(points))

    def forecast(self, name: str | None = None) -> Floats:
        """Refused, since a dataset records none."""
        raise InputError("a surrogate has no forecasts: record them as the problem's quantities")


class Reservoir:
    """A fixed sequence of draws, made when first needed and then kept.

    Args:
        coupling: Decodes the draws.
        more: Gives at least so many further latent vectors.
    """

    def __init__(self, coupling: Coupling, more: Callable[[int], Tensor]) -> None:
        self._coupling, self._more = coupling, more
        self._codes = torch.empty(0, coupling.transport.size, device=coupling.device)

    def first(self, count: int) -> Tensor:
        """The first `count` code pairs."""
        # Batches double, whatever is asked for, so that a sample number always means the same draw.
        while (made := len(self._codes)) < count:
            with seeded(self._coupling.device, "reservoir", made):
                latent = self._more(max(made, FIRST_BATCH))
            self._codes = torch.cat([self._codes, self._coupling.codes(latent)])
        return self._codes[:count]

    def criterion(self, sensors: Sites, limit: int, **options: int) -> MonteCarloEig:
        """The expected information gain of these sensors, which read the draws' states."""
        places = self._coupling.domain.places(sensors)

        def draw(design: Indices, count: int) -> Floats:
            states = self._coupling.state_at(self.first(count), places[design])
            return states.reshape(count, -1)

        sums = backend(self._coupling.device)
        return MonteCarloEig(draw, NoiseModel(sensors), limit, backend=sums, **options)
