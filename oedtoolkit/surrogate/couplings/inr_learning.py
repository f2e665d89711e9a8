"""From runs to the paper's coupling."""

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.errors import InputError
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.surrogate.couplings.inr import InrCoupling
from oedtoolkit.surrogate.couplings.recipe import Learned, Recipe
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import Codec, FieldCodec, VectorCodec
from oedtoolkit.surrogate.encoding.meta_learning import learn_field
from oedtoolkit.surrogate.trainer import Trainer

# An energy alone cannot follow a thin manifold, so its codes are blurred so many times as much.
BLUR_FOR_ENERGY = 8


def learn_inr(dataset: Dataset, trained: int, recipe: Recipe, trainer: Trainer) -> Learned:
    """Fit the first `trained` runs, and measure errors on the others."""
    _refuse_unfit(dataset)
    domain, device = Domain(dataset.outline, dataset.margin), trainer.device
    codecs: dict[str, Codec] = {}
    codes, errors, profiles = [], {}, {}
    for name, runs in (dataset.parameters | {"state": dataset.state}).items():
        if isinstance(runs, Scattered):
            size, tolerance = recipe.code_sizes.get(name), recipe.tolerances.get(name)
            codecs[name], own, errors[name], profiles[name] = learn_field(
                name, runs[:trained], runs[trained:], domain, size, tolerance, trainer
            )
        else:
            codecs[name] = vector = VectorCodec.of(runs[:trained])
            own = vector.encode(runs, device)
        with seeded(device, trainer.seed, name, "blur"):
            codes.append(blurred(own, codecs[name], recipe.density))
    state = codecs.pop("state")
    assert isinstance(state, FieldCodec)
    coupling = InrCoupling(codecs, state, domain, profiles["state"]).to(device)
    fall = coupling.density.learn(
        torch.cat(codes, dim=1), trained, recipe.density, recipe.loss, trainer
    )
    return Learned(coupling, errors, fall, ["INR codes"])


def blurred(codes: Tensor, codec: Codec, density: str) -> Tensor:
    """Standardised codes (runs, size), with noise that gives them a density and no more spread."""
    blur = torch.as_tensor(codec.blur).to(codes) * (BLUR_FOR_ENERGY if density == "energy" else 1)
    blur = blur.clamp(max=1)
    return (1 - blur**2).sqrt() * codes + blur * torch.randn_like(codes)


def _refuse_unfit(dataset: Dataset) -> None:
    if dataset.schedule is not None:
        raise InputError(
            "INR codes serve one steady state, and these runs have times or experiments: leave "
            "out the method and the code size"
        )
    vectors = [runs for runs in dataset.parameters.values() if isinstance(runs, np.ndarray)]
    if (entries := sum(runs.shape[1] for runs in vectors)) > len(dataset) / 3:
        raise InputError(
            f"{len(dataset)} runs are too few to learn {entries} parameter entries: simulate at "
            f"least {3 * entries}, or give nodal values as a field, (points, values)"
        )
