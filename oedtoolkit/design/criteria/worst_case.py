"""The noise setting that minimises a design's value."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.noise_model import NoiseModel

SCREENED = 24
DESCENTS = 3
MOST_ITERATIONS = 2000


def noisiest(noise: NoiseModel) -> Floats:
    """The θ with every σ at its upper bound and nominal correlation lengths."""
    theta = noise.nominal.copy()
    theta[: len(noise.sites)] = 1.0
    return theta


def worst_case(
    criterion: Criterion, design: Indices, warm_starts: Sequence[Floats] = ()
) -> tuple[float, Floats]:
    """The minimum value of a design (k,) within the noise bounds, and the θ that gives it.

    The value is not convex in θ, so L-BFGS-B is started from the worst of many settings, including
    the `warm_starts`, which were worst for other designs. Sites outside the design keep their upper
    σ, so that the θ returned is also a hard case for other designs.
    """
    design = np.sort(design)
    theta, free = noisiest(criterion.noise), criterion.noise.entries_of(design)

    def full_theta(setting: Floats) -> Floats:
        full = theta.copy()
        full[free] = setting
        return full

    def value_at(setting: Floats) -> float:
        return float(criterion.values(design[None], full_theta(setting))[0])

    # With independent noise, the value can only fall as σ grows, so the upper σ is the worst.
    if criterion.noise.independent or not free.size or not design.size:
        return value_at(theta[free]), theta
    scale = abs(value_at(theta[free])) or 1.0

    def scaled(setting: Floats) -> tuple[float, Floats]:
        value, gradient = criterion.value_and_gradient(design, full_theta(setting))
        return value / scale, gradient[free] / scale

    screened = _settings_to_screen(free >= len(criterion.noise.sites))
    starts = [start for settings in screened for start in sorted(settings, key=value_at)[:DESCENTS]]
    starts += sorted((start[free] for start in warm_starts), key=value_at)[:1]
    options = {"ftol": 1e-13, "gtol": 1e-8, "maxiter": MOST_ITERATIONS}
    bounds = [(0.0, 1.0)] * len(free)
    descents = [
        minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        for start in starts
    ]
    worst = min(descents, key=lambda descent: descent.fun)
    if worst.nit >= MOST_ITERATIONS:
        raise ConvergenceError(f"the search for the worst noise did not converge: {worst.message}")
    return worst.fun * scale, full_theta(worst.x)


def _settings_to_screen(is_length: np.ndarray) -> list[Floats]:
    """Random settings, with and without σ fixed at its upper bound, which is usually the worst."""
    # Clipping puts some of them on the faces and corners of the box, where minima often lie.
    anywhere = np.random.default_rng(0).uniform(-0.25, 1.25, (SCREENED, len(is_length))).clip(0, 1)
    return [np.unique(np.where(is_length, anywhere, 1.0), axis=0), np.unique(anywhere, axis=0)]
