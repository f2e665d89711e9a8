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
# Gauss-Newton steps do better than full Newton steps when farther than this from the MAP point,
# and for as long as each takes this share off the cost (Fletcher and Xu's rule).
GAUSS_NEWTON_DISTANCE, GAUSS_NEWTON_DECREASE = 2.0, 0.2
# Where the curvature is nearly zero, Newton's step is far too long. So it is cut at this many times
# the length of the Gauss-Newton step, or at one std if that is more (Steihaug's rule).
TRUST_FACTOR = 3.0
# A step of many prior stds can lead to where the PDE is very costly to solve, or has no solution.
# So it is cut at a reach: at first, this much more than the start's distance from the prior mean.
FIRST_REACH = 3.0
# A rejected step shrinks the reach. One that gains this share of what was predicted widens it.
GOOD_SHARE, REACH_GROWTH = 0.5, 2.0
# In a narrow valley a smaller reach would also cut the steps back to its floor, and stall.
LEAST_REACH = 1.0
# A correction that is longer than this share of its step is not of second order, and is not tried.
LONGEST_CORRECTION = 0.5
# After a step longer than this, a nonlinear PDE is solved only until the cost's error is this share
# of the step's slope.
ROUGH_STEP, ROUGH_SHARE = 0.3, 0.005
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
        error: What the cost may be out by, if the point is rough.
    """

    point: Linearization
    dual: Floats
    residual: Floats
    prior_norm: float
    error: float = 0.0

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
        self._gram_at_mean, self._rough_share = gram_at_mean, ROUGH_SHARE
        self._reach = FIRST_REACH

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
        decrease, self._reach = 0.0, FIRST_REACH + np.sqrt(abs(iterate.prior_norm))
        for iteration in range(max_iterations + 1):
            # Less noise can only raise a minimum's cost.
            if last_step <= STAGE_STEP and iterate.tempered_cost(self._weight) > 2 * ceiling:
                raise TooCostly("the readings cannot be fitted from this start")
            if self._weight < last_weight and last_step <= STAGE_STEP:
                self._weight, last_step = min(last_weight, self._weight * STAGE_FACTOR**2), np.inf
            weights = self._weight * self._whitening.transpose(iterate.residual)
            expansion = iterate.point.expand(weights)
            gradient = expansion.gradient + iterate.dual
            smoothed = self._prior.covariance(gradient)
            norm = np.sqrt(dot(self._prior.comm, gradient, smoothed))
            # The last step estimates the remaining distance only if the steps are shrinking fast.
            distance = min(norm, last_step) if contraction < 0.5 else norm
            small = norm <= tolerance * first and distance <= LONGEST_LAST_STEP
            # Also stop if the step is at round-off level, even if the gradient is not yet small.
            settled = small or min(norm, last_step) <= 1e-10
            if settled and self._weight == last_weight and not iterate.point.rough:
                return iterate
            if iteration == max_iterations:
                break
            # Short steps of constant length mean stagnation: in a narrow curved valley the full
            # Hessian overestimates the curvature. Every other step is then a Gauss-Newton step.
            stagnating = iteration % 2 == 0 and last_step < 1 and 0.8 < contraction < 1.25
            fresh = self._preconditioner.refresh(
                iterate.point, min(norm, last_step), needed=stagnating
            )
            # A freshly built preconditioner gives the Gauss-Newton step at no extra cost.
            radius = (
                0.0 if stagnating or decrease > GAUSS_NEWTON_DECREASE else GAUSS_NEWTON_DISTANCE
            )
            target = tolerance * first / (norm or 1)
            step, dual = self._step(
                expansion, gradient, smoothed, target, radius if fresh else np.inf
            )
            slope = dot(self._prior.comm, gradient, step)
            contraction, last_step = np.sqrt(abs(slope)) / (last_step or 1), np.sqrt(abs(slope))
            if (accepted := self._line_search(iterate, step, dual, slope, fresh)) is None:
                break
            before, after = (each.tempered_cost(self._weight) for each in (iterate, accepted))
            iterate, decrease = accepted, 1 - after / before if before else 0.0
        if iterate.point.rough and iteration < max_iterations:
            # Its cost misled, or the PDE has no solution there. Start again with full solves.
            self._rough_share = 0.0
            return self.solve(at_mean, start, tolerance, max_iterations, gently, ceiling)
        cause = "its iteration limit" if iteration == max_iterations else "a failed line search"
        raise ConvergenceError(
            f"the MAP point did not converge: after {iteration} Newton iterations it stopped at "
            f"{cause}, with a relative gradient of {norm / first:.1e} against {tolerance:g}. "
            "Check that the readings fit the model and the noise, or raise max_iterations"
        )

    def _iterate(self, point: Linearization, dual: Floats, error: float = 0.0) -> Iterate:
        prior_norm = dot(self._prior.comm, point.parameter - self._prior.mean, dual)
        residual = self._whitening.apply(point.readings) - self._data
        return Iterate(point, dual, residual, prior_norm, error * point.rough)

    def _first_norm(self, at_mean: Iterate) -> float:
        """The gradient's norm at the prior mean."""
        residual = self._last_weight * at_mean.residual
        if self._gram_at_mean is not None:
            return float(np.sqrt(abs(residual @ self._gram_at_mean @ residual)))
        gradient = at_mean.point.transpose(self._whitening.transpose(residual))
        return float(np.sqrt(self._prior.gram(gradient[None]).item()))

    def _step(
        self, expansion: Expansion, gradient: Floats, smoothed: Floats, target: float, radius: float
    ) -> tuple[Floats, Floats]:
        """Newton's step and its dual, by truncated CG, which also stops at negative curvature.

        Args:
            smoothed: C times the gradient.
            target: The fraction of this gradient that the outer tolerance allows to remain.
            radius: If the Gauss-Newton step is longer than this, it is returned instead.
        """
        comm, residual = self._prior.comm, -gradient
        direction, direction_dual = self._preconditioner.apply(residual, -smoothed, self._weight)
        size = dot(comm, residual, direction)
        if not size > 0:  # Round-off has spoilt the preconditioner.
            return -smoothed, residual
        if size > radius**2:
            return direction, direction_dual
        # An Eisenstat-Walker-style forcing term: CG's relative tolerance shrinks with √size, which
        # estimates the distance to the MAP point. The second argument prevents oversolving.
        forcing = max(min(0.5, 0.3 * np.sqrt(size)), min(0.3 * target, 0.1))
        goal, farthest = forcing**2 * size, max(TRUST_FACTOR**2 * size, 1.0)
        # step·step, step·direction and direction·direction, in the Gauss-Newton Hessian.
        travelled, across, ahead = 0.0, 0.0, size
        step, step_dual = np.zeros_like(gradient), np.zeros_like(gradient)
        for count in range(MOST_CG_STEPS):
            image = expansion.hessian(direction, self._weigh) + direction_dual
            curvature = dot(comm, direction, image)
            if curvature <= 0:
                return (step, step_dual) if count else (direction, direction_dual)
            longest = (np.sqrt(across**2 + ahead * (farthest - travelled)) - across) / ahead
            length = min(size / curvature, longest)
            step, step_dual = step + length * direction, step_dual + length * direction_dual
            if length == longest:
                break
            residual = residual - length * image
            smoothed = self._prior.covariance(residual)
            scaled, scaled_dual = self._preconditioner.apply(residual, smoothed, self._weight)
            size, previous = dot(comm, residual, scaled), size
            if size <= goal:
                break
            kept = size / previous
            direction, direction_dual = (
                scaled + kept * direction,
                scaled_dual + kept * direction_dual,
            )
            travelled += length * (2 * across + length * ahead)
            across, ahead = kept * (across + length * ahead), size + kept**2 * ahead
        return step, step_dual

    def _weigh(self, readings: Floats) -> Floats:
        return self._weight * self._whitening.weigh(readings)

    def _line_search(
        self, iterate: Iterate, step: Floats, dual: Floats, slope: float, fresh: bool
    ) -> Iterate | None:
        """The next iterate along a step, if any is better. This also updates the reach.

        Args:
            fresh: Whether the preconditioner holds the Jacobian at `iterate`.
        """
        cost, size = iterate.tempered_cost(self._weight), self._prior_length(step, dual)
        # Close to the solution, the decrease is smaller than the cost's round-off.
        slack = 1e-10 * (1 + cost) + self._weight * iterate.error
        change: Floats | None = None
        for halvings in range(MOST_HALVINGS):
            length = self._reach / max(size, self._reach) / 2**halvings
            fall = -length * slope
            bound = cost - ARMIJO * fall + slack
            error = self._rough_share * fall / self._weight if fall > ROUGH_STEP**2 else 0.0
            trial, trial_cost = self._try(iterate, length * step, length * dual, error)
            # Second-order correction: move the trial towards the readings that J predicted for it.
            for _ in range(MOST_CORRECTIONS):
                if trial is None or trial_cost <= bound or not self._preconditioner.ready:
                    break
                if change is None:
                    change = (
                        self._preconditioner.change(step)
                        if fresh
                        else self._whitening.apply(iterate.point.jacobian(step))
                    )
                missed = iterate.residual + length * change - trial.residual
                correction = self._preconditioner.fit(missed, self._weight)
                if not self._prior_length(*correction) <= LONGEST_CORRECTION * length * size:
                    break
                excess = trial_cost - bound
                trial, trial_cost = self._try(trial, *correction, error)
                if trial_cost - bound > excess / 4:
                    break
            if trial_cost <= bound:
                if halvings:
                    self._reach = max(length * size, LEAST_REACH)
                if cost - trial_cost > GOOD_SHARE * fall * (1 - length / 2):
                    self._reach = max(self._reach, REACH_GROWTH * length * size)
                return trial
        return None

    def _prior_length(self, step: Floats, dual: Floats) -> float:
        """In prior stds."""
        return np.sqrt(abs(dot(self._prior.comm, step, dual)))

    def _try(
        self, iterate: Iterate, step: Floats, dual: Floats, error: float
    ) -> tuple[Iterate | None, float]:
        """The iterate after a step, and its cost, which is infinite if the PDE solve fails.

        The solve may leave this much `error` in the cost without tempering.
        """
        allowed = error / (1 + np.linalg.norm(iterate.residual))

        def negligible(errors: Floats) -> bool:
            return bool(np.linalg.norm(self._whitening.apply(errors)) < allowed)

        with np.errstate(over="ignore", invalid="ignore"), suppress(ConvergenceError):
            point = iterate.point.moved(
                iterate.point.parameter + step, negligible if error else None
            )
            trial = self._iterate(point, iterate.dual + dual, error)
            if np.isfinite(cost := trial.tempered_cost(self._weight)):
                return trial, cost
        return None, np.inf
