"""The posterior variance of a forecast, or its average over an unknown, as a criterion.

If c is the covariance between the readings and a quantity, they reduce its variance by cᵀK⁻¹c. For
a weighted sum of variances this is tr(K⁻¹H), where H = Σ w c cᵀ is stored in the same way as G.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import VarianceCriterion
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import Goal, Subject, deviation_label
from oedtoolkit.design.criteria.grams import Grams, GramSum
from oedtoolkit.design.criteria.laplace import GramCriterion

# A mean is refused as unreliable if this fraction of the samples makes up over half of it.
TAIL_FRACTION = 0.05
# The check is skipped for fewer samples than this, where one often dominates by chance.
FEWEST_CHECKED = 8


class DominatedError(InputError):
    """A variance that a few samples dominate, so that other samples would give another value."""


@dataclass(frozen=True, eq=False)
class Target:
    """Something whose variance readings reduce. The first five attributes are as in `Goal`.

    Attributes:
        prior_variance: In each sample, (samples,).
        cross: The cross-covariance term H, for the same samples.
    """

    name: str
    kind: str
    unit: str
    logarithmic: bool
    mean: float | None
    prior_variance: Floats
    cross: Grams

    def times(self, factor: float) -> Self:
        """One whose variance is a multiple of this one's."""
        cross = GramSum([(factor, self.cross)])
        return replace(self, prior_variance=factor * self.prior_variance, cross=cross)


class PosteriorVariance(GramCriterion, VarianceCriterion):
    """Minus the mean over samples of a target's linearised posterior variance."""

    trace_weight = 1.0

    def __init__(
        self, grams: Grams, noise: NoiseModel, target: Target, exact: bool = False
    ) -> None:
        super().__init__(grams, noise, exact)
        self.target, self.cross = target, target.cross.over(noise.groups)
        self.offsets = -target.prior_variance
        self.label = deviation_label(target.name, target.unit, target.logarithmic)

    def goal(self, design: Indices, theta: Floats, given: Indices | None = None) -> Goal:
        given = design[:0] if given is None else given
        whole, target = np.concatenate([given, design]), self.target
        before, after = self.estimate(given, theta), self.estimate(whole, theta)
        nominal = self.values(whole[None], self.noise.nominal)[0]
        subject = Subject(target.name, target.kind, target.unit, target.logarithmic)
        return self._goal(subject, target.mean, (before.value, after, nominal), theta)

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        by_sample = super().sample_values(design, theta)
        self._refuse_if_dominated(-by_sample)
        return by_sample

    def _refuse_if_dominated(self, variances: Floats) -> None:
        few, target = max(1, round(TAIL_FRACTION * len(variances))), self.target
        largest, total = np.sort(variances)[-few:].sum(), variances.sum()
        if len(variances) < FEWEST_CHECKED or total <= 0 or largest <= total / 2:
            return
        if target.kind == "forecast" and not target.logarithmic:
            remedy = "Forecast its logarithm instead, with Forecast(..., log=True)"
        else:
            remedy = "Linearize with more samples, or forecast a quantity with lighter tails"
        raise DominatedError(
            f"the variance of {target.name!r} cannot be trusted: {few} of the {len(variances)} "
            f"samples make up {largest / total:.0%} of it. {remedy}"
        )
