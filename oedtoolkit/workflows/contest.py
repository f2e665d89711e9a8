"""The designs that `compare` enters, and the referee's verdict on them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import qmc, spearmanr

from oedtoolkit.core.arrays import Floats, Indices
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.model import Model
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.core.progress import Progress
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.comparison import Agreement, Comparison, Contender, truth_in
from oedtoolkit.core.results.verification import Range
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.robust import optimize
from oedtoolkit.inference.choosing import Inference
from oedtoolkit.inference.referee.judge import Effort
from oedtoolkit.inference.referee.referee import Referee
from oedtoolkit.workflows.placing import Placed
from oedtoolkit.workflows.verifier import Verifier

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


# At a high gain each design takes its own solves. So there are at most this many random ones,
# and a range is left once its width is this share of the gain.
MOST_VERIFIED_APART, WIDTH_APART = 8, 0.08


class Engine(NamedTuple):
    """A criterion, with the PDE solves and the seconds that it took to make."""

    criterion: Criterion
    solves: int
    seconds: float


class Entry(NamedTuple):
    """A design with any installed sensors, the engines' worst noises, and estimates at each."""

    design: Indices
    thetas: Floats
    estimates: list[dict[str, float | None]]


class Entries(NamedTuple):
    """The contenders with their chosen sites, solves and seconds; and the random designs.

    Attributes:
        high: Whether the gains are too high for draws that all designs share.
    """

    contenders: dict[str, tuple[Entry, Indices, int, float]]
    random: list[Entry]
    high: bool


class SharedReferee:
    """Bounds every design's gain with one set of draws. Collective."""

    def __init__(
        self, model: Model, samples: int, seed: int, comm: Intracomm, progress: Progress
    ) -> None:
        everywhere, key = np.arange(model.sites.reading_count), Key(seed, Stream.VERIFY, 0)
        self._draws = Referee.of_prior(model, everywhere, samples, key, comm, progress)
        self.noise, self.solves = NoiseModel(model.sites), self._draws.tried

    def __call__(self, design: Indices, theta: Floats) -> Range:
        return self._draws.nested(Sensing(self.noise, design, theta=theta)).interval().gain()


class SeparateReferee:
    """Verifies each design by itself, at any gain. All meet the same truths. Collective."""

    def __init__(
        self, model: Model, effort: Effort, seed: int, comm: Intracomm, progress: Progress
    ) -> None:
        self.noise, self.solves, self._model = NoiseModel(model.sites), 0, model
        self._verifier = partial(
            Verifier, model, effort, Inference(seed=seed), comm, None, progress
        )
        self._known: dict[bytes, Range] = {}

    def __call__(self, design: Indices, theta: Floats) -> Range:
        if (key := design.tobytes() + theta.tobytes()) not in self._known:
            new = as_indices(design[~self._model.sites.terms.installed[design]])
            found = self._verifier().verification(
                Placed(self._model, new, self.noise.at(theta), False),
                enough=lambda gain: gain.upper - gain.lower <= WIDTH_APART * gain.lower,
            )
            self._known[key], self.solves = found.headline, self.solves + found.solves
        return self._known[key]


def judged(entries: Entries, referee: SharedReferee | SeparateReferee) -> Comparison:
    """Each engine has named its worst noise, and the referee keeps the worst of those."""
    contenders, sites = {}, referee.noise.sites
    for name, (entry, chosen, solves, seconds) in entries.contenders.items():
        ranges = [referee(entry.design, theta) for theta in entry.thetas]
        worst = int(np.argmin([each.middle for each in ranges]))
        indices, ids = as_indices(chosen, sites).tolist(), [sites.ids[site] for site in chosen]
        nominal = referee(entry.design, referee.noise.nominal)
        contenders[name] = Contender(
            indices, ids, entry.estimates[worst], ranges[worst], nominal, solves, seconds
        )
    verified = [referee(entry.design, entry.thetas[0]) for entry in entries.random]
    truth = np.array([truth_in(found) for found in verified])
    agreement = {
        name: _agreement([entry.estimates[0][name] for entry in entries.random], truth)
        for name in entries.random[0].estimates[0]
    }
    return Comparison(contenders, agreement, verified, referee.solves)


class Contest:
    """The engines' searches and estimates, on one rank."""

    def __init__(
        self, engines: dict[str, Engine], constraints: Constraints, seed: int, progress: Progress
    ) -> None:
        self._engines, self._progress = engines, progress
        self._constraints, self._budget = constraints, constraints.budget
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._adjoint = engines["adjoint"].criterion
        self._sites = self._adjoint.noise.sites

    def entries(self, random_designs: int, ceiling: float) -> Entries:
        """`ceiling` is the highest gain that the referee's shared draws resolve."""
        chosen = {name: self._searched(engine) for name, engine in self._engines.items()}
        chosen["non-robust"] = self._searched(self._engines["adjoint"], robust=False)
        chosen["Sobol"], chosen["random"] = (
            (self._sobol_layout(), 0, 0.0),
            (self._random_layout(), 0, 0.0),
        )
        criteria = [engine.criterion for engine in self._engines.values()]
        contenders = {name: (self._entry(row[0], criteria), *row) for name, row in chosen.items()}
        high = (contenders["adjoint"][0].estimates[0]["adjoint"] or 0) > ceiling
        count, random = min(random_designs, MOST_VERIFIED_APART) if high else random_designs, []
        for done in range(count):
            random.append(self._entry(self._random_layout(), [self._adjoint]))
            self._progress("random designs", done + 1, count)
        return Entries(contenders, random, high)

    def _searched(self, engine: Engine, robust: bool = True) -> tuple[Indices, int, float]:
        options: dict[str, Any] = {"robust": robust, "seed": self._seed, "progress": self._progress}
        design, seconds = timed(lambda: optimize(engine.criterion, self._budget, **options))
        return np.array(design.indices), engine.solves, engine.seconds + seconds

    def _entry(self, chosen: Indices, criteria: list[Criterion]) -> Entry:
        design = np.sort(np.append(self._constraints.installed, chosen))
        thetas = np.unique([worst_case(criterion, design)[1] for criterion in criteria], axis=0)
        return Entry(design, thetas, [self._estimates(design, theta) for theta in thetas])

    def _estimates(self, design: Indices, theta: Floats) -> dict[str, float | None]:
        estimates: dict[str, float | None] = dict.fromkeys(self._engines)
        for name, engine in self._engines.items():
            with suppress(ConvergenceError):
                estimates[name] = engine.criterion.estimate(design, theta).value
        return estimates

    def _random_layout(self) -> Indices:
        return self._allowed(self._rng.choice(self._constraints.open, self._budget, replace=False))

    def _sobol_layout(self) -> Indices:
        """The distinct open sites nearest to Sobol points in their bounding box."""
        sites = self._constraints.open
        points = self._sites.points[sites]
        shares = qmc.Sobol(points.shape[1], rng=self._rng).random_base2(self._budget.bit_length())
        targets = points.min(axis=0) + np.ptp(points, axis=0) * shares[: self._budget]
        return self._allowed(sites[linear_sum_assignment(cdist(targets, points, "sqeuclidean"))[1]])

    def _allowed(self, wanted: Indices) -> Indices:
        """A layout in which each site that conflicts with another gives way to a random one."""
        design = wanted[:0]
        for site in wanted:
            if not (free := self._constraints.additions(design)).any():
                return self._constraints.packed_design()
            design = np.append(
                design, site if free[site] else self._rng.choice(np.flatnonzero(free))
            )
        return np.sort(design)


def _agreement(estimates: list[float | None], truth: Floats) -> Agreement:
    values = np.array(estimates, dtype=np.float64)
    given = ~np.isnan(values + truth)
    if given.sum() < 3:
        return Agreement(estimates, np.nan, np.nan, np.nan)
    errors = (values - truth)[given]
    ranks = spearmanr(values[given], truth[given]).statistic
    relative = np.abs(errors / truth[given]).mean()
    return Agreement(estimates, float(errors.mean()), float(relative), float(ranks))


def timed[T](action: Callable[[], T]) -> tuple[T, float]:
    """Its result, and its wall seconds."""
    started = perf_counter()
    return action(), perf_counter() - started
