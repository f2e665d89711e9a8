"""The map from a standard normal vector to a code pair, which preconditions the energy.

Codes lie near a thin, curved manifold, along which a Markov chain would need millions of steps. In
this map's latent coordinates they are roughly standard normal, so chains mix quickly.
"""

from itertools import pairwise
from statistics import NormalDist

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from oedtoolkit.surrogate.trainer import Trainer

KNOTS = 33
# In a map whose blocks are no longer than this, the entries of a block also depend on each other.
LONGEST_SHEARED = 8
STEPS, BATCH, RATE = 1500, 256, 8e-3


class Transport(nn.Module):
    """A block-autoregressive flow. The parameter's code depends only on the first latent entries.

    Each entry goes through its own quantile curve. Blocks of 1, 1, 2, 4, ... entries are then
    scaled, sheared and shifted by a network of the blocks before them, and a Cholesky factor comes
    last.
    If `exact`, the parameter's entries are standard normal already, and pass through unchanged.
    """

    factor: Tensor
    quantiles: Tensor
    reach: Tensor
    earlier: Tensor
    places: Tensor

    def __init__(
        self, parameter_size: int, state_size: int, exact: bool = False, sheared: bool = True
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
        outputs = longest * (2 + longest * self.sheared)
        self.first = nn.Parameter(torch.randn(count, size, width) / size**0.5)
        self.second = nn.Parameter(torch.randn(count, width, width) / width**0.5)
        self.last = nn.Parameter(torch.zeros(count, width, outputs))
        self.first_bias = nn.Parameter(torch.randn(count, 1, width) / 2)
        self.second_bias = nn.Parameter(torch.zeros(count, 1, width))
        self.last_bias = nn.Parameter(torch.zeros(count, 1, outputs))
        self.register_buffer("factor", torch.eye(size))
        self.register_buffer("reach", torch.tensor(3.0))
        self.register_buffer("quantiles", torch.linspace(-3, 3, KNOTS).repeat(size, 1))
        earlier = torch.arange(size) < torch.tensor(starts)[:, None]
        places = [
            number * longest + entry
            for number, (start, stop) in enumerate(self.blocks)
            for entry in range(stop - start)
        ]
        self.register_buffer("earlier", earlier[..., None].float(), persistent=False)
        self.register_buffer("places", torch.tensor(places), persistent=False)

    def forward(self, latent: Tensor) -> Tensor:
        """The codes of latent vectors, (n, size)."""
        position = (latent / self.reach + 1) * ((KNOTS - 1) / 2)
        knot = position.detach().nan_to_num().clamp(0, KNOTS - 2).long()
        below, above = self.quantiles.T.gather(0, knot), self.quantiles.T.gather(0, knot + 1)
        residuals = below + (above - below) * (position - knot)
        whitened = latent[:, : self.exact]
        for block, (start, stop) in enumerate(self.blocks):
            shift, log_scale, shear = self._affine(whitened, self.first[block, :start], block)
            size = stop - start
            own = log_scale[:, :size].exp() * residuals[:, start:stop]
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
        latent, stretch = self._inverse(codes)
        return -(latent.square() / 2 + stretch + self.factor.diagonal().log()).sum(dim=1)

    def whiten(self, codes: Tensor) -> None:
        """Fit the Cholesky factor alone, to codes (n, size)."""
        free = codes[:, self.exact :].double()
        self.factor[self.exact :, self.exact :] = torch.linalg.cholesky(free.T @ free / len(free))
        self.requires_grad_(False)

    def learn(self, codes: Tensor, held_out: Tensor, trainer: Trainer, steps: int = STEPS) -> None:
        """Fit the map to `codes`, (n, size), with early stopping on `held_out`."""
        self.whiten(codes)
        whitened, unseen = self._whiten(codes), self._whiten(held_out)

        def loss() -> Tensor:
            rows = torch.randint(len(codes), (BATCH,), device=codes.device)
            return self._negative_log_density(whitened[rows]).sum()

        def score() -> Tensor:
            losses = self._negative_log_density(unseen)
            return torch.stack([losses[start:stop].sum() for start, stop in self.blocks])

        # The loss on a curved manifold stays on a plateau for the first few hundred steps.
        trainer.fit(
            "transport", self, loss, steps, RATE, score, fewest_rounds=8, held_out=len(held_out)
        )
        self.calibrate(codes)

    def calibrate(self, codes: Tensor, draws: Tensor | None = None) -> None:
        """Set the quantile curves, so that each entry's residual is distributed as in `codes`.

        `draws` are samples of the latent vector, if it is not standard normal.
        """
        count = len(codes)
        self.reach.fill_(-NormalDist().inv_cdf(3 / count))
        # With few training runs, only every second or fourth knot can be estimated reliably.
        coarseness = 1 if count > 8000 else 2 if count > 1000 else 4
        knots = torch.linspace(-1, 1, KNOTS)[::coarseness].to(codes) * self.reach
        levels = torch.special.ndtr(knots)[:, None].expand(-1, self.size)
        if draws is not None:
            levels = torch.stack([(draws < knot).float().mean(dim=0) for knot in knots])
        residuals = self._residuals(self._whiten(codes))[0].sort(dim=0).values
        # The k-th least of n values lies at the level k/(n + 1), on average.
        ranks = (levels * (count + 1)).round().long().clamp(1, count)
        ranked = residuals.gather(0, ranks - 1).T
        curve = nn.functional.interpolate(ranked[None], KNOTS, mode="linear", align_corners=True)
        self.quantiles = (curve[0] + 1e-5 * torch.arange(KNOTS).to(curve)).contiguous()
        self.quantiles[: self.exact] = torch.linspace(-1, 1, KNOTS).to(codes) * self.reach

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
        """Each entry's mean negative log-density, (size,), with robust pseudo-Huber tails."""
        residuals, log_scale = self._residuals(whitened)
        return (2 * (4 + residuals.square()).sqrt() + log_scale).mean(dim=0)

    def _residuals(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        """The residuals and log-scales. In this direction all blocks are computed in parallel."""
        shift, log_scale, shear = self._affine(whitened, self.first * self.earlier, slice(None))
        slots = whitened.new_zeros(len(whitened), len(self.blocks) * self._longest)
        slots = slots.index_copy(1, self.places, whitened[:, self.exact :])
        own = slots.unflatten(1, (len(self.blocks), -1)).transpose(0, 1) - shift
        if shear is not None:
            own = torch.linalg.solve_triangular(
                shear, own[..., None], upper=False, unitriangular=True
            )[..., 0]
        own, log_scale = (
            x.transpose(0, 1).flatten(1).index_select(1, self.places) for x in (own, log_scale)
        )
        residuals = torch.cat([whitened[:, : self.exact], own * (-log_scale).exp()], dim=1)
        return residuals, pad(log_scale, (self.exact, 0))

    def _affine(
        self, inputs: Tensor, first: Tensor, blocks: int | slice
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        # Inputs and scales are bounded, so that an extreme draw is not amplified block after block.
        hidden = silu((4 * torch.tanh(inputs / 4)) @ first + self.first_bias[blocks])
        hidden = hidden + silu(hidden @ self.second[blocks] + self.second_bias[blocks])
        size, outputs = self._longest, hidden @ self.last[blocks] + self.last_bias[blocks]
        shear = (
            outputs[..., 2 * size :].unflatten(-1, (size, size)).tril(-1) / 2
            if self.sheared
            else None
        )
        # The log-scale lies in (−7, 2), and is 0 where the output is.
        return (
            outputs[..., :size],
            9 * torch.sigmoid(outputs[..., size : 2 * size] / 1.5 + 1.2528) - 7,
            shear,
        )


def _doubling(size: int) -> list[int]:
    """0, 1, 2, 4, ... below `size`."""
    return [
        start for start in (0, *(2**power for power in range(size.bit_length()))) if start < size
    ]
