"""Which regime a draw is in."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from oedtoolkit.surrogate.density.regression import Perceptron
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.trainer import Trainer

WIDTH, LAYERS, STEPS, BATCH, RATE = 32, 2, 400, 512, 1.5e-2


class Gate(nn.Module):
    """Chooses a regime by one standard normal, with chances that may depend on the unknowns.

    Attributes:
        log_shares: Those of the regimes among all runs.
    """

    log_shares: Tensor

    def __init__(self, log_shares: Tensor, network: Perceptron | None) -> None:
        super().__init__()
        self.register_buffer("log_shares", log_shares)
        self.network = network

    @classmethod
    def learned(cls, inputs: Tensor, labels: Tensor, trained: int, trainer: Trainer) -> Self:
        """From the first `trained` of some runs' unknowns (n, ·) and regimes (n,)."""
        log_shares = (labels.bincount() / len(labels)).log()
        if not inputs.shape[1]:
            return cls(log_shares, None)
        with seeded(inputs.device, trainer.seed, "regimes"):
            network = Perceptron(inputs.shape[1], WIDTH, LAYERS, len(log_shares)).to(inputs.device)

        def loss(rows: Tensor | slice) -> Tensor:
            return cross_entropy(log_shares + network(inputs[rows]), labels[rows])

        gain = trainer.fit(
            "regimes",
            network,
            lambda: loss(torch.randint(trained, (BATCH,), device=inputs.device)),
            STEPS,
            RATE,
            lambda: loss(slice(trained, None)),
            fewest_rounds=8,
            held_out=len(labels) - trained,
        )
        return cls(log_shares, network if gain > 0 else None)

    @classmethod
    def restored(cls, tensors: dict[str, Tensor]) -> Self:
        """From its `state_dict`."""
        gate = cls(tensors["log_shares"], Perceptron.like(tensors, "network."))
        gate.load_state_dict(tensors)
        return gate

    @property
    def size(self) -> int:
        """The number of flags: one for each regime but the commonest."""
        return len(self.log_shares) - 1

    def flags(self, labels: Tensor) -> Tensor:
        """Regimes (n,) as zeros and ones, (n, size)."""
        return (labels[:, None] == torch.arange(1, self.size + 1, device=labels.device)).float()

    def labels(self, flags: Tensor) -> Tensor:
        """The inverse of `flags`."""
        return pad(flags, (1, 0), value=0.5).argmax(dim=1)

    @torch.no_grad()
    def forward(self, inputs: Tensor, normal: Tensor) -> Tensor:
        """The regimes (n,) for unknowns (n, ·) and normals (n, 1)."""
        logits = self.log_shares + (self.network(inputs) if self.network else 0)
        ends = logits.softmax(dim=-1).cumsum(dim=-1)[..., :-1]
        # At a threshold the chances are 0 and 1, and no normal may be so far out as to defy them.
        return (ends < torch.special.ndtr(normal.clamp(-4, 4))).sum(dim=1)
