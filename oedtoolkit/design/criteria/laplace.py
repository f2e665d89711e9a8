"""Criteria from each sample's generalised eigenvalues, G v = λ Γ v, restricted to a design.

They are written with determinants and traces of K = G + Γ, which stay smooth where eigenvalues
repeat: Σ log(1 + λ) = log det K − log det Γ, and Σ λ/(1 + λ) = tr(K⁻¹G).
"""

from abc import abstractmethod
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate, Extender, less
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import LABELS
from oedtoolkit.design.criteria.compression import compressed
from oedtoolkit.design.criteria.factorised import Factorised, Formula, explain_singular
from oedtoolkit.design.criteria.grams import Grams
from oedtoolkit.design.criteria.schur import Covariances, Schur, Walk

# Designs are evaluated in batches of at most this many floats, to stay in the CPU cache.
BATCH_FLOATS = 2**18


class SampleMean(Criterion):
    """A mean over a study's samples.

    Attributes:
        exact: Whether every draw would give the same, so that one sample has no error.
    """

    cheap, exact = True, False

    @abstractmethod
    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        """Each sample's value of one design, (samples,); raises if they cannot be trusted."""

    @abstractmethod
    def extender(self, theta: Floats) -> Extender: ...

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        return self.extender(theta)(base, ())

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        by_sample = self.sample_values(design, theta)
        spread = by_sample.std(ddof=1) if len(by_sample) > 1 else 0.0 if self.exact else np.nan
        return Estimate(float(by_sample.mean()), float(spread / np.sqrt(len(by_sample))))


class GramCriterion(SampleMean, Formula):
    """The mean over samples of a `Formula`."""

    def __init__(self, grams: Grams, noise: NoiseModel, exact: bool = False) -> None:
        self.grams, self.noise, self.exact = grams.over(noise.groups), noise, exact
        self.matrices = grams.samples

    def under(self, noise: NoiseModel) -> Self:
        other = super().under(noise)
        other.grams = self.grams.over(noise.groups)
        other.cross = self.cross and self.cross.over(noise.groups)
        return other

    def compression(self, fineness: float = 1.0) -> NoiseModel:
        return compressed(self.grams, self.noise, fineness)

    def values(self, designs: Indices, theta: Floats) -> Floats:
        step = max(1, BATCH_FLOATS // self.grams.floats_per_design(max(1, designs.shape[1])))
        values = np.empty(len(designs))
        for start in range(0, len(designs), step):
            batch = slice(start, start + step)
            values[batch] = Factorised(self, designs[batch], theta).values.mean(axis=1)
        return values

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        factorised = Factorised(self, design[None], theta)
        gradient = self.noise.gradient(design, theta, factorised.sensitivity(), factorised.noise[0])
        return float(factorised.values.mean()), gradient

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        factorised = Factorised(self, design[None], theta)
        if design.size:
            self.grams.check_truncation(design, factorised.root[0])
        return factorised.values[0]

    def removals(self, design: Indices, theta: Floats) -> Floats:
        factorised = Factorised(self, design[None], theta)
        with explain_singular():
            return factorised.values.mean() + factorised.changes_by_removal(len(design))

    def extender(self, theta: Floats) -> Extender:
        walk = Walk(Covariances(self.grams, self.noise, theta, self.cross, bool(self.log_weight)))

        def extensions(design: Indices, without: tuple[int, ...]) -> Floats:
            try:
                values = self._extended(walk.to(design, without))
            except np.linalg.LinAlgError:  # The round-off of many updates may be to blame.
                walk.forget()
                with explain_singular():
                    values = self._extended(walk.to(less(design, without), ()))
            values[less(design, without)] = -np.inf
            return values

        return extensions

    def _extended(self, state: Schur) -> Floats:
        samples = self.grams.samples
        values = np.full(len(self.noise.groups), self.offsets.sum() / len(self.offsets))
        if self.log_weight:
            logs = state.log_determinants()
            values += self.log_weight * (logs[:-1].sum(axis=0) / samples - logs[-1])
        if self.trace_weight:
            values += self.trace_weight / samples * state.traces().sum(axis=0)
        return values


class LaplaceEIG(GramCriterion):
    """½ Σ log(1 + λ): the exact expected information gain of each linearised problem."""

    log_weight = 0.5


class FrozenKL(GramCriterion):
    """½ Σ [log(1 + λ) − λ/(1 + λ)] + ½‖m_MAP − m_prior‖², with the MAP points held fixed.

    Its last term is the information in all the candidates, so it is not an information gain.
    """

    name = "frozen-kl"
    label = LABELS[name]
    log_weight, trace_weight = 0.5, -0.5

    def __init__(self, grams: Grams, noise: NoiseModel, map_norms: Floats) -> None:
        super().__init__(grams, noise)
        self.cross, self.offsets, self.gain = self.grams, map_norms / 2, LaplaceEIG(grams, noise)


def expected_map_norms(grams: Grams, noise: NoiseModel) -> Floats:
    """E‖m_MAP − m_prior‖² = tr(K⁻¹G) of each linearised problem, read at every site."""
    everywhere = np.arange(len(noise.sites))
    covariance = noise.covariance(everywhere, noise.nominal)
    whole = grams.within(everywhere[None])[0]
    return np.array([np.linalg.solve(gram + covariance, gram).trace() for gram in whole])
