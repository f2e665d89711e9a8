"""The energy of a code pair, and the two losses that train it."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, relu, softplus

from oedtoolkit.surrogate.density.langevin import Chains
from oedtoolkit.surrogate.devices import rows_at_once
from oedtoolkit.surrogate.trainer import Trainer

WIDTH = 64
# After a map, little is left to learn.
STEPS_AFTER_MAP, STEPS_ALONE = 300, 2000
BATCH, RATE = 128, 2e-3
CONTRASTS = 4
# Shorter times would dig wells that are too narrow for chains to cross.
SHORTEST_TIME, LONGEST_TIME = 0.1, 5.0
DIVERGENCE_STEPS = 4
# The energy's additive constant is arbitrary. A penalty keeps `draw`'s acceptance rate above this.
LEAST_ACCEPTANCE = 0.25


class Energy(nn.Module):
    """E(w) = ½‖w‖² + a network of the pair w = (parameter, state), in `Transport`'s coordinates.

    The network is never negative, so exp(−E) is integrable and can be drawn from by rejection.
    Each half of the pair has an encoder. A gate, shared by the two branches, mixes each with the
    other, and two blocks reduce the result from twice `width` to half of it. `alone`, as in the
    paper, it is the whole model: then rejection would accept too few, and chains must draw it.
    """

    def __init__(
        self, parameter_size: int, state_size: int, width: int = WIDTH, alone: bool = False
    ) -> None:
        super().__init__()
        self.alone, self.sizes = alone, [parameter_size, state_size]
        self.encoders = nn.ModuleList(_Encoder(size, width) for size in self.sizes)
        self.branches = nn.ModuleList(nn.Linear(width, width) for _ in self.sizes)
        self.gate = nn.Linear(width, width)
        self.merge = nn.Linear(2 * width, width)
        self.narrow = nn.Linear(width, width // 2)
        self.last = nn.Linear(width // 2, 1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, latent: Tensor) -> Tensor:
        """The network's part of the energy of pairs (..., size)."""
        halves = latent.split(self.sizes, dim=-1)
        parameter, state = (
            encode(half) for encode, half in zip(self.encoders, halves, strict=True)
        )
        gate = relu(self.gate(parameter + state))
        mixed = [
            torch.lerp(relu(self.branches[0](parameter)), state, gate),
            torch.lerp(relu(self.branches[1](state)), parameter, gate),
        ]
        hidden = relu(self.narrow(relu(self.merge(torch.cat(mixed, dim=-1)))))
        return softplus(self.last(hidden)[..., 0])

    @torch.no_grad()
    def draw(self, count: int) -> Tensor:
        """Exact, independent draws from exp(−E), (count, size)."""
        device = self.last.weight.device
        batches: list[Tensor] = []
        proposed = accepted = 0
        while accepted < count:
            # Propose what the acceptance rate so far calls for, and a little more.
            wanted = math.ceil(1.05 * (count - accepted) * (proposed + 1) / (accepted + 1)) + 32
            size = min(wanted, rows_at_once(device))
            proposals = torch.randn(size, sum(self.sizes), device=device)
            thresholds = torch.empty(size, device=device).exponential_()
            batches.append(proposals[self(proposals) < thresholds])
            proposed, accepted = proposed + size, accepted + len(batches[-1])
        return torch.cat(batches)[:count]

    def discrepancy(self, latent: Tensor) -> Tensor:
        """Energy discrepancy, mean log(w + Σⱼ exp(E(z) − E(zⱼ))), of pairs z, (n, size).

        Each pair is diffused for a time t with one shared noise draw, then again with a separate
        draw for each contrastive sample zⱼ. The Ornstein-Uhlenbeck diffusion preserves the standard
        normal, so ½‖z‖² cancels and long times stay useful. With w = 1 this is a ranking (InfoNCE)
        loss, which the true energy minimises for any number of contrastive samples.
        """
        count, size = latent.shape
        # Short times resolve fine structure; long ones set the relative mass of distant regions.
        time = LONGEST_TIME * (SHORTEST_TIME / LONGEST_TIME) ** torch.rand_like(latent[:, :1])
        decay, spread = (-time).exp(), (-torch.expm1(-2 * time)).sqrt()
        noise = spread * torch.randn(1 + CONTRASTS, count, size, device=latent.device)
        contrasts = decay * (decay * latent + noise[:1]) + noise[1:]
        energies = self(torch.cat([latent[None], contrasts]))
        return (energies[0] - energies).logsumexp(dim=0).mean() + self._acceptance_penalty()

    def divergence(self, latent: Tensor) -> Tensor:
        """Contrastive divergence against short Langevin chains that start at pairs (n, size)."""
        chains = Chains(self, latent)
        for _ in range(DIVERGENCE_STEPS):
            chains.step()
        data, moved = self(torch.stack([latent, chains.position]))
        return (data - moved).mean() + self._acceptance_penalty()

    def learn(self, latent: Tensor, held_out: Tensor, loss: str, trainer: Trainer) -> float:
        """Fit by "discrepancy" or "divergence"; return the decrease in held-out discrepancy."""
        objective = {"discrepancy": self.discrepancy, "divergence": self.divergence}[loss]
        repeated = held_out.repeat(-(-2000 // len(held_out)), 1)

        def batch_loss() -> Tensor:
            return objective(latent[torch.randint(len(latent), (BATCH,), device=latent.device)])

        steps = STEPS_ALONE if self.alone else STEPS_AFTER_MAP
        return trainer.fit(
            "energy", self, batch_loss, steps, RATE, lambda: self.discrepancy(repeated)
        )

    def log_normaliser(self, draws: int = 2**14) -> Tensor:
        """The log of the mean of exp(−network) under the standard normal, by Monte Carlo."""
        proposals = torch.randn(draws, sum(self.sizes), device=self.last.weight.device)
        return (-self(proposals)).logsumexp(dim=0) - math.log(draws)

    def _acceptance_penalty(self) -> Tensor | float:
        if self.alone:
            return 0.0
        return relu(math.log(LEAST_ACCEPTANCE) - self.log_normaliser(BATCH // 2)).square()


class _Encoder(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.lift = nn.Linear(size, width)
        self.inner = nn.Linear(width, width)
        self.outer = nn.Linear(width, width)

    def forward(self, code: Tensor) -> Tensor:
        lifted = gelu(self.lift(code))
        return self.outer(gelu(self.inner(lifted)) + lifted)
