"""The map from a standard normal vector to a code pair, which preconditions the energy.

Codes lie near a thin, curved manifold, along which a Markov chain would need millions of steps. In
this map's latent coordinates they are roughly standard normal, so chains mix quickly.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad, silu

from oedtoolkit.surrogate.density.curves import KNOTS, along_curves, fitted_curves
from oedtoolkit.surrogate.density.mixture import COMPONENTS, Mixture
from oedtoolkit.surrogate.trainer import Trainer

# In a map whose blocks are no longer than this, the entries of a block also depend on each other.
LONGEST_SHEARED = 8
STEPS, BATCH, RATE = 1500, 256, 8e-3


class _Conditionals(NamedTuple):
    """How a block depends on those before it. The entries' axis follows the samples'."""

    shift: Tensor
    log_scale: Tensor
    shear: Tensor | None
    mixing: Tensor


class Transport(nn.Module):
    """A block-autoregressive flow. The parameter's code depends only on the first latent entries.

    Each entry goes through its own quantile curve. Blocks of 1, 1, 2, 4, ... entries are then
    scaled, sheared and shifted by a network of the blocks before them, and a Cholesky factor comes
    last. That cannot move weight from one mode to another, so in a `mixed` block each entry also
    goes through the quantile function of a mixture, which the network gives too.

    Args:
        exact: Whether the parameter's entries are standard normal already, and so pass through.
        mixed: Whether the blocks have mixtures.
    """

    factor: Tensor
    quantiles: Tensor
    reach: Tensor
    earlier: Tensor
    places: Tensor
    mixing: Tensor
    mixed: list[bool]

    def __init__(
        self,
        parameter_size: int,
        state_size: int,
        exact: bool = False,
        sheared: bool = True,
        mixed: bool = False,
    ) -> None:
        super().__init__()
        self.size = size = parameter_size + state_size
        self.exact = parameter_size * exact
        starts = _doubling(parameter_size - self.exact)
        starts += [parameter_size + at for at in _doubling(state_size)]
        self.blocks = list(pairwise([*starts, size]))
        count, longest = len(starts), max(stop - start for start, stop in self.blocks)
        width = 64 if size <= 32 else 128
        self._longest, self.sheared = longest, sheared and longest <= LONGEST_SHEARED
        self._outputs = [
            longest * x for x in (1, 1, longest * self.sheared, 3 * COMPONENTS * mixed)
        ]
        outputs = sum(self._outputs)
        self.first = nn.Parameter(torch.randn(count, size, width) / size**0.5)
        self.second = nn.Parameter(torch.randn(count, width, width) / width**0.5)
        self.last = nn.Parameter(torch.zeros(count, width, outputs))
        self.first_bias = nn.Parameter(torch.randn(count, 1, width) / 2)
        self.second_bias = nn.Parameter(torch.zeros(count, 1, width))
        self.last_bias = nn.Parameter(torch.zeros(count, 1, outputs))
        self.register_buffer("factor", torch.eye(size))
        self.register_buffer("reach", torch.tensor(3.0))
        self.register_buffer("quantiles", torch.linspace(-3, 3, KNOTS).repeat(size, 1))
        self.keep_mixtures([mixed] * count)
        earlier = torch.arange(size) < torch.tensor(starts)[:, None]
        places = [
            number * longest + entry
            for number, (start, stop) in enumerate(self.blocks)
            for entry in range(stop - start)
        ]
        self.register_buffer("earlier", earlier[..., None].float(), persistent=False)
        self.register_buffer("places", torch.tensor(places), persistent=False)

    @classmethod
    def restored(cls, sizes: tuple[int, int], exact: bool, tensors: dict[str, Tensor]) -> Self:
        """From a `state_dict`."""
        transport = cls(*sizes, exact, mixed="mixing" in tensors)
        if tensors["last"].shape != transport.last.shape:  # Format 1 has no shear.
            transport = cls(*sizes, exact, sheared=False)
        transport.load_state_dict(tensors)
        transport.keep_mixtures(
            tensors["mixing"].tolist() if "mixing" in tensors else transport.mixed
        )
        return transport

    def forward(self, latent: Tensor) -> Tensor:
        """The codes of latent vectors, (n, size)."""
        residuals = along_curves(latent, self.quantiles, self.reach)
        whitened = latent[:, : self.exact]
        for block, (start, stop) in enumerate(self.blocks):
            shift, log_scale, shear, mixing = self._given(
                whitened, self.first[block, :start], block
            )
            size, own = stop - start, residuals[:, start:stop]
            if self.mixed[block]:
                own = Mixture.of(mixing[:, :size]).quantile(own)
            own = log_scale[:, :size].exp() * own
            if shear is not None and size > 1:
                own = own + (shear[:, :size, :size] * own[:, None]).sum(dim=2)
            found = shift[:, :size] + own
            whitened = torch.cat([whitened, found], dim=1)
        return whitened @ self.factor.T

    def inverse(self, codes: Tensor) -> Tensor:
        """The latent vectors of codes, (n, size)."""
        return self._inverse(codes)[0]

    def log_density(self, codes: Tensor) -> Tensor:
        """That of codes (n, size) if the latent vector is standard normal, but for its 2π."""
        return self._log_densities(codes).sum(dim=1)

    def by_block(self, codes: Tensor) -> Tensor:
        """Each block's term in `log_density`, (blocks, n)."""
        return self._block_sums(self._log_densities(codes).T)

    def whiten(self, codes: Tensor) -> None:
        """Fit the Cholesky factor alone, to codes (n, size)."""
        free = codes[:, self.exact :].double()
        self.factor[self.exact :, self.exact :] = torch.linalg.cholesky(free.T @ free / len(free))
        self.requires_grad_(False)

    def learn(
        self, codes: Tensor, held_out: Tensor, trainer: Trainer, steps: int = STEPS, label: str = ""
    ) -> None:
        """Fit the map to `codes`, (n, size), with early stopping on `held_out`."""
        self.whiten(codes)
        whitened, unseen = self._whiten(codes), self._whiten(held_out)

        def loss() -> Tensor:
            rows = torch.randint(len(codes), (BATCH,), device=codes.device)
            return self._negative_log_density(whitened[rows]).sum()

        def score() -> Tensor:
            return self._block_sums(self._negative_log_density(unseen))

        # The loss on a curved manifold stays on a plateau for the first few hundred steps.
        name = ("transport with mixtures" if any(self.mixed) else "transport") + label
        trainer.fit(name, self, loss, steps, RATE, score, fewest_rounds=8, held_out=len(held_out))
        self.calibrate(codes)

    @torch.no_grad()
    def copy_blocks(self, plain: "Transport", blocks: Tensor | slice) -> None:
        """Take the networks of some blocks from a map with no mixtures."""
        for own, other in zip(self.parameters(), plain.parameters(), strict=True):
            own[blocks, :, : other.shape[-1]] = other[blocks]

    def keep_mixtures(self, blocks: list[bool]) -> None:
        """Say which blocks use their mixtures. Then the map needs to be calibrated."""
        # The list spares `forward` a wait for the device, and the buffer is what is stored.
        self.mixed, flags = blocks, torch.tensor(blocks, device=self.last.device)
        self.register_buffer("mixing", flags, persistent=any(blocks))

    def calibrate(self, codes: Tensor, draws: Tensor | None = None) -> None:
        """Set the quantile curves, so that each entry's residual is distributed as in `codes`.

        `draws` are samples of the latent vector, if it is not standard normal.
        """
        self.quantiles, self.reach = fitted_curves(self._residuals(self._whiten(codes))[0], draws)
        self.straighten(slice(self.exact))

    def straighten(self, entries: slice = slice(None)) -> None:
        """Make the quantile curves of some entries the identity."""
        self.quantiles[entries] = torch.linspace(-1, 1, KNOTS).to(self.reach) * self.reach

    def _block_sums(self, by_entry: Tensor) -> Tensor:
        return torch.stack([by_entry[start:stop].sum(dim=0) for start, stop in self.blocks])

    def _log_densities(self, codes: Tensor) -> Tensor:
        latent, stretch = self._inverse(codes)
        return -(latent.square() / 2 + stretch + self.factor.diagonal().log())

    def _inverse(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The latent vectors, and the log of each whitened entry's derivative in its own."""
        residuals, log_scale = self._residuals(self._whiten(codes))
        residuals, step = residuals.T.contiguous(), 2 * self.reach / (KNOTS - 1)
        knot = (torch.searchsorted(self.quantiles, residuals) - 1).clamp(0, KNOTS - 2)
        below, above = self.quantiles.gather(1, knot), self.quantiles.gather(1, knot + 1)
        position = knot + (residuals - below) / (above - below)
        return (position * step - self.reach).T, log_scale + ((above - below) / step).log().T

    def _whiten(self, codes: Tensor) -> Tensor:
        factor = self.factor.double().T
        return torch.linalg.solve_triangular(factor, codes.double(), upper=True, left=False).float()

    def _negative_log_density(self, whitened: Tensor) -> Tensor:
        """Each entry's mean negative log-density, (size,), with robust tails."""
        residuals, log_scale = self._residuals(whitened)
        # Log-odds are logistic. Otherwise this is the pseudo-Huber loss.
        tails = (
            -logsigmoid(residuals) - logsigmoid(-residuals)
            if any(self.mixed)
            else 2 * (4 + residuals.square()).sqrt()
        )
        return (tails + log_scale).mean(dim=0)

    def _residuals(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals and log-scales. In this direction all blocks are computed in parallel."""
        shift, log_scale, shear, mixing = self._given(
            whitened, self.first * self.earlier, slice(None)
        )
        slots = whitened.new_zeros(len(whitened), len(self.blocks) * self._longest)
        slots = slots.index_copy(1, self.places, whitened[:, self.exact :])
        own = slots.unflatten(1, (len(self.blocks), -1)).transpose(0, 1) - shift
        if shear is not None:
            own = torch.linalg.solve_triangular(
                shear, own[..., None], upper=False, unitriangular=True
            )[..., 0]
        own = own * (-log_scale).exp()
        if any(self.mixed):
            log_odds, log_slope = Mixture.of(mixing).log_odds(own)
            mixed = self.mixing[:, None, None]
            own, log_scale = log_odds.where(mixed, own), log_scale - mixed * log_slope
        own, log_scale = (
            x.transpose(0, 1).flatten(1).index_select(1, self.places) for x in (own, log_scale)
        )
        return torch.cat([whitened[:, : self.exact], own], dim=1), pad(log_scale, (self.exact, 0))

    def _given(self, inputs: Tensor, first: Tensor, blocks: int | slice) -> _Conditionals:
        # Inputs and scales are bounded, so that an extreme draw is not amplified block after block.
        hidden = silu((4 * torch.tanh(inputs / 4)) @ first + self.first_bias[blocks])
        hidden = hidden + silu(hidden @ self.second[blocks] + self.second_bias[blocks])
        size, outputs = self._longest, hidden @ self.last[blocks] + self.last_bias[blocks]
        shift, scaling, shear, mixing = outputs.split(self._outputs, dim=-1)
        return _Conditionals(
            shift,
            9 * torch.sigmoid(scaling / 1.5 + 1.2528) - 7,  # In (−7, 2), and 0 where its input is.
            shear.unflatten(-1, (size, size)).tril(-1) / 2 if self.sheared else None,
            mixing.unflatten(-1, (size, mixing.shape[-1] // size)),
        )


def _doubling(size: int) -> list[int]:
    """0, 1, 2, 4, ... below `size`."""
    return [
        start for start in (0, *(2**power for power in range(size.bit_length()))) if start < size
    ]
