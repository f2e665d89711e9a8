"""A criterion's values and derivatives for whole designs, from one Cholesky factor of each K."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.criteria.grams import Grams
from oedtoolkit.design.criteria.triangular import inverted, log_determinants


class Formula:
    """A sample's value a (log det K − log det Γ) + b tr(K⁻¹X) + c, with K = G + Γ.

    Attributes:
        log_weight, trace_weight: a and b.
        cross: X, if b is not zero.
        offsets: c, one for all samples or (samples,).
    """

    grams: Grams
    noise: NoiseModel
    log_weight, trace_weight = 0.0, 0.0
    cross: Grams | None = None
    offsets: Floats = np.zeros(1)


class Factorised:
    """A formula at some designs (batch, k). All but `values` are about the first design.

    Attributes:
        values: Each sample's, (batch, samples).
        noise: Γ, (batch, kw, kw).
        root: The Cholesky factor of K, (batch, samples, kw, kw).
    """

    def __init__(self, formula: Formula, designs: Indices, theta: Floats) -> None:
        self._formula, self.noise = formula, formula.noise.covariance(designs, theta)
        self._noise_root = formula.noise.cholesky(designs, theta, self.noise)
        self._total = _within(formula.grams, designs) + self.noise[:, None]
        self._thin = formula.cross.thin_factor if formula.cross else None
        with explain_singular():
            self.root = np.linalg.cholesky(self._total)
        self.values = np.zeros(self.root.shape[:2]) + formula.offsets
        if formula.log_weight:
            gains = log_determinants(self.root) - log_determinants(self._noise_root)[:, None]
            self.values += formula.log_weight * gains
        if formula.cross:
            # With TᵀT = K⁻¹, this keeps T X; or K⁻¹F, if X = F Fᵀ for a thin F.
            if self._thin is None:
                self._solved = self._whitening @ _within(formula.cross, designs)
                traces = np.einsum("bsij,bsij->bs", self._solved, self._whitening)
            else:
                by_group = self._thin.reshape(*self._thin.shape[:2], -1, formula.noise.groups.width)
                factor = by_group[:, :, designs].transpose(2, 0, 3, 4, 1)
                factor = factor.reshape(*self.root.shape[:3], self._thin.shape[1])
                self._solved = np.linalg.solve(self._total, factor)
                traces = np.einsum("bsij,bsij->bs", self._solved, factor)
            self.values += formula.trace_weight * traces

    @cached_property
    def inverse(self) -> Floats:
        """K⁻¹, (samples, kw, kw)."""
        return self._whitening[0].mT @ self._whitening[0].copy()

    def sensitivity(self) -> Floats:
        """The derivative of the mean value in Γ."""
        formula, total = self._formula, np.zeros_like(self.noise[0])
        if formula.log_weight:
            whitening, noise = self._whitening[0], inverted(self._noise_root[0])
            total += formula.log_weight * (_mean_product(whitening, whitening) - noise.T @ noise)
        if formula.cross:
            total -= formula.trace_weight * _mean_product(*self._sandwich())
        return total

    def changes_by_removal(self, size: int) -> Floats:
        """How the mean value changes without each of the design's groups, (k,)."""

        def blocks(left: Floats, right: Floats) -> Floats:
            shape = (*left.shape[:-1], size, -1)
            return np.moveaxis(left.reshape(shape), -3, -1) @ right.reshape(shape).swapaxes(-3, -2)

        formula, whitening, change = self._formula, self._whitening[0], np.zeros(size)
        precisions = blocks(whitening, whitening)
        if formula.log_weight:
            noise = inverted(self._noise_root[0])
            logs = np.linalg.slogdet(precisions)[1] - np.linalg.slogdet(blocks(noise, noise))[1]
            change += formula.log_weight * logs.mean(axis=0)
        if formula.cross:
            lost = np.linalg.solve(precisions, blocks(*self._sandwich()))
            change -= formula.trace_weight * np.einsum("skvv->k", lost) / len(lost)
        return change

    @cached_property
    def _whitening(self) -> Floats:
        return inverted(self.root)

    def _sandwich(self) -> tuple[Floats, Floats]:
        """Two stacks, for which leftᵀ right = K⁻¹XK⁻¹."""
        if self._thin is None:
            return self._whitening[0], self._solved[0] @ self.inverse
        return self._solved[0].mT, self._solved[0].mT


def _within(grams: Grams, designs: Indices) -> Floats:
    return grams.block(designs[0])[None] if len(designs) == 1 else grams.within(designs)


def _mean_product(left: Floats, right: Floats) -> Floats:
    """The mean over a stack of leftᵀ right, as one product."""
    stack, rows, size = left.shape
    return left.reshape(stack * rows, size).T @ right.reshape(stack * rows, size) / stack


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
