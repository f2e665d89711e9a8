"""A cutting-plane method for the max-min problem, for fixed occasions.

It finds the best design for a finite pool of noise settings, adds that design's worst setting to
the pool, and repeats until no design's value on the pool beats the best worst case so far.
"""

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.progress import Meter
from oedtoolkit.core.request import Request
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.criteria.worst_case import QUICK_STEPS, THOROUGH_STEPS, has_to_search
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.effort import FULL_ROUNDS, Effort
from oedtoolkit.design.search.exchange import exchange, expected_trials, greedy_design
from oedtoolkit.design.search.exhaustive import exhaustive
from oedtoolkit.design.search.policy import policy
from oedtoolkit.design.search.pool import TIE, Pool, beats, first_best
from oedtoolkit.io.checkpoints import Journal, Outcome

SEARCHES = {"exchange": exchange, "policy": policy, "exhaustive": exhaustive}
MOST_ROUNDS = 200
# When many designs nearly tie, ruling each out takes a round. So the heuristic searches stop once
# several rounds have improved the value by less than this share.
NEGLIGIBLE = 1e-3


def best_sites(
    objective: Objective,
    constraints: Constraints,
    request: Request,
    theta: Floats,
    meter: Meter,
    journal: Journal | None,
) -> tuple[Indices, list[Floats]]:
    """The best sites, and the noise settings that were worst on the way, starting with `theta`."""
    if constraints.layout is not None:
        return constraints.layout, []
    installed = constraints.installed

    def pool_at(objective: Objective, theta: Floats) -> Pool:
        pool = Pool(objective, installed, theta, meter)
        meter.expect(**_expected(pool, constraints, request, Effort(objective, constraints), 0))
        if journal:
            # The values of single sites tell one engine from another.
            probe = np.float32(pool.extensions(installed[:0]))
            facts = constraints.facts(request), objective.occasions, np.float32(theta)
            pool.journal = journal.about(probe, *facts, objective.criterion.noise.groups.width)
        return pool

    def search(objective: Objective) -> tuple[Indices, list[Floats]]:
        pool = pool_at(objective, theta)
        # The first round is the longest, so it should face a setting that is nearly the worst.
        warms_up = request.robust and _has_rounds(objective) and objective.criterion.cheap
        if warms_up and (greedy := greedy_design(pool, constraints)) is not None:
            pool = pool_at(objective, pool.worst(greedy, quick=True)[1])
        found = pool.journal(["all"], lambda: _rounds(pool, constraints, request))
        pool.journal.flush()
        meter.expect(designs=0, noise=0)
        return found["best"].astype(np.intp), list(found["thetas"])

    while request.method != "exhaustive" and (compressed := objective.compressed) is not objective:
        best, thetas = search(compressed)
        whole = np.concatenate([installed, best])
        at = compressed.worst(whole, thetas).theta if request.robust else theta
        others = np.isin(range(len(objective.sites)), np.setdiff1d(constraints.open, best))
        if objective.keeps_compression(whole, at, others):
            return best, thetas
    return search(objective)


def _rounds(pool: Pool, constraints: Constraints, request: Request) -> Outcome:
    proposals = SEARCHES[request.method](pool, constraints, np.random.default_rng(request.seed))
    proposal, effort = next(proposals), Effort(pool.objective, constraints)
    if not (request.robust and _has_rounds(pool.objective)):
        return {"best": proposal, "thetas": np.empty(0)}
    exact = request.method == "exhaustive"
    tried = _Standings(pool, TIE if exact else effort.tolerance)
    for done in range(1, MOST_ROUNDS):
        pool.meter.expect(**_expected(pool, constraints, request, effort, done))
        settings, promise = len(pool.thetas), pool.value(proposal)
        theta = tried.add(proposal) if tried.are_below(promise) else None
        stalled = not exact and tried.have_stalled(effort.patience)
        if theta is not None and not stalled and tried.are_below(promise):
            pool.thetas.append(theta)
        else:
            best = tried.confirmed_best()
            if stalled or not tried.are_below(promise):
                return {"best": best, "thetas": np.array(pool.thetas)}
        if len(pool.thetas) > settings:
            proposal = next(proposals)
    raise ConvergenceError(f"the robust search did not converge in {MOST_ROUNDS} rounds")


class _Standings:
    """Designs with upper bounds on their worst cases. Only leaders get a thorough search.

    Args:
        tolerance: The share of a value by which another must exceed it, to matter.
    """

    def __init__(self, pool: Pool, tolerance: float) -> None:
        self._pool, self._tolerance = pool, tolerance
        self._designs: list[Indices] = []
        self._bounds = np.empty(0)
        self._confirmed: list[int] = []

    def add(self, design: Indices) -> Floats:
        """Bound a design's worst case by a quick search, and return the θ that was found."""
        value, theta = self._pool.worst(design, quick=True)
        self._designs.append(design)
        self._bounds = np.append(self._bounds, value)
        return theta

    def are_below(self, value: float) -> bool:
        """Whether a design of this value would be the best."""
        return not self._designs or self._exceeds(value, self._bounds[self._leader()])

    def have_stalled(self, patience: int) -> bool:
        """Whether the last designs gained next to nothing on those before."""
        best = self._bounds[self._leader()]
        return best - self._bounds[:-patience].max(initial=-np.inf) < NEGLIGIBLE * abs(best)

    def confirmed_best(self) -> Indices:
        """The best design by true worst cases. Any θ that a quick search missed joins the pool."""
        while True:
            leader = self._leader()
            if self._confirmed:
                best = self._confirmed[first_best(self._bounds[self._confirmed])]
                if not self._exceeds(self._bounds[leader], self._bounds[best]):
                    return self._designs[best]
            value, theta = self._pool.worst(self._designs[leader])
            if self._exceeds(self._bounds[leader], value):
                self._pool.thetas.append(theta)
            self._bounds[leader] = min(self._bounds[leader], value)
            self._confirmed.append(leader)

    def _leader(self) -> int:
        """Settings that have since joined the pool may lower a bound."""
        while True:
            leader = first_best(self._bounds)
            if not beats(self._bounds[leader], value := self._pool.value(self._designs[leader])):
                return leader
            self._bounds[leader] = value

    def _exceeds(self, value: float, other: float) -> bool:
        return value - other > self._tolerance * abs(value)


def _has_rounds(objective: Objective) -> bool:
    return any(has_to_search(case.noise) for case in objective.cases)


def _expected(
    pool: Pool, constraints: Constraints, request: Request, effort: Effort, done: int
) -> dict[str, float]:
    """The steps that are likely to be left after so many rounds, for a `Meter`."""
    if not (request.robust and _has_rounds(pool.objective)):
        return {"designs": expected_trials(effort, constraints, 0)}
    # Most searches take a few rounds. One that has taken many is likely to take several more.
    rounds = range(done, max(FULL_ROUNDS, done + 1 + done // 2))
    return {
        "designs": sum(expected_trials(effort, constraints, each) for each in rounds),
        "noise": QUICK_STEPS * len(rounds) + THOROUGH_STEPS,
    }
