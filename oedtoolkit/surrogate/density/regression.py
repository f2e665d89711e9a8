"""The mean and the spread of many coefficients, given a few inputs."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


class Perceptron(nn.Module):
    """A gated residual network from (n, inputs) to (n, outputs), which starts at zero."""

    def __init__(self, inputs: int, width: int, layers: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(inputs, width) / (2 * inputs) ** 0.5)
        self.inner = nn.Parameter(torch.randn(layers - 1, width, width) / width**0.5)
        self.bias = nn.Parameter(torch.randn(layers, width) * torch.eye(layers, 1))
        self.last = nn.Parameter(torch.zeros(width, outputs))

    def hidden(self, inputs: Tensor) -> Tensor:
        """The last hidden layer. Inputs are bounded, so that no extreme one is amplified."""
        hidden = silu(torch.addmm(self.bias[0], 6 * torch.tanh(inputs / 6), self.first))
        for weight, bias in zip(self.inner, self.bias[1:], strict=True):
            # Each unit gates its neighbour, since solutions are often products of simple factors.
            hidden = torch.addcmul(
                hidden, silu(torch.addmm(bias, hidden, weight)), hidden.roll(1, 1)
            )
        return hidden

    def forward(self, inputs: Tensor) -> Tensor:
        return self.hidden(inputs) @ self.last

    @classmethod
    def like(cls, tensors: dict[str, Tensor], prefix: str) -> Self | None:
        """One with the shapes of those stored under a prefix, if there are any."""
        if f"{prefix}first" not in tensors:
            return None
        first, bias, last = (tensors[prefix + name] for name in ("first", "bias", "last"))
        return cls(len(first), len(last), len(bias), last.shape[1])


class Regression(nn.Module):
    """Coefficients = features(inputs) @ head + spread(inputs) × a remainder.

    The features are 1, the inputs, and a network's last hidden layer. The coefficients come in
    groups, each with a spread at which its remainder has a mean squared length of 1.

    Each regime has its own rows of the head, and its features are 0 in the others.

    Attributes:
        inputs: How many it reads; any further columns are ignored.
        head: (regimes × features, coefficients).
        typical: Each group's spread where its network gives 0, (regimes, groups).
        flags: The inputs that are the regimes' flags.
    """

    head: Tensor
    typical: Tensor

    def __init__(
        self,
        head: Tensor,
        typical: Tensor,
        trunk: Perceptron | None,
        spreads: Perceptron | None,
        flags: slice,
    ) -> None:
        super().__init__()
        self.register_buffer("head", head)
        self.register_buffer("typical", typical)
        self.trunk, self.spreads, self.flags = trunk, spreads, flags
        self.inputs = len(head) // len(typical) - 1 - (len(trunk.last) if trunk else 0)

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], first_flag: int) -> Self:
        """From its `state_dict`."""
        trunk, spreads = (Perceptron.like(tensors, prefix) for prefix in ("trunk.", "spreads."))
        typical = torch.atleast_2d(tensors["typical"])
        flags = slice(first_flag, first_flag + len(typical) - 1)
        regression = cls(tensors["head"], typical, trunk, spreads, flags)
        regression.load_state_dict(tensors | {"typical": typical})
        return regression

    @property
    def is_linear(self) -> bool:
        return self.trunk is None and self.spreads is None

    def features(self, inputs: Tensor) -> Tensor:
        """(n, regimes × features)."""
        features = features_of(inputs[:, : self.inputs], self.trunk)
        if len(self.typical) == 1:
            return features
        return (one_hot(inputs[:, self.flags])[..., None] * features[:, None]).flatten(1)

    def spread(self, inputs: Tensor) -> Tensor:
        """(n, groups)."""
        typical = one_hot(inputs[:, self.flags]) @ self.typical
        if self.spreads is None:
            return typical
        return typical * log_spread(self.spreads(inputs[:, : self.inputs])).exp()


def one_hot(flags: Tensor) -> Tensor:
    """Flags (n, regimes − 1), after a column for the commonest regime, which has none."""
    return torch.cat([1 - flags.sum(dim=1, keepdim=True), flags], dim=1)


def features_of(inputs: Tensor, trunk: Perceptron | None) -> Tensor:
    """Those of one regime in a `Regression`, (n, features)."""
    hidden = [trunk.hidden(inputs)] if trunk else []
    return torch.cat([inputs.new_ones(len(inputs), 1), inputs, *hidden], dim=1)


def log_spread(logs: Tensor) -> Tensor:
    """From a network's outputs. It is bounded, so that no spread runs away."""
    return 4 * torch.tanh(logs / 8)
