"""A few hundred members as one Gaussian, whose correlations are shrunk towards zero.

Among many candidates, some are correlated with a forecast by chance alone. Every correlation is
therefore multiplied by 1 − λ, which makes the estimate of a forecast a ridge regression.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.linalg import solve_triangular

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.groups import Groups
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.criteria.factorised import explain_singular
from oedtoolkit.design.criteria.grams import DiagonalGrams, FactoredGrams, GramSum
from oedtoolkit.design.criteria.laplace import GramCriterion, LaplaceEIG
from oedtoolkit.design.criteria.variances import PosteriorVariance, Target

# The values of λ that are tried, the one that chooses the trial designs, and the number of those.
SHRINKAGES = (0.0, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
PILOT, FOLDS = 0.003, 5
# A trial design has at most this many new sensors, and is chosen beside this many installed ones.
MOST_TRIED, MOST_BESIDE = 64, 128
# The chance that any of some Gaussian readings is taken for another kind.
FALSE_ALARM = 1e-3

type Covariance = Any
"""Dense, or else sparse and diagonal."""


@dataclass(frozen=True, eq=False)
class Shrunk:
    """The Gaussian of some members.

    Attributes:
        readings: With no noise, (members, readings).
        values: Quantities whose variances sum to a goal's, (members, ·); none for the gain.
        shrinkage: λ.
    """

    readings: Floats
    values: Floats
    shrinkage: float = 0.0

    def criterion(self, noise: NoiseModel) -> GramCriterion:
        """The gain, or minus the variance of the values, if this Gaussian were the truth."""
        groups, kept = Groups(noise.sites), 1 - self.shrinkage
        readings, values = _factor(self.readings), _factor(self.values)
        correlated = FactoredGrams(groups, readings[None])
        own = DiagonalGrams(groups, (readings**2).sum(axis=1)[None])
        grams = GramSum([(kept, correlated), (self.shrinkage, own)])
        if not values.size:
            return LaplaceEIG(grams, noise)
        cross = FactoredGrams(groups, (kept * readings @ values.T)[None])
        before = np.array([np.vdot(values, values)])
        return PosteriorVariance(grams, noise, Target("", "", "", False, None, before, cross))

    def losses(self, others: "Shrunk", rows: Indices, noise: Covariance) -> Floats:
        """How badly it predicts each of some other members, from noisy readings of some rows.

        That is the squared error in the values. For the gain, it is minus the log-density of the
        readings, less the entropy of their noise. Either is a mean over the noise, whose
        covariance is `noise`, and its expectation is no less than the true variance or gain.
        """
        own, kept = self.readings[:, rows], np.sqrt(1 - self.shrinkage)
        factor, offsets = _factor(own), others.readings[:, rows] - own.mean(axis=0)
        # Once the noise and the shrunk part are white, the rest has no more axes than members.
        white = whitener(noise + sparse.diags_array(self.shrinkage * (factor**2).sum(axis=1)))
        axes, sizes, mixtures = np.linalg.svd(kept * (white @ factor), full_matrices=False)
        if self.values.size:
            along = (sizes / (1 + sizes**2))[:, None] * (kept * mixtures @ _factor(self.values).T)
            slopes = white.T @ (axes @ along)
            errors = others.values - self.values.mean(axis=0) - offsets @ slopes
            return (errors**2).sum(axis=1) + np.vdot(slopes, noise @ slopes)
        offsets, tests, left = offsets @ white.T, white.T @ axes, 1 / (1 + sizes**2)
        along = offsets @ axes
        squares = ((offsets - along @ axes.T) ** 2).sum(axis=1) + along**2 @ left
        of_noise = ((white @ noise) * white).sum() - np.vdot(tests * (1 - left), noise @ tests)
        logs = 2 * np.log(whitener(noise).diagonal() / white.diagonal()).sum() - np.log(left).sum()
        return (logs + squares + of_noise - len(rows)) / 2

    def tuned(self, noise: NoiseModel, installed: Indices, count: int) -> "Shrunk":
        """With the λ that best predicts members from designs that were chosen without them."""
        fold, losses = np.arange(len(self.readings)) % FOLDS, np.zeros(len(SHRINKAGES))
        beside = np.random.default_rng(0).permutation(installed)[:MOST_BESIDE]
        for number in range(FOLDS):
            fitted, tried = self.part(fold != number), self.part(fold == number)
            pilot = replace(fitted, shrinkage=PILOT).criterion(noise)
            design = _greedy(pilot, beside, min(count, MOST_TRIED))
            rows, covariance = read_by(noise, np.union1d(design, installed), noise.nominal)
            for place, shrinkage in enumerate(SHRINKAGES):
                trial = replace(fitted, shrinkage=shrinkage)
                losses[place] += trial.losses(tried, rows, covariance).sum()
        return replace(self, shrinkage=SHRINKAGES[losses.argmin()])

    def evened(self, std: Floats) -> "Shrunk":
        """With each reading scaled down until a Gaussian one would tell as much as it does.

        Two modes or a long tail give a large variance, but little information. `std` is the σ of
        each reading's noise.
        """
        noisy = self.readings / std + np.random.default_rng(0).standard_normal(self.readings.shape)
        odd, scales = ~look_gaussian(noisy), np.ones(len(std))
        if odd.any():
            powers = np.exp(2 * scipy.stats.differential_entropy(noisy[:, odd])) / (
                2 * np.pi * np.e
            )
            signals = (self.readings[:, odd] / std[odd]).var(axis=0).clip(1e-300)
            scales[odd] = np.sqrt((powers - 1).clip(0, signals) / signals)
        return replace(self, readings=self.readings * scales)

    def part(self, members: np.ndarray) -> "Shrunk":
        """Some of the members."""
        return replace(self, readings=self.readings[members], values=self.values[members])


def look_gaussian(table: Floats) -> np.ndarray:
    """Which of its columns do, by their skewness and kurtosis."""
    return scipy.stats.normaltest(table).pvalue > FALSE_ALARM / table.shape[1]


def read_by(noise: NoiseModel, design: Indices, theta: Floats) -> tuple[Indices, Covariance]:
    """A design's reading numbers, and the covariance of their noise."""
    slots = noise.groups.slots_of(design)
    rows, real = slots[slots >= 0], slots >= 0
    if noise.independent:
        return rows, sparse.diags_array(noise.reading_std(theta)[rows] ** 2)
    return rows, noise.covariance(design, theta)[np.ix_(real, real)]


def whitener(covariance: Covariance) -> Covariance:
    """The inverse of its Cholesky factor."""
    if sparse.issparse(covariance):
        return sparse.diags_array(covariance.diagonal() ** -0.5)
    with explain_singular():
        return solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True)


def _factor(table: Floats) -> Floats:
    """F, for which F Fᵀ is the sample covariance of a table's columns."""
    return np.ascontiguousarray((table - table.mean(axis=0)).T) / np.sqrt(len(table) - 1)


def _greedy(criterion: GramCriterion, design: Indices, count: int) -> Indices:
    extensions = criterion.extender(criterion.noise.nominal)
    for _ in range(min(count, len(criterion.noise.sites) - len(design))):
        design = np.append(design, extensions(design, ()).argmax())
    return design
