"""The criterion of an outside ensemble: some members choose a design, and the rest value it."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from typing import Self

import numpy as np
import scipy

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion, Estimate, Extender
from oedtoolkit.core.errors import InputError, check_choice
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.design import Goal
from oedtoolkit.design.criteria.several import goal_criterion
from oedtoolkit.design.ensemble.criteria import EnsembleGain, EnsembleVariance
from oedtoolkit.design.ensemble.judges import JudgedGain, JudgedVariance
from oedtoolkit.design.ensemble.members import Ensemble, Members
from oedtoolkit.design.ensemble.shrinkage import Shrunk

# Clusters, which can follow a nonlinear model, need so many members in all, and for each reading.
FEWEST_CLUSTERED, MEMBERS_A_READING = 1_500, 100
# Of a larger design, only so many sensors have their worth judged one by one.
MOST_JUDGED = 100
# A sample may lack the members that matter most if its excess kurtosis is above this number, and
# above this share of its size.
LONG_TAILED, LONG_TAILED_SHARE = 5.0, 0.01


class HeldOut(Criterion):
    """A search sees only the `fitted` criterion. All that is reported comes from the `judge`."""

    def __init__(self, fitted: Criterion, judge: Criterion) -> None:
        self._fitted, self._judge, self._valuer = fitted, judge, fitted
        self.noise, self.name, self.label = judge.noise, judge.name, judge.label
        self.cheap, self.matrices = fitted.cheap, fitted.matrices

    def under(self, noise: NoiseModel) -> Self:
        return self._alike(self._fitted.under(noise), self._judge.under(noise))

    def for_report(self) -> Self:
        other = copy(self)
        other._valuer, other.cheap = self._judge, False
        return other

    def values(self, designs: Indices, theta: Floats) -> Floats:
        return self._valuer.values(designs, theta)

    def removals(self, design: Indices, theta: Floats) -> Floats:
        if self._valuer is self._fitted or len(design) <= MOST_JUDGED:
            return self._valuer.removals(design, theta)
        # The installed sensors come last. No search chose them, so their fitted worth is fair.
        offset = self._judge.values(design[None], theta) - self._fitted.values(design[None], theta)
        values = self._fitted.removals(design, theta) + offset
        fewer = np.array([np.delete(design, place) for place in range(MOST_JUDGED)])
        return np.append(self._judge.values(fewer, theta), values[MOST_JUDGED:])

    def value_and_gradient(self, design: Indices, theta: Floats) -> tuple[float, Floats]:
        return self._valuer.value_and_gradient(design, theta)

    def extensions(self, base: Indices, theta: Floats) -> Floats:
        return self._fitted.extensions(base, theta)

    def extender(self, theta: Floats) -> Extender:
        return self._fitted.extender(theta)

    @property
    def smooth_cases(self) -> Sequence[Criterion]:
        return list(map(self._alike, self._fitted.smooth_cases, self._judge.smooth_cases))

    def estimate(self, design: Indices, theta: Floats) -> Estimate:
        return self._judge.estimate(design, theta)

    def wide_range(self, design: Indices, theta: Floats) -> tuple[float, float] | None:
        return self._judge.wide_range(design, theta)

    def information(self) -> Criterion:
        gain = self._judge.information()
        return self if gain is self._judge else HeldOut(self._fitted.information(), gain)

    def reported(self, value: float) -> float:
        return self._judge.reported(value)

    def goal(self, design: Indices, theta: Floats) -> Goal | None:
        return self._judge.goal(design, theta)

    def _alike(self, fitted: Criterion, judge: Criterion) -> Self:
        other = type(self)(fitted, judge)
        return other.for_report() if self._valuer is self._judge else other


def held_out_criterion(
    ensemble: Ensemble, request: Request, installed: Indices, count: int
) -> Criterion:
    """That of a request's goals or else the gain, for about so many new sensors."""
    if request.nuisance:
        raise InputError("an ensemble has no unknowns to be nuisances: make a forecast the goal")
    for goal in request.goals:
        check_choice(goal, ["eig", *(subject.name for subject in ensemble.goals)], "goal")
        if not np.ptp(ensemble.about({goal: 1.0})[0].members.values):
            raise InputError(f"{goal!r} is the same in every member, so it cannot be a goal")
    sensors, held = count + len(installed), ensemble.held_out
    noise, (readings,) = NoiseModel(ensemble.sites, request.noise), ensemble.members.readings
    searching, valuing = _part(ensemble, ~held), _part(ensemble, held)
    many = _is_clustered(ensemble, sensors)

    @cache
    def split(*factors: tuple[str, float]) -> tuple[Shrunk, Shrunk]:
        values = ensemble.about(dict(factors))[0].members.values[0] if factors else readings[:, :0]
        whole = Shrunk(readings, values)
        fitted = whole.part(~held)
        return fitted if many else fitted.tuned(noise, installed, count), whole.part(held)

    judge = JudgedGain(*split(), noise, cache(partial(EnsembleGain, valuing, noise, sensors)))
    gain = (
        EnsembleGain(searching, noise, sensors)
        if many
        else split()[0].evened(noise.reading_std(noise.nominal)).criterion(noise)
    )

    def fitted(factors: Mapping[str, float]) -> Criterion:
        if many:
            return EnsembleVariance(*searching.about(factors), gain, sensors)
        variance = split(*factors.items())[0].criterion(noise)
        variance.gain = gain
        return variance

    def judged(factors: Mapping[str, float]) -> Criterion:
        if many:
            return EnsembleVariance(*valuing.about(factors), judge, sensors)
        return JudgedVariance(*split(*factors.items()), ensemble.about(factors)[1], judge)

    if not request.goals:
        return HeldOut(gain, judge)
    return HeldOut(goal_criterion(request, fitted), goal_criterion(request, judged))


def held_out_notes(ensemble: Ensemble, goals: Iterable[str], sensors: int) -> list[str]:
    """Where the figures of a design of so many sensors come from, and which to doubt."""
    held, members = int(ensemble.held_out.sum()), len(ensemble.held_out)
    said = f"The figures come from {held:,} of the {members:,} members, which the search never saw."
    if not _is_clustered(ensemble, sensors):
        said += " With so few, the search uses only their covariances."
    notes = [said]
    for goal in goals:
        values = ensemble.about({goal: 1.0})[0].members.values.ravel()
        if scipy.stats.kurtosis(values) > max(LONG_TAILED, LONG_TAILED_SHARE * members):
            notes.append(
                f"A few members give much of the variance of {goal}, so its standard deviations "
                "may be too low by more than their errors. Use its logarithm, or more members."
            )
    return notes


def _is_clustered(ensemble: Ensemble, sensors: int) -> bool:
    readings = sensors * int(ensemble.sites.widths.max())
    return len(ensemble.held_out) >= max(FEWEST_CLUSTERED, MEMBERS_A_READING * readings)


def _part(ensemble: Ensemble, members: np.ndarray) -> Ensemble:
    """Some members, whose values are scaled to the mean and the variance that all of them give."""
    (readings,), _, (values,) = ensemble.members
    own = values[members] - values[members].mean(axis=0)
    scaled = values.mean(axis=0) + own * values.std(axis=0) / own.std(axis=0).clip(1e-300)
    return replace(ensemble, members=Members.single(readings[members], None, scaled))
