"""Training an implicit neural representation, and choosing its code size."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import FieldCodec
from oedtoolkit.surrogate.encoding.filling import filled
from oedtoolkit.surrogate.encoding.functions import Functions, Scaling
from oedtoolkit.surrogate.trainer import Trainer

CODE_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
STEPS = 6000
PILOT_STEPS = 800
RATE = 3e-3
# Inner steps: the first few only find the neighbourhood, and the rest are differentiated.
PLAIN_STEPS, LEARNED_STEPS = 4, 1
# With no tolerance given, a pilot must meet both of these. They are medians, because a short trial
# misfits a few extreme functions at every code size.
USUAL_ERROR, USUAL_UNEXPLAINED = 5e-4, 5e-3


@dataclass(frozen=True)
class Reconstruction:
    """How well held-out functions are represented, at their own points.

    Attributes:
        code_size: The number of entries in a code.
        median, mean: Of the squared relative error, ‖error‖²/‖function‖².
        unexplained: The median squared error, as a share of the typical variance between functions.
        rms: The root-mean-square error, in the function's units.
    """

    code_size: int
    median: float
    mean: float
    unexplained: float
    rms: float


def learn_field(
    name: str,
    training: Scattered,
    held_out: Scattered,
    domain: Domain,
    code_size: int | None,
    tolerance: float | None,
    trainer: Trainer,
) -> tuple[FieldCodec, Tensor, Reconstruction]:
    """A codec, the codes of `training` and then of `held_out`, and the held-out errors."""
    scaling = Scaling.of(training)
    functions = Functions.of(filled(training, domain), scaling, trainer.device)

    def suffices(size: int) -> bool:
        pilot = _meta_learn(
            f"{name}, trial of code size {size}", functions, scaling, size, PILOT_STEPS, trainer
        )
        pilot.standardise(functions[:200])
        errors = reconstruction(pilot, held_out[:200])
        if tolerance is not None:
            return errors.mean <= tolerance
        return errors.median <= USUAL_ERROR and errors.unexplained <= USUAL_UNEXPLAINED

    if code_size is None:
        # A code must be settled by a function's points, and its law by the runs.
        values_each = np.median(training.real.sum(axis=1)) * training.values.shape[2]
        sizes = [
            size for size in CODE_SIZES if size <= max(min(values_each / 2, len(training) / 16), 1)
        ]
        code_size = sizes[bisect_left(sizes[:-1], True, key=suffices)]
    codec = _meta_learn(
        f"{name}, code size {code_size}", functions, scaling, code_size, STEPS, trainer
    )
    codes = codec.standardise(functions)
    codes = torch.cat([codes, codec.encode(filled(held_out, domain), trainer.device)])
    errors = reconstruction(codec, held_out)
    if tolerance is not None and not errors.mean <= tolerance:
        raise ConvergenceError(
            f"{name} has a held-out squared relative error of {errors.mean:.2g} at code size "
            f"{code_size}, above the tolerance {tolerance:g}: raise the tolerance, the code size "
            "or the effort"
        )
    return codec, codes, errors


def reconstruction(codec: FieldCodec, field: Scattered) -> Reconstruction:
    """The errors left after encoding and decoding `field`."""
    codes = codec.encode(field, codec.mean.device)
    decoded = codec.decode(codes, field.points)
    # Another function's code at the same points differs by twice the variance, on average.
    others = codec.decode(codes.roll(1, dims=0), field.points)
    error, size, apart = (
        np.mean(values**2, axis=(1, 2), where=field.real[..., None])
        for values in (decoded - field.values, field.values, others - field.values)
    )
    relative = error / np.maximum(size, 1e-6 * size.mean() or 1.0)
    return Reconstruction(
        codec.code_size,
        float(np.median(relative)),
        float(relative.mean()),
        float(2 * np.median(error) / (np.median(apart) or 1.0)),
        float(np.sqrt(error.mean())),
    )


def _meta_learn(
    task: str, functions: Functions, scaling: Scaling, code_size: int, steps: int, trainer: Trainer
) -> FieldCodec:
    """As COIN++, with Gauss-Newton inner steps, and an outer loss on points they did not see."""
    device = trainer.device
    with seeded(device, trainer.seed, task):
        codec = FieldCodec(code_size, **vars(scaling)).to(device)
    siren, usual = codec.siren, int(functions.counts.float().median())
    # Seeing only half of the points teaches the network to bridge unusually wide gaps.
    seen = min(codec.points_to_fit, max(round(0.5 * usual), 1))
    judged = min(max(seen, 40), usual, 128)
    batch = int(np.clip(1536 // seen, 8, 32))

    def loss() -> Tensor:
        rows = torch.randint(len(functions), (batch, 1), device=device)
        start = torch.randint(2**30, (batch, 1), device=device)
        support = functions.window(rows, start, seen)
        codes = torch.zeros(batch, code_size, device=device)
        for step in range(PLAIN_STEPS + LEARNED_STEPS):
            with torch.set_grad_enabled(step >= PLAIN_STEPS):
                codes = siren.refine(codes, *support)
        points, values, weights = functions.window(rows, start + seen, judged)
        errors = ((siren(points, codes) - values) * weights).square().mean(dim=(1, 2))
        # The root keeps one hard function from ruling a batch; the log keeps gradients in scale.
        return (errors + 1e-10).sqrt().mean().log()

    trainer.fit(task, siren, loss, steps, RATE)
    return codec
