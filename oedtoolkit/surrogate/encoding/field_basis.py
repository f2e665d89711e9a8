"""A field's POD modes, which can be read anywhere in space and time."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.model import When
from oedtoolkit.core.schedule import Mask, Schedule
from oedtoolkit.surrogate.encoding.basis import Basis
from oedtoolkit.surrogate.encoding.stencils import Stencils

# So many runs show how a warped field varies between its points, for so many readings at once.
KEPT_RUNS, BATCH = 1024, 1024
# A fit to them ignores modes that are fainter than this, whose errors it would amplify.
FAINT = 1e-3


@dataclass(frozen=True, eq=False)
class FieldBasis:
    """A field whose runs were all recorded at the same points.

    Attributes:
        basis: Its numbers are ordered by point, and then by column.
        points: Distinct ones, (P, dim).
        columns: The experiment, time and component of each column.
        gaps: The rms error in predicting each number from other points, and from other times,
            warped, (2, numbers). It stands for the error of interpolation.
        plain_gaps: The same where values are interpolated unwarped, if sensors read the field and
            it has a warp. That suits a boundary held at zero, and the warp suits a steep decay.
        coefficients: With those, the coefficients of some runs, (n, coefficients).
    """

    basis: Basis
    points: Floats
    columns: Schedule
    gaps: Floats
    plain_gaps: Floats = field(default_factory=lambda: np.empty((2, 0)))
    coefficients: Floats = field(default_factory=lambda: np.empty((0, 0)))

    @classmethod
    def of(
        cls,
        points: Floats,
        runs: Floats,
        columns: Schedule,
        trained: int,
        ordinary: Indices,
        most: int,
        device: torch.device,
        noisy: bool,
    ) -> Self:
        """From runs (n, P × columns), as for `Basis.of`."""
        units = np.tile(_series(columns), len(points))
        basis = Basis.of(runs, trained, ordinary, units, most, device, noisy)
        made, unseen = cls(basis, points, columns, np.empty(0)), runs[trained:][:128]
        in_time = np.zeros((len(columns), len(columns)))
        for own, stencils in made._histories.values():
            in_time[np.ix_(own, own)] = stencils.leaving_out().toarray()
        predictors = (
            sparse.kron(made._space.leaving_out(), sparse.eye_array(len(columns))),
            sparse.kron(sparse.eye_array(len(points)), in_time),
        )
        warped = basis.warped(unseen)
        whole = warped + basis.offset / basis.amplitude
        made = replace(made, gaps=_rms([whole @ each.T - whole for each in predictors]))
        if not noisy or (basis.bend < 1).all():
            return made
        misses = [basis.warped(unseen @ each.T) - warped for each in predictors]
        kept = basis.encode(runs[: min(trained, KEPT_RUNS)])
        return replace(made, plain_gaps=_rms(misses), coefficients=kept)

    def schedule(self, when: When) -> Schedule:
        """What one sensor reads: by default, the end of each experiment in turn."""
        columns, parts = self.columns, []
        if when.experiment is not None:
            check_choice(when.experiment, columns.experiments, "the experiment")
            columns = columns[columns.experiment == columns.experiments.index(when.experiment)]
        if when.time is not None and not columns.occasions.times:
            raise InputError("the surrogate's state is steady, so it takes no time")
        for experiment in np.unique(columns.experiment):
            own = columns[columns.experiment == experiment]
            end = own[np.arange(-1 - own.component.max(), 0)]
            steady = when.time is None or np.isnan(end.time[0])
            times = end.time[:1] if steady else np.atleast_1d(np.asarray(when.time, float))
            parts += [replace(end, time=np.full(len(end), time)) for time in times]
        return Schedule.joined(parts)

    def at(self, points: Floats, owners: Indices, schedule: Schedule) -> Basis:
        """The readings of a `schedule`, each taken at the point (n, dim) that `owners` names."""
        width, space = len(self.columns), self._space.weights(points)[owners]
        nearest, away = (each[owners] for each in self._space.nearest(points))
        in_time, column, later = self._in_time(schedule)
        # Each row is the Kronecker product of its weights in space and in time.
        weights = sparse.kron(space, np.ones((1, width)), "csr") if width > 1 else space
        rows = np.arange(len(owners)).repeat(np.diff(weights.indptr))
        weights.data *= in_time[rows, weights.indices % width]
        weights.eliminate_zeros()
        number = nearest * width + column
        gaps, plain = self.gaps[:, number], np.zeros(len(owners), bool)
        if self.plain_gaps.size:
            plain = (self._plain_gains @ abs(weights).T * np.square([away, later])).sum(axis=0) > 0
            gaps = np.where(plain, self.plain_gaps[:, number], gaps)
        errors = [self.basis.error[number], *(gaps * [away, later])]
        basis = self.basis.combined(weights, np.linalg.norm(errors, axis=0))
        if not plain.any():
            return basis
        kept, changed = np.flatnonzero(~plain), np.flatnonzero(plain)
        batches = [changed[first : first + BATCH] for first in range(0, len(changed), BATCH)]
        parts = [basis[kept], *(self._refitted(basis[rows], weights[rows]) for rows in batches)]
        return Basis.stacked(parts)[np.append(kept, changed).argsort()]

    def covers(self, points: Floats) -> Mask:
        """Which points (n, dim) are no further from those recorded than these are apart."""
        tree = KDTree(self.points)
        reach = tree.query(self.points, [min(9, len(self.points))])[0].max()
        return tree.query(points)[0] <= reach

    def _refitted(self, basis: Basis, weights: sparse.csr_array) -> Basis:
        """Numbers that were interpolated while warped, fitted to what `weights` give unwarped."""
        used = np.unique(weights.indices)
        recorded = self.basis[used]
        runs = recorded.unwarped(self.coefficients @ recorded.modes.T) @ weights[:, used].T
        return basis.refitted(runs, self.coefficients, self._least_squares)

    def _in_time(self, schedule: Schedule) -> tuple[Floats, Indices, Floats]:
        """Weights on the columns, (readings, columns), and what `Stencils.nearest` says."""
        weights, count = np.zeros((len(schedule), len(self.columns))), len(schedule)
        nearest, away = np.full(count, -1), np.zeros(count)
        names = np.array([*schedule.experiments, ""])[schedule.experiment]
        for (name, component), (own, stencils) in self._histories.items():
            rows = np.flatnonzero((names == name) & (schedule.component == component))
            times, (first, last) = schedule.time[rows], self.columns.time[own[[0, -1]]]
            within = np.abs(times - (first + last) / 2) <= (last - first) * (0.5 + 1e-9)
            rows = rows[within | (np.isnan(times) & np.isnan(first))]
            if rows.size:
                at = np.nan_to_num(schedule.time[rows, None])
                weights[np.ix_(rows, own)] = stencils.weights(at).toarray()
                closest, away[rows] = stencils.nearest(at)
                nearest[rows] = own[closest]
        if (nearest < 0).any():
            wanted, known = int(nearest.argmin()), self.columns.occasions
            span = [f"times from {known.times[0]:g} to {known.times[-1]:g}"] if known.times else []
            raise InputError(
                f"the surrogate has no state {schedule.occasion(wanted) or 'without a time'}: "
                f"its runs have {listing([*known.experiments, *span]) or 'one steady state'}"
            )
        return weights, nearest, away

    @cached_property
    def _plain_gains(self) -> Floats:
        """How much better each number is predicted unwarped, (2, numbers).

        One that never varies has no say: it is on a boundary, where predicting is extrapolating.
        """
        return (self.gaps**2 - self.plain_gaps**2) * np.linalg.norm(self.basis.modes, axis=1)

    @cached_property
    def _least_squares(self) -> Floats:
        """The map from a number's values in the kept runs to its mean and its modes."""
        return np.linalg.pinv(np.insert(self.coefficients, 0, 1, axis=1), FAINT)

    @cached_property
    def _space(self) -> Stencils:
        return Stencils(self.points)

    @cached_property
    def _histories(self) -> dict[tuple[str, int], tuple[Indices, Stencils]]:
        """For each experiment and component, its columns and the interpolation between them."""
        columns, series, histories = self.columns, _series(self.columns), {}
        for each in np.unique(series):
            own = np.flatnonzero(series == each)
            key = [*columns.experiments, ""][columns.experiment[own[0]]], columns.component[own[0]]
            histories[key] = own, Stencils(np.nan_to_num(columns.time[own, None]))
        return histories


def _rms(misses: list[Floats]) -> Floats:
    """Over the runs of each table, (runs, numbers)."""
    return np.sqrt(np.square(misses).mean(axis=1))


def _series(columns: Schedule) -> Indices:
    """A label for each column, which is the same for one component of one experiment."""
    return columns.experiment * (1 + columns.component.max()) + columns.component
