"""Mixtures of logistic laws, with which a map gives one entry several modes."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

COMPONENTS = 4
# A quantile is found by cutting its bracket into so many parts, so many times.
PARTS, CUTS = 16, 4


class Mixture(NamedTuple):
    """One for each value in a batch. Each field is (..., COMPONENTS)."""

    log_weights: Tensor
    centres: Tensor
    log_widths: Tensor

    @classmethod
    def of(cls, outputs: Tensor) -> Self:
        """From a network's outputs (..., 3·COMPONENTS). Zeros give about a standard normal."""
        logits, shifts, logs = outputs.split(COMPONENTS, dim=-1)
        apart = torch.linspace(-1, 1, COMPONENTS, device=outputs.device)
        return cls(logits.log_softmax(dim=-1), apart + shifts, 4 * (logs / 4).tanh() - 1)

    def log_density(self, values: Tensor) -> Tensor:
        offsets = self._offsets(values)
        own = 2 * logsigmoid(offsets) - offsets - self.log_widths
        return (self.log_weights + own).logsumexp(dim=-1)

    def log_odds(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """log(F/(1 − F)) for the distribution function F, and the logarithm of its derivative."""
        offsets = self._offsets(values)
        below, above = (
            (self.log_weights + logsigmoid(side)).logsumexp(dim=-1) for side in (offsets, -offsets)
        )
        return below - above, self.log_density(values) - below - above

    def quantile(self, log_odds: Tensor) -> Tensor:
        """The values that have these log-odds. It is differentiable once."""
        with torch.no_grad():
            # Levels near 1 have few digits, so the upper half is found as a mirror's lower half.
            side, odds = 1 - 2 * (log_odds > 0), -log_odds.abs()[..., None]
            centres, widths = side[..., None] * self.centres, self.log_widths.exp()
            # The mixture's quantile lies between those of its components.
            low, high = (centres + widths * odds).aminmax(dim=-1)
            step, cuts = high - low, torch.arange(1, PARTS, device=low.device)
            weights, level = self.log_weights.exp()[..., None], odds.sigmoid()
            for _ in range(CUTS):
                step = step / PARTS
                tried = low[..., None] + step[..., None] * cuts
                offsets = (tried[..., None, :] - centres[..., None]) / widths[..., None]
                low = low + step * ((weights * offsets.sigmoid()).sum(dim=-2) < level).sum(dim=-1)
            values = side * (low + step / 2)
        # The implicit function theorem gives the gradient. It is capped between modes.
        reached, log_slope = self.log_odds(values)
        newton = (log_odds - reached) * (-log_slope.detach()).clamp(max=5).exp()
        return values + (newton - newton.detach())

    def _offsets(self, values: Tensor) -> Tensor:
        return (values[..., None] - self.centres) * (-self.log_widths).exp()
