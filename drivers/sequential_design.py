"""Sensors chosen one at a time by a surrogate of `darcy`, against Sobol points.

    oed simulate darcy --out darcy.h5 && oed train darcy.h5 --out darcy.safetensors
    mpirun -n 2 python drivers/sequential_design.py darcy.safetensors --out results/sequential

This is section 3.2 of Cordero Encinar, Schröder and Duncan: three uninformative readings, then ten
more. Truths are drawn from the prior, and the picture is for a = b = 1. Given a and b the readings
are Gaussian, so quadrature gives the exact posterior beside the surrogate's.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import typer
from matplotlib.figure import Figure
from mpi4py import MPI
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.special import softmax
from scipy.stats import qmc

import oedtoolkit as oed
from oedtoolkit.cli.terminal import job, progress, show
from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.randomness import Key, Stream
from oedtoolkit.core.results.printing import TextTable
from oedtoolkit.fem.priors.unknowns import VECTORS
from oedtoolkit.io.records import write_json
from oedtoolkit.parallel.sharing import share_samples
from oedtoolkit.problems.unit_square import grid_sites
from oedtoolkit.report.style import CHOSEN, new_figure, save
from oedtoolkit.workflows.outputs import Output
from oedtoolkit.workflows.sequential import DRAWS, place_anywhere

STD, BOUND, SIDE = 0.1, 1.5, 20
FIRST = np.array([[0.03, 0.5], [0.5, 0.03], [0.97, 0.5]])
GRID = grid_sites(SIDE)
PUBLISHED = {"chosen": (0.021, 0.013), "Sobol": (0.098, 0.054)}


@dataclass
class Trial:
    """One truth, read in one way. Fields are (2, grid): the state, then log κ."""

    points: Floats
    readings: Floats
    truth: Floats
    estimate: Floats
    seconds: float


def main(
    model: Path,
    out: Path = Path("results/sequential"),
    truths: int = 50,
    steps: int = 10,
    method: str = "gradient",
    n: int = 24,
    seed: int = 0,
    force: bool = False,
) -> None:
    with job():
        output = Output(out, force)
        output.claim(["errors.json", "posterior_means.png"])
        problem, surrogate = oed.problems.darcy(n=n), oed.Surrogate.load(model)

        def work(sample: int) -> dict[str, Trial]:
            key, prior = Key(seed, Stream.VERIFY, sample), problem.model().prior
            z = prior.mean + prior.deviations([key])[0]
            if sample == truths:
                z[prior.slices[VECTORS]] = prior.parameter({"a": 1, "b": 1})[prior.slices[VECTORS]]
            return experiment(problem, surrogate, z, key, steps, method)

        with progress() as shown:
            *trials, shown_case = share_samples(
                work, truths + 1, MPI.COMM_SELF, None, shown, "truths"
            )
        errors = {}
        for name in PUBLISHED:
            own = [trial[name] for trial in trials]
            truth = np.array([trial.truth for trial in own])
            errors[name] = {
                "surrogate": relative_error(np.array([trial.estimate for trial in own]), truth),
                "exact posterior": relative_error(exact_means(problem, own), truth),
                "published": PUBLISHED[name],
            }
        rows = [
            (name, source, *(f"{error:.4f}" for error in pair))
            for name, by_source in errors.items()
            for source, pair in by_source.items()
        ]
        show(TextTable(["sites", "posterior", "squared relative error of u", "of log κ"], rows))
        seconds = float(np.median([trial["chosen"].seconds for trial in trials]))
        show(f"{steps} steps take a median of {seconds:.1f} s")
        output.write(lambda _: write_json(out / "errors.json", errors | {"seconds": seconds}))
        output.write(lambda _: save(picture(shown_case), out / "posterior_means.png"))


def experiment(
    problem: oed.Problem, surrogate: oed.Surrogate, z: Floats, key: Key, steps: int, method: str
) -> dict[str, Trial]:
    """Read one truth at chosen sites and at Sobol points."""
    model = problem.model()
    solution, rng, noise = model.at(z), key.generator("noise"), oed.Noise(STD)
    values = model.prior.values(z)
    # A truth that is more extreme than any of the runs should count in the error, not end the job.
    condition = partial(surrogate.condition, allow_misfit=True)

    def exact(points: Floats) -> Floats:
        return solution.seen_by(model.reading(oed.Sites(points))).readings

    def measure(points: Floats) -> Floats:
        return exact(points) + STD * rng.standard_normal(len(points))

    def trial(points: Floats, readings: Floats, seconds: float) -> Trial:
        posterior = condition(points, readings, noise)
        means = [posterior.state(GRID).mean, posterior.parameter("log_kappa", GRID).mean]
        truth = np.array([exact(GRID), log_kappa(values.a, values.b)])
        return Trial(points, readings, truth, np.hstack(means).T, seconds)

    points, first = FIRST, measure(FIRST)
    readings, started = first, perf_counter()
    for step in range(steps):
        draws = condition(points, readings, noise, seed=step).sample(DRAWS)
        new = place_anywhere(draws, noise, 1, method, step)
        points, readings = np.vstack([points, new]), np.append(readings, measure(new))
    chosen = trial(points, readings, perf_counter() - started)
    sobol = qmc.Sobol(2, rng=rng).random_base2(steps.bit_length())[:steps]
    return {
        "chosen": chosen,
        "Sobol": trial(np.vstack([FIRST, sobol]), np.append(first, measure(sobol)), 0),
    }


def log_kappa(a: Floats, b: Floats) -> Floats:
    x, y = np.cos(np.pi * GRID.T)
    return (1.5 + np.multiply.outer(a, x)) * (-1.5 + np.multiply.outer(b, y))


def exact_means(problem: oed.Problem, trials: list[Trial], degree: int = 16) -> Floats:
    """Posterior means (trials, 2, grid), by quadrature over (a, b).

    The state's mean and its covariance with the readings are smooth in (a, b), so they are solved
    for at Chebyshev points, and interpolated to a fine grid.
    """
    points = np.vstack([GRID, *(trial.points for trial in trials)])
    forward = problem.model().reading(oed.Sites(points))
    prior = forward.prior
    nodes, fine = chebpts1(degree + 1), (np.arange(150) + 0.5) / 75 - 1
    along = chebvander(fine, degree) @ np.linalg.inv(chebvander(nodes, degree))
    interpolate = np.kron(along, along)
    means, by_grid, by_site = [], [], []
    for a, b in BOUND * nodes[np.indices((degree + 1,) * 2).reshape(2, -1).T]:
        point = forward.at(prior.parameter({"a": a, "b": b}))
        slopes = (point.transpose(np.eye(len(points))) * prior.variance() ** 0.5)[
            :, prior.slices["W"]
        ]
        on_sites = slopes[len(GRID) :].reshape(len(trials), -1, slopes.shape[1])
        means.append(point.readings)
        by_grid.append((on_sites @ slopes[: len(GRID)].T).astype(np.float32))
        by_site.append(on_sites @ on_sites.mT)
    grid_means, site_means = np.split(np.array(means), [len(GRID)], axis=1)
    site_means = site_means.reshape(len(means), len(trials), -1)
    log_kappas = log_kappa(*np.meshgrid(BOUND * fine, BOUND * fine, indexing="ij")).reshape(
        -1, len(GRID)
    )
    results = []
    for number, trial in enumerate(trials):
        signal = np.tensordot(interpolate, [each[number] for each in by_site], 1)
        covariance = signal + STD**2 * np.eye(len(trial.readings))
        misfit = trial.readings - interpolate @ site_means[:, number]
        pull = np.linalg.solve(covariance, misfit[..., None])[..., 0]
        weights = softmax(-((misfit * pull).sum(axis=1) + np.linalg.slogdet(covariance)[1]) / 2)
        cross = np.array([each[number] for each in by_grid])
        forced = np.tensordot(interpolate.T @ (weights[:, None] * pull), cross, 2)
        results.append([weights @ interpolate @ grid_means + forced, weights @ log_kappas])
    return np.array(results)


def relative_error(estimates: Floats, truth: Floats) -> list[float]:
    return (((estimates - truth) ** 2).sum(axis=2) / (truth**2).sum(axis=2)).mean(axis=0).tolist()


def picture(trials: dict[str, Trial]) -> Figure:
    """The truth beside the posterior means: the paper's figures 3 and 6."""
    figure, truth = new_figure(11, 6.6), trials["chosen"].truth
    columns = [("truth", truth, FIRST[:0])]
    columns += [
        (f"from {name} sites", trial.estimate, trial.points) for name, trial in trials.items()
    ]
    for row, (label, panels) in enumerate(zip(("u", "log κ"), figure.subplots(2, 3), strict=True)):
        limits = {"vmin": truth[row].min(), "vmax": truth[row].max()}
        for axes, (title, fields, points) in zip(panels, columns, strict=True):
            values = fields[row].reshape(SIDE, SIDE)
            image = axes.imshow(
                values, origin="lower", extent=(0, 1, 0, 1), interpolation="bicubic", **limits
            )
            axes.scatter(*points[: len(FIRST)].T, color="white", marker="x")
            axes.scatter(*points[len(FIRST) :].T, color=CHOSEN, edgecolors="white")
            axes.set_title(f"{label}: {title}")
        figure.colorbar(image, ax=panels)
    return figure


if __name__ == "__main__":
    typer.run(main)
