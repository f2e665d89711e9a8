"""A Gaussian that is bent to follow a curved posterior.

Precise readings hold the posterior to a thin, curved sheet. The best informed directions are
therefore shifted by a polynomial in the others. Such a shear keeps volumes, and is undone
by the opposite shift, so it needs no Jacobian and no solve.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from oedtoolkit.core.arrays import Floats, in_blocks
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.laplace.gaussian import Conditioned
from oedtoolkit.inference.laplace.spectrum import Spectrum, spectrum_of
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.modes import Mode
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import summed

MOST_SHIFTED, MOST_COORDINATES, LEADING, PROBES = 8, 64, 12, 24
# Against few draws, the terms beyond a form's scale are shrunk as if this many showed them to be 0.
SHRINKAGE = 30.0
TRIAL_DRAWS = 48
BENDING_SOLVES = 2 * MOST_SHIFTED * (MOST_COORDINATES + PROBES + 1) + TRIAL_DRAWS
# Only a direction with a larger eigenvalue is shifted: the prior resists shifts of the others.
STIFF = 3.0
# What the shifts leave of the curvature has heavy tails, which a wider Gaussian crosses sooner.
WIDENING = 4.0
# A coordinate in which the readings curve less than this is left out.
FLAT = 1e-3


@dataclass(frozen=True, eq=False)
class Bent:
    """The law of z = y − Σ sᵢ(y) mᵢ, where y is Gaussian. Collective on the mesh.

    Attributes:
        law: That of y.
        laplace: The approximation that it was made from.
        coordinates: Duals (d, n). The shifts depend on y only through these, which no mᵢ changes.
        forms: The quadratic form of each shift in them, (k, d, d).
        terms: (k, 2, 1 + leading). A shift is its form times one affine function of the leading
            coordinates, plus another.
    """

    prior: Gaussian
    law: Conditioned
    laplace: Conditioned
    coordinates: Floats
    forms: Floats
    terms: Floats

    @classmethod
    def straight(cls, prior: Gaussian, law: Conditioned) -> "Bent":
        """The Gaussian itself, with no shift."""
        return cls(
            prior, law, law, law.spectrum.duals[:0], np.zeros((0, 0, 0)), np.zeros((0, 2, 1))
        )

    def shifts(self, z: Floats) -> Floats:
        """s, (k,), which is the same at z as at its y."""
        return (self.features(z) * self.terms).sum(axis=(1, 2))

    def features(self, z: Floats) -> Floats:
        """What the `terms` multiply."""
        at = self._along(self.coordinates, z - self.laplace.mean)
        factors = np.column_stack([self.forms @ at @ at / 2, np.ones(len(self.forms))])
        return factors[..., None] * np.append(1, at[:LEADING])

    def bent(self, y: Floats) -> Floats:
        """z."""
        return y - self.shifts(y) @ self._steps.modes

    def drawn(self, deviation: Floats) -> Floats:
        """A draw z, from a deviation of the prior."""
        return self.bent(self.law.mean + self.law.narrowed(deviation))

    def straightened(self, z: Floats) -> Floats:
        """y."""
        return z + self.shifts(z) @ self._steps.modes

    def rescaled(self, factors: Floats | float) -> "Bent":
        """With the eigenvalues of y's law multiplied by `factors`. Those below 1 widen it."""
        (sizes, duals, modes), roots = self.law.spectrum, np.sqrt(np.reshape(factors, (-1, 1)))
        spectrum = Spectrum(sizes * factors, duals * roots, modes * roots)
        return replace(self, law=Conditioned(self.prior, self.law.mean, spectrum))

    def log_ratio(self, z: Floats) -> float:
        """The logarithm of this density over the prior's."""
        shifts, (sizes, duals, modes) = self.shifts(z), self._steps
        prior_change = shifts @ (self._along(duals, z - self.prior.mean) + sizes * shifts / 2)
        return float(self.law.log_ratio(z + shifts @ modes) - prior_change)

    def force(self, z: Floats, gradient: Floats) -> Floats:
        """The gradient in y of log(posterior / this law), from the log-likelihood's in z."""
        at, (_, duals, modes) = self._along(self.coordinates, z - self.laplace.mean), self._steps
        halves, (scales, rest) = self.forms @ at / 2, (self.terms @ np.append(1, at[:LEADING])).T
        forms = halves @ at
        shifts, slopes = scales * forms + rest, 2 * scales[:, None] * halves
        slopes[:, :LEADING] += forms[:, None] * self.terms[:, 0, 1:] + self.terms[:, 1, 1:]
        pull = self._along(duals, z - self.prior.mean) - self._along(modes, gradient)
        through_shifts = pull @ slopes @ self.coordinates + shifts @ duals
        return gradient + through_shifts - self.law.log_ratio_gradient(z + shifts @ modes)

    @cached_property
    def _steps(self) -> Spectrum:
        return _steps(self.laplace, len(self.forms))

    def _along(self, vectors: Floats, z: Floats) -> Floats:
        return summed(self.prior.comm, vectors @ z)


class Bending:
    """Makes `Bent` laws for one mode, from the model's second derivatives there. Collective.

    Attributes:
        solves: What those derivatives cost.
    """

    def __init__(self, target: LogPosterior, mode: Mode, seed: int) -> None:
        self._target, self._mode, self._seed, law = target, mode, seed, mode.law
        count = min(int((law.spectrum.eigenvalues > STIFF).sum()), MOST_SHIFTED)
        self._stiff, before = Spectrum(*(x[:count] for x in law.spectrum)), target.model.solves
        self._bent = Bent.straight(target.prior, law)
        if count:
            # The combination of the whitened readings that each stiff direction changes.
            changes = target.whitening.apply(mode.point.jacobian(self._stiff.modes))
            self._combinations = changes / self._stiff.eigenvalues[:, None]
            coordinates, forms = self._quadratic_forms()
            terms = np.zeros((count, 2, 1 + len(coordinates[:LEADING])))
            self._bent = Bent(target.prior, law, law, coordinates, forms, terms)
        self.solves = target.model.solves - before

    def first_fit(self, jobs: Jobs) -> Bent:
        """One that is fitted to real solves at draws from the Laplace approximation."""
        target, law = self._target, self._mode.law

        def solve(position: int, number: int) -> Outcome:
            z = law.mean + law.deviations([Key(self._seed, Stream.SAMPLER, number)])[0]
            return self._measured(point) if (point := target.solved(z)) else {}

        count = TRIAL_DRAWS * bool(len(self._bent.forms))
        return self._fitted(
            [x for x in jobs.run("draws to bend by", count, solve) if "offsets" in x]
        )

    def fit_to(self, draws: list[Linearization]) -> Bent:
        """One that is fitted to draws from the posterior."""
        return self._fitted([self._measured(point) for point in draws if len(self._bent.forms)])

    def _measured(self, point: Linearization) -> Outcome:
        """Where the sheet is along each stiff direction, in Laplace's standard deviations."""
        law, residual = self._mode.law, self._target.residual
        along = summed(law.comm, self._stiff.duals @ (point.parameter - law.mean))
        offsets = along - self._combinations @ (residual(point) - residual(self._mode.point))
        return {"features": self._bent.features(point.parameter), "offsets": offsets}

    def _fitted(self, draws: list[Outcome]) -> Bent:
        """Shifts that match the offsets by ridge regression, and a Gaussian for what they leave."""
        if len(draws) < TRIAL_DRAWS / 2:
            return self._bent
        shape = self._bent.terms.shape
        features = np.stack([x["features"].reshape(shape[0], -1) for x in draws], axis=1)
        offsets = np.stack([x["offsets"] for x in draws], axis=1)[..., None]
        penalties = SHRINKAGE * (features**2).mean(axis=1) + 1e-12
        penalties[:, :: shape[2]] *= 1e-3
        normal = features.mT @ features + penalties[..., None] * np.eye(features.shape[2])
        terms = -np.linalg.solve(normal, features.mT @ offsets)
        # Each draw is judged as if it had been left out of the fit.
        leverages = (features * np.linalg.solve(normal, features.mT).mT).sum(axis=2)
        left = (offsets + features @ terms)[..., 0] / (1 - leverages).clip(0.1)
        # Quantiles ignore the few draws in a far tail, which would slow the chains everywhere.
        low, high = np.quantile(left, [0.16, 0.84], axis=1)
        factors = np.ones_like(self._mode.law.spectrum.eigenvalues)
        factors[: shape[0]] = 1 / (1 + WIDENING * ((high - low) / 2) ** 2)
        return replace(self._bent.rescaled(factors), terms=terms.reshape(shape))

    def _quadratic_forms(self) -> tuple[Floats, Floats]:
        """The coordinates in which the combinations curve most, and their Hessians in those."""
        law, point, (sizes, duals, modes) = self._mode.law, self._mode.point, self._stiff
        weights = self._target.whitening.transpose(self._combinations)
        hessians = [partial(point.expand(each).hessian, weigh=np.zeros_like) for each in weights]
        probes = law.deviations([Key(self._seed, Stream.BENDING, n) for n in range(PROBES)])
        images = np.vstack([in_blocks(hessian, probes) for hessian in hessians])
        images -= summed(law.comm, images @ modes.T) @ (duals / sizes[:, None])
        strengths, coordinates, axes = (
            x[:MOST_COORDINATES] for x in spectrum_of(images, law, FLAT)
        )
        coordinates, axes = (
            x / np.sqrt(strengths.clip(FLAT))[:, None] for x in (coordinates, axes)
        )
        forms = np.array([summed(law.comm, in_blocks(each, axes) @ axes.T) for each in hessians])
        return coordinates, (forms + forms.mT) / 2


def _steps(laplace: Conditioned, count: int) -> Spectrum:
    """Each mᵢ, the Gauss-Newton step for a unit residual; its dual; and their product."""
    sizes, duals, modes = (part[:count] for part in laplace.spectrum)
    return Spectrum(
        sizes / (1 + sizes) ** 2, duals / (1 + sizes[:, None]), modes / (1 + sizes[:, None])
    )
