"""The likelihood of a latent vector, with the Gaussian remainder integrated out."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.observations import Observations
from oedtoolkit.surrogate.couplings.base import Coupling, Readout
from oedtoolkit.surrogate.devices import tensor


class Likelihood:
    """That of observed `values` (m,), whose noise a matrix W whitens: `whitened(v)` is v Wᵀ.

    The surrogate's own error is added to the noise, as independent between readings. Without it,
    precise readings would force the codes to fit what they cannot. Along the right axes the
    remainder's covariance is diagonal too, whatever its spread.
    """

    def __init__(
        self,
        readout: Readout,
        values: Floats,
        whitened: Callable[[Floats], Floats],
        device: torch.device,
    ) -> None:
        noise = whitened(np.eye(len(values)))
        misfit = readout.misfit(values, 1 / np.linalg.norm(noise, axis=1))
        errors = readout.error(values)[:, None] * noise
        # The symmetric root keeps each residual with its own reading.
        excess, axes = np.linalg.eigh(errors.T @ errors)
        whitening = noise @ (axes / np.sqrt(1 + excess.clip(min=0))) @ axes.T
        turn, sizes, normals = np.linalg.svd(whitening.T @ misfit.remainder)
        self._misfit, self._back = misfit.at, tensor(turn.T, device)
        self._whitening = tensor(misfit.units[:, None] * whitening @ turn, device)
        self._sizes = tensor(np.pad(sizes, (0, len(values) - len(sizes))), device)
        self._normals = tensor(normals[: len(sizes)], device)
        self._log_determinant = -2 * float(np.linalg.slogdet(whitening)[1])

    @classmethod
    def of(cls, coupling: Coupling, read: Observations) -> Self:
        """That of readings at what `coupling.sensors` gave."""
        return cls(
            coupling.readings(read.sites), read.values, read.whitening.whitened, coupling.device
        )

    def potential(self, latent: Tensor) -> Tensor:
        """Minus its logarithm, (n,), but for a constant."""
        misfits, sizes = self._turned(latent)
        variances = 1 + sizes.square()
        return (misfits.square() / variances + variances.log()).sum(dim=1) / 2

    def residuals(self, latent: Tensor) -> Tensor:
        """The predicted readings less the observed, whitened, (n, m)."""
        misfits, sizes = self._turned(latent)
        return (misfits * (1 + sizes.square()).rsqrt()) @ self._back

    @torch.no_grad()
    def log_determinant(self, latent: Tensor) -> float:
        """That of the covariance which `residuals` whitens, as a mean over latent vectors."""
        remainder = self._turned(latent)[1].square().log1p().sum(dim=1).mean()
        return self._log_determinant + float(remainder)

    def synthetic(self, truth: Tensor, noise: Tensor) -> Callable[[Tensor], Tensor]:
        """The residuals for the readings of a latent vector (size,), plus whitened noise."""
        own = self._turned(truth[None])[0].detach()

        def residuals(latent: Tensor) -> Tensor:
            misfits, sizes = self._turned(latent)
            return ((misfits - own) * (1 + sizes.square()).rsqrt()) @ self._back - noise

        return residuals

    @torch.no_grad()
    def normals(self, latent: Tensor) -> Tensor:
        """A draw of the remainder's normals, given each latent vector and the readings."""
        informed = len(self._normals)
        misfits, sizes = (each[:, :informed] for each in self._turned(latent))
        # Matheron's rule: correct a draw from the prior by the misfit that it would leave.
        normals = torch.randn(len(latent), self._normals.shape[1], device=latent.device)
        left = misfits + sizes * (normals @ self._normals.T) + torch.randn_like(misfits)
        return normals - (left * sizes / (1 + sizes.square())) @ self._normals

    def _turned(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The whitened misfits, and the remainder's standard deviations, along the same axes."""
        misfits, spread = self._misfit(latent)
        return misfits @ self._whitening, spread * self._sizes
