"""Which regime a draw is in."""

from typing import Self

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import chi2
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.surrogate.density.regression import Perceptron
from oedtoolkit.surrogate.devices import floats, seeded, tensor
from oedtoolkit.surrogate.trainer import Trainer

WIDTH, LAYERS, STEPS, BATCH, RATE = 32, 2, 400, 512, 1.5e-2
# Keeps the logistic regression's weights finite where a threshold parts the regimes.
RIDGE = 1e-3
# Its terms of one degree are kept if chance would improve the fit so much only this often.
SIGNIFICANCE = 1e-3


class Gate(nn.Module):
    """Chooses a regime by one standard normal, with chances that may depend on the unknowns.

    The chances are a logistic regression on the unknowns and their squares, which a network may
    correct. The regression needs no held-out runs, of which a rare regime may have none.

    Attributes:
        weights: The regression's, (1 + 2 × unknowns, regimes).
        cuts: As for `snapped`.
    """

    weights: Tensor
    cuts: Tensor

    def __init__(self, weights: Tensor, cuts: Tensor, network: Perceptron | None) -> None:
        super().__init__()
        self.register_buffer("cuts", cuts)
        self.register_buffer("weights", weights)
        self.network = network

    @classmethod
    def learned(
        cls, inputs: Tensor, cuts: Tensor, labels: Tensor, trained: int, trainer: Trainer
    ) -> Self:
        """From some runs' unknowns (n, ·) and regimes (n,). A network sees the first `trained`."""
        terms = _terms(inputs := snapped(inputs, cuts))
        weights = tensor(_significant_fit(floats(terms), labels.cpu().numpy()), inputs.device)
        if not inputs.shape[1]:
            return cls(weights, cuts, None)
        with seeded(inputs.device, trainer.seed, "regimes"):
            network = Perceptron(inputs.shape[1], WIDTH, LAYERS, weights.shape[1]).to(inputs.device)
        logits = terms @ weights

        def loss(rows: Tensor | slice) -> Tensor:
            return cross_entropy(logits[rows] + network(inputs[rows]), labels[rows])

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
        return cls(weights, cuts, network if gain > 0 else None)

    @classmethod
    def restored(cls, tensors: dict[str, Tensor]) -> Self:
        """From its `state_dict`."""
        gate = cls(tensors["weights"], tensors["cuts"], Perceptron.like(tensors, "network."))
        gate.load_state_dict(tensors)
        return gate

    @property
    def size(self) -> int:
        """The number of flags: one for each regime but the commonest."""
        return self.weights.shape[1] - 1

    def flags(self, labels: Tensor) -> Tensor:
        """Regimes (n,) as zeros and ones, (n, size)."""
        return (labels[:, None] == torch.arange(1, self.size + 1, device=labels.device)).float()

    def labels(self, flags: Tensor) -> Tensor:
        """The inverse of `flags`."""
        return pad(flags, (1, 0), value=0.5).argmax(dim=1)

    @torch.no_grad()
    def forward(self, inputs: Tensor, normal: Tensor) -> Tensor:
        """The regimes (n,) for unknowns (n, ·) and normals (n, 1)."""
        inputs = snapped(inputs, self.cuts)
        logits = _terms(inputs) @ self.weights + (self.network(inputs) if self.network else 0)
        ends = logits.softmax(dim=1).cumsum(dim=1)[:, :-1]
        # At a threshold the chances are 0 and 1, and no normal may be so far out as to defy them.
        return (ends < torch.special.ndtr(normal.clamp(-4, 4))).sum(dim=1)


def snapped(codes: Tensor, cuts: Tensor) -> Tensor:
    """Unknowns' codes (n, size), with 0 or 1 for each entry that has a cut. Others' are NaN."""
    return codes.where(cuts.isnan(), (codes > cuts).float())


def _terms(inputs: Tensor) -> Tensor:
    return torch.cat([inputs.new_ones(len(inputs), 1), inputs, inputs.square()], dim=1)


def _significant_fit(terms: Floats, labels: Indices) -> Floats:
    """The weights of the lowest degree that a likelihood-ratio test does not reject."""
    targets, unknowns = np.eye(labels.max() + 1)[labels], terms.shape[1] // 2
    best, least = _logistic(terms[:, :1], targets)
    for count in (1 + unknowns, 1 + 2 * unknowns) if unknowns else ():
        weights, cost = _logistic(terms[:, :count], targets)
        freedom = (count - len(best)) * (targets.shape[1] - 1)
        if 2 * (least - cost) > chi2.isf(SIGNIFICANCE, freedom):
            best, least = weights, cost
    return np.pad(best, ((0, terms.shape[1] - len(best)), (0, 0)))


def _logistic(terms: Floats, targets: Floats) -> tuple[Floats, float]:
    """Multinomial logistic regression: its weights, and their negative log-likelihood."""
    shape = terms.shape[1], targets.shape[1]

    def cost(weights: Floats) -> tuple[float, Floats]:
        logs = log_softmax(terms @ weights.reshape(shape), axis=1)
        gradient = (terms.T @ (np.exp(logs) - targets)).ravel() + RIDGE * weights
        return RIDGE / 2 * weights @ weights - (logs * targets).sum(), gradient

    found = minimize(cost, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B")
    return found.x.reshape(shape), found.fun
