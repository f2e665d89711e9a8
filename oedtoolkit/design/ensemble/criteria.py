"""The gain and a goal's variance, from an ensemble.

A search works on clusters, which are quick and have no ceiling. What is reported is held between
the nested Monte Carlo bounds of the draws themselves, which assume nothing.
"""

import math
from collections.abc import Callable

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate, Extender, VarianceCriterion, less
from oedtoolkit.core.errors import InputError
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Goal, Subject, deviation_label
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.criteria.factorised import explain_singular
from oedtoolkit.design.criteria.several import goal_criterion
from oedtoolkit.design.ensemble.bordering import Bordered, Candidates
from oedtoolkit.design.ensemble.clusters import Clusters, Seen
from oedtoolkit.design.ensemble.labels import Labeller, principal_components
from oedtoolkit.design.ensemble.measures import Gain, Measure, Variance
from oedtoolkit.design.ensemble.members import FEWEST_MEMBERS, Ensemble, Members
from oedtoolkit.design.estimators.bounds import (
    GAP,
    RELATIVE_GAP,
    nested_bracket,
    nested_means,
    nested_variance_bracket,
)
from oedtoolkit.design.estimators.brackets import MARGIN, UNKNOWN, Bracket, Interval

# The numbers of clusters that are tried, while each would have at least SMALLEST draws.
COUNTS, SMALLEST = (1, 2, 4, 8, 16, 32, 64, 128), 12
# More clusters take longer, so they must predict held-out draws better by this many nats.
BETTER = 0.02
# They do so for at least and at most this many designs.
TRIAL_DESIGNS = 4, 20
# Among many sites, all are tried on so many queries, and then about so many on the rest too.
FIRST_QUERIES, LEADERS = 128, 32
# A search sees this many principal components of a goal.
GOAL_COMPONENTS = 64
# The most draws that get noisy readings in the nested bounds, and that those are compared with.
MOST_READ, MOST_COMPARED = 8_192, 65_536


def ensemble_criterion(ensemble: Ensemble, request: Request, sensors: int) -> Criterion:
    """That of a request's goals or else the gain, made for designs of about so many sensors."""
    if (size := ensemble.members.weights.size) < FEWEST_MEMBERS:
        raise InputError(f"a search needs at least {FEWEST_MEMBERS} simulations, not {size}")
    given, noise = ensemble.given, request.noise
    model = given.noise_model(noise) if given else NoiseModel(ensemble.sites, noise)
    gain = EnsembleGain(ensemble, model, sensors)
    if not request.goals:
        return gain
    return goal_criterion(request, lambda x: EnsembleVariance(*ensemble.about(x), gain, sensors))


class _EnsembleCriterion(Criterion):
    """Its value is a constant, plus or minus a measure of each of some mixtures."""

    _measure: Measure
    _terms: list[tuple[int, Clusters]]
    _constant = _with_no_reading = 0.0

    def __init__(self, ensemble: Ensemble, noise: NoiseModel, sensors: int) -> None:
        self.noise, self.given, self.nuisance = noise, ensemble.given, ensemble.nuisance
        self._members = ensemble.members.part(slice(MOST_COMPARED))
        free = np.flatnonzero(noise.groups.slots[: len(noise.sites), 0] >= 0)
        rng = np.random.default_rng(0)
        # A search would find any site that the clusters flatter, so the trials cover many.
        count = int(np.clip(math.ceil(len(free) / max(sensors, 1)), *TRIAL_DESIGNS))
        order = np.resize(rng.permutation(free), (count * bool(free.size), sensors))
        self._trials = [np.unique(design) for design in order]
        self._intervals: dict[bytes, Interval] = {}

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return np.array([self._value(self._sensing(design, theta)) for design in designs])

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        if (sensing := self._sensing(design, theta)) is None:
            return self._with_no_reading, np.zeros(len(theta))
        real = self.noise.groups.slots_of(sensing.groups) >= 0
        value, sensitivity = self._constant, np.zeros((len(real), len(real)))
        for sign, seen in self._seen(sensing):
            value += sign * self._measure.value(seen)
            sensitivity[np.ix_(real, real)] += sign * seen.sensitivity(self._measure.adjoints(seen))
        return value, self.noise.gradient(sensing.groups, theta, sensitivity)

    def extender(self, theta: Floats) -> Extender:
        """Its values are estimates of `extensions`, with other noise draws: see `Bordered`."""
        candidates = [Candidates(clusters, self.noise, theta) for _, clusters in self._terms]

        def extensions(design: Indices, without: tuple[int, ...]) -> Floats:
            base, terms = less(design, without), []
            seen = self._seen(Sensing(self.noise, base, self.given, theta))
            for (sign, own), each in zip(seen, candidates, strict=True):
                with explain_singular():
                    bordered = Bordered(each, own)
                terms.append((sign, bordered, *self._measure.extended(bordered)))

            def estimates(sites: Indices, queries: int | None) -> Floats:
                parts = (
                    sign * (within[sites] - bordered.query_mean(doubt, sites, queries))
                    for sign, bordered, within, doubt in terms
                )
                return self._constant + np.sum(list(parts), axis=0)

            values = np.full(len(self.noise.sites), -np.inf)
            others = np.setdiff1d(np.arange(len(values)), base)
            values[others] = _raced(estimates, others, np.isin(others, without))
            return values

        return extensions

    def _value(self, sensing: Sensing | None) -> float:
        """That of a design's readings, or of none."""
        if sensing is None:
            return self._with_no_reading
        return self._constant + sum(
            sign * self._measure.value(x) for sign, x in self._seen(sensing)
        )

    def _seen(self, sensing: Sensing) -> list[tuple[int, Seen]]:
        with explain_singular():
            return [(sign, Seen(clusters, sensing)) for sign, clusters in self._terms]

    def _sensing(self, design: Indices, theta: Floats) -> Sensing | None:
        design = design[self.noise.groups.slots[design, 0] >= 0]
        return Sensing(self.noise, design, self.given, theta) if design.size else None

    def _clusters(self, members: Members) -> Clusters:
        """As many as give the best score on a quarter of the draws that they were not fitted to."""
        size, std = members.weights.shape[1], self.noise.reading_std(self.noise.nominal)
        first = size - size // 4
        fitted, held = members.part(slice(first)), members.part(slice(first, size))
        trials = [each for x in self._trials if (each := self._sensing(x, self.noise.nominal))]
        counts = [n for n in COUNTS if SMALLEST * n <= size and trials]
        labellers = [
            Labeller([readings / std, values], weights, first, max(counts, default=1))
            for readings, weights, values in zip(*members, strict=True)
        ]
        best, most = np.zeros(members.weights.shape, np.intp), -math.inf
        for count in counts:
            labels = np.array([each.labels(count) for each in labellers])
            clusters = Clusters(fitted, labels[:, :first], held)
            with explain_singular():
                mean = np.mean([self._measure.score(Seen(clusters, each)) for each in trials])
            if mean > most + BETTER:
                best, most = labels, float(mean)
        return Clusters(members, best)

    def _nested(self, sensing: Sensing, bracket: Callable[..., Bracket], *more: Floats) -> Interval:
        """The bounds from the draws themselves. They are slow, and a record asks for some twice."""
        key = sensing.rows.tobytes() + sensing.centres(np.eye(len(sensing.rows))).tobytes()
        if key not in self._intervals:
            (readings,), (weights,), _ = self._members
            centres, outer = (
                sensing.centres(readings[:, sensing.rows]),
                min(len(weights), MOST_READ),
            )
            streams = (np.random.default_rng([1, row]) for row in sensing.new)
            noise = np.column_stack([rng.standard_normal(outer) for rng in streams])
            found = bracket(centres, noise, weights, *more).weighted(weights[:outer])
            controls = (noise**2).sum(axis=1, keepdims=True) - noise.shape[1]
            self._intervals[key] = found.controlled(controls).interval()
        return self._intervals[key]


class EnsembleGain(_EnsembleCriterion):
    """The expected information gain, by the chain rule if there are nuisances."""

    _measure = Gain()

    def __init__(self, ensemble: Ensemble, noise: NoiseModel, sensors: int) -> None:
        super().__init__(ensemble, noise, sensors)
        self._blocks, members = ensemble.blocks, ensemble.members
        self._terms = [(1, self._clusters(members._replace(values=members.values[..., :0])))]
        if self._blocks:
            self._terms.append((-1, self._clusters(self._blocks)))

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


class EnsembleVariance(_EnsembleCriterion, VarianceCriterion):
    """Minus the expected posterior variance of a goal."""

    _measure = Variance()

    def __init__(self, ensemble: Ensemble, subject: Subject, gain: Criterion, sensors: int) -> None:
        super().__init__(ensemble, gain.noise, sensors)
        self._subject, self.gain, members = subject, gain, ensemble.members
        self.label = deviation_label(subject.name, subject.unit, subject.logarithmic)
        (values,), weights = members.values, members.weights[0] / members.weights.sum()
        self._mean, leading = weights @ values, principal_components(values, GOAL_COMPONENTS)
        self._before = float(weights @ ((values - self._mean) ** 2).sum(axis=1))
        if self._before <= 1e-24 * self._mean @ self._mean:
            raise InputError(
                f"{subject.name!r} does not depend on the unknowns, so it cannot be a goal"
            )
        # What the leading components leave out is never reduced.
        self._constant = weights @ ((leading - weights @ leading) ** 2).sum(axis=1) - self._before
        self._with_no_reading = -self._before
        self._terms = [(1, self._clusters(members._replace(values=leading[None])))]

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        if (sensing := self._sensing(design, theta)) is None:
            return Estimate(-self._before, 0.0)
        found = self._nested(sensing, nested_variance_bracket, self._members.values[0])
        value, error = _held(-self._value(sensing), found, found.gap <= GAP * found.lower)
        return Estimate(-value, error)

    def goal(self, design: Indices, theta: Floats) -> Goal:
        after, nominal = (self.estimate(design, each) for each in (theta, self.noise.nominal))
        mean = float(self._mean[0]) if self._subject.kind == "forecast" else None
        return self._goal(self._subject, mean, (-self._before, after, nominal.value), theta)


def _raced(
    estimates: Callable[[Indices, int | None], Floats], sites: Indices, kept: np.ndarray
) -> Floats:
    """Estimates at some sites. Among many, only the leaders and those `kept` get every query."""
    count = LEADERS + len(sites) // LEADERS
    if len(sites) < 2 * count:
        return estimates(sites, None)
    values = estimates(sites, FIRST_QUERIES)
    leaders = np.argsort(np.where(kept, -np.inf, -values), kind="stable")[:count]
    precise = estimates(sites[leaders], None)
    values += (precise - values[leaders]).mean()
    values[leaders] = precise
    return values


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
