"""The gain and a goal's variance, from an ensemble.

A search works on clusters, which are quick and have no ceiling. What is reported is held between
the nested Monte Carlo bounds of the draws themselves, which assume nothing.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise import StatedNoise
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.results.design import Goal, Subject, deviation_label
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.criteria.laplace import explain_singular
from oedtoolkit.design.ensemble.clusters import Clusters, Seen, principal_components
from oedtoolkit.design.ensemble.members import Ensemble, Members
from oedtoolkit.design.estimators.bounds import (
    GAP,
    RELATIVE_GAP,
    nested_bracket,
    nested_means,
    nested_variance_bracket,
)
from oedtoolkit.design.estimators.brackets import MARGIN, UNKNOWN, Bracket, Interval

FEWEST_MEMBERS = 32
# The numbers of clusters that are tried, while each would have at least SMALLEST draws.
COUNTS, SMALLEST = (1, 2, 4, 8, 16, 32, 64, 128), 12
# More clusters take longer, so they must predict held-out draws better by this many nats.
BETTER = 0.01
# They do so for at least and at most this many designs.
TRIAL_DESIGNS = 4, 20
# A search sees this many principal components of a goal.
GOAL_COMPONENTS = 64
# The most draws that get noisy readings in the nested bounds, and that those are compared with.
MOST_READ, MOST_COMPARED = 8_192, 65_536
STEP = 1e-5


def ensemble_criterion(ensemble: Ensemble, noise: StatedNoise | None, sensors: int) -> Criterion:
    """That of the ensemble's goal or else its gain, made for designs of about so many sensors."""
    if (size := ensemble.members.weights.size) < FEWEST_MEMBERS:
        raise InputError(f"a search needs at least {FEWEST_MEMBERS} simulations, not {size}")
    given = ensemble.given
    model = given.noise_model(noise) if given else NoiseModel(ensemble.sites, noise)
    gain = EnsembleGain(ensemble, model, sensors)
    return EnsembleVariance(ensemble, ensemble.subject, gain, sensors) if ensemble.subject else gain


class _EnsembleCriterion(Criterion):
    def __init__(self, ensemble: Ensemble, noise: NoiseModel, sensors: int) -> None:
        self.noise, self.given, self.nuisance = noise, ensemble.given, ensemble.nuisance
        self._members = ensemble.members.part(slice(MOST_COMPARED))
        free = np.flatnonzero(noise.groups.slots[: len(noise.sites), 0] >= 0)
        rng = np.random.default_rng(0)
        # A search would find any site that the clusters flatter, so the trials cover many.
        count = int(np.clip(math.ceil(len(free) / max(sensors, 1)), *TRIAL_DESIGNS))
        order = np.resize(rng.permutation(free), (count * bool(free.size), sensors))
        self._trials = [np.unique(design) for design in order]

    @abstractmethod
    def _value(self, sensing: Sensing | None) -> float:
        """That of a design's readings, or of none."""

    def values(self, designs: Indices, theta: Floats) -> Floats:
        with explain_singular():
            return np.array([self._value(self._sensing(design, theta)) for design in designs])

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        """By central differences, which only correlated noise ever needs."""
        gradient = np.zeros(len(theta))
        for entry in self.noise.entries_of(design):
            step = STEP * (np.arange(len(theta)) == entry)
            up, down = (self.values(design[None], theta + sign * step)[0] for sign in (1, -1))
            gradient[entry] = (up - down) / (2 * STEP)
        return float(self.values(design[None], theta)[0]), gradient

    def _sensing(self, design: Indices, theta: Floats) -> Sensing | None:
        design = design[self.noise.groups.slots[design, 0] >= 0]
        return Sensing(self.noise, design, self.given, theta) if design.size else None

    def _clusters(self, members: Members, score: Callable[[Clusters, Seen], float]) -> Clusters:
        """As many as give the best score on a quarter of the draws that they were not fitted to."""
        size, std = members.weights.shape[1], self.noise.reading_std(self.noise.nominal)
        fitted, held = (
            members.part(slice(size - size // 4)),
            members.part(slice(size - size // 4, size)),
        )
        trials = [each for x in self._trials if (each := self._sensing(x, self.noise.nominal))]
        best, most = 1, -math.inf
        for count in [n for n in COUNTS if SMALLEST * n <= size and trials]:
            clusters = Clusters(fitted, count, std, held)
            with explain_singular():
                mean = np.mean([score(clusters, clusters.seen_by(each)) for each in trials])
            if mean > most + BETTER:
                best, most = count, float(mean)
        return Clusters(members, best, std)

    def _nested(self, sensing: Sensing, bracket: Callable[..., Bracket], *more: Floats) -> Interval:
        (readings,), (weights,), _ = self._members
        centres, outer = sensing.centres(readings[:, sensing.rows]), min(len(weights), MOST_READ)
        streams = (np.random.default_rng([1, row]) for row in sensing.new)
        noise = np.column_stack([rng.standard_normal(outer) for rng in streams])
        found = bracket(centres, noise, weights, *more).weighted(weights[:outer])
        return found.controlled((noise**2).sum(axis=1, keepdims=True) - noise.shape[1]).interval()


class EnsembleGain(_EnsembleCriterion):
    """The expected information gain, by the chain rule if there are nuisances."""

    def __init__(self, ensemble: Ensemble, noise: NoiseModel, sensors: int) -> None:
        super().__init__(ensemble, noise, sensors)
        self._blocks, members = ensemble.blocks, ensemble.members
        terms = [members._replace(values=members.values[..., :0]), *filter(None, [self._blocks])]
        self._terms = [self._clusters(each, _mean_log_density) for each in terms]

    def _value(self, sensing: Sensing | None) -> float:
        if sensing is None:
            return 0.0
        whole, *rest = (_gain(clusters, clusters.seen_by(sensing)) for clusters in self._terms)
        return whole - sum(rest)

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        if (sensing := self._sensing(design, theta)) is None:
            return Estimate(0.0, 0.0)
        found = self._bounds(sensing)
        value, error = _held(self._value(sensing), found, _are_close(found))
        return Estimate(max(value, 0.0), error)

    def wide_range(self, design: Indices, theta: Floats) -> tuple[float, float] | None:
        found = self._bounds(sensing) if (sensing := self._sensing(design, theta)) else UNKNOWN
        return None if _are_close(found) or not math.isfinite(found.gap) else found.gain()[:2]

    def _bounds(self, sensing: Sensing) -> Interval:
        found = self._nested(sensing, nested_bracket)
        if blocks := self._blocks:
            rng, centres = (
                np.random.default_rng(1),
                sensing.centres(blocks.readings[..., sensing.rows]),
            )
            pairs = zip(centres, blocks.weights, strict=True)
            means = np.array([nested_means(x[w > 0], w[w > 0], rng) for x, w in pairs])
            found = found.minus(Bracket(*means.T).weighted(blocks.weights.sum(axis=1)).interval())
        return found


class EnsembleVariance(_EnsembleCriterion):
    """Minus the expected posterior variance of a goal."""

    name = "variance"

    def __init__(
        self, ensemble: Ensemble, subject: Subject, gain: EnsembleGain, sensors: int
    ) -> None:
        super().__init__(ensemble, gain.noise, sensors)
        self._subject, self._gain, members = subject, gain, ensemble.members
        self.label = deviation_label(subject.name, subject.unit, subject.logarithmic)
        (values,), weights = members.values, members.weights[0] / members.weights.sum()
        self._mean, leading = weights @ values, principal_components(values, GOAL_COMPONENTS)
        self._before = float(weights @ ((values - self._mean) ** 2).sum(axis=1))
        if self._before <= 1e-24 * self._mean @ self._mean:
            raise InputError(
                f"{subject.name!r} does not depend on the unknowns, so it cannot be a goal"
            )
        self._unseen = self._before - weights @ ((leading - weights @ leading) ** 2).sum(axis=1)
        self._fitted = self._clusters(members._replace(values=leading[None]), _log_accuracy)

    def under(self, noise: NoiseModel) -> Self:
        other = super().under(noise)
        other._gain = self._gain.under(noise)
        return other

    def information(self) -> Criterion:
        return self._gain

    def reported(self, value: float) -> float:
        return math.sqrt(max(-value, 0.0))

    def _value(self, sensing: Sensing | None) -> float:
        if sensing is None:
            return -self._before
        clusters, seen = self._fitted, self._fitted.seen_by(sensing)
        within = (
            clusters.shares[0] @ (clusters.value_variances - (seen.slopes**2).sum(axis=(2, 3)))[0]
        )
        chances, means, mean = _posterior_means(clusters, seen)
        between = np.einsum("cq,cvq,cvq->q", chances, means - mean, means - mean).mean()
        return -float(self._unseen + within + between)

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        if (sensing := self._sensing(design, theta)) is None:
            return Estimate(-self._before, 0.0)
        found = self._nested(sensing, nested_variance_bracket, self._members.values[0])
        value, error = _held(-self._value(sensing), found, found.gap <= GAP * found.lower)
        return Estimate(-value, error)

    def goal(self, design: Indices, theta: Floats) -> Goal:
        after, nominal = (self.estimate(design, each) for each in (theta, self.noise.nominal))
        deviation = self.reported(after.value)
        return Goal(
            *self._subject,
            mean=float(self._mean[0]) if self._subject.kind == "forecast" else None,
            before=math.sqrt(self._before),
            after=deviation,
            std_error=after.std_error / (2 * deviation) if deviation else 0.0,
            nominal_after=self.reported(nominal.value),
            noise=self.noise.at(theta),
        )


def _are_close(gain: Interval) -> bool:
    return gain.gap <= GAP + RELATIVE_GAP * gain.lower


def _held(value: float, bounds: Interval, close: bool) -> Estimate:
    """The bounds' midpoint if they are `close`. Else `value`, with an error to span them."""
    if not math.isfinite(bounds.gap):
        return Estimate(value, math.nan)
    if close:
        return Estimate((bounds.lower + bounds.upper) / 2, max(bounds[2:]) / MARGIN)
    value, (low, high) = min(max(value, bounds.lower), bounds.upper), bounds.ends
    return Estimate(value, max(value - low, high - value) / MARGIN)


def _log_densities(seen: Seen) -> Floats:
    """The mixture's at each query, (G, Q)."""
    top = seen.log_joint.max(axis=1)
    return top + np.log(np.exp(np.maximum(seen.log_joint - top[:, None], -50)).sum(axis=1))


def _log_chances(seen: Seen) -> Floats:
    """Of each cluster, given each query, (G, C, Q). The floor keeps exp from underflowing."""
    return np.maximum(seen.log_joint - _log_densities(seen)[:, None], -50)


def _gain(clusters: Clusters, seen: Seen) -> float:
    """That within the clusters, which has a closed form, and that about which cluster it is."""
    within = (clusters.shares * (seen.log_roots - np.log(clusters.shares + 1e-300))).sum(axis=1)
    log_chances = _log_chances(seen)
    left = -np.einsum("gcq,gcq->g", np.exp(log_chances), log_chances) / log_chances.shape[2]
    return float(clusters.weights @ (within - left))


def _posterior_means(clusters: Clusters, seen: Seen) -> tuple[Floats, Floats, Floats]:
    """Each cluster's chance (C, Q) and mean of the values (C, ·, Q), and their mean (·, Q)."""
    chances = np.exp(_log_chances(seen)[0])
    means = (clusters.value_means[..., None] + seen.slopes @ seen.innovations)[0]
    return chances, means, np.einsum("cq,cvq->vq", chances, means)


def _mean_log_density(clusters: Clusters, seen: Seen) -> float:
    return float(clusters.weights @ _log_densities(seen).mean(axis=1))


def _log_accuracy(clusters: Clusters, seen: Seen) -> float:
    errors = _posterior_means(clusters, seen)[2].T - clusters.values[0]
    return -math.log((errors**2).sum(axis=1).mean() + 1e-300) / 2
