"""Whether real solves bear out a Laplace approximation."""

from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from oedtoolkit.core.errors import NO_VALUE
from oedtoolkit.core.geometry.space_filling import space_filling
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.sites import Sites
from oedtoolkit.inference.jobs import Jobs
from oedtoolkit.inference.likelihood import LogPosterior
from oedtoolkit.inference.sampling.modes import Mode
from oedtoolkit.io.checkpoints import Outcome
from oedtoolkit.parallel.collectives import summed

PRIOR_DRAWS, FIRST_DRAWS, DRAWS = 16, 32, 160
# If the weights vary by this share of their mean, no mean is off by more than this share of a
# standard deviation (Cauchy-Schwarz), and no standard deviation by more than about 0.7 of it.
EVEN = 0.06
# The state and the forecasts count as linear if their tangents miss by this share of their spread.
LINEAR = 0.05
STATE_POINTS = 48
# They are also tested this many times as far out, where a rare overflow or threshold would show.
# The miss that is allowed there grows as a cubic's would.
TAIL = 3.0


class Survey(NamedTuple):
    """Real solves at a few draws from the prior.

    Attributes:
        linear: Whether the readings are linear in z, so that there can be no other mode.
        missed: The share of the variance that lies where the Laplace approximation has no mass.
        solves_each: What a forward solve costs.
    """

    linear: bool
    missed: float
    solves_each: float


def survey(target: LogPosterior, mode: Mode, jobs: Jobs, seed: int) -> Survey:
    """Compare the model with its tangent at a mode, all over the prior. Collective."""
    prior, law = target.prior, mode.law
    zs = prior.mean + prior.deviations([Key(seed, Stream.SURVEY, n) for n in range(PRIOR_DRAWS)])

    def solve(position: int, number: int) -> Outcome:
        point = target.solved(zs[position])
        return {"residual": target.residual(point) if point else np.full_like(target.data, np.inf)}

    outcomes = jobs.run("draws from the prior", PRIOR_DRAWS, solve)
    residuals = np.array([outcome["residual"] for outcome in outcomes]).clip(-1e100, 1e100)
    changes = target.whitening.apply(mode.point.jacobian(zs - law.mean))
    jobs.count(PRIOR_DRAWS)
    errors = np.abs(residuals - target.residual(mode.point) - changes)
    # Each draw's true and approximate posterior densities, over the prior's.
    true, approximate = -(residuals**2).sum(axis=1) / 2 - mode.log_evidence, law.log_ratio(zs)
    far = np.exp(true.clip(max=50)) * (true > approximate + 1) * law.distance(zs) ** 2
    return Survey(
        bool(errors.max() <= 1e-3 + 1e-7 * np.abs(changes).max()),
        float(far.mean()),
        float(np.mean([outcome["solves"] for outcome in outcomes])),
    )


class Verdict(NamedTuple):
    """What the draws from a Laplace approximation showed.

    Attributes:
        adequate: Whether they found no fault.
        reason: The evidence, in words.
    """

    adequate: bool
    reason: str


def verdict_on(
    target: LogPosterior, mode: Mode, seen: Survey, jobs: Jobs, seed: int
) -> Verdict | None:
    """Weigh draws by the true posterior. None if the cap allows too few. Collective."""
    law = mode.law

    def weigh(position: int, number: int) -> Outcome:
        z = law.mean + law.deviations([Key(seed, Stream.ADEQUACY, number)])[0]
        point = target.solved(z)
        log_likelihood = target.log_likelihood(point) if point else -np.inf
        return {"log_weight": np.array(log_likelihood - law.log_ratio(z))}

    if jobs.affordable(FIRST_DRAWS, seen.solves_each + 1) < FIRST_DRAWS:
        return None
    outcomes = jobs.run("draws to test Laplace", FIRST_DRAWS, weigh)
    if _unevenness(outcomes) < 2 * EVEN:
        if jobs.affordable(needed := DRAWS + FIRST_DRAWS, seen.solves_each) < needed:
            return None
        outcomes += jobs.run("draws to test Laplace", DRAWS - FIRST_DRAWS, weigh)
    spread, count = _unevenness(outcomes), len(outcomes)
    weights = f"the weights of {count} real solves vary by {spread:.1%}"

    if spread > EVEN:
        return Verdict(False, f"{weights}, where at most {EVEN:.0%} would bear it out")
    if seen.missed > LINEAR:
        return Verdict(False, "draws from the prior fit the readings where it has no mass")
    if curved := _curved_output(target, mode, jobs, seed):
        return Verdict(False, f"{curved} is not linear across the posterior")
    return Verdict(True, weights)


def _curved_output(target: LogPosterior, mode: Mode, jobs: Jobs, seed: int) -> str | None:
    """The state or a forecast, if real solves miss its tangent near the mode or in the tails."""
    model, law, corners = target.model, mode.law, target.model.pictured.vertices
    probes = model.reading(Sites(corners[space_filling(corners, min(STATE_POINTS, len(corners)))]))
    centre = mode.point.seen_by(probes)
    at_centre = np.append(centre.readings, centre.forecasts())
    steps = law.deviations([Key(seed, Stream.TANGENTS, n) for n in range(FIRST_DRAWS // 2)])
    of_state, slopes = centre.jacobian(steps), centre.forecast_gradients()
    tangents = np.hstack([of_state, summed(law.comm, steps @ slopes.T)])
    jobs.count(len(steps) + len(slopes))
    cases = list(product((1.0, -1.0, TAIL, -TAIL), range(len(steps))))

    def miss(position: int, number: int) -> Outcome:
        reach, row = cases[position]
        linear = at_centre + reach * tangents[row]
        # Far out, the PDE may fail and a logarithmic forecast may change its sign.
        with suppress(*NO_VALUE):
            point = model.at(law.mean + reach * steps[row])
            outputs = np.append(point.seen_by(probes).readings, point.forecasts())
            return {"miss": (outputs - linear) / abs(reach) ** 3}
        return {"miss": np.zeros_like(linear)}

    misses = np.array(
        [each["miss"] for each in jobs.run("draws to test tangents", len(cases), miss)]
    )
    worst = np.linalg.norm(misses.reshape(2, 2 * len(steps), -1), axis=1).max(axis=0) / 2**0.5
    round_off = 1e-7 * np.abs(at_centre)
    round_off[: len(centre.readings)] += 1e-7 * np.abs(of_state).max()
    names = ["the state"] * len(centre.readings) + [f"the forecast {x!r}" for x in model.forecasts]
    curved = worst > LINEAR * np.linalg.norm(tangents, axis=0) + round_off
    return names[curved.argmax()] if curved.any() else None


def _unevenness(outcomes: list[Outcome]) -> float:
    """The weights' standard deviation over their mean."""
    logs = np.array([outcome["log_weight"] for outcome in outcomes])
    if not np.isfinite(logs).any():
        return float(np.sqrt(len(logs)))
    return float(np.exp(logs - logsumexp(logs)).std() * len(logs))
