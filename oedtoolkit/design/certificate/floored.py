"""Relaxations from factors under the noise floor. Their cost is linear in the number of sites.

Each bounds what new sensors add to the fixed ones, in some of the samples. The floor raises the
worth of the fixed readings too, so each bounds the total and takes off their true worth.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.design.certificate import matrices
from oedtoolkit.design.certificate.cases import Setting
from oedtoolkit.design.certificate.cuts import Cut
from oedtoolkit.design.certificate.matrices import energies, log_det_of_root, round_off, times
from oedtoolkit.design.certificate.relaxations import (
    Builder,
    Gain,
    GainDifference,
    Reduction,
    Relaxation,
    affordable_rank,
    posterior_root,
    regression,
)
from oedtoolkit.design.criteria.grams import Grams

# Factors are truncated where that costs a site this share of the best site's gain; or for a
# variance, this share of the noise and of the prior variance. The bound is charged for it.
GAIN_TOLERANCE, VARIANCE_TOLERANCE = 3e-4, 1e-5
# Relaxations that suffer more from losing directions than from losing steps get this much more
# work for a cut.
SLACK = 4


def builders(setting: Setting, work: float) -> list[Builder]:
    """Those that suit a setting, given the `work` that one sample's cut should take."""
    if setting.case.target:
        return [partial(_reduction, setting, SLACK * work)]
    gain = partial(_gain, setting, work)
    # The gain about everything bounds a gain with nuisances too.
    return [partial(_difference, setting, SLACK * work), gain] if setting.case.nuisance else [gain]


def _gain(setting: Setting, work: float, samples: slice) -> Relaxation:
    factors, tails = _factors(setting, setting.case.grams, samples, _gain_tolerance)
    factors, linear = _given_fixed(setting, factors, tails)
    linear = linear.raised(-_fixed_gain(setting, setting.case.grams, samples))
    return Gain(factors, linear, setting.count, setting.readings, work)


def _difference(setting: Setting, work: float, samples: slice) -> Relaxation:
    case, fixed = setting.case, setting.fixed
    assert case.nuisance and case.wanted
    wanted, tails = _factors(setting, case.wanted, samples, _gain_tolerance, work)
    # A smaller nuisance blurs less, so what truncation takes from it needs no charge.
    part, _ = _factors(setting, case.nuisance, samples, _gain_tolerance, work)
    whole, linear = _given_fixed(setting, np.concatenate([wanted, part], axis=3), tails)
    root = posterior_root(part[:, :fixed])
    known = _fixed_gain(setting, case.grams, samples) - _fixed_gain(setting, case.nuisance, samples)
    linear = linear.raised(-log_det_of_root(root) / 2 - known)
    return GainDifference(whole, times(part[:, fixed:], root.mT), linear)


def _reduction(setting: Setting, work: float, samples: slice) -> Relaxation:
    grams, target, fixed = setting.case.grams, setting.case.target, setting.fixed
    assert target
    prior = float(target.prior_variance[samples].mean())
    # Less signal that is not the goal's blurs less, so G's truncation needs no charge.
    factors, _ = _factors(setting, grams, samples, lambda _: VARIANCE_TOLERANCE, work)
    cross, tails = _factors(
        setting, target.cross, samples, lambda top: VARIANCE_TOLERANCE * min(top, prior), work
    )
    charges = tails.sum(axis=2).mean(axis=0)
    constant = charges[:fixed].sum() + prior * round_off(factors)
    if fixed:
        root, coefficients = regression(factors[:, :fixed], cross[:, :fixed], 1.0)
        cross -= times(factors, coefficients)
        factors = times(factors, root.mT)
        constant += ((coefficients**2).sum() + (cross[:, :fixed] ** 2).sum()) / len(cross)
        total, explained = (
            matrices.dense(each, setting.slots[:fixed], samples) for each in (grams, target.cross)
        )
        known = np.linalg.solve(total + setting.fixed_covariance, explained)
        constant -= known.trace(axis1=1, axis2=2).mean()
    return Reduction(factors[:, fixed:], cross[:, fixed:], Cut(constant, charges[fixed:]))


def _factors(
    setting: Setting,
    grams: Grams,
    samples: slice,
    tolerance: Callable[[float], float],
    work: float = np.inf,
) -> tuple[Floats, Floats]:
    """Whitened factors, and the variance that truncation took from each reading.

    Args:
        tolerance: The most to take from a group, given the variance of the strongest one.
        work: That of one sample's cut, for which more may be taken.
    """
    parts = []
    for sample in range(grams.samples)[samples]:
        factor = setting.floor.whitened(matrices.factor(grams, setting.slots, sample))
        parts.append(matrices.truncated(factor, tolerance(energies(factor).sum(axis=1).max())))
    factors, tails = zip(*parts, strict=True)
    whole = matrices.side_by_side(factors)
    strong, weak = matrices.leading(whole, affordable_rank(whole, work))
    return strong, np.array(tails) + weak


def _gain_tolerance(strongest: float) -> float:
    return GAIN_TOLERANCE * float(np.log1p(strongest))


def _given_fixed(setting: Setting, factors: Floats, tails: Floats) -> tuple[Floats, Cut]:
    """The open sites' factors given the fixed ones; and those ones' gain, with all the charges."""
    fixed, charges = setting.fixed, tails.sum(axis=2).mean(axis=0) / 2 + setting.case.tolerance
    constant = charges[:fixed].sum() + round_off(factors)
    if fixed:
        root = posterior_root(factors[:, :fixed])
        factors, constant = times(factors[:, fixed:], root.mT), constant + log_det_of_root(root) / 2
    return factors, Cut(constant, charges[fixed:])


def _fixed_gain(setting: Setting, grams: Grams, samples: slice) -> float:
    if not setting.fixed:
        return 0.0
    noise = setting.fixed_covariance
    total = matrices.dense(grams, setting.slots[: setting.fixed], samples) + noise
    return float(np.linalg.slogdet(total)[1].mean() - np.linalg.slogdet(noise)[1]) / 2
