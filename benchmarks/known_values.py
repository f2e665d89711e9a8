"""Designs whose gain and goal are known without the toolkit: by closed forms, or by quadrature."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.mesh import create_unit_interval
from mpi4py import MPI
from scipy.ndimage import gaussian_filter
from scipy.special import entr, softmax

import oedtoolkit as oed

type Formula = Callable[[Any, Any, Any], Any]
"""A reading, from the unknowns, the sensor's place and the library of functions to use."""

PLACES = np.linspace(0.05, 0.95, 10)


class Known(NamedTuple):
    """A design's true gain in nats, and the standard deviation that it leaves of its goal."""

    problem: oed.Problem
    design: oed.Design
    gain: float
    goal: float | None


def problem_of(formula: Formula, prior: dict[str, Any], noise: oed.Noise) -> oed.Problem:
    """A state that equals a formula in vector unknowns at `PLACES`, the middles of its cells."""
    space = fem.functionspace(create_unit_interval(MPI.COMM_SELF, len(PLACES)), ("DG", 0))
    x = ufl.SpatialCoordinate(space.mesh)[0]
    pde = oed.PDE(space, lambda u, m, p: (u - formula(m, x, ufl)) * p * ufl.dx(degree=1))
    return oed.Problem(pde, prior, oed.PointSensors(PLACES), noise)


def known(
    problem: oed.Problem,
    sites: Sequence[int],
    given: dict[int, float],
    gain: float,
    variances: dict[str, Sequence[float]],
    **asked: Any,
) -> Known:
    """`variances` has those of the unknowns that could be goals, before and after the sites."""
    study = oed.linearize(
        problem,
        2,
        given=given or None,
        inference="laplace" if given else "auto",
        comm=MPI.COMM_SELF,
    )
    design = oed.evaluate(study, sites, **asked)
    weights = goal if isinstance(goal := asked.get("goal"), dict) else {}
    if not weights:
        return Known(problem, design, gain, variances[goal][1] ** 0.5 if goal else None)
    shares = [variances[name][1] / variances[name][0] for name in weights]
    mean = np.average(shares, weights=list(weights.values()))
    return Known(problem, design, gain, (max(shares) if "combine" in asked else mean) ** 0.5)


def linear(
    std: float,
    sites: Sequence[int],
    read: Sequence[int] = (),
    length: float | None = None,
    **asked: Any,
) -> Known:
    """Twelve cosines, of which `a` holds the even ones and `b` the odd. Noise may be correlated."""

    def formula(m: Any, x: Any, library: Any) -> Any:
        return sum((m.a, m.b)[n % 2][n // 2] * library.cos(3 * n * x) / (1 + n) for n in range(12))

    prior = {name: oed.Normal(np.zeros(6), 1.0) for name in "ab"}
    problem = problem_of(formula, prior, oed.Noise(std, length))
    x, n = PLACES[[*read, *sites]], np.arange(12)
    rows = np.cos(3 * n * x[:, None]) / (1 + n)
    noise = std**2 * np.exp(-np.abs(x - x[:, None]) / (length or 1e-9))

    def gain(columns: np.ndarray, count: int) -> float:
        total = (rows[:, columns] @ rows[:, columns].T + noise)[:count, :count]
        return (np.linalg.slogdet(total)[1] - np.linalg.slogdet(noise[:count, :count])[1]) / 2

    def added(columns: np.ndarray) -> float:
        return gain(columns, len(x)) - gain(columns, len(read))

    about = added(n) - (added(n[1::2]) if "nuisance" in asked else 0)
    old = slice(len(read))
    stages = [(rows[old], noise[old, old]), (rows, noise)]
    left = np.array(
        [np.linalg.inv(np.eye(12) + j.T @ np.linalg.solve(g, j)).diagonal() for j, g in stages]
    )
    variances = {"a": left[:, ::2].mean(axis=1), "b": left[:, 1::2].mean(axis=1)}
    return known(problem, sites, dict.fromkeys(read, 0.3), about, variances, **asked)


def two_loads(**asked: Any) -> Known:
    """One sensor of a/8 + b/16."""
    prior = {name: oed.Normal(0, 1) for name in "ab"}
    problem = problem_of(lambda m, x, library: m.a / 8 + m.b / 16, prior, oed.Noise(0.1))
    total = 1 / 64 + 1 / 256 + 0.01
    return known(
        problem, [0], {}, np.log(total / 0.01) / 2, {"a": (1, 1 - 1 / 64 / total)}, **asked
    )


def pinned() -> Known:
    """Two sensors of a + b x, which leave a ten-thousandth of a's standard deviation."""
    prior, std, sites = {name: oed.Normal(0, 1) for name in "ab"}, 1e-4, [0, 9]
    problem = problem_of(lambda m, x, library: m.a + m.b * x, prior, oed.Noise(std))
    rows = np.vander(PLACES[sites], increasing=True) / std
    precision = np.eye(2) + rows.T @ rows
    variances = {"a": (1, np.linalg.inv(precision)[0, 0])}
    return known(problem, sites, {}, np.linalg.slogdet(precision)[1] / 2, variances, goal="a")


def wavy(m: Any, x: Any, library: Any) -> Any:
    """Its posteriors are curved, and often have several modes."""
    return library.sin(3 * m.a * x) + 0.3 * library.exp(m.b * x)


def nonlinear(
    std: float, sites: Sequence[int], read: Sequence[int] = (), value: float = 0.9, **asked: Any
) -> Known:
    """`wavy` at one or two sites, by the trapezoid rule in the unknowns and in the readings."""
    problem = problem_of(
        wavy, {"a": oed.Uniform(-1.5, 2.5), "b": oed.Normal(0, 0.7)}, oed.Noise(std)
    )
    a, b = np.meshgrid(
        np.linspace(-2, 2, 2001)[:-1] + 0.001, np.linspace(-5, 5, 501), indexing="ij"
    )
    unknowns, weights = type("m", (), {"a": 0.5 + a, "b": 0.7 * b}), np.exp(-(b**2) / 2)
    for site in read:
        weights *= np.exp(-(((wavy(unknowns, PLACES[site], np) - value) / std) ** 2) / 2)
    weights /= weights.sum()
    centres = np.stack([wavy(unknowns, PLACES[site], np) / std for site in sites], axis=-1)
    gain = _entropy(_smoothed(centres, weights))
    if "nuisance" in asked:
        rows = [row for row in range(2, len(a), 5) if weights[row].sum() > 1e-9]
        each = [
            _entropy(_smoothed(centres[row], weights[row] / weights[row].sum())) for row in rows
        ]
        gain -= np.average(each, weights=weights[rows].sum(axis=1))
    variances = {name: _variances(centres, weights, x) for name, x in [("a", a), ("b", 0.7 * b)]}
    return known(problem, sites, dict.fromkeys(read, value), gain, variances, **asked)


def wave() -> Known:
    """sin(a x) at two sites. Rare wavenumbers read like common ones, and so swell the variance."""
    problem = problem_of(
        lambda m, x, library: library.sin(m.a * x), {"a": oed.Normal(20, 4)}, oed.Noise(0.05)
    )
    a, sites = np.linspace(-24, 24, 20_001), [1, 3]
    weights, centres = softmax(-(a**2) / 32), np.sin((20 + a[:, None]) * PLACES[sites]) / 0.05
    gain, variances = _entropy(_smoothed(centres, weights)), {"a": _variances(centres, weights, a)}
    return known(problem, sites, {}, gain, variances, goal="a")


def sharp(**asked: Any) -> Known:
    """Four sensors that fix four unknowns so closely that the gain is the readings' entropy."""

    def formula(m: Any, x: Any, library: Any) -> Any:
        factors = [
            library.exp(m.a[0] / 2),
            m.a[1] + m.a[0] ** 2 / 2,
            m.b[0] * library.exp(m.a[1] / 3),
            m.b[1],
        ]
        return sum(factor * library.cos(3 * n * x) for n, factor in enumerate(factors))

    std, sites = 3e-5, [0, 3, 6, 9]
    problem = problem_of(
        formula, {name: oed.Normal(np.zeros(2), 1.0) for name in "ab"}, oed.Noise(std)
    )
    mixing = np.cos(3 * np.arange(4) * PLACES[sites, None]) / std
    # The factors' Jacobian is triangular, and the mean logarithm of its determinant is log ½.
    gain = np.linalg.slogdet(mixing)[1] + np.log(0.5)
    if "nuisance" in asked:
        gain -= np.linalg.slogdet(mixing[:, 2:].T @ mixing[:, 2:])[1] / 2
    return known(problem, sites, {}, gain, {}, **asked)


BIN = 0.2  # In units of the noise.


def _smoothed(centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights at whitened noise-free readings (..., k), spread by the noise over a grid."""
    centres, weights = centres.reshape(-1, centres.shape[-1]).clip(-150, 150), weights.ravel()
    edges = [np.arange(x.min() - 6, x.max() + 6, BIN) for x in centres.T]
    # Binning has added a variance of its own.
    spread = (1 / BIN**2 - 1 / 12) ** 0.5
    return gaussian_filter(np.histogramdd(centres, edges, weights=weights)[0], spread, truncate=6)


def _variances(centres: np.ndarray, weights: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """That of the values, and what the readings leave of it on average."""
    density, first = (_smoothed(centres, weights * each) for each in (1, values))
    square, mean = (weights * values**2).sum(), (weights * values).sum()
    return square - mean**2, square - (first**2 / density.clip(1e-300)).sum()


def _entropy(masses: np.ndarray) -> float:
    """That of the readings, less that of their noise."""
    return float(entr(masses).sum() + masses.ndim * (np.log(BIN) - np.log(2 * np.pi * np.e) / 2))


B = {"nuisance": ["b"]}
CASES: dict[str, Callable[[], Known]] = {
    "linear, one sensor, a goal": partial(two_loads, goal="a"),
    "linear, a nuisance": partial(linear, 0.2, [1, 5, 8], **B),
    "linear, readings, correlated noise, a goal": partial(
        linear, 0.05, [1, 4, 8], [2, 6], 0.3, goal="a"
    ),
    "linear, readings, a nuisance": partial(linear, 0.02, [1, 4, 8, 9], [2, 6], 0.3, **B),
    "linear, ten sensors": partial(linear, 0.008, range(10)),
    "linear, a goal that is pinned down": pinned,
    "linear, very little noise": partial(linear, 1e-6, range(10)),
    "linear, readings, the worst of two goals": partial(
        linear, 0.1, [1, 8], [5], goal={"a": 1, "b": 1}, combine="worst"
    ),
    "nonlinear, one sensor": partial(nonlinear, 0.5, [4]),
    "nonlinear, a goal": partial(nonlinear, 0.15, [4, 9], goal="a"),
    "nonlinear, two goals with weights": partial(nonlinear, 0.15, [4, 9], goal={"a": 4, "b": 1}),
    "nonlinear, a goal with a heavy tail": wave,
    "nonlinear, a nuisance": partial(nonlinear, 0.1, [2, 7], **B),
    "nonlinear, readings, a goal": partial(nonlinear, 0.15, [4], [7], goal="a"),
    "nonlinear, readings, a goal with a rare mode": partial(
        nonlinear, 0.05, [6], [7], 1.49, goal="a"
    ),
    "nonlinear, readings, a nuisance": partial(nonlinear, 0.1, [3], [7], **B),
    "nonlinear, little noise": sharp,
    "nonlinear, little noise, a nuisance": partial(sharp, **B),
}
