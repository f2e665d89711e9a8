"""Relaxations from the joint covariance of all the readings. Their cost is cubic in the number.

Each bounds what new sensors add to the fixed ones, in some of the samples. Given the fixed
readings, A = G + Γ is the covariance of the others, and B is that of their noise and any nuisances.
A design gains ½ (log det A − log det B), over its own rows and columns.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.design.certificate import matrices
from oedtoolkit.design.certificate.cases import Setting
from oedtoolkit.design.certificate.cuts import Cut
from oedtoolkit.design.certificate.matrices import block_floor, scaled
from oedtoolkit.design.certificate.noise_floor import correlated_in_space
from oedtoolkit.design.certificate.relaxations import (
    Builder,
    Gain,
    GainDifference,
    Reduction,
    Relaxation,
)
from oedtoolkit.design.criteria.grams import Grams


class Conditional(NamedTuple):
    """The noisy readings of the open sites, given the fixed ones, in a stack of samples.

    Attributes:
        coefficients: Of their regression on the fixed readings.
        std: Before conditioning, (stack, sites, 1, w). Round-off is in proportion to it.
    """

    covariance: Floats
    coefficients: Floats
    std: Floats

    def round_off(self, roots: Floats) -> float:
        return matrices.round_off(roots * self.std)


def builders(setting: Setting, weights: Floats) -> list[Builder]:
    """Those that suit a setting, given weights (open sites,) that tell which sites look good."""
    if setting.case.target:
        return [partial(_reduction, setting)]
    gain = partial(_gain, setting, np.argsort(-weights, kind="stable"))
    return [*[partial(_difference, setting)] * correlated_in_space(setting.noise), gain]


def _gain(setting: Setting, order: Indices, samples: slice) -> Relaxation:
    """With a floor D under A, log det A is log det D, which is linear, plus a `Gain`."""
    total, width = _given_fixed(setting, setting.case.grams, samples), setting.slots.shape[1]
    blur = _given_fixed(setting, setting.case.nuisance, samples).covariance
    roots = block_floor(total.covariance, width)
    slopes = -np.log(roots.diagonal(axis1=2, axis2=3)).sum(axis=2).mean(axis=0)
    # By the chain rule, log det B is no less than if each site were given all those before it.
    rows = (order[:, None] * width + np.arange(width)).ravel()
    chain = np.linalg.cholesky(blur[:, rows[:, None], rows]).diagonal(axis1=1, axis2=2)
    slopes[order] -= np.log(chain).mean(axis=0).reshape(-1, width).sum(axis=1)
    factors = _above_floor(scaled(total.covariance, roots), width)
    return Gain(factors, Cut(total.round_off(roots), slopes), setting.count, setting.count * width)


def _difference(setting: Setting, samples: slice) -> Relaxation:
    """With a floor D under B, the rest of B is a nuisance signal."""
    total, width = _given_fixed(setting, setting.case.grams, samples), setting.slots.shape[1]
    blur = _given_fixed(setting, setting.case.nuisance, samples).covariance
    roots = block_floor(blur, width)
    whole, part = scaled(total.covariance, roots), scaled(blur, roots)
    # Concavity needs A ⪰ B, which truncation or round-off in the study may have spoilt.
    whole -= np.linalg.eigvalsh(whole - part)[:, :1, None].clip(max=0.0) * np.eye(whole.shape[1])
    linear = Cut(total.round_off(roots), np.zeros(len(setting.open)))
    return GainDifference(_above_floor(whole, width), _above_floor(part, width), linear)


def _reduction(setting: Setting, samples: slice) -> Relaxation:
    """With a floor under A, which may be well above the noise."""
    target, fixed, width = setting.case.target, setting.fixed, setting.slots.shape[1]
    assert target
    total = _given_fixed(setting, setting.case.grams, samples)
    roots, numbers = block_floor(total.covariance, width), range(target.cross.samples)[samples]
    cross = matrices.side_by_side(
        [matrices.factor(target.cross, setting.slots, n) for n in numbers]
    )
    known = total.coefficients @ matrices.stacked(cross[:, :fixed])
    cross = roots @ (cross[:, fixed:] - known.reshape(cross[:, fixed:].shape))
    allowance = target.prior_variance[samples].mean() * total.round_off(roots)
    factors = _above_floor(scaled(total.covariance, roots), width)
    return Reduction(factors, cross, Cut(allowance, np.zeros(len(setting.open))))


def _given_fixed(setting: Setting, signal: Grams | None, samples: slice) -> Conditional:
    total, old = setting.covariance[None], setting.slots[: setting.fixed].size
    if signal:
        total = total + matrices.dense(signal, setting.slots, samples)
    coefficients = np.linalg.solve(total[:, :old, :old], total[:, :old, old:]).mT
    variances = total.diagonal(axis1=1, axis2=2)[:, old:]
    return Conditional(
        total[:, old:, old:] - coefficients @ total[:, :old, old:],
        coefficients,
        np.sqrt(abs(variances)).reshape(len(total), len(setting.open), 1, -1),
    )


def _above_floor(covariances: Floats, width: int) -> Floats:
    """F with I + F Fᵀ equal to each scaled covariance. That it exists proves the floor."""
    stack, size, _ = covariances.shape
    return np.linalg.cholesky(covariances - np.eye(size)).reshape(stack, -1, width, size)
