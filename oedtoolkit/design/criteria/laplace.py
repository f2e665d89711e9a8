"""Criteria from each sample's generalised eigenvalues, G v = λ Γ v, restricted to a design.

They are written with determinants and traces of K = G + Γ, which stay smooth where eigenvalues
repeat: Σ log(1 + λ) = log det K − log det Γ, and Σ λ/(1 + λ) = tr(K⁻¹G).
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import LABELS
from oedtoolkit.design.criteria.bordering import Border, log_determinants
from oedtoolkit.design.criteria.grams import Grams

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

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        by_sample = self.sample_values(design, theta)
        spread = by_sample.std(ddof=1) if len(by_sample) > 1 else 0.0 if self.exact else np.nan
        return Estimate(float(by_sample.mean()), float(spread / np.sqrt(len(by_sample))))


class GramCriterion(SampleMean):
    """A mean over samples of a function of each sample's G and the design's Γ.

    Attributes:
        gain: What `information` returns, if not the `LaplaceEIG` of these same samples.
    """

    gain: Criterion | None = None

    def __init__(self, grams: Grams, noise: NoiseModel, exact: bool = False) -> None:
        self.grams, self.noise, self.exact = grams.over(noise.groups), noise, exact

    def under(self, noise: NoiseModel) -> Self:
        other = super().under(noise)
        other.grams, other.gain = (
            self.grams.over(noise.groups),
            self.gain and self.gain.under(noise),
        )
        return other

    @abstractmethod
    def _batch_values(self, designs: Indices, theta: Floats) -> Floats:
        """Each sample's value, (batch, samples), for designs (batch, k)."""

    @abstractmethod
    def _sensitivity(self, design: Indices, inverse: Floats, covariance: Floats) -> Floats:
        """The value's derivative in Γ, from each sample's K⁻¹ and from Γ."""

    def values(self, designs: Indices, theta: Floats) -> Floats:
        step = max(1, BATCH_FLOATS // self.grams.floats_per_design(max(1, designs.shape[1])))
        values = np.empty(len(designs))
        with explain_singular():
            for start in range(0, len(designs), step):
                batch = slice(start, start + step)
                values[batch] = self._batch_values(designs[batch], theta).mean(axis=1)
        return values

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        value = float(self.values(design[None], theta)[0])
        sensitivity = self._sensitivity(design, *self._inverse(design, theta))
        return value, self.noise.gradient(design, theta, sensitivity)

    def sample_values(self, design: Indices, theta: Floats) -> Floats:
        with explain_singular():
            by_sample = self._batch_values(design[None], theta)[0]
        if design.size:
            self.grams.check_truncation(design, self._inverse(design, theta)[0])
        return by_sample

    def information(self) -> Criterion:
        return (
            self
            if isinstance(self, LaplaceEIG)
            else self.gain or LaplaceEIG(self.grams, self.noise, self.exact)
        )

    def _inverse(self, design: Indices, theta: Floats) -> tuple[Floats, Floats]:
        covariance = self.noise.covariance(design, theta)
        return np.linalg.inv(self.grams.within(design[None])[0] + covariance), covariance

    def _noise_border(self, base: Indices, theta: Floats) -> tuple[Floats, Floats]:
        """The rows and diagonal blocks that extend the Γ of `base` by each site in turn."""
        rows = self.noise.covariance(base, theta, np.arange(len(self.noise.groups)))
        return rows[None], self.noise.own_covariances(theta)[None]

    def _total_border(self, base: Indices, rows: Floats, own: Floats) -> Border:
        """The bordered K = G + Γ, given the result of `_noise_border`."""
        return Border(base, self.grams.rows(base) + rows, self.grams.own + own)


class LaplaceEIG(GramCriterion):
    """½ Σ log(1 + λ): the exact expected information gain of each linearised problem."""

    def _batch_values(self, designs: Indices, theta: Floats) -> Floats:
        root = self.noise.cholesky(designs, theta)[:, None]
        total = np.linalg.cholesky(self.grams.within(designs) + root @ root.mT)
        return (log_determinants(total) - log_determinants(root)) / 2

    def _sensitivity(self, design: Indices, inverse: Floats, covariance: Floats) -> Floats:
        return (inverse.mean(axis=0) - np.linalg.inv(covariance)) / 2

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        rows, own = self._noise_border(base, theta)
        with explain_singular():
            total, noise = self._total_border(base, rows, own), Border(base, rows, own)
            values = (total.log_determinants() - noise.log_determinants()).mean(axis=0) / 2
        values[base] = -np.inf
        return values


class FrozenKL(GramCriterion):
    """½ Σ [log(1 + λ) − λ/(1 + λ)] + ½‖m_MAP − m_prior‖², with the MAP points held fixed.

    Its last term is the information in all the candidates, so it is not an information gain.
    """

    name = "frozen-kl"
    label = LABELS[name]

    def __init__(self, grams: Grams, noise: NoiseModel, map_norms: Floats) -> None:
        super().__init__(grams, noise)
        self._map_norms = map_norms

    def _batch_values(self, designs: Indices, theta: Floats) -> Floats:
        root = self.noise.cholesky(designs, theta)[:, None]
        total = np.linalg.cholesky(self.grams.within(designs) + root @ root.mT)
        informed = root.shape[-1] - (_forward_substitution(total, root) ** 2).sum(axis=(2, 3))
        gain = log_determinants(total) - log_determinants(root)
        return (gain - informed + self._map_norms) / 2

    def _sensitivity(self, design: Indices, inverse: Floats, covariance: Floats) -> Floats:
        varying = 2 * inverse - inverse @ covariance @ inverse
        return (varying.mean(axis=0) - np.linalg.inv(covariance)) / 2

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        rows, own = self._noise_border(base, theta)
        slots = (len(base) + 1) * self.noise.groups.width
        with explain_singular():
            total, noise = self._total_border(base, rows, own), Border(base, rows, own)
            gain = total.log_determinants() - noise.log_determinants()
        informed = slots - total.traces_of_inverse_times(rows, own)
        values = (gain - informed + self._map_norms[:, None]).mean(axis=0) / 2
        values[base] = -np.inf
        return values


def expected_map_norms(grams: Grams, noise: NoiseModel) -> Floats:
    """E‖m_MAP − m_prior‖² = tr(K⁻¹G) of each linearised problem, read at every site."""
    everywhere = np.arange(len(noise.sites))
    covariance = noise.covariance(everywhere, noise.nominal)
    whole = grams.within(everywhere[None])[0]
    return np.array([np.linalg.solve(gram + covariance, gram).trace() for gram in whole])


def _forward_substitution(lower: Floats, right: Floats) -> Floats:
    """lower⁻¹ right for lower-triangular stacks. NumPy's batched solve would factorise again."""
    solution = np.zeros(lower.shape)
    for row in range(lower.shape[-1]):
        known = np.einsum("...j,...jk->...k", lower[..., row, :row], solution[..., :row, :])
        solution[..., row, :] = (right[..., row, :] - known) / lower[..., row, row, None]
    return solution


@contextmanager
def explain_singular() -> Iterator[None]:
    """Raise an error that names the cause when round-off makes K or Γ indefinite."""
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise InputError(
            "the readings' covariance is singular in double precision: the noise is too small "
            "beside the signal, or too strongly correlated. Check its units, or give it a nugget"
        ) from error
