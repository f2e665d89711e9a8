"""The design with the best worst case, and the worst case of any design."""

from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices, whole_number
from oedtoolkit.core.design import Design
from oedtoolkit.core.errors import ConvergenceError, InputError, check_choice
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.protocols import Criterion, Progress, silent
from oedtoolkit.core.sites import Selection
from oedtoolkit.design.constraints import Constraints
from oedtoolkit.design.exchange import exchange
from oedtoolkit.design.exhaustive import exhaustive
from oedtoolkit.design.policy import policy
from oedtoolkit.design.pool import Pool, beats
from oedtoolkit.design.study import Study
from oedtoolkit.design.worst_case import noisiest, worst_case

SEARCHES = {"exchange": exchange, "policy": policy, "exhaustive": exhaustive}
MOST_ROUNDS = 200


def optimize(
    source: Study | Criterion,
    budget: int,
    *,
    method: str = "exchange",
    criterion: str | None = None,
    noise: NoiseByKind | None = None,
    installed: Selection = (),
    forbidden: Selection = (),
    min_spacing: float = 0.0,
    robust: bool = True,
    seed: int = 0,
    progress: Progress = silent,
) -> Design:
    """Choose the sensors whose worst-case value is best. Solves no PDE; not collective.

    A search against a finite pool of noise settings alternates with a minimisation over the
    noise, whose answer joins the pool, until the pool holds nothing better than what is in hand.

    Args:
        source: A study, or a criterion such as a surrogate's.
        budget: How many new sensors to place.
        method: "exchange", "policy" or "exhaustive".
        criterion: For a study, "eig" (the default) or "frozen-kl".
        noise: For a study, a noise to use in place of its own.
        installed: Sensors that count in the value and the spacing, outside the budget.
        forbidden: Sites that no new sensor may take.
        min_spacing: The least distance from a new sensor to any other, in the mesh's units.
        robust: If false, choose for nominal noise. The record still gives the worst case.
        seed: Seeds the search's random starts.
        progress: Told of each round.
    """
    check_choice(method, SEARCHES, "method")
    objective = _criterion(source, criterion, noise)
    constraints = Constraints(objective.noise.sites, budget, installed, forbidden, min_spacing)
    pool = Pool(
        objective,
        constraints.installed,
        noisiest(objective.noise) if robust else objective.noise.nominal,
    )
    rng = np.random.default_rng(whole_number(seed, "the seed", least=0))
    search = SEARCHES[method](pool, constraints, rng)

    best, best_value = next(search), -np.inf
    if not robust:
        return _record(objective, best, pool.installed)
    proposal = best
    for done in range(MOST_ROUNDS):
        progress("search rounds", done, done + 1)
        value, theta = worst_case(
            objective, np.concatenate([pool.installed, proposal]), pool.thetas
        )
        if beats(value, best_value):
            best, best_value = proposal, value
        if beats(pool.values(proposal[None])[0], best_value):
            pool.thetas.append(theta)
            proposal = next(search)
        if not beats(pool.values(proposal[None])[0], best_value):
            progress("search rounds", done + 1, done + 1)
            return _record(objective, best, pool.installed, pool.thetas)
    raise ConvergenceError(f"the robust search did not converge in {MOST_ROUNDS} rounds")


def evaluate(
    source: Study | Criterion,
    sites: Selection,
    *,
    criterion: str | None = None,
    noise: NoiseByKind | None = None,
    installed: Selection = (),
) -> Design:
    """The record that `optimize` gives, for sites chosen by index or id. Not collective."""
    objective = _criterion(source, criterion, noise)
    candidates = objective.noise.sites
    chosen, present = candidates.find(sites), candidates.find(installed)
    if not candidates.find([*chosen, *present]).size:
        raise InputError("a design needs at least one site")
    return _record(objective, chosen, present)


def _criterion(source: Study | Criterion, name: str | None, noise: NoiseByKind | None) -> Criterion:
    if isinstance(source, Study):
        return source.criterion(name or "eig", noise)
    if not isinstance(source, Criterion):
        raise InputError(
            f"designs come from a Study or a Criterion, not a {type(source).__name__}: call "
            "linearize(problem), or surrogate.criterion(sites, noise), first"
        )
    if name not in (None, source.name) or noise is not None:
        raise InputError("criterion= and noise= are for a Study; a Criterion has its own")
    return source


def _record(
    objective: Criterion, chosen: Indices, installed: Indices, suspects: Sequence[Floats] = ()
) -> Design:
    whole = np.sort(np.concatenate([installed, chosen]))
    information, noise = objective.information(), objective.noise
    _, theta = worst_case(information, whole, suspects)
    worst = information.estimate(whole, theta)
    return Design(
        indices=chosen.tolist(),
        ids=[noise.sites.ids[site] for site in chosen],
        points=noise.sites.points[chosen],
        installed=installed.tolist(),
        eig=worst.value,
        std_error=worst.std_error,
        nominal_eig=information.estimate(whole, noise.nominal).value,
        worst_noise=noise.at(theta),
        criterion=objective.name,
        value=worst.value
        if objective is information
        else worst_case(objective, whole, suspects)[0],
    )
