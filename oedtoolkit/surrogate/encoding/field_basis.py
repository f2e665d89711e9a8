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

# So many runs show how a warped field varies between its points.
KEPT_RUNS = 1024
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
        coefficients: Those of some runs, (n, coefficients), if the field is warped and sensors
            read it. It is then interpolated unwarped. Otherwise, a value beside a boundary that
            is held at zero could come out several times too small.
    """

    basis: Basis
    points: Floats
    columns: Schedule
    gaps: Floats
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
        if noisy and (basis.bend == 1).any():
            made = replace(made, coefficients=basis.encode(runs[: min(trained, KEPT_RUNS)]))
            misses = [basis.warped(unseen @ each.T) - basis.warped(unseen) for each in predictors]
        else:
            unseen = basis.warped(unseen) + basis.offset / basis.amplitude
            misses = [unseen @ each.T - unseen for each in predictors]
        return replace(made, gaps=np.sqrt(np.square(misses).mean(axis=1)))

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
        errors = [self.basis.error[number], *(self.gaps[:, number] * [away, later])]
        basis = self.basis.combined(weights, np.linalg.norm(errors, axis=0))
        if not len(self.coefficients) or not (away + later).any():
            return basis
        batches = np.array_split(np.arange(len(owners)), 1 + len(owners) // KEPT_RUNS)
        return Basis.stacked([self._refitted(basis[rows], weights[rows]) for rows in batches])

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


def _series(columns: Schedule) -> Indices:
    """A label for each column, which is the same for one component of one experiment."""
    return columns.experiment * (1 + columns.component.max()) + columns.component
