"""Unknowns that act through a step, which derivatives cannot see."""

from contextlib import suppress
from functools import cache

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import NO_VALUE, listing
from oedtoolkit.core.model import Model
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.restricted import Restricted
from oedtoolkit.parallel.collectives import summed

# Each unknown is followed this many standard deviations each way, in ever more pieces.
REACH, PIECES = 2.5, (8, 16, 32)
# Slopes must account for all but this share of the outputs' change.
UNEXPLAINED = 0.05
READINGS = "the readings"


def stepped_unknowns(model: Model) -> dict[str, list[str]]:
    """For `READINGS` and each forecast that jumps, the unknowns that make it. Collective.

    A condition in the forms is only a suspicion, since its branches may meet. So the slopes are
    integrated along a line. What they miss of a smooth or kinked output falls with the square of
    the pieces' length, and what they miss of a step stays.
    """
    found: dict[str, list[str]] = {}
    for name in model.prior.kinds if model.switches else ():
        with suppress(*NO_VALUE):  # A PDE that fails along the line is reported by the real work.
            for output in _jumping(model, name):
                found.setdefault(output, []).append(name)
    return found


def describe_steps(steps: dict[str, list[str]]) -> str:
    """What `stepped_unknowns` found, as part of a sentence."""
    names = dict.fromkeys(name for each in steps.values() for name in each)
    verb = "acts" if len(names) == 1 else "act"
    outputs = " and ".join(steps)
    return f"{listing(names)} {verb} on {outputs} through a step, which derivatives cannot see"


def _jumping(model: Model, name: str) -> list[str]:
    prior, noise = model.prior, NoiseModel(model.sites)
    std, outputs = noise.reading_std(noise.nominal), [READINGS, *model.forecasts]
    offset, direction = prior.deviations([Key(0, Stream.CHECK, n) for n in range(2)])
    mask = Restricted(prior, [name], prior.mean).mask
    start = prior.mean + np.where(mask, 0.01, 0.3) * offset
    direction = mask * (np.sign(direction) if name in prior.vectors else direction)

    @cache
    def along(distance: float) -> Floats:
        """The outputs and their slopes, (2, readings + forecasts)."""
        point = model.at(start + distance * direction)
        slopes = summed(prior.comm, point.forecast_gradients() @ direction)
        readings = np.array([point.readings, point.jacobian(direction)]) / std
        return np.hstack([readings, [point.forecasts(), slopes]])

    def by_output(changes: Floats) -> Floats:
        totals = np.abs(changes).sum(axis=0)
        return np.append(totals[: len(std)].sum(), totals[len(std) :])

    suspect, before = np.ones(len(outputs), dtype=bool), np.zeros(len(outputs))
    for pieces in PIECES:
        values, slopes = np.stack([along(x) for x in np.linspace(-REACH, REACH, pieces + 1)], 1)
        changes = np.diff(values, axis=0)
        missed = by_output(changes - (slopes[1:] + slopes[:-1]) * REACH / pieces)
        floor = np.maximum(UNEXPLAINED * by_output(changes), 1e-7 * by_output(values))
        suspect &= missed > floor
        stays, before = missed > before / 2, missed
        if not suspect.any():
            break
    return [output for output, jumps in zip(outputs, suspect & stays, strict=True) if jumps]
