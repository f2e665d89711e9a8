"""Where to read next, given the readings so far."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from oedtoolkit.core.arrays import Floats, whole_number
from oedtoolkit.core.errors import InputError, check_choice, listing
from oedtoolkit.core.geometry.region import encloses
from oedtoolkit.core.geometry.simplices import Simplices
from oedtoolkit.core.indices import Index
from oedtoolkit.core.noise import Noise, NoiseByKind
from oedtoolkit.core.results.design import Design
from oedtoolkit.core.results.posterior import Posterior
from oedtoolkit.core.sites import Sites
from oedtoolkit.design.search.anywhere import Gain, added_gain, score_and_refine
from oedtoolkit.design.search.robust import evaluate, optimize

if TYPE_CHECKING:
    from oedtoolkit.surrogate.sampling.samples import Samples

DRAWS = 1024
BAYESIAN_STEPS, BAYESIAN_STARTS = 50, 5


def next_sensors(
    posterior: Posterior,
    noise: NoiseByKind,
    budget: int = 1,
    *,
    sites: Sites | ArrayLike | None = None,
    method: str = "gradient",
    **options: Any,
) -> Design:
    """The sensors that would add most to a posterior, at the worst noise.

    No site is chosen that was read or is forbidden. Collective on a problem's mesh.

    Args:
        posterior: From `infer` or `laplace`, or from a surrogate's `condition`.
        noise: That of the new sensors.
        budget: How many to choose together.
        sites: The candidates: the problem's own, or points at which the state is read. A surrogate
            needs none, and then searches its whole domain.
        method: For that search, "gradient" or "bayesian".
        options: With `sites`, those of a `Request`, such as `min_spacing`; otherwise just `seed`.
    """
    check_choice(method, SEARCHES, "method")
    if sites is not None:
        if np.ndim(options.get("costs", 0)):  # The criterion also has the sites that were read.
            options["costs"] = {Index(site): x for site, x in enumerate(options["costs"])}
        return optimize(posterior.criterion(sites, noise), budget, **options)
    seed = options.pop("seed", 0)
    if options:
        raise InputError(f"a search of the whole domain takes no {listing(options)}: give sites=")
    if posterior.method != "surrogate":
        raise InputError("only a surrogate can search its whole domain: give candidate sites=")
    points = place_anywhere(
        cast("Samples", posterior.sample(DRAWS, seed)), noise, budget, method, seed
    )
    return evaluate(posterior.criterion(points, noise), range(budget))


def place_anywhere(
    draws: Samples, noise: NoiseByKind, budget: int, method: str = "gradient", seed: int = 0
) -> Floats:
    """Points (budget, dim) for a surrogate's draws, each the best beside those before it."""
    if not isinstance(noise, Noise) or noise.correlation_length is not None:
        raise InputError("a search of the whole domain needs one independent Noise: or give sites=")
    std, outline = noise.std_bounds()[1], draws.coupling.domain.outline
    if std.ndim and len(std) > 1:
        raise InputError("a search of the whole domain needs the same std at every site")
    rng = np.random.default_rng(whole_number(seed, "the seed", least=0))
    points = np.empty((0, outline.vertices.shape[1]))
    for _ in range(whole_number(budget, "the budget")):
        gain = added_gain(lambda at: draws.state(at) / std, points, rng)
        points = np.vstack([points, SEARCHES[method](gain, outline, rng)])
    return points


def bayesian_optimisation(gain: Gain, outline: Simplices, rng: np.random.Generator) -> Floats:
    """The search of Cordero Encinar, Schröder and Duncan: a Gaussian process picks each trial."""
    from bayes_opt import BayesianOptimization

    low, extent = outline.vertices.min(axis=0), np.ptp(outline.vertices, axis=0)
    axes = "xyz"[: len(low)]
    # A point on the outline is a first answer, so that there is always one inside the domain.
    start = outline.sample(1, rng)
    tried = [(float(gain(start)[0]), start[0])]

    def value(**shares: float) -> float:
        point = low + extent * np.array([[shares[axis] for axis in axes]])
        if not encloses(outline, point)[0]:  # A gain of 0 there would hide optima on the outline.
            point = outline.vertices[[np.linalg.norm(outline.vertices - point, axis=1).argmin()]]
        tried.append((float(gain(point)[0]), point[0]))
        return tried[-1][0]

    box, state = dict.fromkeys(axes, (0.0, 1.0)), int(rng.integers(2**31))
    search = BayesianOptimization(value, box, random_state=state, verbose=0)
    with warnings.catch_warnings(action="ignore"):  # Of the Gaussian process's own fitting.
        search.maximize(BAYESIAN_STARTS, BAYESIAN_STEPS)
    return max(tried, key=lambda trial: trial[0])[1]


SEARCHES = {"gradient": score_and_refine, "bayesian": bayesian_optimisation}
