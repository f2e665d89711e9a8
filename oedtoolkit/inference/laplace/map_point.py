"""The most probable parameter given readings, by inexact Newton-CG with the full Hessian.

The cost is ½‖L⁻¹f(z) − y‖² + ½‖z − mean‖² in C⁻¹. Every direction is made by applying C, so C⁻¹
times it (its "dual") needs no solve. Step lengths are in posterior standard deviations (stds).
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.model import Expansion, Gaussian, Linearization
from oedtoolkit.core.whitening import Whitening
from oedtoolkit.inference.laplace.preconditioner import DataSpaceInverse
from oedtoolkit.parallel.collectives import dot

MOST_ITERATIONS = 100
MOST_CG_STEPS = 500
MOST_HALVINGS = 30
MOST_CORRECTIONS = 6
ARMIJO = 1e-4
# Convergence also needs a step shorter than this, however large the first gradient was.
LONGEST_LAST_STEP = 1e-2
# Farther than this from the MAP point, Gauss-Newton steps do better than full Newton steps.
GAUSS_NEWTON_DISTANCE = 10.0
# Continuation in the noise: a misfit above this many noise stds makes the cost so nonlinear that
# steps are tiny. So the noise is first inflated, then reduced by STAGE_FACTOR at each stage.
LARGEST_MISFIT = 30.0
STAGE_FACTOR = 5.0
# A stage ends once a step is shorter than this.
STAGE_STEP = 2.0


class TooCostly(ConvergenceError):
    """A descent that was given up, since it cannot end below the cost that was asked for."""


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
        return self.tempered_cost(1.0)

    def tempered_cost(self, weight: float) -> float:
        """The cost with the noise's variance divided by `weight`."""
        return float(weight * self.residual @ self.residual + self.prior_norm) / 2


class NewtonCG:
    """Finds the MAP point for one set of readings. Collective.

    Args:
        prior: The distribution of z.
        whitening: The sites that were read, and their noise.
        data: The whitened readings y.
        weight: The noise's variance is divided by this.
        gram_at_mean: The whitened J C Jᵀ at the prior mean. Where many solves start elsewhere, it
            saves factorising there for each.
    """

    def __init__(
        self,
        prior: Gaussian,
        whitening: Whitening,
        data: Floats,
        weight: float = 1.0,
        gram_at_mean: Floats | None = None,
    ) -> None:
        self._prior, self._whitening, self._data = prior, whitening, data
        self._preconditioner = DataSpaceInverse(prior, whitening)
        self._weight = self._last_weight = weight
        self._gram_at_mean = gram_at_mean

    def solve(
        self,
        at_mean: Linearization,
        start: Linearization | None = None,
        tolerance: float = 1e-6,
        max_iterations: int = MOST_ITERATIONS,
        gently: bool = False,
        ceiling: float = np.inf,
    ) -> Iterate:
        """Reduce the gradient's norm in C to `tolerance` of its value at the prior mean.

        Args:
            at_mean: The forward map at the prior mean.
            start: The first iterate; by default, the prior mean.
            gently: Whether the noise is first inflated until the start fits the readings.
            ceiling: Raise TooCostly once it is plain that the minimum's cost is above this.
        """
        iterate = self._iterate(at_mean, np.zeros_like(self._prior.mean))
        first = self._first_norm(iterate)
        if start is not None:
            first = max(first, 1.0)  # In a symmetric problem, the gradient at the mean is zero.
            iterate = self._iterate(
                start, self._prior.precision(start.parameter - self._prior.mean)
            )
        misfit, last_step, contraction = np.sqrt(np.mean(iterate.residual**2)), np.inf, 0.0
        largest, last_weight = 1.0 if gently else LARGEST_MISFIT, self._last_weight
        self._weight = min((largest / max(misfit, largest)) ** 2, last_weight)
        for iteration in range(max_iterations + 1):
            # Less noise can only raise a minimum's cost.
            if last_step <= STAGE_STEP and iterate.tempered_cost(self._weight) > 2 * ceiling:
                raise TooCostly("the readings cannot be fitted from this start")
            if self._weight < last_weight and last_step <= STAGE_STEP:
                self._weight, last_step = min(last_weight, self._weight * STAGE_FACTOR**2), np.inf
            weights = self._weight * self._whitening.transpose(iterate.residual)
            expansion = iterate.point.expand(weights)
            gradient = expansion.gradient + iterate.dual
            norm = self._norm(gradient)
            # The last step estimates the remaining distance only if the steps are shrinking fast.
            distance = min(norm, last_step) if contraction < 0.5 else norm
            small = norm <= tolerance * first and distance <= LONGEST_LAST_STEP
            # Also stop if the step is at round-off level, even if the gradient is not yet small.
            if self._weight == last_weight and (small or min(norm, last_step) <= 1e-10):
                return iterate
            if iteration == max_iterations:
                break
            # Short steps of constant length mean stagnation: in a narrow curved valley the full
            # Hessian overestimates the curvature. Every other step is then a Gauss-Newton step.
            stagnating = iteration % 2 == 0 and last_step < 1 and 0.8 < contraction < 1.25
            fresh = self._preconditioner.refresh(iterate.point, last_step, needed=stagnating)
            # A freshly built preconditioner gives the Gauss-Newton step at no extra cost.
            radius = (0.0 if stagnating else GAUSS_NEWTON_DISTANCE) if fresh else np.inf
            step, dual = self._step(expansion, gradient, tolerance * first / (norm or 1), radius)
            slope = dot(self._prior.comm, gradient, step)
            contraction, last_step = np.sqrt(abs(slope)) / (last_step or 1), np.sqrt(abs(slope))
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

    def _first_norm(self, at_mean: Iterate) -> float:
        """The gradient's norm at the prior mean."""
        residual = self._last_weight * at_mean.residual
        if self._gram_at_mean is not None:
            return float(np.sqrt(abs(residual @ self._gram_at_mean @ residual)))
        return self._norm(at_mean.point.transpose(self._whitening.transpose(residual)))

    def _step(
        self, expansion: Expansion, gradient: Floats, target: float, radius: float
    ) -> tuple[Floats, Floats]:
        """Newton's step and its dual, by truncated CG, which also stops at negative curvature.

        Args:
            target: The fraction of this gradient that the outer tolerance allows to remain.
            radius: If the Gauss-Newton step is longer than this, it is returned instead.
        """
        comm, residual = self._prior.comm, -gradient
        direction, direction_dual = self._preconditioner.apply(residual, self._weight)
        size = dot(comm, residual, direction)
        if not size > 0:  # Round-off has spoilt the preconditioner.
            return self._prior.covariance(residual), residual
        if size > radius**2:
            return direction, direction_dual
        # An Eisenstat-Walker-style forcing term: CG's relative tolerance shrinks with √size, which
        # estimates the distance to the MAP point. The second argument prevents oversolving.
        forcing = max(min(0.3, 0.15 * np.sqrt(size)), min(0.3 * target, 0.1))
        goal = forcing**2 * size
        step, step_dual = np.zeros_like(gradient), np.zeros_like(gradient)
        for count in range(MOST_CG_STEPS):
            image = expansion.hessian(direction, self._weigh) + direction_dual
            curvature = dot(comm, direction, image)
            if curvature <= 0:
                return (step, step_dual) if count else (direction, direction_dual)
            length = size / curvature
            step, step_dual = step + length * direction, step_dual + length * direction_dual
            residual = residual - length * image
            scaled, scaled_dual = self._preconditioner.apply(residual, self._weight)
            size, previous = dot(comm, residual, scaled), size
            if size <= goal:
                break
            direction = scaled + size / previous * direction
            direction_dual = scaled_dual + size / previous * direction_dual
        return step, step_dual

    def _weigh(self, readings: Floats) -> Floats:
        return self._weight * self._whitening.weigh(readings)

    def _line_search(
        self, iterate: Iterate, step: Floats, dual: Floats, slope: float
    ) -> Iterate | None:
        cost = iterate.tempered_cost(self._weight)
        # Close to the solution, the decrease is smaller than the cost's round-off.
        slack = 1e-10 * (1 + cost)
        change: Floats | None = None
        for length in 0.5 ** np.arange(MOST_HALVINGS):
            bound = cost + ARMIJO * length * slope + slack
            trial, trial_cost = self._try(iterate, length * step, length * dual)
            # Second-order correction: move the trial towards the readings that J predicted for it.
            for _ in range(MOST_CORRECTIONS):
                if trial is None or trial_cost <= bound or not self._preconditioner.ready:
                    break
                if change is None:
                    change = self._whitening.apply(iterate.point.jacobian(step))
                missed = iterate.residual + length * change - trial.residual
                excess = trial_cost - bound
                trial, trial_cost = self._try(
                    trial, *self._preconditioner.fit(missed, self._weight)
                )
                if trial_cost - bound > excess / 4:
                    break
            if trial_cost <= bound:
                return trial
        return None

    def _try(self, iterate: Iterate, step: Floats, dual: Floats) -> tuple[Iterate | None, float]:
        """The iterate after a step, and its cost, which is infinite if the PDE solve fails."""
        with np.errstate(over="ignore", invalid="ignore"), suppress(ConvergenceError):
            point = iterate.point.moved(iterate.point.parameter + step)
            trial = self._iterate(point, iterate.dual + dual)
            if np.isfinite(cost := trial.tempered_cost(self._weight)):
                return trial, cost
        return None, np.inf
