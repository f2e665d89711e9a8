"""Metropolis-adjusted Langevin chains, all moved at once."""

from collections.abc import Callable
from copy import copy

import torch
from torch import Tensor

type Potential = Callable[[Tensor], Tensor]
"""Φ (n,) at positions (n, size). It must be differentiable, and treat each row alone."""

TARGET_ACCEPTANCE = 0.55
# A jump has at most so many kernels, each half as wide as the distance to this neighbour.
KERNELS, NEIGHBOUR = 256, 10


class Chains:
    """Markov chains whose stationary density is proportional to exp(−½‖w‖² − βΦ(w)).

    Proposals integrate the Langevin equation exactly for a Gaussian whose covariance is the
    preconditioner, so directions in which Φ is flat never limit the step size. `step` works in
    place and never synchronises with the CPU, so it can be captured in a CUDA graph.

    Attributes:
        position: (chains, size).
        value: Φ there, (chains,).
        beta: The inverse temperature β.
        acceptance: The fraction of chains that moved in the last step.
    """

    def __init__(self, potential: Potential, start: Tensor) -> None:
        self.potential = potential
        self.position = start.clone()
        self.value, self._gradient = self._evaluate(start)
        self.beta, self.acceptance = start.new_ones(()), start.new_zeros(())
        self.time_step = start.new_full((), 0.5)
        self.adapting = start.new_zeros(())
        self.root = torch.eye(start.shape[1], device=start.device)

    def fork(self, rows: Tensor | slice = slice(None)) -> "Chains":
        """Copies of some chains, with the same tuning, that move without disturbing these."""
        copied = copy(self)
        for name in ("position", "value", "_gradient"):
            setattr(copied, name, getattr(self, name)[rows].clone())
        copied.time_step, copied.acceptance = self.time_step.clone(), self.acceptance.clone()
        return copied

    def select(self, rows: Tensor) -> None:
        """Resample: chain i takes the state of chain `rows[i]`."""
        for array in (self.position, self.value, self._gradient):
            array.copy_(array[rows])

    def precondition(self) -> None:
        """Precondition with the mean Hessian, estimated by the covariance of the gradients."""
        gradients = (self.beta * self._gradient).double()
        gradients -= gradients.mean(dim=0)
        # Clip the largest gradients, so that a few chains in stiff regions do not slow the rest.
        norms = gradients.norm(dim=1, keepdim=True)
        gradients *= (norms.quantile(0.9) / norms).nan_to_num(1.0).clamp(max=1)
        curvatures, axes = torch.linalg.eigh(gradients.T @ gradients / len(gradients))
        self.root.copy_((axes * (1 + curvatures.clamp(min=0)).rsqrt()) @ axes.T)

    def step(self) -> None:
        """Propose a move for every chain, and accept or reject it."""
        current = self.position
        # Randomise the step size, because the curvature differs from place to place.
        time = self.time_step * 8 ** (torch.rand_like(current[:, :1]) - 0.5)
        drift, spread = -torch.expm1(-time), (-torch.expm1(-2 * time)).sqrt()
        noise = torch.randn_like(current)
        move = spread * noise - drift * self._force(current, self._gradient)
        proposal = current + move @ self.root
        value, gradient = self._evaluate(proposal)
        noise_back = (drift * self._force(proposal, gradient) - move) / spread
        hastings = (noise.square() - noise_back.square()).sum(dim=1) / 2
        accepted = self._decide(slice(None), proposal, value, gradient, hastings)
        self.acceptance.copy_(accepted.float().mean())
        change = 2 * self.adapting * (self.acceptance - TARGET_ACCEPTANCE)
        self.time_step.mul_(change.exp()).clamp_(max=2.0)

    def jump(self, entries: int) -> None:
        """Offer each chain new first `entries`, from a kernel density estimate of other chains'.

        Such moves cross between modes, and along ridges. One half of the chains moves at a time,
        so the proposal is independent of them.
        """
        for half in (0, 1):
            rows, others = slice(half, None, 2), self.position[1 - half :: 2, :entries]
            # A narrow mode far from the origin needs double precision.
            others, current = others[:: -(-len(others) // KERNELS)].double(), self.position[rows]
            ridge = 1e-14 * torch.eye(entries).to(others)
            root, mean = torch.linalg.cholesky(others.T.cov() + ridge).T, others.mean(dim=0)
            centres, old = ((x - mean) @ root.inverse() for x in (others, current[:, :entries]))
            widths = torch.cdist(centres, centres).kthvalue(NEIGHBOUR).values.clamp(min=1e-4) / 2
            picks = torch.randint(len(centres), (len(current),), device=centres.device)
            new = centres[picks] + widths[picks, None] * torch.randn_like(centres[picks])
            distances = torch.cdist(torch.stack([old, new]), centres[None]) / widths
            back, forth = (-distances.square() / 2 - entries * widths.log()).logsumexp(dim=2)
            proposal = torch.cat([(mean + new @ root).float(), current[:, entries:]], dim=1)
            self._decide(rows, proposal, *self._evaluate(proposal), back - forth)

    def _decide(
        self, rows: slice, proposal: Tensor, value: Tensor, gradient: Tensor, hastings: Tensor
    ) -> Tensor:
        """Which of these chains move, by the Metropolis-Hastings rule."""
        squares = (self.position[rows].square() - proposal.square()).sum(dim=1)
        log_ratio = squares / 2 + self.beta * (self.value[rows] - value) + hastings
        accepted = torch.rand_like(value).log() < log_ratio
        self.value[rows] = value.where(accepted, self.value[rows])
        for array, new in ((self.position, proposal), (self._gradient, gradient)):
            array[rows] = new.where(accepted[:, None], array[rows])
        return accepted

    def _force(self, position: Tensor, gradient: Tensor) -> Tensor:
        return (position + self.beta * gradient) @ self.root

    def _evaluate(self, position: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            position = position.detach().requires_grad_()
            value = self.potential(position)
            (gradient,) = torch.autograd.grad(value.sum(), position)
        return value.detach(), gradient.contiguous()
