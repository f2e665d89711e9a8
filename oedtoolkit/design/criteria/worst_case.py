"""The noise setting at which a design is worth least."""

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
    criterion: Criterion, design: Indices, suspects: Sequence[Floats] = ()
) -> tuple[float, Floats]:
    """The least value of a design (k,) over the noise box, and the θ that gives it.

    Sites outside the design keep their upper σ, which makes that θ a hard test for other designs
    too. The value is not convex in θ, so descents start from the worst of many settings,
    among them the `suspects` that were worst for other designs.
    """
    design = np.sort(design)
    theta, free = noisiest(criterion.noise), criterion.noise.entries_of(design)

    def placed(setting: Floats) -> Floats:
        full = theta.copy()
        full[free] = setting
        return full

    def value_at(setting: Floats) -> float:
        return float(criterion.values(design[None], placed(setting))[0])

    # Independent noise can only hide more as it grows.
    if criterion.noise.independent or not free.size or not design.size:
        return value_at(theta[free]), theta
    scale = abs(value_at(theta[free])) or 1.0

    def scaled(setting: Floats) -> tuple[float, Floats]:
        value, gradient = criterion.value_and_gradient(design, placed(setting))
        return value / scale, gradient[free] / scale

    screened = _settings_to_screen(free >= len(criterion.noise.sites))
    starts = [start for settings in screened for start in sorted(settings, key=value_at)[:DESCENTS]]
    starts += sorted((suspect[free] for suspect in suspects), key=value_at)[:1]
    options = {"ftol": 1e-13, "gtol": 1e-8, "maxiter": MOST_ITERATIONS}
    bounds = [(0.0, 1.0)] * len(free)
    descents = [
        minimize(scaled, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        for start in starts
    ]
    worst = min(descents, key=lambda descent: descent.fun)
    if worst.nit >= MOST_ITERATIONS:
        raise ConvergenceError(f"the search for the worst noise did not converge: {worst.message}")
    return worst.fun * scale, placed(worst.x)


def _settings_to_screen(is_length: np.ndarray) -> list[Floats]:
    """Settings anywhere in the box, and the same with the upper σ, which is usually the worst."""
    # Clipping puts a share of them on the box's faces and corners.
    anywhere = np.random.default_rng(0).uniform(-0.25, 1.25, (SCREENED, len(is_length))).clip(0, 1)
    return [np.unique(np.where(is_length, anywhere, 1.0), axis=0), np.unique(anywhere, axis=0)]
