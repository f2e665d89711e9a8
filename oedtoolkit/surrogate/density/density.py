"""The law of a short code: a transport map of a latent vector, and an energy that reweighs it."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from oedtoolkit.surrogate.density.energy import Energy
from oedtoolkit.surrogate.density.tempering import equilibrate, walk
from oedtoolkit.surrogate.density.transport import STEPS, Transport
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.tensor_files import under
from oedtoolkit.surrogate.trainer import Trainer

PARTS = ("auto", "map", "energy", "both")
# "auto" keeps the map if it raises the held-out log-likelihood by this many nats, beyond chance.
# A block's mixtures must add more, since they slow every draw.
MAP_GAIN, MIXTURE_GAIN, MIXTURE_STEPS = 0.03, 0.1, 400
# A standardised code is reached if the map comes this near to it.
REACHED = 0.01


class Density(nn.Module):
    """A code is `transport(w)`, where w has a density in proportion to exp(−½‖w‖² − energy(w)).

    Args:
        sizes: The code's entries for the unknowns, which come first, and its others.
        exact: Whether the former are known to be independent standard normals. An energy would
            change their law, so there is then none.
        label: Ends the names of its fits, where one trainer fits several densities.

    Attributes:
        transport, energy: Either may be None, and is then left out.
    """

    origin: Tensor

    def __init__(self, sizes: tuple[int, int], exact: bool = False, label: str = "") -> None:
        super().__init__()
        self.sizes, self.size, self.exact, self._label = sizes, sum(sizes), exact, label
        self.transport: Transport | None = None
        self.energy: Energy | None = None
        self.register_buffer("origin", torch.zeros(()), persistent=False)

    def restore(self, tensors: dict[str, Tensor], alone: bool) -> None:
        """Take the parts that are in a `state_dict`."""
        if own := under("transport.", tensors):
            self.transport = Transport.restored(self.sizes, self.exact, own)
        if own := under("energy.", tensors):
            self.energy = Energy(*self._halves, len(own["gate.weight"]), alone)
            self.energy.load_state_dict(own)

    @property
    def alone(self) -> bool:
        """Whether the energy is the whole model."""
        return self.energy is not None and self.energy.alone

    @property
    def parts(self) -> list[str]:
        present = {
            "a transport map": self.transport and not self.alone,
            "mixtures": self.transport and any(self.transport.mixed),
            "an energy": self.energy,
        }
        return [name for name, there in present.items() if there]

    def forward(self, latent: Tensor) -> Tensor:
        """The codes of latent vectors, (n, size)."""
        return self.transport(latent) if self.transport else latent

    def inverse(self, codes: Tensor) -> Tensor:
        return self.transport.inverse(codes) if self.transport else codes

    def leading(self, codes: Tensor) -> Tensor:
        """The latent vector (size,) as far as the unknowns' codes (1, ·) fix it, and else NaN.

        An entry is infinite if the map does not reach its code, as in a gap between modes.
        """
        count, known = self.sizes[0], codes
        if not self.exact:
            latent = self.inverse(pad(codes, (0, self.sizes[1])))
            missed = (self(latent)[:, :count] - codes).abs() > REACHED
            known = latent[:, :count].masked_fill(missed, math.inf)
        return pad(known[0], (0, self.sizes[1]), value=math.nan)

    def potential(self, latent: Tensor) -> Tensor:
        """The energy, (n,)."""
        return self.energy(latent) if self.energy else latent[:, :0].sum(dim=1)

    def draw(self, count: int) -> Tensor:
        """Latent vectors, (count, size). They are exact and independent, unless `alone`."""
        if self.energy is None:
            return torch.randn(count, self.size, device=self.origin.device)
        if not self.alone:
            return self.energy.draw(count)
        chains = equilibrate(self.energy, self.size, min(count, 4096), self.origin.device)[0]
        return walk(chains)(count)[:count]

    def learn(
        self,
        codes: Tensor,
        trained: int,
        parts: str,
        loss: str,
        trainer: Trainer,
        steps: int = STEPS,
    ) -> float:
        """Fit the first `trained` of some codes, and return the fall in the energy's held-out loss.

        `parts` is one of `PARTS`. "auto" is the map where it helps, and expects standardised
        codes. `steps` are the map's.
        """
        seen, unseen, device = codes[:trained], codes[trained:], codes.device
        if self.exact and not self.sizes[1]:
            return 0.0
        with seeded(device, trainer.seed, "density"):
            self.transport = transport = Transport(*self.sizes, self.exact).to(device)
            if parts in ("energy", "both") and self.size > 1:
                self.energy = Energy(*self._halves, alone=parts == "energy").to(device)
        if self.alone:
            transport.whiten(seen)
        else:
            transport.learn(seen, unseen, trainer, steps, self._label)
            gains = transport.log_density(unseen) + unseen.square().sum(dim=1) / 2
            if (
                parts == "auto"
                and (self.exact or not self.sizes[0])
                and not _is_worthwhile(gains, MAP_GAIN)
            ):
                self.transport = None
                return 0.0
            self.transport = transport = self._with_mixtures(transport, seen, unseen, trainer)
        if self.energy is None:
            return 0.0
        fall = self.energy.learn(self.inverse(seen), self.inverse(unseen), loss, trainer)
        if not self.alone:
            # The gain is sensitive to the mass in the tails, but neither loss is.
            with seeded(device, trainer.seed, "calibration"):
                transport.calibrate(seen, self.draw(min(32 * trained, 2**17)))
        return fall

    def _with_mixtures(
        self, plain: Transport, seen: Tensor, unseen: Tensor, trainer: Trainer
    ) -> Transport:
        """The map with mixtures in those blocks that they improve."""
        with seeded(seen.device, trainer.seed, "mixtures"):
            mixed = Transport(*self.sizes, self.exact, mixed=True).to(seen.device)
        mixed.copy_blocks(plain, slice(None))
        mixed.learn(seen, unseen, trainer, MIXTURE_STEPS, self._label)
        gains = mixed.by_block(unseen) - plain.by_block(unseen)
        helps = torch.tensor([_is_worthwhile(gain, MIXTURE_GAIN) for gain in gains])
        helps = trainer.once(f"mixtures{self._label}", lambda: {"helps": helps})["helps"]
        if not helps.any():
            return plain
        mixed.copy_blocks(plain, ~helps)
        mixed.keep_mixtures(helps.tolist())
        mixed.calibrate(seen)
        return mixed

    @property
    def _halves(self) -> tuple[int, int]:
        """The energy has an encoder for each."""
        first = self.sizes[0] if all(self.sizes) else self.size // 2
        return first, self.size - first


def _is_worthwhile(gains: Tensor, least: float) -> bool:
    return bool(gains.mean() - gains.std() / math.sqrt(len(gains)) > least)
