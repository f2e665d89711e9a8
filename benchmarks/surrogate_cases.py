"""Datasets from NumPy simulators, with exact gains, for benchmarks that need no FEniCSx."""

import numpy as np
from surrogate_exact import EXACT_EIG, Floats, bvp_values, draw_bvp, draw_darcy

import oedtoolkit as oed
from oedtoolkit.core.noise_model import NoiseModel
from oedtoolkit.design.monte_carlo import MonteCarloEig

NOISE = oed.Noise(0.1)
POINTS = {
    "bvp": np.linspace(-1, 1, 129)[:, None],
    "darcy": np.indices((25, 25)).reshape(2, -1).T / 24,
    "modes": np.linspace(0, 1, 65)[:, None],
}


def draw_modes(runs: int, x: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """A strut under a load a, which buckles to one side or the other: a, and its shape at x (P,).

    The side and an imperfection are not recorded. The load decides how likely each side is.
    """
    load = rng.uniform(0.2, 1.0, (runs, 1))
    side = np.where(rng.random((runs, 1)) < load, 1.0, -1.0)
    height, twist = (
        side * (load**0.5 + rng.normal(0, 0.05, load.shape)),
        rng.normal(0, 0.2, load.shape),
    )
    return load, height * np.sin(np.pi * x) + twist * height**2 * np.sin(2 * np.pi * x)


def simulated(problem: str, runs: int, seed: int = 0) -> oed.Dataset:
    """As another simulator would give them: with nothing said of the prior."""
    rng, points = np.random.default_rng(seed), POINTS[problem]
    if problem == "bvp":
        ab, series = draw_bvp(runs, rng)
        unknowns = {"a": ab[:, 0], "b": ab[:, 1]}
        return oed.Dataset.from_arrays(unknowns, points, bvp_values(series, points[:, 0]))
    if problem == "modes":
        load, shapes = draw_modes(runs, points[:, 0], rng)
        return oed.Dataset.from_arrays({"load": load}, points, shapes)
    log_kappa, u = draw_darcy(np.broadcast_to(points, (runs, *points.shape)), rng)
    return oed.Dataset.from_arrays({"log_kappa": (points, log_kappa)}, points, u)


def exact_gains(problem: str) -> list[tuple[Floats, float]]:
    """Designs, and their gains in nats under `NOISE`."""
    if problem != "modes":
        return [(np.array(points), gain) for points, gain in EXACT_EIG[problem]]
    found = []
    for x in map(np.array, ([0.5], [0.25, 0.75], [0.1, 0.3, 0.5, 0.7, 0.9])):
        readings = draw_modes(2**16, x, np.random.default_rng(1))[1]
        criterion = MonteCarloEig.from_readings(readings, NoiseModel(oed.Sites(x), NOISE))
        found.append((x, oed.evaluate(criterion, range(len(x))).eig))
    return found
