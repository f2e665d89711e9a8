"""`bvp` and `darcy` in NumPy alone: black-box simulators, and the exact posterior of `bvp`.

They share no code with the toolkit, so they can referee it.
"""

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.linalg import solveh_banded
from scipy.ndimage import map_coordinates
from scipy.stats import norm, truncnorm

type Floats = NDArray[np.float64]

# EIG in nats at σ = 0.1, by quadrature; the standard errors are 0.003 to 0.02.
EXACT_EIG = {
    "bvp": [
        ([0.0], 2.658),
        ([-1.0, 1.0], 5.508),
        ([-0.5, 0.5], 4.382),
        ([-0.8, -0.4, 0.0, 0.4, 0.8], 5.712),
    ],
    "darcy": [
        ([[0.5, 0.5]], 0.067),
        ([[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]], 3.022),
        (
            np.column_stack(
                [
                    [0.851, 0.452, 0.249, 0.584, 0.664, 0.015, 0.312, 0.898],
                    [0.931, 0.167, 0.592, 0.327, 0.711, 0.448, 0.809, 0.046],
                ]
            ),
            2.951,
        ),
    ],
}


def solve_bvp(ends: Floats, degree: int = 48) -> Floats:
    """Chebyshev coefficients (n, degree + 1) of u for end values (n, 2), by damped Newton."""
    x = chebyshev.chebpts2(degree + 1)
    to_series = np.linalg.inv(chebyshev.chebvander(x, degree))
    slope = chebyshev.chebvander(x, degree - 1) @ chebyshev.chebder(to_series)
    curvature = slope @ slope
    sine, cosine = np.sin(np.pi * x), np.cos(np.pi * x)
    source = -(np.pi**2) * sine - np.pi * cosine * sine**2
    u = ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * ((x + 1) / 2) ** 4
    active = np.arange(len(u))
    for _ in range(100):
        v = u[active]
        # In conservation form, u²u′ = (u³/3)′, Newton converges from far away.
        residual = v @ curvature.T - (v**3 / 3) @ slope.T - source
        jacobian = curvature[1:-1, 1:-1] - slope[1:-1, 1:-1] * v[:, None, 1:-1] ** 2
        step = np.linalg.solve(jacobian, residual[:, 1:-1, None])[..., 0]
        size = np.abs(step).max(axis=1)
        u[active, 1:-1] -= step / np.maximum(size, 1)[:, None]
        active = active[size > 1e-8]
        if not active.size:
            return u @ to_series.T
    raise RuntimeError("Newton's method did not converge")


def bvp_values(series: Floats, x: Floats) -> Floats:
    """u, (n, P), at points (P,) or (n, P)."""
    basis = chebyshev.chebvander(x, series.shape[1] - 1)
    return series @ basis.T if x.ndim == 1 else np.einsum("npk,nk->np", basis, series)


def draw_bvp(
    count: int, rng: np.random.Generator, at: Floats | None = None
) -> tuple[Floats, Floats]:
    """(a, b), from the prior or fixed `at` a pair, (count, 2), and the series of u for each."""
    ab = rng.uniform(-3, 3, (count, 2)) if at is None else np.tile(at, (count, 1))
    ends = ab + np.column_stack([rng.normal(0, 0.3, count), rng.uniform(-0.3, 0.4, count)])
    return ab, np.concatenate([solve_bvp(part) for part in np.array_split(ends, 1 + count // 500)])


class ExactBvp:
    """Bayes' rule by quadrature over the end values (X_a, X_b)."""

    def __init__(self, spacing: float = 0.03) -> None:
        axes = np.arange(-4.2, 4.2, spacing), np.arange(-3.3 + spacing / 2, 3.4, spacing)
        left, right = (grid.ravel() for grid in np.meshgrid(*axes))
        ends = np.column_stack([left, right])
        self.series = np.concatenate([solve_bvp(part) for part in np.array_split(ends, 100)])
        low, high = np.maximum(right - 0.4, -3), np.minimum(right + 0.3, 3)
        self.prior = (norm.cdf(3, left, 0.3) - norm.cdf(-3, left, 0.3)) * (high - low)
        levels, back = np.unique(left, return_inverse=True)
        a = truncnorm.mean((-3 - levels) / 0.3, (3 - levels) / 0.3, levels, 0.3)[back]
        self.ab = np.column_stack([a, (low + high) / 2])

    def posterior_mean(self, x: Floats, readings: Floats, std: float) -> tuple[Floats, Floats]:
        """The means of (a, b), (2,), and of the series of u, given readings at points (P,)."""
        misfit = (((bvp_values(self.series, x) - readings) / std) ** 2).sum(axis=1) / 2
        weights = self.prior * np.exp(misfit.min() - misfit)
        return weights @ self.ab / weights.sum(), weights @ self.series / weights.sum()


def log_kappa(ab: Floats, x: Floats, y: Floats) -> Floats:
    """The log-permeability of `darcy` for one pair (a, b)."""
    return (1.5 + ab[0] * np.cos(np.pi * x)) * (-1.5 + ab[1] * np.cos(np.pi * y))


def solve_darcy(ab: Floats, rng: np.random.Generator, n: int = 32) -> Floats:
    """u on the (n + 1)² grid, indexed [x, y], for one draw of the forcing; five-point volumes."""
    nodes, faces = np.arange(1, n) / n, (np.arange(n) + 0.5) / n
    along_x = np.exp(log_kappa(ab, faces[:, None], nodes)) * n**2
    along_y = np.exp(log_kappa(ab, nodes[:, None], faces)) * n**2
    bands = np.zeros((n, n - 1, n - 1))
    bands[0] = along_x[:-1] + along_x[1:] + along_y[:, :-1] + along_y[:, 1:]
    bands[1, :, :-1], bands[-1, :-1] = -along_y[:, 1:-1], -along_x[1:-1]
    forcing = 0.5 + 0.01 * n * rng.standard_normal((n - 1) ** 2)
    return np.pad(solveh_banded(bands.reshape(n, -1), forcing, lower=True).reshape(n - 1, -1), 1)


def draw_darcy(points: Floats, rng: np.random.Generator, n: int = 32) -> tuple[Floats, Floats]:
    """log κ and u, each (runs, P), for a draw from the prior at each run's points (runs, P, 2)."""
    fields = np.empty((2, *points.shape[:2]))
    for run, at in enumerate(points):
        ab = rng.uniform(-1.5, 1.5, 2)
        fields[0, run] = log_kappa(ab, *at.T)
        fields[1, run] = map_coordinates(solve_darcy(ab, rng, n), n * at.T, mode="nearest")
    return fields[0], fields[1]
