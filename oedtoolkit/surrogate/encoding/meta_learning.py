"""Training an implicit neural representation, and choosing its code size."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oedtoolkit.core.geometry.scattered import Scattered
from oedtoolkit.surrogate.devices import seeded
from oedtoolkit.surrogate.domain import Domain
from oedtoolkit.surrogate.encoding.codecs import FieldCodec
from oedtoolkit.surrogate.encoding.error_profile import ErrorProfile
from oedtoolkit.surrogate.encoding.filling import filled
from oedtoolkit.surrogate.encoding.functions import Functions, Scaling
from oedtoolkit.surrogate.held_out import Reconstruction
from oedtoolkit.surrogate.trainer import Trainer

CODE_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
POINTS_PER_STEP = 1536


class Schedule(NamedTuple):
    """A fit's steps, its learning rate, and the Gauss-Newton steps of its inner loop."""

    steps: int
    rate: float
    inner_steps: int


# A pilot's settings learn faster, but a long fit with them sometimes ends far from a good minimum.
FULL, PILOT = Schedule(1000, 3e-3, 5), Schedule(200, 8e-3, 3)
# With no tolerance given, a short pilot fit must meet both limits. They apply to medians, because a
# pilot fits a few extreme functions badly at every code size. A full fit does better.
DEFAULT_ERROR, DEFAULT_UNEXPLAINED = 1e-3, 5e-3


def learn_field(
    name: str,
    training: Scattered,
    held_out: Scattered,
    domain: Domain,
    code_size: int | None,
    tolerance: float | None,
    trainer: Trainer,
) -> tuple[FieldCodec, Tensor, Reconstruction, ErrorProfile]:
    """A codec, the codes of `training` and then of `held_out`, and the held-out errors."""
    scaling = Scaling.of(training)
    functions = Functions.of(filled(training, domain), scaling, trainer.device)

    def suffices(size: int) -> bool:
        pilot = _meta_learn(
            f"{name}, trial of code size {size}", functions, scaling, size, PILOT, trainer
        )
        errors = reconstruction(pilot, held_out[:100])[0]
        if tolerance is not None:
            return errors.mean <= tolerance
        return errors.median <= DEFAULT_ERROR and errors.unexplained <= DEFAULT_UNEXPLAINED

    if code_size is None:
        # Limit the size, so that the points determine a code and the runs its distribution.
        values_each = np.median(training.real.sum(axis=1)) * training.values.shape[2]
        sizes = [
            size for size in CODE_SIZES if size <= max(min(values_each / 2, len(training) / 16), 1)
        ]
        chosen = trainer.once(
            f"{name}, choice",
            lambda: {"index": torch.tensor(bisect_left(sizes[:-1], True, key=suffices))},
        )
        code_size = sizes[int(chosen["index"])]
    codec = _meta_learn(
        f"{name}, code size {code_size}", functions, scaling, code_size, FULL, trainer
    )

    def encoded() -> dict[str, Tensor]:
        codes = [
            codec.standardise(functions),
            codec.encode(filled(held_out, domain), trainer.device),
        ]
        return {"codes": torch.cat(codes), **dict(codec.named_buffers())}

    stored = trainer.once(f"{name}, codes", encoded)
    codes = stored.pop("codes")
    codec.load_state_dict(stored, strict=False)
    return codec, codes, *reconstruction(codec, held_out)


def reconstruction(codec: FieldCodec, field: Scattered) -> tuple[Reconstruction, ErrorProfile]:
    """The errors left after encoding and decoding `field`."""
    codes = codec.encode(field, codec.mean.device)
    decoded = codec.decode(codes, field.points)
    others = codec.decode(codes.roll(1, dims=0), field.points)
    summary = Reconstruction.of(
        codec.code_size, field.values, decoded, others, field.real[..., None]
    )
    values = field.values[field.real]
    return summary, ErrorProfile.of(values, decoded[field.real] - values, codec.scaling)


def _meta_learn(
    task: str,
    functions: Functions,
    scaling: Scaling,
    code_size: int,
    schedule: Schedule,
    trainer: Trainer,
) -> FieldCodec:
    """Meta-learning as in COIN++, with Gauss-Newton inner steps and separate query points."""
    device = trainer.device
    with seeded(device, trainer.seed, task):
        codec = FieldCodec(code_size, **vars(scaling)).to(device)
    siren, typical = codec.siren, int(functions.counts.float().median())
    # Fitting codes to at most half of the points teaches the network to bridge wide gaps.
    support_size = min(codec.points_to_fit, max(round(0.5 * typical), 1))
    query_size = min(max(support_size, 40), typical, 128)
    batch = int(np.clip(POINTS_PER_STEP // support_size, 8, 32))

    def loss() -> Tensor:
        rows = torch.randint(len(functions), (batch, 1), device=device)
        start = torch.randint(2**30, (batch, 1), device=device)
        support = functions.window(rows, start, support_size)
        codes = torch.zeros(batch, code_size, device=device)
        for step in range(1, schedule.inner_steps + 1):
            # Only the last inner step is backpropagated through.
            with torch.set_grad_enabled(step == schedule.inner_steps):
                codes = siren.refine(codes, *support)
        points, values, weights = functions.window(rows, start + support_size, query_size)
        errors = ((siren(points, codes) - values) * weights).square().mean(dim=(1, 2))
        # The root stops one hard function from dominating; the log keeps the gradients' scale.
        return (errors + 1e-10).sqrt().mean().log()

    trainer.fit(task, siren, loss, schedule.steps, schedule.rate)
    return codec
