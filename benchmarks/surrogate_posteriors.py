"""A default surrogate's posteriors: their time and coverage, and what they are worth on `source`.

    python benchmarks/surrogate_posteriors.py [PROBLEM ...] [--truths 400]

Truths are fresh solves. Each is read at random candidates, with the problem's nominal noise.
Times are CPU seconds on one thread. The models are left in results/surrogates.
"""

import argparse
from collections import defaultdict

import numpy as np
from harness import RESULTS, Report, timed
from scipy.interpolate import RectBivariateSpline
from scipy.special import softmax

import oedtoolkit as oed
from oedtoolkit.core.arrays import Floats
from oedtoolkit.core.noise_model import NoiseModel

# Each problem's settings, and how many of its sensors are read.
CASES = {
    "bvp": ({}, 10),
    "darcy": ({}, 10),
    "subsurface": ({"n": 32}, 10),
    "source": ({}, 10),
    "pumping": ({}, 3),
}
# Real sampling is timed on so many of the truths.
SAMPLED = 3
SEQUENCES, STEPS = 40, 10


def trained(name: str, problem: oed.Problem, report: Report) -> tuple[oed.Surrogate, float]:
    """The default surrogate, and the seconds that its runs and its training took."""
    simulating, dataset = timed(lambda: oed.simulate(problem))
    training, surrogate = timed(lambda: oed.train(dataset, device="cpu"))
    surrogate.save(RESULTS / "surrogates" / f"{name}.safetensors")
    report.note("runs that it took", len(dataset))
    report.note("simulating, with the trials", simulating, " s")
    report.note("training", training, " s")
    return surrogate, simulating + training


def noisy(
    truths: oed.Dataset, run: int, design: np.ndarray, rng: np.random.Generator
) -> oed.Observations:
    noise, sites = NoiseModel(truths.sites, truths.noise), truths.sites
    rows = sites.readings_of(design)
    errors = noise.cholesky(design, noise.nominal) @ rng.standard_normal(len(rows))
    return oed.Observations(noise.sites, design.tolist(), truths.readings[run, rows] + errors)


def held(
    posterior: oed.Posterior, truths: oed.Dataset, run: int, rng: np.random.Generator
) -> dict[str, float]:
    """The share of each unknown's values, and of the state's, inside their 90% intervals."""
    shares = {}
    for name, runs in (truths.parameters | {"state": truths.state}).items():
        if isinstance(runs, np.ndarray):
            marginal, truth = posterior.parameter(name), runs[run]
        else:
            # Values that a boundary condition fixes would flatter the figure.
            free = np.flatnonzero(np.ptp(runs.values[:20], axis=0).max(axis=1) > 1e-9)
            some = rng.choice(free, 16, replace=False)
            points, truth = runs.points[run, some], runs.values[run, some]
            marginal = (
                posterior.state(points) if name == "state" else posterior.parameter(name, points)
            )
            if name == "state" and truths.schedule:
                truth = truth[:, truths.schedule.time == truths.schedule.time.max()]
        low, high = marginal.interval(0.9)
        shares[name] = float(np.mean((low <= truth) & (truth <= high)))
    return shares


def quick_posteriors(
    name: str, given: argparse.Namespace, report: Report
) -> tuple[oed.Problem, oed.Surrogate]:
    settings, count = CASES[name]
    problem, rng = getattr(oed.problems, name)(**settings), np.random.default_rng(0)
    report.targets(f"{name}: {given.truths} posteriors from {count} sensors")
    surrogate, cost = trained(name, problem, report)
    truths = oed.simulate(problem, given.truths, 1)
    seconds, sampling, shares = [], [], defaultdict(list)
    for run in range(len(truths)):
        read = noisy(truths, run, np.sort(rng.choice(len(truths.sites), count, replace=False)), rng)
        try:
            taken, posterior = timed(lambda read=read: surrogate.condition(read))
        except (oed.MisfitError, oed.ConvergenceError):
            continue
        seconds.append(taken)
        for each, share in held(posterior, truths, run, rng).items():
            shares[each].append(share)
        if run < given.sampled:
            sampling.append(timed(lambda read=read: oed.infer(problem, read, ess=512))[0])
    report.note("refused, and counted as misses", len(truths) - len(seconds))
    report.note("median", np.median(seconds), " s")
    report.at_most("slowest", 1, max(seconds), " s")
    for each, found in shares.items():
        report.within(f"90% intervals hold {each}", 85, 95, 100 * sum(found) / len(truths), "%")
    if sampling:
        report.note(
            f"by real solves, to 512 effective draws: mean of {len(sampling)}",
            np.mean(sampling),
            " s",
        )
        report.note(
            "posteriors that repay the surrogate",
            np.ceil(cost / (np.mean(sampling) - np.mean(seconds))),
        )
    return problem, surrogate


class Quadrature:
    """The exact posterior of `source`, on a grid of places. Readings are linear in q."""

    def __init__(self, problem: oed.Problem, side: int = 240, solved: int = 40) -> None:
        model, coarse = problem.model(), np.linspace(0.1001, 0.8999, solved)
        unit = np.array(
            [
                [
                    model.at(model.prior.parameter({"x": x, "y": y, "q": 1.0})).readings
                    for y in coarse
                ]
                for x in coarse
            ]
        )
        fine = 0.1 + 0.8 * (np.arange(side) + 0.5) / side
        splines = (
            RectBivariateSpline(coarse, coarse, unit[..., site]) for site in range(unit.shape[2])
        )
        self.unit = np.column_stack([spline(fine, fine).ravel() for spline in splines])
        self.places = np.stack(np.meshgrid(fine, fine, indexing="ij"), axis=-1).reshape(-1, 2)

    def weights(self, read: oed.Observations) -> Floats:
        """Those of the `places`. q is integrated out about its best value, which is sharp."""
        unit, data = read.whitening.apply(self.unit), read.whitened
        sizes = (unit**2).sum(axis=1)
        q = (unit @ data / sizes).clip(min=1e-9)
        misfit = ((q[:, None] * unit - data) ** 2).sum(axis=1)
        return softmax(-(misfit + np.log(sizes) + (np.log(q) / 0.5) ** 2) / 2 - np.log(q))

    def best_sites(self, x: float, y: float, first: int, count: int) -> list[int]:
        """Those that one who knew the source's place would add in turn, to locate it."""
        side = round(len(self.places) ** 0.5)
        unit = self.unit.reshape(side, side, -1)
        nearest = np.abs(self.places - [x, y]).sum(axis=1).argmin()
        slopes = [
            part.reshape(self.unit.shape) for part in np.gradient(unit, 0.8 / side, axis=(0, 1))
        ]
        rows = np.column_stack([part[nearest] for part in (*slopes, self.unit)]) / 0.002
        design, each = [first], rows[:, :, None] * rows[:, None]
        for _ in range(count):
            covariances = np.linalg.inv(np.diag([19, 19, 4]) + each[design].sum(axis=0) + each)
            variances = covariances[:, 0, 0] + covariances[:, 1, 1]
            variances[design] = np.inf
            design.append(int(variances.argmin()))
        return design

    def spread(self, read: oed.Observations) -> float:
        """The standard deviation of the source's place."""
        weights = self.weights(read)
        return np.sqrt(weights @ ((self.places - weights @ self.places) ** 2).sum(axis=1))


def modes(
    problem: oed.Problem, surrogate: oed.Surrogate, exact: Quadrature, report: Report
) -> None:
    """Sensors on a diagonal leave two equal modes. A rough one beside them makes those unequal."""
    truths, rng, errors, seconds = oed.simulate(problem, 40, 2), np.random.default_rng(2), [], []
    sites = problem.sites.with_noise(oed.Noise(np.where(np.arange(49) == 25, 0.03, 0.002)))
    design = np.array([8, 24, 25, 40])
    for run in range(len(truths)):
        std = sites.reading_std_bounds()[0, design]
        read = oed.Observations(
            sites, design.tolist(), rng.normal(truths.readings[run, design], std)
        )
        taken, posterior = timed(lambda read=read: surrogate.condition(read))
        draws = posterior.sample(2048)
        true = exact.weights(read) @ (exact.places[:, 0] > exact.places[:, 1])
        errors.append(np.mean(draws.parameter("x") > draws.parameter("y")) - true)
        if run < SAMPLED:
            real = (
                timed(lambda read=read, s=s: oed.infer(problem, read, surrogate=s))[0]
                for s in (None, surrogate)
            )
            seconds.append([taken, *real])
    own, alone, guided = np.mean(seconds, axis=0)
    report.targets("source: two modes, 40 truths")
    report.note("rms error in a mode's weight", np.sqrt(np.mean(np.square(errors))))
    report.note("largest", np.abs(errors).max())
    report.note(f"the surrogate, mean of {SAMPLED}", own, " s")
    report.note("real solves", alone, " s")
    report.note("real solves, with the surrogate's proposal", guided, " s")
    report.at_least("the surrogate is faster", 20, alone / own, "×")


def sequences(
    problem: oed.Problem, surrogate: oed.Surrogate, exact: Quadrature, report: Report
) -> None:
    """Ten sensors, each chosen on the posterior so far. Quadrature judges both engines' choices."""
    truths, rng = oed.simulate(problem, SEQUENCES, 3), np.random.default_rng(3)
    engines = {
        "surrogate": lambda read: surrogate.condition(read, allow_misfit=True),
        "Laplace": lambda read: oed.laplace(problem, read, allow_misfit=True),
    }
    spreads = defaultdict(list)
    for run in range(SEQUENCES):
        readings, first = rng.normal(truths.readings[run], 0.002), int(rng.integers(49))

        def read(design: list[int], readings: Floats = readings) -> oed.Observations:
            return oed.Observations(problem.sites, design, readings[design])

        designs = {name: [first] for name in engines}
        for name, design in designs.items():
            for _ in range(STEPS):
                chosen = oed.next_sensors(
                    engines[name](read(design)), problem.noise, sites=problem.sites
                )
                design.append(int(chosen.ids[0]))
        x, y = (truths.parameters[name][run, 0] for name in "xy")
        designs["the true place"] = exact.best_sites(x, y, first, STEPS)
        for name, design in designs.items():
            spreads[name].append([exact.spread(read(design[: n + 2])) for n in range(STEPS)])
    steps = [1, 2, 3, 5, STEPS]
    report.table(
        f"source: the exact standard deviation of the place, geometric mean of {SEQUENCES} truths",
        "Chosen on",
        *(f"After {step}" for step in steps),
    )
    logs = {name: np.log(found)[:, np.subtract(steps, 1)] for name, found in spreads.items()}
    for name, own in logs.items():
        report.row(name, *(f"{x:#.3g}" for x in np.exp(own.mean(axis=0))))
    gaps = 100 * (logs["surrogate"] - logs["Laplace"])
    errors = gaps.std(axis=0, ddof=1) / SEQUENCES**0.5
    report.row(
        "difference",
        *(f"{x:+.1f} ± {e:.1f}%" for x, e in zip(gaps.mean(axis=0), errors, strict=True)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(CASES))
    parser.add_argument("--truths", type=int, default=400)
    parser.add_argument("--sampled", type=int, default=SAMPLED)
    given, report = parser.parse_args(), Report(__file__)
    for name in given.problems:
        problem, surrogate = quick_posteriors(name, given, report)
        if name == "source":
            exact = Quadrature(problem)
            modes(problem, surrogate, exact, report)
            sequences(problem, surrogate, exact, report)


if __name__ == "__main__":
    main()
