"""Draws of the joint law, or of the state given the unknowns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.errors import InputError, listing
from oedtoolkit.surrogate.couplings.base import Coupling
from oedtoolkit.surrogate.density.tempering import equilibrate
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.sampling.likelihood import Likelihood
from oedtoolkit.surrogate.sampling.samples import Samples

# A given parameter this many standard deviations out was not among the simulated ones.
FARTHEST = 8.0
# A given field is matched to this share of its prior's standard deviation.
MATCHED = 0.01
OUTSIDE = "the given parameter is outside the range that was simulated"


def conditional_samples(
    coupling: Coupling, count: int, seed: int, given: Mapping[str, Any] | None
) -> Samples:
    """By Langevin chains on the latent entries that are left free."""
    density, device = coupling.density, coupling.device
    with seeded(device, "sample", seed):
        fixed, likelihood = _conditions(coupling, given)
        free = fixed.isnan().nonzero()[:, 0]

        def whole(own: Tensor) -> Tensor:
            return fixed.expand(len(own), -1).index_copy(1, free, own[:, : len(free)])

        def potential(own: Tensor) -> Tensor:
            latent = whole(own)
            return density.potential(latent) + (likelihood.potential(latent) if likelihood else 0)

        chains, diagnostics = equilibrate(potential, max(len(free), 1), count, device)
        latent = whole(chains.position[torch.randperm(diagnostics.chains, device=device)[:count]])
        if likelihood and likelihood.residuals(latent).square().mean() > FARTHEST**2:
            raise InputError(OUTSIDE)
        normals = likelihood.normals(latent) if likelihood else None
        return Samples(coupling, coupling.codes(latent, normals), diagnostics)


def _conditions(
    coupling: Coupling, given: Mapping[str, Any] | None
) -> tuple[Tensor, Likelihood | None]:
    """The latent entries that are fixed, with NaN for the others; and any further condition."""
    density = coupling.density
    if given is None:
        return torch.full((density.size,), torch.nan, device=coupling.device), None
    if not isinstance(given, Mapping) or set(given) != set(coupling.shapes):
        raise InputError(f"give a value for each unknown, by name: {listing(coupling.shapes)}")
    fixed, readout, values = coupling.fixing(given)
    if (fixed.abs() > FARTHEST).any():
        raise InputError(OUTSIDE)
    if readout is None:
        return fixed, None
    spread = readout.values(coupling.codes(density.draw(256))).std(axis=0)
    std = MATCHED * np.maximum(spread, 0.01 * np.median(spread) + 1e-300)
    return fixed, Likelihood(readout, values, lambda each: each / std, coupling.device)
