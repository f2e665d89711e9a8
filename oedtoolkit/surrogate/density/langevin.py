"""Metropolis-adjusted Langevin chains, all moved at once."""

from collections.abc import Callable
from copy import copy

import torch
from torch import Tensor

type Potential = Callable[[Tensor], Tensor]
"""Φ (n,) at positions (n, size). It must be differentiable, and treat each row alone."""

TARGET_ACCEPTANCE = 0.55


class Chains:
    """Chains whose law is exp(−½‖w‖² − βΦ(w)).

    Proposals integrate the Langevin equation exactly for a Gaussian whose covariance is the
    preconditioner, so directions that Φ leaves alone never limit the step. `step` works in place
    and never waits for the host, so it can be captured in a CUDA graph.

    Attributes:
        position: (chains, size).
        value: Φ there, (chains,).
        beta: β.
        acceptance: The share of chains that moved in the last step.
    """

    def __init__(self, potential: Potential, start: Tensor) -> None:
        self.potential = potential
        self.position = start.clone()
        self.value, self._slope = self._evaluate(start)
        self.beta, self.acceptance = start.new_ones(()), start.new_zeros(())
        self.time_step = start.new_full((), 0.5)
        self.adapting = start.new_zeros(())
        self.root = torch.eye(start.shape[1], device=start.device)

    def fork(self, rows: Tensor | slice = slice(None)) -> "Chains":
        """Copies of some chains, with the same tuning, that move without disturbing these."""
        copied = copy(self)
        for name in ("position", "value", "_slope"):
            setattr(copied, name, getattr(self, name)[rows].clone())
        copied.time_step, copied.acceptance = self.time_step.clone(), self.acceptance.clone()
        return copied

    def select(self, rows: Tensor) -> None:
        """Put each chain where the chain `rows` (chains,) is."""
        for array in (self.position, self.value, self._slope):
            array.copy_(array[rows])

    def precondition(self) -> None:
        """Scale the moves by the mean curvature, which the spread of the gradients estimates."""
        slopes = (self.beta * self._slope).double()
        slopes -= slopes.mean(dim=0)
        # A few chains in stiff places must not slow the rest.
        norms = slopes.norm(dim=1, keepdim=True)
        slopes *= (norms.quantile(0.9) / norms).nan_to_num(1.0).clamp(max=1)
        curvatures, axes = torch.linalg.eigh(slopes.T @ slopes / len(slopes))
        self.root.copy_((axes * (1 + curvatures.clamp(min=0)).rsqrt()) @ axes.T)

    def step(self) -> None:
        """Propose a move for every chain, and accept or reject it."""
        here = self.position
        # Steps of many lengths suit curvature that differs from place to place.
        time = self.time_step * 8 ** (torch.rand_like(here[:, :1]) - 0.5)
        pull, spread = -torch.expm1(-time), (-torch.expm1(-2 * time)).sqrt()
        noise = torch.randn_like(here)
        move = spread * noise - pull * self._force(here, self._slope)
        there = here + move @ self.root
        value, slope = self._evaluate(there)
        noise_back = (pull * self._force(there, slope) - move) / spread
        squares = here.square() - there.square() + noise.square() - noise_back.square()
        log_ratio = squares.sum(dim=1) / 2 + self.beta * (self.value - value)
        accepted = (torch.rand_like(value).log() < log_ratio)[:, None]
        self.position.copy_(there.where(accepted, here))
        self.value.copy_(value.where(accepted[:, 0], self.value))
        self._slope.copy_(slope.where(accepted, self._slope))
        self.acceptance.copy_(accepted.float().mean())
        change = 2 * self.adapting * (self.acceptance - TARGET_ACCEPTANCE)
        self.time_step.mul_(change.exp()).clamp_(max=2.0)

    def _force(self, position: Tensor, slope: Tensor) -> Tensor:
        return (position + self.beta * slope) @ self.root

    def _evaluate(self, position: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            position = position.detach().requires_grad_()
            value = self.potential(position)
            (slope,) = torch.autograd.grad(value.sum(), position)
        return value.detach(), slope.contiguous()
