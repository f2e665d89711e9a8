"""The design with the best worst case, and the worst case of any design."""

from collections.abc import Sequence

import numpy as np

from oedtoolkit.core.arrays import Floats, Indices, whole_number
from oedtoolkit.core.errors import ConvergenceError, InputError, check_choice, listing
from oedtoolkit.core.noise import NoiseByKind
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.protocols import Criterion, Progress, silent
from oedtoolkit.core.results.design import Design, Setback
from oedtoolkit.core.sites import Selection
from oedtoolkit.design.criteria.objective import Objective
from oedtoolkit.design.criteria.worst_case import noisiest, worst_case
from oedtoolkit.design.monte_carlo import MonteCarloEig
from oedtoolkit.design.search.constraints import Constraints, Costs, installed_sites, site_costs
from oedtoolkit.design.search.exchange import exchange
from oedtoolkit.design.search.exhaustive import exhaustive
from oedtoolkit.design.search.policy import policy
from oedtoolkit.design.search.pool import Pool, beats
from oedtoolkit.design.study.study import Study
from oedtoolkit.io.dataset import Dataset

type Source = Study | Dataset | Criterion

SEARCHES = {"exchange": exchange, "policy": policy, "exhaustive": exhaustive}
MOST_ROUNDS = 200
# Where very many designs nearly tie, each needs its own round to be ruled out. A search that proves
# nothing anyway ends once this many rounds have gained less than this share.
PATIENCE, NEGLIGIBLE = 10, 1e-3


def optimize(
    source: Source,
    budget: int | None = None,
    *,
    method: str = "exchange",
    criterion: str | None = None,
    goal: str = "eig",
    nuisance: Sequence[str] = (),
    noise: NoiseByKind | None = None,
    installed: Selection = (),
    forbidden: Selection = (),
    min_spacing: float = 0.0,
    costs: Costs | None = None,
    max_cost: float | None = None,
    sensor_loss: bool = False,
    rivals: Sequence[Source] = (),
    robust: bool = True,
    seed: int = 0,
    progress: Progress = silent,
) -> Design:
    """Choose the sensors whose worst-case value is best. Solves no PDE; not collective.

    Args:
        source: A study, a dataset of raw simulations, or a criterion such as a surrogate's.
        budget: How many new sensors to place; with `max_cost`, the most.
        method: "exchange", "policy" or "exhaustive".
        criterion: For a study, "eig" (the default) or "frozen-kl".
        goal: For a study, "eig"; or the least variance of a forecast or an unknown, by its name;
            or "variance", for the least average variance of all the unknowns.
        nuisance: For a study, unknowns that are integrated out, and not learned for themselves.
        noise: For a study, a noise to use in place of its own.
        installed: Sensors that count in the value and the spacing, outside the budget. These and
            `forbidden` add to any that the sites' own terms mark.
        forbidden: Sites that no new sensor may take.
        min_spacing: The least distance from a new sensor to any other, in the mesh's units.
        costs: One for all sites, one each, or a dict by index or id. By default, the sites' own.
        max_cost: The most that the new sensors may cost together.
        sensor_loss: Whether to take the worst case over the loss of any one sensor, new or old.
        rivals: Other studies or criteria on the same sites, over which to take the worst case.
        robust: If false, choose for nominal noise. The record still gives the worst case.
        seed: Seeds the search's random starts.
        progress: Told of each round.
    """
    objective = objective_of(source, criterion, goal, nuisance, noise, sensor_loss, rivals)
    given = objective.criterion.given.sites
    constraints = Constraints(
        objective.sites, budget, installed, forbidden, min_spacing, costs, max_cost, given
    )
    return search(objective, constraints, method, robust, seed, progress)


def evaluate(
    source: Source,
    sites: Selection,
    *,
    criterion: str | None = None,
    goal: str = "eig",
    nuisance: Sequence[str] = (),
    noise: NoiseByKind | None = None,
    installed: Selection = (),
    costs: Costs | None = None,
    sensor_loss: bool = False,
    rivals: Sequence[Source] = (),
) -> Design:
    """The record that `optimize` gives, for sites chosen by index or id. Not collective."""
    objective = objective_of(source, criterion, goal, nuisance, noise, sensor_loss, rivals)
    return evaluated(objective, sites, installed, costs)


def evaluated(
    objective: Objective, sites: Selection, installed: Selection = (), costs: Costs | None = None
) -> Design:
    """`evaluate`, for an objective that is already made."""
    candidates, given = objective.sites, objective.criterion.given.sites
    chosen, named = candidates.find(sites), candidates.find(installed)
    candidates.find([*chosen, *named])
    if read := [candidates.ids[site] for site in np.intersect1d(chosen, given)]:
        raise InputError(f"sites {listing(read)} have been read already: leave them out")
    present = np.setdiff1d(installed_sites(candidates, named, given), chosen)
    if not chosen.size + present.size:
        raise InputError("a design needs at least one site")
    return record(objective, chosen, present, site_costs(candidates, costs))


def objective_of(
    source: Source,
    criterion: str | None = None,
    goal: str = "eig",
    nuisance: Sequence[str] = (),
    noise: NoiseByKind | None = None,
    sensor_loss: bool = False,
    rivals: Sequence[Source] = (),
) -> Objective:
    """What `optimize` maximises, given these of its arguments."""

    def criterion_of(one: Source) -> Criterion:
        if isinstance(one, Study):
            return one.criterion(criterion or "eig", noise, goal, nuisance)
        stated = noise
        if isinstance(one, Dataset):
            one, stated = _raw_simulations(one, noise), None
        if not isinstance(one, Criterion):
            raise InputError(
                f"designs come from a Study, a Dataset or a Criterion, not a {type(one).__name__}: "
                "call linearize(problem), or surrogate.criterion(sites, noise), first"
            )
        if criterion not in (None, one.name) or stated is not None or goal != "eig" or nuisance:
            raise InputError(
                "criterion=, goal=, nuisance= and noise= are for a Study; a Criterion has its own"
            )
        return one

    if isinstance(rivals, Study | Dataset | Criterion):
        rivals = [rivals]
    return Objective(criterion_of(source), [criterion_of(rival) for rival in rivals], sensor_loss)


def _raw_simulations(dataset: Dataset, noise: NoiseByKind | None) -> Criterion:
    noise = noise or dataset.noise
    if dataset.sites is None or dataset.readings is None or noise is None:
        raise InputError("designing from a dataset needs its sites, their readings, and a noise")
    return MonteCarloEig.from_readings(dataset.readings, NoiseModel(dataset.sites, noise))


def search(
    objective: Objective,
    constraints: Constraints,
    method: str = "exchange",
    robust: bool = True,
    seed: int = 0,
    progress: Progress = silent,
) -> Design:
    """The allowed design whose worst case is best.

    A search against a finite pool of noise settings alternates with a minimisation over the
    noise, whose answer joins the pool, until the pool holds nothing better than what is in hand.
    """
    check_choice(method, SEARCHES, "method")
    noise, installed = objective.criterion.noise, constraints.installed
    if objective.sensor_loss and constraints.budget + len(installed) < 2:
        raise InputError("a single sensor cannot outlive the loss of one: allow at least two")
    pool = Pool(objective, installed, noisiest(noise) if robust else noise.nominal)
    rng = np.random.default_rng(whole_number(seed, "the seed", least=0))
    proposals = SEARCHES[method](pool, constraints, rng)

    best, best_value = next(proposals), -np.inf
    if not robust:
        return record(objective, best, installed, constraints.costs)
    proposal, history = best, []
    for done in range(MOST_ROUNDS):
        progress("search rounds", done, done + 1)
        worst = objective.worst(np.concatenate([installed, proposal]), pool.thetas)
        if beats(worst.value, best_value):
            best, best_value = proposal, worst.value
        history.append(best_value)
        stalled = method != "exhaustive" and _has_stalled(history)
        if not stalled and beats(pool.value(proposal), best_value):
            pool.thetas.append(worst.theta)
            proposal = next(proposals)
        if stalled or not beats(pool.value(proposal), best_value):
            progress("search rounds", done + 1, done + 1)
            return record(objective, best, installed, constraints.costs, pool.thetas)
    raise ConvergenceError(f"the robust search did not converge in {MOST_ROUNDS} rounds")


def _has_stalled(bests: list[float]) -> bool:
    return len(bests) > PATIENCE and bests[-1] - bests[-1 - PATIENCE] < NEGLIGIBLE * abs(bests[-1])


def record(
    objective: Objective,
    chosen: Indices,
    installed: Indices,
    costs: Floats,
    suspects: Sequence[Floats] = (),
) -> Design:
    """All that is reported of a design. `suspects` are noise settings that may be its worst."""
    whole, criterion = np.sort(np.concatenate([installed, chosen])), objective.criterion
    information, noise = criterion.information(), criterion.noise
    _, theta = worst_case(information, whole, suspects)
    gain = information.estimate(whole, theta)
    value, goal, setback = gain.value, None, None
    if criterion is not information:
        value, its_theta = worst_case(criterion, whole, suspects)
        goal = criterion.goal(whole, its_theta)
    if not objective.simple:
        _, its_theta, lost, rival = objective.worst(whole, suspects)
        case = criterion if rival is None else objective.rivals[rival]
        left = whole[whole != lost]
        value = (
            case.estimate(left, its_theta).value if left.size else case.values(left[None], theta)[0]
        )
        setback = Setback(criterion.figure(value), lost, rival)
    cost = float(costs[chosen].sum())
    return Design(
        indices=chosen.tolist(),
        ids=[noise.sites.ids[site] for site in chosen],
        points=noise.sites.points[chosen],
        installed=installed.tolist(),
        eig=gain.value,
        std_error=gain.std_error,
        nominal_eig=information.estimate(whole, noise.nominal).value,
        worst_noise=noise.at(theta),
        criterion=criterion.name,
        value=value,
        cost=None if np.isnan(cost) else cost,
        goal=goal,
        setback=setback,
        nuisance=list(information.nuisance),
        given=criterion.given.sites.tolist(),
        readings=criterion.given.values.tolist(),
    )
