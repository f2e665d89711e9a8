"""The learned joint distribution of parameter and state: all the networks, and their domain."""

from collections.abc import Mapping
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.core.results.posterior import chosen_name
from oedtoolkit.core.sites import Sites
from oedtoolkit.surrogate.density.energy import Energy
from oedtoolkit.surrogate.density.transport import Transport
from oedtoolkit.surrogate.devices import rows_at_once, seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import Codec, FieldCodec
from oedtoolkit.surrogate.encoding.error_profile import ErrorProfile
from oedtoolkit.surrogate.trainer import Trainer


class Coupling(nn.Module):
    """The joint model of "code pairs": each unknown's code in turn, followed by the state's.

    Attributes:
        unknowns: The codec of each unknown.
        state: The state's codec.
        state_error: What that codec leaves out, as measured on held-out runs.
        transport: From latent vectors to code pairs.
        energy: The energy-based model of the latent vectors.
        parameter_size: How many entries of a pair belong to the unknowns.
    """

    def __init__(
        self,
        unknowns: Mapping[str, Codec],
        state: FieldCodec,
        domain: Domain,
        state_error: ErrorProfile,
        energy_width: int | None = None,
    ) -> None:
        super().__init__()
        self.state_error = state_error
        self.unknowns, self.state, self.domain = dict(unknowns), state, domain
        self.codecs = nn.ModuleList(unknowns.values())
        ends = list(accumulate(codec.code_size for codec in unknowns.values()))
        self._entries = dict(zip(unknowns, map(slice, [0, *ends], ends), strict=True))
        self.parameter_size = ends[-1]
        self.transport = Transport(self.parameter_size, state.code_size)
        self.energy = Energy(self.parameter_size, state.code_size, energy_width)

    @property
    def device(self) -> torch.device:
        return self.state.mean.device

    def learn(self, codes: Tensor, held_out: Tensor, loss: str, trainer: Trainer) -> float:
        """Fit the model to code pairs, and return the decrease in held-out energy discrepancy."""
        self.transport.learn(codes, held_out, trainer)
        latent, unseen = map(self.transport.inverse, (codes, held_out))
        gain = self.energy.learn(latent, unseen, loss, trainer)
        # Recalibrate the marginals: the EIG is sensitive to tail mass, but neither loss is.
        with seeded(self.device, trainer.seed, "calibration"):
            self.transport.calibrate(codes, self.energy.draw(min(32 * len(codes), 2**17)))
        return gain

    @torch.no_grad()
    def codes(self, latent: Tensor) -> Tensor:
        """The code pairs of many latent vectors, (n, size)."""
        return torch.cat([self.transport(part) for part in latent.split(rows_at_once(self.device))])

    def state_at(self, codes: Tensor, points: Floats) -> Floats:
        """The states of code pairs (n, size) at points (P, dim), (n, P, components)."""
        return self.state.decode(codes[:, self.parameter_size :], points)

    def parameter_at(self, codes: Tensor, name: str | None, points: ArrayLike | None) -> Floats:
        """An unknown of code pairs (n, size): (n, size), or a field's (n, P, components)."""
        name = chosen_name(name, self.unknowns)
        codec, own = self.unknowns[name], codes[:, self._entries[name]]
        if not isinstance(codec, FieldCodec):
            return codec.decode(own)
        if points is None:
            raise InputError(f"{name!r} is a field: say at which points it is wanted")
        return codec.decode(own, self.domain.read_at(points))

    def sensors(self, given: Sites | ArrayLike) -> Sites:
        """`given` as sites that read every component of the state."""
        sites, components = self.domain.admit(given), self.state.components
        if (sites.widths != 1).any() and (sites.widths != components).any():
            raise InputError(
                f"the surrogate serves only point values of the state, {components} a site, but "
                f"these sensors give {listing(np.unique(sites.widths))}"
            )
        return sites.replace(widths=components)
