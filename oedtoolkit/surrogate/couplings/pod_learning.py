"""From runs to the default coupling."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.surrogate.couplings.instruments import Instruments
from oedtoolkit.surrogate.couplings.pod import PodCoupling
from oedtoolkit.surrogate.couplings.recipe import Learned, Recipe
from oedtoolkit.surrogate.couplings.tables import Tables
from oedtoolkit.surrogate.density.density import Density
from oedtoolkit.surrogate.density.gate import Gate
from oedtoolkit.surrogate.density.switched import density_of
from oedtoolkit.surrogate.density.targets import Size, Targets
from oedtoolkit.surrogate.devices import floats, seeded, tensor
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import FlagCodec, NormalCodec
from oedtoolkit.surrogate.trainer import Trainer

# Longer vectors are treated as fields are.
MOST_INPUTS = 32
# The modes of each on which a network is trained. Its features then serve all the others too.
LEADING = 48
# A regression that may become exact, one that real variation limits, and the map's steps. Steps are
# for 2,000 runs, and grow as the root of their number.
EXACT, NOISY, MAP_STEPS = Size(128, 1200), Size(64, 300), 450
# The code takes in directions of the remainder until they hold this share of it.
HIDDEN_SHARE, MOST_HIDDEN = 0.99, 16
# A smaller remainder than this, as a share of the rms variation, is left to be Gaussian.
NEGLIGIBLE = 0.01


def learn_pod(dataset: Dataset, trained: int, recipe: Recipe, trainer: Trainer) -> Learned:
    """Fit the first `trained` runs, and measure errors on the others."""
    kinds, zones = (dataset.origin.kinds, dataset.origin.zones) if dataset.origin else (None, {})
    if recipe.density in ("energy", "both"):  # Then the unknowns' law is learned with the rest.
        dataset = replace(dataset, origin=None)
    origin, device = dataset.origin, trainer.device
    inputs, codes = _inputs(dataset, trained, trainer)
    tables = Tables(dataset, list(inputs), trained, recipe, trainer)
    outputs = tables.outputs()
    kinds = kinds or {
        n: "field" if isinstance(x, Scattered) else "vector" for n, x in dataset.parameters.items()
    }
    instruments = Instruments(
        dataset.sites.replace(noise=None) if dataset.sites and outputs.readings else None,
        dataset.reads_state,
    )
    domain, names = Domain(dataset.outline, dataset.margin), list(dataset.parameters)
    coupling = PodCoupling(inputs, outputs, names, kinds, zones, instruments, domain).to(device)
    leading = np.concatenate([np.arange(basis.size) < LEADING for basis in outputs.bases])
    columns = torch.from_numpy(np.flatnonzero(leading)).to(device)

    gate = None
    if tables.regimes.any():
        labels = torch.from_numpy(tables.regimes).to(device)
        gate = Gate.learned(codes, coupling.cuts, labels, trained, trainer)
        codes = torch.cat([codes, gate.flags(labels)], dim=1)
    known, flags = coupling.regressors(codes), slice(coupling.input_size, codes.shape[1])
    values = tensor(np.hstack(tables.coefficients), device)
    targets = Targets(values, coupling.members, columns, trained, flags)

    # Where a problem's unknowns are all inputs, the remainder is the network's own error.
    complete = bool(origin and set(origin.kinds) == set(inputs))
    size = _scaled(NOISY if origin and not complete else EXACT, trained)
    first, rest = targets.fitted("given the unknowns", known, size, trainer)
    coupling.stages.append(first)
    means = first.features(known) @ first.head
    left = (means - targets.values)[trained:, outputs.observable].square().sum(dim=1).mean().sqrt()
    complete = complete or bool(inputs and left < NEGLIGIBLE)
    if complete:
        coupling.density = density_of((coupling.input_size, 0), coupling.exact, gate).to(device)
        fall = coupling.density.learn(
            codes, trained, recipe.density, recipe.loss, trainer, MAP_STEPS
        )
    else:
        rest, fall = _learn_hidden(coupling, codes, gate, rest, recipe, trainer, size.steps)
    remainder = rest.values.double()
    covariance = remainder.T @ remainder / len(remainder)
    covariance += torch.diag(1e-6 * covariance.diagonal() + 1e-14)
    coupling.factor = torch.linalg.cholesky(covariance).float()
    predicted = floats(means[trained:]) if complete else None
    regressions = ["a regression on the unknowns", "a regression on what else varies"]
    parts = [
        name
        for name, stage in zip(regressions, coupling.regressions, strict=False)
        if not stage.is_linear
    ]
    return Learned(coupling, tables.errors(outputs, predicted), fall, ["POD modes", *parts])


def _scaled(size: Size, runs: int) -> Size:
    return size._replace(steps=round(size.steps * float(np.clip(runs / 2000, 0.5, 9)) ** 0.5))


def _inputs(dataset: Dataset, trained: int, trainer: Trainer) -> tuple[dict[str, Any], Tensor]:
    """The codecs of the shortest vector unknowns, and their codes (runs, entries)."""
    origin, device = dataset.origin, trainer.device
    vectors = {n: x for n, x in dataset.parameters.items() if isinstance(x, np.ndarray)}
    runs, room = origin.normals if origin else vectors, min(MOST_INPUTS, trained // 8)
    codecs: dict[str, Any] = {}
    codes = [torch.empty(len(dataset), 0, device=device)]
    for name in sorted(runs, key=lambda name: runs[name].shape[1]):
        if (room := room - runs[name].shape[1]) < 0:
            break
        if origin:
            codec, own = NormalCodec(origin.quantiles[name]), tensor(runs[name], device)
            stated, values = dataset.parameters.get(name), codec.decode(own)
            # A quantity may have an unknown's name, and yet be something else.
            if stated is None or (
                isinstance(stated, np.ndarray)
                and stated.shape == values.shape
                and np.allclose(stated, values, 0, 1e-3 * values.std())
            ):
                codecs[name] = codec
                codes.append(own)
        else:
            codecs[name] = vector = FlagCodec.if_needed(runs[name][:trained])
            with seeded(device, trainer.seed, name, "blur"):  # Or a constant entry has no density.
                own = vector.encode(runs[name], device)
                codes.append(own + 1e-4 * torch.randn_like(own))
    return codecs, torch.cat(codes, dim=1)


def _learn_hidden(
    coupling: PodCoupling,
    codes: Tensor,
    gate: Gate | None,
    rest: Targets,
    recipe: Recipe,
    trainer: Trainer,
    steps: int,
) -> tuple[Targets, float]:
    """Add the remainder's leading directions to the code, unless it is just Gaussian."""
    observable = rest.values[:, coupling.outputs.observable]

    def directions() -> dict[str, Tensor]:
        seen = observable[: rest.trained].double()
        if gate:  # Regimes count equally, or what varies in a rare one would seem negligible.
            labels = gate.labels(codes[: rest.trained, coupling.input_size :])
            seen *= (len(seen) / (gate.size + 1) / labels.bincount()).sqrt()[labels, None]
        variances, axes = (x.flip(-1) for x in torch.linalg.eigh(seen.T @ seen / len(seen)))
        enough = 1 + int((variances.cumsum(0) < HIDDEN_SHARE * variances.sum()).sum())
        size = min(enough, MOST_HIDDEN, max(rest.trained // 50, 1))
        return {"axes": (axes * variances.clamp(min=1e-12).rsqrt())[:, :size].float()}

    hidden = observable @ trainer.once("directions", directions)["axes"]
    code = torch.cat([codes, hidden], dim=1)
    sizes = coupling.input_size, hidden.shape[1]
    density = density_of(sizes, coupling.exact, gate).to(code.device)
    fall = density.learn(
        code,
        rest.trained,
        recipe.density,
        recipe.loss,
        trainer,
        max(steps, _scaled(Size(0, MAP_STEPS), rest.trained).steps),
    )
    known = coupling.regressors(code)
    stage, left = rest.fitted("given the code", known, _scaled(NOISY, rest.trained), trainer)
    bent = any(basis.bend.max() == 1 for basis in coupling.outputs.bases[:2])
    if stage.is_linear and not (gate or density.parts or bent):
        # Chains need something to move, so with no inputs one direction stays.
        size = int(not coupling.input_size)
        density = Density((coupling.input_size, size), coupling.exact).to(code.device)
        stage, left = rest.fitted("linear", known[:, : density.size], None, trainer)
    coupling.density = density
    coupling.stages.append(stage)
    return left, fall
