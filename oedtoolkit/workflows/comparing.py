"""Which engine to believe on a problem."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import qmc, spearmanr

from oedtoolkit.core.arrays import Floats, Indices, whole_number
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.protocols import Criterion, Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.comparison import Agreement, Comparison, Contender
from oedtoolkit.core.results.verification import Range
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.robust import objective_of, optimize
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.fem.models.recording import simulate
from oedtoolkit.inference.referee.referee import Referee
from oedtoolkit.inference.studies.linearize import linearize
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.parallel.collectives import on_root

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from oedtoolkit.surrogate.model import Surrogate

# With fewer draws, the referee's own noise decides the ranks.
FEWEST_REFEREE_SAMPLES = 1_500


class Engine(NamedTuple):
    """A criterion, with the PDE solves and the seconds that it took to make."""

    criterion: Criterion
    solves: int
    seconds: float


def compare(
    problem: Problem,
    budget: int,
    *,
    surrogate: Surrogate | Callable[[Dataset], Surrogate] | None = None,
    samples: int = 128,
    simulations: int = 20_000,
    referee_samples: int = 8_192,
    random_designs: int = 50,
    seed: int = 0,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Let each engine choose a robust design, and judge all of them with real solves.

    Collective on `comm`. The ranks share the PDE solves, and one of them does the rest.

    Args:
        problem: Gives the candidates and the noise box.
        budget: How many sensors.
        surrogate: One that was trained on `simulate(problem, simulations, seed)`, or a function
            that trains one on that dataset. By default, `train`.
        samples: For the adjoint engine's study.
        simulations: For the surrogate, and for the engine that uses them raw.
        referee_samples: The referee's draws, which all designs share; at least 1,500.
        random_designs: How many to measure each engine's bias and rank correlation on.
        seed: Keys everything.
        comm: By default, COMM_WORLD.
        progress: Told of each stage.
    """
    from mpi4py import MPI

    comm, sites = MPI.COMM_WORLD if comm is None else comm, problem.sites
    Constraints(sites, budget)
    whole_number(referee_samples, "referee_samples", least=FEWEST_REFEREE_SAMPLES)
    whole_number(random_designs, "random_designs", least=3)
    study, linearising = _timed(
        lambda: linearize(problem, samples, seed, comm=comm, progress=progress)
    )
    dataset, simulating = _timed(
        lambda: simulate(problem, simulations, seed, comm=comm, progress=progress)
    )
    everywhere, key = np.arange(len(sites)), Key(seed, Stream.VERIFY, 0)
    referee = Referee(
        problem.forward_map(), sites, everywhere, referee_samples, key, comm, progress
    )

    def judge() -> Comparison:
        raw = objective_of(dataset).criterion
        engines = {"adjoint": Engine(study.criterion(), study.provenance.solves, linearising)}
        if dataset.reads_state:
            model = _trained(surrogate, dataset, seed, progress)
            learned = model.criterion(sites, problem.noise, seed=seed)
            engines["surrogate"] = Engine(learned, simulations, simulating + model.report.seconds)
        engines["simulation"] = Engine(raw, simulations, simulating)
        return _Contest(engines, referee, budget, seed, progress).run(random_designs)

    return comm.bcast(on_root(comm, judge))


class _Contest:
    def __init__(
        self,
        engines: dict[str, Engine],
        referee: Referee,
        budget: int,
        seed: int,
        progress: Progress,
    ) -> None:
        self._engines, self._referee, self._progress = engines, referee, progress
        self._budget, self._seed, self._rng = budget, seed, np.random.default_rng(seed)
        self._adjoint = engines["adjoint"].criterion
        self._noise, self._sites = self._adjoint.noise, self._adjoint.noise.sites

    def run(self, random_designs: int) -> Comparison:
        contenders = {name: self._searched(engine) for name, engine in self._engines.items()}
        contenders["non-robust"] = self._searched(self._engines["adjoint"], robust=False)
        contenders["Sobol"] = self._contender(self._sobol_layout(), 0, 0.0)
        contenders["random"] = self._contender(self._random_layout(), 0, 0.0)
        verified, estimates = [], []
        for done in range(random_designs):
            design = self._random_layout()
            theta = worst_case(self._adjoint, design)[1]
            verified.append(self._verified(design, theta))
            estimates.append(self._estimates(design, theta))
            self._progress("random designs", done + 1, random_designs)
        truth = np.array([found.middle for found in verified])
        agreement = {
            name: _agreement([row[name] for row in estimates], truth) for name in self._engines
        }
        return Comparison(contenders, agreement, verified, self._referee.solves)

    def _searched(self, engine: Engine, robust: bool = True) -> Contender:
        design, seconds = _timed(
            lambda: optimize(
                engine.criterion,
                self._budget,
                robust=robust,
                seed=self._seed,
                progress=self._progress,
            )
        )
        return self._contender(np.array(design.indices), engine.solves, engine.seconds + seconds)

    def _contender(self, design: Indices, solves: int, seconds: float) -> Contender:
        """Each engine names its worst noise, and the referee keeps the worst of those."""
        thetas = [worst_case(engine.criterion, design)[1] for engine in self._engines.values()]
        ranges = [(self._verified(design, theta), theta) for theta in np.unique(thetas, axis=0)]
        worst, theta = min(ranges, key=lambda pair: pair[0].middle)
        nominal = self._verified(design, self._noise.nominal)
        ids, estimates = [self._sites.ids[site] for site in design], self._estimates(design, theta)
        return Contender(design.tolist(), ids, estimates, worst, nominal, solves, seconds)

    def _verified(self, design: Indices, theta: Floats) -> Range:
        return self._referee.nested(design, self._noise.at(theta)).range()

    def _estimates(self, design: Indices, theta: Floats) -> dict[str, float | None]:
        estimates: dict[str, float | None] = dict.fromkeys(self._engines)
        for name, engine in self._engines.items():
            with suppress(ConvergenceError):
                estimates[name] = engine.criterion.estimate(design, theta).value
        return estimates

    def _random_layout(self) -> Indices:
        return np.sort(self._rng.choice(len(self._sites), self._budget, replace=False))

    def _sobol_layout(self) -> Indices:
        """The distinct sites nearest to Sobol points in the candidates' bounding box."""
        points = self._sites.points
        shares = qmc.Sobol(points.shape[1], rng=self._rng).random_base2(self._budget.bit_length())
        targets = points.min(axis=0) + np.ptp(points, axis=0) * shares[: self._budget]
        return np.sort(linear_sum_assignment(cdist(targets, points, "sqeuclidean"))[1])


def _agreement(estimates: list[float | None], truth: Floats) -> Agreement:
    values = np.array(estimates, dtype=np.float64)
    given = ~np.isnan(values)
    if given.sum() < 3:
        return Agreement(estimates, np.nan, np.nan, np.nan)
    errors = (values - truth)[given]
    ranks = spearmanr(values[given], truth[given]).statistic
    relative = np.abs(errors / truth[given]).mean()
    return Agreement(estimates, float(errors.mean()), float(relative), float(ranks))


def _trained(
    given: Surrogate | Callable[[Dataset], Surrogate] | None,
    dataset: Dataset,
    seed: int,
    progress: Progress,
) -> Surrogate:
    if given is None:
        from oedtoolkit.surrogate.training import train

        return train(dataset, seed=seed, progress=progress)
    return given(dataset) if callable(given) else given


def _timed[T](action: Callable[[], T]) -> tuple[T, float]:
    started = perf_counter()
    return action(), perf_counter() - started
