"""A shift-modulated SIREN: a family of functions, one for each code."""

import math

import torch
from torch import Tensor, nn

LAYERS = 3
FIRST_FREQUENCY = 4.0
# Keeps the normal equations solvable once the misfit is down to single-precision round-off.
LEAST_RIDGE = 1e-9


class Siren(nn.Module):
    """Layers sin(Wh + b + Mz), in which only the shifts Mz differ between functions.

    Points are (functions, P, dim) in [−1, 1], or (1, P, dim) if shared. Codes are
    (functions, code_size), and values are (functions, P, components).
    """

    def __init__(self, dim: int, components: int, code_size: int) -> None:
        super().__init__()
        self.code_size = code_size
        self.width = width = 64 if code_size <= 24 else 128
        self.first = nn.Parameter(_uniform(dim, width))
        self.hidden = nn.Parameter(_uniform(LAYERS - 1, width, width) * math.sqrt(6 / width))
        self.bias = nn.Parameter(torch.cat([3 * _uniform(width), _uniform((LAYERS - 1) * width)]))
        self.modulation = nn.Parameter(
            torch.randn(code_size, LAYERS * width) * 0.3 / code_size**0.5
        )
        self.last = nn.Parameter(_uniform(width, components) * 0.5 / math.sqrt(width))
        self.last_bias = nn.Parameter(torch.zeros(components))

    def forward(self, points: Tensor, codes: Tensor) -> Tensor:
        return self._run(points, codes)[0]

    def linearize(self, points: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        """The values, and their Jacobian in the code, (functions, P, components, code_size)."""
        values, phases = self._run(points, codes)
        modulations = self.modulation.split(self.width, dim=1)
        slope = phases[-1].cos()[:, :, None] * self.last.T
        jacobian = slope @ modulations[-1].T
        for layer in reversed(range(LAYERS - 1)):
            slope = (slope @ self.hidden[layer].T) * phases[layer].cos()[:, :, None]
            jacobian = jacobian + slope @ modulations[layer].T
        return values, jacobian

    def refine(self, codes: Tensor, points: Tensor, values: Tensor, weights: Tensor) -> Tensor:
        """One damped Gauss-Newton step towards the codes that fit weighted values.

        The Levenberg-Marquardt damping and a ridge penalty both equal the mean squared misfit. So
        steps are short while the fit is poor, and entries that the data do not fix stay near zero.
        """
        fitted, jacobian = self.linearize(points, codes)
        misfit = ((values - fitted) * weights).flatten(1)[..., None].double()
        jacobian = (jacobian * weights[..., None]).flatten(1, 2).double()
        ridge = misfit.detach().square().mean(dim=1, keepdim=True) + LEAST_RIDGE
        identity = torch.eye(self.code_size, device=codes.device)
        # Unlike `solve`, these never synchronise with the CPU, so a CUDA graph can capture them.
        factor = torch.linalg.cholesky_ex(jacobian.mT @ jacobian + 2 * ridge * identity).L
        descent = jacobian.mT @ misfit - ridge * codes[..., None]
        half = torch.linalg.solve_triangular(factor, descent, upper=False)
        return codes + torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0].float()

    def _run(self, points: Tensor, codes: Tensor) -> tuple[Tensor, list[Tensor]]:
        shifts = torch.addmm(self.bias, codes, self.modulation)[:, None].split(self.width, dim=2)
        phases = [points @ (FIRST_FREQUENCY * self.first) + shifts[0]]
        for weight, shift in zip(self.hidden, shifts[1:], strict=True):
            phases.append((phases[-1].sin() @ weight).add_(shift))
        return phases[-1].sin() @ self.last + self.last_bias, phases


def _uniform(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1
