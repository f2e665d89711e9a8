"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024).

Small networks fitted to high accuracy are ill-conditioned, and Adam alone stalls on them.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

BETA1 = 0.95
BETA2 = 0.99


class Soap(nn.Module):
    """The optimiser. Its state is buffers, so `state_dict` checkpoints it.

    `step` works in place and never synchronises with the CPU, so a CUDA graph can capture it.
    `refresh` cannot, and is called every few steps.

    Args:
        weights: The last two axes of each are a matrix; any earlier axes are batch axes.
    """

    rate: Tensor
    count: Tensor

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self.weights = list(weights)
        self.moments = [_Moments(weight) for weight in self.weights]
        self.stored = nn.ModuleList(self.moments)
        self.register_buffer("rate", self.weights[0].new_zeros(()))
        self.register_buffer("count", self.weights[0].new_zeros(()))

    def step(self, loss: Tensor) -> None:
        """Descend `loss` at the learning rate in `rate`."""
        gradients = torch.autograd.grad(loss, self.weights)
        with torch.no_grad():
            self.count += 1
            rate = self.rate * (1 - BETA2**self.count).sqrt() / (1 - BETA1**self.count)
            for weight, moments, gradient in zip(
                self.weights, self.moments, gradients, strict=True
            ):
                weight.addcmul_(moments(gradient).view_as(weight), rate, value=-1)

    def refresh(self) -> None:
        """Update each eigenbasis by one step of QR (orthogonal) iteration."""
        for moments in self.moments:
            moments.refresh()


class _Moments(nn.Module):
    """One weight's running averages; a call takes in a gradient and gives the direction."""

    mean: Tensor
    square: Tensor
    rows: Tensor
    columns: Tensor
    left: Tensor
    right: Tensor

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        zeros = torch.zeros_like(torch.atleast_2d(weight))
        self.register_buffer("mean", zeros)
        self.register_buffer("square", zeros.clone())
        for product, basis, side in (("rows", "left", zeros), ("columns", "right", zeros.mT)):
            self.register_buffer(product, side @ side.mT)
            eye = torch.eye(side.shape[-2], device=weight.device)
            self.register_buffer(basis, eye + side @ side.mT)

    def forward(self, gradient: Tensor) -> Tensor:
        gradient = gradient.reshape_as(self.mean)
        self.mean.lerp_(gradient, 1 - BETA1)
        self.rows.lerp_(gradient @ gradient.mT, 1 - BETA2)
        self.columns.lerp_(gradient.mT @ gradient, 1 - BETA2)
        self.square.lerp_((self.left.mT @ gradient @ self.right).square_(), 1 - BETA2)
        direction = (self.left.mT @ self.mean @ self.right).div_(self.square.sqrt().add_(1e-15))
        return self.left @ direction.clamp_(-1, 1) @ self.right.mT

    def refresh(self) -> None:
        for product, basis, axis in ((self.rows, self.left, -2), (self.columns, self.right, -1)):
            iterated = product @ basis
            eigenvalues = (basis * iterated).sum(dim=-2)
            order = eigenvalues.argsort(dim=-1, descending=True)
            self.square.copy_(self.square.take_along_dim(order.unsqueeze(-3 - axis), axis))
            # A small shift keeps the basis stable in directions where all gradients were zero.
            iterated += basis * (1e-7 * eigenvalues.amax(dim=-1)[..., None, None] + 1e-30)
            basis.copy_(torch.linalg.qr(iterated.take_along_dim(order.unsqueeze(-2), -1))[0])
