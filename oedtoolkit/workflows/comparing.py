"""Which engine to believe on a problem."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import qmc, spearmanr

from oedtoolkit.core.arrays import Floats, Indices, positive, whole_number
from oedtoolkit.core.criterion import Criterion
from oedtoolkit.core.errors import ConvergenceError
from oedtoolkit.core.indices import as_indices
from oedtoolkit.core.progress import Progress, silent
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.reporting import reports
from oedtoolkit.core.request import Request
from oedtoolkit.core.results.comparison import Agreement, Comparison, Contender
from oedtoolkit.core.results.verification import Range
from oedtoolkit.core.whitening import Sensing
from oedtoolkit.design.criteria.worst_case import worst_case
from oedtoolkit.design.search.constraints import Constraints
from oedtoolkit.design.search.robust import criterion_of, optimize
from oedtoolkit.fem.models.problem import Problem
from oedtoolkit.inference.referee.referee import Referee
from oedtoolkit.inference.studies.linearize import linearize
from oedtoolkit.io.dataset import Dataset
from oedtoolkit.io.files import FilePath, replacing_files
from oedtoolkit.io.records import write_json
from oedtoolkit.parallel.collectives import on_root
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.simulating import simulate

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from oedtoolkit.surrogate.model import Surrogate

# With fewer draws, the referee's own noise decides the ranks.
FEWEST_REFEREE_SAMPLES = 1_500
FILES, SURROGATE = ("comparison.json", "comparison.png", "layouts.png"), "surrogate.safetensors"


class Engine(NamedTuple):
    """A criterion, with the PDE solves and the seconds that it took to make."""

    criterion: Criterion
    solves: int
    seconds: float


@reports
def compare(
    problem: Problem,
    budget: int,
    *,
    surrogate: Surrogate | Callable[[Dataset], Surrogate] | None = None,
    samples: int = 128,
    simulations: int = 20_000,
    referee_samples: int = 8_192,
    random_designs: int = 50,
    effort: float = 1.0,
    device: str = "auto",
    seed: int = 0,
    out: FilePath | None = None,
    force: bool = False,
    comm: Intracomm | None = None,
    progress: Progress = silent,
) -> Comparison:
    """Let each engine choose a robust design, and judge all of them with real solves.

    Collective on `comm`. The ranks share the PDE solves, and one of them does the rest.

    Args:
        problem: Gives the candidates and the noise box. Installed sites count in every design.
        budget: How many sensors.
        surrogate: One that was trained on `simulate(problem, simulations, seed)`, or a function
            that trains one on that dataset. By default, `train`.
        samples: For the adjoint engine's study.
        simulations: For the surrogate, and for the engine that uses them raw.
        referee_samples: The referee's draws, which all designs share; at least 1,500.
        random_designs: How many to measure each engine's bias and rank correlation on.
        effort, device: For `train`.
        seed: Keys everything.
        out: A folder for the results, their pictures, and a surrogate that is trained.
        force: Whether results that are in `out` may be replaced.
        comm: By default, COMM_WORLD.
        progress: Told of each stage.
    """
    from mpi4py import MPI

    from oedtoolkit.surrogate.devices import choose_device
    from oedtoolkit.surrogate.training import train

    comm, sites = MPI.COMM_WORLD if comm is None else comm, problem.sites
    constraints, output = Constraints(sites, budget), Output(out, force, comm)
    constraints.check_room()
    choose_device(device)
    positive(effort, "effort")
    whole_number(referee_samples, "referee_samples", least=FEWEST_REFEREE_SAMPLES)
    whole_number(random_designs, "random_designs", least=3)
    output.claim([*FILES, *[SURROGATE] * (surrogate is None)])
    study, linearising = _timed(
        lambda: linearize(problem, samples, seed, comm=comm, progress=progress)
    )
    dataset, simulating = _timed(
        lambda: simulate(problem, simulations, seed, comm=comm, progress=progress)
    )
    everywhere, key = np.arange(sites.reading_count), Key(seed, Stream.VERIFY, 0)
    referee = Referee.of_prior(problem.model(), everywhere, referee_samples, key, comm, progress)

    def trained() -> Surrogate:
        if surrogate is not None:
            return surrogate(dataset) if callable(surrogate) else surrogate
        made = train(dataset, device=device, effort=effort, seed=seed, progress=progress)
        if output.path:  # Saved at once, since it took long; older results go with the older one.
            with replacing_files(output.path, (*FILES, SURROGATE)) as scratch:
                made.save(scratch / SURROGATE)
        return made

    def judge() -> Comparison:
        raw = criterion_of(dataset, Request(budget))
        engines = {"adjoint": Engine(study.criterion(), study.provenance.solves, linearising)}
        if dataset.reads_state:
            model = trained()
            learned = model.criterion(sites, problem.noise, seed=seed)
            engines["surrogate"] = Engine(learned, simulations, simulating + model.report.seconds)
        engines["simulation"] = Engine(raw, simulations, simulating)
        return _Contest(engines, referee, constraints, seed, progress).run(random_designs)

    found, domain = comm.bcast(on_root(comm, judge)), study.domain

    def save(folder: Path) -> None:
        from oedtoolkit.report import comparison, style

        with replacing_files(folder, FILES) as scratch:
            write_json(scratch / FILES[0], found)
            style.save(comparison.comparison_figure(found), scratch / FILES[1])
            style.save(comparison.layouts_figure(found, sites, domain), scratch / FILES[2])

    output.write(save)
    return found


class _Contest:
    def __init__(
        self,
        engines: dict[str, Engine],
        referee: Referee,
        constraints: Constraints,
        seed: int,
        progress: Progress,
    ) -> None:
        self._engines, self._referee, self._progress = engines, referee, progress
        self._constraints, self._budget = constraints, constraints.budget
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._adjoint = engines["adjoint"].criterion
        self._noise, self._sites = self._adjoint.noise, self._adjoint.noise.sites

    def run(self, random_designs: int) -> Comparison:
        contenders = {name: self._searched(engine) for name, engine in self._engines.items()}
        contenders["non-robust"] = self._searched(self._engines["adjoint"], robust=False)
        contenders["Sobol"] = self._contender(self._sobol_layout(), 0, 0.0)
        contenders["random"] = self._contender(self._random_layout(), 0, 0.0)
        verified, estimates = [], []
        for done in range(random_designs):
            design = self._with_installed(self._random_layout())
            theta = worst_case(self._adjoint, design)[1]
            verified.append(self._verified(design, theta))
            estimates.append(self._estimates(design, theta))
            self._progress("random designs", done + 1, random_designs)
        truth = np.array([found.middle for found in verified])
        agreement = {
            name: _agreement([row[name] for row in estimates], truth) for name in self._engines
        }
        return Comparison(contenders, agreement, verified, self._referee.tried)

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

    def _contender(self, chosen: Indices, solves: int, seconds: float) -> Contender:
        """Each engine names its worst noise, and the referee keeps the worst of those."""
        design = self._with_installed(chosen)
        thetas = [worst_case(engine.criterion, design)[1] for engine in self._engines.values()]
        ranges = [(self._verified(design, theta), theta) for theta in np.unique(thetas, axis=0)]
        worst, theta = min(ranges, key=lambda pair: pair[0].middle)
        nominal = self._verified(design, self._noise.nominal)
        ids, estimates = [self._sites.ids[site] for site in chosen], self._estimates(design, theta)
        return Contender(
            as_indices(chosen, self._sites).tolist(),
            ids,
            estimates,
            worst,
            nominal,
            solves,
            seconds,
        )

    def _verified(self, design: Indices, theta: Floats) -> Range:
        return self._referee.nested(Sensing(self._noise, design, theta=theta)).interval().gain()

    def _estimates(self, design: Indices, theta: Floats) -> dict[str, float | None]:
        estimates: dict[str, float | None] = dict.fromkeys(self._engines)
        for name, engine in self._engines.items():
            with suppress(ConvergenceError):
                estimates[name] = engine.criterion.estimate(design, theta).value
        return estimates

    def _with_installed(self, chosen: Indices) -> Indices:
        return np.sort(np.append(self._constraints.installed, chosen))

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
    given = ~np.isnan(values)
    if given.sum() < 3:
        return Agreement(estimates, np.nan, np.nan, np.nan)
    errors = (values - truth)[given]
    ranks = spearmanr(values[given], truth[given]).statistic
    relative = np.abs(errors / truth[given]).mean()
    return Agreement(estimates, float(errors.mean()), float(relative), float(ranks))


def _timed[T](action: Callable[[], T]) -> tuple[T, float]:
    started = perf_counter()
    return action(), perf_counter() - started
