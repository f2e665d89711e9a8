"""The most probable parameter given readings, by inexact Newton-CG with the full Hessian.

The cost is ½‖L⁻¹f(z) − y‖² + ½‖z − mean‖² in C⁻¹. Every direction is made by applying C, so its
image under C⁻¹, called its dual here, is known without a solve.
"""

from dataclasses import dataclass

import numpy as np

from oedtoolkit.adjoint.jacobians import weighted_jacobian
from oedtoolkit.adjoint.whitening import Whitening
from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.forward import Expansion, Gaussian, Linearization
from oedtoolkit.core.parallel import dot, owned_range, summed

MOST_ITERATIONS = 100
MOST_CG_STEPS = 500
MOST_HALVINGS = 30
ARMIJO = 1e-4
# However large the first gradient was, the last step is shorter than this many posterior stds.
LONGEST_LAST_STEP = 1e-2
# Beyond this many readings, a dense Jacobian is too large to precondition with.
MOST_PRECONDITIONED = 2_000
# One CG step costs about as much as this many rows of a dense Jacobian and its Gram matrix.
ROWS_PER_CG_STEP = 6


@dataclass(frozen=True, eq=False)
class Iterate:
    """A parameter with its cost.

    Attributes:
        point: The forward map there.
        dual: C⁻¹(z − mean).
        residual: The whitened misfit.
        prior_norm: ‖z − mean‖² in C⁻¹.
    """

    point: Linearization
    dual: Floats
    residual: Floats
    prior_norm: float

    @property
    def cost(self) -> float:
        return float(self.residual @ self.residual + self.prior_norm) / 2


class NewtonCG:
    """Finds the MAP point for one set of readings. Collective.

    Args:
        prior: The law of z.
        whitening: The sites that were read, and their noise.
        data: The whitened readings y.
    """

    def __init__(self, prior: Gaussian, whitening: Whitening, data: Floats) -> None:
        self._prior, self._whitening, self._data = prior, whitening, data
        self._preconditioner = _DataSpaceInverse(prior, whitening)

    def solve(
        self,
        at_mean: Linearization,
        start: Linearization | None = None,
        tolerance: float = 1e-6,
        max_iterations: int = MOST_ITERATIONS,
    ) -> Iterate:
        """Reduce the gradient's norm in C to `tolerance` of its value at the prior mean.

        Args:
            at_mean: The forward map at the prior mean.
            start: The first iterate, if not that.
        """
        iterate = self._iterate(at_mean, np.zeros_like(self._prior.mean))
        first = self._norm(at_mean.transpose(self._whitening.transpose(iterate.residual)))
        if start is not None and first > 0:
            iterate = self._iterate(
                start, self._prior.precision(start.parameter - self._prior.mean)
            )
        last_step = np.inf
        for iteration in range(max_iterations + 1):
            expansion = iterate.point.expand(self._whitening.transpose(iterate.residual))
            gradient = expansion.gradient + iterate.dual
            norm = self._norm(gradient)
            small = norm <= tolerance * first and min(norm, last_step) <= LONGEST_LAST_STEP
            # A step within round-off of zero leaves nothing to gain, whatever the gradient.
            if small or min(norm, last_step) <= 1e-10:
                return iterate
            if iteration == max_iterations:
                break
            self._preconditioner.refresh_if_worthwhile(iterate.point)
            step, dual = self._newton_step(expansion, gradient, tolerance * first / norm)
            slope = dot(self._prior.comm, gradient, step)
            last_step = np.sqrt(abs(slope))
            if (accepted := self._line_search(iterate, step, dual, slope)) is None:
                break
            iterate = accepted
        cause = "its iteration limit" if iteration == max_iterations else "a failed line search"
        raise ConvergenceError(
            f"the MAP point did not converge: after {iteration} Newton iterations it stopped at "
            f"{cause}, with a relative gradient of {norm / first:.1e} against {tolerance:g}. "
            "Check that the readings fit the model and the noise, or raise max_iterations"
        )

    def _iterate(self, point: Linearization, dual: Floats) -> Iterate:
        prior_norm = dot(self._prior.comm, point.parameter - self._prior.mean, dual)
        return Iterate(point, dual, self._whitening.apply(point.readings) - self._data, prior_norm)

    def _norm(self, gradient: Floats) -> float:
        return float(np.sqrt(dot(self._prior.comm, gradient, self._prior.covariance(gradient))))

    def _newton_step(
        self, expansion: Expansion, gradient: Floats, wanted: float
    ) -> tuple[Floats, Floats]:
        """A step and its dual, by CG that stops early far from the solution or at a saddle."""
        comm, residual = self._prior.comm, -gradient
        direction, direction_dual = self._preconditioner.apply(residual)
        size = dot(comm, residual, direction)
        # √size is about the distance to the MAP point, in posterior standard deviations.
        forcing = max(min(0.3, 0.3 * size**0.25), min(0.3 * wanted, 0.1))
        goal = forcing**2 * size
        step, step_dual = np.zeros_like(gradient), np.zeros_like(gradient)
        for count in range(MOST_CG_STEPS):
            image = expansion.hessian(direction, self._whitening.weigh) + direction_dual
            curvature = dot(comm, direction, image)
            if curvature <= 0:
                return (step, step_dual) if count else (direction, direction_dual)
            length = size / curvature
            step, step_dual = step + length * direction, step_dual + length * direction_dual
            residual = residual - length * image
            smoothed, smoothed_dual = self._preconditioner.apply(residual)
            size, previous = dot(comm, residual, smoothed), size
            if size <= goal:
                break
            direction = smoothed + size / previous * direction
            direction_dual = smoothed_dual + size / previous * direction_dual
        return step, step_dual

    def _line_search(
        self, iterate: Iterate, step: Floats, dual: Floats, slope: float
    ) -> Iterate | None:
        # Close to the solution, the decrease is smaller than the cost's round-off.
        slack = 1e-10 * (1 + iterate.cost)
        for length in 0.5 ** np.arange(MOST_HALVINGS):
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    point = iterate.point.moved(iterate.point.parameter + length * step)
                    trial = self._iterate(point, iterate.dual + length * dual)
                    if trial.cost <= iterate.cost + ARMIJO * length * slope + slack:
                        return trial
            except ConvergenceError:
                pass  # A step so long that the PDE fails is a rejected step.
        return None


class _DataSpaceInverse:
    """C − C Jᵀ(J C Jᵀ + I)⁻¹J C, the inverse Gauss-Newton Hessian at an earlier iterate.

    J is whitened. It is renewed once the CG steps taken with it have cost as much as a new one.
    """

    def __init__(self, prior: Gaussian, whitening: Whitening) -> None:
        self._prior, self._whitening = prior, whitening
        self._jacobian: Floats | None = None
        rows = len(whitening.rows)
        solves = min(rows, owned_range(prior.comm, len(prior.mean))[1])
        self._price = solves / ROWS_PER_CG_STEP if rows <= MOST_PRECONDITIONED else np.inf
        self._spent = 12.0  # About what the first Newton steps would cost without it.

    def refresh_if_worthwhile(self, point: Linearization) -> None:
        if self._spent >= self._price:
            identity = np.eye(len(self._whitening.rows))
            self._jacobian = weighted_jacobian(
                point, self._prior, self._whitening.transpose(identity)
            )
            eigenvalues, vectors = np.linalg.eigh(self._prior.gram(self._jacobian))
            # The subtraction below loses a digit for each digit of λ, so the largest are capped.
            gains = 1 / (1 + eigenvalues.clip(0) * (1 + 1e-10))
            self._inverse, self._spent = (vectors * gains) @ vectors.T, 0.0

    def apply(self, residual: Floats) -> tuple[Floats, Floats]:
        """The preconditioned residual, and its dual."""
        self._spent += 1
        smoothed = self._prior.covariance(residual)
        if self._jacobian is None:
            return smoothed, residual
        weights = self._inverse @ summed(self._prior.comm, self._jacobian @ smoothed)
        dual = residual - weights @ self._jacobian
        return self._prior.covariance(dual), dual
