"""The preconditioner of Newton-CG. A direction's "dual" is C⁻¹ times that direction."""

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.model import Gaussian, Linearization
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.jacobians import whitened_jacobian
from oedtoolkit.parallel.collectives import owned_range, summed

# Beyond this many readings, a dense Jacobian is too large to precondition with.
MOST_PRECONDITIONED = 2_000
# One CG step costs about as much as this many rows of a dense Jacobian and its Gram matrix.
ROWS_PER_CG_STEP = 6
# More posterior stds than this from the MAP point, an old Jacobian points the wrong way. Keeping it
# for an iteration costs about so many CG steps, in rejected trials and further iterations.
FAR, COST_OF_STALENESS = 5.0, 50
# A Jacobian that predicts the change in the readings to this share is as good as new.
LINEAR = 1e-8


class DataSpaceInverse:
    """C − C Jᵀ(J C Jᵀ + I)⁻¹J C, the inverse Gauss-Newton Hessian at an earlier iterate.

    J is whitened. It is rebuilt once keeping the last one has cost as much as a build.
    """

    def __init__(self, prior: Gaussian, whitening: Whitening) -> None:
        self._prior, self._whitening = prior, whitening
        self.ready, self._build_cost = False, np.nan
        self._origin = prior.mean, np.zeros(0)  # The parameter and the readings where J was built.
        self._spent = 12.0  # About what the first Newton steps would cost without it.

    def refresh(self, point: Linearization, distance: float, needed: bool) -> bool:
        """Rebuild at `point` if worthwhile, and say whether J is now the one there.

        `distance` is about how far the MAP point is, in posterior stds.
        """
        if np.isnan(self._build_cost):
            self._build_cost = self._cost_at(point)
        if self.ready and self._is_linear_up_to(point):
            return True
        self._spent += COST_OF_STALENESS * (distance > FAR)
        # Near the MAP point, few iterations are left to repay a rebuild.
        worthwhile = self._spent >= self._build_cost * (1 if distance > 1 else 3)
        if not (worthwhile or (needed and np.isfinite(self._build_cost))):
            return False
        self._jacobian = whitened_jacobian(point, self._prior, self._whitening)
        eigenvalues, self._vectors = np.linalg.eigh(self._prior.gram(self._jacobian))
        # Inflate λ slightly, or the subtraction in `apply` would cancel completely for huge λ.
        self._eigenvalues, self._spent = eigenvalues.clip(0) * (1 + 1e-10), 0.0
        self.ready, self._origin = True, (point.parameter, point.readings)
        return True

    def apply(self, residual: Floats, smoothed: Floats, weight: float) -> tuple[Floats, Floats]:
        """The preconditioned residual, and its dual, when the misfit has this weight.

        `smoothed` is C times the residual.
        """
        self._spent += 1
        if not self.ready:
            return smoothed, residual
        dual = residual - self._data_space_solve(self.change(smoothed), weight)
        return self._prior.covariance(dual), dual

    def fit(self, readings: Floats, weight: float) -> tuple[Floats, Floats]:
        """The most probable step, and its dual, given this change in the whitened readings."""
        dual = self._data_space_solve(readings, weight)
        return self._prior.covariance(dual), dual

    def change(self, step: Floats) -> Floats:
        """What J predicts that a step adds to the whitened readings."""
        return summed(self._prior.comm, self._jacobian @ step)

    def _is_linear_up_to(self, point: Linearization) -> bool:
        parameter, readings = self._origin
        actual = self._whitening.apply(point.readings - readings)
        missed = actual - self.change(point.parameter - parameter)
        return bool(np.linalg.norm(missed) < LINEAR * np.linalg.norm(actual))

    def _cost_at(self, point: Linearization) -> float:
        """That of a build, in CG steps."""
        rows, size = self._whitening.rows, owned_range(self._prior.comm, len(self._prior.mean))[1]
        solves = min(point.solves_for(rows), size)
        return solves / ROWS_PER_CG_STEP if len(rows) <= MOST_PRECONDITIONED else np.inf

    def _data_space_solve(self, readings: Floats, weight: float) -> Floats:
        # Apply Jᵀ(J C Jᵀ + I/weight)⁻¹ by eigenvectors, to stay accurate when λ is large.
        along = readings @ self._vectors / (1 / weight + self._eigenvalues)
        return self._vectors @ along @ self._jacobian
